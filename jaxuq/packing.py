"""A pytree of inputs as one array, so that folds, batches and files need know only arrays."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from jaxuq.arrays import Array, PyTree, namespace
from jaxuq.registry import register

Path = tuple[str | int, ...]


@register("jaxuq.TreeLayout")
@dataclasses.dataclass(frozen=True)
class TreeLayout:
    """For each leaf: its keys from the root, the shape of one row, and whether it is integer."""

    paths: tuple[Path, ...]
    shapes: tuple[tuple[int, ...], ...]
    is_integer: tuple[bool, ...]

    @classmethod
    def of(cls, leaves: Mapping[Path, Array]) -> "TreeLayout":
        """From `leaves_by_path`."""
        shapes = tuple(tuple(leaf.shape[1:]) for leaf in leaves.values())
        return cls(tuple(leaves), shapes, tuple(a.dtype.kind in "iub" for a in leaves.values()))

    def unpack(self, packed: Array) -> PyTree:
        """The inverse of `pack`; lists come back as tuples."""
        leaves, start = {}, 0
        for path, shape, is_integer in zip(self.paths, self.shapes, self.is_integer, strict=True):
            leaf = packed[:, start : start + math.prod(shape)].reshape(packed.shape[0], *shape)
            leaves[path] = leaf.astype(np.int32 if is_integer else np.float32)
            start += math.prod(shape)
        return _nest(leaves)


def pack(leaves: Sequence[Array]) -> Array:
    """Leaves [n, ...] side by side, as [n, total, 1]; the last axis marks it as no table."""
    flat = [a.reshape(a.shape[0], math.prod(a.shape[1:]), 1).astype(np.float32) for a in leaves]
    return namespace(*flat).concatenate(flat, axis=1)


def leaves_by_path(tree: PyTree, path: Path = ()) -> dict[Path, PyTree]:
    """The leaves of nested dicts, tuples and lists of arrays; a dict's go by key."""
    if isinstance(tree, Mapping):
        items = sorted((str(key), value) for key, value in tree.items())
    elif isinstance(tree, tuple | list) and not all(map(np.isscalar, tree)):
        items = list(enumerate(tree))  # type: ignore[arg-type]
    else:
        return {path: tree}
    return {p: leaf for k, v in items for p, leaf in leaves_by_path(v, (*path, k)).items()}


def row_count(x: PyTree) -> int:
    """Of an array, or of a pytree of them."""
    return jax.tree.leaves(x)[0].shape[0]


def _nest(leaves: Mapping[Path, Array]) -> PyTree:
    if () in leaves:
        return leaves[()]
    children = {
        key: _nest({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return tuple(children.values()) if 0 in children else children
