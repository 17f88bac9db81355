"""What rows that came after training say about one output: a Bayesian linear regression.

The errors on those rows are regressed on the model's own loadings, which is Bayes' rule for a
linear model or a GP, and on local bumps, for errors larger than the model thought possible.
"""

import itertools

import numpy as np

from jaxuq import kernels
from jaxuq.arrays import Array, evenly_spaced, matmul, namespace
from jaxuq.records import record

_MOST_ANCHORS, _TUNING_ROWS = 256, 300
_LENGTHS = (0.15, 0.5, 1.5)  # Of the bumps, relative to the spread of the inputs.
_HEIGHTS = (0.5, 2.0, 8.0, 32.0)  # In predicted standard deviations.
_NOISE_FACTORS = (1.0, 4.0, 16.0)
_PRESENCE = 5  # One anchor within reach then gives the bumps their full height.
_SURPRISE = 3.0  # Nats by which bumps, or more noise, must beat the model's own account.


@record("jaxuq.Correction")
class Correction:
    """The posterior N(mean, (I − B diag(shrinkage) Bᵀ)²) of the weights of `design`'s columns.

    Attributes:
      anchors: the centres of the bumps, [anchors, inputs].
      length: their length scale.
      reach: beyond about this distance from the anchors they fade, and spare what was learned.
      whitening: makes them independent, and sets their height, [anchors, anchors].
      mean: [columns].
      basis: B, [columns, k].
      shrinkage: [k].
    """

    anchors: Array
    length: Array
    reach: Array
    whitening: Array
    mean: Array
    basis: Array
    shrinkage: Array

    @classmethod
    def fit(
        cls, x: np.ndarray, loadings: np.ndarray, errors: np.ndarray, noise: np.ndarray
    ) -> "Correction":
        """From rows [m, inputs], their loadings [m, r], errors [m] and noise variances [m]."""
        std, spread = np.sqrt(noise + (loadings**2).sum(1)), x.shape[1] ** 0.5
        some = evenly_spaced(len(x), _TUNING_ROWS)
        own = loadings[some] @ loadings[some].T

        def evidence(length: float, height: float, factor: float) -> float:
            bumps = _kernel(x[some], x[some], length * spread) * np.outer(std[some], std[some])
            root = np.linalg.cholesky(own + height**2 * bumps + np.diag(factor * noise[some]))
            whitened = np.linalg.solve(root, errors[some])
            penalty = _SURPRISE * ((height > 0) + (factor > 1))
            return -whitened @ whitened / 2 - np.log(np.diag(root)).sum() - penalty

        shapes = [(1.0, 0.0), *itertools.product(_LENGTHS, _HEIGHTS)]
        options = [(*shape, factor) for shape in shapes for factor in _NOISE_FACTORS]
        length, height, factor = max(options, key=lambda option: evidence(*option))
        anchors = x[evenly_spaced(len(x), _MOST_ANCHORS if height else 1)]
        gram = _kernel(anchors, anchors, length * spread) + 1e-4 * np.eye(len(anchors))
        whitening = height * np.linalg.inv(np.linalg.cholesky(gram)).T
        reach = _spacing(anchors) or length * spread
        bumps = _bumps(x, std, anchors, length * spread, reach) @ whitening
        scale = np.sqrt(factor * noise)
        design = np.c_[loadings, bumps] / scale[:, None]
        left, singular, right = np.linalg.svd(design, full_matrices=False)
        mean = right.T @ (singular / (1 + singular**2) * (left.T @ (errors / scale)))
        shrinkage = 1 - (1 + singular**2) ** -0.5
        return cls(
            anchors, np.array(length * spread), np.array(reach), whitening, mean, right.T, shrinkage
        )

    def __call__(self, x: Array, loadings: Array, std: Array) -> tuple[Array, Array]:
        """The change in the mean [n], and the new loadings, for rows with this total std [n]."""
        bumps = matmul(_bumps(x, std, self.anchors, self.length, self.reach), self.whitening)
        design = namespace(bumps).concatenate([loadings, bumps.astype(loadings.dtype)], 1)
        removed = matmul(matmul(design, self.basis) * self.shrinkage[None], self.basis.T)
        return matmul(design, self.mean), design - removed


def _spacing(anchors: np.ndarray) -> float:
    """The usual distance to the nearest other anchor; zero if there is none."""
    distances = np.asarray(kernels.squared_distance(anchors, anchors)) ** 0.5
    nearest = np.where(distances > 0, distances, np.inf).min(1)
    return float(np.nan_to_num(np.median(nearest), posinf=0))


def _bumps(
    x: Array, std: Array, anchors: Array, length: Array | float, reach: Array | float
) -> Array:
    xp = namespace(x)
    squared = kernels.squared_distance(x, xp.asarray(anchors, x.dtype))
    presence = xp.tanh(_PRESENCE * xp.exp(-squared / (2 * reach**2)).sum(1))
    return (std * presence)[:, None] * _kernel(x, anchors, length)


def _kernel(a: Array, b: Array, length: Array | float) -> Array:
    return kernels.Matern32()(a / length, namespace(a).asarray(b / length, a.dtype))
