"""The base of distributions that hold one other."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax

from jaxuq.arrays import Array
from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.components import Components


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Wrapper(Predictive):
    """Has the shape of `base`, and passes corrections of width on to it."""

    base: Predictive

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    def around(self, base: Predictive) -> Self:
        """The same wrapper around another distribution."""
        return dataclasses.replace(self, base=base)

    def map_components(self, function: Callable[..., Predictive], *arrays: Array) -> Predictive:
        return self.around(self.base.map_components(function, *arrays))

    def spread_members(self, factor: Array) -> Predictive:
        return self.around(self.base.spread_members(factor))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transparent(Wrapper):
    """Is `base` in every respect that a subclass does not override."""

    def _interval(self, coverage: float) -> tuple[Array, Array]:
        return self.base._interval(coverage)

    def _is_mass(self, value: Array) -> Array:
        return self.base._is_mass(value)

    def _mean(self) -> Array:
        return self.base._mean()

    def _moments(self) -> Moments:
        return self.base._moments()

    def _log_prob(self, value: Array) -> Array:
        return self.base._log_prob(value)

    def _cdf(self, value: Array) -> Array:
        return self.base._cdf(value)

    def _sf(self, value: Array) -> Array:
        return self.base._sf(value)

    def _quantile(self, level: Array) -> Array:
        return self.base._quantile(level)

    def _crps(self, value: Array) -> Array:
        return self.base._crps(value)

    def _sample(self, key: jax.Array) -> Array:
        return self.base._sample(key)

    def _knots(self) -> Array:
        return self.base._knots()

    def _components(self) -> Components | None:
        return self.base._components()

    def _affine(self, shift: Array, factor: Array) -> Predictive:
        return self.around(self.base._affine(shift, factor))
