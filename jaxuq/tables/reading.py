"""Reads a file's table in blocks, and settles its decimal marks."""

import contextlib
import itertools
import re
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
import pandas as pd

from jaxuq.data import cells
from jaxuq.data.conventions import Conventions
from jaxuq.errors import DataWarning, check_choice, check_count
from jaxuq.files import PathLike
from jaxuq.tables import layout, parsing, records, sources, typed_files

_BLOCK_CELLS = 1 << 19
_SAMPLED_CELLS = 300
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TWO_READINGS = re.compile(r"\D{0,3}[1-9]\d{0,2}([.,])\d{3}(?![\d.,])")


class Options(TypedDict, total=False):
    """What a file does not show by itself.

    Attributes:
      sheet: which of a workbook's sheets, if several hold tables.
      header: whether the first row names the columns; by default, unless it looks like data.
        Columns without names are called 1, 2, 3 and so on.
      delimiter: one character, "tab" or "space".
      skip_rows: how many lines to skip at the top.
      decimal: "." or ",".
      dates: "day_first" or "month_first".
      missing: further marks for a missing value, such as "-200" or "***".
      text: columns to keep as they are spelled, though they may look like numbers.
      usual_marks: the decimal mark, by column, for when the file does not show one.
    """

    sheet: str | None
    header: bool | None
    delimiter: str | None
    skip_rows: int
    decimal: str | None
    dates: str | None
    missing: Sequence[str | float]
    text: Sequence[str]
    usual_marks: Mapping[str, str]


class Block(NamedTuple):
    """Some rows: as the file spells them, and with numbers read. The index is the line number."""

    written: pd.DataFrame
    typed: pd.DataFrame


def read(path: PathLike, **options: Unpack[Options]) -> pd.DataFrame:
    """Reads a whole table; see `blocks`."""
    return join(blocks(path, **options))


def join(parts: Iterable[Block]) -> pd.DataFrame:
    """The typed rows of some blocks, as one frame."""
    frames = [block.typed for block in parts]
    return Conventions.of(frames[0]).attach(pd.concat(frames).infer_objects())


def blocks(path: PathLike, **options: Unpack[Options]) -> Generator[Block, None, None]:
    """Reads a table in blocks of bounded size. Titles, units and footnotes are skipped.

    The content tells the kind: delimited text, Excel, Parquet, JSON lines, Stata or ARFF, each
    plain or compressed. The path "-" is standard input.
    """
    for name in options:
        check_choice("option", name, Options.__annotations__)
    check_choice("decimal mark", options.get("decimal") or ".", (".", ","))
    check_choice("date order", options.get("dates") or "day_first", ("day_first", "month_first"))
    check_count("skip_rows", options.get("skip_rows", 0), minimum=0)
    given = options.get("missing", ())
    missing = [str(mark).strip() for mark in ([given] if np.isscalar(given) else given)]
    dates = options.get("dates")
    conventions = Conventions({}, [], None, dates == "day_first" if dates else None, missing)
    with sources.plain_file(path) as plain:
        if kind := typed_files.kind_of(plain):
            for frame in typed_files.frames(plain, kind, str(path), _BLOCK_CELLS):
                kept = (cells.without(column, missing) for _, column in frame.items())
                columns = (parsing.dated(column, conventions.day_first) for column in kept)
                yield Block(frame, conventions.attach(pd.concat(columns, axis=1)))
        else:
            yield from _from_records(plain, str(path), options, conventions)


def _from_records(
    plain: Path, name: str, options: Options, conventions: Conventions
) -> Iterator[Block]:
    with contextlib.ExitStack() as stack:
        with plain.open("rb") as file:
            is_workbook = file.read(4) in _WORKBOOKS
        skip, delimiter = options.get("skip_rows", 0), None
        if is_workbook:
            lines = records.from_workbook(plain, name, options.get("sheet"), skip)
        else:
            text = records.from_text(plain, name, options.get("delimiter"), skip)
            lines, delimiter = stack.enter_context(text)
        filled = layout.filled(lines, _note)
        sample = list(itertools.islice(filled, records.SAMPLE_LINES))
        if not sample:
            raise ValueError(f"{name} is empty")
        blanked = _with_gaps(sample, conventions.missing) if conventions.missing else sample
        names, start = layout.find_head(blanked, options.get("header"), delimiter == " ", _note)
        rows = layout.without_footer(
            itertools.chain(sample[start:], filled), len(names), delimiter == " ", _note
        )
        if delimiter == " ":
            rows = layout.without_remarks(rows, len(names), _note)
        size, marks = max(records.SAMPLE_LINES, _BLOCK_CELLS // len(names)), None
        as_text = {cells.name_key(column) for column in options.get("text", ())}
        while (part := list(itertools.islice(rows, size))) or marks is None:
            written = _frame(part, names, ragged=delimiter == " ")
            if marks is None:
                marks, conventions = _decimal_marks(written, options, delimiter, conventions)
            typed = parsing.typed(written, marks, as_text, conventions)
            yield Block(written, conventions.attach(typed))


def _with_gaps(lines: list[records.Record], marks: Sequence[str]) -> list[records.Record]:
    return [(n, ["NA" if cell.strip() in marks else cell for cell in row]) for n, row in lines]


def _note(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def _frame(part: list[records.Record], names: list[str | None], ragged: bool) -> pd.DataFrame:
    """Short rows end in missing values, unless spaces separate cells and hide which is absent."""
    width = len(names)
    for line, record in part:
        if len(record) != width:
            if "".join(record[width:]).strip() or (ragged and len(record) < width):
                raise ValueError(
                    f"line {line} has {len(record)} cells, but the table has {width} columns; if "
                    "it was split or started wrongly, give --delimiter or --skip_rows"
                )
            record[:] = (record + [""] * width)[:width]
    table = np.array([record for _, record in part], object).reshape(len(part), width)
    index = pd.Index([line for line, _ in part], name="line", dtype=int)
    for i, name in enumerate(names):
        if name is None and (filled := [bool(cell.strip()) for cell in table[:, i]]).count(True):
            raise ValueError(
                f"line {index[filled][0]} has a value in column {i + 1}, which has no name"
            )
    named = [i for i, name in enumerate(names) if name is not None]
    table = table if len(named) == width else table[:, named]
    return pd.DataFrame(table, index, [names[i] for i in named], dtype=object, copy=False)


def _decimal_marks(
    written: pd.DataFrame, options: Options, delimiter: str | None, conventions: Conventions
) -> tuple[list[str], Conventions]:
    """Each column's mark: as given, from its own cells, from the other columns', or as usual."""
    given, names = options.get("decimal"), list(map(str, written.columns))
    samples = [pd.unique(column)[:_SAMPLED_CELLS].tolist() for column in written.to_numpy().T]
    as_text = set(map(cells.name_key, options.get("text", ())))
    samples = [
        [] if cells.name_key(n) in as_text else s for n, s in zip(names, samples, strict=True)
    ]
    own = [given or cells.decimal_mark(sample) for sample in samples]
    shown = {mark for mark in own if mark in (".", ",")}
    shared = next(iter(shown)) if len(shown) == 1 else None
    fallback = "." if delimiter == "," and not shown else None
    # A workbook's numbers have no mark; only its text does.
    trained = {cells.name_key(k): v for k, v in options.get("usual_marks", {}).items() if delimiter}
    marks, noted, guessed = [], {}, []
    for name, sample, mark in zip(names, samples, own, strict=True):
        evident = mark if mark in (".", ",") else shared
        marks.append(evident or trained.get(cells.name_key(name)) or fallback or mark or ".")
        separators = {match[1] for match in map(_TWO_READINGS.match, sample) if match}
        if delimiter and marks[-1] != "?" and (mark or separators):
            noted[name] = marks[-1]
        if not given and separators - {evident}:
            guessed.append(name)
    return marks, conventions._replace(marks=noted, guessed=guessed, usual_mark=shared or fallback)
