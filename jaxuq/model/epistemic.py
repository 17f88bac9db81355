"""How a model's doubt at one row goes with that at another.

Loadings L(x), [n, outputs, r], say that the function is mean(x) + L(x) ξ for one ξ ~ N(0, I).
"""

import numpy as np

from jaxuq.arrays import Array, flat_rows, matmul, namespace
from jaxuq.calibration import Calibration
from jaxuq.data.features import Features
from jaxuq.distributions import Predictive
from jaxuq.methods.base import Fitted

_WAVES, _FLOOR = 64, 1e-3
_WAVE_LENGTH = 0.5  # The length scale of the remainder, relative to the spread of the inputs.


def random_waves(inputs: int) -> np.ndarray:
    """Frequencies [inputs, waves] of a smooth random field over standardised inputs."""
    return np.random.default_rng(0).normal(size=(inputs, _WAVES)) / (_WAVE_LENGTH * inputs**0.5)


def loadings(
    fitted: Fitted[object],
    calibration: Calibration | None,
    features: Features,
    final: Predictive,
    waves: Array,
) -> Array:
    """Loadings whose squares sum to the epistemic variance of the `final` prediction.

    The method gives what it can. The remainder, such as an evidential head's share or the widening
    beyond the data, varies smoothly with the inputs.
    """
    raw, own = fitted.predict(features), fitted.loadings(features)
    xp, variance = namespace(own), final.epistemic_variance()
    calibrated = (calibration(raw) if calibration else raw).epistemic_variance()
    given = xp.maximum(raw.epistemic_variance(), (own**2).sum(-1)) + 1e-30
    own = own * xp.sqrt(xp.minimum(calibrated, variance) / given + 1e-30)[..., None]
    # A floor keeps the root's derivative bounded where nothing remains.
    remainder = xp.sqrt(xp.abs(variance - (own**2).sum(-1)) + _FLOOR * variance + 1e-30)
    phases = matmul(flat_rows(features.dense), waves)
    field = xp.concatenate([xp.cos(phases), xp.sin(phases)], 1) / waves.shape[1] ** 0.5
    field = field[:, *[None] * (variance.ndim - 1)].astype(own.dtype)
    return xp.concatenate([own, remainder[..., None] * field], -1)
