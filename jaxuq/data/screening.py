"""Checks of training rows for the accidents that would make a model wrong without a sign."""

import dataclasses

import numpy as np

from jaxuq.data import outliers
from jaxuq.data.columns import Column
from jaxuq.data.rows import Rows

NOTED_SHARE = 0.05  # A few copies are normal, and not worth a warning.
_EFFECTIVE_ROWS, _EFFECTIVE_SHARE = 20, 0.2  # Weights must leave one or the other.
_LEAK_ROWS, _LEAK_SAMPLE = 20, 2_000
_NEAR_COPY = 0.9995  # A correlation.


def check_weights(weight: np.ndarray) -> None:
    """Raises a ValueError if a few rows hold nearly all the weight."""
    relative = weight / weight.max()
    effective = relative.sum() ** 2 / (relative @ relative)
    if effective < min(_EFFECTIVE_ROWS, _EFFECTIVE_SHARE * len(weight)):
        raise ValueError(
            f"sample_weight leaves an effective sample size of {effective:.1f} from "
            f"{len(weight):,} rows, too few for honest intervals; cap the largest weights"
        )


def without_gross_targets(rows: Rows, notes: list[str]) -> Rows:
    """Treats gross targets as missing, and refuses a code that stands for a missing one."""
    y = rows.y.reshape(len(rows.y), -1).copy()
    for name, column in zip(rows.targets or ("y",) * y.shape[1], y.T, strict=True):
        for code in filter(outliers.is_customary_code, outliers.codes(column)):
            raise ValueError(
                f"the target {name!r} holds {code:g} in {(column == code).sum():,} rows, far from "
                f"its other values; if that marks a missing value, give --missing={code:g} or "
                "replace it with NaN"
            )
        if (gross := outliers.gross(column)).any():
            first = np.argmax(gross)
            more = f" (and {gross.sum() - 1:,} more like it)" if gross.sum() > 1 else ""
            notes.append(
                f"left out the target {name!r} in row {rows.label(first)}, since {column[first]:g} "
                f"lies far beyond all others{more}"
            )
            column[gross] = np.nan
    screened = dataclasses.replace(rows, y=y.reshape(rows.y.shape))
    known = ~np.isnan(y).all(1)
    return screened if known.all() else screened.take(np.flatnonzero(known))


def check_leaks(
    table: np.ndarray, columns: tuple[Column, ...] | None, rows: Rows, notes: list[str]
) -> None:
    """Refuses an input that is the target, and notes one that is nearly a multiple of it."""
    if table.ndim != 2 or table.shape[1] < 2 or len(table) < _LEAK_ROWS:
        return
    names = [f"column {c.name!r}" for c in columns or () for _ in range(c.width)]
    numeric = [c.kind != "category" for c in columns or () for _ in range(c.width)]
    for y in rows.y.reshape(len(table), -1).T:
        known = np.flatnonzero(~np.isnan(y))
        sample = known[:: max(1, len(known) // _LEAK_SAMPLE)]
        if len(sample) < _LEAK_ROWS or not np.ptp(y[sample]):
            continue
        with np.errstate(all="ignore"):
            x, centred = (
                table[sample] - table[sample].mean(0, dtype=float),
                y[sample] - y[sample].mean(),
            )
            correlations = centred @ x / np.sqrt((x * x).sum(0) * (centred @ centred))
        for number in np.flatnonzero((np.abs(correlations) > _NEAR_COPY) & (numeric or True)):
            name = names[number] if names else f"input {number}"
            if np.array_equal(table[known, number], y[known]):
                raise ValueError(f"{name} is an exact copy of the target; leave it out")
            notes.append(
                f"{name} is nearly a copy of the target (correlation {correlations[number]:.4f}); "
                "leave it out unless it is known at the time of prediction"
            )


def in_time_order(
    rows: Rows, columns: tuple[Column, ...] | None, time_ordered: bool | str, notes: list[str]
) -> tuple[np.ndarray | None, Rows]:
    """The permutation, if any, and the rows from oldest to latest; equal times form a group."""
    if not isinstance(time_ordered, bool | np.bool_ | str):
        raise TypeError(
            f"time_ordered must be True, False or a column's name; got {time_ordered!r}"
        )
    if isinstance(time_ordered, str) and columns is None:
        raise ValueError(f"time_ordered={time_ordered!r} names a column, but x has no names")
    if time_ordered is False or columns is None:
        return None, rows
    from jaxuq.data import frames

    if not isinstance(time_ordered, str):
        dates = [column.name for column in columns if column.kind == "date" and not column.clock]
        if time_ordered and len(dates) > 1:
            notes.append(
                f"took the rows' own order as time, since {dates} all hold dates; name one"
            )
        if not time_ordered or len(dates) != 1:
            return None, rows
        time_ordered = dates[0]
    times = np.nan_to_num(frames.times(rows.x, time_ordered), nan=-np.inf)
    order = np.argsort(times, kind="stable")
    ordered, moments = rows.take(order), np.unique(times[order], return_inverse=True)[1]
    if ordered.groups is None and moments.max() > 0:
        ordered = dataclasses.replace(ordered, groups=moments)
    return order, ordered
