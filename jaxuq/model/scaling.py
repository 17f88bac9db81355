"""Standardising inputs and targets in float64, and undoing it."""

import dataclasses
from typing import Any

import numpy as np

from jaxuq._special import namespace
from jaxuq.errors import check_positive
from jaxuq.methods.base import without_outliers
from jaxuq.predictive import Predictive

_FARTHEST = 1e6  # Standard deviations; farther inputs would only overflow float32.
_GROSS = 15  # Times the range of the central 90%, past which a target is a gross outlier.


@dataclasses.dataclass(frozen=True, eq=False)
class InputScaling:
    """Fills missing values with the mean, and standardises each entry of the last axis.

    Attributes:
      shape: of one row.
      mean: of the training rows, [shape[-1]].
      std: likewise, or None to leave inputs as they are.
      gaps: columns that had missing values in training; each adds one that marks them.
    """

    shape: tuple[int, ...]
    mean: np.ndarray
    std: np.ndarray | None
    gaps: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, scale: bool, indicators: Any = None) -> "InputScaling":
        """`indicators` marks 0/1 columns to centre only: a rare category would become huge."""
        values = x.reshape(-1, x.shape[-1])
        missing = np.isnan(values)
        count = np.maximum(1, len(values) - missing.sum(0))
        with np.errstate(over="ignore", invalid="ignore"):
            mean = values.sum(0, where=~missing, dtype=float) / count
            centred = values - mean
            centred[missing] = 0
            std = np.sqrt(np.einsum("ij,ij->j", centred, centred) / count)
        if not np.isfinite(std).all():
            raise ValueError(f"input {np.argmin(np.isfinite(std))} holds values too large to scale")
        constant = np.ptp(centred, axis=0) <= 1e-15 * np.abs(mean)
        std[constant | (False if indicators is None else indicators)] = 1
        gaps = np.flatnonzero(missing.any(0) & ~missing.all(0) & (x.ndim == 2))
        return cls(x.shape[1:], mean, std if scale else None, gaps)

    def apply(self, x: Any) -> Any:
        """Scales NumPy or JAX rows [n, *shape]."""
        xp = namespace(x)
        if self.std is None and x.dtype.kind == "i":
            return x if not len(self.gaps) else self.apply(x * 1.0)
        missing = xp.isnan(x)
        if self.std is None:
            scaled = xp.where(missing, self.mean, x)
        elif xp is np:  # In place, since a large table is large three times over otherwise.
            scaled = x - self.mean
            scaled /= self.std
            scaled[missing] = 0
            scaled.clip(-_FARTHEST, _FARTHEST, out=scaled)
        else:
            scaled = xp.where(missing, 0, (x - self.mean) / self.std).clip(-_FARTHEST, _FARTHEST)
        return xp.concatenate([scaled, missing[:, self.gaps]], axis=1) if len(self.gaps) else scaled


@dataclasses.dataclass(frozen=True, eq=False)
class TargetScaling:
    """y = shift + factor × scaled, for each output.

    Attributes:
      shift: [outputs].
      factor: [outputs].
      flat: whether the user's target is [n], not [n, outputs].
    """

    shift: np.ndarray
    factor: np.ndarray
    flat: bool

    @classmethod
    def fit(cls, y: np.ndarray, setting: bool | float) -> "TargetScaling":
        """`setting` is True to standardise, False to do nothing, or a number to divide by."""
        flat, y = y.ndim == 1, y.reshape(len(y), -1)
        if setting is not True:
            check_positive("scale_target", setting or 1)
            return cls(np.zeros(y.shape[1]), np.full(y.shape[1], float(setting or 1)), flat)
        # A few gross outliers must not squeeze every other row into a speck.
        middle = np.median(y, axis=0)
        tamed = without_outliers(y - middle, _GROSS)
        with np.errstate(over="ignore"):
            std = tamed.std(0)
        if not np.isfinite(std).all():
            raise ValueError("the target holds values too large to scale")
        for_constant = np.maximum(np.abs(middle), 1) * (1e-6 if len(y) > 1 else 1)
        return cls(middle + tamed.mean(0), np.where(std > 0, std, for_constant), flat)

    def apply(self, y: np.ndarray) -> np.ndarray:
        """The scaled target, [n, outputs]."""
        return np.clip((y.reshape(len(y), -1) - self.shift) / self.factor, -1e9, 1e9)

    def undo(self, scaled: Predictive) -> Predictive:
        """The prediction in the target's own units and shape."""
        found = scaled.affine(self.shift, self.factor)
        return found[:, 0] if self.flat else found
