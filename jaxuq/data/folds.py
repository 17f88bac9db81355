"""Which rows are held out together."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.errors import check_count

_PARTS = 10
_MOST_HELD = 10_000  # More rows in a fold would add little to a score, and take them from training.
_LATEST_SHARE = 0.2


class Fold(NamedTuple):
    """Row numbers: those that a fit predicts, and all that it must not see, which include them."""

    held: np.ndarray
    hidden: np.ndarray


class Splitter(Protocol):
    """A cross-validator, such as scikit-learn's."""

    def split(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Iterable[object]:
        """Pairs of training and test row numbers."""


CrossValidation: TypeAlias = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]


def held_out(
    rows: int, count: int, seed: int, groups: np.ndarray | None, time_ordered: bool
) -> list[Fold]:
    """Up to `count` disjoint tenths of the rows, or the latest fifth if they are in time order."""
    if count == 0 or rows < 2:
        return []
    if time_ordered:
        parts = latest(rows, 1, min(_LATEST_SHARE, 2 * _MOST_HELD / rows), groups)
    else:
        parts = partition(rows, max(_PARTS, rows // _MOST_HELD), seed, groups)[:count]
    return [Fold(part, part) for part in parts]


def of_count(
    rows: int, count: int, seed: int, groups: np.ndarray | None, time_ordered: bool
) -> list[Fold]:
    """K-fold; in time order, the later half in parts that are each predicted from the past."""
    check_count("the number of folds", count, minimum=2)
    if not time_ordered:
        return [Fold(part, part) for part in partition(rows, count, seed, groups)]
    parts = latest(rows, count, 0.5, groups)
    return [Fold(part, np.concatenate(parts[number:])) for number, part in enumerate(parts)]


def of_splits(splits: Iterable[object], given_rows: int, positions: np.ndarray) -> list[Fold]:
    """A user's `(train, test)` pairs, which number the rows as given.

    `positions` holds that number for each row that is still there.
    """
    folds = []
    for number, split in enumerate(splits):
        train, test = np.zeros((2, given_rows), bool)
        try:
            train_rows, test_rows = split  # type: ignore[misc]
            train[np.asarray(train_rows)] = test[np.asarray(test_rows)] = True  # type: ignore[has-type]
        except (TypeError, ValueError, IndexError) as error:
            raise ValueError(
                f"cv's split {number} must be two non-empty arrays of row numbers ({error})"
            ) from None
        train, test = train[positions], test[positions]
        if (train & test).any():
            raise ValueError(f"cv's split {number} trains on rows that it also tests")
        if train.any() and test.any():
            folds.append(Fold(np.flatnonzero(test), np.flatnonzero(~train)))
    if not folds:
        raise ValueError("cv gave no split with both training and test rows")
    return folds


def partition(rows: int, parts: int, seed: int, groups: np.ndarray | None) -> list[np.ndarray]:
    """All rows in random parts of about equal size; a group stays whole."""
    labels = np.arange(rows) if groups is None else groups
    sizes = np.bincount(labels)
    if len(sizes) < 2:
        raise ValueError("holding rows out takes at least two groups")
    order = np.random.default_rng(seed).permutation(len(sizes))
    part = np.empty(len(sizes), int)
    if len(sizes) <= parts:
        part[order] = np.arange(len(sizes))
    else:
        part[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) * parts // rows
    by_part = np.argsort(part[labels], kind="stable")
    folds = np.split(by_part, np.cumsum(np.bincount(part[labels]))[:-1])
    return [fold for fold in folds if len(fold)]


def latest(rows: int, parts: int, share: float, groups: np.ndarray | None) -> list[np.ndarray]:
    """The last `share` of the rows in consecutive parts; a group goes with its first row."""
    labels = np.arange(rows) if groups is None else groups
    first_row = np.unique(labels, return_index=True)[1][labels]
    start = min(rows - max(1, round(share * rows)), first_row.max())
    if start < 1:
        raise ValueError("holding rows out takes at least two groups")
    edges = np.linspace(start, rows, parts + 1)
    folds = (
        np.flatnonzero((a <= first_row) & (first_row < b)) for a, b in itertools.pairwise(edges)
    )
    return [fold for fold in folds if len(fold)]
