"""Trained networks, and the compiled programs that predict with them."""

import dataclasses
import functools

import jax
import numpy as np

from jaxuq import functional
from jaxuq.arrays import Array, PyTree
from jaxuq.distributions import Predictive
from jaxuq.execution.programs import map_rows
from jaxuq.likelihoods import Likelihood
from jaxuq.methods.base import Task
from jaxuq.methods.neural.inference import Inference, Member, TrainingPass
from jaxuq.networks import Mode, Network, head
from jaxuq.records import record, static
from jaxuq.registry import register
from jaxuq.training.step import as_key

_MEASURED_ROWS = 50_000


@register("jaxuq.methods.Architecture")
@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that decides what a member's arrays predict. Equal ones share compiled programs."""

    network: Network
    likelihood: Likelihood
    inference: Inference

    def forward(
        self, params: PyTree, buffers: PyTree, x: jax.Array, mode: Mode, key: jax.Array
    ) -> head.Output:
        """One pass through the network and its head."""
        dropout = self.inference.feature_dropout
        return head.forward(self.network, params, buffers, x, mode, key, dropout)

    def predict_member(self, member: Member, x: jax.Array) -> Predictive:
        """One member's prediction [n, outputs]."""
        forward = functools.partial(self.forward, member["params"], member["buffers"], x)
        keyed = member | {"key": as_key(member["key"])}
        return self.inference.predict(forward, self.likelihood, keyed)

    def finish(self, member: Member, task: Task, rows: np.ndarray) -> Member:
        """A member that has trained on these rows, with the arrays that its inference adds."""

        def measure() -> TrainingPass:
            sample = rows[:: -(-len(rows) // _MEASURED_ROWS)]
            program = functools.partial(_features_and_mean, self)
            features, mean = map_rows(program, member, task.x[sample])
            weight = task.weight[sample]
            mse = np.average((task.y[sample] - mean) ** 2, axis=0, weights=weight) + 1e-14
            weight = weight * len(rows) / len(sample)
            return TrainingPass(features, task.y[sample], weight, mse, len(rows))

        added = self.inference.finish(measure, self.likelihood, member)
        return member | {name: array.astype(np.float32) for name, array in added.items()}


@record("jaxuq.methods.Members")
class Members:
    """The state of a neural method.

    Attributes:
      arrays: a `Member` whose leaves are [members, ...].
      architecture: what they mean.
    """

    arrays: Member
    architecture: Architecture = static()

    def predict(self, x: Array) -> Predictive:
        """The members' equal mixture, [n, outputs]."""
        program = functools.partial(_pooled, self.architecture)
        if not isinstance(x, np.ndarray):
            return program(self.arrays, x)
        passes = self.architecture.inference.passes * len(self.arrays["key"])
        return jax.tree.map(_as_float64, map_rows(program, self.arrays, x, passes))


# Full precision, so that accelerators predict what a CPU does.
@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _pooled(architecture: Architecture, members: Member, x: jax.Array) -> Predictive:
    return functional.ensemble(architecture.predict_member, members, x)


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _features_and_mean(
    architecture: Architecture, member: Member, x: jax.Array
) -> tuple[Array, Array]:
    key = as_key(member["key"])
    output = architecture.forward(member["params"], member["buffers"], x, "predict", key)
    return output.features, architecture.likelihood.predictive(output.raw).mean()


def _as_float64(array: np.ndarray) -> np.ndarray:
    return array.astype(float) if array.dtype.kind == "f" else array
