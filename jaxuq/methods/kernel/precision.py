"""A GP's float64 inside a float32 program, without a global JAX setting."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, as_rank, evenly_spaced, namespace
from jaxuq.execution import devices

RowWise = Callable[[Array], Array]  # From [n, d] to [..., n], for NumPy or JAX rows.

_PROBED_ROWS = 64
_TOLERANCE = 0.01  # Of the predictive std for a mean, and of the predictive variance for itself.
_DIFFERENCE_STEP = 1e-4  # In scaled inputs.


def precisely(
    function: RowWise, x: Array, float32_suffices: Callable[[], bool], forward_mode: bool = False
) -> Array:
    """`function(x)` in float64, or where the device has none, in float32 or else on the host.

    `forward_mode` is quicker where a row has more values than inputs.
    """
    if isinstance(x, np.ndarray) or (not devices.has_float64() and float32_suffices()):
        return function(x)
    return _in_float64(function, forward_mode, on_host=not devices.has_float64())(x)


def agrees_in_float32(moments: RowWise, points: np.ndarray, noise: float) -> bool:
    """Whether the device gives the host's mean and latent variance, at and between these rows."""
    rows = points[evenly_spaced(len(points), _PROBED_ROWS)]
    rows = np.r_[rows, (rows + np.roll(rows, 1, 0)) / 2].astype(np.float32)
    mean, latent = moments(rows.astype(float))
    with jax.core.eval_context():
        rough_mean, rough_latent = np.asarray(jax.jit(moments)(rows))
    total = latent + noise
    errors = [(rough_mean - mean) / np.sqrt(total), (rough_latent - latent) / total]
    return bool(np.abs(errors).max() < _TOLERANCE)


def _in_float64(function: RowWise, forward_mode: bool, on_host: bool) -> RowWise:
    """JAX may batch or differentiate once the float64 context has closed, so each has its own."""

    @jax.custom_batching.custom_vmap
    def run(x: jax.Array) -> jax.Array:
        if on_host:
            result = jax.ShapeDtypeStruct(jax.eval_shape(function, x).shape, x.dtype)
            return jax.pure_callback(
                lambda rows: function(np.asarray(rows, float)).astype(x.dtype), result, x
            )
        with devices.float64():
            return jnp.asarray(function(x.astype(np.float64)), x.dtype)

    @run.def_vmap
    def _(size: int, batched: list[bool], x: jax.Array) -> tuple[jax.Array, bool]:
        result = run(x.reshape(x.shape[0] * x.shape[1], x.shape[2]))
        return jnp.moveaxis(result.reshape(*result.shape[:-1], *x.shape[:2]), -2, 0), True

    widened: jax.custom_jvp[jax.Array] = jax.custom_jvp(lambda x: run(x))

    def slopes(x: Array) -> Array:
        """[..., d, n]."""
        if on_host:  # A callback may not call JAX, so it takes central differences.
            steps = _DIFFERENCE_STEP * np.eye(x.shape[1], dtype=x.dtype)[:, None]
            changes = [function(x + step) - function(x - step) for step in steps]
            return namespace(x).stack(changes, -2) / (2 * _DIFFERENCE_STEP)
        if forward_mode:
            shifted = jax.jacfwd(lambda step: function(x + step[None]))
            return jnp.swapaxes(shifted(jnp.zeros(x.shape[1], x.dtype)), -1, -2)
        return jnp.swapaxes(jax.jacrev(lambda rows: function(rows).sum(-1))(x), -1, -2)

    @widened.defjvp
    def _derivative(
        primals: tuple[jax.Array], tangents: tuple[jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        jacobian = _in_float64(slopes, forward_mode, on_host)(*primals)
        return widened(*primals), (jacobian * as_rank(tangents[0].T, jacobian.ndim)).sum(-2)

    return widened
