"""The distribution of a sum over rows, whose doubts are shared and whose noise is not."""

import numpy as np

from jaxuq.distributions import Bounded, Predictive
from jaxuq.model.functions import Functions

_DRAWS, _SAMPLED_VALUES, _LEAST_DRAWS = 4_000, 200_000, 2
_GROUPS = 256  # Rows are summed in this many groups, whose draws are then combined at random.
_LOADED_ROWS = 2_000  # The doubt that more rows share is estimated from a sample of them.


def total(
    prediction: Predictive,
    functions: Functions | None,
    table: np.ndarray,
    weight: np.ndarray,
    rows: int,
) -> Predictive:
    """Σ weight × Y, [outputs], from a table's prediction by a model that saw `rows` rows."""
    mean, aleatoric, epistemic = map(np.asarray, prediction.moments())
    random, std = np.random.default_rng(0), np.sqrt(aleatoric + epistemic)
    # However sure its members are, no model knows the common level better than its rows allow.
    shared = (weight @ std) ** 2 / rows
    if functions:
        shared = np.maximum(shared, _shared_variance(functions, table, weight, epistemic))
    # Draws give the shape, and the moments give the mean and the variance.
    count = int(np.clip(_SAMPLED_VALUES // len(mean), _LEAST_DRAWS, _DRAWS))
    errors = (prediction.sample(seed=0, sample_shape=count) - mean) * weight[:, None]
    starts = np.unique(np.linspace(0, len(mean), _GROUPS, endpoint=False).astype(int))
    by_group = np.add.reduceat(errors, starts, axis=1)
    noise = by_group[
        random.integers(count, size=(_DRAWS, len(starts))), np.arange(len(starts))
    ].sum(1)
    noise -= noise.mean(0)
    alone, wanted = weight**2 @ std**2, weight**2 @ aleatoric + shared
    noise *= np.sqrt(np.minimum(alone, wanted) / (noise.var(0) + 1e-300)) if count < _DRAWS else 1
    doubt = np.sqrt(np.maximum(wanted - alone, 0)) * random.normal(size=noise.shape)
    summed = Predictive.from_samples(weight @ mean + noise + doubt)
    is_positive = (weight >= 0).all() and np.all(prediction[:1].quantile(0.0) >= 0)
    return Bounded(summed, 0.0) if is_positive else summed


def _shared_variance(
    functions: Functions, table: np.ndarray, weight: np.ndarray, epistemic: np.ndarray
) -> np.ndarray:
    """|Σ weight × loadings|²: each row's own variance, and the covariances of all pairs."""
    rows = np.random.default_rng(0).permutation(len(table))[:_LOADED_ROWS]
    loadings = weight[rows, None, None] * functions.loadings(table[rows])
    pairs = (loadings.sum(0) ** 2).sum(-1) - (loadings**2).sum((0, 2))
    share_of_pairs = len(rows) * (len(rows) - 1) / max(1, len(table) * (len(table) - 1))
    return weight**2 @ epistemic + pairs / (share_of_pairs or 1)
