"""A distribution whose intervals come from split conformal prediction."""

import dataclasses
import math

import numpy as np

from jaxuq import registry
from jaxuq.arrays import Array, floating, namespace
from jaxuq.distributions.base import Predictive, Values
from jaxuq.distributions.coercion import as_predictive
from jaxuq.distributions.wrapper import Transparent
from jaxuq.errors import check_fraction
from jaxuq.records import ComparedByContent, record, static

_TIE_MARGIN = 1e-12  # Keeps a target that ties with the threshold inside, despite rounding.
_TAIL_MARGIN = 1e-4  # The same, for the error of a quantile.


def conformal_quantile(scores: Values, coverage: float) -> Array:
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
    values = xp.asarray(scores, dtype=float)
    if values.ndim == 0 or (xp is np and np.isnan(values).any()):
        raise ValueError("scores must have one row for each example, and hold no NaN")
    if (rank := conformal_rank(len(values), coverage)) > len(values):
        return xp.full(values.shape[1:], xp.inf)[()]
    return xp.sort(values, axis=0)[rank - 1]


def conformal_rank(count: int, coverage: float) -> int:
    """⌈(count + 1) · coverage⌉."""
    # Rounded first, because 0.55 * 100 is a hair above 55 in binary.
    return max(1, math.ceil(round((count + 1) * float(coverage), 9)))


@registry.register("jaxuq.ConformalScores")
@dataclasses.dataclass(frozen=True, eq=False)
class Scores(ComparedByContent):
    """How far from its prediction each calibration target lay.

    A score counts arm lengths from the median. The arms reach to a low and a high quantile, so the
    intervals keep each row's width and skew. Where values have probabilities of their own, an arm
    may have no length; the score is then minus the probability of the target's shorter tail.

    Attributes:
      values: [n, outputs].
      arm_level: the low quantile's level.
      by_tail: the outputs whose scores are tail probabilities.
      point_std: the standard deviation that a prediction of means alone is given.
      groups: their labels, if each has scores of its own.
      group: each row's number among them, [n].
      weights: of the rows, [n], under a covariate shift.
    """

    values: np.ndarray
    arm_level: float = 0.05
    by_tail: tuple[int, ...] = ()
    point_std: float = 1.0
    groups: tuple[str, ...] = ()
    group: np.ndarray | None = None
    weights: np.ndarray | None = None

    @classmethod
    def measure(cls, prediction: Predictive, target: np.ndarray) -> "Scores":
        """Scores targets [n] or [n, outputs] against their predictions."""
        by_tail = np.flatnonzero(np.asarray(prediction.is_mass(target)).any(0))
        empty = cls(np.zeros((0, 0)), by_tail=tuple(by_tail.tolist()))
        return dataclasses.replace(empty, values=empty.of_new(prediction, target))

    def of_new(self, prediction: Predictive, target: np.ndarray) -> np.ndarray:
        """The same kind of score for any rows, [n, outputs]."""
        median, below, above = arms(prediction, self.arm_level)
        values = np.maximum((median - target) / below, (target - median) / above)
        values = values.reshape(len(target), int(np.prod(target.shape[1:])))
        if self.by_tail:
            masses = np.asarray(prediction.is_mass(target))
            own = np.where(masses, np.exp(np.minimum(prediction.log_prob(target), 0)), 0)
            tail = np.minimum(prediction.cdf(target), prediction.sf(target) + own)
            values[:, self.by_tail] = -np.minimum(tail, 0.5).reshape(values.shape)[:, self.by_tail]
        return values

    def by_group(self, labels: Values) -> "Scores":
        """The scores, kept apart by these labels [n]."""
        groups, group = np.unique(_labels(labels, len(self.values)), return_inverse=True)
        return dataclasses.replace(self, groups=tuple(groups.tolist()), group=group)

    def weighted(self, weights: Values) -> "Scores":
        """The scores, with these weights [n]."""
        return dataclasses.replace(self, weights=np.asarray(_weights(weights, len(self.values))))

    def __call__(
        self, new: object, *, groups: Values | None = None, weights: Values | None = None
    ) -> "Conformalized":
        """The same prediction [n] or [n, outputs], with conformal intervals.

        A group without calibration rows gets infinite ones.
        """
        prediction, outputs = as_predictive(new, self.point_std), self.values.shape[1]
        if outputs > 1 and prediction.shape[-1:] != (outputs,):
            raise ValueError(f"expected {outputs} outputs; got the shape {prediction.shape}")
        if (groups is None) == bool(self.groups) or (weights is None) != (self.weights is None):
            raise ValueError(
                "give the new rows' groups or weights if, and only if, calibration had them"
            )
        xp, by_row = prediction._namespace(weights), (..., *[None] * (prediction.ndim - 1))
        column: Array = (
            np.arange(outputs, dtype=np.int32) if outputs > 1 else np.zeros((), np.int32)
        )
        if groups is not None:
            labels, known = _labels(groups, len(prediction)), np.array(self.groups)
            place = np.minimum(known.searchsorted(labels), len(known) - 1)
            group = np.where(known[place] == labels, place, len(known)).astype(np.int32)
            column = column + outputs * group[by_row]
        weight = None
        if weights is not None:
            weight = xp.broadcast_to(_weights(weights, len(prediction))[by_row], prediction.shape)
        return Conformalized(prediction, xp.broadcast_to(column, prediction.shape), self, weight)

    def thresholds(self, coverage: float) -> np.ndarray:
        """One for each column: the outputs of each group in turn, and then of an unknown one."""
        if self.group is None:
            return np.asarray(conformal_quantile(self.values, coverage))
        ends = np.cumsum(np.bincount(self.group))
        each = np.split(self.values[np.argsort(self.group)], ends)
        return np.concatenate([conformal_quantile(own, coverage) for own in each])


@record("jaxuq.Conformalized")
class Conformalized(Transparent):
    """`base` in everything but `interval`, which stretches each row's arms by the scores' quantile.

    Attributes:
      column: for each element, the column of the scores that applies to it.
      scores: from calibration rows.
      weight: for each element, if the scores have weights.
    """

    column: Array
    scores: Scores = static()
    weight: Array | None = None

    def _interval(self, coverage: float) -> tuple[Array, Array]:
        xp, values, weights = self._namespace(), self.scores.values, self.scores.weights
        if weights is None or self.weight is None:
            return self.at_thresholds(xp.asarray(self.scores.thresholds(coverage))[self.column])
        # The new row's own weight sits at infinity.
        needed = coverage * (1 - _TIE_MARGIN) * (float(weights.sum()) + self.weight)
        threshold = 0 * needed
        for output, order in enumerate(np.argsort(values, 0).T):
            rank = xp.searchsorted(xp.asarray(weights[order].cumsum(), needed.dtype), needed)
            own = xp.asarray(np.r_[values[order, output], np.inf], needed.dtype)[rank]
            threshold = xp.where(self.column == output, own, threshold)
        return self.at_thresholds(threshold)

    def at_thresholds(self, threshold: Array) -> tuple[Array, Array]:
        """For each element, the ends of the values whose score is at most its threshold."""
        median, below, above = arms(self.base, self.scores.arm_level)
        xp, outputs = namespace(median), self.scores.values.shape[1]
        threshold = xp.asarray(threshold, median.dtype)
        stretch = xp.maximum(threshold, 0) * (1 + _TIE_MARGIN)
        ends = median - stretch * below, median + stretch * above
        if self.base._components() is not None:  # Every value is possible.
            return ends
        lowest, highest = self.base.quantile([0.0, 1.0])
        lower, upper = (xp.clip(end, lowest, highest) for end in ends)
        if self.scores.by_tail:
            tail = xp.clip(-threshold * (1 - _TAIL_MARGIN), 0, 0.5)
            chosen = xp.isin(self.column % outputs, xp.asarray(self.scores.by_tail, np.int32))
            lower = xp.where(chosen, self.base._at(_quantile, tail), lower)
            upper = xp.where(chosen, self.base._at(_quantile, 1 - tail), upper)
        too_few = threshold == xp.inf
        return xp.where(too_few, -xp.inf, lower), xp.where(too_few, xp.inf, upper)


def _labels(labels: Values, rows: int) -> np.ndarray:
    text = np.asarray(labels).astype(str)
    if text.shape != (rows,):
        raise ValueError(
            f"groups must hold one label for each of the {rows} rows; got {text.shape}"
        )
    return text


def _weights(weights: Values, rows: int) -> Array:
    array = floating(weights)
    is_wrong = isinstance(array, np.ndarray) and not np.all(np.isfinite(array) & (array >= 0))
    if array.shape != (rows,) or is_wrong:
        raise ValueError(
            f"weights must hold a finite number, not negative, for each of {rows} rows"
        )
    return array


def _quantile(prediction: Predictive, level: Array) -> Array:
    return prediction._quantile(level)


def arms(prediction: Predictive, level: float) -> tuple[Array, Array, Array]:
    """The median, and its distances from the quantiles at `level` and 1 − `level`."""
    low, median, high = prediction.quantile([level, 0.5, 1 - level])
    xp = namespace(median)
    least = float(xp.finfo(median.dtype).eps) * xp.abs(median) + 1e-30
    return median, xp.maximum(median - low, least), xp.maximum(high - median, least)
