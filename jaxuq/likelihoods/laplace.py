"""Noise with exponential tails."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxuq import distributions, losses
from jaxuq.likelihoods.base import Likelihood
from jaxuq.registry import register


@register("jaxuq.likelihoods.Laplace")
@dataclasses.dataclass(frozen=True, repr=False)
class Laplace(Likelihood):
    """The loss |y − μ| / b + log 2b, so μ learns the median. Raw values are all μ, then log b."""

    width = 2

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        return losses.laplace_nll(*losses.gaussian_parameters(raw), y)

    def predictive(self, raw: jax.Array) -> distributions.Predictive:
        loc, log_scale = losses.gaussian_parameters(raw)
        return distributions.Laplace(loc, jnp.exp(log_scale))
