import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import problem
from scipy import stats
from sklearn import gaussian_process, kernel_ridge, linear_model
from sklearn.gaussian_process import kernels as theirs

import jaxuq
from jaxuq import kernels, methods, small_matrices
from jaxuq.execution import devices
from jaxuq.kernels import fixed

(X, Y), NEW = problem(80), problem(20, seed=1)[0]
RAW = {"calibrate": False, "scale_inputs": False, "scale_target": False}
LENGTHS = [1.0, 2.0, 3.0]
PAIRS = {
    "rbf": (kernels.RBF(fixed(LENGTHS)), theirs.RBF(LENGTHS)),
    "matern12": (kernels.Matern12(fixed(2)), theirs.Matern(2, nu=0.5)),
    "matern32": (kernels.Matern32(fixed(LENGTHS)), theirs.Matern(LENGTHS, nu=1.5)),
    "matern52": (kernels.Matern52(fixed(2)), theirs.Matern(2, nu=2.5)),
    "quadratic": (
        kernels.RationalQuadratic(fixed(2), alpha=fixed(3)),
        theirs.RationalQuadratic(2, 3),
    ),
    "periodic": (kernels.Periodic(fixed(2), period=fixed(3)), theirs.ExpSineSquared(2, 3)),
    "composed": (
        kernels.Constant(fixed(2)) * kernels.RBF(fixed(1)) + kernels.Linear(fixed(0.5)),
        2 * theirs.RBF(1) + 0.5 * theirs.DotProduct(0, "fixed"),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_the_posterior_matches_scikit_learn(name):
    x, new = (X[:, :1], NEW[:, :1]) if name == "periodic" else (X, NEW)
    model = jaxuq.fit(x, Y, methods.GP(PAIRS[name][0], noise=0.1), **RAW)
    expected = gaussian_process.GaussianProcessRegressor(PAIRS[name][1], alpha=0.1, optimizer=None)
    mean, covariance = expected.fit(x, Y).predict(new, return_cov=True)
    p, process = model.predict(new), model.gaussian_process()
    np.testing.assert_allclose(p.mean(), mean, atol=1e-6)
    np.testing.assert_allclose(p.epistemic_variance(), np.diag(covariance), atol=1e-6)
    np.testing.assert_allclose(p.aleatoric_variance(), 0.1)
    np.testing.assert_allclose(process.covariance(new), covariance, atol=1e-6)
    assert process.log_marginal_likelihood == pytest.approx(
        expected.log_marginal_likelihood(), abs=1e-6
    )


def test_fitting_reaches_scikit_learns_optimum():
    kernel = 1.0 * theirs.Matern([1.0] * 3, nu=2.5) + theirs.WhiteKernel(0.1)
    expected = gaussian_process.GaussianProcessRegressor(kernel).fit(X, Y)
    found = jaxuq.fit(X, Y, "gp", **RAW).gaussian_process()
    assert found.log_marginal_likelihood > expected.log_marginal_likelihood() - 0.02
    assert found.noise == pytest.approx(expected.kernel_.k2.noise_level, rel=0.03)
    assert not jax.config.jax_enable_x64


def test_bounds_hold():
    kernel = kernels.Constant(fixed(3)) * kernels.RBF(kernels.bounded(0.2, 0.1, 0.3))
    found = jaxuq.fit(X, Y, methods.GP(kernel), **RAW).gaussian_process().kernel
    assert (found.left.variance.value, found.right.length_scale.value) == pytest.approx((3, 0.3))


def test_leave_one_out_equals_refitting():
    method = methods.GP(PAIRS["rbf"][0], noise=0.1)
    alone = jaxuq.fit(X, Y, method, **RAW).gaussian_process().leave_one_out()[:1]
    refitted = jaxuq.fit(X[1:], Y[1:], method, **RAW).predict(X[:1])
    np.testing.assert_allclose([alone.mean(), alone.stddev()], [refitted.mean(), refitted.stddev()])


def test_joint_samples_have_the_covariance():
    process = jaxuq.fit(X, 10 * Y, "gp", calibrate=False).gaussian_process()
    draws = process.sample(3 * NEW[:3], seed=jax.random.key(0), sample_shape=20_000)
    expected = process.covariance(3 * NEW[:3])
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.05 * expected.max())


@pytest.mark.parametrize("frequency", [1, 15])
def test_defaults_find_the_noise(frequency):
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 500)
    p = jaxuq.fit(x, 2 * np.sin(frequency * x) + random.normal(0, 0.5, 500), "gp").predict(x)
    assert np.median(p.stddev()) == pytest.approx(0.5, rel=0.15)
    assert np.median(p.epistemic_variance()) < 0.06


@pytest.mark.parametrize("noise", [None, 0.0])
def test_repeated_rows_give_valid_variances(noise):
    x = np.repeat(X[:20], 4, axis=0)
    p = jaxuq.fit(x, x[:, 0] ** 2, methods.GP(noise=noise)).predict(x)
    np.testing.assert_allclose(p.mean(), x[:, 0] ** 2, atol=1e-2)
    assert (p.epistemic_variance() >= 0).all() and (p.log_prob(x[:, 0] ** 2) > 0).all()


@pytest.mark.parametrize("name", ["rbf", "matern32", "matern52", "quadratic"])
def test_input_gradients_are_right_at_a_training_row(name):
    model = jaxuq.fit(X, Y, methods.GP(PAIRS[name][0], noise=0.1), **RAW)
    slope = jax.jit(jax.grad(lambda row: model.apply(row).mean()))(jnp.asarray(X[0]))
    steps = 1e-5 * np.eye(3)
    expected = (model.predict(X[0] + steps).mean() - model.predict(X[0] - steps).mean()) / 2e-5
    np.testing.assert_allclose(slope, expected, atol=1e-4)


def test_transformations_compose_in_any_order():
    model = jaxuq.fit(X, Y, methods.GP(PAIRS["matern52"][0], noise=0.1), **RAW)
    mean, rows = jax.jit(lambda row: model.apply(row).mean()), jnp.asarray(NEW)
    np.testing.assert_allclose(jax.vmap(mean)(rows), model.predict(NEW).mean(), atol=1e-5)
    slopes = jax.vmap(jax.grad(mean))(rows[:1] + jnp.array([[0.01, 0, 0], [-0.01, 0, 0]]))
    np.testing.assert_allclose(
        jax.hessian(mean)(rows[0])[0], (slopes[0] - slopes[1]) / 0.02, atol=1e-2
    )


def test_a_given_period_is_in_the_inputs_units():
    days = np.arange(60.0)
    method = methods.GP(kernels.Constant() * kernels.Periodic(period=fixed(7)))
    p = jaxuq.fit(days, np.sin(2 * np.pi * days / 7), method, calibrate=False).predict(days + 700)
    np.testing.assert_allclose(p.mean(), np.sin(2 * np.pi * days / 7), atol=1e-2)


@pytest.mark.parametrize("name", ["gp", "kernel_ridge"])
def test_too_many_rows_are_refused(name):
    with pytest.raises(ValueError, match="sparse_gp"):
        jaxuq.fit(np.arange(200_000.0), np.arange(200_000.0), name)


def test_kernel_ridge_predicts_the_gps_mean():
    ridge, gp = (kind(kernels.RBF(fixed(2)), 0.1) for kind in (methods.KernelRidge, methods.GP))
    found = jaxuq.fit(X, Y, ridge, **RAW).predict(NEW).mean()
    np.testing.assert_allclose(found, jaxuq.fit(X, Y, gp, **RAW).predict(NEW).mean())
    expected = kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=1 / 8).fit(X, Y).predict(NEW)
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_kernel_ridge_chooses_alpha_as_ridge_cv_does():
    found = jaxuq.fit(X, Y, methods.KernelRidge(kernels.Linear(fixed(1))), **RAW).details["alpha"]
    expected = linear_model.RidgeCV(np.logspace(-3, 3, 200), fit_intercept=False).fit(X, Y).alpha_
    assert 0.6 < found / expected < 1.6


def test_sparse_gp_on_all_rows_is_the_exact_one():
    kinds = (methods.GP, methods.SparseGP)
    exact, sparse = (jaxuq.fit(X, Y, kind(PAIRS["matern32"][0], 0.1), **RAW) for kind in kinds)
    for moment in ("mean", "stddev"):
        found, expected = (getattr(m.predict(NEW), moment)() for m in (sparse, exact))
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert sparse.details["log_marginal_likelihood"] == pytest.approx(
        exact.details["log_marginal_likelihood"]
    )


def test_linear_matches_bayesian_ridge():
    p = jaxuq.fit(X, Y, "linear", **RAW).predict(NEW)
    mean, std = linear_model.BayesianRidge().fit(X, Y).predict(NEW, return_std=True)
    np.testing.assert_allclose(p.mean(), mean, atol=0.01)
    np.testing.assert_allclose(p.stddev(), std, rtol=0.03)


def test_the_published_recipe_on_the_published_draw(data_dir, tmp_path):
    from jaxuq_experiments.run import Config, run

    files = {
        f"{part}_file": str(data_dir / "synthetic" / f"{part}.tsv") for part in ("train", "test")
    }
    row = run(
        Config(study="gp_vs_nn", out=tmp_path, seeds=1, methods=("published_gp",), **files)
    ).iloc[0]
    assert (row["train_accuracy"], row["test_accuracy"]) == (0.437, 0.32)


def test_fitc_matches_its_dense_formula():
    """Q + diag(K − Q) + σ²I in the place of K + σ²I, with Q = K_nm K_mm⁻¹ K_mn."""
    ours, kernel = PAIRS["matern52"]
    model = jaxuq.fit(X, Y, methods.SparseGP(ours, 0.1, inducing=12), **RAW)
    points = model.predictor.blocks[0].fitted.state[0].points

    def low_rank(a, b):
        return kernel(a, points) @ np.linalg.solve(kernel(points), kernel(points, b))

    covariance = low_rank(X, X) + np.diag(1 - np.diag(low_rank(X, X)) + 0.1)
    gain = np.linalg.solve(covariance, low_rank(X, NEW)).T
    p = model.predict(NEW)
    np.testing.assert_allclose(p.mean(), gain @ Y, atol=1e-6)
    latent = 1 - (gain * low_rank(NEW, X)).sum(1)
    np.testing.assert_allclose(p.epistemic_variance(), latent, atol=1e-6)
    likelihood = stats.multivariate_normal(cov=covariance).logpdf(Y)
    assert model.details["log_marginal_likelihood"] == pytest.approx(likelihood, abs=1e-5)


def test_a_small_gps_scores_are_those_of_fresh_rows():
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 2250)
    y = 2 * np.sin(15 * x) + random.normal(0, 0.5, 2250)
    model = jaxuq.fit(x[:250], y[:250], "gp")
    fresh = jaxuq.metrics.summary(model.predict(x[250:]), y[250:])
    assert model.scores["rmse"] == pytest.approx(fresh["rmse"], rel=0.12)
    assert fresh["rmse"] < 0.65 and 0.86 < fresh["coverage"] < 0.94


@pytest.mark.parametrize("size", [1, 2, 17])
def test_small_systems_match_lapack_with_their_gradients(size):
    random = np.random.default_rng(size)
    factors, right = random.normal(size=(5, size, 2 * size)), random.normal(size=(5, size, 2))

    def square(factors):
        return factors @ factors.transpose(0, 2, 1)

    def total(solve, factors, right):
        return (solve(square(factors), right) ** 2).sum()

    expected = np.linalg.inv(np.linalg.cholesky(square(factors)))
    with devices.float64():
        inverse = small_matrices.inverse_root(jnp.asarray(square(factors)))
        ours, lapacks = (
            jax.jit(jax.value_and_grad(total, (1, 2)), static_argnums=0)(solve, factors, right)
            for solve in (small_matrices.solve, jnp.linalg.solve)
        )
    np.testing.assert_allclose(inverse, expected, atol=1e-10)
    for values in zip(jax.tree.leaves(ours), jax.tree.leaves(lapacks), strict=True):
        np.testing.assert_allclose(*values, rtol=1e-7, atol=1e-10)
