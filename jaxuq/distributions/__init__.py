"""Predictive distributions: one abstract base, one family, and wrappers around any of them."""

from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.bounded import Bounded
from jaxuq.distributions.conformalized import Conformalized
from jaxuq.distributions.discrete import Bernoulli, Grid, Rounded
from jaxuq.distributions.location_scale import LocationScale
from jaxuq.distributions.mixture import Mixture
from jaxuq.distributions.piecewise import Piecewise
from jaxuq.distributions.point_mass import PointMass
from jaxuq.distributions.transformed import Affine, Table, Transform, Transformed

__all__ = [
    "Affine",
    "Bernoulli",
    "Bounded",
    "Conformalized",
    "Grid",
    "LocationScale",
    "Mixture",
    "Moments",
    "Piecewise",
    "PointMass",
    "Predictive",
    "Rounded",
    "Table",
    "Transform",
    "Transformed",
]
