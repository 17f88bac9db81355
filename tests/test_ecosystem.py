import io
import os
from unittest import mock

import joblib
import numpy as np
import pytest
from helpers import fitted, problem, quick
from matplotlib.figure import Figure
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from test_frames import houses

import jaxuq
from jaxuq import plots
from jaxuq.sklearn import UncertaintyRegressor

# Where array-api-compat is installed, scikit-learn 1.6 refuses this import without the variable.
with mock.patch.dict(os.environ, SCIPY_ARRAY_API="1"):
    from sklearn.utils.estimator_checks import parametrize_with_checks

X, Y = problem()


@parametrize_with_checks([UncertaintyRegressor("linear"), UncertaintyRegressor("kernel_ridge")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_pipeline_grid_search_and_joblib(tmp_path):
    pipeline = make_pipeline(StandardScaler(), UncertaintyRegressor())
    grid = {"uncertaintyregressor__method": ["linear", "kernel_ridge"]}
    best = GridSearchCV(pipeline, grid, cv=3).fit(X, Y).best_estimator_
    assert best[-1].method == "kernel_ridge"
    joblib.dump(best, tmp_path / "pipeline")
    found = joblib.load(tmp_path / "pipeline").predict(X, return_std=True)
    np.testing.assert_array_equal(found, best.predict(X, return_std=True))


def test_an_estimator_with_an_optax_recipe_pickles(tmp_path):
    estimator = UncertaintyRegressor(quick("log_std")).fit(X, Y)
    joblib.dump(estimator, tmp_path / "estimator")
    again = joblib.load(tmp_path / "estimator")
    np.testing.assert_array_equal(again.predict(X), estimator.predict(X))
    np.testing.assert_array_equal(again.fit(X, Y).predict(X), estimator.predict(X))


def test_the_estimator_takes_labels_and_dates():
    x, y = houses().drop(columns="price"), houses()["price"]
    assert UncertaintyRegressor("linear").fit(x, y).score(x, y) > 0.99


def test_plots_draw_the_metrics_on_the_given_axis():
    p, axes = fitted("log_std").predict(X), Figure().subplots(5)
    observed = plots.calibration(p, Y, label="$x", ax=axes[0]).lines[-1].get_ydata()
    np.testing.assert_array_equal(observed, jaxuq.metrics.calibration_curve(p, Y).observed)
    assert plots.error_curve(p, Y, ax=axes[1]).lines[0].get_ydata()[0] == pytest.approx(
        jaxuq.metrics.mse(p, Y)
    )
    assert (
        len(plots.intervals(p, Y, name=r"$\oops$", ax=axes[2]).collections[-1].get_offsets()) == 300
    )
    assert len(plots.bands(X[:, 0], p, ax=axes[3]).collections) == 2
    assert len(plots.history(fitted("log_std"), ax=axes[4]).lines[0].get_xdata()) == 60
    axes[0].figure.savefig(io.BytesIO())


def test_reprs_are_short_and_readable():
    assert repr(jaxuq.methods.Ensemble("evidential", 3)) == "Ensemble(member=Evidential(), size=3)"
    assert repr(fitted("linear")).startswith(
        "Model(Linear(), rows=300, inputs=3, calibrated, rmse=0."
    )


def test_bands_hold_no_impossible_value():
    p = jaxuq.distributions.Bounded(jaxuq.Predictive.normal(np.ones(3), 2.0), 0.0)
    for band in plots.bands(np.arange(3), p, ax=Figure().subplots()).collections:
        heights = band.get_paths()[0].vertices[:, 1]
        assert heights.min() == 0
        assert heights.max() == pytest.approx((p.mean() + 2 * p.stddev())[0])
