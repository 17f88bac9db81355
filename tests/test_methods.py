"""The contract that every method keeps."""

import pickle

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import counting_compiles, fitted, problem, python, quick

import jaxuq
from jaxuq import methods, metrics

X, Y = problem(1500, seed=1)
every_method = pytest.mark.parametrize("name", methods.NAMES)


@every_method
def test_it_learns_and_its_intervals_hold(name):
    p = fitted(name).predict(X)
    assert p.shape == Y.shape
    assert metrics.rmse(p, Y) < (0.6 if name == "linear" else 0.45)  # The noise alone gives 0.32.
    assert 0.85 < metrics.coverage(p, Y) < 0.95
    np.testing.assert_allclose(p.aleatoric_variance() + p.epistemic_variance(), p.variance())
    assert (p.aleatoric_variance() > 0).all() and (p.epistemic_variance() >= 0).all()


@every_method
def test_a_row_does_not_depend_on_its_neighbours(name):
    together, alone = fitted(name).predict(X)[7:8], fitted(name).predict(X[7:8])
    np.testing.assert_allclose(alone.mean(), together.mean(), atol=1e-5)
    np.testing.assert_allclose(alone.stddev(), together.stddev(), rtol=1e-4)
    assert fitted(name).predict(X[:0]).mean().shape == (0,)


@every_method
def test_one_seed_gives_one_result_and_a_refit_compiles_nothing(name):
    expected = fitted(name).predict(X)
    with counting_compiles() as compiles:
        again = jaxuq.fit(*problem(), quick(name)).predict(X)
    assert not compiles
    np.testing.assert_array_equal(again.mean(), expected.mean())
    np.testing.assert_array_equal(again.stddev(), expected.stddev())


@every_method
def test_the_pure_function_agrees_and_differentiates(name):
    model, rows = fitted(name), X[:4]

    def moments(row):
        p = model.apply(row)
        return p.mean() + p.stddev()

    def on_host(x):
        return model.predict(x).mean() + model.predict(x).stddev()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(moments)))(jnp.asarray(rows))
    np.testing.assert_allclose(values, on_host(rows), atol=1e-3)
    step = np.array([0.003, 0, 0])
    np.testing.assert_allclose(
        slopes[:, 0], (on_host(rows + step) - on_host(rows - step)) / 0.006, atol=0.03
    )


@every_method
def test_it_lowers_for_accelerators_without_float64_on_tpu(name, monkeypatch):
    def lowered(platform):
        predict = jax.jit(lambda x: model.predict(x).interval())
        return jax.export.export(predict, platforms=[platform])(jnp.zeros((8, 3))).mlir_module()

    model = fitted(name)
    assert "callback" not in lowered("cuda")
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    text = lowered("tpu")
    assert "f64>" not in text and "callback" not in text
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@every_method
def test_it_reloads_identically(name, tmp_path):
    model = fitted(name).conformalize(X[:100], Y[:100])
    model.save(tmp_path / "model.jaxuq")
    for again in (jaxuq.load(tmp_path / "model.jaxuq"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(
            again.predict(X[:50]).interval(), model.predict(X[:50]).interval()
        )
        np.testing.assert_array_equal(
            again.check_shift(X[:50]).ranks, model.check_shift(X[:50]).ranks
        )
        assert (repr(again), again.details) == (repr(model), model.details)


@every_method
def test_few_unshifted_rows_are_flagged_and_far_ones_are(name):
    shift = fitted(name).check_shift(X)
    assert shift.unfamiliar.mean() < 0.05 and not shift.drifted
    shift = fitted(name).check_shift(X[:200] + np.array([5, 0, 0]))
    assert shift.unfamiliar.mean() > 0.95 and shift.drifted


@pytest.mark.parametrize("name", ["auto", "ensemble", "gp"])
def test_the_training_rows_are_no_drift(name):
    assert not fitted(name).check_shift(problem()[0]).drifted


def test_every_method_reloads_identically_in_a_fresh_process(tmp_path):
    for name in methods.NAMES:
        fitted(name).save(tmp_path / name)
    script = """
import jaxuq, numpy, helpers
for name in jaxuq.methods.NAMES:
    p = jaxuq.load(name).predict(helpers.problem(9)[0])
    numpy.save(name + ".npy", [p.mean(), p.stddev()])
"""
    python(script, cwd=tmp_path)
    for name in methods.NAMES:
        p = fitted(name).predict(problem(9)[0])
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), [p.mean(), p.stddev()])


@pytest.mark.parametrize("name", ["auto", "ensemble", "laplace", "linear", "gp", "sparse_gp"])
def test_doubt_grows_away_from_the_data(name):
    near, far = (fitted(name).predict(X[:100] * reach).epistemic_variance() for reach in (0.5, 6))
    assert np.median(far) > 10 * np.median(near)


def test_evidential_doubts_both_sides_of_the_cubic():
    x = np.linspace(-4, 4, 300)
    y = x**3 + np.random.default_rng(0).normal(0, 3, 300)
    doubt = jaxuq.fit(x, y, methods.Evidential(0.01)).predict([-7, 0, 7]).epistemic_variance()
    assert min(doubt[0], doubt[2]) > 10 * doubt[1]


@pytest.mark.parametrize("name", ["auto", "log_std", "log_var", "student_t", "evidential"])
def test_the_spread_follows_the_noise(name):
    assert np.corrcoef(fitted(name).predict(X).stddev(), X[:, 1])[0, 1] > 0.6


@pytest.mark.parametrize("name", [n for n in methods.NAMES if n not in ("log_var", "point")])
def test_several_outputs_keep_their_own_units(name):
    x, y = problem(260)
    p = jaxuq.fit(x, np.c_[y, 5000 - 1000 * y], quick(name)).predict(X)
    assert p.shape == (1500, 2)
    assert metrics.rmse(p[:, 0], Y) < 0.6 and metrics.rmse(p[:, 1], 5000 - 1000 * Y) < 600
    assert 500 < np.median(p.stddev()[:, 1] / p.stddev()[:, 0]) < 2000


@pytest.mark.parametrize("name", ["point", "linear", "gp", "sparse_gp", "kernel_ridge"])
def test_weights_decide_between_conflicting_rows(name):
    x, y = problem(150)
    weight = np.r_[np.ones(150), np.full(150, 1e-3)]
    model = jaxuq.fit(np.r_[x, x], np.r_[y, y + 3], quick(name), sample_weight=weight)
    assert abs(np.mean(model.predict(X).mean() - Y)) < 0.2


def test_many_batch_sizes_compile_a_handful_of_programs():
    model = jaxuq.fit(*problem(), quick("mc_dropout", passes=7), calibrate=False)
    with counting_compiles() as compiles:
        for rows in (1, 2, 17, 40, 255, 300, 1000, 5000, 40_000):
            model.predict(np.zeros((rows, 3))).stddev()
    assert 1 <= len(compiles) <= 3
