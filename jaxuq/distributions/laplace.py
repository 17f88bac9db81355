"""The Laplace, or double exponential, distribution."""

import dataclasses

from jaxuq.arrays import Array, namespace
from jaxuq.distributions.base import Moments, Predictive
from jaxuq.records import record


@record("jaxuq.Laplace")
class Laplace(Predictive):
    """The density exp(−|y − loc| / scale) / (2 scale). Both fields have one shape."""

    loc: Array
    scale: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.loc.shape

    def _moments(self) -> Moments:
        return Moments(self.loc + 0, 2 * self.scale**2, 0 * self.scale)

    def _log_prob(self, value: Array) -> Array:
        xp = self._namespace(value)
        return -xp.abs(value - self.loc) / self.scale - xp.log(2 * self.scale)

    def _cdf(self, value: Array) -> Array:
        return _lower_tail((value - self.loc) / self.scale)

    def _sf(self, value: Array) -> Array:
        return _lower_tail((self.loc - value) / self.scale)

    def _quantile(self, level: Array) -> Array:
        xp = self._namespace(level)
        depth = xp.log(2 * xp.minimum(level, 1 - level))
        return self.loc + self.scale * xp.where(level < 0.5, depth, -depth)

    def _crps(self, value: Array) -> Array:
        distance = self._namespace(value).abs(value - self.loc)
        return distance + self.scale * (namespace(distance).exp(-distance / self.scale) - 0.75)

    def _affine(self, shift: Array, factor: Array) -> Predictive:
        return dataclasses.replace(self, loc=shift + factor * self.loc, scale=factor * self.scale)


def _lower_tail(z: Array) -> Array:
    xp = namespace(z)
    half = xp.exp(xp.where(z < 0, z, -z)) / 2
    return xp.where(z < 0, half, 1 - half)
