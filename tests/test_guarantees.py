"""Conformal intervals by group, from folds, under a shift and in a stream, over repeated draws."""

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import fitted, problem
from mapie.regression import CrossConformalRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

import jaxuq
from jaxuq import Predictive, conformal, metrics

RANDOM = np.random.default_rng(0)
(X, Y), (NEW, NEW_Y) = problem(), problem(1000, seed=1)


def inside(prediction, y, level=0.9):
    lower, upper = prediction.interval(level)
    return (lower <= y) & (y <= upper)


def test_each_group_is_covered_at_its_exact_rate():
    groups, noise = np.repeat(["calm", "wild"], 19), np.repeat([1, 10], 19)
    covered = []
    for _ in range(600):
        y, new = noise * RANDOM.normal(size=(2, 38))
        correct = jaxuq.conformalize(np.zeros(38), y, groups=groups)
        covered.append(inside(correct(np.zeros(38), groups=groups), new).reshape(2, -1).mean(1))
    np.testing.assert_allclose(np.mean(covered, 0), 18 / 20, atol=0.012)
    assert correct(np.zeros(1), groups=["unseen"]).interval()[1] == np.inf
    with pytest.raises(ValueError, match="groups or weights"):
        correct(np.zeros(1))


def test_weights_restore_coverage_under_a_shift():
    plain, weighted = [], []
    for _ in range(200):
        x, new = RANDOM.normal(size=300), RANDOM.normal(0.8, 1, 100)
        y, new_y = (np.exp(a / 2) * RANDOM.normal(size=len(a)) for a in (x, new))
        plain.append(inside(jaxuq.conformalize(0 * x, y)(0 * new), new_y))
        correct = jaxuq.conformalize(0 * x, y, weights=np.exp(0.8 * x))
        weighted.append(inside(correct(0 * new, weights=np.exp(0.8 * new)), new_y))
    assert np.mean(plain) < 0.83 and 0.89 < np.mean(weighted) < 0.93


def test_equal_weights_are_no_weights():
    plain = jaxuq.conformalize(X[:99, 0], Y[:99])(NEW[:5, 0])
    weighted = jaxuq.conformalize(X[:99, 0], Y[:99], weights=np.ones(99))
    traced = jax.jit(lambda mean, w: weighted(mean, weights=w).interval())(NEW[:5, 0], np.ones(5))
    np.testing.assert_allclose(traced, plain.interval(), atol=1e-5)


def test_cv_plus_is_mapies():
    splitter, fold, held, fits = KFold(5), np.arange(300) // 60, np.empty(300), []
    for train, test in splitter.split(X):
        fits.append(LinearRegression().fit(X[train], Y[train]))
        held[test] = fits[-1].predict(X[test])
    ours = conformal.cv_plus(held, Y, fold)([fit.predict(NEW) for fit in fits]).interval(0.9)
    mapie = CrossConformalRegressor(LinearRegression(), 0.9, method="plus", cv=splitter)
    theirs = mapie.fit_conformalize(X, Y).predict_interval(NEW)[1][..., 0].T
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_models_cv_plus_covers_over_repeated_draws():
    models = (jaxuq.fit(*problem(40, seed + 2), "linear").conformalize() for seed in range(30))
    assert 0.88 < np.mean([inside(model.predict(NEW), NEW_Y) for model in models]) < 0.95


def test_cv_plus_of_networks_saves_and_traces(tmp_path):
    fitted("log_std").conformalize().save(tmp_path / "m")
    model = jaxuq.load(tmp_path / "m")
    p = model.predict(NEW)
    assert metrics.coverage(p, NEW_Y) == pytest.approx(0.9, abs=0.04)
    traced = jax.jit(lambda x: model.apply(x).interval())(NEW[:4])
    np.testing.assert_allclose(traced, p[:4].interval(), atol=1e-3)


def test_a_model_by_a_column_that_is_no_input():
    frame = pd.DataFrame(problem(3000, 5)[0], columns=list("abc")).assign(site=[1, 2] * 1500)
    frame["y"] = frame["a"] + frame["site"] ** 3 * RANDOM.normal(size=3000)
    model = jaxuq.fit(frame[:500].drop(columns="site"), "y", "linear")
    test = frame[2000:].astype({"site": float})
    model = model.conformalize(frame[500:2000], by="site")
    covered = inside(model.predict(test), test["y"])
    np.testing.assert_allclose(
        model.predict(test.iloc[1]).interval(), model.predict(test)[1:2].interval()
    )
    np.testing.assert_allclose(covered.groupby(test["site"]).mean(), 0.9, atol=0.04)


def test_a_stream_keeps_its_coverage_through_drift_and_never_looks_ahead():
    y = RANDOM.normal(size=4000) * np.linspace(1, 2.5, 4000)
    scores, p = jaxuq.conformalize(np.zeros(500), RANDOM.normal(size=500)), np.zeros(4000)
    stream = conformal.Adaptive(scores, rate=0.02)
    lower, upper, after = stream.run(p, y)
    missed = (y < lower) | (y > upper)
    assert inside(scores(p), y).mean() < 0.72 and missed.mean() == pytest.approx(0.1, abs=0.005)
    assert after.level[0] == pytest.approx(0.9 + 0.02 * (missed - 0.1).sum())
    assert stream.run(p[:70], y[:70])[2].interval(p[:1])[1] == upper[70]
    assert (
        stream.interval(p[:1])[1]
        == scores(Predictive.normal(p[:1], scores.point_std)).interval()[1]
    )
