"""Folds, held-out predictions, calibration and stacking."""

import dataclasses

import numpy as np
import optax
import pandas as pd
import pytest
from helpers import NEURAL, fitted, problem, quick
from scipy import stats
from sklearn import model_selection

import jaxuq
from jaxuq import Predictive, calibration, kernels, methods, metrics
from jaxuq.calibration import HeldOut
from jaxuq.methods.pooling import Pooling
from jaxuq.training import Training

X, Y = problem()
NEW, NEW_Y = problem(500, seed=1)
RAW = {"calibrate": False, "scale_inputs": False, "scale_target": False}
KERNEL = kernels.Matern52(kernels.fixed(2.0))


@pytest.mark.parametrize("name", [*NEURAL, "linear", "auto"])
def test_held_out_predictions_are_those_of_each_folds_fit(name):
    model = fitted(name)
    kept, by_fold = model.cross_fit, model.predict_folds(X)
    np.testing.assert_array_equal(kept.y[:, 0], Y[kept.rows])
    assert sorted(kept.rows) == list(range(300))
    assert model.scores["rmse"] == pytest.approx(metrics.rmse(kept.prediction, kept.y))
    if name == "auto":  # Its GPs keep no fit for each fold; the next test covers it.
        return
    for number, prediction in enumerate(by_fold):
        own = kept.fold == number
        for moment in (Predictive.mean, Predictive.stddev):
            expected = moment(prediction[kept.rows[own]])
            np.testing.assert_allclose(moment(kept.prediction[own, 0]), expected, atol=1e-4)


@pytest.mark.parametrize("name", methods.NAMES)
def test_a_held_out_rows_own_target_does_not_reach_its_prediction(name):
    y = Y.copy()
    y[::30] += 3
    kept = jaxuq.fit(X, y, quick(name)).cross_fit
    moved = kept.rows % 30 == 0
    assert np.mean(kept.prediction.mean()[moved, 0] - Y[kept.rows[moved]]) < 0.4


@pytest.mark.parametrize(
    "method",
    [
        methods.Linear(),
        methods.GP(KERNEL, 0.1),
        methods.KernelRidge(KERNEL, 0.1),
        methods.SparseGP(KERNEL, 0.1, inducing=300),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "cv", [model_selection.KFold(3), model_selection.TimeSeriesSplit(2, gap=9)], ids=repr
)
def test_closed_form_folds_equal_refits(method, cv):
    kept = jaxuq.fit(X, Y, method, cv=cv, **RAW).cross_fit
    for number, (train, test) in enumerate(cv.split(X)):
        expected = jaxuq.fit(X[train], Y[train], method, **RAW).predict(X[test])
        found = kept.prediction[kept.fold == number, 0]
        np.testing.assert_array_equal(kept.rows[kept.fold == number], test)
        np.testing.assert_allclose(found.mean(), expected.mean(), atol=1e-4)
        np.testing.assert_allclose(
            found.epistemic_variance(), expected.epistemic_variance(), atol=1e-4
        )


def test_splits_number_the_rows_as_given():
    y = np.where(np.arange(300) < 10, np.nan, Y)
    with pytest.warns(jaxuq.DataWarning):
        model = jaxuq.fit(X, y, "linear", cv=[(np.arange(200), np.arange(250, 300))])
    np.testing.assert_array_equal(model.cross_fit.y[:, 0], Y[250:])
    assert model.cross_fit.rows.tolist() == list(range(250, 300))
    assert jaxuq.fit(X, Y, "linear", cv=4).cross_fit.fold.max() == 3


def test_a_splitter_gets_the_groups():
    groups = np.arange(300) // 50
    kept = jaxuq.fit(X, Y, "linear", groups=groups, cv=model_selection.LeaveOneGroupOut()).cross_fit
    np.testing.assert_array_equal(groups[kept.rows], kept.fold)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "at least 2"),
        ({"cv": [(range(200), range(100, 300))]}, "also tests"),
        ({"cv": [(range(200), [999])]}, "row numbers"),
        ({"cv": "loo"}, "a splitter"),
        ({"cv": 3, "validation": (NEW, NEW_Y)}, "not both"),
        ({"validation": (NEW[:, :2], NEW_Y)}, "in the validation set, x has shape"),
    ],
)
def test_bad_folds_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxuq.fit(X, Y, "linear", **options)


@pytest.mark.parametrize("name", ["auto", "log_std", "linear", "gp", "sparse_gp", "kernel_ridge"])
def test_a_validation_set_calibrates_and_never_trains(name):
    noisy = NEW_Y + 2 + np.random.default_rng(0).normal(size=500)
    model = jaxuq.fit(X, Y, quick(name), validation=(NEW, noisy))
    p = model.predict(NEW)
    assert (model.rows, model.scores["rows"]) == (300, 500)
    assert abs(np.mean(p.mean() - NEW_Y)) < 0.25
    assert metrics.coverage(p, noisy) == pytest.approx(0.9, abs=0.025)
    assert model.scores["rmse"] == pytest.approx(metrics.rmse(p, noisy), rel=1e-4)


def test_calibration_recovers_the_width_and_the_tail():
    random = np.random.default_rng(0)
    std = random.uniform(0.5, 2, (4000, 1)) * [1, 1]
    y = std * np.c_[3 * random.normal(size=4000), 0.5 * random.standard_t(4, 4000)]
    raw = Predictive.normal(0 * y, std)
    corrected = calibration.fit(HeldOut(raw, y, np.ones(4000)))(raw)
    for level in (0.75, 0.99):
        expected = [3 * stats.norm.ppf(level), 0.5 * stats.t.ppf(level, 4)]
        np.testing.assert_allclose(np.mean(corrected.quantile(level) / std, 0), expected, rtol=0.08)
    np.testing.assert_array_equal(corrected.mean(), 0)


def test_calibration_scales_the_members_disagreement():
    members = Predictive.normal(np.array([[[1.0]], [[3.0]]]), 0.5).pool()
    corrected = calibration.Calibration(aleatoric=2, epistemic=3, floor=0, tail=0)(members)
    np.testing.assert_allclose(np.ravel(corrected.moments()), [2, 1, 9], rtol=1e-5)


def test_pooling_recovers_a_mixtures_weights():
    random = np.random.default_rng(0)
    y = (np.where(random.random(3000) < 0.7, -2, 2) + random.normal(size=3000))[:, None]
    parts = [Predictive.normal(0 * y + mean, 1.0) for mean in (-2, 2, 9)]
    pooling = Pooling.fit(parts, y, np.ones(3000), [0, 0, 0], reshape=False)
    np.testing.assert_allclose(pooling.shares()[:, 0], [0.7, 0.3, 0], atol=0.025)


def test_a_stack_prefers_the_part_that_fits():
    stack = methods.Stack({"line": "linear", "process": methods.GP()})
    model = jaxuq.fit(X, np.sin(3 * X[:, 0]) + 0.1 * Y, stack)
    assert model.details["weights"] == {"process": 1.0}
    assert (
        jaxuq.fit(X[:60], X[:60] @ [1, 2, 3] + NEW_Y[:60], stack).details["weights"]["line"] > 0.3
    )


def test_a_parts_seed_comes_from_its_name():
    def scores(parts):
        return jaxuq.fit(X, Y, methods.Stack(parts)).details["part_scores"]

    alone = scores({"b": quick("log_std")})
    among = scores({"a": quick("log_std"), "line": "linear", "b": quick("log_std")})
    assert alone["b"] == among["b"] != among["a"]


def test_without_calibration_a_stack_is_the_plain_mixture_of_raw_parts():
    gp = methods.GP(KERNEL, 0.01)  # Far too little noise, which calibration would correct.
    stacked, alone = (
        jaxuq.fit(X, Y, m, **RAW).predict(NEW) for m in (methods.Stack({"gp": gp}), gp)
    )
    np.testing.assert_allclose(stacked.interval(), alone.interval())
    pool = jaxuq.fit(X, Y, quick("auto"), calibrate=False).predictor.blocks[0].fitted.state
    assert not any(pool.calibrations) and pool.narrowing == pool.pooling.width == 1


def test_conformalize_matches_targets_by_name():
    frame = pd.DataFrame(X).add_prefix("x").assign(a=Y, b=10 * Y + 30)
    model = jaxuq.fit(frame[:200], ["a", "b"], "linear")
    straight, swapped = (model.conformalize(frame[200:], list(names)) for names in ("ab", "ba"))
    np.testing.assert_array_equal(
        swapped.predict(frame).interval(), straight.predict(frame).interval()
    )
    with pytest.raises(ValueError, match="no column 'b'"):
        model.conformalize(frame[200:].rename(columns={"b": "c"}), ["a", "c"])


def test_compare_keeps_methods_that_print_alike_and_hides_no_error():
    def point(optimizer):
        return quick("point", training=Training(5, 32, optimizer))

    with pytest.warns(jaxuq.DataWarning, match="#3: training diverged"):
        optimizers = (optax.sgd(1e-2), optax.sgd(1e-5), optax.sgd(50.0))
        ranking = jaxuq.compare(X, Y, list(map(point, optimizers)), folds=2).ranking()
    assert len(ranking) == 3 and ranking.index[-1].endswith("#2")

    @dataclasses.dataclass(frozen=True)
    class Broken(methods.Linear):
        def train(self, task):
            raise ValueError("a bug")

    with pytest.raises(ValueError, match="a bug"):
        jaxuq.compare(X, Y, [Broken()])
