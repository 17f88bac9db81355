"""The linearised Laplace approximation over all layers."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import functional
from jaxuq.arrays import PyTree, evenly_spaced, padded
from jaxuq.distributions import Predictive
from jaxuq.distributions.location_scale import add_variance
from jaxuq.errors import check_count
from jaxuq.likelihoods import Likelihood
from jaxuq.methods.neural.inference import Forward, Member
from jaxuq.methods.neural.members import Architecture
from jaxuq.methods.neural.weight_posterior import Trained, WeightPosterior
from jaxuq.registry import register
from jaxuq.training.step import Batch, as_key

_FIELDS = ("basis", "curvature", "prior_precision")


@register("jaxuq.methods.FullLaplace")
@dataclasses.dataclass(frozen=True, repr=False)
class FullLaplace(WeightPosterior):
    """Adds the epistemic variance of `functional.laplace`, for the likelihood's mean.

    Attributes:
      rank: how many directions in the weights are kept.
      most_rows: a larger table is sampled evenly, and the sample stands for all of it.
    """

    rank: int = 128
    most_rows: int = 5_000

    def __post_init__(self) -> None:
        check_count("rank", self.rank)
        check_count("most_rows", self.most_rows)

    @property
    def passes(self) -> int:
        return 32  # A row's Jacobian takes at least as much memory.

    def approximate(self, trained: Trained) -> Member:
        task, added = trained.task, []
        if trained.architecture.position_axes:
            raise ValueError("Laplace over all layers takes no dense target; use the last layer")
        size = min(len(task.y), self.most_rows)
        for number, run in enumerate(trained.runs):
            task.runtime.check_interrupt()
            rows = run.rows[evenly_spaced(len(run.rows), size)]
            arrays = (task.x[rows], task.y[rows], task.weight[rows] * len(run.rows) / len(rows))
            member = jax.tree.map(lambda leaf, number=number: leaf[number], trained.arrays)
            data = Batch(*(padded(array, size) for array in arrays))
            added.append(_fit(trained.architecture, self.rank, member, data))
        members = trained.arrays | {name: np.stack([a[name] for a in added]) for name in _FIELDS}
        return jax.tree.map(lambda leaf: leaf[:, None], members)

    def predict(self, forward: Forward, likelihood: Likelihood, member: Member) -> Predictive:
        prediction = super().predict(forward, likelihood, member)
        if "basis" not in member:  # While the length of training is being chosen.
            return prediction
        return add_variance(prediction, epistemic=_linearized(forward, likelihood, member)[0])

    def loadings(self, forward: Forward, likelihood: Likelihood, member: Member) -> jax.Array:
        return _linearized(forward, likelihood, member)[1]


def _means(forward: Forward, likelihood: Likelihood, params: PyTree, x: jax.Array) -> jax.Array:
    raw = forward._replace(params=params, x=x)("predict", as_key(jnp.zeros(2, jnp.uint32))).raw
    return jnp.asarray(likelihood.predictive(raw).mean())


def _linearized(
    forward: Forward, likelihood: Likelihood, member: Member
) -> tuple[jax.Array, jax.Array]:
    apply = functools.partial(_means, forward, likelihood)
    fields = (member[name] for name in _FIELDS)
    posterior = functional.Linearized(member["params"], *fields, jnp.zeros(()), apply)  # type: ignore[call-arg, arg-type]
    return posterior.variance_and_loadings(forward.x)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit(architecture: Architecture, rank: int, member: Member, data: Batch) -> Member:
    forward = Forward(architecture.forward, member["params"], member["buffers"], data.x)
    apply = functools.partial(_means, forward, architecture.likelihood)
    posterior = functional.laplace(
        apply, member["params"], data.x, data.y, sample_weight=data.weight, rank=rank
    )
    return {name: getattr(posterior, name) for name in _FIELDS}
