"""Ways to infer that go on from trained networks to a distribution over all their weights."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import losses
from jaxuq.arrays import PyTree
from jaxuq.methods.base import Fit, Task
from jaxuq.methods.neural.inference import Member, SingleFit
from jaxuq.methods.neural.members import Architecture, Members
from jaxuq.training import Training
from jaxuq.training.feed import Run
from jaxuq.training.loop import Trainer
from jaxuq.training.step import Batch, BatchLoss, Carry


class Trained(NamedTuple):
    """The networks of all folds and members: their arrays [runs, ...], seeds and rows."""

    architecture: Architecture
    arrays: Member
    runs: list[Run]
    task: Task
    recipe: Training

    def with_draws(self, params: PyTree) -> Member:
        """Members [runs, draws, ...] that differ from the trained ones in these weights."""
        draws = jax.tree.leaves(params)[0].shape[1]
        repeated = jax.tree.map(lambda leaf: np.repeat(leaf[:, None], draws, 1), self.arrays)
        return repeated | {"params": jax.tree.map(lambda a: np.asarray(a, np.float32), params)}

    def trainer(self, objective: "PosteriorObjective", params: PyTree) -> Trainer:
        """The one loop, started at these values of the objective's parameters [runs, ...]."""
        task = self.task
        batch_size = self.recipe.rows_per_batch(min(len(run.rows) for run in self.runs))
        data = Batch(task.x, task.y.reshape(len(task.y), -1), task.weight)
        rows = np.array([task.weight[run.rows].sum() for run in self.runs], np.float32)
        rest = {name: value for name, value in self.arrays.items() if name != "params"}
        start = {"params": params, "buffers": {"member": rest, "rows": rows}}
        runtime = task.runtime.within("more")
        return Trainer(objective, data, self.runs, batch_size, False, runtime, start)


@dataclasses.dataclass(frozen=True, repr=False)
class WeightPosterior(SingleFit):
    """Runs once, after the length of training has been chosen. Each draw becomes a member."""

    @abc.abstractmethod
    def approximate(self, trained: Trained) -> Member:
        """Members [runs, draws, ...]."""

    def parameters(self, weights: PyTree) -> PyTree:
        """What `PosteriorObjective` trains, given a network's weights."""
        return weights

    def weights_and_penalty(self, params: PyTree, key: jax.Array) -> tuple[PyTree, jax.Array]:
        """One step's weights, and what is added to the negative log likelihood of all rows."""
        return params, jnp.zeros(())

    @property
    def widens_outside(self) -> bool:
        return True

    def extend(
        self, fit: Fit[Members], task: Task, recipe: Training, predict: Callable[..., PyTree]
    ) -> Fit[Members]:
        """The fit, with each state replaced by its posterior."""
        states = [*fit.fold_states, *([fit.state] if fit.state else [])]
        hidden = [*(fold.hidden for fold in task.folds), np.zeros(0, int)]
        members, architecture = len(states[0].arrays["key"]), states[0].architecture
        runs = [
            Run((*task.seed, number, member, 1), task.rows_without(hidden[number]))
            for number in range(len(states))
            for member in range(members)
        ]
        arrays = jax.tree.map(lambda *a: np.concatenate(a), *(state.arrays for state in states))
        drawn = self.approximate(Trained(architecture, arrays, runs, task, recipe))

        def state_of(number: int) -> Members:
            own = slice(number * members, (number + 1) * members)
            return Members(jax.tree.map(lambda a: np.concatenate(a[own]), drawn), architecture)

        folds = [state_of(number) for number in range(len(task.folds))]
        held_out = [predict(s, task.x[f.held]) for s, f in zip(folds, task.folds, strict=True)]
        final = state_of(len(folds)) if fit.state else None
        return dataclasses.replace(
            fit, state=final, held_out=held_out, fold_states=folds, score=None
        )


def negative_log_likelihood(
    architecture: Architecture, member: Member, x: jax.Array, y: jax.Array
) -> jax.Array:
    """Of targets [n, outputs] under one member; zero for a missing one."""
    prediction = architecture.predict_member(member, x)
    shaped = y.reshape(prediction.shape)
    return losses.negative_log_prob(prediction, shaped, where=~jnp.isnan(shaped)).reshape(y.shape)


def flatten(tree: PyTree, axes: int) -> tuple[np.ndarray, Callable[[np.ndarray], PyTree]]:
    """Host leaves as one array with `axes` leading axes and then all weights; and the way back."""
    leaves, structure = jax.tree.flatten(tree)
    shapes = [leaf.shape[axes:] for leaf in leaves]
    flat = [leaf.reshape(*leaf.shape[:axes], -1) for leaf in leaves]

    def unflatten(array: np.ndarray) -> PyTree:
        parts = np.split(array, np.cumsum([part.shape[-1] for part in flat])[:-1], -1)
        pairs = zip(parts, shapes, strict=True)
        return jax.tree.unflatten(structure, [p.reshape(*p.shape[:-1], *s) for p, s in pairs])

    return np.concatenate(flat, -1), unflatten


@dataclasses.dataclass(frozen=True)
class PosteriorObjective:
    """Implements `training.step.Objective`: a row's NLL, plus its share of the penalty."""

    architecture: Architecture
    training: Training
    updates = 1
    recorded = ("loss",)

    def start(self, key: jax.Array, x: jax.Array, outputs: int) -> tuple[PyTree, PyTree]:
        weights, buffers = self.architecture.initialize(key, x, outputs)
        member = {"buffers": buffers, "key": jnp.zeros(2, jnp.uint32)}
        if self._inference().learns_noise_apart(self.architecture.likelihood):
            member["noise_std"] = jnp.ones(1 if self.architecture.position_axes else outputs)
        return self._inference().parameters(weights), {"member": member, "rows": jnp.ones(())}

    def on_batch(self, carry: Carry, batch: Batch, key: jax.Array, setting: jax.Array) -> BatchLoss:
        def evaluate(params: PyTree, buffers: PyTree) -> tuple[list[jax.Array], PyTree]:
            weights, penalty = self._inference().weights_and_penalty(params, key)
            member = buffers["member"] | {"params": weights}
            nll = negative_log_likelihood(self.architecture, member, batch.x, batch.y)
            return [nll * nll.shape[1] + penalty / buffers["rows"]], buffers

        return evaluate

    def _inference(self) -> WeightPosterior:
        assert isinstance(self.architecture.inference, WeightPosterior)
        return self.architecture.inference
