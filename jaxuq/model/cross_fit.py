"""The held-out predictions that a model keeps."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxuq import calibration, metrics
from jaxuq.arrays import evenly_spaced
from jaxuq.data.folds import Fold
from jaxuq.distributions import Predictive
from jaxuq.methods.base import Details
from jaxuq.registry import register


@register("jaxuq.CrossFit")
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossFit:
    """Up to 5,000 training rows, each as predicted by the fit that did not see it.

    `Model.predict_folds` gives those fits' predictions of other rows.

    Attributes:
      rows: their positions among the rows given to `fit`, [m]; a validation set's follow those.
      fold: the number of each one's fold, [m].
      prediction: calibrated and in the target's units, [m, outputs].
      y: [m, outputs].
      weight: [m].
    """

    rows: np.ndarray
    fold: np.ndarray
    prediction: Predictive
    y: np.ndarray
    weight: np.ndarray

    @classmethod
    def gather(
        cls,
        folds: Sequence[Fold],
        predictions: Sequence[Predictive],
        y: np.ndarray,
        weight: np.ndarray,
        positions: np.ndarray,
    ) -> "CrossFit":
        """From each fold's prediction, and all rows' targets, weights and positions."""
        numbers = np.repeat(np.arange(len(folds)), [len(fold.held) for fold in folds])
        kept = evenly_spaced(len(numbers), calibration.MOST_ROWS)
        rows = np.concatenate([fold.held for fold in folds])[kept]
        prediction = Predictive.concatenate(predictions)[kept]
        return cls(positions[rows], numbers[kept], prediction, y[rows], weight[rows])

    def scores(self) -> Details:
        """`metrics.summary`, with a list for each score if there are several outputs."""
        outputs = [metrics.summary(self.prediction[:, i], y) for i, y in enumerate(self.y.T)]
        by_name = {name: [output[name] for output in outputs] for name in outputs[0]}
        return {**(outputs[0] if len(outputs) == 1 else by_name), "rows": len(self.y)}

    def __repr__(self) -> str:
        return f"CrossFit({len(self.rows):,} rows in {self.fold.max() + 1} folds)"
