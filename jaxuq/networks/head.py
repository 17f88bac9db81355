"""A network and the linear head that a method puts on its features."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxuq.arrays import PyTree
from jaxuq.networks.base import Mode, Network
from jaxuq.networks.linen import drop


class Output(NamedTuple):
    """A forward pass: features [n, f], the head's values [n, width], and updated buffers."""

    features: jax.Array
    raw: jax.Array
    buffers: PyTree


def initialize(network: Network, key: jax.Array, x: jax.Array, width: int) -> tuple[PyTree, PyTree]:
    """Start values `(params, buffers)`; the parameters are under "network" and "head"."""
    network_key, head_key = jax.random.split(key)
    params, buffers = network.init(network_key, x)
    features = jax.eval_shape(
        lambda: _flat(network.apply(params, buffers, x, "predict", key)[0], x)
    )
    head = network.init_head(head_key, features.shape[1], width)
    return {"network": params, "head": head}, buffers


def forward(
    network: Network,
    params: PyTree,
    buffers: PyTree,
    x: jax.Array,
    mode: Mode,
    key: jax.Array,
    dropout: float = 0.0,
) -> Output:
    """Runs the network and its head on rows [n, ...].

    `dropout` is the rate applied to the features if the network has no dropout of its own.
    """
    features, updated = network.apply(params["network"], buffers, x, mode, key)
    features = _flat(features, x)
    if dropout and mode != "predict" and not network.has_dropout(params["network"], buffers, x):
        features = drop(features, dropout, mode, key)
    kernel, bias = params["head"]["kernel"], params["head"]["bias"]
    product = jnp.dot(features, kernel.astype(features.dtype), preferred_element_type=jnp.float32)
    return Output(features, product + bias.astype(jnp.float32)[None], updated)


def _flat(features: object, x: jax.Array) -> jax.Array:
    if not isinstance(features, jax.Array) or features.shape[:1] != x.shape[:1]:
        shapes = jax.tree.map(jnp.shape, features)
        raise ValueError(f"the network must return one array with {x.shape[0]} rows; got {shapes}")
    if not jnp.issubdtype(features.dtype, jnp.floating):
        features = features.astype(jnp.float32)
    return features.reshape(x.shape[0], math.prod(features.shape[1:]))
