"""Likelihoods for whole numbers from zero."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from jaxuq import distributions, losses
from jaxuq.likelihoods.base import Likelihood, OwnSupport
from jaxuq.registry import register

_LOG_RATE_BOUND = 25


@register("jaxuq.likelihoods.Poisson")
@dataclasses.dataclass(frozen=True, repr=False)
class Poisson(Likelihood):
    """The loss λ − y log λ + log y!, where raw is log λ. The variance equals the mean."""

    width = 1
    support: ClassVar[OwnSupport] = "count"

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        return losses.negative_log_prob(self.predictive(raw), y)

    def predictive(self, raw: jax.Array) -> distributions.Predictive:
        return distributions.Counts(_rate(raw))


@register("jaxuq.likelihoods.NegativeBinomial")
@dataclasses.dataclass(frozen=True, repr=False)
class NegativeBinomial(Likelihood):
    """Counts with the mean μ and the variance μ + μ²/r. Raw values set log μ, then log r."""

    width = 2
    support: ClassVar[OwnSupport] = "count"

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        return losses.negative_log_prob(self.predictive(raw), y)

    def predictive(self, raw: jax.Array) -> distributions.Predictive:
        log_mean, log_concentration = losses.gaussian_parameters(raw)
        # Halved, since past r = 2,000 the differences of log Γ are lost to float32.
        return distributions.Counts(_rate(log_mean), jnp.exp(log_concentration / 2))


def _rate(raw: jax.Array) -> jax.Array:
    return jnp.exp(jnp.clip(raw, -_LOG_RATE_BOUND, _LOG_RATE_BOUND))
