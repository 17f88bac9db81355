"""Standardising the target in float64, and undoing it."""

import numpy as np

from jaxuq.arrays import Array
from jaxuq.distributions import Predictive
from jaxuq.errors import check_positive
from jaxuq.records import record

_GROSS = 15  # Times the range of the central 90%, past which a target is a gross outlier.
_LARGEST_SCALED = 1e9


@record("jaxuq.TargetScaling")
class TargetScaling:
    """y = shift + factor × scaled, with a shift and a factor for each output."""

    shift: Array
    factor: Array

    @classmethod
    def fit(cls, y: np.ndarray, setting: bool | float) -> "TargetScaling":
        """For targets [n, outputs]: True standardises, False does not, and a number divides."""
        if setting is not True:
            check_positive("scale_target", setting or 1)
            return cls(np.zeros(y.shape[1]), np.full(y.shape[1], float(setting or 1)))
        # A few gross outliers must not squeeze every other row into a speck.
        median = np.median(y, axis=0)
        clipped = without_outliers(y - median, _GROSS)
        with np.errstate(over="ignore"):
            std = clipped.std(0)
        if not np.isfinite(std).all():
            raise ValueError("the target holds values too large to scale")
        for_constant = np.maximum(np.abs(median), 1) * (1e-6 if len(y) > 1 else 1)
        return cls(median + clipped.mean(0), np.where(std > 0, std, for_constant))

    def apply(self, y: np.ndarray) -> np.ndarray:
        """The scaled targets [n, outputs]."""
        return np.clip((y - self.shift) / self.factor, -_LARGEST_SCALED, _LARGEST_SCALED)

    def undo(self, scaled: Predictive) -> Predictive:
        """A prediction [n, outputs] in the target's own units."""
        return scaled.affine(self.shift, self.factor)


def without_outliers(y: np.ndarray, reach: float) -> np.ndarray:
    """Targets clipped to the median ± `reach` times the range of their central 90%."""
    low, median, high = np.quantile(y, [0.05, 0.5, 0.95], axis=0)
    limit = np.where(high > low, reach * (high - low), np.inf)
    return np.clip(y, median - limit, median + limit)
