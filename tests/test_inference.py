"""Posteriors against known ones, draws of functions, and updates."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import counting_compiles, fitted, problem
from scipy import stats
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import QuantileRegressor

import jaxuq
from jaxuq import likelihoods, methods, metrics, testing
from jaxuq.methods.neural import deep_kernel, swag
from jaxuq.networks import MLP
from jaxuq.training import Training

RANDOM = np.random.default_rng(0)
LINE_X = RANDOM.normal(size=(64, 2))
LINE_Y = LINE_X @ [1, -0.5] + 0.5 * RANDOM.normal(size=64)
FAR = np.array([[0.0, 0], [3, 0], [0, -3]])
LINEAR = {"network": MLP(()), "training": Training(400, 64, optax.adam(0.02))}
RAW = {"calibrate": False, "scale_inputs": False, "scale_target": False}
NEW, NEW_Y = problem(500, seed=1)


def linear_posterior(inference, **settings):
    """The method's prediction, and the exact mean and covariance of the weights."""
    method = methods.Neural(
        likelihood=likelihoods.SquaredError(), inference=inference, **LINEAR, **settings
    )
    p = jaxuq.fit(LINE_X, LINE_Y, method, **RAW).predict(FAR)
    design, noise = np.c_[LINE_X, np.ones(64)], p.aleatoric_variance()[0]
    fan_in = 2 if isinstance(inference, methods.MeanField) else 1
    precision = design.T @ design / noise + np.diag([fan_in, fan_in, 1])
    return p, np.linalg.solve(precision, design.T @ LINE_Y / noise), precision


@pytest.mark.parametrize(
    ("inference", "members", "tolerance"),
    [
        (methods.NUTS(draws=400, thinning=2), 2, 0.2),
        (methods.MeanField(draws=1000), 1, 0.2),
        (methods.FullLaplace(), 1, 0.02),
    ],
    ids=["mcmc", "variational", "laplace"],
)
def test_a_linear_network_gets_the_conjugate_posterior(inference, members, tolerance):
    p, mean, precision = linear_posterior(inference, members=members)
    if isinstance(inference, methods.MeanField):  # Its best keeps only the diagonal.
        precision = np.diag(np.diag(precision))
    design = np.c_[FAR, np.ones(3)]
    np.testing.assert_allclose(p.mean(), design @ mean, atol=0.03)
    exact = np.diag(design @ np.linalg.solve(precision, design.T))
    np.testing.assert_allclose(p.epistemic_variance(), exact, rtol=tolerance)


def test_variational_inference_learns_among_many_useless_inputs():
    random = np.random.default_rng(0)
    x = random.normal(size=(2_000, 200))
    y = np.sin(x[:, :5]).sum(1) + 0.3 * random.normal(size=len(x))
    model = jaxuq.fit(x[:1_000], y[:1_000], "variational", calibrate=False)
    assert metrics.rmse(model.predict(x[1_000:]), y[1_000:]) < 1.05  # The mean alone has 1.5.


def test_swag_centres_on_the_optimum_with_the_covariance_of_its_iterates():
    p, mean, _ = linear_posterior(methods.WeightAveraging())
    np.testing.assert_allclose(p.mean(), np.c_[FAR, np.ones(3)] @ mean, atol=0.03)
    iterates = RANDOM.normal(size=(20, 3)) @ np.triu(np.ones((3, 3)))
    covariance, draws = np.cov(iterates.T), swag.sample(iterates, 100_000, RANDOM)
    np.testing.assert_allclose(
        np.cov(draws.T), (covariance + np.diag(np.diag(covariance))) / 2, atol=0.05
    )


def test_linear_quantiles_are_scikit_learns():
    x = RANDOM.normal(size=(400, 1))
    y = x[:, 0] + RANDOM.exponential(size=400)
    method = methods.Quantiles((0.1, 0.5, 0.9), network=MLP(()), training=Training(300))
    found = jaxuq.fit(x, y, method, calibrate=False).predict([0.0]).quantile([0.1, 0.5, 0.9])
    expected = [
        QuantileRegressor(quantile=q, alpha=0).fit(x, y).intercept_ for q in (0.1, 0.5, 0.9)
    ]
    np.testing.assert_allclose(found[:, 0], expected, atol=0.08)


def test_the_deep_kernels_loss_is_the_marginal_likelihood():
    head, y = deep_kernel.MarginalLikelihood(3), LINE_Y[:20, None].astype(np.float32)
    raw, step = np.c_[LINE_X[:20], np.zeros(20)], np.outer(np.arange(20) == 4, [1e-5, 0, 0])

    def exact(raw):
        matrix = Matern(nu=1.5)(raw[:, :2]) + 0.1001 * np.eye(20)
        return -stats.multivariate_normal(cov=matrix).logpdf(y[:, 0]) / 20

    loss, slope = jax.jit(jax.value_and_grad(lambda raw: head.loss(raw, y).mean()))(raw)
    assert loss == pytest.approx(exact(raw), rel=1e-4)
    assert slope[4, 0] == pytest.approx((exact(raw + step) - exact(raw - step)) / 2e-5, rel=0.01)


@pytest.mark.parametrize(
    "name", ["auto", "ensemble", "laplace", "mc_dropout", "evidential", "linear", "gp", "mcmc"]
)
def test_drawn_functions_have_the_models_moments_and_hold_together(name):
    model, x = fitted(name), np.r_[NEW[:5], 2 * NEW[:5]]
    functions, p = model.sample_functions(jax.random.key(0), 2000), model.predict(x)
    draws, std = functions(x), p.epistemic_variance() ** 0.5
    np.testing.assert_allclose((draws.mean(0) - p.mean()) / std, 0, atol=0.1)
    np.testing.assert_allclose(draws.std(0), std, rtol=0.07)
    np.testing.assert_allclose(functions(x[3:4])[:, 0], draws[:, 3], atol=1e-3)
    assert np.corrcoef(draws[:, 0], functions(x + 0.02)[:, 0])[0, 1] > 0.95


@pytest.mark.parametrize("name", ["auto", "gp"])
def test_drawn_functions_are_differentiable(name):
    functions, x = fitted(name).sample_functions(1, 2), NEW[:4]
    slopes = jax.jit(jax.grad(lambda x, f: f(x)[1].sum()))(jnp.asarray(x), functions)
    expected = testing.numerical_slope(lambda x: functions(x)[1], x)
    np.testing.assert_allclose(slopes[:, 0], expected, atol=0.02)


def test_a_gps_draws_have_its_covariance():
    model = jaxuq.fit(*problem(40), "gp", calibrate=False)
    draws, exact = (
        model.sample_functions(0, 20_000)(NEW[:8]),
        model.gaussian_process().covariance(NEW[:8]),
    )
    np.testing.assert_allclose(np.cov(draws.T), exact, atol=0.05 * exact.max())


def test_a_method_without_doubt_has_no_functions():
    with pytest.raises(ValueError, match="no epistemic part"):
        fitted("log_std").sample_functions(0, 2)


def test_an_update_of_a_gp_is_conditioning():
    model = jaxuq.fit(*problem(40), "gp", calibrate=False)
    process, mean = model.gaussian_process(), model.predict(NEW[:30]).mean()
    latent, noisy = process.covariance(NEW[:30]), process.covariance(NEW[:20], noise=True)
    y = process.sample(NEW[:20], seed=0, noise=True)
    gain = np.linalg.solve(noisy, latent[:20, 20:]).T
    p = model.update(NEW[:12], y[:12]).update(NEW[12:20], y[12:]).predict(NEW[20:30])
    np.testing.assert_allclose(p.mean(), mean[20:] + gain @ (y - mean[:20]), atol=0.02)
    variance = np.diag(latent[20:, 20:] - gain @ latent[:20, 20:])
    np.testing.assert_allclose(p.epistemic_variance(), variance, rtol=0.1)


@pytest.mark.parametrize("name", ["auto", "log_std"])
def test_an_update_learns_a_new_region_and_keeps_the_old(name, tmp_path):
    far, model = NEW + np.array([4.5, 0, 0]), fitted(name)
    far_y = NEW_Y + 2 * (np.sin(far[:, 0]) - np.sin(NEW[:, 0]))
    model.update(far[:200], far_y[:200]).save(tmp_path / "m")
    updated = jaxuq.load(tmp_path / "m")
    p = updated.predict(far[200:])
    assert metrics.rmse(p, far_y[200:]) < 0.55 < 1 < metrics.rmse(model.predict(far), far_y)
    assert metrics.coverage(p, far_y[200:]) > 0.8
    assert metrics.rmse(updated.predict(NEW), NEW_Y) < 1.15 * metrics.rmse(
        model.predict(NEW), NEW_Y
    )
    traced = jax.jit(lambda model, x: model.apply(x).mean())(updated, far[200:204])
    np.testing.assert_allclose(traced, p.mean()[:4], atol=0.01)
    with counting_compiles() as compiles:
        updated.update(far[200:300], far_y[200:300])
    assert not compiles
    with pytest.raises(ValueError, match="trained the model"):
        updated.update(far[:200], far_y[:200])
