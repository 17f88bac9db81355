"""A network that predicts a mean and a noise level for each row."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxuq import losses
from jaxuq.errors import check_choice, check_positive
from jaxuq.methods.neural import Neural
from jaxuq.networks import Output
from jaxuq.predictive import Predictive


@dataclasses.dataclass(frozen=True, repr=False)
class Gaussian(Neural):
    """N(μ(x), σ(x)²), trained by its negative log likelihood.

    Attributes:
      parameterization: whether the head gives "log_std" or "log_var".
      beta: above zero, rows are weighted by σ^2β, as in `losses.beta_nll`.
    """

    parameterization: str = "log_std"
    beta: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("parameterization", self.parameterization, ("log_std", "log_var"))
        check_positive("beta", self.beta, or_zero=True)

    def head_width(self) -> int:
        return 2

    def loss(self, raw: jax.Array, y: jax.Array, drawn: Any) -> jax.Array:
        mean, log_var = self._parameters(raw)
        if self.beta:
            return losses.beta_nll(mean, log_var, y, beta=self.beta)
        return losses.gaussian_nll_log_var(mean, log_var, y)

    def distribution(self, output: Output, member: dict[str, Any]) -> Predictive:
        mean, log_var = self._parameters(output.raw)
        return Predictive.normal(mean, jnp.exp(log_var / 2))

    def _parameters(self, raw: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, logarithm = losses.gaussian_parameters(raw)
        return mean, logarithm * (2 if self.parameterization == "log_std" else 1)
