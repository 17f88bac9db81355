"""Whether something happens."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxuq import distributions
from jaxuq.likelihoods.base import Likelihood
from jaxuq.registry import register


@register("jaxuq.likelihoods.Bernoulli")
@dataclasses.dataclass(frozen=True, repr=False)
class Bernoulli(Likelihood):
    """For targets of 0 or 1, unscaled: raw is the logit, and the loss softplus(raw) − y · raw."""

    width = 1

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        missing = jnp.isnan(y)
        return jnp.where(missing, jnp.nan, jax.nn.softplus(raw) - jnp.where(missing, 0, y) * raw)

    def predictive(self, raw: jax.Array) -> distributions.Predictive:
        return distributions.Bernoulli(raw)
