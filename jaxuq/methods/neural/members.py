"""Trained networks, and the compiled programs that predict with them."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

from jaxuq import functional
from jaxuq.arrays import Array, PyTree
from jaxuq.calibration import on_host
from jaxuq.distributions import Predictive
from jaxuq.execution.programs import map_rows
from jaxuq.likelihoods import Likelihood
from jaxuq.methods.base import Task, equally_pooled_loadings
from jaxuq.methods.neural.inference import Forward, Inference, Member, TrainingPass
from jaxuq.networks import Mode, Network, head
from jaxuq.packing import TreeLayout
from jaxuq.records import record, static
from jaxuq.registry import register
from jaxuq.training.step import as_key

T = TypeVar("T")
_MEASURED_ROWS = 50_000


@register("jaxuq.methods.Architecture")
@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that decides what a member's arrays predict. Equal ones share compiled programs.

    Attributes:
      network: from rows to features.
      likelihood: what the head's values mean.
      inference: how a member predicts.
      layout: of the pytree that the network takes, which rows hold packed; None for an array.
      position_axes: of a dense target.
    """

    network: Network
    likelihood: Likelihood
    inference: Inference
    layout: TreeLayout | None = None
    position_axes: int = 0

    def initialize(self, key: jax.Array, x: jax.Array, outputs: int) -> tuple[PyTree, PyTree]:
        """Start values of the parameters and buffers."""
        width = self.likelihood.width * (1 if self.position_axes else outputs)
        return head.initialize(self.network, key, self._unpacked(x), width, self.position_axes)

    def forward(
        self, params: PyTree, buffers: PyTree, x: jax.Array, mode: Mode, key: jax.Array
    ) -> head.Output:
        """One pass through the network and its head."""
        options = (self.inference.feature_dropout, self.position_axes)
        return head.forward(self.network, params, buffers, self._unpacked(x), mode, key, *options)

    def predict_member(self, member: Member, x: jax.Array) -> Predictive:
        """One member's prediction: [n, outputs], or [n, *positions]."""
        return self.run(self.inference.predict, member, x)

    def run(
        self, function: Callable[[Forward, Likelihood, Member], T], member: Member, x: jax.Array
    ) -> T:
        """Calls a method of the inference, which sees each position of a dense target as a row."""
        forward = Forward(self.forward, member["params"], member["buffers"], x)
        key = as_key(member["key"])
        result = function(forward, self.likelihood, member | {"key": key})
        if not self.position_axes:
            return result
        outer = (x.shape[0], *forward("predict", key).positions)
        return jax.tree.map(lambda leaf: leaf.reshape(*outer, *leaf.shape[2:]), result)

    def _unpacked(self, x: jax.Array) -> PyTree:
        return self.layout.unpack(x) if self.layout else x

    def finish(self, member: Member, task: Task, rows: np.ndarray) -> Member:
        """A member that has trained on these rows, with the arrays that its inference adds."""

        def measure() -> TrainingPass:
            positions = task.y[0].size if self.position_axes else 1
            sample = rows[:: -(-len(rows) * positions // _MEASURED_ROWS)]
            program = functools.partial(_features_and_mean, self)
            features, mean = map_rows(program, member, task.x[sample], positions)
            y, weight = task.y[sample], task.weight[sample]
            if self.position_axes:
                known = np.nonzero(~np.isnan(y))
                features, mean, y = features[known], mean[known][:, None], y[known][:, None]
                weight = weight[known[0]]
            mse = np.average((y - mean) ** 2, axis=0, weights=weight) + 1e-14
            weight = weight * len(rows) / len(sample)
            return TrainingPass(features, y, weight, mse, len(rows) * positions)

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
        prediction = self._run(_pooled, x)
        return on_host(prediction) if isinstance(x, np.ndarray) else prediction

    def loadings(self, x: Array) -> Array:
        """See `Method.loadings`."""
        loadings = self._run(_loadings, x)
        return loadings.astype(float) if isinstance(x, np.ndarray) else loadings

    def _run(self, program: Callable[[Architecture, Member, Array], T], x: Array) -> T:
        bound = functools.partial(program, self.architecture)
        if not isinstance(x, np.ndarray):
            return bound(self.arrays, x)
        passes = self.architecture.inference.passes * len(self.arrays["key"])
        positions = math.prod(x.shape[1:]) if self.architecture.position_axes else 1
        return map_rows(bound, self.arrays, x, passes * positions)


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
    def measure(forward: Forward, likelihood: Likelihood, member: Member) -> tuple[Array, Array]:
        output = forward("predict", member["key"])
        features = output.features[:, None] if architecture.position_axes else output.features
        return features, likelihood.predictive(output.raw).mean()

    return architecture.run(measure, member, x)


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _loadings(architecture: Architecture, members: Member, x: jax.Array) -> Array:
    def of_member(member: Member) -> tuple[Array, Array]:
        loadings = architecture.run(architecture.inference.loadings, member, x)
        return architecture.predict_member(member, x).mean(), loadings

    return equally_pooled_loadings(*jax.vmap(of_member)(members))
