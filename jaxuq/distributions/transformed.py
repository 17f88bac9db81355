"""A distribution seen through an increasing function."""

import abc

import jax

from jaxuq.arrays import Array, namespace
from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.mixture import Mixture
from jaxuq.distributions.wrapper import Wrapper
from jaxuq.records import record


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

    def by_member(self) -> "Transform":
        """The same function, for values with one more axis."""
        return jax.tree.map(lambda leaf: leaf[..., None], self)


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
        by_member = self.transform.by_member()
        if isinstance(self.base, Mixture):
            parts = (Transformed(part, by_member) for part in self.base.parts)
            return self.base._with(parts)._moments()
        points, weights = self.base._nodes()
        values = by_member.forward(points)
        mean = (weights * values).sum(-1)
        variance = (weights * (values - mean[..., None]) ** 2).sum(-1)
        _, aleatoric, epistemic = self.base._moments()
        share = epistemic / (aleatoric + epistemic + 1e-30)
        return Moments(mean, (1 - share) * variance, share * variance)

    def _log_prob(self, value: Array) -> Array:
        z = self.transform.inverse(value)
        return self.base._log_prob(z) - self.transform.log_slope(z)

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
        return self.transform.by_member().forward(self.base._knots())
