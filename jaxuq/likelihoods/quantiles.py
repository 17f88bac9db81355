"""Quantile regression."""

import dataclasses
import statistics
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxuq import distributions, losses
from jaxuq.arrays import as_rank
from jaxuq.distributions.quantiles import check_levels
from jaxuq.likelihoods.base import Likelihood
from jaxuq.registry import register

_LOG_SLOPE_BOUND = 15


@register("jaxuq.likelihoods.Quantiles")
@dataclasses.dataclass(frozen=True, repr=False)
class Quantiles(Likelihood):
    """The mean pinball loss of some quantiles, which cannot cross (Koenker and Bassett 1978).

    Each output's raw values are a centre, and then the logs of the slopes between the levels.

    Attributes:
      levels: increasing, within (0, 1).
    """

    levels: Sequence[float] = (0.02, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.98)

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", check_levels(self.levels))

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def has_density(self) -> bool:
        return False

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        values = self._values(raw)
        levels = jnp.broadcast_to(jnp.asarray(self.levels, values.dtype), values.shape)
        by_level = jnp.repeat(jnp.asarray(y)[..., None], self.width, -1)
        return losses.pinball(values, by_level, quantile=levels).mean(-1)

    def predictive(self, raw: jax.Array) -> distributions.Predictive:
        return distributions.Quantiles(self._values(raw), tuple(self.levels))

    def _values(self, raw: jax.Array) -> jax.Array:
        """[..., outputs, levels]; at zero, those of a standard normal."""
        raw = raw.reshape(*raw.shape[:-1], losses.count_outputs(raw, self.width), self.width)
        probits = [statistics.NormalDist().inv_cdf(level) for level in self.levels]
        steps = as_rank(jnp.diff(jnp.asarray(probits, raw.dtype)), raw.ndim)
        gaps = steps * jnp.exp(_LOG_SLOPE_BOUND * jnp.tanh(raw[..., 1:] / _LOG_SLOPE_BOUND))
        rises = jnp.cumulative_sum(gaps, axis=-1, include_initial=True)
        return raw[..., :1] + rises - rises[..., self.width // 2, None]
