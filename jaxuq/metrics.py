"""Scores for predictions. Each takes the prediction first, then the target.

Targets must match the prediction's shape. Scores average over all elements, or those in the mask
`where`; index the prediction, `p[:, 0]`, to score one output. They are floats, computed on the
host, except under jit, vmap or grad, where they are JAX scalars.
"""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import censored_metrics
from jaxuq.arrays import Array, element_mask, lenient_promotion, namespace
from jaxuq.censored_metrics import Censored
from jaxuq.distributions.base import Predictive, Values

Arguments = ParamSpec("Arguments")
T = TypeVar("T")
Mask = Values | None


class CalibrationCurve(NamedTuple):
    """The share of targets inside central intervals of each nominal coverage."""

    expected: np.ndarray
    observed: np.ndarray


class ErrorCurve(NamedTuple):
    """MSE of the rows kept as a share is dropped: by uncertainty, and by true error."""

    dropped: np.ndarray
    error: np.ndarray
    oracle: np.ndarray


def _metric(score: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """If any argument is traced, the prediction and the target become JAX arrays."""
    signature = inspect.signature(score)

    @functools.wraps(score)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        if not _is_traced((args, kwargs)):
            return score(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        for name in {"prediction", "target"} & bound.arguments.keys():
            bound.arguments[name] = jax.tree.map(jnp.asarray, bound.arguments[name])
        with lenient_promotion():
            return score(*bound.args, **bound.kwargs)

    return wrapped


@_metric
def mse(prediction: Predictive | Values, target: Values, *, where: Mask = None) -> float:
    """mean((y − ŷ)²); `prediction` is a Predictive or an array of means."""
    return _mean(_errors(prediction, target, where) ** 2, where)


def rmse(prediction: Predictive | Values, target: Values, *, where: Mask = None) -> float:
    """√mean((y − ŷ)²)."""
    return mse(prediction, target, where=where) ** 0.5


@_metric
def mae(prediction: Predictive | Values, target: Values, *, where: Mask = None) -> float:
    """mean(|y − ŷ|)."""
    return _mean(_size(_errors(prediction, target, where)), where)


@_metric
def accuracy(
    prediction: Predictive | Values, target: Values, *, within: float = 0.1, where: Mask = None
) -> float:
    """The share of elements with |y − ŷ| < within · |y|."""
    errors = _errors(prediction, target, where)
    return _mean(_size(errors) < within * _size(matching_target(errors, target, where)), where)


@_metric
def nll(prediction: Predictive, target: Values | Censored, *, where: Mask = None) -> float:
    """−mean(log p(y)), in nats; a `Censored` target counts by the probability of its range."""
    if isinstance(target, Censored):
        return summary(prediction, target, where=where)["nll"]
    return -_mean(prediction.log_prob(matching_target(prediction, target, where)), where)


@_metric
def crps(prediction: Predictive, target: Values | Censored, *, where: Mask = None) -> float:
    """mean(E|X − y| − ½ E|X − X′|), in the target's units; a `Censored` one counts where known."""
    if isinstance(target, Censored):
        return summary(prediction, target, where=where)["crps"]
    return _mean(prediction.crps(matching_target(prediction, target, where)), where)


@_metric
def coverage(
    prediction: Predictive, target: Values, level: float = 0.9, *, where: Mask = None
) -> float:
    """The share of targets inside `prediction.interval(level)`."""
    return _interval_scores(prediction, target, level, where)["coverage"]


@_metric
def width(prediction: Predictive, level: float = 0.9, *, where: Mask = None) -> float:
    """mean(upper − lower) of `prediction.interval(level)`."""
    lower, upper = prediction.interval(level)
    return _mean(upper - lower, where)


@_metric
def interval_score(
    prediction: Predictive, target: Values, level: float = 0.9, *, where: Mask = None
) -> float:
    """mean(width + 2/(1 − level) × the distance by which y misses the interval)."""
    return _interval_scores(prediction, target, level, where)["interval_score"]


@_metric
def calibration_curve(
    prediction: Predictive, target: Values, levels: Values | None = None, *, where: Mask = None
) -> CalibrationCurve:
    """Observed coverage of the distribution's central intervals, at 1% … 99% by default.

    A target with a probability of its own counts as spread evenly over its step in the cdf, so a
    calibrated prediction of counts lies on the diagonal too.
    """
    return _calibration_curve(prediction, target, levels, where, None)


def calibration_error(
    prediction: Predictive, target: Values, levels: Values | None = None, *, where: Mask = None
) -> float:
    """mean(|observed − expected|) along `calibration_curve`."""
    expected, observed = calibration_curve(prediction, target, levels, where=where)
    return _mean(_size(observed - expected))


@_metric
def error_curve(
    prediction: Predictive,
    target: Values,
    dropped: Values | None = None,
    *,
    uncertainty: Values | None = None,
    where: Mask = None,
) -> ErrorCurve:
    """MSE as the least certain rows are dropped, 0% … 99% of them by default.

    Rows of equal uncertainty share their mean error, which is the expectation over their
    orders, so constant uncertainty gives a flat curve. `uncertainty` defaults to `stddev()`.
    """
    squared = _errors(prediction, target, where) ** 2
    ranked_by = prediction.stddev() if uncertainty is None else uncertainty
    ranked_by = matching_target(squared, ranked_by, where)
    shares = np.arange(100) / 100 if dropped is None else np.asarray(dropped, dtype=float)
    xp, counted = namespace(squared, ranked_by), element_mask(where, squared.shape).ravel()
    kept = xp.clip(xp.round((1 - shares) * counted.sum()), 1, counted.sum())

    def curve(keys: Array) -> np.ndarray:
        keys = xp.where(counted, keys.ravel(), xp.inf)
        order = xp.argsort(keys)
        totals = xp.cumulative_sum(
            xp.where(counted, squared.ravel(), 0)[order], include_initial=True
        )
        ends = xp.searchsorted(keys[order], keys[order], side="right")  # Of each row's ties.
        return xp.interp(kept, xp.pad(ends, (1, 0)), xp.pad(totals[ends], (1, 0))) / kept

    return ErrorCurve(shares, curve(ranked_by), curve(squared))


def ause(prediction: Predictive, target: Values, *, where: Mask = None) -> float:
    """Area between `error_curve` and its oracle, relative to the MSE; 0 is a perfect ranking."""
    _, error, oracle = error_curve(prediction, target, where=where)
    return _mean((error - oracle) / namespace(error).where(error[0] > 0, error[0], 1))


@_metric
def rank_correlation(prediction: Predictive, target: Values, *, where: Mask = None) -> float:
    """Spearman's correlation of `stddev()` with |y − ŷ|; NaN if either is constant."""
    errors = _size(_errors(prediction, target, where))
    xp, counted = namespace(errors), element_mask(where, errors.shape).ravel()

    def centred_ranks(values: Array) -> Array:
        values = xp.where(counted, xp.asarray(values).ravel(), xp.inf)
        return xp.where(counted, _count_below(xp.sort(values), values) - counted.sum() / 2, 0)

    first, second = centred_ranks(prediction.stddev()), centred_ranks(errors)
    norms = xp.linalg.norm(first) * xp.linalg.norm(second)
    return _mean(first @ second / xp.where(norms > 0, norms, xp.nan))


@_metric
def auroc(seen: Values, unseen: Values) -> float:
    """P(unseen > seen) + ½ P(tie), for uncertainties on familiar and unfamiliar rows."""
    xp = jnp if _is_traced((seen, unseen)) else np
    familiar, other = xp.ravel(seen), xp.ravel(unseen)
    if not familiar.size or not other.size:
        raise ValueError("auroc needs at least one seen and one unseen value")
    return _mean(_count_below(xp.sort(familiar), other)) / familiar.size


@_metric
def summary(
    prediction: Predictive,
    target: Values | Censored,
    level: float = 0.9,
    *,
    sample_weight: Values | None = None,
    where: Mask = None,
) -> dict[str, float]:
    """Every score that needs only a prediction and its target, by name.

    "bias" is the mean of ŷ − y. "missed_below" and "missed_above" are the shares of targets
    under and over their intervals. `sample_weight` [n] weighs all but the two ranking scores.
    A `Censored` target gets those of `censored_metrics.summary`, on the host.
    """
    if isinstance(target, Censored):
        lower, upper = censored_metrics.checked_bounds(*target)
        matching_target(prediction, np.where(np.isnan(lower), np.nan, 0), where)
        rows = np.flatnonzero(element_mask(where, lower.shape))
        weights = None if sample_weight is None else np.asarray(sample_weight, float)[rows]
        return censored_metrics.summary(prediction[rows], lower[rows], upper[rows], level, weights)
    y = matching_target(prediction, target, where)
    xp, weight = namespace(y), None
    mean, aleatoric, epistemic = map(xp.asarray, prediction.moments())
    moments = Predictive.normal(mean, xp.sqrt(aleatoric + epistemic))  # For the ranking scores.
    if sample_weight is not None:
        weight = xp.broadcast_to(xp.asarray(sample_weight).T, y.T.shape).T
    expected, observed = _calibration_curve(prediction, y, None, where, weight)
    average = functools.partial(_mean, where=where, weight=weight)
    return {
        "rmse": average((mean - y) ** 2) ** 0.5,
        "mae": average(_size(mean - y)),
        "bias": average(mean - y),
        "nll": -average(prediction.log_prob(y)),
        "crps": average(prediction.crps(y)),
        **_interval_scores(prediction, y, level, where, weight),
        "calibration_error": _mean(_size(observed - expected)),
        "ause": ause(moments, y, where=where),
        "rank_correlation": rank_correlation(moments, y, where=where),
    }


def scores_of_intervals(
    lower: Array, upper: Array, y: Array, level: float, weight: Array | None, where: Mask = None
) -> dict[str, float]:
    """The entries of `summary` that depend only on the intervals; all arrays have one shape."""
    xp = namespace(lower, y)
    miss = xp.maximum(lower - y, 0) + xp.maximum(y - upper, 0)
    by_row = {
        "coverage": miss == 0,
        "missed_below": y < lower,
        "missed_above": y > upper,
        "width": upper - lower,
        "interval_score": upper - lower + 2 / (1 - level) * miss,
    }
    return {name: _mean(values, where, weight) for name, values in by_row.items()}


def matching_target(prediction: Predictive | Array, target: Values, where: Mask = None) -> Array:
    """The target as floats, once it is known to be complete and of the prediction's shape.

    Elements outside `where` become zero.
    """
    if isinstance(target, Censored):
        raise TypeError("a censored target has only nll, crps and summary")
    xp = jnp if _is_traced((prediction, target, where)) else np
    y = xp.asarray(target, dtype=float)
    if y.shape != prediction.shape:
        raise ValueError(
            f"the target has shape {y.shape} but the prediction has shape {prediction.shape}"
        )
    counted = element_mask(where, y.shape)
    y = xp.where(counted, y, 0)
    if not y.size or (xp is np and (np.isnan(y).any() or not counted.any())):
        raise ValueError(
            "scores need at least one row, and targets without missing values; "
            "where=~np.isnan(target) leaves those out"
        )
    return y


def _interval_scores(
    prediction: Predictive, target: Values, level: float, where: Mask, weight: Array | None = None
) -> dict[str, float]:
    y = matching_target(prediction, target, where)
    lower, upper = map(namespace(y).asarray, prediction.interval(level))
    return scores_of_intervals(lower, upper, y, level, weight, where)


def _calibration_curve(
    prediction: Predictive, target: Values, levels: Values | None, where: Mask, weight: Array | None
) -> CalibrationCurve:
    expected = np.arange(1, 100) / 100 if levels is None else np.asarray(levels, dtype=float)
    y = matching_target(prediction, target, where)
    xp = namespace(y)
    top, masses = xp.asarray(prediction.cdf(y)), xp.asarray(prediction.is_mass(y))
    step = xp.full(y.shape, 1e-12)
    if xp is jnp or masses.any():
        step += xp.where(masses, xp.exp(xp.minimum(prediction.log_prob(y), 0)), 0)

    def share_inside(level: float) -> float:
        low, high = (xp.clip(1 + (0.5 + s * level - top) / step, 0, 1) for s in (-0.5, 0.5))
        return _mean(high - low, where, weight)

    if xp is jnp:
        return CalibrationCurve(expected, jax.lax.map(share_inside, expected))
    return CalibrationCurve(expected, np.array([share_inside(level) for level in expected]))


def _mean(values: Array, where: Mask = None, weight: Array | None = None) -> float:
    """Typed as the float that it is outside a trace."""
    xp = jnp if _is_traced((values, where, weight)) else np
    values = xp.asarray(values, dtype=float)
    if where is not None:
        counted = element_mask(where, values.shape)
        values = xp.where(counted, values, 0)
        weight = xp.where(counted, 1.0 if weight is None else weight, 0)
    mean = xp.average(values, weights=weight)
    return float(mean) if xp is np else mean


def _is_traced(tree: object) -> bool:
    # A list may hold a million numbers, and is not searched.
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, list))
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def _count_below(ordered: Array, values: Array) -> Array:
    """How many of `ordered` lie below each value, with ties counting a half."""
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def _errors(prediction: Predictive | Values, target: Values, where: Mask) -> Array:
    xp = jnp if _is_traced((prediction, target, where)) else np
    mean = prediction.mean() if isinstance(prediction, Predictive) else prediction
    mean = xp.asarray(mean, dtype=float)
    return matching_target(mean, target, where) - mean


def _size(values: Array) -> Array:
    return namespace(values).abs(values)
