"""Every decision that training made about the inputs."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, PyTree, namespace
from jaxuq.data import effects, folds, rows
from jaxuq.data.columns import Column
from jaxuq.data.dataset import Dataset
from jaxuq.data.effects import LabelEffects
from jaxuq.data.features import MOST_INDICATORS, DenseLayout, Features
from jaxuq.data.imputation import Completions, Imputer
from jaxuq.data.outputs import OutputPlan
from jaxuq.data.scaling import InputScaling
from jaxuq.data.trees import TreeInputs
from jaxuq.records import record, static

_MOST_GUIDES = 8
_EFFECT_PARTS = 20


@record("jaxuq.Schema")
class Schema:
    """Takes a frame to a table of numbers, and such a table to features.

    Attributes:
      scaling: of the numbers.
      layout: of the dense encoding.
      shape: of one row of the table.
      columns: how a frame's columns are read; None for arrays.
      headers: other lists of names, one of which an array in the frame's place may follow.
      effects: further numbers for each category with very many labels.
      imputer: for inputs that go missing later; None unless rows are vectors of floats.
      tree: how a pytree of inputs becomes a table; None for others.
    """

    scaling: InputScaling
    layout: DenseLayout
    shape: tuple[int, ...] = static()
    columns: tuple[Column, ...] | None = static()
    headers: tuple[tuple[str, ...], ...] = static(default=())
    effects: tuple[LabelEffects, ...] = ()
    imputer: Imputer | None = None
    tree: TreeInputs | None = None

    @classmethod
    def plain(cls, table: np.ndarray, columns: tuple[Column, ...] | None) -> Features:
        """A table's features by its own means and standard deviations."""
        numbers, codes = map(np.asarray, _split(table, columns))
        layout = DenseLayout.fit(codes, np.isnan(numbers), centred=True)
        return Features(*InputScaling.plain(numbers)(numbers), codes, layout)

    @classmethod
    def fit(
        cls,
        table: np.ndarray,
        data: Dataset,
        plans: Sequence[OutputPlan],
        standardize: bool,
        one_channel: bool = False,
    ) -> tuple["Schema", Features]:
        """The schema of the training rows, and the features of all rows of the table.

        With `one_channel`, the rows' last axis holds positions, which all get one scale.
        """
        raw, codes = map(np.asarray, _split(table, data.columns))
        training, guide = slice(data.training_rows), _guide(data, plans)
        if standardize and raw.ndim == 2:
            names = [
                f"column {c.name!r}"
                for c in data.columns or ()
                for _ in range(c.width * (c.kind != "category"))
            ] or [f"input {number}" for number in range(raw.shape[1])]
            scaling, repaired = InputScaling.robust(
                raw[training], guide[training], names, data.notes
            )
            raw = repaired if len(repaired) == len(raw) else np.r_[repaired, raw[len(repaired) :]]
        else:
            scaling = InputScaling.plain(
                raw[training, ..., None] if one_channel else raw[training], standardize
            )
        numbers, missing = map(np.asarray, scaling(raw))
        layout = DenseLayout.fit(codes[training], missing[training], centred=standardize)
        schema = cls(scaling, layout, table.shape[1:], data.columns, data.headers)
        if numbers.ndim == 2 and numbers.dtype.kind == "f":
            imputer = Imputer.fit(numbers[training], missing[training], codes[training])
            schema = dataclasses.replace(schema, imputer=imputer)
        many = np.flatnonzero(codes.max(0, initial=0) >= MOST_INDICATORS).tolist()
        if not many:
            return schema, Features(numbers, missing, codes, layout)
        residuals, parts = effects.residuals_of(guide, numbers), _effect_parts(data)
        refit = data.training_rows == len(data.y)
        fitted = [LabelEffects.fit(codes, category, residuals, parts, refit) for category in many]
        schema = dataclasses.replace(schema, effects=tuple(each for each, _ in fitted))
        return schema, _extended(numbers, missing, codes, layout, [own for _, own in fitted])

    def encode(self, x: rows.Inputs, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """New rows as a table [n, *shape], and which hold a category that training never saw."""
        x = self.tree.pack(x) if self.tree else x
        return rows.encode(x, self.columns, self.headers, self.shape, notes)

    def traced(self, x: PyTree) -> jax.Array:
        """Numbers, or a pytree of them, as a JAX table [n, *shape]."""
        return rows.shaped(jnp.asarray(self.tree.pack(x) if self.tree else x), self.shape)

    def resized(self, x: rows.Inputs) -> "Schema":
        """The schema of rows that differ from training's in length; their channels must agree."""
        if self.tree:
            tree = self.tree.resized(x)
            size = sum(map(math.prod, tree.layout.shapes))
            return dataclasses.replace(self, tree=tree, shape=(size, 1))
        shape = tuple(getattr(x, "shape", ())[1:])
        if len(shape) != len(self.shape) or shape == self.shape or self.columns:
            return self
        if len(shape) == 1 and self.imputer is None and self.scaling.std is None:  # Tokens.
            return dataclasses.replace(self, shape=shape, scaling=InputScaling(np.zeros(1), None))
        has_channels = len(shape) > 1 and len(self.scaling.mean) in (1, shape[-1])
        return dataclasses.replace(self, shape=shape) if has_channels else self

    def features(self, table: Array) -> Features:
        """Scales a NumPy or JAX table [n, *shape]."""
        numbers, codes = _split(table, self.columns)
        return self._features(*self.scaling(numbers), codes)

    def completions(self, features: Features) -> Completions | None:
        """Draws for the rows that lack an input which training had; None if there are none."""
        imputer = self.imputer
        if imputer is None:
            return None
        own = slice(len(imputer.centre))
        numbers, missing, codes = features.numbers[:, own], features.missing[:, own], features.codes
        xp = namespace(missing)
        incomplete = xp.any(imputer.gaps(missing), axis=1) | xp.any(codes < 0, axis=1)
        if not isinstance(incomplete, jax.core.Tracer) and not incomplete.any():
            return None

        if xp is not np:
            numbers = jax.lax.stop_gradient(numbers)

        def complete(some: np.ndarray | slice) -> Features:
            return self._features(*imputer.complete(numbers[some], missing[some], codes[some]))

        return Completions(incomplete, complete, len(imputer.residuals))

    def novel(self, table: np.ndarray) -> np.ndarray:
        """Which rows lack an input that training had, or move one that never moved, [n]."""
        numbers, codes = map(np.asarray, _split(table, self.columns))
        missing = self.scaling(numbers)[1]
        gaps = missing if self.imputer is None else self.imputer.gaps(missing)
        novel = np.asarray(gaps) | self.scaling.moved_constants(numbers)
        return novel.any(tuple(range(1, novel.ndim))) | (codes < 0).any(1)

    def _features(self, numbers: Array, missing: Array, codes: Array) -> Features:
        return _extended(numbers, missing, codes, self.layout, [own(codes) for own in self.effects])


def _extended(
    numbers: Array, missing: Array, codes: Array, layout: DenseLayout, further: Sequence[Array]
) -> Features:
    if further:
        xp = namespace(numbers, *further)
        numbers = xp.concatenate([numbers, *further], axis=1)
        missing = xp.pad(missing, ((0, 0), (0, numbers.shape[1] - missing.shape[1])))
    return Features(numbers, missing, codes, layout)


def _guide(data: Dataset, plans: Sequence[OutputPlan]) -> np.ndarray:
    """What the fits will be asked to predict, standardised, [n, k]."""
    columns = [] if plans else list(data.y.T)
    for y, plan in zip(data.y.T, plans, strict=False):
        columns += [plan.latent, *(np.where(np.isnan(y), y, y == v) for v in plan.hurdles)]
    guide = np.column_stack(columns[:_MOST_GUIDES])
    guide = guide - np.nanmean(guide, 0)
    guide /= np.nanmax(np.abs(guide), 0) + 1e-300  # First, so that no square overflows.
    return guide / (np.nanstd(guide, 0) + 1e-300)


def _effect_parts(data: Dataset) -> np.ndarray:
    """Parts for target encoding; rows of a validation set, or of the future, are part −1."""
    parts, count = np.full(len(data.y), -1), data.training_rows
    groups = None if data.groups is None else data.groups[:count]
    for number, part in enumerate(folds.partition(count, _EFFECT_PARTS, 1, groups)):
        parts[part] = number
    if data.time_ordered:
        parts[data.folds(1, 0)[0].hidden] = -1
    return parts


def _split(table: Array, columns: tuple[Column, ...] | None) -> tuple[Array, Array]:
    """A table's numbers, and its category codes with −1 for NaN."""
    xp = namespace(table)
    if not any(column.kind == "category" for column in columns or ()):
        return table, xp.zeros((table.shape[0], 0), np.int32)
    kinds = np.array([column.kind for column in columns or () for _ in range(column.width)])
    codes = xp.nan_to_num(table[:, np.flatnonzero(kinds == "category")], nan=-1)
    return table[:, np.flatnonzero(kinds != "category")], codes.astype(np.int32)
