"""Fitting a few named numbers under Gaussian priors and bounds."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np


class Prior(NamedTuple):
    """N(mean, std²) on [low, high], and where the search starts; an infinite std is flat."""

    mean: float
    std: float
    low: float
    high: float
    start: float


def maximize_posterior(
    log_likelihood: Callable[[dict[str, float]], float],
    priors: Mapping[str, Prior],
    rows: int,
    tolerance: float = 1e-5,
    iterations: int = 200,
) -> dict[str, float]:
    """The most probable values by name, for a log likelihood that is a sum over `rows`."""
    from scipy import optimize

    mean, std, low, high, start = np.array(list(priors.values())).T

    def loss(values: np.ndarray) -> float:
        log_prior = -(((values - mean) / std) ** 2).sum() / 2
        return -(log_prior + log_likelihood(dict(zip(priors, values, strict=True)))) / rows

    result = optimize.minimize(
        loss,
        np.clip(start, low, high),
        bounds=optimize.Bounds(low, high),
        method="L-BFGS-B",
        tol=tolerance,
        options={"maxiter": iterations},
    )
    return dict(zip(priors, result.x.tolist(), strict=True))
