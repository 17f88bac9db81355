"""A distribution whose intervals come from split conformal prediction."""

import dataclasses
import math

import jax
import numpy as np

from jaxuq import registry
from jaxuq.arrays import Array, namespace
from jaxuq.distributions.base import Moments, Predictive, Values
from jaxuq.distributions.coercion import as_predictive
from jaxuq.distributions.components import Components
from jaxuq.distributions.wrapper import Wrapper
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
    # Rounded first, because 0.55 * 100 is a hair above 55 in binary.
    rank = max(1, math.ceil(round((len(values) + 1) * float(coverage), 9)))
    if rank > len(values):
        return xp.full(values.shape[1:], xp.inf)[()]
    return xp.sort(values, axis=0)[rank - 1]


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
    """

    values: np.ndarray
    arm_level: float = 0.05
    by_tail: tuple[int, ...] = ()
    point_std: float = 1.0

    @classmethod
    def measure(cls, prediction: Predictive, target: np.ndarray) -> "Scores":
        """Scores targets [n] or [n, outputs] against their predictions."""
        median, below, above = _arms(prediction, cls.arm_level)
        values = np.maximum((median - target) / below, (target - median) / above)
        masses = np.asarray(prediction.is_mass(target))
        by_tail = masses.any(0)
        if by_tail.any():
            own = np.where(masses, np.exp(np.minimum(prediction.log_prob(target), 0)), 0)
            tail = np.minimum(prediction.cdf(target), prediction.sf(target) + own)
            values = np.where(by_tail, -np.minimum(tail, 0.5), values)
        outputs = tuple(np.flatnonzero(by_tail).tolist())
        return cls(values.reshape(len(values), -1), by_tail=outputs)

    def __call__(self, new: object) -> Predictive:
        """The same prediction [n] or [n, outputs], with conformal intervals."""
        prediction = as_predictive(new, self.point_std)
        outputs = np.arange(self.values.shape[1], dtype=np.int32)
        if len(outputs) > 1 and prediction.shape[-1:] != outputs.shape:
            raise ValueError(f"expected {len(outputs)} outputs; got the shape {prediction.shape}")
        column = outputs if len(outputs) > 1 else outputs[0]
        xp = prediction._namespace()
        return Conformalized(prediction, xp.broadcast_to(column, prediction.shape), self)


@record("jaxuq.Conformalized")
class Conformalized(Wrapper):
    """`base` in everything but `interval`, which stretches each row's arms by the scores' quantile.

    Attributes:
      column: for each element, the column of the scores that applies to it.
      scores: from calibration rows.
    """

    column: Array
    scores: Scores = static()

    def _interval(self, coverage: float) -> tuple[Array, Array]:
        median, below, above = _arms(self.base, self.scores.arm_level)
        xp, thresholds = namespace(median), conformal_quantile(self.scores.values, coverage)
        threshold = xp.asarray(thresholds, median.dtype)[self.column]
        stretch = threshold * (1 + _TIE_MARGIN)
        ends = median - stretch * below, median + stretch * above
        if self.base._components() is not None:  # Every value is possible.
            return ends
        lowest, highest = self.base.quantile([0.0, 1.0])
        lower, upper = (xp.clip(end, lowest, highest) for end in ends)
        if self.scores.by_tail:
            tail = xp.clip(-threshold * (1 - _TAIL_MARGIN), 0, 0.5)
            chosen = xp.isin(self.column, xp.asarray(self.scores.by_tail, np.int32))
            lower = xp.where(chosen, self.base._at(_quantile, tail), lower)
            upper = xp.where(chosen, self.base._at(_quantile, 1 - tail), upper)
        too_few = xp.isinf(threshold)
        return xp.where(too_few, -xp.inf, lower), xp.where(too_few, xp.inf, upper)

    def _is_mass(self, value: Array) -> Array:
        return self.base._is_mass(value)

    def _mean(self) -> Array:
        return self.base._mean()

    def _moments(self) -> Moments:
        return self.base._moments()

    def _log_prob(self, value: Array) -> Array:
        return self.base._log_prob(value)

    def _cdf(self, value: Array) -> Array:
        return self.base._cdf(value)

    def _sf(self, value: Array) -> Array:
        return self.base._sf(value)

    def _quantile(self, level: Array) -> Array:
        return self.base._quantile(level)

    def _crps(self, value: Array) -> Array:
        return self.base._crps(value)

    def _sample(self, key: jax.Array) -> Array:
        return self.base._sample(key)

    def _knots(self) -> Array:
        return self.base._knots()

    def _components(self) -> Components | None:
        return self.base._components()

    def _affine(self, shift: Array, factor: Array) -> Predictive:
        return self.around(self.base._affine(shift, factor))


def _quantile(prediction: Predictive, level: Array) -> Array:
    return prediction._quantile(level)


def _arms(prediction: Predictive, level: float) -> tuple[Array, Array, Array]:
    """The median, and its distances from the quantiles at `level` and 1 − `level`."""
    low, median, high = prediction.quantile([level, 0.5, 1 - level])
    xp = namespace(median)
    least = float(xp.finfo(median.dtype).eps) * xp.abs(median) + 1e-30
    return median, xp.maximum(median - low, least), xp.maximum(high - median, least)
