"""Censored targets: networks trained on the censored likelihood fill them in, for any method.

Each censored row gets a draw from its own held-out prediction, cut to its bounds.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import censored_metrics, likelihoods
from jaxuq.data import folds
from jaxuq.data.dataset import Dataset
from jaxuq.data.features import Features
from jaxuq.distributions import Predictive
from jaxuq.execution.runtime import Runtime
from jaxuq.methods.base import Task
from jaxuq.methods.neural.method import Neural
from jaxuq.networks import MLP
from jaxuq.training import Training

_OPEN = 1e6  # Stands for an infinite bound among scaled targets.
_FOLDS, _LEAST_EXACT, _LEAK_ROWS = 5, 5, 10
_NOISE = likelihoods.Censoring(likelihoods.StudentT(components=2, df=30))
_CURVED = MLP((32, 32), jax.nn.tanh, soft_clip=3.0, skip=True)
# Each with its steps; the held-out likelihood weighs them.
_CANDIDATES = ((MLP((), soft_clip=3.0), 300), (_CURVED, 40), (_CURVED, 200), (_CURVED, 1_500))
_EVIDENCE_SHARE = 0.2  # Held-out likelihoods are noisier than their sums admit.
_LEAST_TAIL = 1e-3  # No draw lies further into an open end than this share of what is left there.


@dataclasses.dataclass(frozen=True, repr=False)
class _Bounds(likelihoods.Likelihood):
    """`_NOISE`, for a loop that takes the lower and the upper bound to be two outputs."""

    width = _NOISE.width // 2

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        y = jnp.where(jnp.abs(y) < _OPEN, y, jnp.sign(y) * jnp.inf)
        return jnp.repeat(_NOISE.loss(raw, likelihoods.Censored(y[:, :1], y[:, 1:])), 2, 1)

    def predictive(self, raw: jax.Array) -> Predictive:
        return _NOISE.predictive(raw)[:, np.zeros(2, int)]


def stand_ins(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """A finite value within each row's bounds, NaN if both are open, while rows are checked."""
    if not np.isfinite(upper).any() or not np.isfinite(lower).any():
        raise ValueError("every target is censored on the same side, so nothing shows their size")
    if (np.isfinite(lower) & np.isfinite(upper)).sum() < _LEAST_EXACT and len(
        lower
    ) < 4 * _LEAST_EXACT:
        raise ValueError("a censored target needs at least 20 rows, or 5 that are not open-ended")
    return np.where(np.isfinite(upper), upper, np.where(np.isfinite(lower), lower, np.nan))


def check_leak(table: np.ndarray, data: Dataset, is_censored: np.ndarray) -> None:
    """Refuses an input that only says which rows are censored, as an event column does."""
    if table.ndim != 2 or min(is_censored.sum(), (~is_censored).sum()) < _LEAK_ROWS:
        return
    sides = [table[is_censored], table[~is_censored]]
    leaks = (
        (np.ptp(sides[0], axis=0) == 0)
        & (np.ptp(sides[1], axis=0) == 0)
        & (sides[0][0] != sides[1][0])
    )
    names = [f"column {c.name!r}" for c in data.columns or () for _ in range(c.width)]
    for number in np.flatnonzero(leaks):
        name = names[number] if names else f"input {number}"
        raise ValueError(f"{name} says exactly which targets are censored; leave it out")


def fill(
    data: Dataset, features: Features, lower: np.ndarray, upper: np.ndarray, runtime: Runtime
) -> np.ndarray:
    """The targets [n, 1], for bounds [n] of the dataset's rows."""
    if (is_exact := lower == upper).all():
        return lower[:, None]
    ends = np.r_[lower, upper]
    ends = ends[np.isfinite(ends)]
    # Durations and amounts are filled in on a log scale, which keeps them positive.
    unit = np.min(ends[ends > 0], initial=np.inf) if ends.min() >= 0 else np.inf
    is_logged = bool(np.isfinite(unit))

    def warp(values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, unit / 2)) if is_logged else values

    centre, spread = warp(ends).mean(), warp(ends).std() or 1.0
    low, high = (warp(lower) - centre) / spread, (warp(upper) - centre) / spread
    low = np.where(is_logged & (lower <= 0) & ~is_exact, -np.inf, low)
    pilot = _held_out(data, features, low, high, runtime)
    below, top = (censored_metrics.tails(pilot, end)[0] for end in (low, high))
    shares = np.random.default_rng(0).uniform(_LEAST_TAIL, 1 - _LEAST_TAIL, len(low))
    levels = np.clip(below + shares * (top - below), 1e-9, 1 - 1e-9)
    drawn = centre + spread * pilot._at(lambda part, level: part._quantile(level), levels)
    return np.clip(np.exp(drawn) if is_logged else drawn, lower, upper)[:, None]


def _held_out(
    data: Dataset, features: Features, low: np.ndarray, high: np.ndarray, runtime: Runtime
) -> Predictive:
    """Each row's prediction [n] by networks that did not see it."""
    rows, weight = len(low), data.weight / data.weight.mean()
    parts = folds.of_count(rows, _FOLDS, 0, data.groups, False)
    y = np.clip(np.c_[low, high], -_OPEN, _OPEN)
    task = Task(features.dense32, y, weight, parts, refit=False)

    def predict(number: int) -> Predictive:
        network, steps = _CANDIDATES[number]
        epochs = math.ceil(steps / math.ceil(rows / Training().rows_per_batch(rows)))
        method = Neural(likelihood=_Bounds(), network=network, training=Training(epochs))
        fit = method.cross_fit(task.replace(runtime=runtime.within(f"censoring {number}")))
        return Predictive.concatenate(fit.held_out)[np.argsort(task.held), 0]

    first = runtime.map(predict, range(2))  # These two compile what the others reuse.
    each = first + [predict(number) for number in range(2, len(_CANDIDATES))]
    evidence = np.array([weight @ censored_metrics.log_likelihood(p, low, high) for p in each])
    return Predictive.mixture(each, list(np.exp(_EVIDENCE_SHARE * (evidence - evidence.max()))))
