"""Turns a DataFrame's columns into numbers, the same way in training and afterwards."""

import collections
import dataclasses
import difflib
import functools
import re
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from jaxuq.data import cells
from jaxuq.data.columns import Column
from jaxuq.data.conventions import Conventions

_IDENTIFIER = re.compile(
    r"(?i:^(unnamed.*|index|row ?(names?|num(ber)?)?|no\.?|#|key|serial.*)$|(^|[\W_])(id|uid)$)"
    r"|[a-z]I[dD]$|^[iI][dD][\W_A-Z]"
)
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0
_SAMPLED_CELLS = 500
_FEW_LABELS = 12
_UNIT_SHARE = 0.9
_MISSING_HINT = " (--missing names a mark for missing values)"


def from_arrow(value: object) -> pd.DataFrame | pd.Series:
    """Anything that speaks Arrow's C interface, as pandas; integers keep their digits."""
    import pyarrow as pa

    is_frame = hasattr(value, "schema")
    is_stream = hasattr(value, "__arrow_c_stream__")
    table = pa.table(value if is_frame else {"": pa.chunked_array(value) if is_stream else value})
    # Polars' labels are dictionaries of a kind that pandas cannot take as they are.
    labels = pa.dictionary(pa.int32(), pa.large_string())
    for number, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and pa.types.is_string_view(field.type.value_type):
            table = table.set_column(number, field.name, table[number].cast(labels))
    frame = table.to_pandas(types_mapper=nullable_integers, date_as_object=False)
    return frame if is_frame else frame[""].rename(getattr(value, "name", None) or None)


def nullable_integers(arrow_type: object) -> pd.api.extensions.ExtensionDtype | None:
    """For `to_pandas`, which would make floats of 64-bit integers that have a gap."""
    return {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}.get(str(arrow_type))


def infer(frame: pd.DataFrame, notes: list[str]) -> tuple[Column, ...]:
    """Decides how to read each column, and notes those that are left out."""
    if (repeated := frame.columns.astype(str).duplicated()).any():
        raise ValueError(f"the column name {frame.columns[repeated][0]!r} is used more than once")
    conventions, columns = Conventions.of(frame), []
    mark = conventions.usual_mark or _shared_mark(frame)
    for name, values in frame.items():
        reading = _infer(str(name), values, mark, notes)
        if isinstance(reading, str):
            notes.append(f"left out column {name!r}: {reading}")
            continue
        if reading.kind == "number" and str(name) in conventions.marks:
            reading = dataclasses.replace(reading, decimal=conventions.marks[str(name)])
        if reading.kind == "date" and reading.day_first is None:
            reading = dataclasses.replace(reading, day_first=conventions.day_first)
        columns.append(dataclasses.replace(reading, missing=tuple(conventions.missing)))
    if not columns:
        raise ValueError("; ".join(["no column can serve as an input", *notes]))
    return tuple(columns)


def encode(
    columns: Sequence[Column], frame: pd.DataFrame, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The table [n, Σ width], and which rows hold a category that training never saw."""
    table = np.empty((len(frame), sum(column.width for column in columns)), order="F")
    unseen, start, conventions = np.zeros(len(frame), bool), 0, Conventions.of(frame)
    for column, name in zip(columns, find(frame.columns, (c.name for c in columns)), strict=True):
        conventions.check(str(name), column.decimal)
        table[:, start : start + column.width] = _encode(column, frame[name])
        if column.kind in ("category", "flag") and np.isnan(table[:, start]).any():
            new = np.isnan(table[:, start]) & (cells.labels(frame[name], cells.loose_label) != "")
            if new.any():
                notes.append(f"{cells.locate(frame[name], new)}, a category never seen in training")
            unseen |= new
        start += column.width
    return table, unseen


def settled(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """The usable columns, with types that any subset of the rows will read the same way."""
    typed, columns = {}, infer(frame, notes)
    for column, name in zip(columns, find(frame.columns, (c.name for c in columns)), strict=True):
        values = frame[name]
        if column.kind == "date" and not column.clock:
            values = cells.moments(values, column.day_first)
        if column.kind == "number":
            values = pd.Series(_encode(column, values)[:, 0], frame.index)
        typed[column.name] = values.astype("category") if column.kind == "category" else values
    return pd.DataFrame(typed)


def times(frame: pd.DataFrame, name: str) -> np.ndarray:
    """A column of dates or numbers, as numbers in the same order."""
    values = frame[find(frame.columns, [name])[0]]
    if values.dtype.kind not in "iufm" and cells.holds_dates(values):
        return cells.days(values, Conventions.of(frame).day_first)
    return as_numbers(values)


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


def as_numbers(column: pd.Series, decimal: str | None = None) -> np.ndarray:
    """A column that must hold finite numbers or missing values, as float64."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan)
    values, stray = cells.numbers(column, decimal)
    if stray.any() and (unit := _shared_unit(column)):
        return as_numbers(_without_unit(column, unit), decimal)
    if stray.any():
        place, other = cells.locate(column, stray), "," if decimal == "." else "."
        if decimal and cells.number(column[stray].iloc[0], other) is not None:
            raise ValueError(f"{place}, but the decimal mark in training was {decimal!r}")
        raise ValueError(f"{place}, which is not a number; fix or clear it{_MISSING_HINT}")
    if np.isinf(values).any():
        raise ValueError(f"{cells.locate(column, np.isinf(values))}; values must be finite")
    return values


def _encode(column: Column, values: pd.Series) -> np.ndarray:
    """[n, width], with NaN for missing values and for categories that training never saw."""
    values = cells.without(values, column.missing, column.decimal)
    if column.kind == "category":
        return _codes(column.levels, values)[:, None]
    if column.kind == "date":
        days = cells.clock_times(values) if column.clock else cells.days(values, column.day_first)
        angles = 2 * np.pi * (days[:, None] / np.array(column.cycles) % 1)
        return np.c_[days, np.sin(angles), np.cos(angles)]
    if column.kind == "flag":
        words = {**cells.FLAGS, "1": 1.0, "0": 0.0}
        return (
            pd.Series(cells.labels(values, cells.loose_label)).map(words).to_numpy(float)[:, None]
        )
    if values.dtype.kind not in "biufm":
        values = _without_unit(values, column.unit)
    return as_numbers(values, column.decimal)[:, None]


def _codes(levels: tuple[str, ...], values: pd.Series) -> np.ndarray:
    """A label matches as it is spelled; failing that, as the one label that means the same."""
    labels = cells.labels(values)
    codes = pd.Index(levels, dtype=object).get_indexer(labels).astype(float)
    codes[codes < 0] = np.nan
    if np.isnan(codes).any():
        meanings = _by_meaning(levels)
        for label in set(labels[np.isnan(codes)]):
            alike = meanings.get(cells.loose_label(label), [])
            if len(alike) == 1 and not all(map(cells.is_decorated, (label, levels[alike[0]]))):
                codes[labels == label] = alike[0]
    return codes


@functools.lru_cache(maxsize=32)
def _by_meaning(levels: tuple[str, ...]) -> dict[str, list[int]]:
    meanings: dict[str, list[int]] = {}
    for code, level in enumerate(levels):
        meanings.setdefault(cells.loose_label(level), []).append(code)
    return meanings


def _text_sample(column: pd.Series) -> list[str]:
    sample = column.head(_SAMPLED_CELLS).dropna().tolist() if column.dtype.kind in "OU" else []
    return [cell for cell in sample if isinstance(cell, str) and not cells.is_missing(cell)]


def _shared_mark(frame: pd.DataFrame) -> str | None:
    """The decimal mark, if all columns of text that show one show the same."""
    samples = (_text_sample(column) for _, column in frame.items())
    marks = {cells.decimal_mark(cells.split_unit(cell)[0] for cell in s) for s in samples if s}
    return shown.pop() if len(shown := marks & {".", ","}) == 1 else None


def _shared_unit(column: pd.Series) -> str | None:
    """The text that follows most of a column's numbers, as "km" does in "84,000 km"."""
    units = collections.Counter(cells.split_unit(cell)[1] for cell in _text_sample(column))
    unit, count = units.most_common(1)[0] if units else (None, 0)
    return unit if count >= _UNIT_SHARE * units.total() else None


def _without_unit(column: pd.Series, unit: str | None) -> pd.Series:
    """Cells without their unit; one with another unit is an error."""
    text = column.astype(object)
    parts = {
        cell: cells.split_unit(cell) for cell in text.dropna().unique() if isinstance(cell, str)
    }
    if other := [cell for cell, (_, own) in parts.items() if own not in (None, unit)]:
        wanted = f"but the column's unit is {unit!r}" if unit else "which is not a number"
        place = cells.locate(column, text.isin(other).to_numpy())
        raise ValueError(f"{place}, {wanted}; fix or clear it")
    return text.map(lambda cell: parts[cell][0] if cell in parts else cell) if unit else column


def _infer(name: str, column: pd.Series, mark: str | None, notes: list[str]) -> Column | str:
    """How to read a column, or the reason to leave it out; `mark` is the table's decimal mark."""
    if column.isna().all():
        return "it is empty"
    if column.dtype.kind == "m":
        return Column(name, "number")
    if column.dtype.kind == "b":
        return Column(name, "flag")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _category(name, column, declared=True)
    if column.dtype.kind in "OU" and cells.holds_clock_times(column):
        return Column(name, "date", cycles=(_DAY,), clock=True)
    if column.dtype.kind not in "iufc" and cells.holds_dates(column):
        return _date(name, column)
    unit = _shared_unit(column)
    if unit and column.nunique() > _FEW_LABELS:
        column = _without_unit(column, unit)
    else:
        unit = None
    sample = _text_sample(column)
    decimal = cells.decimal_mark(sample)
    if decimal in (None, "?") and any(map(cells.depends_on_mark, sample)):
        decimal = mark or (None if decimal else ".")
    values, stray = cells.numbers(column, None if decimal == "?" else decimal)
    known = values[~np.isnan(values)]
    if stray.sum() >= max(1, len(known)):
        return _category(name, column)
    if stray.any():
        # Codes such as 2, 4 and "more" are few, and their words are common.
        if column.nunique() <= _FEW_LABELS and stray.sum() >= max(3, 0.15 * len(known)):
            notes.append(f"read as categories: {cells.locate(column, stray)} among numbers")
            return _category(name, column)
        raise ValueError(
            f"{cells.locate(column, stray)} among numbers; fix or clear it{_MISSING_HINT}, or mark "
            "the column as categories (dtype 'category', or --categorical)"
        )
    if not len(known):
        return "it is empty"
    numbered = _IDENTIFIER.search(name.strip()) and (known == known.round()).all()
    if numbered and column.nunique() > 0.9 * len(known):
        return "it looks like an identifier"
    if sample and len(np.unique(known)) < len(set(cells.labels(column)) - {""}) <= _FEW_LABELS:
        spellings = {cells.label(cell) for cell in sample}
        if len({cells.number(cell, decimal or ".") for cell in spellings}) < len(spellings):
            return _category(name, column)  # Such as 1.1 beside 1.10: the spelling is the meaning.
    return Column(name, "number", decimal=decimal, unit=unit)


def _category(name: str, column: pd.Series, declared: bool = False) -> Column | str:
    levels, counts = np.unique(cells.labels(column), return_counts=True)
    named = levels != ""
    words = {*map(cells.loose_label, levels[:_FEW_LABELS])} - {""}
    if len(levels) < _FEW_LABELS and words and words <= {*cells.FLAGS}:
        return Column(name, "flag")
    # Labels that mostly stand alone would not recur in new rows.
    alone = (counts[named] == 1).sum() / max(1, counts[named].sum())
    if named.sum() > 5 and alone > (0.9 if declared else 0.6):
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
