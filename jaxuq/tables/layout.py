"""Where the table lies among a file's records: below titles and units, and above footnotes."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jaxuq.data import cells
from jaxuq.tables.records import SAMPLE_LINES, Record

MOST_COLUMNS = 20_000
_MOST_UNIT_ROWS = 3
_TOTALS = {"total", "totals", "grand total", "sum", "total:"}
_FOOTNOTE = re.compile(r"(?i)(sources?|notes?|footnotes?)\b|[*†#]|```")
_RULE = re.compile(r":?[-=]{3,}:?")  # Under a Markdown header.
_YEARS = range(1800, 2200)

Note = Callable[[str], None]


class Head(NamedTuple):
    """The columns' names, with None for a blank margin, and how many records precede the data."""

    names: list[str | None]
    start: int


def filled(records: Iterable[Record], note: Note) -> Iterator[Record]:
    """The records that hold anything. Empty rows of cells between them are noted."""
    pending, skipped, count = list[int](), list[int](), 0
    for line, record in records:
        if any(map(str.strip, record)):
            skipped += pending
            pending, count, width = [], count + 1, len(record)
            yield line, record
        elif count > 1 and (len(record) > 1 or width == 1):
            pending.append(line)
    if skipped:
        note(f"skipped {len(skipped):,} empty row(s), the first in line {skipped[0]}")


def find_head(sample: list[Record], header: bool | None, spaced: bool, note: Note) -> Head:
    """Finds the header among the first filled records; `spaced` if spaces separate the cells."""
    head = [record for _, record in sample]
    counts = [sum(bool(cell.strip()) for cell in record) for record in head]
    usual = collections.Counter(reversed(counts)).most_common(1)[0][0]
    if header is False:  # A row with gaps is still a row; only a line of plain text is a title.
        is_title = [len(r) == 1 < usual and not is_value(r[0]) for r in head]
        first = is_title.index(False)
    else:
        first = _first_spaced(sample, usual) if spaced else _first_delimited(head, counts, usual)
    top, body = head[first], head[first + 1 :]
    named = _is_header(top, body) if header is None else header
    while not named and first and _is_data(head[first - 1]):
        first -= 1
    width = len(top) if named else max(map(len, head[first:]))
    if width > MOST_COLUMNS:
        raise ValueError(f"the table has {width:,} columns; the limit is {MOST_COLUMNS:,}")
    start = first + named
    while named and start - first <= _MOST_UNIT_ROWS and _is_units(head[start:], spaced):
        if not all(_RULE.fullmatch(cell.strip()) for cell in head[start] if cell.strip()):
            note(f"skipped line {sample[start][0]} under the header, which holds no number")
        start += 1
    if named and _has_row_names(head[start:], width, spaced):
        top, width = ["", *top], width + 1
    names, numbers = list[str | None](), map(str, itertools.count(1))
    body = [record for record in head[start:] if len(record) > 1 or width == 1]
    for i in range(width):
        given = top[i].strip() if named else ""
        used = any(i < len(record) and record[i].strip() for record in body)
        names.append(given or (None if not used else f"Unnamed: {i}" if named else next(numbers)))
    return Head(names, start)


def without_footer(
    rows: Iterable[Record], width: int, spaced: bool, note: Note
) -> Iterator[Record]:
    """The rows but for closing notes, which are noted; a closing row of totals is an error."""
    pending, recent = list[Record](), collections.deque[Record](maxlen=SAMPLE_LINES)
    for row in rows:
        if width > 1 and recent and _may_be_footnote(row, recent[-1], spaced):
            pending.append(row)
            continue
        yield from pending
        yield row
        pending = []
        recent.append(row)
    totals = [line for line, record in recent if _first_cell(record).casefold() in _TOTALS]
    if recent and totals == [recent[-1][0]]:
        raise ValueError(f"line {totals[0]} holds totals, not a row of data; remove it")
    if pending:
        note(f"skipped {len(pending):,} line(s) of text below the table, from line {pending[0][0]}")


def without_remarks(rows: Iterable[Record], width: int, note: Note) -> Iterator[Record]:
    """Space-separated rows without words that follow a last column of numbers, which are noted."""
    lines = []
    for line, record in rows:
        extra = record[width:]
        if extra and _is_number(record[width - 1]) and not any(map(is_value, extra)):
            lines.append(line)
            record = record[:width]
        yield line, record
    if lines:
        note(f"skipped words after the last column in {len(lines):,} row(s), from line {lines[0]}")


def is_value(cell: str) -> bool:
    """Whether this is a number under either decimal mark, or stands for a missing one."""
    return cells.number(cell) is not None or cells.number(cell, ",") is not None


def _first_cell(record: list[str]) -> str:
    return next(filter(None, map(str.strip, record)))


def _is_number(cell: str) -> bool:
    return is_value(cell) and not cells.is_missing(cell)


def _is_data(record: list[str]) -> bool:
    return len(record) > 1 and all(map(is_value, record))


def _may_be_footnote(row: Record, last_data: Record, spaced: bool) -> bool:
    (line, record), (last_line, above) = row, last_data
    if spaced:  # Prose falls apart into words, none of which is a number.
        is_full = len(record) == len(above) and record[-1][-1:].isdigit()
        return not is_full and any(map(_is_number, above)) and not any(map(_is_number, record))
    if len(record) > 2 and record[-1] and record[-2] and record[1]:  # The usual row, quickly.
        return False
    text, others = record[0].strip(), [cell for cell in record[1:] if cell.strip()]
    if not text or (others and not _FOOTNOTE.match(text)) or is_value(text):
        return False
    if others:
        return len(others) < sum(bool(cell.strip()) for cell in above[1:]) / 2
    is_prose = bool(_FOOTNOTE.match(text)) or len(text.split()) > len(above[0].split()) + 2
    return is_prose or len(record) == 1 or line > last_line + 1 or _is_number(above[0])


def _first_delimited(head: list[list[str]], counts: list[int], usual: int) -> int:
    first = next(i for i, count in enumerate(counts) if count >= min(usual, max(2, 0.6 * usual)))
    if counts[first] >= usual or (not head[first][0].strip() and counts[first] == usual - 1):
        return first
    # A line such as "Exported:,2024-01-31" gives way to a fuller header below it.
    later = range(first + 1, min(first + 6, len(head) - 1))
    fuller = (i for i in later if counts[i] >= usual and _is_header(head[i], head[i + 1 :], True))
    return next(fuller, first)


def _first_spaced(sample: list[Record], usual: int) -> int:
    """Prose splits into any number of words, so the search goes up from the first row of data."""
    is_data = [len(record) == usual and any(map(_is_number, record)) for _, record in sample]
    data = is_data.index(True) if any(is_data) else 0
    full = [i for i in range(data) if len(sample[i][1]) == usual]
    if not full or data - full[-1] > _MOST_UNIT_ROWS:
        return data - (data > 0 and len(sample[data - 1][1]) == usual - 1)
    first = full[-1]
    # Of two such lines with none between, the lower holds units.
    return first - (first - 1 in full and sample[first][0] - sample[first - 1][0] == 1)


def _is_header(top: list[str], body: list[list[str]], surely: bool = False) -> bool:
    """Whether words stand above numbers; in a table of words alone, unless `surely`."""
    numeric = [i for i, cell in enumerate(top[:200]) if cell.strip() and _holds_values(body[:5], i)]
    above = [is_value(top[i]) for i in numeric]
    if surely:
        return bool(above) and not any(above)
    if top[:2] == ["0", "1"] and top == [str(i) for i in range(len(top))]:  # As pandas writes.
        return True
    if _are_years(top, numeric) and not any(_are_years(record, numeric) for record in body):
        return True
    return not all(above) if above else not all(map(is_value, top[:200]))


def _holds_values(body: list[list[str]], column: int) -> bool:
    return any(column < len(r) and r[column].strip() and is_value(r[column]) for r in body)


def _are_years(record: list[str], columns: list[int]) -> bool:
    """Whether these cells are two or more years in equal steps."""
    texts = [record[i].strip() if i < len(record) else "" for i in columns]
    years = [int(text) for text in texts if text.isdecimal() and len(text) == 4]
    steps = {later - earlier for earlier, later in itertools.pairwise(years)}
    in_range = all(year in _YEARS for year in years)
    return len(years) == len(texts) > 1 and in_range and len(steps) == 1 and steps != {0}


def _is_units(rows: list[list[str]], spaced: bool) -> bool:
    """Whether the first row has no number, and words above most columns of numbers."""
    if len(rows) < 3 or any(map(_is_number, rows[0])):
        return False
    if all(_RULE.fullmatch(cell.strip()) for cell in rows[0] if cell.strip()):
        return True
    below = rows[1:][-5:]
    numeric = [
        i for i in range(len(below[0])) if any(_is_number(r[i]) for r in below if i < len(r))
    ]
    if spaced and len(rows[0]) < len(below[0]):
        return bool(numeric)
    words = [rows[0][i] for i in numeric if i < len(rows[0]) and not is_value(rows[0][i])]
    is_written_so = any(cells.split_unit(word)[1] for word in words)  # "5 kg" is a value.
    is_alone = not any(cell.strip() for i, cell in enumerate(rows[0]) if i not in numeric)
    return len(words) >= max(2 - is_alone, len(numeric) / 2) and not is_written_so


def _has_row_names(body: list[list[str]], width: int, spaced: bool) -> bool:
    """R leaves the column of row names out of the header."""
    if not body or not all(len(record) == width + 1 and record[-1].strip() for record in body):
        return False
    names = [record[0].strip() for record in body]
    counted = names == [str(row) for row in range(1, len(body) + 1)]
    plausible = not any(map(is_value, names)) or (spaced and all(map(str.isdecimal, names)))
    return counted or (plausible and len(set(names)) == len(names))
