"""Compiling programs ahead of their use, and running them on any number of host rows."""

import functools
import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxuq.arrays import PyTree, floor_power_of_two, padded, row_blocks
from jaxuq.execution import devices
from jaxuq.execution.runtime import Runtime
from jaxuq.packing import row_count

T = TypeVar("T")
# Rows are padded to one of a few block sizes, so any batch reuses a handful of programs.
_SMALL_BLOCK, _MIDDLE_BLOCK, _CPU_BLOCK, _ACCELERATOR_BLOCK = 16, 256, 1 << 12, 1 << 18
_LEAST_LARGE_BLOCK = 128
_NAME = r'@("[^"]*"|[\w.$]+)'  # Of a function in StableHLO.


class Program(NamedTuple):
    """A jitted function, the shapes of its arguments, and options for the compiler."""

    function: Any  # What `jax.jit` returns has no public type.
    shapes: tuple[PyTree, ...]
    options: dict[str, int] | None = None

    def compile(self) -> Callable[..., PyTree]:
        """The executable."""
        return self.function.lower(*self.shapes).compile(self.options)

    def text(self) -> str:
        """The StableHLO for a CPU, whatever this machine has."""
        traced = self.function.trace(*self.shapes)
        return traced.lower(lowering_platforms=("cpu",)).as_text()

    def digest(self) -> str:
        """A hash of the text, in which each call stands for the body of its function.

        Which calls share a function, and so its name, depends on what JAX has cached.
        """
        bodies = dict(re.findall(rf"func\.func \w+ {_NAME}(.*?)\n  }}\n", self.text(), re.DOTALL))

        @functools.cache
        def of(name: str) -> str:
            body = re.sub(f"call {_NAME}", lambda call: of(call[1]), bodies[name])
            return hashlib.sha256(body.encode()).hexdigest()

        return of("main")


def map_rows(program: Callable[[PyTree, Any], T], state: PyTree, x: PyTree, passes: int = 1) -> T:
    """Runs a jitted `program(state, rows)` on a tree of host rows, for host arrays [n, ...].

    Blocks go to all cores, or are split over this process's devices. `passes` is how often the
    program runs each row through a network, which shrinks the largest block.
    """
    devices.check_not_forked()
    local, count = jax.local_devices(), row_count(x)
    size, by_row = block_size(count, passes), None
    if len(local) > 1 and count > _SMALL_BLOCK:
        mesh, size = Mesh(np.array(local), ("rows",)), size * len(local)
        state = jax.device_put(state, NamedSharding(mesh, PartitionSpec()))
        by_row = NamedSharding(mesh, PartitionSpec("rows"))
    elif count > size:
        state = jax.device_put(state)

    def run(block: slice) -> T:
        full = jax.tree.map(lambda leaf: padded(leaf[block], size), x)
        result = program(state, full if by_row is None else jax.device_put(full, by_row))
        return jax.tree.map(
            lambda array: np.asarray(array)[: min(size, count - block.start)], result
        )

    first, *others = row_blocks(count, 1, size)
    results = [run(first)]  # Alone, so that it compiles once.
    if not others:
        return results[0]
    runtime = Runtime()
    threads = min(runtime.workers, max(1, len(others) // 2))
    shares = np.array_split(np.arange(len(others)), threads)
    for share in runtime.map(lambda numbers: [run(others[n]) for n in numbers], shares):
        results += share
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def block_size(rows: int, passes: int) -> int:
    """The rows of one call, on each device."""
    budget = _ACCELERATOR_BLOCK if devices.is_accelerator() else _CPU_BLOCK
    large = floor_power_of_two(max(_LEAST_LARGE_BLOCK, budget // passes))
    if rows <= _SMALL_BLOCK:
        return _SMALL_BLOCK
    if devices.is_accelerator():  # A call costs more there than its padding does.
        return min([large, *(size for size in (_MIDDLE_BLOCK, _CPU_BLOCK) if size >= rows)])
    return large if rows > 4 * large else min(large, _MIDDLE_BLOCK)
