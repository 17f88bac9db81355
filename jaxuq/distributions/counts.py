"""Poisson and negative binomial counts."""

import jax
import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, as_rank
from jaxuq.distributions.base import Moments, Predictive
from jaxuq.records import record

_BISECTIONS = 40
_REACH = 50  # Standard deviations and tail lengths, beyond which no quantile is sought.
_FIRST_COUNTS = np.arange(24.0)


@record("jaxuq.Counts")
class Counts(Predictive):
    """Whole numbers from zero, with the variance rate + rate² / concentration.

    Attributes:
      rate: the mean, above zero.
      concentration: of a negative binomial, of the same shape; None for a Poisson.
    """

    rate: Array
    concentration: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rate.shape

    def _moments(self) -> Moments:
        excess = 0 if self.concentration is None else self.rate**2 / self.concentration
        return Moments(self.rate + 0, self.rate + excess, 0 * self.rate)

    def _is_mass(self, value: Array) -> Array:
        return ((value >= 0) & (value == value.round())) | super()._is_mass(value)

    def _log_prob(self, value: Array) -> Array:
        xp, possible, r = self._namespace(value), self._is_mass(value), self.concentration
        k, gammaln = xp.where(possible, value, 0), special.scipy_special(value, self.rate).gammaln
        log_mass = k * xp.log(self.rate) - gammaln(k + 1)
        if r is None:
            log_mass = log_mass - self.rate
        else:
            rising = gammaln(k + r) - gammaln(r) - k * xp.log(r)
            log_mass = log_mass + rising - (r + k) * xp.log1p(self.rate / r)
        return xp.where(possible, log_mass, -xp.inf)

    def _cdf(self, value: Array) -> Array:
        return self._tail(value, upper=False)

    def _sf(self, value: Array) -> Array:
        return self._tail(value, upper=True)

    def _tail(self, value: Array, upper: bool) -> Array:
        xp, functions = self._namespace(value), special.scipy_special(value, self.rate)
        rate, r, after = self.rate, self.concentration, xp.floor(xp.clip(value, 0, 1e15)) + 1
        if r is None:
            tail = (functions.gammainc if upper else functions.gammaincc)(after, rate)
        elif upper:
            tail = functions.betainc(after, r, rate / (rate + r))
        else:
            tail = functions.betainc(r, after, r / (rate + r))
        return xp.where(value < 0, float(upper), tail)

    def _quantile(self, level: Array) -> Array:
        xp = self._namespace(level)
        fixed = self if xp is np else jax.lax.stop_gradient(self)
        mean, variance, _ = fixed._moments()

        def halve(_: object, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = xp.floor((ends[0] + ends[1]) / 2)
            reached = fixed._cdf(middle) >= level
            return xp.where(reached, ends[0], middle), xp.where(reached, middle, ends[1])

        ends = (
            0 * level - 1,
            xp.ceil(mean + _REACH * (variance**0.5 + variance / mean)) + 0 * level,
        )
        if xp is np:
            for step in range(int(np.log2(np.nanmax(ends[1], initial=1) + 1)) + 1):
                ends = halve(step, ends)
        else:
            ends = jax.lax.fori_loop(0, _BISECTIONS, halve, ends)
        return xp.where(level < 1, xp.maximum(ends[1], 0), xp.inf)

    def _knots(self) -> Array:
        spread, xp = super()._knots(), self._namespace()
        first = xp.asarray(as_rank(_FIRST_COUNTS, spread.ndim), spread.dtype) + 0 * spread[..., :1]
        return xp.sort(xp.concatenate([first, spread], -1), axis=-1)
