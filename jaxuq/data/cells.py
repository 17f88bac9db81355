"""Reads numbers, dates and labels out of text, as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

_NO_VALUE = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?", ".", "-", "--", "–", "—"}
NO_NUMBER = _NO_VALUE | {"---", "none", "missing", "n.a.", "n.a", "\\n"}
_DECISIVE_VOTES = 20  # A decimal mark that leads by this many cells needs no further ones.
FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# A sign, a currency, a percent sign, and an accountant's brackets.
_DECORATION = re.compile(r"^([-+(]?)\s?[$€£¥₹]?\s?(.*?)\s?[$€£¥₹]?\s?(%?)(\)?)$", re.DOTALL)
_GRAMMARS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{2,3}})*[{other} '’]\d{{3}})"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|[-+]?(?i:inf|infinity)"
    )
    for mark, other in (".,", ",.")
}
# As East Asian keyboards type them. NFKC would also turn 10² into 102.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_DAY_AND_MONTH = r"^(\d{1,2})([./-])(\d{1,2})[./-](?:\d{4}|\d{2})(?!\d)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WITH_UNIT = re.compile(
    r"([-+−]?\d[\d.,' ]*?) ?([^\W\d_][^\W\d]{0,11}[23²³]?(?:/\w{1,6})?|°\w?)\.?"
)
_CLOCK = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?|([01]\d|2[0-3])\.([0-5]\d)\.([0-5]\d)"
)
_DATE = re.compile(
    rf"{_DAY_AND_MONTH}|^[12]\d{{3}}[./-]\d\d?[./-]\d|^[12]\d{{3}}-(?:0\d|1[012])$"
    rf"|\d[a-z]*[ ./-]+{_MONTH}[ .,/-]+\d\d|\b{_MONTH}[ .-]+(?:\d\d?[a-z]*,? +)?\d{{4}}",
    re.IGNORECASE,
)


def name_key(name: object) -> str:
    """A column's name without the stray spaces and letter case that should not matter."""
    return _tidy(name).casefold()


def label(cell: object) -> str:
    """A category's spelling, without the spaces, case and full stop that should not matter."""
    if isinstance(cell, float | np.floating) and not math.fabs(cell) >= 1e15:
        return "" if math.isnan(cell) else f"{float(str(cell)):.15g}"
    text = _tidy(cell).removesuffix(".")
    folded = text.casefold()
    # In a short code, such as the genotypes Aa and aa, case may be the meaning.
    return text if len(text) < 3 and folded != "no" else folded


def loose_label(cell: object) -> str:
    """The same, with one spelling for each number, and the empty one for any missing value."""
    text = _tidy(cell)
    if (value := number(text)) is not None and len(text) < 16 and not np.isnan(value):
        return f"{value:.15g}"
    return "" if text.removesuffix(".").casefold() in _NO_VALUE else label(cell)


def is_decorated(cell: str) -> bool:
    """Whether a number comes with a currency or percent sign."""
    return any(sign in cell for sign in "$€£¥₹%")


def split_unit(cell: object) -> tuple[str, str | None]:
    """ "84,000 km" as its number's text and its unit; None where there is no such unit."""
    match = _WITH_UNIT.fullmatch(text := _tidy(cell))
    return (match[1], match[2].casefold()) if match and number(text) is None else (text, None)


def is_missing(cell: object) -> bool:
    """Whether this stands for no number."""
    return _tidy(cell).casefold() in NO_NUMBER


def depends_on_mark(cell: object) -> bool:
    """Whether this reads as two different numbers, as 1.250 and 1,250 do."""
    if not isinstance(cell, str) or not ("," in cell or "." in cell):
        return False
    point, comma = number(cell, "."), number(cell, ",")
    return point is not None and comma is not None and abs(point - comma) > 0


def number(cell: object, decimal: str = ".") -> float | None:
    """The cell's number, NaN if it stands for a missing value, or None if it is neither."""
    if isinstance(cell, int | float | np.number):
        return float(cell)
    text = _tidy(cell).replace("−", "-")
    if text.casefold() in NO_NUMBER:
        return np.nan
    unstarred = text.rstrip("*")  # A star points to a footnote.
    sign, digits, percent, closed = _DECORATION.findall(unstarred)[0]
    if (sign == "(") != bool(closed) or not _GRAMMARS[decimal].fullmatch(digits):
        return None
    value = float(re.sub(rf"[^\w+\-{decimal}]", "", digits).replace(",", "."))
    return (-value if sign in ("-", "(") else value) / (100 if percent else 1)


def decimal_mark(cells: Iterable[object]) -> str | None:
    """The mark that these cells show; "?" if they hold only the likes of 1,234; else None."""
    votes, in_doubt = {".": 0, ",": 0}, False
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            point, comma = number(cell, "."), number(cell, ",")
            if (point is None) != (comma is None):
                votes["," if point is None else "."] += 1
            in_doubt |= point is not None and "," in cell
            if abs(votes["."] - votes[","]) >= _DECISIVE_VOTES:
                break
    return max(votes, key=votes.__getitem__) if any(votes.values()) else "?" if in_doubt else None


def numbers(column: pd.Series, decimal: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A column as float64, and which cells hold something else; those and missing ones are NaN."""
    if column.dtype.kind == "c":
        raise ValueError(f"column {column.name!r} holds complex numbers")
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan), np.zeros(len(column), bool)
    codes, distinct = _factorize(column)
    decimal = decimal or decimal_mark(distinct[:2_000]) or "."
    if decimal == "?":
        cell = next(cell for cell in distinct if decimal_mark([cell]) == "?")
        raise ValueError(
            f"{locate(column, (column == cell).to_numpy(bool, na_value=False))}, where the comma "
            "may mark decimals or thousands; give the decimal mark (--decimal=. or --decimal=,)"
        )
    parsed = [*(number(cell, decimal) for cell in distinct), np.nan]
    return np.array(parsed, float)[codes], np.array([value is None for value in parsed])[codes]


def labels(column: pd.Series, spell: Callable[[object], str] = label) -> np.ndarray:
    """The spelling of each cell; the empty one for a missing value."""
    codes, distinct = _factorize(column)
    return np.array([*map(spell, distinct), ""], object)[codes]


def without(column: pd.Series, marks: Sequence[str], decimal: str | None = None) -> pd.Series:
    """The column with these marks as missing values; −200 also stands for −200.0."""
    if not marks:
        return column
    values = {value for value in map(number, marks) if value is not None}
    if column.dtype.kind == "f" and column.dtype.itemsize == 8:
        return column.mask(column.isin(values))
    codes, distinct = _factorize(column)
    mark = decimal if decimal in _GRAMMARS else "."
    is_mark = [_tidy(cell) in marks or number(cell, mark) in values for cell in distinct]
    return column.mask(np.array([*is_mark, False])[codes])


def holds_clock_times(column: pd.Series) -> bool:
    """Whether a sample holds only the likes of 13:05, or of 13.05.00 that are no dates."""
    sample = [_tidy(cell) for cell in column.dropna().head(200) if not is_missing(cell)]
    matches = [match for match in map(_CLOCK.fullmatch, sample) if match]
    could_be_dates = all(m[4] and int(m[4]) > 0 and 0 < int(m[5]) <= 12 for m in matches)
    return len(matches) == len(sample) and not could_be_dates


def clock_times(column: pd.Series) -> np.ndarray:
    """Times of day as fractions of a day; NaN where missing."""
    codes, distinct = _factorize(column)
    matches = [_CLOCK.fullmatch(_tidy(cell)) for cell in distinct]
    unread = [
        not (match or is_missing(cell)) for match, cell in zip(matches, distinct, strict=True)
    ]
    if (stray := np.array([*unread, False])[codes]).any():
        raise ValueError(f"{locate(column, stray)}, which is not a time of day")

    def seconds(match: re.Match[str] | None) -> float:
        parts = [float(part) for part in match.groups() if part] if match else [np.nan]
        return sum(part * unit for part, unit in zip(parts, (3_600, 60, 1), strict=False))

    return np.array([*map(seconds, matches), np.nan])[codes] / 86_400


def holds_dates(column: pd.Series) -> bool:
    """Whether the column has a date type, or most of a sample of its text looks like dates."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    sample = [_tidy(cell) for cell in column.dropna().head(200)]
    looks = [bool(_DATE.search(text[:40])) for text in sample if text.casefold() not in NO_NUMBER]
    return sum(looks) > len(looks) / 2 and np.median([len(text) for text in sample]) < 45


def day_comes_first(column: pd.Series, usual: bool | None = None) -> bool | None:
    """How the column orders 01/02/2024: as `usual` says, which its cells must not contradict."""
    if column.dtype.kind == "M":
        return usual
    parts = column.astype(str).str.strip().str.extract(_DAY_AND_MONTH).to_numpy(object)
    written = ~pd.isna(parts[:, 0])
    first, second = np.where(written[:, None], parts[:, [0, 2]], 0).astype(int).T
    if (first > 12).any() and (second > 12).any():
        raise ValueError(f"{locate(column, second > 12)}, but other rows put the day first")
    if usual is not None and (conflict := (second if usual else first) > 12).any():
        raise ValueError(
            f"{locate(column, conflict)}, but the {'day' if usual else 'month'} was taken to come "
            "first; write dates as 2024-01-31, or say which this table has (--dates)"
        )
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).any())
    if usual is None and (first != second).any():
        if set(parts[written, 1]) == {"."}:
            return True
        raise ValueError(
            f"{locate(column, first != second)}, which may put the day or the month first; "
            "write dates as 2024-01-31, or say which (--dates=day_first or --dates=month_first)"
        )
    return usual


def days(column: pd.Series, day_first: bool | None = None) -> np.ndarray:
    """Dates as days since 1970, in UTC where they carry a zone; NaN where missing."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return _since_1970(pd.to_datetime(column, utc=True))
    codes, distinct = _factorize(column)
    text = pd.Series([*map(_tidy, distinct), ""], dtype=object)
    parsed = _since_1970(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))
    rest = np.isnan(parsed) & ~text.str.casefold().isin(NO_NUMBER).to_numpy()
    if rest.any():
        day_first = day_comes_first(column, day_first)
        dated = rest & np.array([bool(_DATE.search(cell)) for cell in text])
        ordered = text.str.match(_DAY_AND_MONTH).to_numpy(bool)
        for rows, swap in ((dated & ordered, bool(day_first)), (dated & ~ordered, False)):
            read = pd.to_datetime(
                text[rows], format="mixed", dayfirst=swap, utc=True, errors="coerce"
            )
            parsed[rows] = _since_1970(read)
        if (unread := (rest & np.isnan(parsed))[codes]).any():
            raise ValueError(f"{locate(column, unread)}, which is not a date")
    return parsed[codes]


def moments(column: pd.Series, day_first: bool | None) -> pd.Series:
    """`days` as a column of timestamps, to the millisecond."""
    # Through NumPy, since pandas 2.2 can overflow on floats with gaps.
    parsed = np.round(days(column, day_first) * 86_400_000).astype("datetime64[ms]")
    return pd.Series(parsed, column.index, name=column.name)


def locate(column: pd.Series, marked: np.ndarray) -> str:
    """Names the first marked cell: "column 'age', row 7 holds 'old'"."""
    first, others = int(np.argmax(marked)), int(marked.sum()) - 1
    place = f"column {column.name!r}, {column.index.name or 'row'} {column.index[first]}"
    more = f" (and {others:,} more like it)" if others else ""
    return f"{place} holds {str(column.iloc[first])[:60]!r}{more}"


def _factorize(column: pd.Series) -> tuple[np.ndarray, list[object]]:
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise ValueError(f"column {column.name!r} holds lists or other nested values") from None
    return codes, list(distinct)


def _since_1970(moments: pd.Series) -> np.ndarray:
    return np.array((moments - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1), float)


def _tidy(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).translate(_FULL_WIDTH).split())
