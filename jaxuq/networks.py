"""Networks, and the one place that calls Flax.

A network maps a batch of inputs to features. Each method adds its own linear head, so any Flax
Linen module serves any neural method.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxuq import _noise
from jaxuq.errors import check_choice, check_count, check_positive

Mode = Literal["train", "predict", "sample"]
# An MLP with one of these is saved whole; with another, it counts as the user's own module.
ACTIVATIONS = {
    name: getattr(jax.nn, name)
    for name in ("relu", "silu", "tanh", "gelu", "elu", "selu", "sigmoid", "softplus", "leaky_relu")
}
_WAVES, _EMBEDDING = 8, 4  # For each input: periodic features, and the size they are mixed to.


class MLP(nn.Module):
    """Dense layers, each followed by the activation: [n, ...] to [n, hidden[-1]].

    Attributes:
      hidden: the width of each layer.
      activation: an element-wise function.
      initializer: "uniform" draws weights and biases on ±1/√fan_in, as PyTorch does; "xavier"
        draws weights on ±√(6 / (fan_in + fan_out)) and sets biases to zero.
      dropout: the rate of dropout between hidden layers.
      periodic: above zero, each input is joined by a learned periodic embedding (Gorishniy et al.
        2022, arXiv:2203.05556) whose frequencies start with this standard deviation.
      soft_clip: above zero, inputs pass through c · asinh(x / c), which tames outliers.
    """

    hidden: Sequence[int] = (64, 64, 64)
    activation: Callable[[jax.Array], jax.Array] = jax.nn.relu
    initializer: str = "uniform"
    dropout: float = 0.0
    periodic: float = 0.0
    soft_clip: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, Sequence):
            raise TypeError(f"hidden must list layer widths, such as (64, 64); got {self.hidden!r}")
        self.hidden = tuple(self.hidden)
        for width in self.hidden:
            check_count("a hidden layer's width", width)
        if not callable(self.activation):
            raise TypeError(f"activation must be a function, not {self.activation!r}")
        check_choice("initializer", self.initializer, ("uniform", "xavier"))
        for name in ("dropout", "periodic", "soft_clip"):
            check_positive(name, getattr(self, name), or_zero=True)
        super().__post_init__()

    def __reduce__(self) -> Any:
        # JAX's jitted activations cannot be pickled, so they go by name.
        activation = activation_name(self.activation) or self.activation
        rest = (self.initializer, self.dropout, self.periodic, self.soft_clip)
        return _unpickle, (self.hidden, activation, *rest)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1) * 1.0
        if self.soft_clip:
            x = self.soft_clip * jnp.arcsinh(x / self.soft_clip)
        if self.periodic:
            x = jnp.concatenate([x, self._embed(x)], axis=1)
        for depth, width in enumerate(self.hidden):
            if depth and self.dropout:
                x = nn.Dropout(self.dropout, deterministic=True)(x)
            layer = self.param(f"layer_{depth}", _layer, x.shape[1], width, self.initializer)
            x = self.activation(x @ layer["kernel"] + layer["bias"])
        return x

    def _embed(self, x: jax.Array) -> jax.Array:
        def start(key: jax.Array) -> jax.Array:
            draws = jax.random.uniform(key, (x.shape[1], 2 + _EMBEDDING, _WAVES), jnp.float32, -1)
            ranges = [3**0.5 * self.periodic, 0.5] + [_WAVES**-0.5] * _EMBEDDING
            return draws * jnp.array(ranges, jnp.float32)[:, None]

        table = self.param("embedding", start)
        turns = x.T[:, None, :] * table[:, 0, :, None] + table[:, 1, :, None]
        # Two parabolas stand in for a sine, which costs several times more on a CPU.
        turns = turns - jnp.round(turns)
        waves = 8 * turns * (1 - 2 * jnp.abs(turns))
        return (table[:, 2:] @ waves).reshape(-1, len(x)).T


class Output(NamedTuple):
    """A forward pass: features [n, f], the head's values [n, width], and updated buffers."""

    features: jax.Array
    raw: jax.Array
    buffers: Any


def activation_name(function: Any) -> str | None:
    """Its name in `ACTIVATIONS`, if it is one of them."""
    return next((name for name, known in ACTIVATIONS.items() if known is function), None)


def check_network(network: Any) -> None:
    """Raises a TypeError unless `network` is a hashable Flax Linen module."""
    if not isinstance(network, nn.Module):
        raise TypeError(f"network must be a flax.linen.Module, such as MLP(); got {network!r}")
    try:
        hash(network)
    except TypeError:
        raise TypeError("the network's fields must be hashable: use tuples, not lists") from None


def initialize(network: nn.Module, key: jax.Array, x: jax.Array, width: int) -> tuple[Any, Any]:
    """Start values `(params, buffers)` of the network and of a linear head of this width."""
    network_key, head_key = jax.random.split(key)
    with nn.intercept_methods(_Dropout("predict", key).intercept):
        features, variables = network.init_with_output(network_key, x, **_flags(network, False))
    buffers = dict(variables)
    initializer = network.initializer if isinstance(network, MLP) else "uniform"
    head = _layer(head_key, _flat(features, x).shape[1], width, initializer)
    return {"network": buffers.pop("params", {}), "head": head}, buffers


def forward(
    network: nn.Module,
    params: Any,
    buffers: Any,
    x: jax.Array,
    mode: Mode = "predict",
    key: Any = None,
    dropout: float = 0.0,
) -> Output:
    """Runs the network and its head.

    Args:
      network: the module.
      params: from `initialize`.
      buffers: its other collections, such as batch statistics.
      x: [n, ...].
      mode: "train" gives each row its own dropout mask and updates buffers; "sample" shares
        one mask among rows, so that no row depends on its neighbours; "predict" drops nothing.
      key: for dropout.
      dropout: the rate applied to the features if the network has no dropout layer of its own.
    """
    training, masks = mode == "train", _Dropout(mode, key)
    with nn.intercept_methods(masks.intercept):
        features, updated = network.apply(
            {"params": params["network"], **buffers},
            x,
            rngs={"dropout": key} if training else None,
            mutable=list(buffers) if training else [],
            **_flags(network, training),
        )
    features = _flat(features, x)
    if not masks.layers:
        features = masks.apply(features, dropout)
    head = params["head"]
    raw = jnp.dot(features, head["kernel"], preferred_element_type=jnp.float32) + head["bias"]
    return Output(features, raw, {**buffers, **updated})


class _Dropout:
    """Takes the place of every `nn.Dropout` during one pass."""

    def __init__(self, mode: Mode, key: Any) -> None:
        self.mode, self.key, self.layers = mode, key, 0

    def intercept(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, nn.Dropout) and context.method_name == "__call__":
            return self.apply(
                args[0] if args else kwargs["inputs"], layer.rate, layer.broadcast_dims
            )
        return call(*args, **kwargs)

    def apply(self, x: jax.Array, rate: float, shared_axes: Sequence[int] = ()) -> jax.Array:
        if self.mode == "predict" or not rate:
            return x
        self.layers += 1
        shape = list(x.shape)
        for axis in (*shared_axes, *([0] if self.mode == "sample" else [])):
            shape[axis] = 1
        kept = _noise.bits(self.key, shape, stream=self.layers) >= jnp.uint32(rate * (2**32 - 1))
        return x * (kept / (1 - rate)).astype(x.dtype)


def _unpickle(hidden: Any, activation: Any, *rest: Any) -> MLP:
    return MLP(hidden, ACTIVATIONS.get(activation, activation), *rest)


def _layer(key: jax.Array, fan_in: int, width: int, initializer: str) -> dict[str, jax.Array]:
    draws = jax.random.uniform(key, (fan_in + 1, width), jnp.float32, -1)
    if initializer == "xavier":
        kernel = draws[1:] * math.sqrt(6 / (fan_in + width))
        return {"kernel": kernel, "bias": jnp.zeros(width, jnp.float32)}
    return {"kernel": draws[1:] / math.sqrt(fan_in), "bias": draws[0] / math.sqrt(fan_in)}


def _flags(network: nn.Module, training: bool) -> dict[str, Any]:
    """The mode, under whichever of Flax's customary names the module's call takes."""
    names = inspect.signature(network.__call__).parameters  # type: ignore[operator]
    flags = dict.fromkeys(("train", "training", "is_training"), training)
    flags |= dict.fromkeys(("deterministic", "use_running_average"), not training)
    return {name: value for name, value in flags.items() if name in names}


def _flat(features: Any, x: jax.Array) -> jax.Array:
    if not isinstance(features, jax.Array) or features.shape[:1] != x.shape[:1]:
        found = jax.tree.map(jnp.shape, features)
        raise ValueError(f"the network must return one array with {len(x)} rows; got {found}")
    return features.reshape(len(x), -1)
