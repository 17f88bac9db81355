"""Correcting the width and tails of predictions, from rows that training did not see.

Everything here takes predictions and targets [n, outputs] and weights [n], in scaled units.
"""

import dataclasses
from typing import Any

import numpy as np

from jaxuq import _special, conformal
from jaxuq._special import namespace
from jaxuq.predictive import Predictive

MOST_ROWS = 5_000
_LEAST_SCALE = 1e-7  # Float32 networks cannot resolve less.
_HEAVIEST_TAIL = 1 / 3
_COVERAGE_BAND = (0.885, 0.91)


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """A correction for each output. It leaves the mean where it was.

    Attributes:
      aleatoric: the factor on the noise within each mode; the modes stay where they are.
      epistemic: the factor on the epistemic standard deviation.
      floor: a noise scale added in quadrature, which gives noise to methods that have none.
      tail: added to each component's 1 / degrees of freedom.
      stretch: a last factor on every component's scale, which sets the coverage.
    """

    aleatoric: Any
    epistemic: Any
    floor: Any
    tail: Any
    stretch: Any = 1.0

    def apply(self, raw: Predictive) -> Predictive:
        """The corrected prediction."""
        xp = namespace(raw.loc)
        noise, doubt, floor, tail, stretch = (np.asarray(v)[..., None] for v in vars(self).values())
        mean = raw.mean()[..., None]
        offset = 0 if raw.mode_offset is None else raw.mode_offset
        doubted = (doubt * raw.scale) ** 2 * raw.epistemic_share
        squared = doubted + (noise * raw.scale) ** 2 * (1 - raw.epistemic_share) + floor**2
        inverse_df = tail + (xp.zeros_like(raw.loc) if raw.df is None else 1 / raw.df)
        return raw.replace(
            loc=mean + doubt * (raw.loc - offset - mean) + offset,
            scale=stretch * xp.sqrt(squared),
            df=1 / xp.clip(inverse_df, 1e-6, _HEAVIEST_TAIL),
            epistemic_share=doubted / squared,
        )


def fit(raw: Predictive, y: np.ndarray, weight: np.ndarray) -> Calibration:
    """Maximises the likelihood under weak priors, then nudges 90% intervals to cover 90%."""
    raw, y, weight = thinned(raw, y, weight)
    columns = [_fit_output(raw[:, i], y[:, i], weight) for i in range(y.shape[1])]
    return Calibration(*np.array(columns).T)


def quick_score(raw: Predictive, y: np.ndarray, weight: np.ndarray) -> float:
    """A cheap stand-in for the quality after calibration, in nats; lower is better.

    It is the mean of two losses: the Student-t NLL of the errors at the best width on a grid,
    and the log of their mean size. Only means and variances enter, so that spikes at repeated
    targets cannot win.
    """
    raw, y, weight = thinned(raw, y, weight)
    error, variance = y - raw.mean(), raw.variance() + _LEAST_SCALE**2
    shape = variance / np.median(variance, axis=0)
    losses = []
    for floor in (0.0, 0.3, 3.0):
        relative = np.sqrt(shape + floor)
        typical = np.median(np.abs(error) / relative, axis=0) + _LEAST_SCALE
        for factor in (1.1, 1.35, 1.7):
            scale = factor * typical * relative
            losses.append(weight @ (np.log(scale) - _special.log_density(error / scale, 5.0)))
    size = np.log(weight @ np.abs(error) ** 1.5 / len(y) + _LEAST_SCALE**1.5) / 1.5
    return float(np.mean(np.min(losses, axis=0) / len(y) + size) / 2)


def thinned(raw: Predictive, y: np.ndarray, weight: np.ndarray) -> Any:
    """Evenly spaced rows, few enough to fit quickly, with weights of mean one."""
    rows = np.linspace(0, len(y) - 1, min(len(y), MOST_ROWS)).round().astype(int)
    return raw[rows], y[rows], weight[rows] / weight[rows].mean()


def _fit_output(raw: Predictive, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    from scipy import optimize

    error = np.abs(y - raw.mean())
    typical = max(np.median(error), 0.05 * error.mean(), _LEAST_SCALE)
    # Few rows leave the width itself in doubt, which is what a Student-t expresses.
    least_tail = 0.0 if raw.df is not None else 1 / max(len(y), 3)

    def decode(free: np.ndarray) -> np.ndarray:
        return np.array([*np.exp(free[:2]), typical * np.exp(free[2]), free[3] / 10])

    def loss(free: np.ndarray) -> float:
        fitted = weight @ Calibration(*decode(free)).apply(raw).log_prob(y)
        prior = free[0] ** 2 + 4 * free[1] ** 2 + ((free[2] + 1) / 2) ** 2 + (free[3] / 2) ** 2
        return (prior / 2 - fitted) / len(y)

    bounds = [(-9, 9), (-0.7, 3), (-6, 3), (10 * least_tail, 10 * _HEAVIEST_TAIL)]
    start = [0, 0, -0.7, max(0.5, 10 * least_tail)]
    best = decode(optimize.minimize(loss, start, bounds=bounds, tol=1e-5).x)
    stretch = 1.0
    # A mixture's intervals widen less than its components do, so one round falls short.
    for _ in range(1 if raw.loc.shape[-1] == 1 else 3):
        stretch *= (step := _stretch(Calibration(*np.r_[best, stretch]).apply(raw), y, weight))
        if step == 1:
            break
    return np.r_[best, max(stretch, 0.1)]


def _stretch(prediction: Predictive, y: np.ndarray, weight: np.ndarray) -> float:
    """The factor nearest to one that brings the coverage of 90% intervals into its band."""
    anchors = [prediction.quantile(level) for level in conformal.ANCHOR_LEVELS]
    scores = conformal.Scores.measure(anchors, y).values
    order = np.argsort(scores)
    # The k-th of n scores covers k / (n + 1) of new rows.
    reached = np.cumsum(weight[order]) / (len(y) + 1)
    low, high = np.interp(_COVERAGE_BAND, reached, scores[order])
    return float(np.clip(1, low, max(high, 0.1) if reached[-1] >= _COVERAGE_BAND[1] else np.inf))
