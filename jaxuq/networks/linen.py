"""Flax Linen modules as networks."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.module import InterceptorContext

from jaxuq import noise
from jaxuq.arrays import Array, PyTree
from jaxuq.networks.base import Mode, Network, init_layer, row_by_row
from jaxuq.networks.mlp import MLP
from jaxuq.registry import register

Interceptor = Callable[
    [Callable[..., Any], tuple[Any, ...], dict[str, Any], InterceptorContext], Any
]


@register("jaxuq.networks.Linen")
@dataclasses.dataclass(frozen=True, repr=False)
class Linen(Network):
    """Any Linen module, with Flax's own dropout and random streams.

    An argument of its call named `train`, `training`, `is_training`, `deterministic` or
    `use_running_average` gets the mode.
    """

    module: nn.Module

    def init(self, key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        with nn.intercept_methods(_set_layers("predict")):
            variables = dict(self.module.init(key, x, **self._flags("predict")))
        params = variables.pop("params", {})
        # What `sow` collects grows with each pass, so it is no state to carry between steps.
        first = jax.tree.map(lambda leaf: leaf[:1], x)
        again = jax.eval_shape(lambda: self._call(params, variables, first, "train", key)[1])
        return params, {n: v for n, v in variables.items() if _shapes(v) == _shapes(again[n])}

    def apply(
        self, params: PyTree, buffers: PyTree, x: jax.Array, mode: Mode, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        def call(rows: PyTree, key: jax.Array) -> tuple[jax.Array, PyTree]:
            return self._call(params, buffers, rows, mode, key)

        return call(x, key) if mode == "train" else (row_by_row(call, x, key), buffers)

    def _call(
        self, params: PyTree, buffers: PyTree, x: jax.Array, mode: Mode, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        # Flax serves any stream that is not given, such as "noise", from "params".
        streams = {"params": jax.random.fold_in(key, 0)}
        if mode != "predict":
            streams["dropout"] = jax.random.fold_in(key, 1)
        return self._run(params, buffers, x, mode, streams, _set_layers(mode))

    def _run(
        self,
        params: PyTree,
        buffers: PyTree,
        x: jax.Array,
        mode: Mode,
        streams: dict[str, jax.Array],
        interceptor: Interceptor,
    ) -> tuple[jax.Array, PyTree]:
        with nn.intercept_methods(interceptor):
            features, updated = self.module.apply(
                {"params": params, **buffers},
                x,
                rngs=streams,
                mutable=list(buffers) if mode == "train" else [],
                **self._flags(mode),
            )
        return features, {**buffers, **updated}

    def _flags(self, mode: Mode) -> dict[str, Any]:
        names = inspect.signature(self.module.__call__).parameters
        flags = dict.fromkeys(("train", "training", "is_training"), mode != "predict")
        flags |= {"deterministic": mode == "predict", "use_running_average": mode != "train"}
        return {name: value for name, value in flags.items() if name in names}


@register("jaxuq.networks.HashedDropout")
@dataclasses.dataclass(frozen=True, repr=False)
class HashedDropout(Linen):
    """A module whose plain `nn.Dropout` layers take their masks from `noise`, which is faster.

    It cannot see into Flax's lifted transformations, so new fits use it for `MLP` alone.
    """

    def init(self, key: jax.Array, x: jax.Array) -> tuple[PyTree, PyTree]:
        return self.module.init(key, x).get("params", {}), {}

    def apply(
        self, params: PyTree, buffers: PyTree, x: jax.Array, mode: Mode, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        return self._pass(params, buffers, x, _Masks(mode, key))

    def has_dropout(self, params: PyTree, buffers: PyTree, x: jax.Array) -> bool:
        masks = _Masks("sample", jax.random.key(0, impl="threefry2x32"))
        jax.eval_shape(lambda: self._pass(params, buffers, x, masks))
        return masks.layers > 0

    def init_head(self, key: jax.Array, features: int, width: int) -> dict[str, Array]:
        initializer = self.module.initializer if isinstance(self.module, MLP) else "uniform"
        return init_layer(key, features, width, initializer)

    def _pass(
        self, params: PyTree, buffers: PyTree, x: jax.Array, masks: "_Masks"
    ) -> tuple[jax.Array, PyTree]:
        mode: Mode = "train" if masks.mode == "train" else "predict"
        return self._run(params, buffers, x, mode, {}, masks.intercept)


def drop(
    x: jax.Array,
    rate: float,
    mode: Mode,
    key: jax.Array,
    stream: int = 1,
    shared_axes: Sequence[int] = (),
) -> jax.Array:
    """Dropout with a hashed mask; in "sample" mode all rows share it."""
    if mode == "predict" or not rate:
        return x
    shape = list(x.shape)
    for axis in (*shared_axes, *([0] if mode == "sample" else [])):
        shape[axis] = 1
    kept = noise.bits(key, shape, stream) >= jnp.uint32(rate * (2**32 - 1))
    return x * (kept.astype(jnp.float32) / (1 - rate)).astype(x.dtype)


@dataclasses.dataclass
class _Masks:
    """Takes the place of every `nn.Dropout` during one pass."""

    mode: Mode
    key: jax.Array
    layers: int = 0

    def intercept(
        self,
        call: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        context: InterceptorContext,
    ) -> Any:
        layer = context.module
        if not (isinstance(layer, nn.Dropout) and context.method_name == "__call__"):
            return call(*args, **kwargs)
        self.layers += layer.rate > 0
        x = args[0] if args else kwargs["inputs"]
        return drop(x, layer.rate, self.mode, self.key, self.layers, layer.broadcast_dims)


def _set_layers(mode: Mode) -> Interceptor:
    """Settles what one flag cannot: dropout is off in prediction, and sampling learns nothing."""

    def intercept(
        call: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        context: InterceptorContext,
    ) -> Any:
        layer = context.module
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        if isinstance(layer, nn.Dropout):
            if mode == "predict":
                return args[0] if args else kwargs["inputs"]
            if layer.deterministic is None and len(args) < 2:
                kwargs = {"deterministic": False} | kwargs
        if isinstance(layer, nn.BatchNorm) and mode == "sample":
            if layer.use_running_average is not None:
                object.__setattr__(layer, "use_running_average", True)  # A copy, for this pass.
            elif len(args) > 1:
                args = (args[0], True, *args[2:])
            else:
                kwargs = kwargs | {"use_running_average": True}
        return call(*args, **kwargs)

    return intercept


def _shapes(tree: PyTree) -> object:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [jnp.shape(leaf) for leaf in leaves]
