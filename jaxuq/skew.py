"""Correcting lopsided errors, so that each side of an interval misses as often as it should."""

import dataclasses

import numpy as np

from jaxuq import special
from jaxuq.arrays import Array, as_rank
from jaxuq.calibration import HeldOut
from jaxuq.distributions import LocationScale, Mixture, Predictive
from jaxuq.priors import Prior, maximize_posterior
from jaxuq.records import record

_LEAST_ROWS, _MOST_ROWS = 100, 2_000
_SIGNIFICANT = 3.0  # Standard errors by which the skewness must differ from zero.
_LEAST_SKEWNESS = 0.25  # Less moves under a point from one 5% tail to the other.
_WEIGHTS = (0.4, 0.4, 0.2)  # Of the copies, from the short side to the long one.
_PRIORS = {
    "shift": Prior(mean=0, std=0.3, low=-1, high=1, start=0),
    "log_gap": Prior(mean=-0.5, std=1, low=-3, high=1, start=-0.5),
    "log_growth": Prior(mean=0.5, std=0.5, low=0, high=1.5, start=0.6),
    "log_width": Prior(mean=-0.7, std=1, low=-2.5, high=0.5, start=-0.7),
    "tail": Prior(mean=0.5, std=1, low=0.01, high=1, start=0.5),
}


@record("jaxuq.Skew")
class Skew:
    """Replaces a distribution by a mixture of copies, which widen towards the long side.

    Attributes:
      weights: of the copies, [copies].
      shifts: of each, in the row's own standard deviations.
      widths: the factor on each one's scales.
      tail: the factor on every 1 / degrees of freedom, since the copies now make the long tail.
    """

    weights: Array
    shifts: Array
    widths: Array
    tail: Array

    def __call__(self, prediction: Predictive) -> Predictive:
        """The corrected prediction."""
        xp, shape = prediction._namespace(self.weights), (*prediction.shape, len(self.weights))
        shifts = prediction.stddev()[..., None] * as_rank(self.shifts, len(shape))
        lighter = prediction.map_components(_lighten, as_rank(self.tail, prediction.ndim))
        copies = lighter[..., None]._broadcast_to(shape).stretch(self.widths).affine(shifts, 1.0)
        return Mixture((copies,), (xp.broadcast_to(self.weights, shape),), modes=True)


def _lighten(inner: Predictive, tail: Array) -> Predictive:
    if isinstance(inner, LocationScale) and inner.df is not None:
        return dataclasses.replace(inner, df=inner.df / tail)
    return inner


def fit(held_out: HeldOut) -> Skew | None:
    """By likelihood, for one calibrated output [n]; None unless its errors are clearly skewed."""
    prediction, y, weight = held_out.thinned(_MOST_ROWS)
    rows = weight.sum() ** 2 / (weight @ weight)
    probits = special.scipy_special().ndtri(np.clip(prediction.cdf(y), 1e-4, 1 - 1e-4))
    centred = probits - np.average(probits, weights=weight)
    second, third = (np.average(centred**k, weights=weight) for k in (2, 3))
    skewness = third / (second**1.5 + 1e-30)
    if rows < _LEAST_ROWS or abs(skewness) < max(_LEAST_SKEWNESS, _SIGNIFICANT * (6 / rows) ** 0.5):
        return None

    def decode(values: dict[str, float]) -> Skew:
        growth, weights = np.exp(values["log_growth"]), np.array(_WEIGHTS)
        places = np.sign(skewness) * np.exp(values["log_gap"]) * np.array([-1, 0, growth])
        return Skew(
            weights=weights,
            shifts=values["shift"] + places - weights @ places,
            widths=np.exp(values["log_width"]) * growth ** np.array([-1, 0, 1]),
            tail=np.asarray(values["tail"]),
        )

    best = maximize_posterior(
        lambda values: float(weight @ decode(values)(prediction).log_prob(y)),
        _PRIORS,
        len(y),
        tolerance=1e-4,
        iterations=20,
    )
    return decode(best)
