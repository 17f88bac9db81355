"""Heavy-tailed noise, with one mode or several."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxuq import losses
from jaxuq.arrays import as_rank
from jaxuq.distributions import Mixture, Predictive
from jaxuq.errors import check_count, check_positive
from jaxuq.likelihoods.base import Likelihood
from jaxuq.registry import register


@register("jaxuq.likelihoods.StudentT")
@dataclasses.dataclass(frozen=True, repr=False)
class StudentT(Likelihood):
    """Σ π Student-t(μ, s, df), with its negative log likelihood as the loss.

    Attributes:
      components: modes of the noise; several can express skew and gaps.
      df: the degrees of freedom of each, above 2.
      beta: above zero, rows are weighted by their predicted spread to the power 2β, relative to
        the batch (β-NLL), so that hard rows are not written off as noise.
      mode_span: the modes start spread over this distance, so that each takes its own targets.
    """

    components: int = 1
    df: float = 6.0
    beta: float = 0.0
    mode_span: float = 1.0

    def __post_init__(self) -> None:
        check_count("components", self.components)
        check_positive("df − 2", self.df - 2)
        check_positive("beta", self.beta, or_zero=True)

    @property
    def width(self) -> int:
        return 2 if self.components == 1 else 3 * self.components

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        log_weights, loc, scale = self._parameters(raw)
        by_mode = jnp.repeat(jnp.asarray(y)[..., None], self.components, -1)
        missing = jnp.isnan(y)
        each = losses.student_t_nll(loc, scale, self.df, by_mode)
        each = jnp.where(missing[..., None], 0, each)
        nll = each[..., 0] if self.components == 1 else -jax.nn.logsumexp(log_weights - each, -1)
        if self.beta:
            weights = jnp.exp(log_weights)
            offset = loc - (weights * loc).sum(-1, keepdims=True)
            variance = (weights * (scale**2 + offset**2)).sum(-1)
            emphasis = jax.lax.stop_gradient(variance**self.beta)
            nll = nll * emphasis / emphasis.mean(tuple(range(nll.ndim - 1)), keepdims=True)
        return jnp.where(missing, jnp.nan, nll)

    def predictive(self, raw: jax.Array) -> Predictive:
        log_weights, loc, scale = self._parameters(raw)
        modes = Predictive.student_t(loc, scale, self.df)
        if self.components == 1:
            return modes[..., 0]
        return Mixture((modes,), (jnp.exp(log_weights),), modes=True)

    def _parameters(self, raw: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Log weights, locations and scales, each [..., outputs, components]."""
        count, outputs = self.components, losses.count_outputs(raw, self.width)
        raw = raw.reshape(*raw.shape[:-1], outputs, self.width)
        loc, log_scale = losses.gaussian_parameters(raw[..., : 2 * count])
        if count == 1:
            return jnp.zeros_like(loc), loc, jnp.exp(log_scale)
        starts = self.mode_span * jnp.linspace(-0.5, 0.5, count, dtype=loc.dtype)
        log_weights = jax.nn.log_softmax(raw[..., 2 * count :].astype(loc.dtype))
        return log_weights, loc + as_rank(starts, loc.ndim), jnp.exp(log_scale)
