"""The contract that every method keeps."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import counting_compiles, fitted, problem, python, quick

import jaxuq
from jaxuq import methods, metrics, testing
from jaxuq.methods.kernel import posterior

X, Y = problem(1500, seed=1)
every_method = pytest.mark.parametrize("name", methods.NAMES)


@pytest.mark.parametrize("check", testing.CHECKS, ids=lambda check: check.__name__)
@every_method
def test_the_shipped_contract(name, check):
    check(testing.Subject(fitted(name), X, Y))


@every_method
def test_it_learns(name):
    p = fitted(name).predict(X)
    assert metrics.rmse(p, Y) < (0.6 if name == "linear" else 0.45)  # The noise alone gives 0.32.
    np.testing.assert_allclose(p.aleatoric_variance() + p.epistemic_variance(), p.variance())


@every_method
def test_a_refit_compiles_nothing(name):
    def compiles():
        with counting_compiles() as seen:
            jaxuq.fit(*problem(), quick(name)).predict(X)
        return seen

    fitted(name).predict(X)
    # If that fit was long ago, JAX may have dropped its programs, and this is a first fit again.
    assert not compiles() or not compiles()


@every_method
def test_it_lowers_for_accelerators_without_float64_on_tpu(name, monkeypatch):
    def lowered(platform):
        predict = jax.jit(lambda x: model.predict(x).interval())
        return predict.trace(jnp.zeros((8, 3))).lower(lowering_platforms=(platform,)).as_text()

    model = fitted(name)
    assert not re.search("callback|cusolver|cublas|lapack|triangular_solve", lowered("cuda"))
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    # Whether these fits need float64 turns on the processor's rounding, so both ways are forced.
    if name in ("gp", "sparse_gp", "kernel_ridge"):
        monkeypatch.setattr(posterior.Posterior, "_float32_suffices", property(lambda _: False))
        with pytest.raises(ValueError, match="needs float64"):
            model.export()
        monkeypatch.setattr(posterior.Posterior, "_float32_suffices", property(lambda _: True))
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
def test_epistemic_variance_grows_away_from_the_data(name):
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
