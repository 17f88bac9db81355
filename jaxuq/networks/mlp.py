"""The default network."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array
from jaxuq.errors import check_choice, check_count, check_positive
from jaxuq.networks.base import Source, init_layer, uniform
from jaxuq.registry import register

Activation = Callable[[jax.Array], jax.Array]
# An MLP with one of these is saved whole; with another, it counts as the user's own module.
ACTIVATIONS: dict[str, Activation] = {
    name: getattr(jax.nn, name)
    for name in ("relu", "silu", "tanh", "gelu", "elu", "selu", "sigmoid", "softplus", "leaky_relu")
}
_WAVES, EMBEDDING = 8, 4  # For each input: periodic features, and the size they are mixed to.


@register("jaxuq.networks.MLP")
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
      skip: whether the inputs join the features, so that the layers only correct a linear fit.
    """

    hidden: Sequence[int] = (64, 64, 64)
    activation: Activation = jax.nn.relu
    initializer: Literal["uniform", "xavier"] = "uniform"
    dropout: float = 0.0
    periodic: float = 0.0
    soft_clip: float = 0.0
    skip: bool = False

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

    def __reduce__(self) -> tuple[object, ...]:
        # JAX's jitted activations cannot be pickled, so they go by name.
        activation = activation_name(self.activation) or self.activation
        rest = (
            self.initializer,
            self.dropout,
            self.periodic,
            self.soft_clip,
            self.skip,
        )
        return _unpickle, (self.hidden, activation, *rest)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = x.reshape(x.shape[0], math.prod(x.shape[1:]))
        if x.dtype != jnp.bfloat16:
            x = x.astype(jnp.float32)
        inputs = x
        if self.soft_clip:
            x = self.soft_clip * jnp.arcsinh(x / self.soft_clip)
        if self.periodic:
            x = jnp.concatenate([x, self._embed(x)], axis=1)
        for depth, width in enumerate(self.hidden):
            if depth and self.dropout:
                x = nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))(x)
            layer = self.param(f"layer_{depth}", init_layer, x.shape[1], width, self.initializer)
            x = self.activation(x @ layer["kernel"] + layer["bias"][None])
        return jnp.concatenate([x, inputs], axis=1) if self.skip else x

    def _embed(self, x: jax.Array) -> Array:
        table = self.param("embedding", init_embedding, x.shape[1], self.periodic)
        turns = x.T[:, None, :] * table[:, 0, :, None] + table[:, 1, :, None]
        # Two parabolas stand in for a sine, which costs several times more on a CPU.
        turns = turns - jnp.round(turns)
        waves = 8 * turns * (1 - 2 * jnp.abs(turns))
        return (table[:, 2:] @ waves).reshape(x.shape[1] * EMBEDDING, x.shape[0]).T


def init_embedding(source: Source, inputs: int, periodic: float) -> Array:
    """For each input and wave: its frequency, its phase, and its weight in each mixed feature."""
    ranges = np.array([3**0.5 * periodic, 0.5] + [_WAVES**-0.5] * EMBEDDING, np.float32)
    return uniform(source, (inputs, 2 + EMBEDDING, _WAVES)) * ranges[None, :, None]


def activation_name(function: object) -> str | None:
    """Its name in `ACTIVATIONS`, if it is one of them."""
    return next((name for name, known in ACTIVATIONS.items() if known is function), None)


def _unpickle(hidden: Sequence[int], activation: str | Activation, *rest: object) -> MLP:
    function = ACTIVATIONS[activation] if isinstance(activation, str) else activation
    return MLP(hidden, function, *rest)  # type: ignore[arg-type]
