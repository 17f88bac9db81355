"""Split conformal prediction: intervals with a finite-sample guarantee."""

import numpy as np

from jaxuq.distributions.base import Predictive, Values
from jaxuq.distributions.conformalized import Scores
from jaxuq.distributions.conformalized import conformal_quantile as quantile
from jaxuq.metrics import matching_target

__all__ = ["Scores", "conformalize", "quantile"]


def conformalize(prediction: Predictive, target: Values) -> Scores:
    """A function that gives further predictions intervals with a guarantee, at any coverage.

        lower, upper = conformalize(p_cal, y_cal)(p_new).interval(0.9)

    Args:
      prediction: [n] or [n, outputs], for rows that the model has not seen and that are
        exchangeable with those to come.
      target: their targets, of the same shape.
    """
    return Scores.measure(prediction, np.asarray(matching_target(prediction, target)))
