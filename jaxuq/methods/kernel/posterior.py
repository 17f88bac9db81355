"""The state and the prediction that gp, sparse_gp and kernel_ridge share."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import kernels
from jaxuq.arrays import Array, flat_rows, matmul, namespace
from jaxuq.data.folds import Fold
from jaxuq.distributions import Predictive
from jaxuq.distributions.location_scale import latent_gaussian
from jaxuq.execution import blas
from jaxuq.methods.base import Details, Method, predict_in_blocks
from jaxuq.methods.kernel import linalg
from jaxuq.methods.kernel.precision import agrees_in_float32, precisely
from jaxuq.registry import register

_THREADED_ROWS = 1_000
_WIDEST_BLOCK = 8_000  # Blocks of fewer rows would read a large root too often.
# This many anchors fill a box that is this much wider than the rows', and as many lie near rows.
_ANCHORS, _OUTER_ANCHORS, _NEAR_ANCHORS = 192, 1.3, 0.2


# Static, because as arguments of a jitted function its arrays would be cut to float32.
@register("jaxuq.methods.KernelPosterior")
@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """One output's fit: mean k(x, points) α, and latent variance k(x, x) − |root k(points, x)|².

    `root` is lower triangular, or None where only the mean is wanted. `y` and `weight` are
    kept where the points are the training rows. With `rebuilds_root` they stand in for the root,
    whose n × n numbers would be most of a file.
    """

    kernel: kernels.Kernel
    noise: float
    points: np.ndarray
    alpha: np.ndarray
    root: np.ndarray | None
    log_marginal_likelihood: float
    y: np.ndarray | None = None
    weight: np.ndarray | None = None
    rebuilds_root: bool = False

    @classmethod
    def exact(
        cls, kernel: kernels.Kernel, noise: float, x: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> "Posterior":
        """Conditions on all rows; a row's noise variance is `noise` over its weight."""
        factor = linalg.cholesky(linalg.gram(kernel, x), noise / weight)
        alpha, likelihood = linalg.solve(factor, y)
        posterior = cls(kernel, noise, x, alpha, None, likelihood, y, weight, rebuilds_root=True)
        vars(posterior)["whitener"] = linalg.invert(factor)
        return posterior

    @functools.cached_property
    def whitener(self) -> np.ndarray | None:
        """The root, as stored or as rebuilt."""
        if not self.rebuilds_root or self.y is None or self.weight is None:
            return self.root
        with contextlib.nullcontext() if len(self.y) > _THREADED_ROWS else blas.one_thread():
            return self.exact(self.kernel, self.noise, self.points, self.y, self.weight).whitener

    @functools.cached_property
    def _float32_suffices(self) -> bool:
        return agrees_in_float32(self._moments, self.points, self.noise)

    def moments(self, x: Array) -> Array:
        """The mean and the latent variance at rows [n, d], as [2, n]."""
        return precisely(self._moments, x, lambda: self._float32_suffices)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """The joint covariance of the latent function at rows [n, d], [n, n]."""
        assert self.whitener is not None
        whitened = linalg.whiten(self.whitener, self.kernel(x, self.points))
        return np.asarray(self.kernel(x) - whitened @ whitened.T)

    def loadings(self, x: Array) -> Array:
        """[n, anchors]: the function's part that is fixed by its values at some anchor points."""

        def transposed(x: Array) -> Array:
            xp, arrays = namespace(x), (self.kernel, *self._anchored)
            kernel, points, weights = jax.tree.map(lambda leaf: xp.asarray(leaf, x.dtype), arrays)
            return matmul(kernel(x, points), weights).T

        return precisely(transposed, x, lambda: self._float32_suffices, forward_mode=True).T

    @functools.cached_property
    def _anchored(self) -> tuple[np.ndarray, np.ndarray]:
        """Points, and the weights on their kernels that give cov(x, anchors) cov(anchors)^−½."""
        assert self.whitener is not None
        # NumPy keeps this stream fixed, so a saved update finds the same anchors.
        random, centre = np.random.RandomState(0), self.points.mean(0)
        chosen = random.randint(len(self.points), size=(_ANCHORS, self.points.shape[1]))
        shuffled = centre + _OUTER_ANCHORS * (np.take_along_axis(self.points, chosen, 0) - centre)
        near = self.points[chosen[:, 0]]
        anchors = np.r_[near + _NEAR_ANCHORS * (np.roll(shuffled, 1, 0) - near), shuffled]
        eigenvalues, basis = np.linalg.eigh(self.covariance(anchors))
        # The symmetric root, since an eigenvector's sign may differ between machines.
        whitening = basis * (np.abs(eigenvalues) + 1e-6 * eigenvalues[-1] + 1e-30) ** -0.5 @ basis.T
        explained = (
            self.whitener.T @ linalg.whiten(self.whitener, self.kernel(anchors, self.points)).T
        )
        return np.r_[anchors, self.points], np.r_[whitening, -explained @ whitening]

    def left_out(self, fold: Fold | None = None) -> Predictive:
        """An exact fit's prediction [held, 1] of a fold, had it not seen the hidden rows.

        With P = K⁻¹ on those rows, the error is P⁻¹α and its covariance P⁻¹. Without a fold, each
        row is left out alone.
        """
        assert self.whitener is not None and self.y is not None and self.weight is not None
        if fold is None:
            rows = np.arange(len(self.y))
            variance = 1 / np.einsum("ij,ij->j", self.whitener, self.whitener)
            error = variance * self.alpha
        else:
            rows, hidden = fold.held, np.sort(fold.hidden)
            columns, held = self.whitener[:, hidden], np.searchsorted(hidden, fold.held)
            covariance = np.linalg.inv(columns.T @ columns)
            variance, error = np.diag(covariance)[held], covariance[held] @ self.alpha[hidden]
        latent = np.maximum(variance - self.noise / self.weight[rows], 0)
        return latent_gaussian((self.y[rows] - error)[:, None], latent[:, None], self.noise)

    def _moments(self, x: Array) -> Array:
        xp, arrays = namespace(x), (self.kernel, self.points, self.alpha, self.whitener)
        if xp is jnp:
            arrays = jax.tree.map(lambda leaf: jnp.asarray(leaf, x.dtype), arrays)
        kernel, points, alpha, root = arrays
        cross = kernel(x, points)
        mean = matmul(cross, alpha)
        if root is None:
            return xp.stack([mean, 0 * mean])
        latent = kernel.diagonal(x) - (linalg.whiten(root, cross) ** 2).sum(1)
        return xp.stack([mean, xp.where(latent > 0, latent, 0)])


Posteriors = Sequence[Posterior]


@dataclasses.dataclass(frozen=True, repr=False)
class KernelMethod(Method[Posteriors]):
    """A method whose state holds one `Posterior` for each output."""

    kernel: kernels.Kernel | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, kernels.Kernel | None):
            raise TypeError(f"kernel must be a jaxuq.kernels.Kernel; got {self.kernel!r}")

    def wants_blas_threads(self, rows: int) -> bool:
        return rows > _THREADED_ROWS

    def wants_scaled_inputs(self) -> bool:
        parts = jax.tree.leaves(self.kernel, is_leaf=lambda k: isinstance(k, kernels.Periodic))
        return not any(getattr(part, "period", None) is not None for part in parts)

    def predict(self, state: Posteriors, x: Array) -> Predictive:
        return predict_outputs(state, x, min(4 * len(state[0].points), _WIDEST_BLOCK))

    def loadings(self, state: Posteriors, x: Array) -> Array:
        if state[0].whitener is None:
            return super().loadings(state, x)
        return namespace(x).stack([output.loadings(flat_rows(x)) for output in state], axis=1)


class HasMoments(Protocol):
    """One output's fit, of any kernel method."""

    @property
    def noise(self) -> float:
        """The noise variance."""

    def moments(self, x: Array) -> Array:
        """The mean and the latent variance at rows [n, d], as [2, n]."""


def predict_outputs(outputs: Sequence[HasMoments], x: Array, width: int) -> Predictive:
    """The prediction [n, outputs]; a row's temporaries hold about `width` numbers."""

    def predict_rows(rows: Array) -> Predictive:
        moments = [output.moments(flat_rows(rows)) for output in outputs]
        mean, latent = namespace(rows).stack(moments, axis=-1)
        return latent_gaussian(mean, latent, np.array([output.noise for output in outputs]))

    return predict_in_blocks(predict_rows, x, width)


def by_fold(outputs: Sequence[Sequence[Predictive]]) -> list[Predictive]:
    """Joins each output's predictions [n, 1] for each fold."""
    return [Predictive.concatenate(parts, axis=1) for parts in zip(*outputs, strict=True)]


def by_output(details: Sequence[Details]) -> Details:
    """Each output's details: plain for one output, in lists for several."""
    if len(details) == 1:
        return details[0]
    return {name: [output[name] for output in details] for name in details[0]}
