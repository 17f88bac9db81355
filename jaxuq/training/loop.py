"""Drives many runs in lockstep through compiled chunks of steps."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxuq.errors import DivergenceError
from jaxuq.execution import checkpoints, devices
from jaxuq.training import step
from jaxuq.training.batches import Batches
from jaxuq.training.step import Batch, Objective

_CHUNK_FLOPS = 2e10  # A fraction of a second on a CPU, so that progress and Ctrl-C stay live.
_CHUNK_ROWS = 1 << 19
_BLOWN_UP = 1e4  # A loss this many times its start has diverged, though it is still finite.


class Run(NamedTuple):
    """One network to train: its seed, its rows, and its value of a swept setting."""

    seed: tuple[int, ...]
    rows: np.ndarray
    setting: float


class Trainer:
    """Holds the runs' state on the devices.

    Attributes:
      records: the mean loss and recorded value of each run at each step, [runs, steps, 2].
    """

    def __init__(
        self,
        objective: Objective,
        data: Batch,
        runs: Sequence[Run],
        batch_size: int,
        mask_fill: bool,
        folder: Path | None = None,
    ) -> None:
        self._objective, self._folder = objective, folder
        self._batches = [Batches(run.rows, batch_size, run.seed, mask_fill) for run in runs]
        # Rounded up, so that folds and splits of about one size share a program.
        size = len(data.y) if len(data.y) > 1 << 15 else 1 << len(data.y).bit_length()
        data = Batch(*(devices.padded(array, size) for array in data))
        example = Batch(*(jax.ShapeDtypeStruct((2, *a.shape[1:]), a.dtype) for a in data))
        weights = _count_weights(objective, example)
        # A convolution reuses its weights at every position of the input.
        positions = math.prod(data.x.shape[1:-1])
        flops = 6.0 * weights * batch_size * positions * objective.updates
        self._layout = layout = devices.Layout.plan(
            len(runs), batch_size, flops, run_bytes=64 * weights + flops / 16 + 4 * _CHUNK_ROWS
        )
        budget = _CHUNK_FLOPS * (1 if jax.default_backend() == "cpu" else 100)
        capacity = int(max(4, min(budget / flops, _CHUNK_ROWS / batch_size)))
        self._shape = (layout.width, capacity, batch_size)
        seeds = np.array([np.random.SeedSequence(run.seed).generate_state(2) for run in runs])
        settings = np.array([run.setting for run in runs], np.float32)
        self._fixed = [layout.put((seeds[g], settings[g]), "runs") for g in layout.groups()]
        self._data = layout.put(data)
        shapes = Batch(*(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in data))
        begin, self._advance, program = _compile(objective, layout.mesh, self._shape, shapes)
        if folder is not None:
            digest = hashlib.sha256(program().encode()).hexdigest()
            checkpoints.claim(folder / "program.json", {"network, loss or optimizer": digest})
        self._carries = [begin(seeds) for seeds, _ in self._fixed]
        self.records = np.zeros((len(runs), 0, 2), np.float32)

    def train(self, rates: np.ndarray, report: Callable[[int], Any]) -> None:
        """Takes one step for each rate, and reports how many after each chunk."""
        first = self.records.shape[1]
        last = first + len(rates)
        saved = checkpoints.Checkpoints(self._folder / f"to-step-{last}") if self._folder else None
        if saved and (latest := saved.latest()):
            self._restore(latest[1])
            report(latest[0] - first)
        chunks, done = [self.records], self.records.shape[1]
        while done < last:
            chunks.append(self._chunk(done, rates[done - first :][: self._shape[1]]))
            _check_finite(chunks[-1], done)
            done += chunks[-1].shape[1]
            report(chunks[-1].shape[1])
            if saved and (done == last or saved.is_due()):
                carries = jax.tree.leaves(self._layout.fetch(self._carries))
                saved.save(done, [np.concatenate(chunks, axis=1), *carries])
        self.records = np.concatenate(chunks, axis=1)
        start, end = self.records[:, 0, 0], np.median(self.records[:, -20:, 0], axis=1)
        if np.any(end > _BLOWN_UP * (np.abs(start) + 1)):
            raise _diverged(f"the loss rose from {start.max():.3g} to {end.max():.3g}")

    def variables(self) -> dict[str, Any]:
        """The parameters and buffers of all runs, as host arrays [runs, ...]."""
        found = self._layout.fetch(
            [{"params": c.params, "buffers": c.buffers} for c in self._carries]
        )
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found)):
            raise _diverged("the weights are not finite")
        return found

    def _chunk(self, first: int, rates: np.ndarray) -> np.ndarray:
        layout, count = self._layout, len(rates)
        shared = layout.put(
            (devices.padded(rates, self._shape[1]), np.array([first, count], np.int32))
        )
        groups = layout.groups()

        def run(index: int) -> Any:
            rows = np.zeros(self._shape, np.int32)
            for lane, number in enumerate(groups[index]):
                rows[lane, :count] = self._batches[number].take(first, count)
            placed = layout.put(rows, "runs", None, "batch")
            self._carries[index], records = self._advance(
                self._carries[index], *self._fixed[index], placed, self._data, *shared
            )
            return jax.block_until_ready(records)

        return layout.fetch(devices.concurrently(run, range(len(groups))))[:, :count]

    def _restore(self, arrays: list[np.ndarray]) -> None:
        self.records, *leaves = arrays
        structure = jax.tree.structure(self._carries[0])
        self._carries = [
            self._layout.put(
                jax.tree.unflatten(structure, [leaf[group] for leaf in leaves]), "runs"
            )
            for group in self._layout.groups()
        ]


def programs(objective: Objective, mesh: Any, shape: tuple[int, int, int], data: Batch) -> Any:
    """The two jitted programs that train a group, each with the shapes of its arguments.

    `shape` is (runs in the group, steps in a chunk, batch size); `data` holds shapes.
    """
    layout = devices.Layout(shape[0], shape[0], mesh)
    by_run, shared = layout.sharding("runs"), layout.sharding()

    def begin(seed: jax.Array) -> step.Carry:
        example = Batch(*(jax.numpy.zeros((2, *array.shape[1:]), array.dtype) for array in data))
        return step.begin(objective, seed, example)

    struct = jax.ShapeDtypeStruct
    seeds = struct((shape[0], 2), np.uint32)
    start = jax.jit(jax.vmap(begin), in_shardings=by_run, out_shardings=by_run)
    advance = jax.jit(
        jax.vmap(functools.partial(step.advance, objective), (0, 0, 0, 0, None, None, None)),
        in_shardings=(*[by_run] * 3, layout.sharding("runs", None, "batch"), *[shared] * 3),
        out_shardings=by_run,
    )
    carry = jax.tree.map(lambda a: struct(a.shape, a.dtype), start.eval_shape(seeds))
    per_run = (carry, seeds, struct(shape[:1], np.float32), struct(shape, np.int32))
    rest = (data, struct(shape[1:2], np.float32), struct((2,), np.int32))
    return (start, (seeds,)), (advance, per_run + rest)


@functools.lru_cache(maxsize=64)
def _compile(objective: Objective, mesh: Any, shape: tuple[int, int, int], data: Batch) -> Any:
    """Compiles both programs side by side; also returns a function giving the step's text."""
    pair = programs(objective, mesh, shape, data)
    # The start runs once, so optimising it would take longer than it saves.
    jobs = zip(pair, (devices.unoptimized(), None), strict=True)
    begin, advance = devices.concurrently(lambda j: j[0][0].lower(*j[0][1]).compile(j[1]), jobs)
    devices.release_memory()
    return begin, advance, lambda: "".join(f.lower(*args).as_text() for f, args in pair)


@functools.lru_cache(maxsize=64)
def _count_weights(objective: Objective, example: Batch) -> int:
    start = functools.partial(objective.start, outputs=example.y.shape[1])
    key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
    return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(start, key, example.x)))


def _check_finite(records: np.ndarray, first: int) -> None:
    finite = np.isfinite(records[..., 0]).all(axis=0)
    if not finite.all():
        raise _diverged(f"the loss is not finite at step {first + np.argmin(finite) + 1}")


def _diverged(sign: str) -> DivergenceError:
    return DivergenceError(
        f"training diverged: {sign}; lower the learning rate, or let jaxuq scale the data"
    )
