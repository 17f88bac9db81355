"""A scikit-learn regressor as a method, such as LightGBM or TabPFN as a part of a stack."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np

from jaxuq.arrays import Array, flat_rows
from jaxuq.distributions import Predictive
from jaxuq.methods.base import Fit, Method, Task

_MOST_FOLDS = 5


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class FittedRegressors:
    """One fitted clone for each output. No model file can hold it."""

    regressors: tuple[Any, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Regressor(Method[Any]):
    """Clones of a regressor give the means; calibration gives them one noise level.

    The model predicts and pickles, but cannot be saved to a model file, nor traced by JAX.
    """

    regressor: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Regressor) and other.regressor is self.regressor

    def __hash__(self) -> int:
        return id(self.regressor)

    def announce(self) -> None:
        warnings.warn(
            f"a model with a {type(self.regressor).__name__} cannot be saved to jaxuq's format; "
            "pickle or joblib can keep it",
            stacklevel=4,
        )

    def train(self, task: Task) -> FittedRegressors:
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        # Where it takes no weights, they still count in the calibration and the pooling.
        is_weighted = np.ptp(task.weight) > 0 and has_fit_parameter(self.regressor, "sample_weight")
        weighted = {"sample_weight": task.weight} if is_weighted else {}
        clones = [clone(self.regressor) for _ in task.y.T]
        for each, y in zip(clones, task.y.T, strict=True):
            task.runtime.check_interrupt()
            if each.get_params().get("random_state", 0) is None:
                each.set_params(random_state=int(np.random.default_rng(task.seed).integers(2**31)))
            each.fit(flat_rows(task.x), y, **weighted)
        return FittedRegressors(tuple(clones))

    def cross_fit(self, task: Task) -> Fit[Any]:
        """The final clones stand for the folds', which may be large."""
        fit = super().cross_fit(task)
        return dataclasses.replace(fit, fold_states=()) if task.refit else fit

    def predict(self, state: FittedRegressors, x: Array) -> Predictive:
        if not isinstance(x, np.ndarray):
            raise TypeError(
                f"JAX cannot trace a {type(self.regressor).__name__}; use model.predict"
            )
        columns = [
            each.predict(flat_rows(x)) if len(x) else np.zeros(0) for each in state.regressors
        ]
        return Predictive.normal(np.column_stack(columns).astype(float), 1.0)

    def fold_count(self, rows: int, calibrate: bool) -> int:
        return min(_MOST_FOLDS, super().fold_count(rows, calibrate))
