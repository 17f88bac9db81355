"""Float64 inside a float32 program, without a global JAX setting."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, as_rank
from jaxuq.execution import devices


def in_float64(
    function: Callable[[jax.Array], Array], forward_mode: bool = False
) -> Callable[[jax.Array], jax.Array]:
    """Runs a row-wise function from [n, d] to [..., n] in float64, within a float32 program.

    JAX may batch or differentiate after the float64 context has closed, so both get their own.
    `forward_mode` is quicker where a row has more values than inputs.
    """

    @jax.custom_batching.custom_vmap
    def run(x: jax.Array) -> jax.Array:
        with devices.float64():
            return jnp.asarray(function(x.astype(np.float64)), x.dtype)

    @run.def_vmap
    def _(size: int, batched: list[bool], x: jax.Array) -> tuple[jax.Array, bool]:
        result = run(x.reshape(x.shape[0] * x.shape[1], x.shape[2]))
        return jnp.moveaxis(result.reshape(*result.shape[:-1], *x.shape[:2]), -2, 0), True

    widened: jax.custom_jvp[jax.Array] = jax.custom_jvp(lambda x: run(x))

    def slopes(x: jax.Array) -> jax.Array:
        if forward_mode:
            shifted = jax.jacfwd(lambda step: function(x + step[None]))
            return jnp.swapaxes(shifted(jnp.zeros(x.shape[1], x.dtype)), -1, -2)
        return jnp.swapaxes(jax.jacrev(lambda rows: function(rows).sum(-1))(x), -1, -2)

    @widened.defjvp
    def _derivative(
        primals: tuple[jax.Array], tangents: tuple[jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        jacobian = in_float64(slopes, forward_mode)(*primals)
        return widened(*primals), (jacobian * as_rank(tangents[0].T, jacobian.ndim)).sum(-2)

    return widened
