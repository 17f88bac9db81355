"""Finds the table in a file, and gives its columns their types."""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxuq.data import cells
from jaxuq.errors import check_choice
from jaxuq.files import PathLike
from jaxuq.tables import records

MOST_COLUMNS = 20_000
_BLOCK_CELLS = 1 << 19
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TOTALS = {"total", "totals", "grand total", "sum", "total:"}


class Block(NamedTuple):
    """Some rows: as the file spells them, and with numbers read. The index is the line number."""

    written: pd.DataFrame
    typed: pd.DataFrame


def read(path: PathLike, **options: Any) -> pd.DataFrame:
    """Reads delimited text, Excel or Parquet, whole; `options` are those of `blocks`."""
    return pd.concat([block.typed for block in blocks(path, **options)]).infer_objects()


def blocks(
    path: PathLike,
    *,
    sheet: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    dates: str | None = None,
) -> Iterator[Block]:
    """Reads a table in blocks of bounded size. Blank rows and titles above it are skipped.

    Args:
      path: the file; its content tells its kind.
      sheet: which of a workbook's sheets, if several hold tables.
      header: whether the first row names the columns; by default, unless it looks like data.
        Columns without names are called 1, 2, 3 and so on.
      decimal: "." or ",", where the numbers do not show it.
      dates: "day_first" or "month_first", where the dates do not show it.
    """
    path = Path(path)
    check_choice("decimal mark", decimal or ".", (".", ","))
    check_choice("date order", dates or "day_first", ("day_first", "month_first"))
    if path.is_fifo() or path.is_char_device():
        raise ValueError(f"{path} is a stream; save the table to a file first")
    with path.open("rb") as file:
        magic = file.read(4)
    with contextlib.ExitStack() as stack:
        if magic == b"PAR1":
            yield from _parquet(path)
            return
        if magic in _WORKBOOKS:
            lines, delimiter = records.from_workbook(path, sheet), None
        else:
            lines, delimiter = stack.enter_context(records.from_text(path))
        filled = (line for line in lines if any(map(str.strip, line[1])))
        head = list(itertools.islice(filled, records.SAMPLE_LINES))
        if not head:
            raise ValueError(f"{path} is empty")
        names, start = _find_header([record for _, record in head], header)
        rows, marks = itertools.chain(head[start:], filled), None
        size = max(records.SAMPLE_LINES, _BLOCK_CELLS // len(names))
        while (part := list(itertools.islice(rows, size))) or marks is None:
            written = _frame(part, names, ragged=delimiter == " ")
            marks = marks or _decimal_marks(written, decimal, delimiter)
            columns = (written.iloc[:, i] for i in range(written.shape[1]))
            typed = [_typed(c, mark, dates) for c, mark in zip(columns, marks, strict=True)]
            yield Block(written, pd.concat(typed, axis=1))


def _parquet(path: Path) -> Iterator[Block]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        size, start = max(1, _BLOCK_CELLS // max(1, len(file.schema_arrow))), 1
        batches = file.iter_batches(size) if file.metadata.num_rows else [file.read()]
        for batch in batches:
            frame = batch.to_pandas()
            frame = frame.reset_index(drop=not any(frame.index.names))
            frame.index = pd.RangeIndex(start, start := start + len(frame))
            yield Block(frame, frame)
    except pa.ArrowException as error:
        raise ValueError(f"{path} is not a readable Parquet file ({error})") from None


def _find_header(head: list[list[str]], header: bool | None) -> tuple[list[str | None], int]:
    """The columns' names (None for a blank margin), and how many records precede the data."""
    counts = [sum(bool(cell.strip()) for cell in record) for record in head]
    usual = collections.Counter(reversed(counts)).most_common(1)[0][0]
    first = next(i for i, count in enumerate(counts) if count >= min(usual, max(2, 0.6 * usual)))
    # A line such as "Exported:,2024-01-31" gives way to a fuller header below it.
    for later in range(first + 1, min(first + 6, len(head) - 1)):
        fuller = counts[first] < usual <= counts[later]
        if fuller and _is_header(head[later], head[later + 1 :], surely=True):
            first = later
    top, body = head[first], head[first + 1 :]
    named = _is_header(top, body) if header is None else header
    width = len(top) if named else max(map(len, head[first:]))
    if width > MOST_COLUMNS:
        raise ValueError(f"the table has {width:,} columns; the limit is {MOST_COLUMNS:,}")
    # R leaves the column of row names out of the header.
    longer = named and body and all(len(r) == width + 1 and r[-1].strip() for r in body)
    if longer and all(record[0].strip() == str(row) for row, record in enumerate(body, start=1)):
        top, width = ["", *top], width + 1
    names: list[str | None] = []
    for i in range(width):
        given = top[i].strip() if named else ""
        used = any(i < len(record) and record[i].strip() for record in head[first:])
        number = str(sum(name is not None for name in names) + 1)
        names.append(given or (None if not used else f"Unnamed: {i}" if named else number))
    return names, first + named


def _is_header(top: list[str], body: list[list[str]], surely: bool = False) -> bool:
    """Whether words stand above numbers; in a table of words alone, unless `surely`."""
    above = [
        _is_value(cell)
        for i, cell in enumerate(top[:200])
        if cell.strip() and any(i < len(r) and r[i].strip() and _is_value(r[i]) for r in body[:5])
    ]
    if surely:
        return bool(above) and not any(above)
    if top[:2] == ["0", "1"] and top == [str(i) for i in range(len(top))]:  # As pandas writes.
        return True
    return not all(above) if above else not all(map(_is_value, top[:200]))


def _is_value(cell: str) -> bool:
    return cells.number(cell) is not None or cells.number(cell, ",") is not None


def _frame(part: list[records.Record], names: list[str | None], ragged: bool) -> pd.DataFrame:
    """Short rows end in missing values, unless spaces separate cells and hide which is absent."""
    width = len(names)
    for line, record in part:
        if len(record) != width:
            if "".join(record[width:]).strip() or (ragged and len(record) < width):
                raise ValueError(
                    f"line {line} has {len(record)} cells, but the table has {width} columns"
                )
            record[:] = (record + [""] * width)[:width]
    ends_in_total = part and next(filter(None, map(str.strip, part[-1][1]))).casefold() in _TOTALS
    above = part[-records.SAMPLE_LINES : -1]
    if ends_in_total and not any(record[0].strip().casefold() in _TOTALS for _, record in above):
        raise ValueError(f"line {part[-1][0]} holds totals, not a row of data; remove it")
    flat = pa.array(list(itertools.chain.from_iterable(r for _, r in part)), pa.string())
    columns, index = [], pd.Index([line for line, _ in part], name="line", dtype=int)
    for i, name in enumerate(names):
        column = pd.Series(pd.arrays.ArrowExtensionArray(flat[i::width]), index, name=name)
        if name is not None:
            columns.append(column)
        elif (filled := (column.str.strip() != "").to_numpy(bool)).any():
            raise ValueError(
                f"line {index[filled][0]} has a value in column {i + 1}, which has no name"
            )
    return pd.concat(columns, axis=1)


def _decimal_marks(written: pd.DataFrame, given: str | None, delimiter: str | None) -> list[str]:
    """Each column's mark: from its own cells, or else from the other columns'."""
    if given:
        return [given] * written.shape[1]
    own = [cells.decimal_mark(column.unique()[:300].tolist()) for _, column in written.items()]
    shown = {mark for mark in own if mark in (".", ",")}
    usual = shown.pop() if len(shown) == 1 else "." if delimiter == "," and not shown else None
    return [mark if mark in (".", ",") else usual or mark or "." for mark in own]


def _typed(column: pd.Series, decimal: str, dates: str | None) -> pd.Series:
    """Numbers where all cells are; otherwise text, with any numbers that dominate it read."""
    text = pa.array(column)
    if decimal != "," or not pc.any(pc.match_substring(text, ".")).as_py():
        with contextlib.suppress(pa.ArrowInvalid):
            plain = pc.replace_substring(text, ",", ".") if decimal == "," else text
            blanked = pc.if_else(pc.equal(plain, ""), None, plain)
            values = pc.cast(blanked, pa.float64()).to_numpy(zero_copy_only=False)
            return pd.Series(values, column.index, name=column.name)
    column = column.astype(object)
    sample, stray = cells.numbers(column.head(2_000), decimal)
    if stray.sum() > (~np.isnan(sample)).sum():
        if dates and cells.holds_dates(column):
            return cells.moments(column, dates == "day_first")
        return column.str.strip()
    values, stray = cells.numbers(column, decimal)
    typed = pd.Series(values, column.index, name=column.name)
    # "None" is a missing number in a column of numbers, but a label in a block without any.
    keep = stray | (np.isnan(values) & (np.isnan(values).all() or stray.any()))
    return typed.astype(object).where(~keep, column) if keep.any() else typed
