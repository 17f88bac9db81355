"""The held-out predictions that a model keeps."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxuq import metrics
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
      y: [m, outputs]; NaN where an output is missing.
      weight: [m].
    """

    rows: np.ndarray
    fold: np.ndarray
    prediction: Predictive
    y: np.ndarray
    weight: np.ndarray

    def scores(self) -> Details:
        """Weighted `metrics.summary`, with a list for each score if there are several outputs."""

        def score(rows: np.ndarray, output: int) -> dict[str, float]:
            prediction, y = self.prediction[rows, output], self.y[rows, output]
            return metrics.summary(prediction, y, sample_weight=self.weight[rows])

        return self._by_output(score) | {"rows": len(self.y)}

    def interval_scores(self, lower: np.ndarray, upper: np.ndarray) -> Details:
        """The same for other 90% intervals of these rows, [m, outputs]."""

        def score(rows: np.ndarray, output: int) -> dict[str, float]:
            ends, y = (lower[rows, output], upper[rows, output]), self.y[rows, output]
            return metrics.scores_of_intervals(*ends, y, 0.9, self.weight[rows])

        return self._by_output(score)

    def _by_output(self, score: Callable[[np.ndarray, int], dict[str, float]]) -> Details:
        known = [np.flatnonzero(~np.isnan(y)) for y in self.y.T]
        outputs = [score(rows, output) if len(rows) else {} for output, rows in enumerate(known)]
        if len(outputs) == 1:
            return dict(outputs[0])
        return {
            name: [each.get(name, np.nan) for each in outputs] for name in max(outputs, key=len)
        }

    def __repr__(self) -> str:
        return f"CrossFit({len(self.rows):,} rows in {self.fold.max() + 1} folds)"
