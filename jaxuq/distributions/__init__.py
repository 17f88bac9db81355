"""Predictive distributions: one abstract base, a few families, and wrappers around any of them."""

from jaxuq.distributions.base import Moments, Predictive
from jaxuq.distributions.bounded import Bounded
from jaxuq.distributions.coercion import as_predictive
from jaxuq.distributions.conformalized import Conformalized
from jaxuq.distributions.counts import Counts
from jaxuq.distributions.cv_plus import CVPlus
from jaxuq.distributions.discrete import Bernoulli, Grid, Rounded
from jaxuq.distributions.joint import Copula, Joint
from jaxuq.distributions.laplace import Laplace
from jaxuq.distributions.location_scale import LocationScale
from jaxuq.distributions.mixture import Mixture
from jaxuq.distributions.piecewise import Piecewise
from jaxuq.distributions.point_mass import PointMass
from jaxuq.distributions.quantiles import Quantiles
from jaxuq.distributions.transformed import Affine, Table, Transform, Transformed

__all__ = [
    "Affine",
    "Bernoulli",
    "Bounded",
    "CVPlus",
    "Conformalized",
    "Copula",
    "Counts",
    "Grid",
    "Joint",
    "Laplace",
    "LocationScale",
    "Mixture",
    "Moments",
    "Piecewise",
    "PointMass",
    "Predictive",
    "Quantiles",
    "Rounded",
    "Table",
    "Transform",
    "Transformed",
    "as_predictive",
]
