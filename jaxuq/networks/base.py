"""What every network implements, and the plainest one: two functions."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, PyTree, namespace
from jaxuq.settings import Settings

# "train" may update buffers; "sample" is random like training, but with one draw for all rows, so
# that no row depends on its neighbours; "predict" is deterministic.
Mode = Literal["train", "predict", "sample"]
Source = jax.Array | np.random.Generator  # A key, or a generator that draws on the host.


@dataclasses.dataclass(frozen=True, repr=False)
class Network(Settings, abc.ABC):
    """A pure map from a batch of rows to one array of features with as many rows."""

    @abc.abstractmethod
    def init(self, key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        """Start values of the parameters, and of buffers such as batch statistics."""

    @abc.abstractmethod
    def apply(
        self, params: PyTree, buffers: PyTree, x: jax.Array, mode: Mode, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        """The features, and the buffers after this pass."""

    def has_dropout(self, params: PyTree, buffers: PyTree, x: jax.Array) -> bool:
        """Whether passes in "sample" mode differ from each other."""
        return draws_random_numbers(lambda key: self.apply(params, buffers, x, "sample", key))

    def init_head(self, key: jax.Array, features: int, width: int) -> dict[str, Array]:
        """Start values of the linear head."""
        return init_layer(key, features, width, "uniform")


@dataclasses.dataclass(frozen=True, repr=False)
class Function(Network):
    """A network from `init(key, x) -> params` and `apply(params, x) -> features`."""

    init_function: Callable[[jax.Array, jax.Array], PyTree]
    apply_function: Callable[[PyTree, jax.Array], jax.Array]

    def __init__(
        self,
        init: Callable[[jax.Array, jax.Array], PyTree],
        apply: Callable[[PyTree, jax.Array], jax.Array],
    ) -> None:
        if not (callable(init) and callable(apply)):
            raise TypeError("Function takes init(key, x) and apply(params, x)")
        object.__setattr__(self, "init_function", init)
        object.__setattr__(self, "apply_function", apply)

    def init(self, key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        return self.init_function(key, x), {}

    def apply(
        self, params: PyTree, buffers: PyTree, x: jax.Array, mode: Mode, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        return self.apply_function(params, x), buffers


def uniform(source: Source, shape: tuple[int, ...]) -> Array:
    """Float32 draws between −1 and 1."""
    if isinstance(source, np.random.Generator):
        return source.uniform(-1, 1, shape).astype(np.float32)
    return jax.random.uniform(source, shape, jnp.float32, -1)


def init_layer(source: Source, fan_in: int, width: int, initializer: str) -> dict[str, Array]:
    """A dense layer's "kernel" [fan_in, width] and "bias" [width]; see `MLP` for the rules."""
    draws = uniform(source, (fan_in + 1, width))
    if initializer == "xavier":
        kernel = draws[1:] * math.sqrt(6 / (fan_in + width))
        return {"kernel": kernel, "bias": namespace(draws).zeros(width, np.float32)}
    return {"kernel": draws[1:] / math.sqrt(fan_in), "bias": draws[0] / math.sqrt(fan_in)}


def row_by_row(
    call: Callable[[PyTree, jax.Array], tuple[jax.Array, PyTree]], x: PyTree, key: jax.Array
) -> jax.Array:
    """The features of `call(x, key)`; if it is random, every row gets the same draw."""
    if not draws_random_numbers(lambda key: call(x, key)):
        return call(x, key)[0]
    return jax.vmap(lambda row: call(jax.tree.map(lambda leaf: leaf[None], row), key)[0][0])(x)


def draws_random_numbers(function: Callable[[jax.Array], object]) -> bool:
    """Whether the traced function turns its key into random bits."""
    return "random_bits" in str(jax.make_jaxpr(function)(jax.random.key(0)))
