"""A stream's rows, shuffled on disk, so that any share of them is a random sample.

A file may be sorted, and a loader may run only once. So each row gets a random key as it passes,
and each piece is stored in the order of its keys. A window is the rows with keys in one range.
"""

import math
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa

from jaxuq.data import streams
from jaxuq.data.rows import Inputs
from jaxuq.execution import devices

_KEY, _NUMBER = "jaxuq key", "jaxuq row"
WINDOW_ROWS, _WINDOW_CELLS, _LEAST_WINDOW_ROWS = 250_000, 8_000_000, 2_000


class Spool:
    """Reads this process's share of a stream into a folder.

    Attributes:
      rows: of all processes.
      windows: how many equal ones there are.
    """

    def __init__(self, stream: streams.Stream, folder: Path) -> None:
        self._stream, self._files, rows, cells = stream, list[Path](), 0, 1
        for table, start in stream.pieces(jax.process_index(), jax.process_count()):
            keys = np.random.default_rng(start).random(len(table))
            order = np.argsort(keys)
            cells = sum(math.prod(getattr(field.type, "shape", ())) for field in table.schema)
            table = table.take(order).append_column(_KEY, [keys[order]])
            table = table.append_column(_NUMBER, [start + order]).combine_chunks()
            self._files.append(folder / f"{start}.arrow")
            with pa.ipc.new_file(self._files[-1], table.schema) as file:
                file.write(table)
            rows += len(table)
        sizes = [
            np.frombuffer(b, np.int64)
            for b in devices.gather(np.array([rows, cells], np.int64).tobytes())
        ]
        self.rows, cells = sum(int(size[0]) for size in sizes), max(int(s[1]) for s in sizes)
        if not self.rows:
            raise ValueError("there are no rows")
        size = min(WINDOW_ROWS, max(_LEAST_WINDOW_ROWS, _WINDOW_CELLS // cells))
        self.windows = math.ceil(self.rows / size)

    def window(self, number: int) -> tuple[Inputs, Inputs]:
        """`(x, y)` in the stream's order, and the same on every process; all must call it."""
        bounds = np.array([number, number + 1]) / self.windows
        tables = [_read(file, bounds) for file in self._files]
        if jax.process_count() > 1:
            shares = devices.gather(_to_bytes(streams.joined(tables)) if tables else b"")
            tables = [pa.ipc.open_stream(share).read_all() for share in shares if share]
        table = streams.joined(tables).sort_by(_NUMBER)
        rows = self._stream.rows(table.drop_columns([_KEY, _NUMBER]), table[_NUMBER].to_numpy())
        del table, tables
        pa.default_memory_pool().release_unused()
        return rows


def _read(file: Path, bounds: np.ndarray) -> pa.Table:
    """A copy, since mapped pages would count as memory for as long as any slice lived."""
    with pa.memory_map(str(file)) as mapped:
        table = pa.ipc.open_file(mapped).read_all()
        first, last = np.searchsorted(table[_KEY].to_numpy(), bounds)
        return table.take(np.arange(first, last))


def _to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()
