"""Predictive distributions: one abstract base, one family, and wrappers around any of them."""

from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.conformalized import Conformalized
from jaxuq.distributions.location_scale import LocationScale
from jaxuq.distributions.mixture import Mixture
from jaxuq.distributions.piecewise import Piecewise
from jaxuq.distributions.transformed import Affine, Transform, Transformed

__all__ = [
    "Affine",
    "Conformalized",
    "LocationScale",
    "Mixture",
    "Moments",
    "Piecewise",
    "Predictive",
    "Transform",
    "Transformed",
]
