"""A text file's or a workbook's rows, as lists of text with their line numbers."""

import collections
import contextlib
import csv
import datetime
import functools
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import charset_normalizer

from jaxuq.data import cells

Record = tuple[int, list[str]]
SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 24
_LONGEST_CELL = 1 << 24
_SPACES = " "
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^>]*?\br="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>')
_SCANNED_BYTES, _EMPTY_CELLS = 1 << 24, 2_000_000
_END = "\uffff"  # Never a character.


@contextlib.contextmanager
def from_text(
    path: Path, name: str, delimiter: str | None, skip: int
) -> Iterator[tuple[Iterator[Record], str]]:
    """Yields the records of a delimited file, and its delimiter; errors call it `name`."""
    with path.open("rb") as raw:
        sample = raw.read(_SAMPLE_BYTES)
    sample = sample if len(sample) < _SAMPLE_BYTES else sample[: sample.rfind(b"\n")]
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0)
    # Bytes that are valid UTF-8 are hardly ever anything else, however unlike a language they look.
    guess = next((m for m in matches if "utf_8" in m.could_be_from_charset), matches.best())
    if guess is None or "\0" in str(guess)[:4096]:
        raise ValueError(
            f"{name} is not a table in UTF-8, UTF-16 or Windows text, Excel or Parquet"
        )
    csv.field_size_limit(max(_LONGEST_CELL, csv.field_size_limit()))
    with path.open(encoding=guess.encoding, newline="") as file:
        try:
            head = list(itertools.islice(file, SAMPLE_LINES))
            head[:1] = [line.lstrip("\ufeff") for line in head[:1]]
            head[:skip] = ["\n"] * len(head[:skip])  # Blank, so that lines keep their numbers.
            head += ["\n" for _ in itertools.islice(file, max(0, skip - len(head)))]
            head += itertools.islice(file, skip)
            delimiter = _named(delimiter) if delimiter else _delimiter(head)
            if head and head[0].strip('\r\n"').lower() == f"sep={delimiter}":  # Excel's hint.
                head[0] = "\n"
            yield _split(itertools.chain(head, file), delimiter, strict=True), delimiter
        except csv.Error as error:
            raise ValueError(f"{name} may hold a quote that is never closed ({error})") from None
        except UnicodeDecodeError:
            raise ValueError(f"{name} mixes text encodings; save it as UTF-8") from None


def from_workbook(path: Path, name: str, sheet: str | None, skip: int) -> Iterator[Record]:
    """The records of the named sheet, or of the only one that holds a table."""
    import python_calamine

    _check_extent(path, name)
    try:
        with path.open("rb") as file:
            book = python_calamine.load_workbook(file)
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"{name} has no sheet {sheet!r}; it has {book.sheet_names}")
        sheets = [book.get_sheet_by_name(own) for own in ([sheet] if sheet else book.sheet_names)]
    except python_calamine.CalamineError as error:
        raise ValueError(f"{name} is not a readable workbook ({error})") from None
    filled = [each for each in sheets if each.height > 1 and each.width > 1] or sheets[:1]
    if len(filled) > 1:
        names = ", ".join(repr(each.name) for each in filled)
        raise ValueError(f"{name} has tables on the sheets {names}; choose one with --sheet")
    for number, row in enumerate(filled[0].to_python(skip_empty_area=False), start=1):
        if number > skip:
            yield number, list(map(_text, row))


def _check_extent(path: Path, name: str) -> None:
    """The workbook's reader fills the whole rectangle up to its farthest cell, however empty."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as book:
        for entry in book.infolist():
            if "worksheets/" not in entry.filename or entry.file_size > _SCANNED_BYTES:
                continue
            places = _FILLED_CELL.findall(book.read(entry))
            letters = max((column for column, _ in places), key=lambda c: (len(c), c), default=b"")
            width = functools.reduce(lambda total, code: 26 * total + code - 64, letters, 0)
            height = max((int(row) for _, row in places), default=0)
            if width * height > max(_EMPTY_CELLS, 20 * len(places)):
                raise ValueError(
                    f"{name} has a sheet that reaches column {letters.decode()} and row "
                    f"{height:,}, but fills only {len(places):,} cells; clear the stray ones"
                )


def _named(delimiter: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": _SPACES}.get(delimiter, delimiter)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError(f"the delimiter must be one character, tab or space; got {delimiter!r}")
    return character


def _text(cell: object) -> str:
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
        if strict and reader.line_num > start and any(_is_ditto(c, delimiter) for c in record):
            raise ValueError(
                f'the lone " in line {start} swallows the rows up to line {reader.line_num}; '
                "write the value in the place of a ditto mark"
            )
        yield start, record
        start = reader.line_num + 1


def _is_ditto(cell: str, delimiter: str) -> bool:
    """Whether a quoted cell that spans lines was opened by a quote that is itself a whole cell."""
    text = cell.lstrip(" ") if delimiter != _SPACES else cell
    return text[:1] in (delimiter, "\r", "\n") and delimiter in cell and bool({*"\r\n"} & {*cell})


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
        if whole and delimiter == "," and _is_spaced_with_thousands(lines):
            return False, 0.0
        stronger = sum(any(mark in cell for mark in ";\t" if mark != delimiter) for cell in body)
        return delimiter != _SPACES, count / len(records) - stronger / len(body) + 1e-9

    best = max("\t;,|" + _SPACES, key=merit)
    return best if merit(best)[1] > 0 else "\t"


def _is_spaced_with_thousands(lines: list[str]) -> bool:
    """Whether spaces give every line one width, and each comma stands inside a number."""
    rows = [record for _, record in _split(lines, _SPACES) if record]
    commas = [cell for record in rows[1:50] for cell in record if "," in cell]
    same_width = len({len(record) for record in rows}) == 1 and len(rows[0]) > 1
    return same_width and all(
        cells.number(c) is not None or cells.number(c, ",") is not None for c in commas
    )
