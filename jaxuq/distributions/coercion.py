"""Whatever another library predicts, as a `Predictive`."""

import numpy as np

from jaxuq.arrays import Array, floating
from jaxuq.distributions.base import Predictive


def as_predictive(prediction: object, point_std: float = 0.0) -> Predictive:
    """From a `Predictive`, a distrax distribution, a pair `(mean, std)`, or means alone.

    Means alone get the standard deviation `point_std`.
    """
    if isinstance(prediction, Predictive):
        return prediction
    if hasattr(prediction, "batch_shape"):
        return Predictive.from_distrax(prediction)
    if isinstance(prediction, tuple) and len(prediction) == 2:
        return Predictive.normal(*map(_numbers, prediction))
    return Predictive.normal(_numbers(prediction), point_std)


def _numbers(values: object) -> Array:
    if hasattr(values, "detach"):  # A PyTorch tensor, on any device.
        values = values.detach().cpu()
    array = floating(values)
    return array.astype(float) if isinstance(array, np.ndarray) else array
