"""Inputs that are a dict or tuple of arrays: checked, scaled leaf by leaf, and packed."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np

from jaxuq import packing
from jaxuq.arrays import Array, PyTree
from jaxuq.data import rows
from jaxuq.data.scaling import InputScaling
from jaxuq.packing import Path, TreeLayout
from jaxuq.records import record, static

_EXACT_INTEGERS = 1 << 24  # In float32.


def is_tree(x: object, targets: object) -> bool:
    """Whether x is a dict, or a tuple of arrays that each have a row for every target."""
    if isinstance(x, Mapping):
        return True
    if not (isinstance(x, tuple) and x and hasattr(targets, "__len__")):
        return False
    return all(getattr(a, "shape", ())[:1] == (len(targets),) for a in jax.tree.leaves(x))


@record("jaxuq.TreeInputs")
class TreeInputs:
    """How each leaf is scaled, by its last axis, and where it lies. Integers stay as they are."""

    scalings: tuple[InputScaling | None, ...]
    layout: TreeLayout = static()

    @classmethod
    def fit(cls, x: PyTree, standardize: bool) -> "TreeInputs":
        """From the training rows."""
        leaves = _checked(x)
        scalings = tuple(
            None if a.dtype.kind in "iub" else InputScaling.plain(_with_channel(a), standardize)
            for a in leaves.values()
        )
        return cls(scalings, TreeLayout.of(leaves))

    def resized(self, x: PyTree) -> "TreeInputs":
        """For rows whose leaves may have other lengths than in training."""
        leaves, known = _checked(x), self.layout
        if tuple(leaves) != known.paths:
            raise ValueError(f"x must hold {_names(known.paths)}; got {_names(tuple(leaves))}")
        shapes = TreeLayout.of(leaves).shapes
        for path, shape, usual, scaling in zip(
            leaves, shapes, known.shapes, self.scalings, strict=True
        ):
            if len(shape) != len(usual) or (scaling is not None and shape[-1:] != usual[-1:]):
                raise ValueError(f"{_names((path,))} has rows of shape {shape}, not {usual}")
        return dataclasses.replace(self, layout=dataclasses.replace(known, shapes=shapes))

    def pack(self, x: PyTree) -> Array:
        """The scaled rows, [n, total, 1]."""
        if self.resized(x).layout != self.layout:
            raise ValueError(f"the leaves of x must have rows of the shapes {self.layout.shapes}")
        pairs = zip(_checked(x).values(), self.scalings, strict=True)
        return packing.pack([scale(_with_channel(a))[0] if scale else a for a, scale in pairs])


def _checked(x: PyTree) -> dict[Path, PyTree]:
    leaves = packing.leaves_by_path(x)
    for path, leaf in leaves.items():
        if not isinstance(leaf, jax.core.Tracer):
            try:
                array = rows.as_rows(leaf, f"x{list(path)}").reshape(np.shape(leaf))
            except ValueError as error:
                raise ValueError(f"{error}; labels and dates belong in a DataFrame") from None
            is_flag = getattr(leaf, "dtype", None) == np.bool_
            leaves[path] = array = array.astype(np.int32) if is_flag else array
            if array.dtype.kind == "i" and np.abs(array).max(initial=0) > _EXACT_INTEGERS:
                raise ValueError(f"x{list(path)} holds integers past 2^24; pass them as floats")
    if len(counts := {leaf.shape[0] for leaf in leaves.values()}) != 1:
        raise ValueError(f"the leaves of x must have one number of rows; got {counts or 'none'}")
    return leaves


def _with_channel(leaf: PyTree) -> PyTree:
    return leaf[:, None] if leaf.ndim == 1 else leaf


def _names(paths: tuple[Path, ...]) -> str:
    return ", ".join(f"x{list(path)}" for path in paths)
