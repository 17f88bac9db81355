"""Many small positive definite systems, solved in a traced prediction without LAPACK.

An exported program that calls LAPACK runs only where jaxlib has loaded it, and crashes elsewhere.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, matmul


def inverse_root(matrices: Array) -> Array:
    """L⁻¹ for each of the matrices LLᵀ [n, k, k], with L lower triangular."""
    if isinstance(matrices, np.ndarray):
        return np.linalg.inv(np.linalg.cholesky(matrices))
    size = matrices.shape[-1]
    numbers = jnp.arange(size, dtype=jnp.int32)[None, :, None]

    # Gaussian elimination turns [LLᵀ | I] into [Lᵀ | L⁻¹].
    def eliminate(rows: jax.Array, pivot: jax.Array) -> tuple[jax.Array, None]:
        row = jax.lax.dynamic_slice_in_dim(rows, pivot, 1, axis=1)
        column = jax.lax.dynamic_slice_in_dim(rows, pivot, 1, axis=2)
        root = jnp.sqrt(jax.lax.dynamic_slice_in_dim(row, pivot, 1, axis=2))
        row, column = row / root, jnp.where(numbers > pivot, column / root, 0)
        return jnp.where(numbers == pivot, row, rows - column * row), None

    identity = jnp.broadcast_to(jnp.eye(size, dtype=matrices.dtype), matrices.shape)
    rows = jnp.concatenate([matrices, identity], axis=2)
    return jax.lax.scan(eliminate, rows, numbers.ravel())[0][..., size:]


def solve(matrices: Array, right: Array) -> Array:
    """A⁻¹b for matrices [n, k, k] and right sides [n, k, m]."""
    if isinstance(matrices, np.ndarray):
        return np.linalg.solve(matrices, right)
    inverse = inverse_root(jax.lax.stop_gradient(matrices))
    return jax.lax.custom_linear_solve(
        lambda x: matmul(matrices, x),
        right,
        lambda _, b: matmul(jnp.swapaxes(inverse, 1, 2), matmul(inverse, b)),
        symmetric=True,
    )
