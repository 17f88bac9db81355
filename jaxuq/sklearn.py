"""jaxuq as a scikit-learn regressor. It needs scikit-learn: `pip install ".[sklearn]"`."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import validation

from jaxuq.arrays import Array
from jaxuq.data.rows import Inputs, as_table, is_frame
from jaxuq.distributions import Predictive
from jaxuq.methods.base import Method
from jaxuq.model.fitting import fit


class UncertaintyRegressor(RegressorMixin, BaseEstimator):
    """`jaxuq.fit` behind the estimator interface.

    Args:
      method: a name or a method object.
      calibrate: as for `jaxuq.fit`.
      random_state: the seed, a RandomState to draw it from, or None for a fresh one.

    Attributes:
      model_: the fitted `jaxuq.Model`.
    """

    def __init__(
        self,
        method: str | Method[Any] = "auto",
        *,
        calibrate: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.calibrate = calibrate
        self.random_state = random_state

    def fit(
        self,
        X: Inputs,
        y: Inputs,
        sample_weight: Inputs = None,
        groups: Inputs = None,
        **options: Any,
    ) -> "UncertaintyRegressor":
        """All arguments go to `jaxuq.fit`; `options` are `time_ordered`, `support` and so on."""
        options |= {"sample_weight": sample_weight, "groups": groups}
        X = self._checked(X, reset=True)
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None")
        target = validation.check_array(y, ensure_2d=False, input_name="y")
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = validation.check_random_state(seed).randint(2**31 - 1)
        self.model_ = fit(X, target, self.method, seed=seed, calibrate=self.calibrate, **options)
        return self

    def predict(self, X: Inputs, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The mean, shaped like the target, and on request the standard deviation."""
        prediction = self.predict_distribution(X)
        return (prediction.mean(), prediction.stddev()) if return_std else prediction.mean()

    def predict_distribution(self, X: Inputs) -> Predictive:
        """The whole `Predictive`, for intervals and quantiles."""
        validation.check_is_fitted(self)
        return self.model_.predict(self._checked(X, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags

    def _checked(self, X: Inputs, reset: bool) -> Inputs:
        # A DataFrame keeps its labels and dates.
        X = as_table(X)
        whole = is_frame(X)
        return validation.validate_data(
            self, X, reset=reset, skip_check_array=whole, ensure_all_finite="allow-nan"
        )
