"""Which rows each step sees. Shuffling on the host is far cheaper than sorting in XLA."""

import math

import numpy as np

_ROWS_PER_BLOCK = 1 << 15


class Batches:
    """One run's shuffled batches. Any stretch can be made anew, so that training can resume.

    Rows from the start of an epoch fill its last batch. With `mask_fill` they are marked by
    bitwise negation and carry no weight, which is the same as a short batch.
    """

    def __init__(self, rows: np.ndarray, size: int, seed: tuple[int, ...], mask_fill: bool) -> None:
        self._rows, self._size, self._seed, self._mask_fill = rows, size, seed, mask_fill
        self._epochs_per_block = max(1, _ROWS_PER_BLOCK // len(rows))
        self._steps_per_block = self._epochs_per_block * math.ceil(len(rows) / size)
        self._latest = (-1, rows)

    def take(self, first: int, count: int) -> np.ndarray:
        """Row numbers for steps `first` to `first + count`, [count, size]."""
        start, skip = divmod(first, self._steps_per_block)
        parts: list[np.ndarray] = []
        while count > 0:
            parts.append(self._block(start + len(parts))[skip : skip + count])
            count, skip = count - len(parts[-1]), 0
        return np.concatenate(parts)

    def _block(self, number: int) -> np.ndarray:
        latest = self._latest  # Another thread may replace it.
        if latest[0] != number:
            random = np.random.default_rng((*self._seed, number))
            epochs = random.permuted(np.tile(self._rows, (self._epochs_per_block, 1)), axis=1)
            fill = epochs[:, np.arange(-len(self._rows) % self._size) % len(self._rows)]
            filled = np.concatenate([epochs, ~fill if self._mask_fill else fill], axis=1)
            self._latest = latest = (number, filled.reshape(-1, self._size).astype(np.int32))
        return latest[1]
