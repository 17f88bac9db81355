"""Scaled inputs as a method receives them, before it picks an encoding."""

import functools

import numpy as np

from jaxuq.arrays import Array, namespace, padded
from jaxuq.records import record, static

# A category with more labels gets `LabelEffects`, and indicators only for its frequent ones.
MOST_INDICATORS, FREQUENT_SHARE = 100, 0.02


@record("jaxuq.DenseLayout")
class DenseLayout:
    """How `Features.dense` adds indicator columns to the numbers.

    Attributes:
      category: for each indicator, its column among the codes.
      level: the code that it marks.
      share: the share of training rows with that code, which stands in for a missing one.
      gaps: the numbers that were missing in training; each adds a column that marks them.
      order: a permutation of all columns, or None.
      centred: whether an indicator has its share subtracted. It is never divided by its
        standard deviation, since a rare label would become huge.
    """

    category: Array
    level: Array
    share: Array
    gaps: Array
    order: Array | None = None
    centred: bool = static(default=True)

    @classmethod
    def fit(cls, codes: np.ndarray, missing: np.ndarray, centred: bool) -> "DenseLayout":
        """From the training rows' codes [n, categories] and missing numbers [n, ...]."""
        category, level, share = [], [], []
        for column, values in enumerate(codes.T):
            counts = np.bincount(values[values >= 0], minlength=1)
            marked = range(1 if len(counts) == 2 else len(counts))
            if len(counts) > MOST_INDICATORS:
                marked = range(int((counts >= FREQUENT_SHARE * len(values)).sum()))
            for code in marked:
                category.append(column)
                level.append(code)
                share.append(counts[code] / len(values))
        is_table = missing.ndim == 2
        gaps = np.flatnonzero(missing.any(0) & ~missing.all(0)) if is_table else np.zeros(0)
        return cls(
            category=np.array(category, np.int32),
            level=np.array(level, np.int32),
            share=np.array(share, float),
            gaps=gaps.astype(np.int32),
            centred=centred,
        )


@record("jaxuq.Features")
class Features:
    """Rows of scaled numbers and category codes.

    Attributes:
      numbers: [n, ...], with the training mean where one is missing.
      missing: which those are, of the same shape.
      codes: [n, categories]; −1 for a label that training never saw.
      layout: how `dense` is made.
    """

    numbers: Array
    missing: Array
    codes: Array
    layout: DenseLayout

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray | slice) -> "Features":
        return Features(self.numbers[rows], self.missing[rows], self.codes[rows], self.layout)

    def followed_by(self, other: "Features") -> "Features":
        """These host rows, and then the other's."""
        numbers, missing = np.r_[self.numbers, other.numbers], np.r_[self.missing, other.missing]
        return Features(numbers, missing, np.r_[self.codes, other.codes], self.layout)

    @functools.cached_property
    def dense(self) -> Array:
        """One array [n, ...]: the numbers, an indicator for each label, and marks of gaps."""
        layout, numbers = self.layout, self.numbers
        if not len(layout.level) and not len(layout.gaps):
            return numbers
        xp = namespace(numbers, layout.share)
        dtype = numbers.dtype if numbers.dtype.kind == "f" else float
        codes, share = self.codes[:, layout.category], xp.asarray(layout.share, dtype)[None]
        indicators = xp.where(codes < 0, share, (codes == layout.level[None]).astype(dtype))
        if layout.centred:
            indicators -= share
        parts = (numbers, indicators, self.missing[:, layout.gaps])
        dense = xp.concatenate([part.astype(dtype, copy=False) for part in parts], axis=1)
        return dense if layout.order is None else dense[:, layout.order]

    @functools.cached_property
    def dense32(self) -> Array:
        """`dense` in the 32-bit type that networks compute in; all of them share this one copy."""
        dense = self.dense
        return padded(dense, len(dense)) if isinstance(dense, np.ndarray) else dense
