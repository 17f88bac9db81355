"""Cholesky factors of kernel matrices, in float64 on the host."""

import numpy as np
from scipy import linalg

from jaxuq import kernels
from jaxuq.arrays import Array, matmul, row_blocks
from jaxuq.errors import TooLargeError

MOST_ROWS = 30_000
_BYTES_PER_PAIR = 40  # The kernel matrix, its factor, and an eigendecomposition's workspace.


def check_size(rows: int, method: str) -> None:
    """Refuses an exact solve that cannot fit in memory."""
    import psutil

    limit = min(MOST_ROWS, int((psutil.virtual_memory().available / _BYTES_PER_PAIR) ** 0.5))
    if rows > limit:
        raise TooLargeError(
            f"{method} on {rows:,} rows needs about {_BYTES_PER_PAIR * rows**2 / 1e9:,.0f} GB, and "
            f"this machine has room for {limit:,} rows; use sparse_gp, whose memory is bounded"
        )


def gram(kernel: kernels.Kernel, x: np.ndarray) -> np.ndarray:
    """k(x, x), in blocks that stay in the processor's cache."""
    return np.concatenate([kernel(x[part], x) for part in row_blocks(len(x), 16 * len(x))])


def cholesky(matrix: np.ndarray, diagonal: np.ndarray | float) -> np.ndarray:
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


def whiten(root: Array, cross: Array) -> Array:
    """cross @ rootᵀ, for a lower triangular root."""
    if isinstance(cross, np.ndarray):
        return linalg.blas.dtrmm(1.0, root, cross.T, lower=True).T
    return matmul(cross, root.T)
