"""A distribution held within bounds."""

import math
from collections.abc import Callable

import jax

from jaxuq.arrays import Array, namespace
from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.location_scale import LocationScale
from jaxuq.distributions.mixture import Mixture
from jaxuq.distributions.wrapper import Wrapper
from jaxuq.records import record, static


@record("jaxuq.Bounded")
class Bounded(Wrapper):
    """clip(Z, low, high), for Z from `base`.

    Attributes:
      low: may be −inf.
      high: may be inf.
      masses: the bounds on which targets are known to pile up. A value on another bound is scored
        by the density, like its neighbours.
    """

    low: float = static(default=-math.inf)
    high: float = static(default=math.inf)
    masses: tuple[float, ...] = static(default=())

    def _clip(self, values: Array) -> Array:
        return namespace(values).clip(values, self.low, self.high)

    def _moments(self) -> Moments:
        def clipped(inner: Predictive) -> Moments:
            if isinstance(inner, Mixture):
                return inner.total([clipped(part) for part in inner.parts])
            if isinstance(inner, LocationScale):
                return inner.clipped_moments(self.low, self.high)
            return inner._moments_after(self._clip)

        moments = clipped(self.base)
        return moments._replace(mean=self._clip(moments.mean))

    def _moments_after(self, function: Callable[[Array], Array]) -> Moments:
        return self.base._moments_after(lambda z: function(self._clip(z)))

    def _is_mass(self, value: Array) -> Array:
        is_mass = self.base._is_mass(value)
        for bound in self.masses:
            is_mass = is_mass | (value == bound)
        return is_mass

    def _log_prob(self, value: Array) -> Array:
        xp = self._namespace(value)
        log_prob = xp.where(value == self._clip(value), self.base._log_prob(value), -xp.inf)
        for bound in self.masses:
            tail = self.base._cdf(value) if bound == self.low else self.base._sf(value)
            log_prob = xp.where(value == bound, safe_log(tail), log_prob)
        return log_prob

    def _cdf(self, value: Array) -> Array:
        xp = self._namespace(value)
        return xp.where(value < self.low, 0, xp.where(value < self.high, self.base._cdf(value), 1))

    def _sf(self, value: Array) -> Array:
        xp = self._namespace(value)
        return xp.where(value < self.low, 1, xp.where(value < self.high, self.base._sf(value), 0))

    def _quantile(self, level: Array) -> Array:
        return self._clip(self.base._quantile(level))

    def _sample(self, key: jax.Array) -> Array:
        return self._clip(self.base._sample(key))

    def _knots(self) -> Array:
        return self._clip(self.base._knots())


def safe_log(probability: Array) -> Array:
    """The log of a probability that is positive, though it may have rounded to zero."""
    xp = namespace(probability)
    return xp.log(xp.maximum(probability, float(xp.finfo(probability.dtype).tiny)))
