"""A Gaussian process on inducing points, for many rows."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from scipy import linalg
from scipy.cluster import vq

from jaxuq.errors import check_count
from jaxuq.methods import _posterior
from jaxuq.methods._posterior import Posterior
from jaxuq.methods.base import Fit, Task, blocks, flat
from jaxuq.methods.gp import GP, describe

_TUNING_ROWS = 1_500
_ROWS_PER_CLUSTER = 20


@dataclasses.dataclass(frozen=True, repr=False)
class SparseGP(GP):
    """FITC (Snelson and Ghahramani 2006), in one streaming pass over the rows.

    An exact GP on a sample of rows gives the hyperparameters. What the inducing points cannot
    express of a row counts as that row's own noise.

    Attributes:
      inducing: how many points; k-means places them.
    """

    inducing: int = dataclasses.field(default=1_000, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("inducing", self.inducing)

    def fit(self, task: Task) -> Fit:
        _posterior.check_size(min(self.inducing, len(task.y)), "inducing points")
        x, random = flat(task.x), np.random.default_rng(task.seed)
        # Rows outside the folds come first, so that held-out rows tune as little as possible.
        order = np.r_[random.permutation(task.without(task.held)), random.permutation(task.held)]
        sample, state, held_out = order[:_TUNING_ROWS], [], []
        for y in task.y.T:
            kernel, noise = self.tune(x[sample], y[sample], task.weight[sample])
            points = self._place(x[order[: _ROWS_PER_CLUSTER * self.inducing]])
            summary = _Summary(kernel, noise, points, x, y, task.weight)
            folds = [summary.sums(fold) for fold in task.folds]
            total = summary.sums(task.without(task.held)) + sum(folds)
            state.append(summary.posterior(total))
            held_out.append(
                [
                    self.predict([summary.posterior(total - sums)], x[fold])
                    for sums, fold in zip(folds, task.folds, strict=True)
                ]
            )
        details = describe(state) | {"inducing": len(state[0].points)}
        return Fit(state, _posterior.by_fold(held_out), details=details)

    def fold_count(self, rows: int, calibrate: bool) -> int:
        return min(5, super().fold_count(rows, calibrate))

    def _place(self, x: np.ndarray) -> np.ndarray:
        distinct = x[np.sort(np.unique(x, axis=0, return_index=True)[1])]
        if len(distinct) <= self.inducing:
            return distinct
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")  # It keeps its place.
            return vq.kmeans2(x, distinct[: self.inducing], iter=5, minit="matrix")[0]


class _Summary:
    """Bayesian linear regression on the features φ = L⁻¹ k(points, x), where LLᵀ = k(points)."""

    def __init__(self, kernel: Any, noise: float, points: Any, x: Any, y: Any, weight: Any) -> None:
        self._kernel, self._noise, self._points = kernel, noise, points
        self._x, self._y, self._weight = x, y, weight
        matrix = _posterior.gram(kernel, points)
        self._whiten = _posterior.invert(_posterior.cholesky(matrix, 1e-10 * np.diag(matrix)))

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """The upper triangle of Σ zzᵀ/v, for z = (φ, y) and a row's variance v; then Σ log 2πv."""
        size = len(self._points)
        total = np.zeros((size + 2, size + 2))
        for block in blocks(len(rows), size // 2) if len(rows) else ():
            part = rows[block]
            cross = self._kernel(self._x[part], self._points)
            features = _posterior.whiten(self._whiten, cross)
            missed = np.maximum(self._kernel.diagonal(self._x[part]) - (features**2).sum(1), 0)
            variance = missed + self._noise / self._weight[part] + 1e-12
            joined = np.c_[features, self._y[part]] / np.sqrt(variance)[:, None]
            total[:-1, :-1] += linalg.blas.dsyrk(1.0, joined.T)
            total[-1, -1] += np.log(2 * np.pi * variance).sum()
        return total

    def posterior(self, sums: np.ndarray) -> Posterior:
        size = len(self._points)
        factor = _posterior.cholesky(sums[:size, :size], 1.0)
        mean = linalg.cho_solve((factor, True), sums[:size, size])
        misfit = sums[size, size] - mean @ sums[:size, size]
        likelihood = -(misfit + sums[-1, -1]) / 2 - np.log(np.diag(factor)).sum()
        inverse = _posterior.invert(factor)
        # Factored in reverse order, so that its product with L⁻¹ stays lower triangular.
        explained = (np.eye(size) - inverse.T @ inverse)[::-1, ::-1]
        root = _posterior.cholesky(explained, 1e-12)[::-1, ::-1].T @ self._whiten
        alpha = self._whiten.T @ mean
        return Posterior(
            self._kernel, self._noise, self._points, alpha, np.asfortranarray(root), likelihood
        )
