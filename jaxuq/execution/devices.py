"""The one place that knows about cores, devices, sharding and other machines."""

import ctypes
import dataclasses
import functools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxuq.errors import check_choice

T = TypeVar("T")
PLATFORMS = ("cpu", "gpu", "tpu")
_CPU_GROUP_FLOPS = 4e6  # Past this much work in a step, a wider vmap gains nothing on a CPU.
_SMALLEST_BATCH_SHARD = 128
_SMALLEST_BLOCK = 16
_ALIGNMENT = 64  # Bytes.


def start(
    platform: str | None = None,
    *,
    distributed: bool = False,
    coordinator: str | None = None,
    process_count: int | None = None,
    process_id: int | None = None,
) -> None:
    """Sets up a program's process. It changes global JAX settings, so the library never calls it.

    Args:
      platform: "cpu", "gpu" or "tpu"; an absent one is an error. None takes JAX's choice.
      distributed: join the job that the cluster's environment describes.
      coordinator: or join the job at this `host:port`, where process 0 listens.
      process_count: the number of processes in that job.
      process_id: this one's, from 0.
    """
    if platform is not None:
        check_choice("platform", platform, PLATFORMS)
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    given = [value is not None for value in (coordinator, process_count, process_id)]
    if any(given) and not all(given):
        raise ValueError("give the coordinator, the process count and the process id together")
    if all(given):
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_id,
            coordinator_bind_address=coordinator,
            cluster_detection_method="deactivate",
        )
    elif distributed:
        jax.distributed.initialize()
    if platform not in (None, jax.default_backend()):
        raise ValueError(f"platform {platform!r} is not available; JAX found only {describe()}")


def describe() -> str:
    """The devices in words, such as "4 × TPU v5 lite"."""
    kind, machines = jax.devices()[0].device_kind, jax.process_count()
    text = f"{jax.device_count()} × {kind}" + (f" ({cores()} cores)" if kind == "cpu" else "")
    return text + (f" in {machines} processes" if machines > 1 else "")


def cores() -> int:
    """The processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_first_process() -> bool:
    """Whether this is the process of a job that writes files."""
    return jax.process_index() == 0


def agree(decision: bool) -> bool:
    """The first process's decision, on every process."""
    if jax.process_count() == 1:
        return decision
    return bool(multihost_utils.broadcast_one_to_all(np.int32(decision)))


def host_float64() -> tuple[Any, Any]:
    """Context managers that put new JAX work on the host's CPU, and allow it float64."""
    return jax.default_device(jax.local_devices(backend="cpu")[0]), float64()


def has_float64() -> bool:
    """Whether the default device computes in float64."""
    return jax.default_backend() != "tpu"


def float64() -> Any:
    """A context in which this thread's JAX work may use float64."""
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)


def unoptimized() -> dict[str, Any] | None:
    """Compiler options for a program that runs once."""
    return {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else None


def concurrently(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Maps from threads: XLA gives a small program one core, and compiles it on one.

    Programs that span devices must start in the same order on each, so they go one by one.
    """
    items = list(items)
    if len(items) < 2 or jax.device_count() > 1:
        return list(map(function, items))
    pool = ThreadPoolExecutor(min(len(items), 2 * cores()))
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How training runs are spread: in equal vmapped groups, each over a mesh.

    Attributes:
      runs: how many there are.
      width: runs in a group; the last group is filled with repeats.
      mesh: devices along the axes "runs" and "batch".
    """

    runs: int
    width: int
    mesh: Mesh

    @classmethod
    def plan(cls, runs: int, batch_size: int, step_flops: float, run_bytes: float) -> "Layout":
        """Spreads runs over devices, or one run's batch if that is large enough."""
        found = np.array(jax.devices())
        if runs == 1:
            shards = len(found)
            if batch_size % shards == 0 and batch_size >= _SMALLEST_BATCH_SHARD * shards:
                return cls(1, 1, Mesh(found[None], ("runs", "batch")))
            found = np.array(jax.local_devices()[:1])
        lanes = len(found)
        if found[0].platform == "cpu":
            widest = _CPU_GROUP_FLOPS / step_flops
            workers = cores() if jax.device_count() == 1 else lanes
        else:
            memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 8e9)
            widest, workers = memory / 4 / run_bytes, lanes
        each = math.ceil(runs / workers)
        each = math.ceil(each / math.ceil(each / max(1, int(widest))))
        return cls(runs, each * lanes, Mesh(found[:, None], ("runs", "batch")))

    def groups(self) -> list[np.ndarray]:
        """The runs of each group."""
        padded = np.arange(math.ceil(self.runs / self.width) * self.width)
        return list(np.minimum(padded, self.runs - 1).reshape(-1, self.width))

    def sharding(self, *axes: str | None) -> NamedSharding:
        """Splits an array's leading axes over these axes of the mesh; none replicates it."""
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def put(self, tree: Any, *axes: str | None) -> Any:
        """Places host arrays, which every process holds alike."""
        sharding = self.sharding(*axes)
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__),
            tree,
        )

    def fetch(self, groups: list[Any]) -> Any:
        """Joins one tree for each group into host arrays [runs, ...], on every process."""
        if not self.sharding().is_fully_addressable:
            groups = multihost_utils.process_allgather(groups, tiled=True)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: self.runs], *groups)


def map_rows(program: Callable[[Any, Any], T], state: Any, x: np.ndarray, passes: int = 1) -> T:
    """Runs a jitted `program(state, rows)` on host rows, and returns host arrays [n, ...].

    Rows are padded to one of three block sizes, so any batch reuses a handful of programs.
    Blocks go to all cores, or are split over this process's devices. `passes` is how often the
    program runs each row through a network, which shrinks the largest block.
    """
    local = jax.local_devices()
    largest = (1 << 12 if local[0].platform == "cpu" else 1 << 18) // passes
    largest = max(128, 1 << largest.bit_length() >> 1)
    size = _SMALLEST_BLOCK if len(x) <= _SMALLEST_BLOCK else min(largest, 256)
    size = largest if len(x) > 4 * largest else size
    place: Callable[[Any], Any] = np.asarray
    if len(local) > 1 and len(x) > _SMALLEST_BLOCK:
        mesh, size = Mesh(np.array(local), ("rows",)), size * len(local)
        state = jax.device_put(state, NamedSharding(mesh, PartitionSpec()))
        place = functools.partial(jax.device_put, device=NamedSharding(mesh, PartitionSpec("rows")))
    elif len(x) > size:
        state = jax.device_put(state)

    def block(first: int) -> T:
        rows = x[first : first + size]
        result = program(state, place(padded(rows, size)))
        return jax.tree.map(lambda array: np.asarray(array)[: len(rows)], result)

    if len(x) <= size:
        return block(0)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *_in_shares(block, len(x), size))


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    """Rows in the 32-bit type that devices compute in, followed by zeros up to `size`.

    The result is aligned so that a CPU device uses it in place, and may be `rows` itself.
    """
    dtype, shape = np.int32 if rows.dtype.kind == "i" else np.float32, (size, *rows.shape[1:])
    if (rows.dtype, rows.shape) == (dtype, shape) and rows.ctypes.data % _ALIGNMENT == 0:
        return rows
    room = np.zeros(math.prod(shape) + _ALIGNMENT // 4, dtype)
    block = room[-room.ctypes.data % _ALIGNMENT // 4 :][: math.prod(shape)].reshape(shape)
    block[: len(rows)] = rows
    return block


def release_memory() -> None:
    """Hands freed memory back; glibc keeps each thread's, which adds up to a gigabyte in a fit."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _in_shares(block: Callable[[int], T], rows: int, size: int) -> Iterator[T]:
    """Every block in order: the first alone, so that it compiles once; then a share per core."""
    yield block(0)
    starts = np.arange(size, rows, size)
    shares = np.array_split(starts, min(cores(), max(1, len(starts) // 2)))
    for results in concurrently(lambda share: [block(first) for first in share], shares):
        yield from results
