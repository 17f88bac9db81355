"""Files whose columns carry their own types: Parquet, JSON lines, Stata and ARFF."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa

from jaxuq.data.frames import nullable_integers

_SIGNS = {
    "Parquet": re.compile(rb"PAR1"),
    "JSON lines": re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"'),
    "Stata": re.compile(rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00"),
    "ARFF": re.compile(rb"(\s*%[^\n]*\n)*\s*@relation\b", re.IGNORECASE),
}
_HEAD_BYTES = 1 << 16


def kind_of(path: Path) -> str | None:
    """Which of these formats a file has, by its first bytes."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return next((kind for kind, sign in _SIGNS.items() if sign.match(head)), None)


def frames(path: Path, kind: str, name: str, cells: int) -> Iterator[pd.DataFrame]:
    """The table in pieces, numbered from row 1; only Parquet streams, `cells` at a time."""
    start = 1
    try:
        for frame in _parquet(path, cells) if kind == "Parquet" else [_whole(path, kind)]:
            frame = frame.reset_index(drop=not any(frame.index.names))
            frame.index = pd.RangeIndex(start, start := start + len(frame))
            yield frame
    except (pa.ArrowException, ValueError, OSError, NotImplementedError, struct.error) as error:
        raise ValueError(f"{name} is not a readable {kind} file ({error})") from None


def _parquet(path: Path, cells: int) -> Iterator[pd.DataFrame]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    size = max(1, cells // max(1, len(file.schema_arrow)))
    for batch in file.iter_batches(size) if file.metadata.num_rows else [file.read()]:
        yield batch.to_pandas(types_mapper=nullable_integers)


def _whole(path: Path, kind: str) -> pd.DataFrame:
    if kind == "Stata":
        return pd.read_stata(path)
    if kind == "ARFF":
        from scipy.io import arff

        with path.open(encoding="utf-8") as file:
            frame = pd.DataFrame(arff.loadarff(file)[0])
        for column in frame.select_dtypes(object):  # Its labels come as bytes.
            labels = frame[column].str.decode("utf-8")
            frame[column] = labels.mask(labels == "?").astype("category")
        return frame
    import pyarrow.json

    return pyarrow.json.read_json(path).to_pandas(types_mapper=nullable_integers)
