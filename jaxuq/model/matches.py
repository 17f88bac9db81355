"""New rows that equal a training row, in tables where rows are known to recur."""

import numpy as np

from jaxuq.arrays import Array, flat_rows, matmul, namespace
from jaxuq.data.features import Features
from jaxuq.distributions import PointMass, Predictive
from jaxuq.records import record

_TOLERANCE = 1e-5  # On both keys; above float32's rounding, and far below any real difference.
_MOST_ROWS = 200_000


@record("jaxuq.Matches")
class Matches:
    """Gives a matched training row's discrete target a probability of its own.

    Copies are held out together, so no calibration ever sees how much a match is worth.

    Attributes:
      directions: two random ones, [inputs, 2], along which a row's keys are measured.
      keys: of the training rows, [rows, 2], sorted by the first.
      targets: [rows, 1].
      agreement: the share of pairs of rows with equal inputs whose targets were equal too.
    """

    directions: Array
    keys: Array
    targets: Array
    agreement: Array

    @classmethod
    def fit(cls, features: Features, y: np.ndarray, agreement: float) -> "Matches":
        """From the distinct training rows and one output's targets [n]."""
        x = np.asarray(flat_rows(features[:_MOST_ROWS].dense))
        directions = np.random.default_rng(0).normal(size=(x.shape[1], 2)) / x.shape[1] ** 0.5
        keys = x @ directions
        order = np.argsort(keys[:, 0])
        return cls(directions, keys[order], y[order, None], np.array(agreement))

    def __call__(self, prediction: Predictive, features: Features) -> Predictive:
        """The prediction [n, 1], with that mass on the rows that match."""
        keys = matmul(flat_rows(features.dense), self.directions)
        xp = namespace(keys)
        known, targets = xp.asarray(self.keys), xp.asarray(self.targets)
        nearest = xp.searchsorted((known[1:, 0] + known[:-1, 0]) / 2, keys[:, 0])
        is_match = (xp.abs(known[nearest] - keys) < _TOLERANCE).all(1, keepdims=True)
        return PointMass(prediction, targets[nearest], xp.where(is_match, self.agreement, 0))
