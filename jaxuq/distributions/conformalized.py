"""A distribution whose intervals come from split conformal prediction."""

import dataclasses
import math

import jax
import numpy as np

from jaxuq import registry
from jaxuq.arrays import Array, namespace
from jaxuq.distributions.base import Moments, Predictive, Values
from jaxuq.distributions.components import Components
from jaxuq.distributions.wrapper import Wrapper
from jaxuq.errors import check_fraction
from jaxuq.records import ComparedByContent, record, static

_TIE_MARGIN = 1e-12  # Keeps a target that ties with the threshold inside, despite rounding.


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
    """How many arm lengths from the median each calibration target lay.

    The arms reach from a row's median to a low and a high quantile, so the intervals keep each
    row's width and skew.

    Attributes:
      values: [n, outputs].
      arm_level: the low quantile's level.
    """

    values: np.ndarray
    arm_level: float = 0.05

    @classmethod
    def measure(cls, prediction: Predictive, target: np.ndarray) -> "Scores":
        """Scores targets [n] or [n, outputs] against their predictions."""
        median, below, above = _arms(prediction, cls.arm_level)
        values = np.maximum((median - target) / below, (target - median) / above)
        return cls(values.reshape(len(values), -1))

    def __call__(self, prediction: Predictive) -> Predictive:
        """The same prediction [n] or [n, outputs], with conformal intervals."""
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
        thresholds = conformal_quantile(self.scores.values, coverage) * (1 + _TIE_MARGIN)
        stretch = namespace(median).asarray(thresholds)[self.column]
        return median - stretch * below, median + stretch * above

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


def _arms(prediction: Predictive, level: float) -> tuple[Array, Array, Array]:
    """The median, and its distances from the quantiles at `level` and 1 − `level`."""
    low, median, high = prediction.quantile([level, 0.5, 1 - level])
    xp = namespace(median)
    least = float(xp.finfo(median.dtype).eps) * xp.abs(median) + 1e-30
    return median, xp.maximum(median - low, least), xp.maximum(high - median, least)
