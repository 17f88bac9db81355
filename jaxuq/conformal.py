"""Split conformal prediction: intervals with a finite-sample guarantee."""

import dataclasses

import numpy as np

from jaxuq.distributions import as_predictive
from jaxuq.distributions.base import Values
from jaxuq.distributions.conformalized import Scores
from jaxuq.distributions.conformalized import conformal_quantile as quantile
from jaxuq.metrics import matching_target

__all__ = ["Scores", "conformalize", "quantile"]


def conformalize(prediction: object, target: Values) -> Scores:
    """A function that gives further predictions intervals with a guarantee, at any coverage.

        lower, upper = conformalize(p_cal, y_cal)(p_new).interval(0.9)

    Args:
      prediction: [n] or [n, outputs], for rows that the model has not seen and that are
        exchangeable with those to come; anything that `distributions.as_predictive` takes.
      target: their targets, of the same shape.
    """
    point_std = float(np.std(np.asarray(target, float))) or 1.0
    distribution = as_predictive(prediction, point_std)
    scores = Scores.measure(distribution, np.asarray(matching_target(distribution, target)))
    return dataclasses.replace(scores, point_std=point_std)
