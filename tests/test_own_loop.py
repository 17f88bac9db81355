"""The pieces for a training loop of one's own, against SciPy and closed forms."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxuq
from jaxuq import Predictive, distributions, functional, likelihoods, losses, metrics
from jaxuq.arrays import lenient_promotion
from jaxuq.execution import devices

RANDOM = np.random.default_rng(0)
LEVELS = (0.1, 0.3, 0.5, 0.8)
PAIRS = {
    "laplace": (distributions.Laplace(np.ones(3), np.full(3, 2.0)), stats.laplace(1, 2)),
    "poisson": (distributions.Counts(np.full(3, 3.5)), stats.poisson(3.5)),
    "negative binomial": (
        distributions.Counts(np.full(3, 6.0), np.full(3, 2.0)),
        stats.nbinom(2, 0.25),
    ),
    "quantiles": (
        Predictive.from_quantiles(stats.norm(1, 2).ppf(LEVELS)[:, None] * np.ones(3), LEVELS),
        stats.norm(1, 2),
    ),
}
HEADS = [
    likelihoods.Gaussian("log_var"),
    likelihoods.StudentT(2),
    likelihoods.Evidential(),
    likelihoods.Laplace(),
    likelihoods.Quantiles(),
    likelihoods.Poisson(),
    likelihoods.NegativeBinomial(),
    likelihoods.ZeroInflated(),
    likelihoods.ZeroInflated(likelihoods.Poisson()),
    likelihoods.Censoring(),
]


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", PAIRS)
def test_distributions_match_scipy(name, traced):
    (p, reference), y = PAIRS[name], np.array([0.0, 2, 9])

    def facts(p):
        return p.mean(), p.variance(), p.cdf(y), p.sf(y), p.log_prob(y), *p.interval(0.8), p.crps(y)

    log_prob = getattr(reference, "logpdf", None) or reference.logpmf
    grid = np.linspace(-40, 80, 120_001)
    crps = [integrate.trapezoid((reference.cdf(grid) - (grid >= v)) ** 2, grid) for v in y]
    expected = (*reference.stats(), reference.cdf(y), reference.sf(y), log_prob(y))
    expected += (*reference.interval(0.8), crps)
    for found, wanted in zip((jax.jit(facts) if traced else facts)(p), expected, strict=True):
        np.testing.assert_allclose(found, np.broadcast_to(wanted, 3), rtol=3e-3)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("head", HEADS, ids=repr)
def test_a_likelihood_traces_masks_and_scores_its_own_distribution(head, x64):
    with devices.float64(x64):
        raw = jnp.asarray(RANDOM.normal(size=(2, 4, 2 * head.width)))
        y = jnp.asarray([[0.0, 1], [2, 0], [3, jnp.nan], [1e30, 1]])
        where = jnp.array([True, True, True, False])
        loss = jax.value_and_grad(lambda raw: head.mean_loss(raw, y, where=where))
        values, slopes = jax.jit(jax.vmap(loss))(raw)
        each = head.loss(raw[0, :3], y[:3])
        assert values.dtype == (np.float64 if x64 else np.float32)
        assert not slopes[:, 3].any() and slopes[:, 0].any() and np.isfinite(slopes).all()
        if not isinstance(head, likelihoods.StudentT):
            assert values[0] == pytest.approx(np.nanmean(each), rel=1e-5)
        if head.has_density and not isinstance(head, likelihoods.Evidential):
            log_prob = head.predictive(raw[0, :2]).log_prob(y[:2])
            np.testing.assert_allclose(each[:2], -log_prob, rtol=1e-4)


def test_quantiles_never_cross_and_score_by_pinball():
    head, raw = likelihoods.Quantiles(LEVELS), jnp.asarray(3 * RANDOM.normal(size=(50, 4)))
    values = np.asarray(head.predictive(raw).quantile(LEVELS))
    assert (np.diff(values, axis=0) > 0).all()
    levels = np.reshape(LEVELS, (4, 1, 1))
    pinball = np.maximum(-levels * values, (1 - levels) * values).mean(0)
    np.testing.assert_allclose(head.loss(raw, jnp.zeros((50, 1))), pinball, rtol=1e-3, atol=1e-4)


def test_censoring_matches_scipy_and_still_learns_far_in_the_tail():
    head, raw = likelihoods.Censoring(), jnp.zeros((5, 2))
    lower, upper = np.array([[1, 1, -np.inf, 0.5, 30], [1, np.inf, -2, 2, np.inf]])[..., None]
    y, normal = jaxuq.Censored(lower, upper), stats.norm
    between = np.log(normal.cdf(2) - normal.cdf(0.5))
    expected = [normal.logpdf(1), normal.logsf(1), normal.logcdf(-2), between, normal.logsf(30)]
    np.testing.assert_allclose(-head.loss(raw, y)[:, 0], expected, rtol=1e-4)
    assert jax.grad(head.mean_loss)(raw, y)[4, 0] == pytest.approx(-30.03 / 5, rel=0.01)


def test_where_hides_any_value_from_a_loss():
    mean, y = jnp.array([0.0, jnp.nan]), jnp.array([1.0, jnp.inf])
    where = jnp.array([True, False])

    def loss(mean):
        return losses.gaussian_nll_log_std(mean, mean, y, where=where).sum()

    assert loss(mean) == pytest.approx(-stats.norm.logpdf(1))
    np.testing.assert_allclose(jax.grad(loss)(mean), [0 - 1, 0], atol=1e-6)
    with pytest.raises(ValueError, match="where must be booleans"):
        losses.pinball(mean, y, where=jnp.ones(3, bool))


def test_metrics_under_jit_and_a_mask_are_those_of_the_chosen_rows():
    mean, std, y = RANDOM.normal(size=(3, 60, 2))
    p, where = Predictive.normal(mean, np.abs(std).round(1) + 0.1), RANDOM.random(60) < 0.6
    expected = metrics.summary(p[where], y[where])
    y[~where] = np.nan
    for score in (metrics.summary, jax.jit(metrics.summary)):
        found = {name: float(value) for name, value in score(p, y, where=where).items()}
        assert found == pytest.approx(expected, abs=1e-3)
    slope = jax.grad(lambda mean: metrics.mse(mean, y, where=where))(mean)
    np.testing.assert_allclose(slope[where], (mean - y)[where] / where.sum(), atol=1e-6)


def test_predictives_from_samples_and_from_distrax():
    reference = stats.gamma(3, scale=0.5)
    with lenient_promotion():
        gamma = distrax.Gamma(jnp.full(2, 3.0), 2.0)
        modes = distrax.Normal(jnp.array([-1.0, 2]), 0.5)
        mixture = distrax.MixtureSameFamily(distrax.Categorical(probs=jnp.array([0.3, 0.7])), modes)
        assert Predictive.from_distrax(mixture).log_prob(1.0) == pytest.approx(
            mixture.log_prob(1.0)
        )
    sampled = Predictive.from_samples(reference.rvs((20_000, 2), random_state=0))
    for p, tolerance in ((Predictive.from_distrax(gamma), 1e-3), (sampled, 0.03)):
        found = [p.mean()[0], p.stddev()[0], p.quantile(0.99)[0], p.cdf(1.0)[0]]
        expected = [reference.mean(), reference.std(), reference.ppf(0.99), reference.cdf(1)]
        np.testing.assert_allclose(found, expected, rtol=tolerance)
    slope = jax.grad(lambda loc: Predictive.from_distrax(distrax.Logistic(loc, 1.0)).median())
    assert slope(0.5) == pytest.approx(1, rel=1e-3)
    with pytest.raises(TypeError, match="not a continuous"):
        Predictive.from_distrax(distrax.Bernoulli(0.0))


@pytest.mark.parametrize("rank", [None, 4])
def test_laplace_is_exact_for_a_linear_model(rank):
    x = np.c_[RANDOM.normal(size=(40, 4)), np.zeros((40, 2))].astype(np.float32)
    y, new = x[:, 0] + 0.5 * RANDOM.normal(size=40), RANDOM.normal(size=(5, 6))
    covariance = np.linalg.inv(x.T @ x / 0.25 + 2 * np.eye(6))
    params = {"w": jnp.asarray(covariance @ x.T @ y / 0.25)}
    options = {"noise_variance": 0.25, "prior_precision": 2.0, "rank": rank}
    posterior = functional.laplace(lambda p, x: x @ p["w"], params, x, y, **options)
    p = jax.jit(lambda posterior, x: posterior.predict(x))(posterior, new)
    np.testing.assert_allclose(p.epistemic_variance(), np.diag(new @ covariance @ new.T), rtol=1e-3)
    np.testing.assert_allclose(p.aleatoric_variance(), 0.25, rtol=1e-4)


def test_laplace_never_holds_the_whole_jacobian():
    params, x = jnp.zeros(200_000), jnp.zeros((20_000, 1))

    def fit(params, x):
        return functional.laplace(
            lambda w, x: jnp.sin(x[:, 0] * w.sum()), params, x, x[:, 0], rank=8
        )

    memory = jax.jit(fit).lower(params, x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 200e6  # That Jacobian has 16 GB.


@pytest.mark.parametrize("unit", [1e-9, 1e6])
@pytest.mark.parametrize("form", [lambda m, s: m, lambda m, s: (m, s), Predictive.normal])
def test_any_prediction_is_calibrated_and_conformalized(form, unit):
    random = np.random.default_rng(1)
    mean, std = unit * random.normal(size=3000), unit * random.uniform(0.5, 2, 3000)
    y = mean + 3 * std * random.normal(size=3000)
    for make in (jaxuq.calibrate, jaxuq.conformalize):
        correct = make(form(mean[:1000], std[:1000]), y[:1000])
        p = correct(form(mean[1000:], std[1000:]))
        assert metrics.coverage(p, y[1000:]) == pytest.approx(0.9, abs=0.025)
    upper = jax.jit(lambda m, s, c=correct: c(form(m, s)).interval()[1])(mean[1000:], std[1000:])
    np.testing.assert_allclose(upper / unit, p.interval()[1] / unit, atol=1e-3)
