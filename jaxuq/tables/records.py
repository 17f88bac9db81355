"""A text file's or a workbook's rows, as lists of text with their line numbers."""

import collections
import contextlib
import csv
import datetime
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from jaxuq.data import cells

Record = tuple[int, list[str]]
SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 24
_LONGEST_CELL = 1 << 24
_SPACES = " "
_END = "\uffff"  # Never a character.


@contextlib.contextmanager
def from_text(path: Path) -> Iterator[tuple[Iterator[Record], str]]:
    """Yields the records of a delimited file, and its delimiter."""
    with path.open("rb") as raw:
        sample = raw.read(_SAMPLE_BYTES)
    sample = sample if len(sample) < _SAMPLE_BYTES else sample[: sample.rfind(b"\n")]
    guess = charset_normalizer.from_bytes(
        sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if guess is None or "\0" in str(guess)[:4096]:
        raise ValueError(
            f"{path} is not a table in UTF-8, UTF-16 or Windows text, Excel or Parquet"
        )
    csv.field_size_limit(max(_LONGEST_CELL, csv.field_size_limit()))
    with path.open(encoding=guess.encoding, newline="") as file:
        try:
            head = list(itertools.islice(file, SAMPLE_LINES))
            head[:1] = [line.lstrip("\ufeff") for line in head[:1]]
            delimiter = _delimiter(head)
            if head and head[0].strip('\r\n"').lower() == f"sep={delimiter}":  # Excel's hint.
                head[0] = "\n"
            yield _split(itertools.chain(head, file), delimiter, strict=True), delimiter
        except csv.Error as error:
            raise ValueError(f"{path} may hold a quote that is never closed ({error})") from None
        except UnicodeDecodeError:
            raise ValueError(f"{path} mixes text encodings; save it as UTF-8") from None


def from_workbook(path: Path, sheet: str | None) -> Iterator[Record]:
    """The records of the named sheet, or of the only one that holds a table."""
    import python_calamine

    try:
        with path.open("rb") as file:
            book = python_calamine.load_workbook(file)
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"{path} has no sheet {sheet!r}; it has {book.sheet_names}")
        sheets = [book.get_sheet_by_name(name) for name in ([sheet] if sheet else book.sheet_names)]
    except python_calamine.CalamineError as error:
        raise ValueError(f"{path} is not a readable workbook ({error})") from None
    filled = [each for each in sheets if each.height > 1 and each.width > 1] or sheets[:1]
    if len(filled) > 1:
        names = ", ".join(repr(each.name) for each in filled)
        raise ValueError(f"{path} has tables on the sheets {names}; choose one with --sheet")
    for number, row in enumerate(filled[0].to_python(skip_empty_area=False), start=1):
        yield number, list(map(_text, row))


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.isoformat(" ") if isinstance(cell, datetime.datetime) else str(cell)


def _split(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[Record]:
    if delimiter == _SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    # An unclosed quote would silently swallow the rows after it, and so this last line too.
    lines = itertools.chain(lines, ["\n", _END])
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for record in reader:
        if record and record[-1].endswith(_END):
            if strict and record != [_END]:
                raise ValueError(f"the quote that opens in line {start} is never closed")
            return
        yield start, record
        start = reader.line_num + 1


def _delimiter(lines: list[str]) -> str:
    """The one that gives most lines one width, and then the most cells that are numbers."""

    def merit(delimiter: str) -> tuple[bool, float]:
        records = [record for _, record in _split(lines, delimiter) if "".join(record).strip()]
        width, count = (collections.Counter(map(len, records)).most_common(1) or [(0, 0)])[0]
        if width < 2 or count <= len(records) / 2:
            return False, 0.0
        # A header that it leaves whole shows that the mark belongs to the cells: 1,5 or 1 500.
        body = [cell for record in records[-50:] if len(record) == width for cell in record[:50]]
        whole = len(records[0]) == 1 and cells.number(records[0][0]) is None
        titled = any(cells.number(cell) is None for record in records[1:4] for cell in record)
        if whole and not titled and width == 2 and delimiter in ", ":
            return False, 0.0
        stronger = sum(any(mark in cell for mark in ";\t" if mark != delimiter) for cell in body)
        return delimiter != _SPACES, count / len(records) - stronger / len(body) + 1e-9

    best = max("\t;,|" + _SPACES, key=merit)
    return best if merit(best)[1] > 0 else "\t"
