"""The front door: bad and degenerate input, scaling, folds and conformal intervals."""

import numpy as np
import pytest
from helpers import fitted, problem, quick
from hypothesis import given
from hypothesis import strategies as st

import jaxuq
from jaxuq import conformal, methods, metrics
from jaxuq.data import folds
from jaxuq.training import Training

X, Y = problem()
NEW, NEW_Y = problem(200, seed=1)


def with_cell(array, value):
    changed = array.copy()
    changed[4] = value
    return changed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": Y[:-1]}, r"\(300, 3\).*\(299,\)"),
        ({"y": np.zeros((300, 2, 2))}, r"\[n, outputs\]"),
        ({"x": with_cell(X, np.inf)}, r"x holds an infinite value at \[4, 0\]"),
        ({"y": with_cell(Y, -np.inf)}, "y holds an infinite"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": X[:, :0]}, "no columns"),
        ({"y": Y * np.nan}, "no row has a target"),
        ({"x": [["a"]] * 300}, "array of numbers"),
        ({"method": "ensamble"}, "did you mean 'ensemble'.*auto, point"),
        ({"sample_weight": -np.ones(300)}, "negative"),
        ({"sample_weight": np.zeros(300)}, "weight above zero"),
        ({"groups": np.zeros(300)}, "two groups"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        jaxuq.fit(**({"x": X, "y": Y} | changes))


@pytest.mark.parametrize(
    "build",
    [
        lambda: methods.Gaussian("sigma"),
        lambda: methods.MCDropout(rate=1.0),
        lambda: methods.PPO(reward="mse"),
        lambda: methods.Evidential(reg_weight=-1),
        lambda: methods.Ensemble("gp"),
        lambda: methods.Point(network="mlp"),
        lambda: methods.Auto(effort=0),
        lambda: Training(epochs=0),
    ],
)
def test_bad_settings_fail_at_once(build):
    with pytest.raises((ValueError, TypeError), match=r"must|unknown"):
        build()


def test_rows_of_the_wrong_width_are_named():
    with pytest.raises(ValueError, match=r"\(5, 2\).*\(3,\)"):
        fitted("linear").predict(np.zeros((5, 2)))


@pytest.mark.parametrize("name", ["auto", "log_std", "linear", "gp", "sparse_gp", "kernel_ridge"])
def test_degenerate_data_works(name):
    for rows in (1, 2, 5):
        p = jaxuq.fit(
            X[:rows].round().astype(int).tolist(), Y[:rows].tolist(), quick(name)
        ).predict(NEW)
        assert np.abs(p.median() - Y[:rows].mean()).mean() < 4
        assert 0.05 < np.median(p.stddev()) < 100 and metrics.crps(p, NEW_Y) < 10
    p = jaxuq.fit(X[:5] * [1, 0, 0] + 0.1, np.full(5, 7.0), quick(name)).predict(
        X[:5] * [1, 0, 0] + 0.1
    )
    np.testing.assert_allclose(p.interval(), 7, atol=1e-3)


def test_a_last_batch_of_one():
    model = jaxuq.fit(X[:289], Y[:289], quick("log_std"))
    assert metrics.rmse(model.predict(NEW), NEW_Y) < 0.45


@pytest.mark.parametrize("name", ["log_std", "gp"])
def test_units_and_offsets_change_nothing(name):
    plain = fitted(name).predict(NEW)
    scaled = jaxuq.fit(X, 1000 * Y + 5000, quick(name), support="real").predict(NEW)
    np.testing.assert_allclose(scaled.stddev(), 1000 * plain.stddev(), rtol=0.01)
    expected = metrics.nll(plain, NEW_Y) + np.log(1000)
    assert metrics.nll(scaled, 1000 * NEW_Y + 5000) == pytest.approx(expected, abs=0.01)
    moved = jaxuq.fit(X + 1e9, Y + 1e9, quick(name)).predict(NEW + 1e9)
    np.testing.assert_allclose(moved.mean() - 1e9, plain.mean(), atol=0.01)


def test_missing_inputs_are_filled_and_marked():
    x = np.where(X[:, :1] > 1, [np.nan, 1, 1], 1) * X
    model = jaxuq.fit(x, X[:, 0] > 1, "linear")
    np.testing.assert_allclose(
        model.predict([[np.nan, 0, 0], [0, np.nan, 0]]).mean(), [1, 0], atol=0.01
    )


def test_rows_without_a_target_or_a_weight_are_left_out():
    with pytest.warns(jaxuq.DataWarning, match="1 of 300 rows"):
        model = jaxuq.fit(X, with_cell(Y, np.nan), "linear", sample_weight=np.arange(300) < 100)
    assert model.rows == 99


def test_auto_shrugs_off_gross_outliers():
    y = np.where(np.arange(300) % 40 == 0, 1e6, Y)
    p = jaxuq.fit(X, y, quick("auto")).predict(NEW)
    assert (
        metrics.rmse(p.median(), NEW_Y) < 0.5 and np.median(np.diff(p.interval(0.8), axis=0)) < 1.5
    )


def test_groups_keep_repeats_from_flattering_the_scores():
    x, y, groups = np.repeat(X[:60], 5, 0), np.repeat(NEW_Y[:60], 5), np.arange(300) // 5
    y = y + np.linspace(0, 1e-3, 300)  # Related rows, but no exact copies.
    method = methods.KernelRidge(jaxuq.kernels.Matern12())
    assert jaxuq.fit(x, y, method).scores["rmse"] < 0.1
    assert jaxuq.fit(x, y, method, groups=groups).scores["rmse"] > 1


@pytest.mark.parametrize("name", ["linear", "auto"])
def test_time_order_calibrates_on_the_latest_rows(name):
    y = Y + np.where(np.arange(300) >= 240, 4 * np.random.default_rng(0).normal(size=300), 0)
    model = jaxuq.fit(X, y, quick(name), time_ordered=True)
    assert model.scores["rows"] == 60 and np.median(model.predict(NEW).stddev()) > 2.5


@given(
    st.lists(st.integers(0, 30), min_size=2, max_size=200).filter(lambda g: len(set(g)) > 1),
    st.booleans(),
)
def test_folds_are_disjoint_and_keep_groups_whole(labels, ordered):
    groups = np.unique(labels, return_inverse=True)[1]
    found = [fold.held for fold in folds.held_out(len(groups), 10, 0, groups, ordered)]
    assert len(set(np.concatenate(found))) == sum(map(len, found)) > 0
    for fold in found:
        assert len(fold) < len(groups) and not set(groups[fold]) & set(np.delete(groups, fold))


def test_the_conformal_quantile():
    assert conformal.quantile(np.arange(1, 20), 0.9) == 18
    assert conformal.quantile(np.arange(5), 0.95) == np.inf
    assert conformal.quantile(np.arange(1, 100), 0.55) == 55


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_the_guarantee_holds_by_simulation_under_a_wrong_model(coverage):
    covered = []
    for seed in range(400):
        x, y = problem(19 + 50, seed + 1)
        y = 2 * y + np.random.default_rng(seed).exponential(size=69)
        p = fitted("linear").conformalize(x[:19], y[:19]).predict(x[19:])
        covered.append(metrics.coverage(p, y[19:], coverage))
    assert np.mean(covered) == pytest.approx(coverage, abs=0.02)


def test_conformal_intervals_match_mapie_and_adapt():
    from mapie.regression import SplitConformalRegressor

    from jaxuq.sklearn import UncertaintyRegressor

    estimator = UncertaintyRegressor("kernel_ridge").fit(X, Y)
    theirs = SplitConformalRegressor(estimator, confidence_level=0.9).conformalize(NEW, NEW_Y)
    ours = estimator.model_.conformalize(NEW, NEW_Y).predict(X).interval(0.9)
    np.testing.assert_allclose(np.transpose(ours), theirs.predict_interval(X)[1][..., 0], atol=1e-6)
    lower, upper = fitted("log_std").conformalize(NEW, NEW_Y).predict(X).interval(0.9)
    assert np.corrcoef(upper - lower, X[:, 1])[0, 1] > 0.6


def test_a_raw_model_takes_its_shift_reference_from_the_user():
    model = jaxuq.fit(X, Y, "gp", calibrate=False)
    with pytest.raises(ValueError, match="reference="):
        model.check_shift(NEW)
    assert model.check_shift(NEW * 2, reference=NEW).drifted
    assert not model.check_shift(NEW[:100], reference=NEW[100:]).drifted
