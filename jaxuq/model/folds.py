"""Which rows are held out together."""

import itertools

import numpy as np

_PARTS = 10
_MOST_HELD = 10_000  # More rows in a fold would add little to a score, and take them from training.
_LATEST_SHARE = 0.2


def held_out(
    rows: int, count: int, seed: int, groups: np.ndarray | None, time_ordered: bool
) -> list[np.ndarray]:
    """Up to `count` disjoint tenths of the rows, or the latest fifth if they are in time order."""
    if count == 0 or rows < 2:
        return []
    if time_ordered:
        return [latest(rows, 1, min(_LATEST_SHARE, 2 * _MOST_HELD / rows), groups)[0]]
    return partition(rows, max(_PARTS, rows // _MOST_HELD), seed, groups)[:count]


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
    found = np.split(by_part, np.cumsum(np.bincount(part[labels]))[:-1])
    return [fold for fold in found if len(fold)]


def latest(rows: int, parts: int, share: float, groups: np.ndarray | None) -> list[np.ndarray]:
    """The last `share` of the rows in consecutive parts; a group goes with its first row."""
    labels = np.arange(rows) if groups is None else groups
    first_row = np.unique(labels, return_index=True)[1][labels]
    start = min(rows - max(1, round(share * rows)), first_row.max())
    if start < 1:
        raise ValueError("holding rows out takes at least two groups")
    edges = np.linspace(start, rows, parts + 1)
    found = (
        np.flatnonzero((a <= first_row) & (first_row < b)) for a, b in itertools.pairwise(edges)
    )
    return [fold for fold in found if len(fold)]
