"""A Gaussian process that predicts each row from its nearest training rows alone."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy import spatial

from jaxuq import kernels
from jaxuq.arrays import Array, evenly_spaced, flat_rows, namespace
from jaxuq.distributions import Predictive
from jaxuq.errors import check_count, check_positive
from jaxuq.methods.base import Fit, Method, Task
from jaxuq.methods.kernel.posterior import predict_outputs
from jaxuq.methods.kernel.precision import agrees_in_float32, precisely
from jaxuq.methods.kernel.two_scale import TwoScale, TwoScaleGP
from jaxuq.registry import register
from jaxuq.small_matrices import solve

_JITTER = 1e-9  # Of the kernel's variance, for rows that coincide and have almost no noise.
_TREE_DIMENSIONS = 24  # With more, a k-d tree is slower than comparing all rows.


# Static, like `Posterior`, to keep its float64.
@register("jaxuq.methods.LocalPosterior")
@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LocalPosterior:
    """One output's kernel, noise variance and training rows, and how many of them predict."""

    kernel: TwoScale
    noise: float
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    neighbors: int

    def moments(self, x: Array) -> Array:
        """The mean and the latent variance at rows [n, d], as [2, n]."""
        return precisely(self._moments, x, lambda: self._float32_suffices)

    @functools.cached_property
    def _float32_suffices(self) -> bool:
        return agrees_in_float32(self._moments, self.x, self.noise)

    @functools.cached_property
    def _points(self) -> np.ndarray:
        return np.asarray(self.kernel.embed(self.x))

    @functools.cached_property
    def _tree(self) -> spatial.KDTree:
        return spatial.KDTree(self._points)

    def _nearest(self, queries: Array, points: Array) -> Array:
        count = min(self.neighbors, len(self.y))
        if isinstance(queries, np.ndarray) and queries.shape[1] <= _TREE_DIMENSIONS:
            return self._tree.query(queries, count)[1].reshape(len(queries), count)
        distances = kernels.squared_distance(queries, points)
        if isinstance(distances, np.ndarray):
            return np.argpartition(distances, count - 1, axis=1)[:, :count]
        return jax.lax.top_k(-distances, count)[1]

    def _moments(self, x: Array) -> Array:
        xp, arrays = namespace(x), (self.kernel, self._points, self.y, self.weight)
        if xp is jnp:
            arrays = jax.tree.map(lambda leaf: jnp.asarray(leaf, x.dtype), arrays)
        kernel, points, y, weight = arrays
        queries, prior = kernel.embed(x), kernel.diagonal(x)
        nearest = self._nearest(queries, points)
        near, noise = points[nearest], self.noise / weight[nearest] + _JITTER * prior[:, None]
        identity = xp.eye(nearest.shape[1], dtype=x.dtype)[None]
        cross = kernel.between(near, queries[:, None])
        solved = solve(kernel.between(near, near) + noise[..., None] * identity, cross)
        latent = prior - (solved * cross).sum((1, 2))
        return xp.stack([(solved[..., 0] * y[nearest]).sum(1), xp.maximum(latent, 0)])


@register("jaxuq.methods.LocalGP")
@dataclasses.dataclass(frozen=True, repr=False)
class LocalGP(Method[Sequence[LocalPosterior]]):
    """`TwoScaleGP`'s kernel, conditioned on each row's neighbours (Datta et al. 2016).

    Attributes:
      neighbors: how many.
      steps: of the tuning.
      noise_factor: on the tuned noise variance. Near zero the GP interpolates, which suits a table
        in which some records recur with small changes.
      most_rows: how many training rows to keep.
    """

    neighbors: int = 32
    steps: int = 80
    noise_factor: float = 1.0
    most_rows: int = 50_000

    def __post_init__(self) -> None:
        check_positive("noise_factor", self.noise_factor)
        for name in ("neighbors", "steps", "most_rows"):
            check_count(name, getattr(self, name))

    def train(self, task: Task) -> Sequence[LocalPosterior]:
        return LocalGP.cross_fit(self, task.replace(folds=(), refit=True)).final_state()

    def cross_fit(self, task: Task) -> Fit[Sequence[LocalPosterior]]:
        """One tuning serves all folds, which differ in the rows that they may draw on."""
        if not task.refit:
            return super().cross_fit(task)
        tuned = [TwoScaleGP(steps=self.steps).tune(task, i) for i in range(task.y.shape[1])]

        def conditioned_on(rows: np.ndarray) -> list[LocalPosterior]:
            rows = rows[evenly_spaced(len(rows), self.most_rows)]
            x, weight = np.asarray(flat_rows(task.x[rows])), task.weight[rows]
            return [
                LocalPosterior(kernel, self.noise_factor * noise, x, y, weight, self.neighbors)
                for (kernel, noise), y in zip(tuned, task.y[rows].T, strict=True)
            ]

        held_out = [
            self.predict(conditioned_on(task.rows_without(fold.hidden)), task.x[fold.held])
            for fold in task.folds
        ]
        return Fit(conditioned_on(np.arange(len(task.y))), held_out)

    def predict(self, state: Sequence[LocalPosterior], x: Array) -> Predictive:
        searched = len(state[0].y) * (2 * state[0].x.shape[1] > _TREE_DIMENSIONS)
        return predict_outputs(state, x, max(searched // 8, 8 * self.neighbors**2))
