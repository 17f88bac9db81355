"""Fits a kernel's hyperparameters and the noise by maximising the marginal likelihood."""

import itertools
import math
from collections.abc import Callable

import jax
import numpy as np
from scipy.linalg import blas, lapack

from jaxuq import kernels
from jaxuq.arrays import Array
from jaxuq.execution import devices
from jaxuq.execution.contexts import Contexts
from jaxuq.methods.kernel import linalg

_REACHES = (1.0, 0.25, 0.05)  # Starting length scales, relative to the spread of the inputs.
_SCOUTING_ROWS = 300
_HOPELESS = 1e3
_LARGEST_TILE = 192
_RATE, _MOMENTUM, _SQUARE_MOMENTUM = 0.15, 0.8, 0.95
_VARIANCE_RATE = 2.5  # Variances must travel further than length scales.


def maximize(
    kernel: kernels.Kernel,
    noise: kernels.Hyperparameter | float | None,
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    pooling: float,
    check_interrupt: Callable[[], None],
) -> tuple[kernels.Kernel, float]:
    """The fitted kernel and noise variance for inputs [n, d] and one output [n].

    `noise` is None to learn it, a number to fix it, or a `Hyperparameter`. `pooling` is the
    precision of a prior that draws the logs of each vector of length scales to their mean.
    """
    variance = _signal_variance(y, weight)
    if noise is None:
        noise = _free_noise(variance)
    elif not isinstance(noise, kernels.Hyperparameter):
        noise = kernels.Hyperparameter(np.asarray(noise, float), None)
    starts = list(dict.fromkeys(kernel.starting_from(x, variance, reach) for reach in _REACHES))
    if len(starts) > 1:
        starts = [_scout(starts, float(noise.value), x, y, weight)]
    problem = _Problem(starts[0], noise, x, y, weight, pooling)
    if not len(problem.bounds):
        return problem.decode(np.zeros(0))
    from scipy import optimize  # Slow to import, and prediction does without it.

    with devices.most_precise():
        result = optimize.minimize(
            problem.loss,
            problem.start,
            jac=True,
            bounds=problem.bounds,
            options={"maxiter": 100, "maxcor": 30, "ftol": 2e-6},
            callback=lambda _: check_interrupt(),
        )
    return problem.decode(result.x)


def maximize_in_batches(
    kernel: kernels.Kernel,
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    pooling: float,
    next_batch: Callable[[kernels.Kernel], np.ndarray],
    steps: int,
) -> tuple[kernels.Kernel, float]:
    """Like `maximize`, by Adam on the rows that `next_batch` picks for the current kernel.

    The likelihood of any rows that are picked by their inputs alone estimates the same kernel.
    """
    variance = _signal_variance(y, weight)
    kernel, noise = kernel.starting_from(x, variance), _free_noise(variance)
    whole = _Problem(kernel, noise, x[:1], y[:1], weight[:1], pooling)
    logs, (first, second) = whole.start, np.zeros((2, len(whole.start)))
    rates = _RATE * np.where(whole.is_scalar, _VARIANCE_RATE, 1)
    for step in range(steps):
        rows = next_batch(whole.decode(logs)[0])
        share = len(rows) / len(y)
        batch = _Problem(kernel, noise, x[rows], y[rows], weight[rows], share * pooling)
        with devices.most_precise():
            gradient = batch.loss(logs)[1]
        # In NumPy, since optax would compile a program for each number of inputs.
        first += (1 - _MOMENTUM) * (gradient - first)
        second += max(1 - _SQUARE_MOMENTUM, 1 / (step + 1)) * (gradient**2 - second)
        update = rates * min(1, 2 * (1 - step / steps)) * first / (np.sqrt(second) + 1e-9)
        logs = np.clip(logs - update, *np.transpose(whole.bounds))
    return whole.decode(logs)


def _signal_variance(y: np.ndarray, weight: np.ndarray) -> float:
    return max(float(np.average(y * y, weights=weight)), 1e-12)


def _free_noise(variance: float) -> kernels.Hyperparameter:
    return kernels.bounded(variance / 10, variance * 1e-8, variance * 10)


def _scout(
    starts: list[kernels.Kernel], noise: float, x: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> kernels.Kernel:
    """The start that explains a sample best: from too long a scale, wiggles pass for noise."""
    rows = np.random.default_rng(0).permutation(len(y))[:_SCOUTING_ROWS]

    def likelihood(kernel: kernels.Kernel) -> float:
        factor = linalg.cholesky(linalg.gram(kernel, x[rows]), noise / weight[rows])
        return linalg.solve(factor, y[rows])[1]

    best = max(starts, key=likelihood)
    # On noisy targets a short scale wins merely by acting as noise, which shows as no gain.
    plain = -len(rows) * (1 + np.log(2 * np.pi * max(np.mean(y[rows] ** 2), 1e-12))) / 2
    return best if likelihood(best) > plain else starts[0]


class _Problem:
    """The negative log marginal likelihood, as a function of the free values' logarithms."""

    def __init__(
        self,
        kernel: kernels.Kernel,
        noise: kernels.Hyperparameter,
        x: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        pooling: float,
    ) -> None:
        self._tiles, self._y, self._weight, self._pooling = _Tiles(x), y, weight, pooling
        self._all, self._tree = jax.tree.flatten(
            (kernel, noise), is_leaf=lambda node: isinstance(node, kernels.Hyperparameter)
        )
        self._free = [i for i, each in enumerate(self._all) if each.bounds]
        free = [self._all[i] for i in self._free]
        self._cuts = np.cumsum([each.value.size for each in free], dtype=int)[:-1]
        self.start = np.log(np.concatenate([[], *(np.ravel(each.value) for each in free)]))
        sizes = np.array([each.value.size for each in free], int)
        self.bounds = np.log([each.bounds or () for each in free]).repeat(sizes, axis=0)
        self.is_scalar = (sizes == 1).repeat(sizes)

    def decode(self, logs: np.ndarray) -> tuple[kernels.Kernel, float]:
        values = list(self._all)
        for i, part in zip(self._free, np.split(np.exp(logs), self._cuts), strict=False):
            values[i] = kernels.Hyperparameter(
                part.reshape(values[i].value.shape), values[i].bounds
            )
        kernel, noise = jax.tree.unflatten(self._tree, values)
        return kernel, float(noise.value)

    def loss(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        """With the gradient ½ tr((K⁻¹ − ααᵀ) ∂K), far cheaper than one through the Cholesky."""
        kernel, noise = self.decode(logs)
        try:
            factor = linalg.cholesky(self._tiles.matrix(kernel), noise / self._weight)
        except np.linalg.LinAlgError:  # A wild trial step, from which the line search backs off.
            return _HOPELESS, np.zeros_like(logs)
        alpha, likelihood = linalg.solve(factor, self._y)
        inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        # One triangle counts for both, as K is symmetric; so the diagonal counts a half.
        slope = blas.dsyr(-1.0, alpha, a=inverse, lower=True, overwrite_a=True).T
        slope[np.diag_indices(len(slope))] /= 2
        slopes = [*self._tiles.pull_back(kernel, slope), np.diag(slope) @ (1 / self._weight)]
        gradient = np.concatenate([np.ravel(slopes[i]) for i in self._free]) * np.exp(logs)
        apart = np.concatenate([part - part.mean() for part in np.split(logs, self._cuts)])
        # Near one for each row, the first step of L-BFGS is short and its tolerance is steady.
        total = self._pooling * (apart @ apart) / 2 - likelihood
        return total / len(alpha), (gradient + self._pooling * apart) / len(alpha)


class _Tiles:
    """The kernel matrix's upper triangle, in squares whose temporaries stay in the cache."""

    def __init__(self, x: np.ndarray) -> None:
        self._rows, count = len(x), math.ceil(len(x) / _LARGEST_TILE)
        self._size = size = 32 * math.ceil(len(x) / count / 32)
        spans = [slice(start, start + size) for start in range(0, len(x), size)]
        blocks = [(span, np.resize(x[span], (size, x.shape[1]))) for span in spans]
        self._pairs = list(itertools.combinations_with_replacement(blocks, 2))
        self._matrix = np.zeros((len(spans) * size,) * 2)

    def matrix(self, kernel: kernels.Kernel) -> np.ndarray:
        # Only a TPU without JAX's CPU lacks float64; its gradient is then in float32.
        compute = _matrix if Contexts.current().enable_x64 else type(kernel).__call__
        for (rows, a), (columns, b) in self._pairs:
            self._matrix[rows, columns] = compute(kernel, a, b)
        return self._matrix[: self._rows, : self._rows]

    def pull_back(self, kernel: kernels.Kernel, slope: np.ndarray) -> list[np.ndarray]:
        """The gradient of Σ slope × K in each hyperparameter."""
        tiles = []
        for (rows, a), (columns, b) in self._pairs:
            part, tile = slope[rows, columns], np.zeros((self._size, self._size))
            tile[: len(part), : len(part.T)] = part
            tiles.append(jax.tree.leaves(_pull_back(kernel, a, b, tile)))
        return [np.sum(list(map(np.asarray, parts)), axis=0) for parts in zip(*tiles, strict=True)]


@jax.jit
def _matrix(kernel: kernels.Kernel, a: jax.Array, b: jax.Array) -> Array:
    return kernel(a, b)


@jax.jit
def _pull_back(
    kernel: kernels.Kernel, a: jax.Array, b: jax.Array, slope: jax.Array
) -> kernels.Kernel:
    return jax.vjp(lambda kernel: kernel(a, b), kernel)[1](slope)[0]
