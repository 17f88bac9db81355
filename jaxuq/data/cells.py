"""Reads numbers, dates and labels out of text, as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

_NO_VALUE = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?", ".", "-", "--", "–", "—"}
_NO_NUMBER = _NO_VALUE | {"none", "missing", "n.a.", "n.a", "\\n"}
FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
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
_DATE = re.compile(
    rf"{_DAY_AND_MONTH}|^[12]\d{{3}}[./-]\d\d?[./-]\d|^[12]\d{{3}}-(?:0\d|1[012])$"
    rf"|\d[a-z]*[ ./-]+{_MONTH}[ .,/-]+\d\d|\b{_MONTH}[ .-]+(?:\d\d?[a-z]*,? +)?\d{{4}}",
    re.IGNORECASE,
)


def name_key(name: object) -> str:
    """A column's name without the stray spaces and letter case that should not matter."""
    return _tidy(name).casefold()


def label(cell: object) -> str:
    """One spelling for each category; the empty one for a missing value."""
    text = _tidy(cell)
    if (value := number(text)) is not None and len(text) < 16 and not np.isnan(value):
        return f"{value:.15g}"
    text = text.removesuffix(".")
    folded = text.casefold()
    # In a short code, such as the genotypes Aa and aa, case may be the meaning.
    return "" if folded in _NO_VALUE else text if len(text) < 3 and folded != "no" else folded


def number(cell: object, decimal: str = ".") -> float | None:
    """The cell's number, NaN if it stands for a missing value, or None if it is neither."""
    if isinstance(cell, int | float | np.number):
        return float(cell)
    text = _tidy(cell).replace("−", "-")
    if text.casefold() in _NO_NUMBER:
        return np.nan
    sign, digits, percent, closed = _DECORATION.findall(text)[0]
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


def labels(column: pd.Series) -> np.ndarray:
    """`label` of each cell."""
    codes, distinct = _factorize(column)
    return np.array([*map(label, distinct), ""], object)[codes]


def holds_dates(column: pd.Series) -> bool:
    """Whether the column has a date type, or most of a sample of its text looks like dates."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    sample = [_tidy(cell) for cell in column.dropna().head(200)]
    looks = [bool(_DATE.search(text[:40])) for text in sample if text.casefold() not in _NO_NUMBER]
    return sum(looks) > len(looks) / 2 and np.median([len(text) for text in sample]) < 45


def day_comes_first(column: pd.Series, usual: bool | None = None) -> bool | None:
    """How the column orders 01/02/2024: as its other cells show, or else as `usual` says."""
    if column.dtype.kind == "M":
        return usual
    parts = column.astype(str).str.strip().str.extract(_DAY_AND_MONTH).to_numpy(object)
    written = ~pd.isna(parts[:, 0])
    first, second = np.where(written[:, None], parts[:, [0, 2]], 0).astype(int).T
    if (first > 12).any() and (second > 12).any():
        raise ValueError(f"{locate(column, second > 12)}, but other rows put the day first")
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
    rest = np.isnan(parsed) & ~text.str.casefold().isin(_NO_NUMBER).to_numpy()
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
    parsed = pd.to_datetime(np.round(days(column, day_first) * 86_400_000), unit="ms")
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
