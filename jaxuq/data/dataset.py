"""The rows of one fit, and the rule by which they are held out."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from jaxuq.data import copies, folds, rows, screening, support
from jaxuq.data.columns import Column
from jaxuq.data.copies import Fingerprints
from jaxuq.data.folds import CrossValidation, Fold
from jaxuq.data.rows import Inputs, Rows
from jaxuq.data.support import Support, SupportName
from jaxuq.errors import check_choice

Supports: TypeAlias = SupportName | Sequence[SupportName] | Mapping[str, SupportName]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Handling:
    """The arguments of `fit` that concern rows, as it describes them."""

    sample_weight: Inputs = None
    groups: Inputs = None
    time_ordered: bool | str = False
    cv: CrossValidation | None = None
    validation: tuple[Inputs, Inputs] | None = None
    merge_copies: bool = True
    screen_targets: bool = True
    columns: tuple[Column, ...] | None = None  # Those of a model that training goes on from.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """All but the inputs of checked rows; those of a validation set come last.

    Attributes:
      y: [n, outputs], with NaN where an output is missing.
      weight: [n].
      positions: each row's number among those given, [n].
      training_rows: how many are not for validation.
      counted_rows: the same, before copies were merged.
      groups: codes from zero, or None.
      time_ordered: whether the rows run from oldest to latest.
      split: the folds or their number, if the user chose.
      columns: how a frame is read; None for arrays.
      headers: the frame's names without and with those of the target, weight and groups.
      targets: the names of the target's columns, if it has any.
      flat: whether the target was given as [n].
      fingerprints: of the training rows.
      notes: what was left out or repaired.
      bounds: of a censored target, each [n]; `y` then holds draws within them.
    """

    y: np.ndarray
    weight: np.ndarray
    positions: np.ndarray
    training_rows: int
    counted_rows: int
    groups: np.ndarray | None
    time_ordered: bool
    split: list[Fold] | int | None
    columns: tuple[Column, ...] | None
    headers: tuple[tuple[str, ...], ...]
    targets: tuple[str, ...]
    flat: bool
    fingerprints: Fingerprints
    notes: list[str]
    bounds: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def read(cls, x: Inputs, y: Inputs, handling: Handling) -> tuple["Dataset", np.ndarray]:
        """Checks the arguments of `fit`, and returns the dataset and its inputs as numbers."""
        cv, notes, x = handling.cv, list[str](), rows.as_table(x)
        if cv is not None and handling.validation is not None:
            raise ValueError("give cv or validation, not both")
        checked = rows.labelled(x, y, handling.sample_weight, handling.groups, notes)
        screening.check_weights(checked.weight)
        if handling.screen_targets:
            checked = screening.without_gross_targets(checked, notes)
        table, columns, headers = checked.x, None, tuple[tuple[str, ...], ...]()
        if rows.is_frame(checked.x):
            from jaxuq.data import frames

            columns = handling.columns or frames.infer(checked.x, notes)
            table = frames.encode(columns, checked.x, notes)[0]
            headers = tuple(tuple(map(str, frame.columns)) for frame in (checked.x, x))
        screening.check_leaks(table, columns, checked, notes)
        counted_rows, is_split_by_user = len(table), not isinstance(cv, int | np.integer | None)
        if not is_split_by_user:
            order, checked = screening.in_time_order(checked, columns, handling.time_ordered, notes)
            table = table if order is None else table[order]
        merge = handling.merge_copies and not is_split_by_user
        checked, table, fingerprints = with_copies_together(checked, table, merge, notes)
        data = cls(
            y=checked.y.reshape(len(checked.y), -1),
            weight=checked.weight,
            positions=checked.positions,
            training_rows=len(checked.y),
            counted_rows=counted_rows,
            groups=checked.groups,
            time_ordered=bool(handling.time_ordered),
            split=_splits(cv, checked, len(x)),
            columns=columns,
            headers=headers,
            targets=checked.targets,
            flat=checked.y.ndim == 1,
            fingerprints=fingerprints,
            notes=notes,
        )
        if handling.validation is None:
            return data, table
        return data._validated(table, handling.validation, len(x))

    def folds(self, usual_count: int, seed: int) -> list[Fold]:
        """The user's folds, or else as many as the method asks for."""
        if isinstance(self.split, list):
            return self.split
        if self.split is None:
            return folds.held_out(len(self.y), usual_count, seed, self.groups, self.time_ordered)
        return folds.of_count(len(self.y), self.split, seed, self.groups, self.time_ordered)

    def supports(self, given: Supports) -> list[Support]:
        """Each output's support, from one setting for all of them or one for each."""
        outputs = self.y.shape[1]
        names = self.targets or ("y",) * outputs
        each: list[SupportName]
        if isinstance(given, Mapping):
            for name in given:
                check_choice("target", name, self.targets)
            each = [given.get(name) for name in names]
        elif isinstance(given, str | None) or all(isinstance(v, int | float) for v in given):
            each = [given] * outputs  # type: ignore[list-item]
        else:
            each = list(given)  # type: ignore[arg-type]
        if len(each) != outputs:
            raise ValueError(f"support lists {len(each)} kinds, but there are {outputs} outputs")
        known = (column[~np.isnan(column)] for column in self.y.T)
        return [support.resolve(*args) for args in zip(known, each, map(repr, names), strict=True)]

    def _validated(
        self, table: np.ndarray, validation: tuple[Inputs, Inputs], given_rows: int
    ) -> tuple["Dataset", np.ndarray]:
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise TypeError("validation must be a pair (x, y)")
        try:
            extra = rows.labelled(*validation, None, None, self.notes)
            shape = table.shape[1:]
            extra_table = rows.encode(extra.x, self.columns, self.headers, shape, self.notes)[0]
            extra_y = rows.matching_targets(extra, self.targets, self.y.shape[1])
            self.fingerprints.check_new(extra_table, extra_y)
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


def with_copies_together(
    checked: Rows, table: np.ndarray, merge: bool, notes: list[str]
) -> tuple[Rows, np.ndarray, Fingerprints]:
    """Copies become one row with their total weight, or unless `merge` one group."""
    y = checked.y.reshape(len(table), -1)
    distinct, first, copy_of, counts = np.unique(
        copies.fingerprint(table, y), return_index=True, return_inverse=True, return_counts=True
    )
    by_chance = len(first) == len(y) or copies.are_chance(table, y, first, counts)
    fingerprints = Fingerprints.of(
        distinct, counts, None if by_chance else copies.agreement(table, y, counts)
    )
    if by_chance:
        return checked, table, fingerprints
    if not merge:
        groups = copy_of if checked.groups is None else checked.groups
        return dataclasses.replace(checked, groups=groups), table, fingerprints
    if len(y) - len(first) > screening.NOTED_SHARE * len(y):
        notes.append(
            f"{len(y) - len(first):,} of {len(y):,} rows are exact copies of others; each set of "
            "copies counts as one row, with their total weight"
        )
    weight, kept = np.bincount(copy_of, checked.weight)[copy_of], np.sort(first)
    return dataclasses.replace(checked, weight=weight).take(kept), table[kept], fingerprints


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
