"""Wider intervals outside the range of the training rows, where networks agree on a wrong line."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxuq.arrays import Array, evenly_spaced, matmul, namespace
from jaxuq.data.features import Features
from jaxuq.distributions import Predictive
from jaxuq.distributions.location_scale import add_variance
from jaxuq.records import record

_PROBED_ROWS, _MOST_PROBES = 16, 3_000
_INNER_STEP = 0.25  # Standard deviations to either side, for a slope within the range.
_OUTER_STEP = 0.3  # Of the range, for a slope beyond it.
# Beyond the range, a slope is wrong by about these shares of: its scatter within the range, its
# mean there, and the fit's own departure from that mean once outside.
_SCATTER_SHARE, _MEAN_SHARE, _DEPARTURE_SHARE = 0.5, 0.2, 0.7


@record("jaxuq.Extrapolation")
class Extrapolation:
    """Adds the epistemic variance Σⱼ (distance of input j outside its range)² × Var(slope j).

    It assumes that a function goes on bending as it did inside. It cannot see a gap between
    training rows, nor a new combination of familiar values.

    Attributes:
      low: of each scaled number in training.
      high: likewise.
      slope_variance: below the range and then above it, [2 × numbers, outputs].
    """

    low: Array
    high: Array
    slope_variance: Array

    @classmethod
    def fit(
        cls, predict: Callable[[Features], Predictive], features: Features
    ) -> "Extrapolation | None":
        """From a fit's slopes at some training rows; None unless rows are vectors of floats."""
        numbers = np.asarray(features.numbers)
        if numbers.ndim != 2 or numbers.dtype.kind != "f" or not numbers.size:
            return None
        low, high = numbers.min(0), numbers.max(0)
        sample = numbers[evenly_spaced(len(numbers), _MOST_PROBES)]
        rows, std = features[evenly_spaced(len(numbers), _PROBED_ROWS)], sample.std(0) + 1e-12
        # Of very many inputs only some are probed, and the others get their average.
        probed = evenly_spaced(len(low), _MOST_PROBES // (6 * len(rows)))

        def slopes(start: Array, step: np.ndarray) -> np.ndarray:
            """[rows, probed, outputs], as each input alone goes from `start` [rows, inputs] on."""
            probes = rows[np.repeat(np.arange(len(rows)), len(probed))]
            alone, means = np.tile(probed, len(rows))[:, None] == np.arange(len(low)), []
            for values in (start, start + step):
                moved = np.where(alone, np.repeat(values, len(probed), axis=0), probes.numbers)
                means.append(predict(dataclasses.replace(probes, numbers=moved)).mean())
            changes = np.reshape(means[1] - means[0], (len(rows), len(probed), -1))
            return changes / step[probed, None]

        inner = slopes(rows.numbers - _INNER_STEP * std, 2 * _INNER_STEP * std)
        usual = _SCATTER_SHARE**2 * inner.var(0) + (_MEAN_SHARE * inner.mean(0)) ** 2
        sides = []
        for end, sign in ((low, -1), (high, 1)):
            outer = slopes(np.tile(end, (len(rows), 1)), sign * _OUTER_STEP * (high - low + 1e-12))
            variance = usual + _DEPARTURE_SHARE**2 * ((outer - inner.mean(0)) ** 2).mean(0)
            variance[high[probed] == low[probed]] = 0
            by_input = (variance * std[probed, None] ** 2).mean(0) / std[:, None] ** 2
            by_input[probed] = variance
            sides.append(np.where((high > low)[:, None], by_input, 0))
        return cls(low, high, np.concatenate(sides))

    def __call__(self, prediction: Predictive, features: Features) -> Predictive:
        """The prediction [n, outputs], widened."""
        xp, numbers = namespace(features.numbers, self.low), features.numbers
        sides = [self.low[None] - numbers, numbers - self.high[None]]
        outside = xp.maximum(xp.concatenate(sides, axis=1), 0)
        if xp is np and not outside.any():
            return prediction
        return add_variance(prediction, epistemic=matmul(outside**2, self.slope_variance))
