"""Every decision that training made about the inputs."""

import numpy as np

from jaxuq.arrays import Array, namespace
from jaxuq.data import rows
from jaxuq.data.columns import Column
from jaxuq.data.features import DenseLayout, Features
from jaxuq.data.scaling import InputScaling
from jaxuq.records import record, static


@record("jaxuq.Schema")
class Schema:
    """Takes a frame to a table of numbers, and such a table to features.

    Attributes:
      scaling: of the numbers.
      layout: of the dense encoding.
      shape: of one row of the table.
      columns: how a frame's columns are read; None for arrays.
    """

    scaling: InputScaling
    layout: DenseLayout
    shape: tuple[int, ...] = static()
    columns: tuple[Column, ...] | None = static()

    @classmethod
    def fit(
        cls, table: np.ndarray, columns: tuple[Column, ...] | None, standardize: bool
    ) -> "Schema":
        """From the training rows' table."""
        numbers, codes = _split(table, columns)
        layout = DenseLayout.fit(np.asarray(codes), np.isnan(numbers), centred=standardize)
        scaling = InputScaling.fit(np.asarray(numbers), standardize)
        return cls(scaling, layout, table.shape[1:], columns)

    def encode(self, x: rows.Inputs, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """New rows as a table [n, *shape], and which hold a category that training never saw."""
        return rows.encode(x, self.columns, self.shape, notes)

    def features(self, table: Array) -> Features:
        """Scales a NumPy or JAX table [n, *shape]."""
        numbers, codes = _split(table, self.columns)
        return Features(*self.scaling(numbers), codes, self.layout)


def _split(table: Array, columns: tuple[Column, ...] | None) -> tuple[Array, Array]:
    """A table's numbers, and its category codes with −1 for NaN."""
    xp = namespace(table)
    if not any(column.kind == "category" for column in columns or ()):
        return table, xp.zeros((table.shape[0], 0), np.int32)
    kinds = np.array([column.kind for column in columns or () for _ in range(column.width)])
    codes = xp.nan_to_num(table[:, np.flatnonzero(kinds == "category")], nan=-1)
    return table[:, np.flatnonzero(kinds != "category")], codes.astype(np.int32)
