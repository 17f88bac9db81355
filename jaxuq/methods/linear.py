"""Bayesian linear regression: the baseline, and the best guess from very few rows."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxuq.kernels import product
from jaxuq.methods.base import Fit, Method, Task, blocks, flat, in_blocks, with_noise
from jaxuq.predictive import Predictive

_MOST_INPUTS = 10_000
_PENALTIES = np.logspace(-10, 3, 105)  # Relative to the mean eigenvalue.


class Weights(NamedTuple):
    """The posterior: centres [d] and [outputs], an eigenbasis [d, r], and values along it."""

    x_centre: np.ndarray
    y_centre: np.ndarray
    basis: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    noise: np.ndarray
    rows: float


@dataclasses.dataclass(frozen=True, repr=False)
class Linear(Method):
    """y = wᵀx + b + noise with a Gaussian prior on w, whose strength maximises the evidence."""

    def fit(self, task: Task) -> Fit:
        x = flat(task.x)
        if x.shape[1] > _MOST_INPUTS:
            raise ValueError(f"linear takes up to {_MOST_INPUTS:,} inputs; got {x.shape[1]:,}")
        origin = np.concatenate([x.mean(0), task.y.mean(0)])
        # With more inputs than rows, the rows' span is a smaller space that loses nothing.
        span = np.linalg.qr((x - x.mean(0)).T)[0] if x.shape[1] > len(x) else None

        def moments(rows: np.ndarray) -> np.ndarray:
            total: Any = 0
            for block in blocks(len(rows), x.shape[1]):
                part = rows[block]
                inputs, targets = np.split(np.c_[x[part], task.y[part]] - origin, x.shape[1:], 1)
                joined = np.c_[
                    np.ones(len(part)), inputs if span is None else inputs @ span, targets
                ]
                joined *= np.sqrt(task.weight[part, None])
                total = total + joined.T @ joined
            return total

        def solve(sums: np.ndarray, rows: int) -> Weights:
            found = _posterior(sums, task.y.shape[1], rows)
            if span is not None:
                found = found._replace(x_centre=span @ found.x_centre, basis=span @ found.basis)
            return found._replace(
                x_centre=found.x_centre + origin[: x.shape[1]],
                y_centre=found.y_centre + origin[x.shape[1] :],
            )

        total = moments(np.arange(len(x)))
        held_out = [
            self.predict(solve(total - moments(fold), len(x) - len(fold)), x[fold])
            for fold in task.folds
        ]
        return Fit(solve(total, len(x)), held_out)

    def predict(self, state: Weights, x: Any) -> Predictive:
        def block(rows: Any) -> Predictive:
            centred = flat(rows) - state.x_centre
            along = product(centred, state.basis)
            latent = product(along**2, state.variance[1:]) + state.noise / state.rows
            if len(state.basis.T) < len(state.basis):
                unseen = abs((centred**2).sum(1) - (along**2).sum(1))
                latent = latent + unseen[:, None] * state.variance[0]
            return with_noise(state.y_centre + product(along, state.mean), latent, state.noise)

        return in_blocks(block, x, len(state.basis))


def _posterior(sums: np.ndarray, outputs: int, rows: int) -> Weights:
    """From the weighted products of (1, x, y). Row 0 of the variances is the prior's."""
    centre = sums[0, 1:] / sums[0, 0]
    scatter = sums[1:, 1:] - sums[0, 0] * np.outer(centre, centre)
    eigenvalues, basis = np.linalg.eigh(scatter[:-outputs, :-outputs])
    eigenvalues = np.maximum(eigenvalues, 0)[:, None]
    projected = basis.T @ scatter[:-outputs, -outputs:]
    total, free = np.diag(scatter)[-outputs:], max(1, rows - 1)
    penalties = _PENALTIES * max(eigenvalues.mean(), 1e-6)
    explained = (1 / (eigenvalues + penalties)).T @ projected**2
    # A thousandth of a row of prior doubt keeps an exact fit to few rows from claiming no noise.
    noises = (np.maximum(total - explained, 0) + 1e-3 * total / free**2 + 1e-14) / free
    evidence = -free * np.log(noises) - np.log1p(eigenvalues / penalties).sum(0)[:, None]
    best = evidence.argmax(0)
    penalty, noise = penalties[best], noises[best, np.arange(outputs)]
    variance = noise / (np.vstack([[0], eigenvalues]) + penalty)
    mean = projected / (eigenvalues + penalty)
    return Weights(centre[:-outputs], centre[-outputs:], basis, mean, variance, noise, sums[0, 0])
