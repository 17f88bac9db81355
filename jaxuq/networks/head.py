"""A network and the linear head that a method puts on its features."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxuq.arrays import PyTree
from jaxuq.networks.base import Mode, Network
from jaxuq.networks.linen import drop
from jaxuq.packing import row_count


class Output(NamedTuple):
    """A forward pass: features [n, f], the head's values [n, width], and updated buffers."""

    features: jax.Array
    raw: jax.Array
    buffers: PyTree
    positions: tuple[int, ...] = ()  # Of a dense target; n is then rows × positions.


def initialize(
    network: Network, key: jax.Array, x: PyTree, width: int, position_axes: int = 0
) -> tuple[PyTree, PyTree]:
    """Start values `(params, buffers)`; the parameters are under "network" and "head"."""
    network_key, head_key = jax.random.split(key)
    params, buffers = network.init(network_key, x)
    features = jax.eval_shape(
        lambda: _flat(network.apply(params, buffers, x, "predict", key)[0], x, position_axes)[0]
    )
    head = network.init_head(head_key, features.shape[1], width)
    return {"network": params, "head": head}, buffers


def forward(
    network: Network,
    params: PyTree,
    buffers: PyTree,
    x: PyTree,
    mode: Mode,
    key: jax.Array,
    dropout: float = 0.0,
    position_axes: int = 0,
) -> Output:
    """Runs the network and its head on rows [n, ...].

    `dropout` is the rate applied to the features if the network has no dropout of its own. The
    features' first `position_axes` after the rows are positions, each of which gets the head.
    """
    features, updated = network.apply(params["network"], buffers, x, mode, key)
    features, positions = _flat(features, x, position_axes)
    if features.shape[1] != params["head"]["kernel"].shape[0]:
        raise ValueError(
            f"on these rows the network gives {features.shape[1]} features, not "
            f"{params['head']['kernel'].shape[0]}; to take other lengths it must pool over them"
        )
    if dropout and mode != "predict" and not network.has_dropout(params["network"], buffers, x):
        features = drop(features, dropout, mode, key)
    kernel, bias = params["head"]["kernel"], params["head"]["bias"]
    product = jnp.dot(features, kernel.astype(features.dtype), preferred_element_type=jnp.float32)
    return Output(features, product + bias.astype(jnp.float32)[None], updated, positions)


def _flat(features: object, x: PyTree, position_axes: int) -> tuple[jax.Array, tuple[int, ...]]:
    """[rows × positions, f], and the shape of the positions."""
    if not isinstance(features, jax.Array) or features.shape[:1] != (row_count(x),):
        shapes = jax.tree.map(jnp.shape, features)
        raise ValueError(
            f"the network must return one array with {row_count(x)} rows; got {shapes}"
        )
    if not jnp.issubdtype(features.dtype, jnp.floating):
        features = features.astype(jnp.float32)
    outer, inner = features.shape[: 1 + position_axes], features.shape[1 + position_axes :]
    return features.reshape(math.prod(outer), math.prod(inner)), outer[1:]
