"""The rows on the device at each step: the table, and then each window of a stream in turn."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.arrays import PyTree, floor_power_of_two, padded
from jaxuq.training.batches import Batches
from jaxuq.training.step import Batch

_PADDED_ROWS = 1 << 15
_LEAST_ROOM, _SMALL_ROW_CELLS = 1 << 12, 256
_WINDOW_SLACK = 1.05  # A window's size is random.


class Run(NamedTuple):
    """One network to train: its seed, its rows, a swept setting, and a factor on its rates."""

    seed: tuple[int, ...]
    rows: np.ndarray
    setting: float = 0.0
    rate: float = 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class Windows:
    """Rows beyond those in memory; no fold holds them out.

    Attributes:
      sizes: about how many rows each window has.
      load: reads one by its number; None if it is empty.
    """

    sizes: Sequence[int]
    load: Callable[[int], Batch | None]

    def encoded(self, encode: Callable[[PyTree], PyTree]) -> "Windows":
        """The same, with the inputs passed through a function."""

        def load(number: int) -> Batch | None:
            rows = self.load(number)
            return rows and rows._replace(x=encode(rows.x))

        return Windows(self.sizes, load)


class Feed:
    """Any step's rows can be found anew, so that training can resume.

    Attributes:
      table: the rows in memory, padded as every window is.
    """

    def __init__(
        self,
        data: Batch,
        runs: Sequence[Run],
        batch_size: int,
        mask_fill: bool,
        windows: Windows | None,
    ) -> None:
        self._runs, self._batch_size, self._windows = runs, batch_size, windows
        self._own = [Batches(run.rows, batch_size, run.seed, mask_fill) for run in runs]
        sizes = windows.sizes if windows else ()
        self._room = max(_room_for(data), math.ceil(_WINDOW_SLACK * max(sizes, default=0)))
        self.table = Batch(*(padded(array, self._room) for array in data))
        self._starts = np.cumsum([0, *(math.ceil(n / batch_size) for n in (len(data.y), *sizes))])
        self._latest: tuple[tuple[int, int], Batch, list[Batches]] = ((0, 0), self.table, self._own)

    def steps_left(self, step: int) -> float:
        """How many steps from this one on use the same rows."""
        if not self._windows:
            return math.inf
        _, window, done = self._locate(step)
        return int(np.diff(self._starts)[window]) - done

    def take(self, first: int, count: int) -> tuple[Batch, Callable[[int], np.ndarray]]:
        """The rows for these steps, and a function from a run to its batches [count, size]."""
        data, batches, done = self.table, self._own, first
        if self._windows:
            epoch, window, done = self._locate(first)
            if self._latest[0] != (epoch, window):
                self._latest = ((epoch, window), *self._load(self._windows, epoch, window))
            _, data, batches = self._latest
            done += epoch * int(self._starts[1]) * (batches is self._own)
        return data, lambda run: batches[run].take(done, count)

    def _locate(self, step: int) -> tuple[int, int, int]:
        """The epoch, the window, of which the table is the first, and the steps taken in it."""
        epoch, rest = divmod(step, int(self._starts[-1]))
        window = int(np.searchsorted(self._starts, rest, side="right")) - 1
        return epoch, window, rest - int(self._starts[window])

    def _load(self, windows: Windows, epoch: int, window: int) -> tuple[Batch, list[Batches]]:
        data = windows.load(window - 1) if window else None
        if data is None:
            return self.table, self._own
        rows = np.random.default_rng((epoch, window)).permutation(len(data.y))[: self._room]
        if len(rows) < len(data.y):
            data = Batch(*(array[rows] for array in data))
        seeds = ((*run.seed, epoch, window) for run in self._runs)
        batches = [Batches(np.arange(len(rows)), self._batch_size, seed, False) for seed in seeds]
        pairs = zip(data, self.table, strict=True)
        return Batch(
            *(padded(a.astype(like.dtype, copy=False), self._room) for a, like in pairs)
        ), batches


def _room_for(data: Batch) -> int:
    """Rows are padded, so that tables of about one size share a program."""
    rows = len(data.y)
    if rows > _PADDED_ROWS:
        return rows
    is_small = data.x[0].size + data.y[0].size <= _SMALL_ROW_CELLS
    return max(2 * floor_power_of_two(rows), _LEAST_ROOM * is_small)
