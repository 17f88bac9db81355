"""The probability that a target is exactly one value, such as zero."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuq.arrays import Array, matmul, namespace
from jaxuq.data.features import Features
from jaxuq.distributions import Bernoulli, Predictive
from jaxuq.methods.base import Fitted
from jaxuq.priors import Prior, maximize_posterior
from jaxuq.records import record, static

_SLOPE_STD = 2.5  # Of the prior, for a signal with a standard deviation of one.
_LEAST_PROBABILITY = 0.01  # A least-squares estimate may leave [0, 1], and is clipped to this.


@record("jaxuq.Hurdle")
class Hurdle:
    """A logistic regression on what some classifiers say, fitted on their held-out rows.

    Attributes:
      classifiers: each fitted to whether the target is `value`.
      slopes: for the classifiers' signals.
      intercept: the logit when all are zero.
      value: the target's.
      clip: keeps an estimated probability this far from 0 and 1, for its logit.
    """

    classifiers: tuple[Fitted[Any], ...]
    slopes: Array
    intercept: Array
    value: float = static()
    clip: float = static(default=_LEAST_PROBABILITY)

    @classmethod
    def fit(
        cls,
        classifiers: Sequence[Fitted[Any]],
        held_out: Sequence[Predictive],
        hits: np.ndarray,
        weight: np.ndarray,
        value: float,
    ) -> "Hurdle":
        """From each classifier's held-out prediction [n, 1], and which rows hit the value."""
        signals, weight = np.asarray(_signals(held_out, cls.clip)), weight / weight.mean()
        centre, spread = signals.mean(0), signals.std(0) + 1e-6
        standardized, rate = (signals - centre) / spread, (weight @ hits + 0.5) / (len(hits) + 1)
        # No slope is negative: on pure noise, leaving a fold out shifts a fit away from that fold.
        slopes = {f"slope {i}": Prior(0, _SLOPE_STD, 0, 20, 0.1) for i in range(len(centre))}
        intercept = Prior(0, 10, -30, 30, math.log(rate / (1 - rate)))

        def log_likelihood(values: dict[str, float]) -> float:
            logits = values["intercept"] + standardized @ [values[name] for name in slopes]
            return float(weight @ (hits * logits - np.logaddexp(0, logits)))

        priors = slopes | {"intercept": intercept}
        best = maximize_posterior(log_likelihood, priors, len(hits), tolerance=1e-8)
        scaled = np.array([best[name] for name in slopes]) / spread
        return cls(
            tuple(classifiers), scaled, np.array([best["intercept"] - centre @ scaled]), value
        )

    def probability(self, features: Features) -> Array:
        """For new rows, [n, 1]."""
        return self.combine([classifier.predict(features) for classifier in self.classifiers])

    def combine(self, predictions: Sequence[Predictive]) -> Array:
        """The probability [n, 1], from each classifier's prediction."""
        logits = matmul(_signals(predictions, self.clip), self.slopes[:, None])
        return Bernoulli(logits + self.intercept[None]).mean()


def _signals(predictions: Sequence[Predictive], clip: float) -> Array:
    """Each classifier's mean and its logit, [n, 2 × classifiers]."""
    columns = []
    for prediction in predictions:
        mean = prediction.mean()
        xp = namespace(mean)
        inner = xp.clip(mean, clip, 1 - clip)
        columns += [mean, xp.log(inner / (1 - inner))]
    return namespace(*columns).concatenate(columns, axis=1)
