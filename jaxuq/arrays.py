"""Helpers for code that is written once, and runs on NumPy or JAX arrays."""

import contextlib
import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = np.ndarray | jax.Array
Numeric: TypeAlias = Array | float
PyTree: TypeAlias = Any  # Nested containers of arrays, which no static type can describe.
T = TypeVar("T")

_BLOCK_ELEMENTS = 1 << 19
_ALIGNMENT = 64  # Bytes.
_SMALL_PRODUCT = 256  # Elements, below which a call to BLAS costs more than it saves.


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array or tracer, otherwise `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def floating(values: object) -> Array:
    """An array of at least float32."""
    array = namespace(values).asarray(values)
    return array if array.dtype in (np.float32, np.float64) else array.astype(float)


def as_rank(values: Numeric, rank: int) -> Array:
    """Adds leading axes, as broadcasting would; JAX's strict mode wants that spelled out."""
    array = namespace(values).asarray(values)
    return array[(None,) * (rank - array.ndim)]


def element_mask(where: object, shape: tuple[int, ...]) -> Array:
    """A mask of this shape, from None or from one of the same shape or of its leading axes."""
    xp = namespace(where)
    mask = xp.asarray(True if where is None else where)
    if mask.dtype != bool or mask.shape != shape[: mask.ndim]:
        raise ValueError(
            f"where must be booleans of the shape {shape}, or of its leading axes; got "
            f"{mask.dtype} of the shape {mask.shape}"
        )
    return xp.broadcast_to(mask[(..., *[None] * (len(shape) - mask.ndim))], shape)


@contextlib.contextmanager
def lenient_promotion() -> Iterator[None]:
    """For calls into optax, which is not written for JAX's strict modes."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def flat_rows(x: Array) -> Array:
    """Rows [n, ...] as floating-point vectors [n, d]; float64 on the host."""
    matrix = x.reshape(x.shape[0], int(np.prod(x.shape[1:])))
    return np.asarray(matrix, float) if isinstance(x, np.ndarray) else floating(matrix)


def matmul(a: Array, b: Array) -> Array:
    """a @ b in full precision, which accelerators do not give float32 unless asked."""
    if namespace(a, b) is not np:
        return jnp.matmul(a, b, precision="highest")
    if b.ndim != 2 or min(a.size, b.size) < _SMALL_PRODUCT:
        return a @ b
    from scipy.linalg import blas

    # NumPy has a BLAS of its own, whose threads would fight those of SciPy's factorisations.
    return blas.dgemm(1.0, b.T, a.T).T


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    """Rows in the 32-bit type that devices compute in, followed by zeros up to `size`.

    The result is aligned so that a CPU device uses it in place, and may be `rows` itself.
    """
    if rows.dtype == bool:
        return np.r_[rows, np.zeros((size - len(rows), *rows.shape[1:]), bool)]
    dtype, shape = np.int32 if rows.dtype.kind == "i" else np.float32, (size, *rows.shape[1:])
    if (rows.dtype, rows.shape) == (dtype, shape) and rows.ctypes.data % _ALIGNMENT == 0:
        return rows
    room = np.zeros(math.prod(shape) + _ALIGNMENT // 4, dtype)
    block = room[-room.ctypes.data % _ALIGNMENT // 4 :][: math.prod(shape)].reshape(shape)
    block[: len(rows)] = rows
    return block


def floor_power_of_two(number: int) -> int:
    """The largest power of two that does not exceed a positive number."""
    return 2 ** (number.bit_length() - 1)


def evenly_spaced(rows: int, most: int) -> np.ndarray:
    """Up to `most` row numbers, spread over all the rows."""
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(int)


def row_blocks(rows: int, width: int, elements: int = _BLOCK_ELEMENTS) -> list[slice]:
    """Stretches of rows whose temporaries, `width` values to a row, hold about `elements`."""
    step = max(16, elements // max(1, width))
    return [slice(start, start + step) for start in range(0, max(1, rows), step)]


def map_blocks(function: Callable[[slice], T], blocks: list[slice], rows: int) -> T:
    """Joins the host pytrees that `function` gives for each block, without holding them twice."""
    first = function(blocks[0])
    if len(blocks) == 1:
        return first
    joined = jax.tree.map(lambda leaf: np.empty((rows, *leaf.shape[1:]), leaf.dtype), first)
    for block in blocks:
        result = first if block is blocks[0] else function(block)
        for whole, part in zip(jax.tree.leaves(joined), jax.tree.leaves(result), strict=True):
            whole[block] = part
    return joined


def named_leaves(tree: PyTree) -> dict[str, PyTree]:
    """The leaves in their usual order, under paths such as "network/layer_0/kernel"."""
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in pairs}


def one_by_one(factor: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """A function of one matrix that, under vmap on a CPU, loops. It has no derivative.

    A batched LAPACK call waits on XLA's own thread pool, and several at once deadlock it.
    """
    looped = jax.custom_batching.custom_vmap(factor)

    @looped.def_vmap
    def _(size: int, batched: list[bool], matrices: jax.Array) -> tuple[jax.Array, bool]:
        return looped(matrices[0])[None] if size == 1 else jax.lax.map(looped, matrices), True

    return lambda matrix: jax.lax.platform_dependent(matrix, cpu=looped, default=factor)
