"""Conformal prediction: intervals with a finite-sample guarantee."""

import dataclasses
import math

import numpy as np

from jaxuq.distributions import Predictive, as_predictive
from jaxuq.distributions.base import Values
from jaxuq.distributions.conformalized import Scores
from jaxuq.distributions.conformalized import conformal_quantile as quantile
from jaxuq.distributions.cv_plus import FoldScores
from jaxuq.errors import check_fraction, check_positive
from jaxuq.metrics import matching_target

__all__ = ["Adaptive", "FoldScores", "Scores", "conformalize", "cv_plus", "quantile"]


def conformalize(
    prediction: object,
    target: Values,
    *,
    groups: Values | None = None,
    weights: Values | None = None,
) -> Scores:
    """A function that gives further predictions intervals with a guarantee, at any coverage.

        lower, upper = conformalize(p_cal, y_cal)(p_new).interval(0.9)

    With `groups` or `weights`, that function takes the new rows' own under the same name.

    Args:
      prediction: [n] or [n, outputs], for rows that the model has not seen and that are
        exchangeable with those to come; anything that `distributions.as_predictive` takes.
      target: their targets, of the same shape.
      groups: labels [n]; the guarantee then holds within each group (Vovk 2012).
      weights: [n], proportional to the density of the new rows' inputs over that of these rows';
        it then holds under that shift (Tibshirani et al. 2019, arXiv:1904.06019).
    """
    if groups is not None and weights is not None:
        raise ValueError("give groups or weights, not both")
    distribution, y, point_std = _checked(prediction, target)
    scores = dataclasses.replace(Scores.measure(distribution, y), point_std=point_std)
    if weights is not None:
        return scores.weighted(weights)
    return scores if groups is None else scores.by_group(groups)


def cv_plus(prediction: object, target: Values, fold: Values) -> FoldScores:
    """CV+ intervals, for which no rows are set aside; at a coverage c they hold at least 2c − 1.

        lower, upper = cv_plus(p_held_out, y, fold)([p_new_0, p_new_1, ...]).interval(0.9)

    Args:
      prediction: of each training row, by the fit that left its fold out.
      target: of the same shape.
      fold: each row's, numbered from zero, [n].
    """
    distribution, y, point_std = _checked(prediction, target)
    numbers = np.asarray(fold)
    if numbers.shape != y.shape[:1] or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise ValueError(f"fold must hold a whole number from zero for each of the {len(y)} rows")
    return FoldScores.measure(distribution, y, numbers, point_std)


@dataclasses.dataclass(frozen=True, eq=False)
class Adaptive:
    """Intervals for a stream, whose level follows the misses (Gibbs and Candès 2021).

    After each row, level += rate × (missed − (1 − coverage)). However the stream drifts, the share
    of misses over T rows is within about 1 / (rate × T) of its aim.

    Attributes:
      scores: from `conformalize`, without groups or weights.
      coverage: the aim.
      rate: how fast the level moves.
      level: what is asked of the scores now, for each output; past them an interval is infinite.
    """

    scores: Scores
    coverage: float = 0.9
    rate: float = 0.01
    level: np.ndarray | None = None

    def __post_init__(self) -> None:
        check_fraction("coverage", self.coverage)
        check_positive("rate", self.rate)
        if (
            not isinstance(self.scores, Scores)
            or self.scores.groups
            or self.scores.weights is not None
        ):
            raise ValueError("an adaptive stream takes plain conformal scores")

    def interval(self, prediction: object) -> tuple[np.ndarray, np.ndarray]:
        """For the next rows, whose targets are not yet known."""
        distribution = as_predictive(prediction, self.scores.point_std)
        return self.run(distribution, np.full(distribution.shape, np.nan))[:2]

    def run(self, prediction: object, target: Values) -> tuple[np.ndarray, np.ndarray, "Adaptive"]:
        """Each row's interval, given only the targets before it; and the stream after them all.

        Rows go from the oldest on. A NaN target leaves the level alone.
        """
        distribution, y = (
            as_predictive(prediction, self.scores.point_std),
            np.asarray(target, float),
        )
        known = ~np.isnan(y)
        new = self.scores.of_new(distribution, np.where(known, y, distribution.mean()))
        new = np.where(known.reshape(new.shape), new, np.nan)
        levels = np.full(new.shape[1], self.coverage) if self.level is None else self.level.copy()
        thresholds = np.empty(new.shape)
        for output, usual in enumerate(np.sort(self.scores.values, 0).T):
            ladder, level = [-np.inf, *usual.tolist(), np.inf], float(levels[output])
            for row, score in enumerate(new[:, output].tolist()):
                rank = min(max(math.ceil((len(usual) + 1) * level), 0), len(usual) + 1)
                thresholds[row, output] = ladder[rank]
                if not math.isnan(score):
                    level += self.rate * ((score > ladder[rank]) - (1 - self.coverage))
            levels[output] = level
        lower, upper = self.scores(distribution).at_thresholds(thresholds.reshape(y.shape))
        return np.asarray(lower), np.asarray(upper), dataclasses.replace(self, level=levels)


def _checked(prediction: object, target: Values) -> tuple[Predictive, np.ndarray, float]:
    point_std = float(np.std(np.asarray(target, float))) or 1.0
    distribution = as_predictive(prediction, point_std)
    return distribution, np.asarray(matching_target(distribution, target)), point_std
