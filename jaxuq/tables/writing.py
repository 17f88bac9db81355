"""CSV output in which no cell is a live formula."""

import re
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxuq.data import cells

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_PLAIN_NUMBER = r"^-?[0-9.,]+([eE][-+]?[0-9]+)?$"


def write_csv(frame: pd.DataFrame, file: TextIO, *, header: bool = True) -> None:
    """Writes rows to a file opened with `newline=""`, with every digit of each number.

    Text that a spreadsheet would run, such as =SUM(A1), gets a leading apostrophe.
    """
    if header:
        file.write(",".join(_column(pd.Series(frame.columns, dtype=object)).to_pylist()) + "\n")
    if len(frame):
        lines = pc.binary_join_element_wise(*(_column(c) for _, c in frame.items()), ",")
        file.write("\n".join(lines.to_pylist()) + "\n")


def _column(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pc.cast(pa.array(column, from_pandas=True), pa.string()).fill_null("")
    if pd.api.types.infer_dtype(column) != "string":
        column = column.astype(object).map(str, na_action="ignore")
    text = pa.array(column, pa.string(), from_pandas=True).fill_null("")
    suspect = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _PLAIN_NUMBER)
    )
    if pc.any(suspect).as_py():
        text = pa.array(map(_inert, text.to_pylist()), pa.string())
    # Semicolons and tabs split cells too, in the spreadsheets of some countries.
    special = pc.match_substring_regex(text, r'[,;"\t\r\n]')
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(special, quoted, text)


def _inert(text: str) -> str:
    harmless = cells.number(text) is not None or cells.number(text, ",") is not None
    return f"'{text}" if re.match(_FORMULA, text) and not harmless else text
