"""Other libraries' predictions: from inputs, targets and new inputs to a mean and a std."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import gaussian_process, linear_model, model_selection

LARGE = 10_000
GP_ROWS = 1_500


def ngboost(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> tuple[Any, Any]:
    """With early stopping on a fifth of the rows."""
    from ngboost import NGBRegressor

    x, x_val, y, y_val = model_selection.train_test_split(x, y, test_size=0.2, random_state=0)
    rate = 0.05 if len(y) > LARGE else 0.01
    model = NGBRegressor(n_estimators=5_000, learning_rate=rate, verbose=False, random_state=0)
    model.fit(x, y, X_val=x_val, Y_val=y_val, early_stopping_rounds=100)
    found = model.pred_dist(new, max_iter=model.best_val_loss_itr + 1)
    return found.loc, found.scale


def catboost(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> tuple[Any, Any]:
    """With early stopping on a fifth of the rows."""
    from catboost import CatBoostRegressor

    x, x_val, y, y_val = model_selection.train_test_split(x, y, test_size=0.2, random_state=0)
    model = CatBoostRegressor(
        3_000, loss_function="RMSEWithUncertainty", verbose=False, allow_writing_files=False
    )
    mean, variance = (
        model.fit(x, y, eval_set=(x_val, y_val), early_stopping_rounds=100).predict(new).T
    )
    return mean, np.sqrt(variance)


def fitted_gp(x: np.ndarray, y: np.ndarray) -> Any:
    """Matérn 5/2 with learned noise, and a length scale for each input where rows allow."""
    x, y, kernels = x[:GP_ROWS], y[:GP_ROWS], gaussian_process.kernels
    length = np.full(x.shape[1] if len(x) >= 10 * x.shape[1] else 1, x.shape[1] ** 0.5).squeeze()
    kernel = 1.0 * kernels.Matern(length, nu=2.5) + kernels.WhiteKernel(0.1)
    return gaussian_process.GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)


def sklearn_gp(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> tuple[Any, Any]:
    """On at most 1,500 rows."""
    return fitted_gp(x, y).predict(new, return_std=True)


def bayesian_ridge(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> tuple[Any, Any]:
    """With scikit-learn's defaults."""
    return linear_model.BayesianRidge().fit(x, y).predict(new, return_std=True)


PEERS: dict[str, Callable[..., Any]] = {
    peer.__name__: peer for peer in (ngboost, catboost, sklearn_gp, bayesian_ridge)
}
