"""Likelihoods: what a network's last layer means, and the loss that trains it."""

from jaxuq.censored_metrics import Censored
from jaxuq.likelihoods.base import Likelihood
from jaxuq.likelihoods.bernoulli import Bernoulli
from jaxuq.likelihoods.censoring import Censoring
from jaxuq.likelihoods.counts import NegativeBinomial, Poisson
from jaxuq.likelihoods.evidential import Evidential
from jaxuq.likelihoods.gaussian import Gaussian, SquaredError
from jaxuq.likelihoods.laplace import Laplace
from jaxuq.likelihoods.policy import Policy
from jaxuq.likelihoods.quantiles import Quantiles
from jaxuq.likelihoods.student_t import StudentT
from jaxuq.likelihoods.zero_inflated import ZeroInflated

__all__ = [
    "Bernoulli",
    "Censored",
    "Censoring",
    "Evidential",
    "Gaussian",
    "Laplace",
    "Likelihood",
    "NegativeBinomial",
    "Poisson",
    "Policy",
    "Quantiles",
    "SquaredError",
    "StudentT",
    "ZeroInflated",
]
