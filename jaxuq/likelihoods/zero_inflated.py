"""A probability of exactly zero, beside another likelihood."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxuq import distributions, losses
from jaxuq.likelihoods.base import Likelihood, OwnSupport
from jaxuq.likelihoods.gaussian import Gaussian
from jaxuq.registry import register


@register("jaxuq.likelihoods.ZeroInflated")
@dataclasses.dataclass(frozen=True, repr=False)
class ZeroInflated(Likelihood):
    """Zero with the probability π, and otherwise a draw from `base`.

    Raw values are all logits of π, and then the base's. The loss is −log π at zero, where a count
    base's own zeros add to π, and elsewhere the base's loss − log(1 − π).
    """

    base: Likelihood = Gaussian()  # noqa: RUF009

    @property
    def width(self) -> int:
        return 1 + self.base.width

    @property
    def support(self) -> OwnSupport:
        return self.base.support or "real"

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        logit, rest = self._split(raw)
        other = self.base.loss(rest, y) + jax.nn.softplus(logit)
        zero = jax.nn.softplus(-logit)
        if self.base.support == "count":
            zero = -jnp.logaddexp(-zero, -jnp.where(y == 0, other, 0))
        return jnp.where(y == 0, zero, other)

    def predictive(self, raw: jax.Array) -> distributions.Predictive:
        logit, rest = self._split(raw)
        zero = jnp.zeros_like(logit)
        return distributions.PointMass(self.base.predictive(rest), zero, jax.nn.sigmoid(logit))

    def _split(self, raw: jax.Array) -> tuple[jax.Array, jax.Array]:
        outputs = losses.count_outputs(raw, self.width)
        return raw[..., :outputs], raw[..., outputs:]
