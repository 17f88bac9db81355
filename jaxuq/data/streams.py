"""Rows that come in batches, from Parquet files or from the user's own loader."""

import dataclasses
import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from jaxuq.data import frames, rows
from jaxuq.data.rows import Inputs
from jaxuq.files import PathLike

Source: TypeAlias = PathLike | Sequence[PathLike] | Iterable[Inputs]
_PIECE_CELLS = 1 << 22
_PAIR = ("x", "y")


class Piece(NamedTuple):
    """Some rows, and the number of the first among all rows."""

    table: pa.Table
    start: int


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """Rows that `fit` reads once, a batch at a time, and never holds all at once.

        jaxuq.fit(jaxuq.Stream("trips/"), "fare")
        jaxuq.fit(jaxuq.Stream((x, y) for x, y in loader))

    Attributes:
      source: a Parquet file, a folder, a pattern or a list of files; a `pyarrow.dataset.Dataset`;
        or any iterable of frames, or of `(x, y)` arrays. In a job of several processes each reads
        its own share of the Parquet row groups, and an iterable is taken to be its share.
      prepare: applied to each stretch of rows as a pandas frame, to drop or add columns.
    """

    source: Source
    prepare: Callable[[Any], Any] | None = None

    def pieces(self, process: int, processes: int) -> Iterator[Piece]:
        """This process's share."""
        import pyarrow.dataset

        source = self.source
        if isinstance(source, pyarrow.dataset.FileSystemDataset) or _names_files(source):
            try:
                yield from _parquet_pieces(source, process, processes)
            except pa.ArrowException as error:
                raise ValueError(f"{source} is not a readable Parquet table ({error})") from None
            return
        if isinstance(source, pyarrow.dataset.Dataset):
            source = source.to_batches()
        if not isinstance(source, Iterable) or rows.is_frame(source) or hasattr(source, "shape"):
            raise TypeError(f"a Stream takes Parquet files or batches, not {type(source).__name__}")
        start = process << 40  # No process knows how many rows the others have.
        for table in _gathered(map(_as_table, source)):
            yield Piece(table, start)
            start += len(table)

    def rows(self, table: pa.Table, numbers: np.ndarray) -> tuple[Inputs, Inputs]:
        """`(x, y)` as `fit` takes them; y is None for a frame, which holds its target."""
        if all(isinstance(field.type, pa.FixedShapeTensorType) for field in table.schema):
            x, y = (table[name].combine_chunks().to_numpy_ndarray()[..., 0] for name in _PAIR)
            return x, y
        frame = frames.from_arrow(table).set_axis(numbers)
        return self.prepare(frame) if self.prepare else frame, None


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """The tables' rows; a column may be whole numbers in one, and decimals or empty in another."""
    names = [set(table.column_names) for table in tables]
    if different := set.union(*names) - set.intersection(*names):
        raise ValueError(f"only some batches have the column {min(different)!r}")
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"the batches differ in their types or shapes ({error})") from None


def _names_files(source: object) -> bool:
    listed = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(item, str | os.PathLike) for item in listed)


def _parquet_pieces(source: Any, process: int, processes: int) -> Iterator[Piece]:
    import pyarrow.dataset as ds

    if _names_files(source):
        paths = [*map(os.fspath, source)] if isinstance(source, list | tuple) else os.fspath(source)
        if isinstance(paths, str) and not os.path.exists(paths):
            paths = sorted(glob.glob(paths)) or paths
        source = ds.dataset(paths, format="parquet", partitioning="hive")
    files = sorted(source.get_fragments(), key=lambda file: file.path)
    # Only footers are read here. A column's type in the first file need not be that in all.
    schemas = [source.schema, *(file.physical_schema for file in files)]
    schema = pa.unify_schemas(schemas, promote_options="permissive").remove_metadata()
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    options = ds.ParquetFragmentScanOptions(use_buffered_stream=True, pre_buffer=False)
    groups, start = (group for file in files for group in file.split_by_row_group()), 0
    for number, group in enumerate(groups):
        own, start = start, start + group.row_groups[0].num_rows
        if number % processes != process:
            continue
        for batch in group.to_batches(
            schema=schema,
            columns=names,
            batch_size=max(1, _PIECE_CELLS // len(names)),
            batch_readahead=0,
            fragment_scan_options=options,
            use_threads=False,
        ):
            yield Piece(pa.table(batch), own)
            own += len(batch)


def _as_table(batch: Inputs) -> pa.Table:
    if isinstance(batch, tuple | list) and len(batch) == len(_PAIR):
        x, y = rows.as_rows(batch[0]), rows.as_rows(batch[1], "y")
        if len(x) != len(y):
            raise ValueError(f"a batch's x has shape {x.shape}, but its y has shape {y.shape}")
        arrays = (x, y.astype(float).reshape(np.shape(batch[1])))
        # A further axis makes a tensor of a lone number.
        tensors = (np.ascontiguousarray(array)[..., None].copy() for array in arrays)
        return pa.table([*map(pa.FixedShapeTensorArray.from_numpy_ndarray, tensors)], _PAIR)
    frame = rows.as_table(batch)
    if not rows.is_frame(frame):
        raise TypeError(f"a batch must be a frame or (x, y) arrays, not {type(batch).__name__}")
    try:
        return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    except pa.ArrowException as error:
        raise ValueError(f"each column of a batch must have one type ({error})") from None


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small batches, joined into pieces."""
    waiting, size = [], 0
    for table in tables:
        waiting.append(table)
        if (size := size + table.nbytes) >= 4 * _PIECE_CELLS:
            yield joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield joined(waiting)
