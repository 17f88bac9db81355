"""Scores for predictions. Each takes the prediction first, then the target.

Targets are [n] or [n, outputs] and must match the prediction's shape. Scores average over all
elements, in float64 on the host; index the prediction, `p[:, 0]`, to score one output.
"""

from typing import NamedTuple

import numpy as np

from jaxuq.distributions.base import Predictive, Values


class CalibrationCurve(NamedTuple):
    """The share of targets inside central intervals of each nominal coverage."""

    expected: np.ndarray
    observed: np.ndarray


class ErrorCurve(NamedTuple):
    """MSE of the rows kept as a share is dropped: by uncertainty, and by true error."""

    dropped: np.ndarray
    error: np.ndarray
    oracle: np.ndarray


def mse(prediction: Predictive | Values, target: Values) -> float:
    """mean((y − ŷ)²); `prediction` is a Predictive or an array of means."""
    return float(np.mean(_errors(prediction, target) ** 2))


def rmse(prediction: Predictive | Values, target: Values) -> float:
    """√mean((y − ŷ)²)."""
    return mse(prediction, target) ** 0.5


def mae(prediction: Predictive | Values, target: Values) -> float:
    """mean(|y − ŷ|)."""
    return float(np.mean(np.abs(_errors(prediction, target))))


def accuracy(prediction: Predictive | Values, target: Values, *, within: float = 0.1) -> float:
    """The share of elements with |y − ŷ| < within · |y|."""
    errors = _errors(prediction, target)
    return float(np.mean(np.abs(errors) < within * np.abs(matching_target(errors, target))))


def nll(prediction: Predictive, target: Values) -> float:
    """−mean(log p(y)), in nats."""
    return -float(np.mean(prediction.log_prob(matching_target(prediction, target))))


def crps(prediction: Predictive, target: Values) -> float:
    """mean(E|X − y| − ½ E|X − X′|), in the target's units."""
    return float(np.mean(prediction.crps(matching_target(prediction, target))))


def coverage(prediction: Predictive, target: Values, level: float = 0.9) -> float:
    """The share of targets inside `prediction.interval(level)`."""
    return _interval_scores(prediction, target, level)["coverage"]


def width(prediction: Predictive, level: float = 0.9) -> float:
    """mean(upper − lower) of `prediction.interval(level)`."""
    lower, upper = prediction.interval(level)
    return float(np.mean(upper - lower))


def interval_score(prediction: Predictive, target: Values, level: float = 0.9) -> float:
    """mean(width + 2/(1 − level) × the distance by which y misses the interval)."""
    return _interval_scores(prediction, target, level)["interval_score"]


def calibration_curve(
    prediction: Predictive, target: Values, levels: Values | None = None
) -> CalibrationCurve:
    """Observed coverage of the distribution's central intervals, at 1% … 99% by default.

    A target with a probability of its own counts as spread evenly over its step in the cdf, so a
    calibrated prediction of counts lies on the diagonal too.
    """
    return _calibration_curve(prediction, target, levels, None)


def calibration_error(
    prediction: Predictive, target: Values, levels: Values | None = None
) -> float:
    """mean(|observed − expected|) along `calibration_curve`."""
    expected, observed = calibration_curve(prediction, target, levels)
    return float(np.mean(np.abs(observed - expected)))


def error_curve(
    prediction: Predictive,
    target: Values,
    dropped: Values | None = None,
    *,
    uncertainty: Values | None = None,
) -> ErrorCurve:
    """MSE as the least certain rows are dropped, 0% … 99% of them by default.

    Rows of equal uncertainty share their mean error, which is the expectation over their
    orders, so constant uncertainty gives a flat curve. `uncertainty` defaults to `stddev()`.
    """
    squared = _errors(prediction, target) ** 2
    ranked_by = matching_target(
        squared, prediction.stddev() if uncertainty is None else uncertainty
    )
    shares = np.arange(100) / 100 if dropped is None else np.asarray(dropped, dtype=float)
    kept = np.clip(np.round((1 - shares) * squared.size).astype(int), 1, squared.size)

    def curve(order: np.ndarray) -> np.ndarray:
        _, tie, counts = np.unique(order.ravel(), return_inverse=True, return_counts=True)
        shared = np.repeat(np.bincount(tie, squared.ravel()) / counts, counts)
        return np.cumsum(shared)[kept - 1] / kept

    return ErrorCurve(shares, curve(ranked_by), curve(squared))


def ause(prediction: Predictive, target: Values) -> float:
    """Area between `error_curve` and its oracle, relative to the MSE; 0 is a perfect ranking."""
    _, error, oracle = error_curve(prediction, target)
    return float(np.mean(error - oracle) / error[0]) if error[0] else 0.0


def rank_correlation(prediction: Predictive, target: Values) -> float:
    """Spearman's correlation of `stddev()` with |y − ŷ|; NaN if either is constant."""
    ranks = _ranks(prediction.stddev()), _ranks(np.abs(_errors(prediction, target)))
    return float(np.corrcoef(ranks)[0, 1]) if all(map(np.ptp, ranks)) else float("nan")


def auroc(seen: Values, unseen: Values) -> float:
    """P(unseen > seen) + ½ P(tie), for uncertainties on familiar and unfamiliar rows."""
    seen, unseen = np.ravel(seen), np.ravel(unseen)
    if not seen.size or not unseen.size:
        raise ValueError("auroc needs at least one seen and one unseen value")
    return float(np.mean(_count_below(np.sort(seen), unseen)) / seen.size)


def summary(
    prediction: Predictive,
    target: Values,
    level: float = 0.9,
    *,
    sample_weight: Values | None = None,
) -> dict[str, float]:
    """Every score that needs only a prediction and its target, by name.

    "bias" is the mean of ŷ − y. "missed_below" and "missed_above" are the shares of targets
    under and over their intervals. `sample_weight` [n] weighs all but the two ranking scores.
    """
    y = matching_target(prediction, target)
    mean, aleatoric, epistemic = map(np.asarray, prediction.moments())
    moments = Predictive.normal(mean, np.sqrt(aleatoric + epistemic))  # For the ranking scores.
    weight = (
        None if sample_weight is None else np.broadcast_to(np.transpose(sample_weight), y.T.shape).T
    )
    expected, observed = _calibration_curve(prediction, y, None, weight)

    def average(values: Values) -> float:
        return float(np.average(np.asarray(values, float), weights=weight))

    return {
        "rmse": average((mean - y) ** 2) ** 0.5,
        "mae": average(np.abs(mean - y)),
        "bias": average(mean - y),
        "nll": -average(prediction.log_prob(y)),
        "crps": average(prediction.crps(y)),
        **_interval_scores(prediction, y, level, weight),
        "calibration_error": float(np.mean(np.abs(observed - expected))),
        "ause": ause(moments, y),
        "rank_correlation": rank_correlation(moments, y),
    }


def _interval_scores(
    prediction: Predictive, target: Values, level: float, weight: np.ndarray | None = None
) -> dict[str, float]:
    y = matching_target(prediction, target)
    lower, upper = map(np.asarray, prediction.interval(level))
    return scores_of_intervals(lower, upper, y, level, weight)


def scores_of_intervals(
    lower: np.ndarray, upper: np.ndarray, y: np.ndarray, level: float, weight: np.ndarray | None
) -> dict[str, float]:
    """The entries of `summary` that depend only on the intervals; all arrays have one shape."""
    miss = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    by_row = {
        "coverage": miss == 0,
        "missed_below": y < lower,
        "missed_above": y > upper,
        "width": upper - lower,
        "interval_score": upper - lower + 2 / (1 - level) * miss,
    }
    return {name: float(np.average(values, weights=weight)) for name, values in by_row.items()}


def _calibration_curve(
    prediction: Predictive, target: Values, levels: Values | None, weight: np.ndarray | None
) -> CalibrationCurve:
    expected = np.arange(1, 100) / 100 if levels is None else np.asarray(levels, dtype=float)
    y = matching_target(prediction, target)
    top, masses = np.asarray(prediction.cdf(y)), np.asarray(prediction.is_mass(y))
    step = np.full(y.shape, 1e-12)
    if masses.any():
        step += np.where(masses, np.exp(np.minimum(prediction.log_prob(y), 0)), 0)

    def share_below(level: float) -> float:
        return float(np.average(np.clip(1 + (level - top) / step, 0, 1), weights=weight))

    observed = [share_below((1 + c) / 2) - share_below((1 - c) / 2) for c in expected]
    return CalibrationCurve(expected, np.array(observed))


def _count_below(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many of `ordered` lie below each value, with ties counting a half."""
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def _ranks(values: Values) -> np.ndarray:
    _, tie, counts = np.unique(np.ravel(values), return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[tie]


def _errors(prediction: Predictive | Values, target: Values) -> np.ndarray:
    mean = prediction.mean() if isinstance(prediction, Predictive) else prediction
    mean = np.asarray(mean, dtype=float)
    return matching_target(mean, target) - mean


def matching_target(prediction: Predictive | np.ndarray, target: Values) -> np.ndarray:
    """The target as float64, once it is known to be complete and of the prediction's shape."""
    target = np.asarray(target, dtype=float)
    if target.shape != prediction.shape:
        raise ValueError(
            f"the target has shape {target.shape} but the prediction has shape {prediction.shape}"
        )
    if not target.size or np.isnan(target).any():
        raise ValueError("scores need at least one row, and targets without missing values")
    return target
