"""Distributions that hold others: transforms, mixtures of any kinds, joins and conformal."""

import jax
import numpy as np
import pytest
import scoringrules
from scipy import stats

import jaxuq
from jaxuq import Predictive
from jaxuq.arrays import namespace
from jaxuq.distributions import Transform, Transformed
from jaxuq.records import record


@record("tests.Exp")
class Exp(Transform):
    def forward(self, z):
        return namespace(z).exp(z)

    def inverse(self, y):
        return namespace(y).log(namespace(y).maximum(y, 1e-30))

    def log_slope(self, z):
        return z


def log_normal(mean, std):
    return Transformed(Predictive.normal(mean, std), Exp())


def test_a_transform_matches_scipys_log_normal():
    p, theirs, y = log_normal(0.3, 0.6), stats.lognorm(0.6, scale=np.exp(0.3)), 2.0
    found = [p.mean(), p.variance(), p.log_prob(y), p.cdf(y), p.sf(y), p.quantile(0.9)]
    expected = [*theirs.stats(), theirs.logpdf(y), theirs.cdf(y), theirs.sf(y), theirs.ppf(0.9)]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert p.crps(y) == pytest.approx(scoringrules.crps_lognormal(y, 0.3, 0.6), rel=1e-4)
    assert stats.kstest(p.sample(seed=0, sample_shape=2000), theirs.cdf).pvalue > 0.01
    assert p.affine(1.0, 3.0).stddev() == pytest.approx(3 * theirs.std(), rel=1e-5)


def test_under_a_transform_the_variance_splits_over_members():
    members = stats.lognorm(0.5, scale=np.exp([0.0, 1.0]))
    p = Transformed(Predictive.normal(np.array([0.0, 1.0]), 0.5).pool(), Exp())
    assert p.aleatoric_variance() == pytest.approx(members.var().mean(), rel=1e-5)
    assert p.epistemic_variance() == pytest.approx(members.mean().var(), rel=1e-5)


@pytest.mark.parametrize("traced", [False, True])
def test_a_mixture_of_different_kinds(traced):
    def summary(mean):
        p = Predictive.mixture(
            [log_normal(mean, 0.5), Predictive.student_t(mean, 2.0, 5.0)], [1, 3]
        )
        return p.mean(), p.log_prob(1.5), p.quantile(0.8), p.crps(1.5)

    mean, log_prob, quantile, crps = jax.jit(summary)(0.0) if traced else summary(0.0)
    parts, weights = (stats.lognorm(0.5), stats.t(5, scale=2)), np.array([0.25, 0.75])
    assert mean == pytest.approx(0.25 * parts[0].mean(), rel=1e-4)
    assert np.exp(log_prob) == pytest.approx(weights @ [d.pdf(1.5) for d in parts], rel=1e-4)
    assert weights @ [d.cdf(quantile) for d in parts] == pytest.approx(0.8, abs=1e-4)
    grid = np.linspace(-100, 100, 400_001)
    gap = weights @ [d.cdf(grid) for d in parts] - (grid >= 1.5)
    assert crps == pytest.approx(np.trapezoid(gap**2, grid), rel=2e-3)


@pytest.mark.parametrize("axis", [0, 1])
def test_different_kinds_join(axis):
    def build(mean):
        return [Predictive.normal(mean, 1.0), log_normal(mean, 0.3), Predictive.normal(-mean, 2.0)]

    def ask(p):
        return p.stddev(), p.crps(1.0), p.interval()[1]

    mean = np.arange(6.0).reshape(3, 2) / 6
    expected = np.concatenate([ask(part) for part in build(mean)], 1 + axis)
    joined = Predictive.concatenate(build(mean), axis)
    np.testing.assert_allclose(ask(joined), expected)
    np.testing.assert_allclose(ask(joined[2:, 1]), expected[:, 2:, 1])
    traced = jax.jit(lambda mean: Predictive.concatenate(build(mean), axis).cdf(1.0))(mean)
    np.testing.assert_allclose(traced, joined.cdf(1.0), rtol=1e-5)


def conformal_pair(seed):
    """Two outputs whose errors are 1 and 10 times what their distributions claim."""
    y = np.random.default_rng(seed).normal(size=(99, 2)) * [1, 10]
    guarantee = jaxuq.conformalize(Predictive.normal(0 * y, 1.0), y)
    return guarantee(Predictive.normal(np.arange(8.0).reshape(4, 2), 1.0))


@pytest.mark.parametrize(
    "select",
    [
        lambda a: a[np.arange(8).reshape(4, 2) % 3 == 0],
        lambda a: a[2][1],
        lambda a: a[..., 1],
        lambda a: a[:, ::-1],
        lambda a: a[None, [3, 0], [1, 0]],
    ],
)
def test_indexing_before_or_after_a_conformal_interval_is_the_same(select):
    p = conformal_pair(0)
    np.testing.assert_array_equal(select(p).interval(), [select(end) for end in p.interval()])


@pytest.mark.parametrize("other", [0, 1])
def test_conformal_predictions_join(other):
    parts = [conformal_pair(0), conformal_pair(other), Predictive.normal(np.zeros((1, 2)), 1.0)]
    expected = np.concatenate([part.interval() for part in parts], axis=1)
    np.testing.assert_allclose(Predictive.concatenate(parts).interval(), expected)
