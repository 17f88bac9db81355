"""A distribution that is given by some of its quantiles."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, as_rank, floating, namespace
from jaxuq.distributions.base import Moments, Predictive, Values
from jaxuq.records import record, static

_MOST_KNOTS = 65  # Of a distribution made from samples.
_FAR_PROBIT = 40.0  # Stands for infinity.


@record("jaxuq.Quantiles")
class Quantiles(Predictive):
    """g(Z) for a standard normal Z, where g runs straight between the quantiles, and on past them.

    So a Gaussian's quantiles give that Gaussian, and the tails are Gaussian.

    Attributes:
      values: sorted, [*shape, levels].
      levels: increasing, within (0, 1).
    """

    values: Array
    levels: tuple[float, ...] = static()

    @classmethod
    def checked(cls, values: Values, levels: Sequence[float]) -> "Quantiles":
        """From quantiles [levels, *shape]; those that cross are sorted."""
        levels, array = check_levels(levels), floating(values)
        if array.shape[:1] != (len(levels),):
            raise ValueError(
                f"the first axis must hold the {len(levels)} levels; got the shape {array.shape}"
            )
        xp = namespace(array)
        return cls(xp.sort(xp.moveaxis(array, 0, -1), axis=-1), levels)

    @classmethod
    def of_samples(cls, samples: Values) -> "Quantiles":
        """From draws [samples, *shape]."""
        draws = floating(samples)
        if draws.ndim == 0 or (count := draws.shape[0]) < 2:
            raise ValueError(f"the first axis must hold at least 2 samples; got {draws.shape}")
        ranks, normal = np.arange(count), special.scipy_special()
        if count > _MOST_KNOTS:
            probits = np.linspace(-1, 1, _MOST_KNOTS) * normal.ndtri(1 - 0.5 / count)
            ranks = np.unique((normal.ndtr(probits) * count).astype(int))
        return cls.checked(namespace(draws).sort(draws, axis=0)[ranks], list((ranks + 0.5) / count))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    def _probits(self) -> np.ndarray:
        return special.scipy_special().ndtri(np.array(self.levels))

    def _constant(self, values: np.ndarray) -> Array:
        return self._namespace().asarray(as_rank(values, self.values.ndim), self.values.dtype)

    def _slopes(self) -> Array:
        """Of g on each stretch; tied quantiles keep the least slope that has a density."""
        xp = self._namespace()
        least = float(xp.finfo(self.values.dtype).eps) * xp.abs(self.values[..., 1:]) + 1e-15
        return xp.maximum(xp.diff(self.values) / self._constant(np.diff(self._probits())), least)

    def _line(self, passed: Array) -> tuple[Array, Array, Array]:
        """The probit, value and slope of the stretch after the inner knots marked as passed."""
        xp, stretch = namespace(passed, self.values), passed.sum(-1, keepdims=True)
        fields = (self._constant(self._probits()), self.values, self._slopes())
        probit, value, slope = (xp.take_along_axis(f, stretch, -1)[..., 0] for f in fields)
        return probit, value, slope

    def _standardize(self, y: Array) -> tuple[Array, Array]:
        probit, value, slope = self._line(y[..., None] >= self.values[..., 1:-1])
        return probit + (y - value) / slope, slope

    def _moments(self) -> Moments:
        """Sums of truncated normal moments, about the middle quantile."""
        edges = np.r_[-_FAR_PROBIT, self._probits()[1:-1], _FAR_PROBIT]
        cdf, density = special.cdf_and_density(edges)
        powers = (np.diff(cdf), -np.diff(density), np.diff(cdf - edges * density))
        mass, first, second = map(self._constant, powers)
        middle, slope = self.values[..., len(self.levels) // 2], self._slopes()
        offset = self.values[..., :-1] - middle[..., None]
        offset = offset - slope * self._constant(self._probits()[:-1])
        mean = (offset * mass + slope * first).sum(-1)
        square = (offset**2 * mass + 2 * offset * slope * first + slope**2 * second).sum(-1)
        return Moments(middle + mean, abs(square - mean**2), 0 * mean)

    def _log_prob(self, value: Array) -> Array:
        z, slope = self._standardize(value)
        return special.log_density(z) - namespace(slope).log(slope)

    def _cdf(self, value: Array) -> Array:
        return special.cdf_and_density(self._standardize(value)[0])[0]

    def _sf(self, value: Array) -> Array:
        return special.cdf_and_density(-self._standardize(value)[0])[0]

    def _quantile(self, level: Array) -> Array:
        z = special.scipy_special(level).ndtri(level)
        probit, value, slope = self._line(z[..., None] >= self._constant(self._probits()[1:-1]))
        return value + slope * (z - probit)

    def _affine(self, shift: Array, factor: Array) -> Predictive:
        return dataclasses.replace(self, values=shift[..., None] + factor[..., None] * self.values)


def check_levels(levels: Sequence[float]) -> tuple[float, ...]:
    """The levels as a tuple, if there are several and they rise within (0, 1)."""
    array = np.asarray(levels, float)
    if array.ndim != 1 or len(array) < 2 or not (np.diff(np.r_[0, array, 1]) > 0).all():
        raise ValueError(f"give two or more increasing levels between 0 and 1; got {levels!r}")
    return tuple(array.tolist())
