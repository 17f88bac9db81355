"""The base of distributions that hold one other."""

import dataclasses
from collections.abc import Callable
from typing import Self

from jaxuq.arrays import Array
from jaxuq.distributions.base import Predictive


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
