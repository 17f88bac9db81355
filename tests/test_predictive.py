import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scoringrules
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from jaxuq import Predictive
from jaxuq.arrays import lenient_promotion
from jaxuq.distributions import Mixture

component = st.tuples(st.floats(0.05, 1), st.floats(-5, 5), st.floats(0.05, 3), st.floats(2.5, 200))
components = st.lists(component, min_size=1, max_size=12)


def build(parts, heavy):
    """Our mixture, and the same distribution's cdf and density from SciPy."""
    weights, loc, scale, df = np.array(parts).T
    weights = weights / weights.sum()
    theirs = stats.t(df, loc, scale) if heavy else stats.norm(loc, scale)
    each = Predictive.student_t(loc, scale, df) if heavy else Predictive.normal(loc, scale)
    ours = Mixture((each,), (weights,))
    return ours, lambda y: weights @ theirs.cdf(y), lambda y: weights @ theirs.pdf(y)


@given(components, st.booleans(), st.floats(-6, 6), st.floats(1e-6, 1 - 1e-6))
def test_distribution_functions_match_scipy(parts, heavy, y, level):
    p, cdf, density = build(parts, heavy)
    assert p.cdf(y) == pytest.approx(cdf(y), abs=1e-8)
    assert p.sf(y) == pytest.approx(1 - cdf(y), abs=1e-8)
    assert np.exp(p.log_prob(y)) == pytest.approx(density(y), rel=1e-8)
    assert cdf(p.quantile(level)) == pytest.approx(level, rel=1e-6)


@given(components, st.booleans(), st.floats(-6, 6))
def test_crps_matches_its_integral(parts, heavy, y):
    p = build(parts, heavy)[0]
    reach = np.sinh(np.linspace(0, 8, 4001))
    below, above = p.cdf(y - reach) ** 2, (1 - p.cdf(y + reach)) ** 2
    assert p.crps(y) == pytest.approx(integrate.simpson(below + above, x=reach), rel=1e-3)


def test_crps_matches_scoringrules():
    y = np.linspace(-3, 3, 7)
    single = Predictive.student_t(np.ones(7), 2.0, 4.0)
    expected = scoringrules.crps_t(y, 4.0, 1.0, 2.0, backend="numpy")
    np.testing.assert_allclose(single.crps(y), expected, rtol=1e-7)
    pair = Predictive.mixture([Predictive.normal(m, s) for m, s in ((-1, 0.5), (2, 1.5))], [1, 3])
    expected = scoringrules.crps_mixnorm(0.3, [-1, 2], [0.5, 1.5], [0.25, 0.75], backend="numpy")
    assert pair.crps(0.3) == pytest.approx(expected, rel=1e-9)


def test_two_members_give_two_humps():
    p = Predictive.mixture([Predictive.normal(-3.0, 1.0), Predictive.normal(3.0, 1.0)])
    assert p.stddev() == pytest.approx(10**0.5)
    assert (p.aleatoric_variance(), p.epistemic_variance()) == pytest.approx((1, 9))
    assert p.log_prob(0.0) < p.log_prob(3.0) - 3


def test_one_member_keeps_its_std():
    assert Predictive.normal(np.zeros((1, 4)), 2.0).pool().stddev() == pytest.approx([2] * 4)


def test_float32_spread_survives_a_large_offset():
    p = Predictive.normal(jnp.array([9999.9, 10000.1]), 1.0).pool()
    assert p.epistemic_variance() ** 0.5 == pytest.approx(0.1, rel=1e-2)


def test_modes_of_one_member_count_as_aleatoric():
    loc, ones = np.array([-2.0, 2.0]), np.ones(2)
    p = Mixture((Predictive.normal(loc + 7, ones),), (ones / 2,), modes=True)
    assert (p.aleatoric_variance(), p.epistemic_variance(), p.variance()) == pytest.approx(
        (5, 0, 5)
    )


def test_samples_follow_the_distribution():
    p, cdf, _ = build([(1, -3, 0.5, 3), (2, 2, 1, 30)], heavy=True)
    draws = p.sample(seed=jax.random.key(0), sample_shape=2000)
    assert stats.kstest(draws, np.vectorize(cdf)).pvalue > 0.01


@pytest.mark.parametrize("heavy", [False, True])
def test_to_distrax_keeps_the_density(heavy):
    p = build([(1, -3, 0.5, 3), (2, 2, 1, 30)], heavy)[0]
    with lenient_promotion():
        assert p.to_distrax().log_prob(0.5) == pytest.approx(p.log_prob(0.5), rel=1e-4)


def test_traced_quantile_and_its_gradient():
    def upper(scale):
        members = [Predictive.student_t(loc * scale, scale, 5.0) for loc in (-1.0, 2.0)]
        return Predictive.mixture(members).quantile(0.95)

    value, slope = jax.jit(jax.value_and_grad(upper))(2.0)
    assert value == pytest.approx(upper(2.0), rel=1e-5)
    assert slope == pytest.approx(upper(1.0), rel=1e-4)


def test_blocks_give_what_one_piece_gives():
    p = Predictive.student_t(np.random.default_rng(0).normal(size=(3, 30_000)), 1.0, 5.0).pool()
    np.testing.assert_allclose(p.quantile([0.1, 0.9])[:, -5:], p[-5:].quantile([0.1, 0.9]))


def test_bad_arguments_are_named():
    p = Predictive.normal(np.zeros(4), 1.0)
    with pytest.raises(ValueError, match=r"\(4, 1\).*\(4,\)"):
        p.log_prob(np.zeros((4, 1)))
    with pytest.raises(ValueError, match="between 0 and 1"):
        p.interval(90)
    assert repr(p).startswith("LocationScale(shape=(4,), mean=[0, 0, 0, ...]")


def test_sf_keeps_its_digits_in_the_far_tail():
    assert Predictive.normal(0.0, 1.0).sf(12.0) == pytest.approx(stats.norm.sf(12), rel=1e-9)


@pytest.mark.parametrize("xp", [np, jnp])
def test_impossible_parameters_are_refused(xp):
    with pytest.raises(ValueError, match=r"\(5,\).*\(5, 1\)"):
        Predictive.normal(xp.zeros(5), xp.ones((5, 1)))
    with pytest.raises(ValueError, match=r"\(5, 1\).*\(5,\)"):
        Predictive.normal(xp.zeros((5, 1)), xp.ones(5))
    with pytest.raises(ValueError, match="negative"):
        Predictive.normal(xp.zeros(5), -1.0)
    with pytest.raises(ValueError, match="df must"):
        Predictive.student_t(xp.zeros(5), 1.0, 1.0)


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize("df", [None, 4.0])
def test_a_std_of_zero_is_a_point_mass(xp, df):
    p, y = Predictive.student_t(xp.ones(3), 0.0, df), xp.array([-2.0, 1.0, 1e6])
    np.testing.assert_allclose(p.crps(y), np.abs(y - 1), rtol=1e-6, atol=1e-12)
    np.testing.assert_array_equal([p.cdf(y), *p.interval()], [[0, 1, 1], [1, 1, 1], [1, 1, 1]])
