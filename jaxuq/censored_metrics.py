"""Targets that are known only to lie between bounds, and their scores."""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxuq.distributions import Predictive, quadrature

_PAIRED_ROWS = 2_000  # Each row is compared with up to this many others.


class Censored(NamedTuple):
    """Bounds on each target: equal where it was observed, and infinite for an open end."""

    lower: ArrayLike
    upper: ArrayLike


def checked_bounds(lower: object, upper: object) -> tuple[np.ndarray, np.ndarray]:
    """Two float arrays [n], once each lower bound is known to be at most its upper one."""
    low, high = np.asarray(lower, float), np.asarray(upper, float)
    if low.shape != high.shape or low.ndim != 1:
        raise ValueError(
            f"censored bounds must both have shape [n]; got {low.shape} and {high.shape}"
        )
    wrong = (low > high) | (low == np.inf) | (high == -np.inf) | (np.isnan(low) != np.isnan(high))
    if wrong.any():
        row = int(wrong.argmax())
        raise ValueError(
            f"row {row} has the bounds {low[row]:g} and {high[row]:g}; the lower comes first, and "
            "an open end is infinite"
        )
    return low, high


def log_likelihood(prediction: Predictive, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """log p(y) where the bounds are equal, and elsewhere log P(lower < Y ≤ upper)."""
    is_exact = lower == upper
    exact = prediction.log_prob(np.where(is_exact, lower, prediction.mean()))
    (below, over_lower), (top, over_upper) = tails(prediction, lower), tails(prediction, upper)
    between = np.where(below > 0.5, over_lower - over_upper, top - below)
    return np.where(is_exact, exact, np.log(np.maximum(between, 1e-300)))


def crps(prediction: Predictive, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """∫ F² below the lower bound + ∫ (1 − F)² above the upper (Avati et al. 2019)."""

    def integrate(part: Predictive, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        knots = np.asarray(part._knots())
        ends = [np.where(np.isinf(end), knots[:, 0], end)[:, None] for end in (lower, upper)]

        def gap(t: np.ndarray) -> np.ndarray:
            cdf = part[..., None]._cdf(t)
            return np.where(t < lower[:, None], cdf**2, 0) + np.where(
                t > upper[:, None], (1 - cdf) ** 2, 0
            )

        return np.asarray(quadrature.integrate(gap, np.sort(np.hstack([knots, *ends]))))  # type: ignore[arg-type]

    return prediction._in_blocks(integrate, lower, upper, cost=16)


def concordance(prediction: Predictive, lower: np.ndarray, upper: np.ndarray) -> float:
    """Harrell's C: of the pairs whose order is known, the share that the medians get right."""
    median, others = (
        np.asarray(prediction.median()),
        slice(None, None, -(-len(lower) // _PAIRED_ROWS)),
    )
    right = pairs = 0.0
    for low, high, own in zip(lower[others], upper[others], median[others], strict=True):
        later = (lower > high) | ((lower == high) & ((upper > lower) | (low < high)))
        right += (np.sign(median[later] - own).sum() + later.sum()) / 2
        pairs += later.sum()
    return right / pairs if pairs else float("nan")


def summary(
    prediction: Predictive,
    lower: np.ndarray,
    upper: np.ndarray,
    level: float,
    weight: np.ndarray | None,
) -> dict[str, float]:
    """The scores that censoring allows.

    A row whose bounds straddle an end of its interval counts by the model's own probability of
    lying on each side, so "coverage" leans on the model as far as rows are censored.
    """
    start, end = map(np.asarray, prediction.interval(level))
    below, top = tails(prediction, lower)[0], tails(prediction, upper)[0]

    def share_under(point: np.ndarray) -> np.ndarray:
        inside = (prediction.cdf(point) - below) / np.maximum(top - below, 1e-300)
        return np.where(upper < point, 1, np.where(lower >= point, 0, np.clip(inside, 0, 1)))

    under, over = share_under(start), np.where(upper <= end, 0, 1 - share_under(end))
    by_row = {
        "nll": -log_likelihood(prediction, lower, upper),
        "crps": crps(prediction, lower, upper),
        "coverage": 1 - under - over,
        "missed_below": under,
        "missed_above": over,
        "width": end - start,
        "censored": lower < upper,
    }
    scores = {name: float(np.average(values, weights=weight)) for name, values in by_row.items()}
    return scores | {"concordance": concordance(prediction, lower, upper)}


def tails(prediction: Predictive, bound: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cdf and the sf at bounds that may be infinite."""
    is_open, finite = np.isinf(bound), np.where(np.isinf(bound), 0, bound)
    cdf = np.where(is_open, bound > 0, prediction.cdf(finite))
    return cdf, np.where(is_open, bound < 0, prediction.sf(finite))
