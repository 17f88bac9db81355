"""The rows of one fit, and the rule by which they are held out."""

import dataclasses

import numpy as np

from jaxuq.data import folds, rows
from jaxuq.data.columns import Column
from jaxuq.data.folds import CrossValidation, Fold
from jaxuq.data.rows import Inputs, Rows


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """All but the inputs of checked rows; those of a validation set come last.

    Attributes:
      y: [n, outputs].
      weight: [n].
      positions: each row's number among those given, [n].
      training_rows: how many are not for validation.
      groups: codes from zero, or None.
      time_ordered: whether the rows run from oldest to latest.
      split: the folds or their number, if the user chose.
      columns: how a frame is read; None for arrays.
      targets: the names of the target's columns, if it has any.
      flat: whether the target was given as [n].
      notes: what was left out.
    """

    y: np.ndarray
    weight: np.ndarray
    positions: np.ndarray
    training_rows: int
    groups: np.ndarray | None
    time_ordered: bool
    split: list[Fold] | int | None
    columns: tuple[Column, ...] | None
    targets: tuple[str, ...]
    flat: bool
    notes: list[str]

    @classmethod
    def read(
        cls,
        x: Inputs,
        y: Inputs,
        weight: Inputs,
        groups: Inputs,
        time_ordered: bool,
        cv: CrossValidation | None,
        validation: tuple[Inputs, Inputs] | None,
    ) -> tuple["Dataset", np.ndarray]:
        """Checks the arguments of `fit`, and returns the dataset and its inputs as numbers."""
        if cv is not None and validation is not None:
            raise ValueError("give cv or validation, not both")
        notes: list[str] = []
        checked = rows.labelled(x, y, weight, groups, notes)
        table, columns = checked.x, None
        if rows.is_frame(checked.x):
            from jaxuq.data import frames

            columns = frames.infer(checked.x, notes)
            table = frames.encode(columns, checked.x, notes)[0]
        data = cls(
            y=checked.y.reshape(len(checked.y), -1),
            weight=checked.weight,
            positions=checked.positions,
            training_rows=len(checked.y),
            groups=checked.groups,
            time_ordered=time_ordered,
            split=_splits(cv, checked, len(x)),
            columns=columns,
            targets=checked.targets,
            flat=checked.y.ndim == 1,
            notes=notes,
        )
        return (data, table) if validation is None else data._validated(table, validation, len(x))

    def folds(self, usual_count: int, seed: int) -> list[Fold]:
        """The user's folds, or else as many as the method asks for."""
        if isinstance(self.split, list):
            return self.split
        if self.split is None:
            return folds.held_out(len(self.y), usual_count, seed, self.groups, self.time_ordered)
        return folds.of_count(len(self.y), self.split, seed, self.groups, self.time_ordered)

    def _validated(
        self, table: np.ndarray, validation: tuple[Inputs, Inputs], given_rows: int
    ) -> tuple["Dataset", np.ndarray]:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise TypeError("validation must be a pair (x, y)")
        try:
            extra = rows.labelled(*validation, None, None, self.notes)
            extra_table = rows.encode(extra.x, self.columns, table.shape[1:], self.notes)[0]
            extra_y = rows.matching_targets(extra, self.targets, self.y.shape[1])
        except ValueError as error:
            raise ValueError(f"in the validation set, {error}") from None
        held = len(self.y) + np.arange(len(extra_y))
        joined = dataclasses.replace(
            self,
            y=np.concatenate([self.y, extra_y]),
            weight=np.r_[self.weight, np.full(len(held), self.weight.mean())],
            positions=np.r_[self.positions, given_rows + extra.positions],
            split=[Fold(held, held)],
        )
        return joined, np.concatenate([table, extra_table])


def _splits(cv: CrossValidation | None, checked: Rows, given_rows: int) -> list[Fold] | int | None:
    if cv is None:
        return None
    if isinstance(cv, int | np.integer):
        return int(cv)
    if hasattr(cv, "split") and not isinstance(cv, str):
        if hasattr(cv, "test_fold"):  # A PredefinedSplit numbers the rows as they were given.
            return folds.of_splits(cv.split([], [], None), given_rows, checked.positions)
        splits = cv.split(checked.x, checked.y, checked.groups)
        return folds.of_splits(splits, len(checked.y), np.arange(len(checked.y)))
    if isinstance(cv, str) or not hasattr(cv, "__iter__"):
        raise TypeError(f"cv must be a number, a splitter or (train, test) pairs; got {cv!r}")
    return folds.of_splits(cv, given_rows, checked.positions)
