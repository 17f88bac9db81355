"""Any method, on inputs that are evened out."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, evenly_spaced, flat_rows
from jaxuq.distributions import Predictive
from jaxuq.methods.base import Fit, Method, Task
from jaxuq.records import record
from jaxuq.registry import register

_KNOTS, _SAMPLED_ROWS = 33, 10_000


@record("jaxuq.methods.RankedState")
class RankedState:
    """Each input's quantiles and their normal scores, [inputs, knots], and the method's state."""

    knots: Array
    scores: Array
    inner: Any


@register("jaxuq.methods.Ranked")
@dataclasses.dataclass(frozen=True, repr=False)
class Ranked(Method[RankedState]):
    """Gives `method` the mean of each input's asinh and its normal score.

    Ranks spread out crowded values, which suits a kernel with one length scale for each input; the
    asinh keeps gaps, and goes on past the training range.
    """

    method: Method[Any]

    def train(self, task: Task) -> RankedState:
        knots, scores = _normal_scores(task.x)
        return RankedState(
            knots, scores, self.method.train(task.replace(x=_even(task.x, knots, scores)))
        )

    def cross_fit(self, task: Task) -> Fit[RankedState]:
        knots, scores = _normal_scores(task.x)
        fit = self.method.cross_fit(task.replace(x=_even(task.x, knots, scores)))
        final = None if fit.state is None else RankedState(knots, scores, fit.state)
        folds = [RankedState(knots, scores, state) for state in fit.fold_states]
        return dataclasses.replace(fit, state=final, fold_states=folds)

    def predict(self, state: RankedState, x: Array) -> Predictive:
        return self.method.predict(state.inner, _even(x, state.knots, state.scores))

    def loadings(self, state: RankedState, x: Array) -> Array:
        return self.method.loadings(state.inner, _even(x, state.knots, state.scores))

    def holds_rows(self, state: RankedState) -> bool:
        return self.method.holds_rows(state.inner)

    def fold_count(self, rows: int, calibrate: bool) -> int:
        return self.method.fold_count(rows, calibrate)


def _normal_scores(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tied quantiles share a score, and a column of two values keeps its size."""
    sample = np.asarray(flat_rows(x[evenly_spaced(len(x), _SAMPLED_ROWS)]))
    levels = np.linspace(0, 1, _KNOTS)
    knots = np.quantile(sample, levels, axis=0).T
    probits = special.scipy_special().ndtri(levels.clip(0.01, 0.99))
    tied = knots[:, :, None] == knots[:, None]
    scores = tied @ probits / tied.sum(-1)
    is_indicator = ((sample == knots[:, 0]) | (sample == knots[:, -1])).all(0)
    return knots, np.where(is_indicator[:, None], np.arcsinh(knots), scores)


def _even(x: Array, knots: Array, scores: Array) -> Array:
    x = flat_rows(x)
    if isinstance(x, np.ndarray):
        ranked = np.column_stack(
            [np.interp(*args) for args in zip(x.T, knots, scores, strict=True)]
        )
        return (ranked + np.arcsinh(x)) / 2
    return (jax.vmap(jax.numpy.interp, (1, 0, 0), 1)(x, knots, scores) + jax.numpy.arcsinh(x)) / 2
