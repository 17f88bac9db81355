"""Gives a block of text its types: numbers where they dominate a column, and otherwise text."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxuq.data import cells
from jaxuq.data.conventions import Conventions

_EXACT_INTEGERS = 2.0**53
_SAMPLED_CELLS = 2_000


def typed(
    written: pd.DataFrame, marks: Sequence[str], as_text: Collection[str], conventions: Conventions
) -> pd.DataFrame:
    """Reads each column with its decimal mark, unless its `cells.name_key` is in `as_text`."""
    # Column after column in one array, so that a wide table costs no more for each cell.
    text, rows = pa.array(written.to_numpy().ravel("F"), pa.string()), len(written)
    is_gap = pc.is_in(pc.ascii_lower(text), pa.array(sorted(cells.NO_NUMBER)))
    if conventions.missing:
        is_gap = pc.or_(is_gap, pc.is_in(text, pa.array(conventions.missing)))
    text, columns = pc.if_else(is_gap, None, text), {}
    for number, (name, mark) in enumerate(zip(written.columns, marks, strict=True)):
        is_text = bool(as_text) and cells.name_key(name) in as_text
        values = None if is_text else _plain_numbers(text.slice(number * rows, rows), mark)
        if values is None:
            column = cells.without(written.iloc[:, number], conventions.missing, mark).fillna("")
            values = column.str.strip() if is_text else _by_cell(column, mark, conventions)
        elif conventions.missing:
            values = cells.without(pd.Series(values, written.index), conventions.missing)
        columns[number] = values
    return pd.DataFrame(columns, written.index).set_axis(written.columns, axis=1)


def dated(column: pd.Series, day_first: bool | None) -> pd.Series:
    """Text as timestamps, where an option has given the order of day and month."""
    if day_first is None or column.dtype.kind not in "OU" or cells.holds_clock_times(column):
        return column
    return cells.moments(column, day_first) if cells.holds_dates(column) else column


def _plain_numbers(text: pa.Array, decimal: str) -> np.ndarray | None:
    """None unless Arrow reads every cell that is not a gap, and there is such a cell."""
    if text.null_count == len(text):
        return None
    if decimal == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return None if _are_long_codes(text, values) else values


def _are_long_codes(text: pa.Array, values: np.ndarray) -> bool:
    """Whether these are whole numbers with more digits than a float keeps."""
    return (np.abs(values) >= _EXACT_INTEGERS).any() and pc.all(pc.utf8_is_digit(text)).as_py()


def _by_cell(column: pd.Series, decimal: str, conventions: Conventions) -> pd.Series:
    """Text, with any numbers that dominate it read."""
    sample, stray = cells.numbers(column.head(_SAMPLED_CELLS), decimal)
    if stray.sum() > (~np.isnan(sample)).sum():
        return dated(column.str.strip(), conventions.day_first)
    values, stray = cells.numbers(column, decimal)
    is_gap = np.isnan(values)
    if _are_long_codes(pa.array(column[~is_gap], pa.string()), values) and not stray.any():
        return column
    numbers = pd.Series(values, column.index, name=column.name)
    # "None" is a missing number in a column of numbers, but a label in a block without any.
    keep = is_gap & (stray.any() or (is_gap.all() and (column != "").any()))
    return numbers.astype(object).where(~keep, column) if keep.any() else numbers
