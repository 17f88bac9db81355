"""Epistemic variance from a network's last layer, seen as a linear regression on its features."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, namespace
from jaxuq.distributions import Predictive
from jaxuq.distributions.location_scale import add_variance
from jaxuq.likelihoods import Likelihood, SquaredError
from jaxuq.linearized import evidence_precision
from jaxuq.methods.neural.inference import Forward, Inference, Member, TrainingPass
from jaxuq.registry import register

_RIDGES = np.logspace(-6, 4, 31)  # Relative to the mean eigenvalue.
_TRAINING_LEVERAGE = 0.1  # The most that the training rows may have, on average.


@register("jaxuq.methods.LastLayerLaplace")
@dataclasses.dataclass(frozen=True, repr=False)
class LastLayerLaplace(Inference):
    """Adds the epistemic variance φᵀ (ΦᵀΦ/σ² + τI)⁻¹ φ, where σ² is the training MSE.

    φ holds the features and a one. The prior precision τ maximises the evidence, by MacKay's
    fixed point τ = Σ λ/(λ + τ) / |w|² over the eigenvalues λ of ΦᵀΦ/σ².
    """

    @property
    def widens_outside(self) -> bool:
        return True

    def finish(
        self, measure: Callable[[], TrainingPass], likelihood: Likelihood, member: Member
    ) -> dict[str, np.ndarray]:
        features, _, weight, mse, _ = measure()
        eigenvalues, basis = _spectrum(features, weight)
        curvature = eigenvalues[:, None] / mse
        squared_norm = (_weights_of_the_mean(likelihood, member) ** 2).sum(0) + 1e-12
        precision = evidence_precision(curvature, squared_norm)
        return {"mse": mse, "basis": basis, "variances": 1 / (curvature + precision)}

    def predict(self, forward: Forward, likelihood: Likelihood, member: Member) -> Predictive:
        output = forward("predict", member["key"])
        latent = (_design(output.features) @ member["basis"]) ** 2 @ member["variances"]
        noise = member["mse"] if isinstance(likelihood, SquaredError) else 0.0
        return add_variance(likelihood.predictive(output.raw), aleatoric=noise, epistemic=latent)

    def loadings(self, forward: Forward, likelihood: Likelihood, member: Member) -> Array:
        along = _design(forward("predict", member["key"]).features) @ member["basis"]
        return along[:, None] * member["variances"].T[None] ** 0.5


@register("jaxuq.methods.Leverage")
@dataclasses.dataclass(frozen=True, repr=False)
class Leverage(Inference):
    """Adds MSE × φᵀ(ΦᵀΦ + τI)⁻¹φ to the epistemic variance: small near the training rows.

    Attributes:
      most_features: more are thinned evenly, to keep the eigendecomposition quick.
    """

    most_features: int = 256

    def finish(
        self, measure: Callable[[], TrainingPass], likelihood: Likelihood, member: Member
    ) -> dict[str, np.ndarray]:
        features, _, weight, mse, rows = measure()
        eigenvalues, basis = _spectrum(self._thinned(features), weight)
        ridges = eigenvalues.mean() * _RIDGES
        # The weakest ridge that leaves the training rows little leverage, however few they are.
        mean_leverage = (eigenvalues / (eigenvalues + ridges[:, None])).sum(1) / rows
        ridge = ridges[np.argmax(mean_leverage <= _TRAINING_LEVERAGE)]
        return {"mse": mse, "whitening": basis / np.sqrt(eigenvalues + ridge)}

    def predict(self, forward: Forward, likelihood: Likelihood, member: Member) -> Predictive:
        output = forward("predict", member["key"])
        whitened = _design(self._thinned(output.features)) @ member["whitening"]
        latent = (whitened**2).sum(1, keepdims=True) * member["mse"][None]
        noise = member["mse"] if isinstance(likelihood, SquaredError) else 0.0
        return add_variance(likelihood.predictive(output.raw), aleatoric=noise, epistemic=latent)

    def loadings(self, forward: Forward, likelihood: Likelihood, member: Member) -> Array:
        design = _design(self._thinned(forward("predict", member["key"]).features))
        return (design @ member["whitening"])[:, None] * member["mse"][None, :, None] ** 0.5

    def _thinned(self, features: Array) -> Array:
        return features[:, :: math.ceil(features.shape[1] / self.most_features)]


def _design(features: Array) -> Array:
    """Φ: the features and a one, [n, f + 1]."""
    return namespace(features).pad(features, ((0, 0), (0, 1)), constant_values=1)


def _spectrum(features: Array, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues [f + 1] and eigenvectors of the weighted ΦᵀΦ."""
    weighted = np.sqrt(weight)[:, None] * np.asarray(_design(features))
    eigenvalues, basis = np.linalg.eigh(weighted.T @ weighted)
    return np.maximum(eigenvalues, 0), basis


def _weights_of_the_mean(likelihood: Likelihood, member: Member) -> np.ndarray:
    """The head's weights [f + 1, outputs] on each output's mean, linearised at zero."""
    head = member["params"]["head"]
    weights = np.vstack([head["kernel"], head["bias"]])
    if isinstance(likelihood, SquaredError):
        return weights
    zero = jnp.zeros(weights.shape[1], jnp.float32)
    return weights @ np.asarray(jax.jacobian(lambda raw: likelihood.predictive(raw).mean())(zero)).T
