"""Random numbers from a JAX key. For NumPy fields the host makes them, with no compiling."""

from types import ModuleType

import jax
import numpy as np

from jaxuq.arrays import Array

_LEAST_LEVEL = float(np.finfo(np.float32).eps)


def uniform(xp: ModuleType, key: jax.Array, shape: tuple[int, ...]) -> Array:
    """Between 0 and 1, and never either."""
    if xp is np:
        return _generator(key).uniform(1e-16, 1, shape)
    return jax.random.uniform(key, shape, minval=_LEAST_LEVEL)


def standard(
    xp: ModuleType, key: jax.Array, shape: tuple[int, ...], df: Array | None = None
) -> Array:
    """Gaussian, or Student-t with finite degrees of freedom."""
    if xp is np:
        return (
            _generator(key).normal(size=shape)
            if df is None
            else _generator(key).standard_t(df, shape)
        )
    return jax.random.normal(key, shape) if df is None else jax.random.t(key, df, shape)


def _generator(key: jax.Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
