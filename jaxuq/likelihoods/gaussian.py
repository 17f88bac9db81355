"""Gaussian noise, of one level or of a level for each row."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp

from jaxuq import losses
from jaxuq.distributions import Predictive
from jaxuq.errors import check_choice, check_positive
from jaxuq.likelihoods.base import Likelihood
from jaxuq.registry import register


@register("jaxuq.likelihoods.SquaredError")
@dataclasses.dataclass(frozen=True, repr=False)
class SquaredError(Likelihood):
    """(y − raw)². It predicts a point; `fit` adds the training error as noise."""

    width = 1

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        return losses.squared_error(raw, y)

    def predictive(self, raw: jax.Array) -> Predictive:
        return Predictive.normal(raw, 0.0)


@register("jaxuq.likelihoods.Gaussian")
@dataclasses.dataclass(frozen=True, repr=False)
class Gaussian(Likelihood):
    """N(μ, σ²), with the loss log σ + ½ (y − μ)²/σ² + ½ log 2π. Raw values are all μ, then all σ.

    Attributes:
      parameterization: whether the raw value is "log_std" or "log_var".
      beta: above zero, rows are weighted by σ^2β, as in `losses.beta_nll`.
    """

    parameterization: Literal["log_std", "log_var"] = "log_std"
    beta: float = 0.0
    width = 2

    def __post_init__(self) -> None:
        check_choice("parameterization", self.parameterization, ("log_std", "log_var"))
        check_positive("beta", self.beta, or_zero=True)

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        mean, log_var = self._parameters(raw)
        if self.beta:
            return losses.beta_nll(mean, log_var, y, beta=self.beta)
        return losses.gaussian_nll_log_var(mean, log_var, y)

    def predictive(self, raw: jax.Array) -> Predictive:
        mean, log_var = self._parameters(raw)
        return Predictive.normal(mean, jnp.exp(log_var / 2))

    def _parameters(self, raw: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, logarithm = losses.gaussian_parameters(raw)
        return mean, logarithm * (2 if self.parameterization == "log_std" else 1)
