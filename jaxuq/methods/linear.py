"""Bayesian linear regression: the baseline, and the best guess from very few rows."""

import dataclasses

import numpy as np

from jaxuq.arrays import Array, flat_rows, matmul, namespace, row_blocks
from jaxuq.distributions import Predictive
from jaxuq.distributions.location_scale import latent_gaussian
from jaxuq.errors import TooLargeError
from jaxuq.methods.base import Fit, Method, Task, predict_in_blocks
from jaxuq.records import record
from jaxuq.registry import register

_MOST_INPUTS = 10_000
_KEPT_FOLD_INPUTS = 200  # Each fold's posterior takes inputs² numbers.
_PENALTIES = np.logspace(-10, 3, 105)  # Relative to the mean eigenvalue.
_PRIOR_ROWS = 1e-3  # Of prior noise, which keeps an exact fit to few rows from claiming none.


@record("jaxuq.methods.LinearPosterior")
class LinearPosterior:
    """The posterior, along the eigenvectors of the inputs' scatter.

    Attributes:
      x_centre: [d].
      y_centre: [outputs].
      basis: [d, r].
      mean: of the weights, [r, outputs].
      variance: of the weights, [1 + r, outputs]; row 0 is the prior's, for all other directions.
      noise: its variance, [outputs].
      rows: the total weight of the training rows.
    """

    x_centre: Array
    y_centre: Array
    basis: Array
    mean: Array
    variance: Array
    noise: Array
    rows: float


@register("jaxuq.methods.Linear")
@dataclasses.dataclass(frozen=True, repr=False)
class Linear(Method[LinearPosterior]):
    """y = wᵀx + b + noise with a Gaussian prior on w, whose strength maximises the evidence."""

    def train(self, task: Task) -> LinearPosterior:
        sums = _Sums(task)
        return sums.posterior(sums.over(np.arange(len(task.y))), len(task.y))

    def cross_fit(self, task: Task) -> Fit[LinearPosterior]:
        """A fold's sums are the total less those of its hidden rows."""
        sums, rows = _Sums(task), len(task.y)
        total, fold_states, held_out = sums.over(np.arange(rows)), [], []
        for fold in task.folds:
            state = sums.posterior(total - sums.over(fold.hidden), rows - len(fold.hidden))
            held_out.append(self.predict(state, task.x[fold.held]))
            if not task.refit or len(state.basis) <= _KEPT_FOLD_INPUTS:
                fold_states.append(state)
        return Fit(sums.posterior(total, rows) if task.refit else None, held_out, fold_states)

    def predict(self, state: LinearPosterior, x: Array) -> Predictive:
        def predict_rows(rows: Array) -> Predictive:
            centred = flat_rows(rows) - state.x_centre[None]
            along = matmul(centred, state.basis)
            latent = matmul(along**2, state.variance[1:]) + state.noise[None] / state.rows
            if state.basis.shape[1] < state.basis.shape[0]:
                unseen = abs((centred**2).sum(1) - (along**2).sum(1))
                latent = latent + unseen[:, None] * state.variance[:1]
            mean = state.y_centre[None] + matmul(along, state.mean)
            return latent_gaussian(mean, latent, state.noise)

        return predict_in_blocks(predict_rows, x, len(state.basis))

    def loadings(self, state: LinearPosterior, x: Array) -> Array:
        along = matmul(flat_rows(x) - state.x_centre[None], state.basis)
        variances = namespace(state.noise).vstack([state.noise / state.rows, state.variance[1:]])
        design = namespace(along).pad(along, ((0, 0), (1, 0)), constant_values=1)
        return design[:, None] * variances.T[None] ** 0.5

    def holds_rows(self, state: LinearPosterior) -> bool:
        return False


class _Sums:
    """Weighted sums of the products of (1, x, y), from which the posterior follows."""

    def __init__(self, task: Task) -> None:
        self._x, self._y, self._weight = np.asarray(flat_rows(task.x)), task.y, task.weight
        rows, inputs = self._x.shape
        if min(rows, inputs) > _MOST_INPUTS:
            raise TooLargeError(
                f"on this many rows, linear takes up to {_MOST_INPUTS:,} inputs; got {inputs:,}"
            )
        self._x_origin, self._y_origin = self._x.mean(0), task.y.mean(0)
        # With more inputs than rows, the rows' span is a smaller space that loses nothing.
        self._span = np.linalg.qr((self._x - self._x_origin).T)[0] if inputs > rows else None

    def over(self, rows: np.ndarray) -> np.ndarray:
        total = np.zeros(())
        for block in row_blocks(len(rows), self._x.shape[1]):
            part = rows[block]
            inputs = self._x[part] - self._x_origin
            inputs = inputs if self._span is None else inputs @ self._span
            joined = np.c_[np.ones(len(part)), inputs, self._y[part] - self._y_origin]
            joined *= np.sqrt(self._weight[part, None])
            total = total + joined.T @ joined
        return total

    def posterior(self, sums: np.ndarray, rows: int) -> LinearPosterior:
        outputs, total_weight = self._y.shape[1], float(sums[0, 0])
        centre = sums[0, 1:] / total_weight
        scatter = sums[1:, 1:] - total_weight * np.outer(centre, centre)
        eigenvalues, basis = np.linalg.eigh(scatter[:-outputs, :-outputs])
        eigenvalues = np.maximum(eigenvalues, 0)[:, None]
        projected = basis.T @ scatter[:-outputs, -outputs:]
        total, df = np.diag(scatter)[-outputs:], max(1, rows - 1)
        penalties = _PENALTIES * max(eigenvalues.mean(), 1e-6)
        explained = (1 / (eigenvalues + penalties)).T @ projected**2
        noises = (np.maximum(total - explained, 0) + _PRIOR_ROWS * total / df**2 + 1e-14) / df
        evidence = -df * np.log(noises) - np.log1p(eigenvalues / penalties).sum(0)[:, None]
        best = evidence.argmax(0)
        penalty, noise = penalties[best], noises[best, np.arange(outputs)]
        x_centre = centre[:-outputs]
        if self._span is not None:
            x_centre, basis = self._span @ x_centre, self._span @ basis
        return LinearPosterior(
            x_centre=x_centre + self._x_origin,
            y_centre=centre[-outputs:] + self._y_origin,
            basis=basis,
            mean=projected / (eigenvalues + penalty),
            variance=noise / (np.vstack([[0], eigenvalues]) + penalty),
            noise=noise,
            rows=total_weight,
        )
