"""Drives many runs in lockstep through compiled chunks of steps."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxuq.arrays import PyTree, lenient_promotion, padded
from jaxuq.errors import DivergenceError
from jaxuq.execution import checkpoints, devices
from jaxuq.execution.contexts import Contexts
from jaxuq.execution.layout import Layout
from jaxuq.execution.runtime import Runtime
from jaxuq.training import compiling, step
from jaxuq.training.feed import Feed, Run, Windows
from jaxuq.training.step import Batch, Objective

_CHUNK_FLOPS = 2e10  # A fraction of a second on a CPU, so that progress and Ctrl-C stay live.
_CHUNK_ROWS = 1 << 19
_ACCELERATOR_SPEED = 100
_BRIEF_ROWS = 4_000  # On fewer, the default optimiser trains for about as long as it compiles.
_BLOWN_UP = 1e4  # A loss this many times its start has diverged, though it is still finite.


class Trainer:
    """Holds the runs' state on the devices.

    Args:
      start: host arrays [runs, ...] like those of `variables`; None runs the objective's own start.
      windows: further rows, for all runs.

    Attributes:
      records: the means of the recorded values, [runs, steps, values].
    """

    def __init__(
        self,
        objective: Objective,
        data: Batch,
        runs: Sequence[Run],
        batch_size: int,
        mask_fill: bool,
        runtime: Runtime,
        start: dict[str, PyTree] | None = None,
        windows: Windows | None = None,
    ) -> None:
        devices.check_not_forked()
        self._runtime, self._objective = runtime, objective
        self._feed = Feed(data, runs, batch_size, mask_fill, windows)
        is_brief = objective.training.uses_soap and len(data.y) < _BRIEF_ROWS and not windows
        data = self._feed.table
        shapes = Batch(*(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in data))
        contexts = Contexts.current()
        state = compiling.state_shapes(objective, shapes, contexts)
        weights = sum(leaf.size for leaf in jax.tree.leaves((state.params, state.buffers)))
        # A convolution reuses its weights at every position of the input.
        positions = math.prod(data.x.shape[1:-1])
        flops = 6.0 * weights * batch_size * positions * objective.updates
        run_bytes = 64 * weights + flops / 16 + 4 * _CHUNK_ROWS
        self._layout = layout = Layout.plan(runtime, len(runs), batch_size, flops, run_bytes)
        budget = _CHUNK_FLOPS * (_ACCELERATOR_SPEED if devices.is_accelerator() else 1)
        capacity = int(max(4, min(budget / flops, _CHUNK_ROWS / batch_size)))
        self._shape = compiling.Chunk(
            layout.width, capacity, batch_size, devices.is_accelerator(), is_brief
        )
        seeds = np.array([np.random.SeedSequence(run.seed).generate_state(2) for run in runs])
        settings = np.array([(run.setting, run.rate) for run in runs], np.float32)
        self._fixed = [layout.put((seeds[g], settings[g]), "runs") for g in layout.groups()]
        self._placed = (data, layout.put(data))
        if runtime.folder is not None:
            digest = compiling.fingerprint(objective, batch_size, shapes)
            checkpoints.claim(
                runtime.folder / "program.json", {"network, loss or optimizer": digest}
            )
        specification = (objective, layout.mesh, self._shape, shapes, contexts)
        self._advance, *begin = runtime.map(
            lambda program: compiling.compiled(program, *specification),
            [compiling.advance] if start else [compiling.advance, compiling.begin],
        )
        if start:
            self.restart(start)
        else:
            self._carries = [begin[0](seeds) for seeds, _ in self._fixed]
        self.records = np.zeros((len(runs), 0, len(objective.recorded)), np.float32)

    def restart(self, variables: dict[str, PyTree]) -> None:
        """Puts host arrays [runs, ...], like those of `variables`, in the place of the start."""
        self._carries = []
        for group in self._layout.groups():
            own = jax.tree.map(lambda leaf, group=group: leaf[group], variables)
            optimizer = _start_optimizer(self._objective, own["params"])
            carry = step.Carry(own["params"], own["buffers"], optimizer)
            self._carries.append(self._layout.put(carry, "runs"))

    def train(
        self,
        rates: np.ndarray,
        report: Callable[[int], object] = int,
        pauses: Sequence[int] = (),
        on_pause: Callable[[int], bool] = bool,
        saves: bool = True,
    ) -> bool:
        """Takes one step for each rate, and reports how many after each chunk.

        After each step in `pauses` it calls `on_pause`, and if that gives True it stops and returns
        False. Unless `saves`, it keeps no checkpoint.
        """
        first = self.records.shape[1]
        last = first + len(rates)
        folder = self._runtime.folder if saves else None
        saved = checkpoints.Checkpoints(folder / f"to-step-{last}") if folder else None
        if saved and (latest := saved.latest()):
            self._restore(latest[1])
            report(latest[0] - first)
        chunks, done = [self.records], self.records.shape[1]
        while done < last:
            longest = int(min(self._shape.steps, self._feed.steps_left(done)))
            stop = min([done + longest, *(pause for pause in pauses if pause > done)])
            chunks.append(self._chunk(done, rates[done - first : stop - first]))
            _check_finite(chunks[-1], done)
            done += chunks[-1].shape[1]
            report(chunks[-1].shape[1])
            if saved and (done == last or saved.is_due()):
                carries = jax.tree.leaves(self._layout.fetch(self._carries))
                saved.save(done, [np.concatenate(chunks, axis=1), *carries])
            if done in pauses:
                self.records = np.concatenate(chunks, axis=1)
                if devices.agree(on_pause(done)):
                    return False
        self.records = np.concatenate(chunks, axis=1)
        start, end = self.records[:, 0, 0], np.median(self.records[:, -20:, 0], axis=1)
        if np.any(end > _BLOWN_UP * (np.abs(start) + 1)):
            raise _diverged(f"the loss rose from {start.max():.3g} to {end.max():.3g}")
        return True

    def variables(self) -> dict[str, PyTree]:
        """The parameters to predict with, and the buffers, as host arrays [runs, ...]."""
        variables = self._layout.fetch(
            [{"params": _for_prediction(c), "buffers": c.buffers} for c in self._carries]
        )
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(variables)):
            raise _diverged("the weights are not finite")
        return variables

    def _chunk(self, first: int, rates: np.ndarray) -> np.ndarray:
        layout, count = self._layout, len(rates)
        shared = layout.put((padded(rates, self._shape.steps), np.array([first, count], np.int32)))
        groups, (data, batches_of) = layout.groups(), self._feed.take(first, count)
        if data is not self._placed[0]:
            self._placed = (data, layout.put(data))
        # An accelerator would wait for one core's shuffling; a CPU's cores are busy with groups.
        for_each_run = self._runtime.map if devices.is_accelerator() else map

        def run(index: int) -> jax.Array:
            self._runtime.check_interrupt()
            rows = np.zeros((layout.width, self._shape.steps, self._shape.batch_size), np.int32)
            for lane, batches in enumerate(for_each_run(batches_of, groups[index])):
                rows[lane, :count] = batches
            placed = layout.put(rows, "runs", None, "batch")
            self._carries[index], records = self._advance(
                self._carries[index], *self._fixed[index], placed, self._placed[1], *shared
            )
            return jax.block_until_ready(records)

        return layout.fetch(self._runtime.map(run, range(len(groups))))[:, :count]

    def _restore(self, arrays: list[np.ndarray]) -> None:
        self.records, *leaves = arrays
        structure = jax.tree.structure(self._carries[0])
        self._carries = [
            self._layout.put(
                jax.tree.unflatten(structure, [leaf[group] for leaf in leaves]), "runs"
            )
            for group in self._layout.groups()
        ]


def _start_optimizer(objective: Objective, params: PyTree) -> PyTree:
    """Host arrays [runs, ...]."""
    if not objective.training.uses_soap:
        return jax.device_get(_traced_start(objective, params))
    # SOAP starts from zeros and identities, on the host if its parameters are there.
    runs = len(jax.tree.leaves(params)[0])
    state = objective.training.transformation.init(jax.tree.map(lambda leaf: leaf[0], params))
    return jax.tree.map(lambda leaf: np.stack([leaf] * runs), state)


@functools.partial(jax.jit, static_argnums=0)
def _traced_start(objective: Objective, params: PyTree) -> PyTree:
    return jax.vmap(objective.training.transformation.init)(params)


def _for_prediction(carry: step.Carry) -> PyTree:
    """A schedule-free optimiser takes gradients at one point, and predicts from another."""
    from optax import contrib

    def is_schedule_free(node: object) -> bool:
        return isinstance(node, contrib.ScheduleFreeState)

    for node in jax.tree.leaves(carry.optimizer, is_leaf=is_schedule_free):
        if is_schedule_free(node):
            with lenient_promotion():
                return jax.vmap(contrib.schedule_free_eval_params)(node, carry.params)
    return carry.params


def _check_finite(records: np.ndarray, first: int) -> None:
    finite = np.isfinite(records[..., 0]).all(axis=0)
    if not finite.all():
        raise _diverged(f"the loss is not finite at step {first + np.argmin(finite) + 1}")


def _diverged(sign: str) -> DivergenceError:
    return DivergenceError(
        f"training diverged: {sign}; lower the learning rate, or let jaxuq scale the data"
    )
