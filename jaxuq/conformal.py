"""Split conformal prediction: intervals with a finite-sample guarantee."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxuq._special import namespace
from jaxuq.errors import check_fraction

# The quantiles that give an interval its centre and the shape of its two arms.
ANCHOR_LEVELS = (0.05, 0.5, 0.95)


def quantile(scores: Any, coverage: float) -> Any:
    """The ⌈(n + 1) · coverage⌉-th smallest of n scores, or infinity if there are too few.

    A new score that is exchangeable with these falls at or below the result with probability
    at least `coverage`. A finite result needs n ≥ coverage / (1 − coverage): 19 scores at 95%.

    Args:
      scores: [n] or [n, outputs].
      coverage: a Python number in (0, 1).

    Returns:
      The threshold, [] or [outputs].
    """
    check_fraction("coverage", coverage)
    xp = namespace(scores)
    scores = xp.asarray(scores, dtype=float)
    if scores.ndim == 0 or (xp is np and np.isnan(scores).any()):
        raise ValueError("scores must have one row for each example, and hold no NaN")
    # Rounded first, because 0.55 * 100 is a hair above 55 in binary.
    rank = max(1, math.ceil(round((len(scores) + 1) * float(coverage), 9)))
    if rank > len(scores):
        return xp.full(scores.shape[1:], xp.inf)[()]
    return xp.sort(scores, axis=0)[rank - 1]


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """How many arm lengths from the median each calibration target lay, [n] or [n, outputs].

    The arms reach from a row's median to its 5% and 95% quantiles, so the intervals keep each
    row's width and skew.
    """

    values: np.ndarray

    @classmethod
    def measure(cls, anchors: list[Any], target: np.ndarray) -> "Scores":
        """Scores targets against their rows' quantiles at `ANCHOR_LEVELS`."""
        median, below, above = _arms(anchors)
        return cls(np.maximum((median - target) / below, (target - median) / above))

    def interval(self, anchors: list[Any], coverage: float) -> tuple[Any, Any]:
        """Stretches each row's arms by the conformal quantile of the scores."""
        median, below, above = _arms(anchors)
        # The margin keeps a target that ties with the threshold inside despite rounding.
        stretch = quantile(self.values, coverage) * (1 + 1e-12)
        return median - stretch * below, median + stretch * above


def _arms(anchors: list[Any]) -> tuple[Any, Any, Any]:
    low, median, high = anchors
    xp = namespace(median)
    least = xp.finfo(median.dtype).eps * xp.abs(median) + 1e-30
    return median, xp.maximum(median - low, least), xp.maximum(high - median, least)
