import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scoringrules
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import mean_pinball_loss

from jaxuq import losses

real = st.floats(-20, 20, width=32)
positive = st.floats(-3, 3).map(lambda exponent: float(np.float32(10**exponent)))
CLOSE = {"rel": 2e-4, "abs": 2e-4}

# Each as a function of a location [n] and a target [n], with shared scalar parameters.
EVERY_LOSS = {
    "log_std": lambda m, y: losses.gaussian_nll_log_std(m, 0.3, y),
    "log_var": lambda m, y: losses.gaussian_nll_log_var(m, 0.3, y),
    "beta_nll": lambda m, y: losses.beta_nll(m, 0.3, y),
    "student_t": lambda m, y: losses.student_t_nll(m, 0.7, 4.0, y),
    "nig": lambda m, y: losses.nig_nll(m, 1.0, 2.0, 0.5, y),
    "amini": lambda m, y: losses.evidential_loss(m, 1.0, 2.0, 0.5, y, reg_weight=0.1),
    "crps": lambda m, y: losses.gaussian_crps(m, 0.7, y),
    "pinball": lambda m, y: losses.pinball(m, y, quantile=0.2),
    "ppo": lambda m, y: losses.ppo_clipped(m, 0 * m, y),
}
every_loss = pytest.mark.parametrize("loss", EVERY_LOSS.values(), ids=EVERY_LOSS)


@given(real, positive, real)
def test_gaussian_losses_match_references(mean, std, y):
    nll = -stats.norm.logpdf(y, mean, std)
    assert losses.gaussian_nll_log_std(mean, np.log(std), y) == pytest.approx(nll, **CLOSE)
    assert losses.gaussian_nll_log_var(mean, 2 * np.log(std), y) == pytest.approx(nll, **CLOSE)
    weighted = losses.beta_nll(mean, 2 * np.log(std), y, beta=0.5)
    assert weighted / std == pytest.approx(nll, **CLOSE)
    crps = scoringrules.crps_normal(y, mean, std, backend="numpy")
    assert losses.gaussian_crps(mean, std, y) == pytest.approx(crps, **CLOSE)


@given(real, positive, positive, positive, real)
def test_student_t_losses_match_scipy(gamma, nu, alpha, beta, y):
    scale = np.sqrt(beta * (1 + nu) / (nu * alpha))
    nll = -stats.t.logpdf(y, 2 * alpha, gamma, scale)
    assert losses.student_t_nll(gamma, scale, 2 * alpha, y) == pytest.approx(nll, **CLOSE)
    assert losses.nig_nll(gamma, nu, alpha, beta, y) == pytest.approx(nll, **CLOSE)
    penalty = 0.3 * abs(y - gamma) * (2 * nu + alpha)
    for name, extra in (("amini", penalty), ("meinert", penalty / scale)):
        found = losses.evidential_loss(gamma, nu, alpha, beta, y, reg_weight=0.3, regularizer=name)
        assert found == pytest.approx(nll + extra, **CLOSE)


@given(real, real, st.floats(0.01, 0.99))
def test_pinball_matches_scikit_learn(prediction, y, level):
    expected = mean_pinball_loss([y], [prediction], alpha=level)
    assert losses.pinball(prediction, y, quantile=level) == pytest.approx(expected, **CLOSE)


def test_ppo_matches_rlax_in_value_and_gradient():
    import rlax

    new, old, advantage = jnp.asarray(np.random.default_rng(0).normal(0, 0.5, (3, 200)))
    ours = jax.value_and_grad(lambda p: losses.ppo_clipped(p, old, advantage).mean())(new)
    theirs = jax.value_and_grad(
        lambda p: rlax.clipped_surrogate_pg_loss(jnp.exp(p - old), advantage, 0.2)
    )(new)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_beta_weight_carries_no_gradient():
    slope = jax.grad(lambda v: losses.beta_nll(0.0, v, 2.0, beta=1.0))(0.5)
    plain = jax.grad(lambda v: losses.gaussian_nll_log_var(0.0, v, 2.0))(0.5)
    assert slope == pytest.approx(np.exp(0.5) * float(plain), rel=1e-5)


@pytest.mark.parametrize(
    ("loss", "spread"), [(losses.gaussian_nll_log_std, 50.0), (losses.gaussian_nll_log_var, 100.0)]
)
def test_extreme_gaussian_scales(loss, spread):
    for sign, expected in ((1, 50.919), (-1, -49.081)):
        value, slopes = jax.value_and_grad(loss, (0, 1))(1.0, sign * spread, 1.0)
        assert value == pytest.approx(expected, abs=1e-3)
        assert slopes == pytest.approx((0, 50 / spread))


@pytest.mark.parametrize("size", [1e5, 1e7])
def test_nig_nll_keeps_its_digits_at_large_evidence(size):
    assert losses.nig_nll(0.0, 1.0, size, size, 0.5) == pytest.approx(1.32801, abs=2e-5)


@pytest.mark.parametrize("regularizer", ["amini", "meinert"])
def test_extreme_raw_outputs_give_finite_gradients(regularizer):
    corners = np.array(np.meshgrid(*[[-110.0, 110.0]] * 4), np.float32).reshape(4, -1).T

    def total(raw):
        y, parameters = jnp.ones((16, 1)), losses.evidential_parameters(raw)
        evidential = losses.evidential_loss(*parameters, y, reg_weight=0.1, regularizer=regularizer)
        gaussian = losses.gaussian_nll_log_std(*losses.gaussian_parameters(raw[:, :2]), y)
        return evidential.sum() + gaussian.sum()

    value, slopes = jax.value_and_grad(total)(corners)
    assert np.isfinite(value) and np.isfinite(slopes).all()


@every_loss
def test_mismatched_shapes_are_named(loss):
    with pytest.raises(ValueError, match=r"\(5, 1\).*\(5,\)"):
        loss(jnp.zeros((5, 1)), jnp.zeros(5))


@every_loss
def test_a_masked_nan_target_gives_no_gradient(loss):
    y = jnp.array([1.0, jnp.nan])
    slopes = jax.grad(lambda m: jnp.where(jnp.isnan(y), 0, loss(m, y)).sum())(jnp.full(2, 0.1))
    assert slopes[0] != 0 and slopes[1] == 0


@every_loss
def test_vmap_and_bfloat16(loss):
    mean, y = jnp.array([[0.5, -1.0], [0.25, 2.0]]), jnp.array([[1.0, 0.5], [-2.0, 1.0]])
    found = jax.vmap(loss)(mean.astype(jnp.bfloat16), y)
    assert found.dtype == jnp.float32
    np.testing.assert_allclose(found, loss(mean, y), rtol=1e-5)


def test_importing_loads_little_and_changes_nothing():
    script = """
import sys, jax
from absl import flags
flags.DEFINE_integer("seed", 0, "The host program's own.")
before = dict(jax.config.values)
import jaxuq.losses
assert not {"flax", "optax", "pandas", "distrax", "scipy.stats"} & set(sys.modules)
defined = set(flags.FLAGS)
import jaxuq.cli.main, jaxuq_experiments.run
jaxuq.fit([1.0, 2.0, 4.0, 5.0], [1.0, 2.0, 3.0, 5.0], "gp")
assert not {"out", "target", "study", "method"} & (set(flags.FLAGS) - defined)
assert not flags.FLAGS.is_parsed()
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


CRPS_HESSIAN = jax.jit(jax.hessian(lambda v: losses.gaussian_crps(0.0, v[1], v[0])))


@given(st.floats(-3, 3), st.floats(0.3, 3))
def test_the_crps_has_its_exact_second_derivatives(error, std):
    z = error / std
    expected = 2 * stats.norm.pdf(z) / std * np.array([[1, -z], [-z, z * z]])
    np.testing.assert_allclose(CRPS_HESSIAN(jnp.array([error, std])), expected, atol=1e-3)


def test_the_crps_of_a_point_is_the_absolute_error():
    value, slopes = jax.value_and_grad(losses.gaussian_crps, (0, 1))(1.0, 0.0, 3.0)
    assert (value, *slopes) == pytest.approx((2, -1, -(np.pi**-0.5)))


@pytest.mark.parametrize(
    "loss",
    [
        lambda m, option: losses.evidential_loss(m, 1.0, 2.0, 1.0, m, reg_weight=option),
        lambda m, option: losses.beta_nll(m, m, m, beta=option),
        lambda m, option: losses.ppo_clipped(m, m, m, clip=option),
        lambda m, option: losses.pinball(m, m, quantile=option),
    ],
)
def test_an_option_never_broadcasts_across_rows(loss):
    with pytest.raises(ValueError, match=r"\(5,\).*\(5, 1\)"):
        loss(jnp.zeros((5, 1)), jnp.full(5, 0.1))
