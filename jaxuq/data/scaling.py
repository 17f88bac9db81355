"""Standardising numeric inputs, in float64."""

import numpy as np

from jaxuq.arrays import Array, as_rank, floating, namespace
from jaxuq.records import record, static


@record("jaxuq.InputScaling")
class InputScaling:
    """Fills missing values with the mean, and standardises each entry of the last axis.

    Attributes:
      mean: of the training rows.
      std: likewise, or None to leave inputs as they are.
      limit: in standard deviations; farther inputs would only overflow float32.
    """

    mean: Array
    std: Array | None
    limit: float = static(default=1e6)

    @classmethod
    def fit(cls, x: np.ndarray, standardize: bool) -> "InputScaling":
        """From training rows [n, ...], in which NaN is missing."""
        values = x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1])
        missing = np.isnan(values)
        count = np.maximum(1, len(values) - missing.sum(0))
        with np.errstate(over="ignore", invalid="ignore"):
            mean = values.sum(0, where=~missing, dtype=float) / count
            centred = values - mean
            centred[missing] = 0
            std = np.sqrt(np.einsum("ij,ij->j", centred, centred) / count)
        if not np.isfinite(std).all():
            raise ValueError(f"input {np.argmin(np.isfinite(std))} holds values too large to scale")
        std[np.ptp(centred, axis=0) <= 1e-15 * np.abs(mean)] = 1
        return cls(mean, std if standardize else None)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The scaled rows, and which of their values were missing."""
        xp = namespace(x, self.mean)
        missing, mean = xp.isnan(x), as_rank(self.mean, x.ndim)
        if self.std is None:  # Integers, such as token numbers, stay integers.
            return (x if x.dtype.kind == "i" else xp.where(missing, mean, x)), missing
        std = as_rank(self.std, x.ndim)
        if xp is not np:
            filled = xp.where(missing, mean, floating(x))
            return ((filled - mean) / std).clip(-self.limit, self.limit), missing
        scaled = np.subtract(x, mean)  # Then in place, to hold a large table only twice.
        scaled /= std
        scaled[missing] = 0
        return scaled.clip(-self.limit, self.limit, out=scaled), missing
