"""Likelihoods: what a network's last layer means, and the loss that trains it."""

from jaxuq.likelihoods.base import Likelihood
from jaxuq.likelihoods.bernoulli import Bernoulli
from jaxuq.likelihoods.evidential import Evidential
from jaxuq.likelihoods.gaussian import Gaussian, SquaredError
from jaxuq.likelihoods.policy import Policy
from jaxuq.likelihoods.student_t import StudentT

__all__ = [
    "Bernoulli",
    "Evidential",
    "Gaussian",
    "Likelihood",
    "Policy",
    "SquaredError",
    "StudentT",
]
