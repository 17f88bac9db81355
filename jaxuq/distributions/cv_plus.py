"""Intervals from the predictions of every fold: CV+ (Barber et al. 2021, arXiv:1905.02928)."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from jaxuq.arrays import Array, namespace
from jaxuq.distributions.base import Predictive
from jaxuq.distributions.coercion import as_predictive
from jaxuq.distributions.conformalized import arms, conformal_rank
from jaxuq.distributions.wrapper import Transparent
from jaxuq.records import ComparedByContent, record, static
from jaxuq.registry import register

_ARM_LEVEL, _SHORTEST_ARM = 0.05, 0.25  # In standard deviations; a count's arm may have no length.
_BISECTIONS = 30


@register("jaxuq.FoldScores")
@dataclasses.dataclass(frozen=True, eq=False)
class FoldScores(ComparedByContent):
    """How many arm lengths from its median each held-out target lay.

    Attributes:
      values: [outputs, folds, rows], sorted, and filled up with infinity.
      point_std: the standard deviation that a prediction of means alone is given.
    """

    values: np.ndarray
    point_std: float = 1.0

    @classmethod
    def measure(
        cls, prediction: Predictive, y: np.ndarray, fold: np.ndarray, point_std: float = 1.0
    ) -> "FoldScores":
        """From targets [n] or [n, outputs], with NaN for a gap, and each row's fold [n]."""
        median, below, above = _arms(prediction)
        scores = np.maximum((median - y) / below, (y - median) / above).reshape(len(y), -1)
        sizes = np.bincount(fold)
        values = np.full((scores.shape[1], len(sizes), sizes.max()), np.inf)
        for number, size in enumerate(sizes):
            values[:, number, :size] = np.where(np.isnan(scores), np.inf, scores)[fold == number].T
        return cls(np.sort(values), point_std)

    def __call__(self, folds: Sequence[object], whole: Predictive | None = None) -> Predictive:
        """`whole`, or else the folds' mixture, with the intervals of each fold's prediction."""
        each = [as_predictive(fold, self.point_std) for fold in folds]
        outputs, count, _ = self.values.shape
        if len(each) < count and len(each) > 1:
            raise ValueError(f"give the predictions of all {count} folds; got {len(each)}")
        whole = Predictive.mixture(each) if whole is None else whole
        xp, fields = whole._namespace(), [_arms(fold) for fold in each[:count]]
        by_fold = [xp.stack(own * (count // len(own)), -1) for own in zip(*fields, strict=True)]
        column = np.arange(outputs, dtype=np.int32) if outputs > 1 else np.int32(0)
        median_by_fold, below, above = by_fold
        return CVPlus(
            whole, median_by_fold, below, above, xp.broadcast_to(column, whole.shape), self
        )


@record("jaxuq.CVPlus")
class CVPlus(Transparent):
    """`base` in everything but `interval`.

    The upper end is the ⌈c (n + 1)⌉-th smallest of centre + score × above over the n held-out rows,
    each with its own fold's centre and arm; the lower end mirrors it.

    Attributes:
      centre: each fold's median, [*shape, folds].
      below: its distance from a low quantile.
      above: and from a high one.
      column: for each element, the output whose scores apply.
      scores: of the held-out rows.
    """

    centre: Array
    below: Array
    above: Array
    column: Array
    scores: FoldScores = static()

    def _interval(self, coverage: float) -> tuple[Array, Array]:
        xp = namespace(self.centre)
        lower = upper = 0 * self.centre[..., 0]
        for output, scores in enumerate(self.scores.values):
            own = self.column == output
            lower = xp.where(own, -_end(-self.centre, self.below, scores, coverage), lower)
            upper = xp.where(own, _end(self.centre, self.above, scores, coverage), upper)
        lowest, highest = self.base.quantile([0.0, 1.0])
        return xp.maximum(lower, lowest), xp.minimum(upper, highest)

    def _affine(self, shift: Array, factor: Array) -> Predictive:
        centre, by_fold = shift[..., None] + factor[..., None] * self.centre, factor[..., None]
        base, below, above = (
            self.base._affine(shift, factor),
            by_fold * self.below,
            by_fold * self.above,
        )
        return CVPlus(base, centre, below, above, self.column, self.scores)


def _end(centre: Array, arm: Array, scores: np.ndarray, coverage: float) -> Array:
    """The order statistic, by bisection on its count, which is far quicker than sorting."""
    xp, finite = namespace(centre), np.sort(scores[np.isfinite(scores)])
    if (rank := conformal_rank(len(finite), coverage)) > len(finite):
        return xp.full(centre.shape[:-1], xp.inf, centre.dtype)

    def halve(_: object, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        lengths = (middle[..., None] - centre) / arm
        counts = (
            xp.searchsorted(xp.asarray(own, arm.dtype), lengths[..., fold], side="right")
            for fold, own in enumerate(scores)
        )
        reached = sum(counts) >= rank
        return xp.where(reached, ends[0], middle), xp.where(reached, middle, ends[1])

    each = centre + float(finite[rank - 1]) * arm
    ends = each.min(-1), each.max(-1)
    if xp is not np:
        return jax.lax.fori_loop(0, _BISECTIONS, halve, ends)[1]
    for step in range(_BISECTIONS if np.any(ends[0] < ends[1]) else 0):
        ends = halve(step, ends)
    return ends[1]


def _arms(prediction: Predictive) -> tuple[Array, Array, Array]:
    median, below, above = arms(prediction, _ARM_LEVEL)
    xp = namespace(median)
    least = _SHORTEST_ARM * xp.nan_to_num(prediction.stddev(), posinf=0)
    return median, xp.maximum(below, least), xp.maximum(above, least)
