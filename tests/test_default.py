"""The default's parts, what it keeps, and how it behaves beyond its data."""

import dataclasses
import pickle
import stat

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import NETWORK, fitted, problem, quick
from sklearn.gaussian_process.kernels import Matern
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import jaxuq
from jaxuq import methods, metrics, testing
from jaxuq.methods.neural import neighbors
from jaxuq.storage.codec import Encoder
from jaxuq.training import Training

(X, Y), (NEW, NEW_Y) = problem(), problem(500, seed=1)


def test_neighbors_learn_which_inputs_matter_and_keep_both_modes():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (600, 8))
    y = x[:, 0] + 3 * random.choice([-1, 1], 600) * (x[:, 1] > 0) + 0.05 * random.normal(size=600)
    p = jaxuq.fit(x[:300], y[:300], quick("neighbors"), calibrate=False).predict(x[300:])
    split, centre = x[300:, 1] > 0.5, x[300:, 0]
    plain = KNeighborsRegressor().fit(x[:300], y[:300]).predict(x[300:])
    single = x[300:, 1] < -0.5
    errors = [metrics.mae(mean[single], y[300:][single]) for mean in (p.median(), plain)]
    assert errors[0] < 0.6 * errors[1]
    assert np.mean((p.cdf(centre + 1) - p.cdf(centre - 1))[split]) < 0.2  # A Gaussian has 0.26.


def test_ranked_inputs_help_a_kernel_where_values_crowd():
    x, new = (np.sign(rows) * np.abs(rows) ** 5 for rows in (X, NEW))
    plain, ranked = (
        metrics.rmse(jaxuq.fit(x, Y, method, scale_inputs=False).predict(new), NEW_Y)
        for method in ("kernel_ridge", methods.Ranked(methods.KernelRidge()))
    )
    assert ranked < 0.8 * plain


def test_a_stack_takes_a_scikit_learn_regressor_and_says_that_it_cannot_be_saved(tmp_path):
    y = 3.0 * (X[:, 0] > 0) * (X[:, 1] > 0) + 0.1 * NEW_Y[:300]
    stack = methods.Stack({"line": "linear", "tree": DecisionTreeRegressor(max_depth=2)})
    with pytest.warns(UserWarning, match="DecisionTreeRegressor cannot be saved"):
        model = jaxuq.fit(X, y, stack)
    assert model.details["weights"]["tree"] > 0.8
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict(NEW).interval(), model.predict(NEW).interval())
    with pytest.raises(TypeError, match="cannot be saved"):
        model.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_without_rows_the_default_stores_no_input_row_or_target(tmp_path):
    def stored(model):
        (encoder := Encoder()).encode(model)
        return np.concatenate([a.ravel() for a in encoder.arrays.values() if a.dtype == float])

    scaled = (X - X.mean(0)) / X.std(0)
    model = jaxuq.fit(X, Y, methods.Auto(effort=0.05, keep_rows=False))
    for candidate, holds in ((fitted("auto"), True), (model, False)):
        values = stored(candidate).round(9)
        assert candidate.holds_rows == holds == (np.isin(Y.round(9), values).mean() > 0.02)
        assert holds or np.isin(scaled.round(9), values).mean() < 0.02  # Only each input's range.
    assert metrics.rmse(model.predict(NEW), NEW_Y) < 0.42
    model.save(tmp_path / "m")
    (tmp_path / "usual").touch()
    assert len({stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("name", ["ensemble", "laplace", "stack"])
def test_intervals_widen_beyond_the_data(name):
    random = np.random.default_rng(0)
    x, far = (random.uniform(*span, 400) * random.choice([-1, 1], 400) for span in ((1, 3), (4, 6)))
    settings = {"network": NETWORK, "training": Training(epochs=250)}
    network = methods.get("student_t" if name == "stack" else name, **settings)
    method = methods.Stack({"network": network}) if name == "stack" else network
    model = jaxuq.fit(x, np.sin(2 * x) + random.normal(0, 0.1, 400), method)
    assert metrics.coverage(model.predict(far), np.sin(2 * far)) > 0.8
    block = dataclasses.replace(model.predictor.blocks[0], extrapolation=None)
    plain = dataclasses.replace(
        model, predictor=dataclasses.replace(model.predictor, blocks=(block,))
    )
    np.testing.assert_array_equal(model.predict(x).interval(), plain.predict(x).interval())


@pytest.mark.filterwarnings("ignore::jaxuq.DataWarning")
def test_where_rows_recur_a_match_is_used():
    y = np.digitize(NEW_Y[:300], [-1, 0, 1]).astype(float)  # Unrelated to these inputs.
    model = jaxuq.fit(np.r_[X, X[:50]], np.r_[y, y[:50]], quick("neighbors"))
    assert np.exp(model.predict(X).log_prob(y)).min() > 0.95
    assert np.exp(model.predict(NEW[:300]).log_prob(y)).mean() < 0.35
    assert model.scores["rmse"] > 1


def test_the_two_scale_gp_finds_wiggles_that_a_random_sample_hides():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (1200, 3))
    y = 3 * np.tanh(x[:, 1]) + 0.5 * np.sin(12 * x[:, 0]) + 0.05 * random.normal(size=1200)
    errors = [
        metrics.rmse(jaxuq.fit(x[:900], y[:900], method).predict(x[900:]), y[900:])
        for method in (methods.TwoScaleGP(), methods.LocalGP(), methods.GP(tuning_rows=50))
    ]
    assert max(errors[:2]) < 0.2 < 0.3 < errors[2]


def test_a_local_gp_with_all_rows_as_neighbours_is_scikit_learns_gp():
    task = methods.Task(X[:60], Y[:60, None], np.ones(60))
    (local,) = methods.LocalGP(neighbors=60).train(task)
    kernel, points = local.kernel, local.kernel.embed(np.r_[X[:60], NEW[:9]])
    gram = kernel.smooth.value * Matern(nu=2.5)(points[:, :3])
    gram += kernel.rough.value * Matern(nu=0.5)(points[:, 3:])
    solved = np.linalg.solve(gram[:60, :60] + local.noise * np.eye(60), gram[:60, 60:])
    latent = np.diag(gram[60:, 60:] - gram[60:, :60] @ solved)
    np.testing.assert_allclose(local.moments(NEW[:9]), [Y[:60] @ solved, latent], atol=1e-5)


def test_the_local_gp_keeps_the_contract():
    subject = testing.Subject.of(methods.LocalGP(steps=30))
    for check in set(testing.CHECKS) - {testing.check_pure_function}:
        check(subject)
    # It takes a small step where a neighbour changes, which a finite difference would see.
    model = jaxuq.fit(X[:60], Y[:60], methods.LocalGP(neighbors=60, steps=30))
    testing.check_pure_function(subject._replace(model=model))


def test_the_forest_keeps_the_contract_but_for_its_gradient():
    subject = testing.Subject.of(methods.Forest())
    for check in set(testing.CHECKS) - {testing.check_pure_function}:
        check(subject)


def test_trees_as_arrays_predict_what_scikit_learn_grew(monkeypatch):
    grown, fit = [], DecisionTreeRegressor.fit
    monkeypatch.setattr(DecisionTreeRegressor, "fit", lambda *a: grown.append(a[0]) or fit(*a))
    trees = methods.Forest(8).train(methods.Task(X, Y[:, None], np.ones(300)))
    expected = np.mean([tree.predict(NEW) for tree in grown], axis=0)
    np.testing.assert_allclose(trees.predict(NEW).mean()[:, 0], expected, atol=1e-5)


def test_a_forests_held_out_rows_are_unseen():
    assert jaxuq.fit(X, NEW_Y[:300], methods.Forest()).scores["rmse"] > NEW_Y[:300].std()


def test_a_scale_that_saturates_at_both_ends_is_learned_as_one_quantity():
    y, new = (np.clip(np.round(4 * x[:, 0] + 3 * x[:, 2]), -3, 3) * 10 + 30 for x in (X, NEW))
    model = jaxuq.fit(X, y, "gp")
    assert not model.predictor.blocks[0].hurdles
    p = model.predict(NEW)
    assert np.exp(p.log_prob(60.0)).mean() == pytest.approx(np.mean(new == 60), abs=0.03)
    assert metrics.crps(p, new) < 2.5


def test_the_neighbours_own_gradient_is_that_of_the_plain_formula():
    points, values = np.random.default_rng(0).normal(size=(2, 20, 4)).astype(np.float32)

    def plain(points, values):
        distances = jnp.sqrt(((points[:, None] - points[None]) ** 2).sum(-1) + 1e-4)
        return (jnp.exp(-distances) * (1 - jnp.eye(20))) @ values

    ours, theirs = (
        jax.jit(jax.grad(lambda p, sums=sums: jnp.sin(sums(p, values)).sum()))(points)
        for sums in (neighbors._kernel_sums, plain)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def wide(rows, seed):
    random = np.random.default_rng(seed)
    factors, mixing = random.normal(size=(rows, 3)), np.random.default_rng(9).normal(size=(3, 400))
    x = factors @ mixing + random.normal(size=(rows, 400))
    return x, factors[:, 0] + np.sin(2 * factors[:, 1]) + 0.1 * random.normal(size=rows)


def test_all_principal_components_change_nothing_for_a_linear_model():
    line, rotated = (
        jaxuq.fit(*wide(40, 0), method, calibrate=False).predict(wide(30, 1)[0])
        for method in (methods.Linear(), methods.Principal(methods.Linear()))
    )
    np.testing.assert_allclose(rotated.mean(), line.mean(), atol=0.01)
    np.testing.assert_allclose(rotated.stddev(), line.stddev(), rtol=0.02)


def test_the_default_finds_a_curve_in_a_wide_table_and_saves_and_traces(tmp_path):
    (x, y), (new, new_y) = wide(120, 0), wide(400, 1)
    jaxuq.fit(x, y, quick("auto"), cv=4).save(tmp_path / "model")
    model = jaxuq.load(tmp_path / "model")
    p = model.predict(new)
    assert metrics.rmse(p, new_y) < 0.45  # A line's is 0.7.
    assert 0.8 < metrics.coverage(p, new_y) < 0.97
    traced = jax.jit(lambda x: model.apply(x).mean())(new[:9])
    np.testing.assert_allclose(traced, p.mean()[:9], atol=1e-3)
    np.testing.assert_allclose(model.sample_functions(0, 200)(new[:9]).mean(0), traced, atol=0.15)
