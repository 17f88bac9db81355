"""How each output is to be learned: which values get a model of their own, and on what scale."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jaxuq import special
from jaxuq.arrays import evenly_spaced
from jaxuq.data import pilot, warps
from jaxuq.data.support import Support
from jaxuq.distributions import Grid, Table

_CENSORED_SHARE = 0.1  # A smaller pile on a bound may be just the cut-off tail of the other rows.
_CLEARANCE = 1e-3  # Of the gap between a mass and the nearest other target.
_SPIKE_SHARE = 0.05  # A density may collapse onto a value that is this common.


@dataclasses.dataclass(frozen=True, eq=False)
class OutputPlan:
    """One output's decisions.

    Attributes:
      support: all its possible values.
      hurdles: values whose probability a classifier predicts.
      rest: the support of the other rows, which the method learns.
      warp: from the scale that the method sees to the target's; None if they are the same.
      latent: the targets on that scale, [n]; NaN for a missing one or a hurdle.
      grid: the discrete values that are spread out before the warp, if any.
    """

    support: Support
    hurdles: tuple[float, ...]
    rest: Support
    warp: Table | None
    latent: np.ndarray
    grid: Grid | None = None

    def latent_of(self, y: np.ndarray) -> np.ndarray:
        """`latent` for further targets [n]."""
        spread = _spread(y, self.hurdles, self.grid)
        return np.asarray(self.warp.inverse(spread)) if self.warp else spread


def grid_of(support: Support) -> Grid | None:
    """The values of a discrete support."""
    return Grid(support.low, support.high, support.values) if support.is_discrete else None


def plan(
    y: np.ndarray,
    support: Support,
    training_rows: int,
    inputs: Callable[[np.ndarray], np.ndarray],
    reshape: bool,
) -> OutputPlan:
    """Decides from the first `training_rows` of the targets [n].

    `inputs(rows)` gives those rows' inputs as a matrix. Unless `reshape`, the method sees the
    targets as they are.
    """
    if not reshape:
        return OutputPlan(support, (), support, None, y)
    known = np.flatnonzero(~np.isnan(y[:training_rows]))
    hurdles = tuple(v for v in support.masses if not _is_censoring(v, y, known, support, inputs))
    rows = known[~np.isin(y[known], hurdles)]
    if support.is_discrete and len(hurdles) == 2 and len(rows):
        # A scale that piles up at both ends is one ordered quantity, which saturates.
        hurdles, rows = (), known
    if not len(rows):  # Each row is on one of two masses; the last is then an ordinary value.
        hurdles = hurdles[:-1]
        rows = known[~np.isin(y[known], hurdles)]
    rest = _without(support, hurdles, y[rows])
    grid, low, high = grid_of(rest), rest.low, rest.high
    latent = _spread(y, hurdles, grid)
    if grid:
        low, high = low - 1, high + 1
    elif hurdles:
        low, high = support.low, support.high
    sample = rows[evenly_spaced(len(rows), pilot.MOST_ROWS)]
    candidates = [] if rest.values else warps.candidates(latent[rows], low, high)
    warp = warps.choose(
        candidates, latent[sample], functools.cache(lambda: pilot.Pilot(inputs(sample)))
    )
    latent = np.asarray(warp.inverse(latent)) if warp else latent
    return OutputPlan(support, hurdles, rest, warp, latent, grid)


def _spread(y: np.ndarray, hurdles: tuple[float, ...], grid: Grid | None) -> np.ndarray:
    others = np.where(np.isin(y, hurdles), np.nan, y)
    return _dequantized(others, grid) if grid else others


def _is_censoring(
    value: float,
    y: np.ndarray,
    known: np.ndarray,
    support: Support,
    inputs: Callable[[np.ndarray], np.ndarray],
) -> bool:
    """Whether the rows on a bound are few, and are those that a plain regression pushes past it."""
    if support.is_discrete or value not in (support.low, support.high):
        return False
    sample = known[evenly_spaced(len(known), pilot.MOST_ROWS)]
    on_bound = y[sample] == value
    if not 0 < on_bound.mean() <= _CENSORED_SHARE:
        return False
    errors = pilot.Pilot(inputs(sample)).errors(y[sample])
    past = (y[sample] - errors - value) * (1 if value == support.high else -1) / errors.std()
    tobit = special.scipy_special().ndtr(past).clip(1e-3, 1 - 1e-3)
    scores = [np.log(np.where(on_bound, p, 1 - p)).mean() for p in (tobit, on_bound.mean())]
    return bool(scores[0] > scores[1] * 0.75)


def _without(support: Support, hurdles: tuple[float, ...], others: np.ndarray) -> Support:
    """The support of the rows that are on no hurdle."""
    low, high = support.low, support.high
    masses = tuple(value for value in support.masses if value not in hurdles)
    if support.values:
        values = tuple(value for value in support.values if value not in hurdles)
        return Support(values[0], values[-1], values=values)
    if low in hurdles:
        low += 1 if support.whole else _CLEARANCE * (others.min() - low)
    if high in hurdles:
        high -= 1 if support.whole else _CLEARANCE * (high - others.max())
    bounds = (float(low), float(high))
    return Support(*bounds, support.whole, masses=tuple(v for v in masses if v in bounds))


def _dequantized(y: np.ndarray, grid: Grid) -> np.ndarray:
    """Each value spread evenly over the numbers that round to it.

    A density would otherwise collapse onto the commonest value. Where none is common, the
    values stay as they are, since the spreading adds noise.
    """
    counts = np.unique(y[~np.isnan(y)], return_counts=True)[1]
    if counts.max(initial=0) < _SPIKE_SHARE * counts.sum():
        return y
    below, above = y - grid.edge_below(y), grid.edge_above(y) - y
    half_width = np.minimum(below, above)
    half_width = np.where(np.isfinite(half_width), half_width, 0)
    return y + half_width * np.random.default_rng(0).uniform(-1, 1, len(y))
