"""Flax NNX and Equinox modules, which hold their own weights, as networks."""

import abc
import dataclasses
import inspect
from typing import Any, cast

import jax
import jax.numpy as jnp

from jaxuq.arrays import PyTree, named_leaves
from jaxuq.networks.base import Mode, Network, row_by_row


@dataclasses.dataclass(frozen=True, repr=False)
class ObjectNetwork(Network):
    """A module, whose weights are the start; or a function from a key to a new module.

    Its weights appear in a flat dict, under paths such as "layers/0/kernel".
    """

    module: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.module is self.module

    def __hash__(self) -> int:
        return id(self.module)

    def __repr__(self) -> str:
        name = getattr(self.module, "__name__", type(self.module).__name__)
        return f"{type(self).__name__}({name})"

    def init(self, key: jax.Array, x: PyTree) -> tuple[PyTree, PyTree]:
        params, buffers, _ = self._split(self._build(key))
        return named_leaves(params), named_leaves(buffers)

    def _assemble(self, params: PyTree, buffers: PyTree, key: jax.Array) -> PyTree:
        """The library's own three parts, with these values in the first two."""
        *blanks, rest = self._split(self._build(key))
        filled = [
            jax.tree.unflatten(jax.tree.structure(blank), [own[n] for n in named_leaves(blank)])
            for blank, own in zip(blanks, (params, buffers), strict=True)
        ]
        return [*filled, rest]

    @abc.abstractmethod
    def _build(self, key: jax.Array) -> Any: ...

    @abc.abstractmethod
    def _split(self, module: Any) -> tuple[PyTree, PyTree, PyTree]: ...


class NNX(ObjectNetwork):
    """An `nnx.Module` that maps a batch to features, or a function from `nnx.Rngs` to one."""

    def apply(
        self, params: PyTree, buffers: PyTree, x: PyTree, mode: Mode, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        from flax import nnx

        def call(rows: PyTree, key: jax.Array) -> tuple[jax.Array, PyTree]:
            weights, statistics, (graph, streams) = self._assemble(params, buffers, key)
            leaves, structure = jax.tree.flatten(streams)
            fresh = [_reseeded(leaf, jax.random.fold_in(key, n)) for n, leaf in enumerate(leaves)]
            module = nnx.merge(graph, weights, statistics, jax.tree.unflatten(structure, fresh))
            flags = {"deterministic": mode == "predict", "use_running_average": mode != "train"}
            module.set_attributes(**flags, raise_if_not_found=False)
            features = module(rows)
            updated = named_leaves(self._split(module)[1])
            return features, {name: updated[name] for name in buffers}

        return call(x, key) if mode == "train" else (row_by_row(call, x, key), buffers)

    def _build(self, key: jax.Array) -> Any:
        from flax import nnx

        is_built = isinstance(self.module, nnx.Module)
        return self.module if is_built else self.module(nnx.Rngs(key))

    def _split(self, module: Any) -> tuple[PyTree, PyTree, PyTree]:
        from flax import nnx

        graph, state = nnx.split(module)
        params, streams, buffers = cast(Any, nnx.split_state(state, nnx.Param, nnx.RngState, ...))
        return (
            nnx.to_pure_dict(params),
            nnx.to_pure_dict(buffers),
            (graph, nnx.to_pure_dict(streams)),
        )


class Equinox(ObjectNetwork):
    """An `eqx.Module` that maps one row to features, or a function from a key to one.

    It gets `key=` if its call takes one. A layer with state, such as BatchNorm, is refused.
    """

    def apply(
        self, params: PyTree, buffers: PyTree, x: PyTree, mode: Mode, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        import equinox as eqx

        weights, _, rest = self._assemble(params, buffers, key)
        module = eqx.nn.inference_mode(eqx.combine(weights, rest), mode == "predict")
        takes_key = "key" in inspect.signature(module.__call__).parameters

        def call(row: PyTree, key: jax.Array) -> jax.Array:
            return module(row, key=key) if takes_key else module(row)

        if mode != "train":
            return jax.vmap(call, (0, None))(x, key), buffers
        keys = jax.random.split(key, jax.tree.leaves(x)[0].shape[0])
        return jax.vmap(call)(x, keys), buffers

    def _build(self, key: jax.Array) -> Any:
        import equinox as eqx

        return self.module if isinstance(self.module, eqx.Module) else self.module(key)

    def _split(self, module: Any) -> tuple[PyTree, PyTree, PyTree]:
        import equinox as eqx

        def is_state(node: object) -> bool:
            return isinstance(node, eqx.nn.StateIndex)

        if any(map(is_state, jax.tree.leaves(module, is_leaf=is_state))):
            raise TypeError(
                "an Equinox layer with state is not supported; use LayerNorm or GroupNorm"
            )
        params, rest = eqx.partition(module, eqx.is_inexact_array)
        return params, {}, rest


def _reseeded(leaf: jax.Array, key: jax.Array) -> jax.Array:
    """A stream's key is replaced, and its count kept."""
    if not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return leaf
    return jax.random.split(key, leaf.shape) if leaf.shape else key
