"""A Gaussian process on inducing points, for many rows."""

import dataclasses
import warnings

import numpy as np
from scipy.linalg import blas, cho_solve

from jaxuq import kernels
from jaxuq.arrays import flat_rows, row_blocks
from jaxuq.errors import check_count
from jaxuq.methods.base import Details, Fit, Method, Task
from jaxuq.methods.kernel import linalg
from jaxuq.methods.kernel.gp import GP
from jaxuq.methods.kernel.posterior import Posterior, Posteriors, by_fold
from jaxuq.registry import register

_ROWS_PER_CLUSTER = 20
_MOST_FOLDS = 5


@register("jaxuq.methods.SparseGP")
@dataclasses.dataclass(frozen=True, repr=False)
class SparseGP(GP):
    """FITC (Snelson and Ghahramani 2006), in one streaming pass over the rows.

    An exact GP on a sample of rows gives the hyperparameters. What the inducing points cannot
    express of a row counts as that row's own noise.

    Attributes:
      inducing: how many points; k-means places them.
    """

    inducing: int = dataclasses.field(default=1_000, kw_only=True)
    tuning_rows: int | None = dataclasses.field(default=1_500, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("inducing", self.inducing)

    def train(self, task: Task) -> Posteriors:
        return SparseGP.cross_fit(self, task.replace(folds=(), refit=True)).final_state()

    def cross_fit(self, task: Task) -> Fit[Posteriors]:
        """A fold's sums are the total less those of its hidden rows."""
        if not task.refit:
            return Method.cross_fit(self, task)
        linalg.check_size(min(self.inducing, len(task.y)), "inducing points")
        x, random = np.asarray(flat_rows(task.x)), np.random.default_rng(task.seed)
        held = np.unique(task.held)
        order = random.permutation(len(x))
        points = self._place(x[order[: _ROWS_PER_CLUSTER * self.inducing]])
        disjoint = sum(len(fold.hidden) for fold in task.folds) == len(held)
        state, held_out = [], []
        for output, y in enumerate(task.y.T):
            summary = InducingFeatures(*self.tune(task, output), points, x, y, task.weight)
            folds = [summary.sums(fold.hidden) for fold in task.folds]
            if disjoint:  # Each row is then visited once.
                total = summary.sums(task.rows_without(held)) + sum(folds)
            else:
                total = summary.sums(np.arange(len(y)))
            state.append(summary.posterior(total))
            pairs = zip(folds, task.folds, strict=True)
            held_out.append(
                [self.predict([summary.posterior(total - sums)], x[f.held]) for sums, f in pairs]
            )
        return Fit(state, by_fold(held_out), details=self.details(state))

    def details(self, state: Posteriors) -> Details:
        return super().details(state) | {"inducing": len(state[0].points)}

    def fold_count(self, rows: int, calibrate: bool) -> int:
        return min(_MOST_FOLDS, super().fold_count(rows, calibrate))

    def _place(self, x: np.ndarray) -> np.ndarray:
        distinct = x[np.sort(np.unique(x, axis=0, return_index=True)[1])]
        if len(distinct) <= self.inducing:
            return distinct
        from scipy.cluster import vq

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")  # It keeps its place.
            return vq.kmeans2(x, distinct[: self.inducing], iter=5, minit="matrix")[0]


class InducingFeatures:
    """Bayesian linear regression on the features φ = L⁻¹ k(points, x), where LLᵀ = k(points)."""

    def __init__(
        self,
        kernel: kernels.Kernel,
        noise: float,
        points: np.ndarray,
        x: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        jitter: float = 1e-10,
    ) -> None:
        self._kernel, self._noise, self._points = kernel, noise, points
        self._x, self._y, self._weight = x, y, weight
        matrix = linalg.gram(kernel, points)
        self._whiten = linalg.invert(linalg.cholesky(matrix, jitter * np.diag(matrix)))

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """The upper triangle of Σ zzᵀ/v, for z = (φ, y) and a row's variance v; then Σ log 2πv."""
        size = len(self._points)
        total = np.zeros((size + 2, size + 2))
        for block in row_blocks(len(rows), size // 2) if len(rows) else ():
            part = rows[block]
            cross = self._kernel(self._x[part], self._points)
            features = linalg.whiten(self._whiten, cross)
            missed = np.maximum(self._kernel.diagonal(self._x[part]) - (features**2).sum(1), 0)
            variance = missed + self._noise / self._weight[part] + 1e-12
            joined = np.c_[features, self._y[part]] / np.sqrt(variance)[:, None]
            total[:-1, :-1] += blas.dsyrk(1.0, joined.T)
            total[-1, -1] += np.log(2 * np.pi * variance).sum()
        return total

    def posterior(self, sums: np.ndarray) -> Posterior:
        size = len(self._points)
        factor = linalg.cholesky(sums[:size, :size], 1.0)
        mean = cho_solve((factor, True), sums[:size, size])
        misfit = sums[size, size] - mean @ sums[:size, size]
        likelihood = -(misfit + sums[-1, -1]) / 2 - np.log(np.diag(factor)).sum()
        inverse = linalg.invert(factor)
        # Factored in reverse order, so that its product with L⁻¹ stays lower triangular.
        explained = (np.eye(size) - inverse.T @ inverse)[::-1, ::-1]
        root = linalg.cholesky(explained, 1e-12)[::-1, ::-1].T @ self._whiten
        alpha = self._whiten.T @ mean
        return Posterior(
            self._kernel, self._noise, self._points, alpha, np.asfortranarray(root), likelihood
        )
