"""A network that predicts heavy-tailed noise, with one mode or several."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import losses
from jaxuq.errors import check_count, check_positive
from jaxuq.methods.neural import Neural
from jaxuq.networks import Output
from jaxuq.predictive import Predictive


@dataclasses.dataclass(frozen=True, repr=False)
class StudentT(Neural):
    """Σ π(x) Student-t(μ(x), s(x), df), trained by a weighted negative log likelihood.

    Attributes:
      components: modes of the noise; several can express skew and gaps.
      df: the degrees of freedom of each, above 2.
      beta: rows are weighted by their predicted spread to the power 2β, relative to the batch
        (β-NLL), so that hard rows are not written off as noise.
    """

    components: int = 1
    df: float = 6.0
    beta: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("components", self.components)
        check_positive("df − 2", self.df - 2)
        check_positive("beta", self.beta, or_zero=True)

    def head_width(self) -> int:
        return 2 if self.components == 1 else 3 * self.components

    def loss(self, raw: jax.Array, y: jax.Array, drawn: Any) -> jax.Array:
        log_weights, loc, scale = self._parameters(raw)
        each = losses.student_t_nll(loc, scale, self.df, jnp.broadcast_to(y[..., None], loc.shape))
        nll = each[..., 0] if self.components == 1 else -jax.nn.logsumexp(log_weights - each, -1)
        weights = jnp.exp(log_weights)
        offset = loc - (weights * loc).sum(-1, keepdims=True)
        emphasis = jax.lax.stop_gradient((weights * (scale**2 + offset**2)).sum(-1) ** self.beta)
        return nll * emphasis / emphasis.mean(0)

    def distribution(self, output: Output, member: dict[str, Any]) -> Predictive:
        log_weights, loc, scale = self._parameters(output.raw)
        weights = jnp.exp(log_weights)
        offset = None if self.components == 1 else loc - (weights * loc).sum(-1, keepdims=True)
        return Predictive(weights, loc, scale, jnp.full_like(loc, self.df), 0 * loc, offset)

    def _parameters(self, raw: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Log weights, locations and scales, each [n, outputs, components]."""
        count = self.components
        raw = raw.reshape(len(raw), -1, self.head_width())
        loc, log_scale = losses.gaussian_parameters(raw[..., : 2 * count])
        if count == 1:
            return jnp.zeros_like(loc), loc, jnp.exp(log_scale)
        # The modes start apart, so that each takes its own part of the targets.
        apart = np.linspace(-0.5, 0.5, count, dtype=np.float32)
        return jax.nn.log_softmax(raw[..., 2 * count :]), loc + apart, jnp.exp(log_scale)
