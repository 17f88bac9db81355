"""A Gaussian posterior over the last layer of a trained network."""

import dataclasses
from typing import Any

import numpy as np

from jaxuq.methods._last_layer import LastLayer, design
from jaxuq.methods.base import Task, with_noise
from jaxuq.methods.point import Point
from jaxuq.networks import Output
from jaxuq.predictive import Predictive


@dataclasses.dataclass(frozen=True, repr=False)
class Laplace(Point):
    """Last-layer Laplace: epistemic variance φᵀ (ΦᵀΦ/σ² + τI)⁻¹ φ around a point network.

    φ holds the features and a one. The prior precision τ maximises the evidence, by MacKay's
    fixed point τ = Σ λ/(λ + τ) / |w|² over the eigenvalues λ of ΦᵀΦ/σ².
    """

    def finish(self, member: dict[str, Any], task: Task, rows: np.ndarray) -> dict[str, Any]:
        layer = LastLayer.measure(self, member, task, rows)
        (eigenvalues, basis), noise = layer.spectrum(), layer.noise
        curvature = eigenvalues[:, None] / noise
        head = member["params"]["head"]
        size = (head["kernel"] ** 2).sum(0) + head["bias"] ** 2 + 1e-12
        precision = np.ones_like(noise)
        for _ in range(50):
            precision = (curvature / (curvature + precision)).sum(0) / size + 1e-12
        found = {"noise": noise, "basis": basis, "spread": 1 / (curvature + precision)}
        return {name: value.astype(np.float32) for name, value in found.items()}

    def distribution(self, output: Output, member: dict[str, Any]) -> Predictive:
        latent = (design(output.features) @ member["basis"]) ** 2 @ member["spread"]
        return with_noise(output.raw, latent, member["noise"])
