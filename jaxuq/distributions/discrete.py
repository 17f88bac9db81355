"""Counts, and other targets with separate values."""

import dataclasses
import math

import jax
import numpy as np

from jaxuq.arrays import Array, as_rank, namespace
from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.bounded import safe_log
from jaxuq.distributions.wrapper import Wrapper
from jaxuq.records import record, static
from jaxuq.registry import register

_SUMMED_VALUES = 24  # Moments sum over this many values, and treat the rest as continuous.
_VALUE_TOLERANCE = 1e-6  # Relative; 0.1 + 0.2 is the value 0.3, and so is its float32.


@register("jaxuq.Grid")
@dataclasses.dataclass(frozen=True)
class Grid:
    """The whole numbers from `low` to `high`, or else the sorted `values`."""

    low: float = 0.0
    high: float = math.inf
    values: tuple[float, ...] = ()

    def first(self, count: int) -> np.ndarray:
        """Up to this many values, from the lowest."""
        return np.array(self.values or np.arange(self.low, min(self.high + 1, self.low + count)))

    def nearest(self, y: Array) -> Array:
        """The closest value."""
        xp = namespace(y)
        if not self.values:
            return xp.clip(xp.ceil(y - 0.5), self.low, self.high) + 0  # Never −0.
        values = xp.asarray(self.values, y.dtype)
        return values[xp.searchsorted((values[1:] + values[:-1]) / 2, y)]

    def holds(self, y: Array) -> Array:
        """Whether y is one of the values."""
        return namespace(y).abs(self.nearest(y) - y) <= self._tolerance(y)

    def edge_above(self, y: Array) -> Array:
        """The point below which everything rounds to at most y."""
        return self._edge(y + self._tolerance(y))

    def edge_below(self, y: Array) -> Array:
        """The point below which everything rounds to less than y."""
        return self._edge(y - self._tolerance(y))

    def _tolerance(self, y: Array) -> Array:
        xp = namespace(y)
        return xp.minimum(_VALUE_TOLERANCE * (xp.abs(y) + _VALUE_TOLERANCE), 0.25)

    def _edge(self, y: Array) -> Array:
        xp = namespace(y)
        if not self.values:
            inner = xp.where(y < self.high, xp.floor(y) + 0.5, xp.inf)
            return xp.where(y < self.low, -xp.inf, inner)
        values = np.array(self.values)
        edges = xp.asarray([-np.inf, *(values[1:] + values[:-1]) / 2, np.inf], y.dtype)
        return edges[xp.searchsorted(xp.asarray(values, y.dtype), y, side="right")]


@record("jaxuq.Rounded")
class Rounded(Wrapper):
    """Z from `base`, rounded to the nearest value of a grid. `log_prob` is a probability."""

    grid: Grid = static()

    def _tail(self, edge: Array, upper: bool) -> Array:
        xp = namespace(edge)
        finite = xp.where(xp.isfinite(edge), edge, 0)
        tail = self.base._sf(finite) if upper else self.base._cdf(finite)
        return xp.where(xp.isfinite(edge), tail, ((edge > 0) != upper).astype(tail.dtype))

    def _moments(self) -> Moments:
        """E[g(Y)] = g(v₀) + Σ (g(vₖ) − g(vₖ₋₁)) P(Y ≥ vₖ), with g the distance from v₀."""
        values = self.grid.first(_SUMMED_VALUES)
        xp, rank, distances = self._namespace(), self.ndim + 1, values - values[0]
        edges = xp.asarray(as_rank((values[1:] + values[:-1]) / 2, rank))
        reached = self.base[..., None]._sf(edges)
        first, second = ((as_rank(np.diff(distances**k), rank) * reached).sum(-1) for k in (1, 2))
        last, high = float(values[-1]), self.grid.high
        if not self.grid.values and last < high:
            beyond = self.base._moments_after(lambda z: xp.clip(z, last, high) - last)
            square = beyond.aleatoric + beyond.epistemic + beyond.mean**2
            rounding = reached[..., -1] / 12
            first = first + beyond.mean
            second = second + square + 2 * float(distances[-1]) * beyond.mean + rounding
        variance = xp.maximum(second - first**2, 0)
        return _latent(self.base)._moments().with_same_share(float(values[0]) + first, variance)

    def _is_mass(self, value: Array) -> Array:
        return self.grid.holds(value) | self.base._is_mass(value)

    def _log_prob(self, value: Array) -> Array:
        xp = self._namespace(value)
        below, above = self.grid.edge_below(value), self.grid.edge_above(value)
        under = self._tail(below, upper=False)
        # Each difference keeps its digits only in its own tail.
        from_above = self._tail(below, upper=True) - self._tail(above, upper=True)
        mass = xp.where(under > 0.5, from_above, self._tail(above, upper=False) - under)
        return xp.where(self.grid.holds(value), safe_log(mass), -xp.inf)

    def _cdf(self, value: Array) -> Array:
        return self._tail(self.grid.edge_above(value), upper=False)

    def _sf(self, value: Array) -> Array:
        return self._tail(self.grid.edge_above(value), upper=True)

    def _quantile(self, level: Array) -> Array:
        return self.grid.nearest(self.base._quantile(level))

    def _sample(self, key: jax.Array) -> Array:
        return self.grid.nearest(self.base._sample(key))

    def _knots(self) -> Array:
        xp, values = self._namespace(), self.grid.first(_SUMMED_VALUES)
        knots = xp.broadcast_to(xp.asarray(values), (*self.shape, len(values)))
        if self.grid.values or values[-1] == self.grid.high:
            return knots
        rounded = self.grid.nearest(self.base._knots())
        return xp.sort(xp.concatenate([knots, rounded], -1), axis=-1)


@record("jaxuq.Bernoulli")
class Bernoulli(Predictive):
    """One with the probability sigmoid(logit), and otherwise zero."""

    logit: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.logit.shape

    def _moments(self) -> Moments:
        p = (1 + namespace(self.logit).tanh(self.logit / 2)) / 2
        return Moments(p, p * (1 - p), 0 * p)

    def _is_mass(self, value: Array) -> Array:
        return (value == 0) | (value == 1) | super()._is_mass(value)

    def _log_prob(self, value: Array) -> Array:
        xp = self._namespace(value)
        log_mass = value * self.logit - xp.logaddexp(0, self.logit)
        return xp.where(self._is_mass(value), log_mass, -xp.inf)

    def _cdf(self, value: Array) -> Array:
        xp = self._namespace(value)
        return xp.where(value < 0, 0, xp.where(value < 1, 1 - self._mean(), 1))

    def _quantile(self, level: Array) -> Array:
        return (level > 1 - self._mean()).astype(self.logit.dtype)

    def _knots(self) -> Array:
        zero = 0 * self.logit
        return namespace(zero).stack([zero, zero + 1], -1)


def _latent(prediction: Predictive) -> Predictive:
    """The distribution under all wrappers, whose moments are cheap."""
    return _latent(prediction.base) if isinstance(prediction, Wrapper) else prediction
