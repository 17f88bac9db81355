"""Turns a DataFrame's columns into numbers, the same way in training and afterwards."""

import difflib
import re
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from jaxuq.data import cells
from jaxuq.data.columns import Column

_IDENTIFIER = re.compile(
    r"(?i:^(unnamed.*|index|row ?(names?|num(ber)?)?|no\.?|#|key|serial.*)$|(^|[\W_])(id|uid)$)"
    r"|[a-z]I[dD]$|^[iI][dD][\W_A-Z]"
)
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0


def infer(frame: pd.DataFrame, notes: list[str]) -> tuple[Column, ...]:
    """Decides how to read each column, and notes those that are left out."""
    if (repeated := frame.columns.astype(str).duplicated()).any():
        raise ValueError(f"the column name {frame.columns[repeated][0]!r} is used more than once")
    columns = []
    for name, column in frame.items():
        reading = _infer(str(name), column, notes)
        if isinstance(reading, str):
            notes.append(f"left out column {name!r}: {reading}")
        else:
            columns.append(reading)
    if not columns:
        raise ValueError("; ".join(["no column can serve as an input", *notes]))
    return tuple(columns)


def encode(
    columns: Sequence[Column], frame: pd.DataFrame, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The table [n, Σ width], and which rows hold a category that training never saw."""
    matrix = np.empty((len(frame), sum(column.width for column in columns)), order="F")
    unseen, start = np.zeros(len(frame), bool), 0
    for column, name in zip(columns, find(frame.columns, (c.name for c in columns)), strict=True):
        matrix[:, start : start + column.width] = _encode(column, frame[name])
        if column.kind in ("category", "flag") and np.isnan(matrix[:, start]).any():
            new = np.isnan(matrix[:, start]) & (cells.labels(frame[name]) != "")
            if new.any():
                notes.append(f"{cells.locate(frame[name], new)}, a category never seen in training")
            unseen |= new
        start += column.width
    return matrix, unseen


def settled(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """The usable columns, with types that any subset of the rows will read the same way."""
    typed = {}
    for column in infer(frame, notes):
        values = frame[find(frame.columns, [column.name])[0]]
        if column.kind == "date":
            values = cells.moments(values, column.day_first)
        typed[column.name] = values.astype("category") if column.kind == "category" else values
    return pd.DataFrame(typed)


def find(present: Iterable[Hashable], wanted: Iterable[Hashable]) -> list[Hashable]:
    """The table's own spelling of each wanted name; an absent or ambiguous one is an error."""
    spellings: dict[str, list[Hashable]] = {}
    for name in present:
        spellings.setdefault(cells.name_key(name), []).append(name)
    matched, absent = [], []
    for name in wanted:
        matches = spellings.get(cells.name_key(name), [])
        matches = [match for match in matches if str(match) == str(name)] or matches
        if len(matches) > 1:
            raise ValueError(f"more than one column is named {name!r}")
        matched += matches
        absent += [] if matches else [str(name)]
    if absent:
        names = [str(match) for matches in spellings.values() for match in matches]
        close = difflib.get_close_matches(absent[0], names, n=1)
        raise ValueError(
            f"the table has no column {', '.join(map(repr, absent[:10]))}"
            + (f" (did you mean {close[0]!r}?)" if close else "")
            + f"; it has {', '.join(map(repr, names[:30]))}{', ...' * (len(names) > 30)}"
        )
    return matched


def as_numbers(column: pd.Series) -> np.ndarray:
    """A column that must hold finite numbers or missing values, as float64."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan)
    values, stray = cells.numbers(column)
    if stray.any():
        raise ValueError(f"{cells.locate(column, stray)}, which is not a number; fix or clear it")
    if np.isinf(values).any():
        raise ValueError(f"{cells.locate(column, np.isinf(values))}; values must be finite")
    return values


def _encode(column: Column, values: pd.Series) -> np.ndarray:
    """[n, width], with NaN for missing values and for categories that training never saw."""
    if column.kind == "category":
        codes = pd.Index(column.levels, dtype=object).get_indexer(cells.labels(values))
        return np.where(codes < 0, np.nan, codes)[:, None]
    if column.kind == "date":
        days = cells.days(values, column.day_first)[:, None]
        angles = 2 * np.pi * (days / np.array(column.cycles) % 1)
        return np.c_[days, np.sin(angles), np.cos(angles)]
    if column.kind == "flag":
        words = {**cells.FLAGS, "1": 1.0, "0": 0.0}
        return pd.Series(cells.labels(values)).map(words).to_numpy(float)[:, None]
    return as_numbers(values)[:, None]


def _infer(name: str, column: pd.Series, notes: list[str]) -> Column | str:
    """How to read a column, or the reason to leave it out."""
    if column.isna().all():
        return "it is empty"
    if column.dtype.kind == "m":
        return Column(name, "number")
    if column.dtype.kind == "b":
        return Column(name, "flag")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _category(name, column)
    if column.dtype.kind not in "iufc" and cells.holds_dates(column):
        return _date(name, column)
    values, stray = cells.numbers(column)
    known = values[~np.isnan(values)]
    if stray.sum() >= max(1, len(known)):
        return _category(name, column)
    if stray.any():
        # Codes such as 2, 4 and "more" are few, and their words are common.
        if column.nunique() <= 12 and stray.sum() >= max(3, 0.15 * len(known)):
            notes.append(f"read as categories: {cells.locate(column, stray)} among numbers")
            return _category(name, column)
        raise ValueError(
            f"{cells.locate(column, stray)} among numbers; fix or clear it, or mark the column as "
            "categories (dtype 'category', or --categorical)"
        )
    if not len(known):
        return "it is empty"
    numbered = _IDENTIFIER.search(name.strip()) and (known == known.round()).all()
    if numbered and len(np.unique(known)) > 0.9 * len(known):
        return "it looks like an identifier"
    return Column(name, "number")


def _category(name: str, column: pd.Series) -> Column | str:
    levels, counts = np.unique(cells.labels(column), return_counts=True)
    named = levels != ""
    if all(level in cells.FLAGS for level in levels[named]):
        return Column(name, "flag")
    # Labels that mostly stand alone would not recur in new rows.
    if named.sum() > 5 and (counts[named] == 1).sum() > 0.6 * counts[named].sum():
        return "it looks like identifiers or free text"
    return Column(name, "category", levels=tuple(levels[np.argsort(-counts, kind="stable")]))


def _date(name: str, column: pd.Series) -> Column:
    day_first = cells.day_comes_first(column)
    days = cells.days(column, day_first)
    days = days[~np.isnan(days)]
    cycles = [
        period
        for period in (_YEAR, _WEEK, _DAY)
        if np.ptp(days) > 1.5 * period and len(np.unique(np.round(days / period % 1, 2))) > 1
    ]
    return Column(name, "date", cycles=tuple(cycles), day_first=day_first)
