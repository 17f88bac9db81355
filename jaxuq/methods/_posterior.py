"""The linear algebra that gp, sparse_gp and kernel_ridge share, in float64 on the host."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from jaxuq import kernels
from jaxuq.execution import devices
from jaxuq.methods.base import Method, blocks, flat, in_blocks, with_noise
from jaxuq.predictive import Predictive

MOST_ROWS = 30_000
_THREADED_ROWS = 1_000
_BYTES_PER_PAIR = 40  # The kernel matrix, its factor, and an eigendecomposition's workspace.


class Posterior(NamedTuple):
    """One output's fit: mean k(x, points) α, and latent variance k(x, x) − |root k(points, x)|².

    `root` is lower triangular, or None where only the mean is wanted. `y` and `weight` are
    kept where the points are the training rows.
    """

    kernel: kernels.Kernel
    noise: Any
    points: Any
    alpha: Any
    root: Any
    log_marginal_likelihood: Any
    y: Any = None
    weight: Any = None

    def moments(self, x: Any) -> tuple[Any, Any]:
        """The mean and the latent variance at rows [n, d], each [n]."""
        cross = self.kernel(x, self.points)
        mean = kernels.product(cross, self.alpha)
        if self.root is None:
            return mean, 0 * mean
        latent = self.kernel.diagonal(x) - (whiten(self.root, cross) ** 2).sum(1)
        return mean, latent * (latent > 0)

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """The joint covariance of the latent function at rows [n, d], [n, n]."""
        whitened = whiten(self.root, self.kernel(x, self.points))
        return self.kernel(x) - whitened @ whitened.T


def whiten(root: Any, cross: Any) -> Any:
    """cross @ rootᵀ, for a lower triangular root."""
    if isinstance(cross, np.ndarray):
        return linalg.blas.dtrmm(1.0, root, cross.T, lower=True).T
    return kernels.product(cross, root.T)


@dataclasses.dataclass(frozen=True, repr=False)
class KernelMethod(Method):
    """A method whose state holds one `Posterior` for each output."""

    kernel: kernels.Kernel | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, kernels.Kernel | None):
            raise TypeError(f"kernel must come from jaxuq.kernels; got {self.kernel!r}")

    def wants_blas_threads(self, rows: int) -> bool:
        return rows > _THREADED_ROWS

    def wants_scaled_inputs(self) -> bool:
        parts = jax.tree.leaves(self.kernel, is_leaf=lambda k: isinstance(k, kernels.Periodic))
        return not any(getattr(part, "period", None) is not None for part in parts)

    def predict(self, state: Sequence[Posterior], x: Any) -> Predictive:
        if isinstance(x, np.ndarray):
            return in_blocks(lambda rows: predict(state, flat(rows)), x, len(state[0].points))
        return _joined(state, [_traced_moments(each, flat(x)) for each in state])


def predict(state: Sequence[Posterior], x: np.ndarray) -> Predictive:
    """The prediction [n, outputs] for host rows [n, d]."""
    return _joined(state, [each.moments(x) for each in state])


def _joined(state: Sequence[Posterior], moments: list[Any]) -> Predictive:
    pairs = zip(state, moments, strict=True)
    outputs = [
        with_noise(mean, latent, float(each.noise))[:, None] for each, (mean, latent) in pairs
    ]
    return Predictive.concatenate(outputs, axis=1)


def _traced_moments(posterior: Posterior, x: jax.Array) -> jax.Array:
    """The mean and latent variance [2, n], computed in float64 where the device has it."""

    def moments(rows: jax.Array) -> jax.Array:
        cast = jax.tree.map(lambda leaf: jnp.asarray(leaf, rows.dtype), posterior)
        return jnp.stack(cast.moments(rows))

    return _in_float64(moments)(x) if devices.has_float64() else moments(x)


def _in_float64(function: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """Runs a row-wise function from [n, d] to [..., n] in float64, within a float32 program.

    JAX may batch or differentiate after the float64 context has closed, so both get their own.
    """

    @jax.custom_batching.custom_vmap
    def run(x: jax.Array) -> jax.Array:
        with devices.float64():
            return function(x.astype(np.float64)).astype(x.dtype)

    @run.def_vmap
    def _(size: int, batched: Any, x: jax.Array) -> tuple[jax.Array, bool]:
        found = run(x.reshape(-1, x.shape[-1]))
        return jnp.moveaxis(found.reshape(*found.shape[:-1], *x.shape[:2]), -2, 0), True

    widened: Any = jax.custom_jvp(lambda x: run(x))

    def slopes(x: jax.Array) -> jax.Array:
        return jnp.swapaxes(jax.jacrev(lambda rows: function(rows).sum(-1))(x), -1, -2)

    @widened.defjvp
    def _derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        return widened(*primals), (_in_float64(slopes)(*primals) * tangents[0].T).sum(-2)

    return widened


def check_size(rows: int, method: str) -> None:
    """Refuses an exact solve that cannot fit in memory."""
    import psutil

    limit = min(MOST_ROWS, int((psutil.virtual_memory().available / _BYTES_PER_PAIR) ** 0.5))
    if rows > limit:
        raise ValueError(
            f"{method} on {rows:,} rows needs about {_BYTES_PER_PAIR * rows**2 / 1e9:,.0f} GB, and "
            f"this machine has room for {limit:,} rows; use sparse_gp, whose memory is bounded"
        )


def gram(kernel: kernels.Kernel, x: np.ndarray) -> np.ndarray:
    """k(x, x), in blocks that stay in the processor's cache."""
    return np.concatenate([kernel(x[part], x) for part in blocks(len(x), 16 * len(x))])


def cholesky(matrix: np.ndarray, diagonal: Any) -> np.ndarray:
    """The lower factor of matrix + diag(diagonal), with the least jitter that makes one exist.

    Only the matrix's upper triangle is read.
    """
    size = np.trace(matrix) / len(matrix)
    for jitter in (0, *np.logspace(-12, -2, 11)):
        work = np.array(matrix.T, order="F")
        work[np.diag_indices(len(work))] += diagonal + jitter * size
        factor, failed = linalg.lapack.dpotrf(work, lower=True, overwrite_a=True)
        # A pivot at the level of rounding passes LAPACK's test, and spoils the solution.
        if not failed and np.diag(factor).min() ** 2 > 1e-13 * size:
            return factor
    raise np.linalg.LinAlgError(
        "the kernel matrix is not positive definite at these hyperparameters"
    )


def solve(factor: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """α = K⁻¹y, and log N(y; 0, K) = −½ yᵀα − Σ log Lᵢᵢ − (n/2) log 2π."""
    alpha = linalg.lapack.dpotrs(factor, y, lower=True)[0]
    return alpha, -(y @ alpha + len(y) * np.log(2 * np.pi)) / 2 - np.log(np.diag(factor)).sum()


def invert(factor: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangular factor, in its place."""
    return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


def exact(kernel: Any, noise: float, x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Posterior:
    """Conditions on all rows; a row's noise variance is `noise` over its weight."""
    factor = cholesky(gram(kernel, x), noise / weight)
    alpha, likelihood = solve(factor, y)
    return Posterior(kernel, noise, x, alpha, invert(factor), likelihood, y, weight)


def left_out(posterior: Posterior, rows: np.ndarray, together: bool = True) -> Predictive:
    """An exact posterior's prediction [len(rows), 1] of rows, had it not seen them.

    With P = K⁻¹ on those rows, the error is P⁻¹α and its covariance P⁻¹. Unless `together`, each
    is left out alone.
    """
    columns = posterior.root[:, rows]
    if together:
        covariance = np.linalg.inv(columns.T @ columns)
        variance, error = np.diag(covariance), covariance @ posterior.alpha[rows]
    else:
        variance = 1 / np.einsum("ij,ij->j", columns, columns)
        error = variance * posterior.alpha[rows]
    latent = np.maximum(variance - posterior.noise / posterior.weight[rows], 0)
    return with_noise(posterior.y[rows] - error, latent, posterior.noise)[:, None]


def by_fold(outputs: Sequence[Sequence[Predictive]]) -> list[Predictive]:
    """Joins each output's predictions [n, 1] for each fold."""
    return [Predictive.concatenate(parts, axis=1) for parts in zip(*outputs, strict=True)]
