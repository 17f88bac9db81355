"""Marginal calibration: bends a warp until predicted and observed targets have one histogram.

A model that is fitted to a warped target, or to counts, is only roughly right about the tail, and
the warp magnifies its error there. Matching the histogram over all held-out rows gives the right
total, the right share of large values, and the right share of each count (Gneiting, Balabdaoui and
Raftery 2007, "Probabilistic forecasts, calibration and sharpness").
"""

import numpy as np

from jaxuq import special
from jaxuq.calibration import HeldOut
from jaxuq.distributions import Grid, Mixture, Predictive, Table, Transformed

_ROWS_BEYOND = 8  # The outermost thresholds leave at least this many rows on their far side.
_PROBIT_STEP = 0.5  # Between thresholds of a continuous target.
_LISTED_VALUES = 12  # Of a grid, these first ones each get a threshold.
_PRIOR_ROWS = 2  # Of evidence that the tail needs no scaling.


def fit(held_out: HeldOut, warp: Table, grid: Grid | None, open_above: bool) -> Table:
    """The adjusted warp.

    Args:
      held_out: one output's predictions [n] on the warped scale, and its targets in their own.
      warp: from the warped scale to the target's.
      grid: the target's values, if they are separate.
      open_above: whether there is an upper tail to scale.
    """
    latent, y, weight = held_out
    shares = weight / weight.sum()
    thresholds = _thresholds(y, grid)
    if not len(thresholds):
        return warp
    at_thresholds = np.asarray(warp.inverse(thresholds))
    each = np.stack([latent.cdf(z) for z in at_thresholds])
    predicted, observed = each @ shares, (y <= thresholds[:, None]) @ shares
    # James-Stein: differences that chance explains are not followed.
    chance = (each * (1 - each)) @ shares**2 + (shares @ shares) ** 2
    trust = max(0.0, 1 - 1 / (np.mean((observed - predicted) ** 2 / chance) + 1e-30))
    levels = predicted + trust * (observed - predicted)
    pooled = Mixture((latent,), (shares,))
    moved = np.array([pooled.quantile(level) for level in levels]) if trust else at_thresholds
    knots = np.union1d(warp.y, thresholds)
    z = np.asarray(warp.inverse(knots))
    table = _increasing(z + np.interp(z, at_thresholds, moved - at_thresholds), knots)
    return _with_true_tail(table, held_out, thresholds[-1], grid) if open_above else table


def _thresholds(y: np.ndarray, grid: Grid | None) -> np.ndarray:
    """Points between observed values, closer together in the tails."""
    distinct, counts = np.unique(y, return_counts=True)
    below = np.cumsum(counts)[:-1]
    if grid is None:
        between = (distinct[1:] + distinct[:-1]) / 2
    else:
        between = np.asarray(grid.edge_above(distinct[:-1]))
    usable = np.minimum(below, len(y) - below) >= _ROWS_BEYOND
    between, below = between[usable], below[usable]
    if not len(between):
        return between
    levels = special.scipy_special().ndtr(np.arange(-4, 4.1, _PROBIT_STEP))
    chosen = np.abs(below - len(y) * levels[:, None]).argmin(1)
    if grid is not None:
        chosen = np.r_[chosen, np.arange(min(len(between), _LISTED_VALUES))]
    return between[np.unique(chosen)]


def _with_true_tail(table: Table, held_out: HeldOut, start: float, grid: Grid | None) -> Table:
    """Scales the part above `start`, so that the expected excess is the observed one."""
    latent, y, weight = held_out
    prediction: Predictive = Transformed(latent, table)
    excess = prediction._in_blocks(
        lambda rows: rows._moments_after(lambda value: np.maximum(value - start, 0)).mean, cost=16
    )
    observed = weight @ np.maximum(y - start, 0)
    if grid is not None:  # Rounding moves a value just past the threshold up by a half.
        excess = excess + np.asarray(prediction.sf(start)) / 12
    count = (y > start).sum()
    factor = (observed / (weight @ excess + 1e-300)) ** (count / (count + _PRIOR_ROWS))
    factor = float(np.clip(factor, 0.1, 3))
    return _increasing(
        table.z, np.where(table.y > start, start + factor * (table.y - start), table.y)
    )


def _increasing(z: np.ndarray, y: np.ndarray) -> Table:
    """The table without the knots that would not rise in both."""
    rising = np.ones(len(z), bool)
    for values in (z, y):
        step = values[1:] - np.maximum.accumulate(values)[:-1]
        rising[1:] &= step > 1e-12 * np.abs(values[1:])
    return Table(z[rising], y[rising])
