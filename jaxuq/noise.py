"""Cheap random numbers for the inside of a training step, spread out from a threefry key.

On a CPU, threefry for every dropout mask or PPO sample costs as much as the network does.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

_GOLDEN_RATIO = 0x9E3779B9  # 2³² / φ, whose multiples lie far apart.


def bits(key: jax.Array, shape: Sequence[int], stream: int = 0) -> jax.Array:
    """Uniform 32-bit words: a counter through two keyed rounds of MurmurHash3's finaliser."""
    first, second = jax.random.key_data(key)
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    offset = jnp.uint32(stream * _GOLDEN_RATIO % 2**32)
    return _mix(_mix(counter + first) ^ (second + offset))


def normal(key: jax.Array, shape: Sequence[int]) -> jax.Array:
    """Standard normal values, in float32."""
    uniform = ((bits(key, shape) >> 9).astype(jnp.float32) + 0.5) / 2**22 - 1
    # XLA's CPU backend ignores barriers, and would compute these anew in each consumer unless they
    # end in a costly operation; so this divides by √½ in a form that it cannot fold.
    return jax.lax.erf_inv(uniform) / (math.sqrt(0.5) + 0 * uniform)


def _mix(word: jax.Array) -> jax.Array:
    word = (word ^ (word >> 16)) * jnp.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * jnp.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
