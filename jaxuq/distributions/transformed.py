"""A distribution seen through an increasing function."""

import abc
import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jaxuq.arrays import Array, namespace
from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.wrapper import Wrapper
from jaxuq.records import ComparedByContent, record
from jaxuq.registry import register


class Transform(abc.ABC):
    """An increasing function. It is a pytree whose leaves, if any, have the target's shape."""

    @abc.abstractmethod
    def forward(self, z: Array) -> Array:
        """y = g(z)."""

    @abc.abstractmethod
    def inverse(self, y: Array) -> Array:
        """z = g⁻¹(y)."""

    @abc.abstractmethod
    def log_slope(self, z: Array) -> Array:
        """log g′(z)."""

    def at_rank(self, rank: int) -> "Transform":
        """The same function, for values with further axes."""
        return jax.tree.map(lambda leaf: leaf[(..., *[None] * (rank - leaf.ndim))], self)


@register("jaxuq.Table")
@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Table(ComparedByContent, Transform):
    """Straight lines between increasing knots (z, y), and onward past both ends.

    So it can follow any warp, and a Student-t keeps a finite mean under it.
    """

    z: np.ndarray
    y: np.ndarray

    def forward(self, z: Array) -> Array:
        return _interpolate(z, self.z, self.y)

    def inverse(self, y: Array) -> Array:
        return _interpolate(y, self.y, self.z)

    def log_slope(self, z: Array) -> Array:
        xp, slopes = namespace(z), np.log(np.diff(self.y) / np.diff(self.z))
        segment = xp.searchsorted(xp.asarray(self.z[1:-1], z.dtype), z)
        return xp.asarray(slopes, z.dtype)[segment]


@record("jaxuq.Affine")
class Affine(Transform):
    """g(z) = shift + factor · z."""

    shift: Array
    factor: Array

    @classmethod
    def applied_to(cls, base: Predictive, shift: Array, factor: Array) -> Predictive:
        """`base`, shifted and scaled by arrays that broadcast to its shape."""
        xp = base._namespace(shift, factor)
        return Transformed(base, cls(*(xp.broadcast_to(a, base.shape) for a in (shift, factor))))

    def forward(self, z: Array) -> Array:
        return self.shift + self.factor * z

    def inverse(self, y: Array) -> Array:
        return (y - self.shift) / self.factor

    def log_slope(self, z: Array) -> Array:
        return namespace(self.factor).log(self.factor)


@record("jaxuq.Transformed")
class Transformed(Wrapper):
    """The distribution of g(Z), for Z from `base`.

    Its variance splits by the law of total variance over the base's members: the epistemic part
    is the variance of E[g(Z) | member], and the aleatoric part the mean of Var[g(Z) | member]. A
    member that carries its own epistemic share, as a GP does, keeps that share.
    """

    transform: Transform

    def _moments(self) -> Moments:
        if isinstance(self.transform, Affine):
            mean, aleatoric, epistemic = self.base._moments()
            squared = self.transform.factor**2
            return Moments(self.transform.forward(mean), squared * aleatoric, squared * epistemic)
        return self._moments_after(lambda y: y)

    def _moments_after(self, function: Callable[[Array], Array]) -> Moments:
        return self.base._moments_after(
            lambda z: function(self.transform.at_rank(z.ndim).forward(z))
        )

    def _is_mass(self, value: Array) -> Array:
        return self.base._is_mass(self.transform.inverse(value))

    def _log_prob(self, value: Array) -> Array:
        z = self.transform.inverse(value)
        log_slope = namespace(z).where(self.base._is_mass(z), 0, self.transform.log_slope(z))
        return self.base._log_prob(z) - log_slope

    def _cdf(self, value: Array) -> Array:
        return self.base._cdf(self.transform.inverse(value))

    def _sf(self, value: Array) -> Array:
        return self.base._sf(self.transform.inverse(value))

    def _quantile(self, level: Array) -> Array:
        return self.transform.forward(self.base._quantile(level))

    def _interval(self, coverage: float) -> tuple[Array, Array]:
        lower, upper = self.base._interval(coverage)
        return self.transform.forward(lower), self.transform.forward(upper)

    def _sample(self, key: jax.Array) -> Array:
        return self.transform.forward(self.base._sample(key))

    def _knots(self) -> Array:
        return self.transform.at_rank(self.ndim + 1).forward(self.base._knots())


def _interpolate(x: Array, knots: np.ndarray, values: np.ndarray) -> Array:
    xp, slopes = namespace(x), np.diff(values) / np.diff(knots)
    inside = xp.interp(x, xp.asarray(knots, x.dtype), xp.asarray(values, x.dtype))
    below, above = xp.minimum(x - float(knots[0]), 0), xp.maximum(x - float(knots[-1]), 0)
    return inside + float(slopes[0]) * below + float(slopes[-1]) * above
