"""Targets that are known only to lie between two bounds."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxuq import distributions, losses
from jaxuq.arrays import element_mask
from jaxuq.censored_metrics import Censored
from jaxuq.distributions.bounded import safe_log
from jaxuq.likelihoods.base import Likelihood
from jaxuq.likelihoods.gaussian import Gaussian, SquaredError
from jaxuq.registry import register


@register("jaxuq.likelihoods.Censoring")
@dataclasses.dataclass(frozen=True, repr=False)
class Censoring(Likelihood):
    """For `Censored` targets: the base's loss where observed, else −log P(lower < Y ≤ upper)."""

    base: Likelihood = Gaussian()  # noqa: RUF009

    def __post_init__(self) -> None:
        if isinstance(self.base, SquaredError) or not self.base.has_density:
            raise TypeError(f"censoring needs a likelihood with a density, not {self.base!r}")

    @property
    def width(self) -> int:
        return self.base.width

    def loss(self, raw: jax.Array, y: jax.Array | Censored) -> jax.Array:
        if not isinstance(y, Censored):
            return self.base.loss(raw, y)
        lower, upper = map(jnp.asarray, y)
        is_range = lower < upper
        exact = self.base.loss(
            raw, jnp.where(is_range, 0, jnp.where(lower == upper, lower, jnp.nan))
        )
        ends = jnp.where(is_range, lower, -jnp.inf), jnp.where(is_range, upper, jnp.inf)
        return jnp.where(is_range, -log_probability_between(self.predictive(raw), *ends), exact)

    def mean_loss(
        self, raw: jax.Array, y: jax.Array | Censored, *, where: jax.Array | None = None
    ) -> jax.Array:
        each = self.loss(raw, y)
        counted = ~jnp.isnan(sum(map(jnp.abs, y)) if isinstance(y, Censored) else y)
        return losses.masked_mean(each, counted & element_mask(where, each.shape))

    def predictive(self, raw: jax.Array) -> distributions.Predictive:
        return self.base.predictive(raw)


def log_probability_between(
    prediction: distributions.Predictive, lower: jax.Array, upper: jax.Array
) -> jax.Array:
    """log P(lower < Y ≤ upper), from the tail in which the difference keeps its digits."""
    is_high = lower > jax.lax.stop_gradient(prediction.mean())
    near, far = (
        _log_tail(prediction, jnp.where(is_high, *ends), is_high)
        for ends in ((lower, upper), (upper, lower))
    )
    return near + jnp.log(-jnp.expm1(jnp.minimum(far - near, -1e-12)))


def _log_tail(prediction: distributions.Predictive, end: jax.Array, upper: jax.Array) -> jax.Array:
    finite = jnp.where(jnp.isinf(end), 0, end)
    if isinstance(prediction, distributions.LocationScale) and prediction.df is None:
        z = (finite - prediction.loc) / prediction.scale
        log_tail = jax.scipy.special.log_ndtr(jnp.where(upper, -z, z))  # It never underflows.
    else:
        tail = jnp.where(upper, prediction.sf(finite), prediction.cdf(finite))
        log_tail = jnp.asarray(safe_log(tail))
    return jnp.where(jnp.isinf(end), jnp.where((end > 0) == upper, -jnp.inf, 0), log_tail)
