import flax.linen as nn
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import NETWORK, NEURAL, fitted, problem, quick, recipe
from hypothesis import given
from hypothesis import strategies as st
from saved_modules import Convolutional
from scipy import stats

import jaxuq
from jaxuq import methods, metrics, noise, optimizers
from jaxuq.arrays import lenient_promotion
from jaxuq.execution.layout import Layout
from jaxuq.networks import MLP
from jaxuq.training import Training, compiling
from jaxuq.training.batches import Batches
from jaxuq.training.step import Batch

X, Y = problem(500, seed=1)


class Tokens(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Embed(5, 8)(x).sum(1)


def test_an_explicit_recipe_is_plain_gradient_descent():
    """A linear head, full batches with padding, and weights, against NumPy."""
    x, y = problem(50)
    weight = np.linspace(0.5, 1.5, 50)

    def head(epochs):
        method = methods.Point(network=MLP(()), training=Training(epochs, 64, optax.sgd(0.1)))
        raw = {"calibrate": False, "scale_inputs": False, "scale_target": False}
        model = jaxuq.fit(x, y, method, sample_weight=weight, **raw)
        means = model.predict(np.vstack([np.eye(3), np.zeros(3)])).mean()
        return np.r_[means[:3] - means[3], means[3]], model.history["loss"]

    design, (w, _), (trained, history) = np.c_[x, np.ones(50)], head(1), head(6)
    for epoch in range(1, 6):
        assert history[epoch] == pytest.approx(np.mean(weight * (design @ w - y) ** 2), rel=1e-4)
        w = w - 0.1 * 2 * design.T @ (weight * (design @ w - y)) / 50
    np.testing.assert_allclose(trained, w, atol=1e-5)


@given(st.integers(1, 70), st.integers(1, 40), st.integers(0, 5000))
def test_each_epoch_sees_every_row_once_wherever_it_resumes(rows, size, epoch):
    steps = -(-rows // size)
    whole = Batches(np.arange(rows), size, (0,), mask_fill=True).take(0, (epoch + 1) * steps)
    resumed = Batches(np.arange(rows), size, (0,), mask_fill=True).take(epoch * steps, steps)
    np.testing.assert_array_equal(resumed, whole[-steps:])
    assert sorted(resumed[resumed >= 0]) == list(range(rows))


def test_seeds_side_by_side_equal_seeds_one_by_one():
    first, second = jaxuq.fit_seeds(*problem(), quick("log_std"), seeds=[0, 1])
    np.testing.assert_allclose(
        first.predict(X).mean(), fitted("log_std").predict(X).mean(), atol=2e-3
    )
    assert np.abs(first.predict(X).mean() - second.predict(X).mean()).max() > 0.02


def test_the_default_length_is_short_for_noise_and_long_for_a_clean_signal():
    x, noisy = problem()[0], np.random.default_rng(0).normal(size=300)
    method = methods.Gaussian(network=NETWORK)
    short, long = (jaxuq.fit(x, y, method).details["steps"] for y in (noisy, np.sin(3 * x[:, 0])))
    assert 8 * short < long


def test_evidential_chooses_its_weight_and_records_its_share():
    model = fitted("evidential")
    assert (
        model.details["reg_weight"]
        == min(model.details["reg_weight_scores"], key=lambda s: s[1])[0]
    )
    share = model.history["epistemic_share"]
    assert share.shape == (60,) and ((share > 0) & (share < 1)).all() and np.ptp(share) > 0.01


def test_the_crps_reward_teaches_ppo_the_noise():
    model = jaxuq.fit(*problem(), quick("ppo", reward="crps"), calibrate=False)
    assert np.corrcoef(model.predict(X).stddev(), X[:, 1])[0, 1] > 0.6


def test_dropout_passes_differ_under_jit():
    model = jaxuq.fit(*problem(), quick("mc_dropout"), calibrate=False)
    assert (jax.jit(lambda x: model.apply(x).stddev())(X[:9]) > 0.01).all()


def test_a_mixture_head_finds_two_modes():
    x, side = problem()[0], np.random.default_rng(0).choice([-3, 3], 300)
    p = jaxuq.fit(x, side + 0.1 * x[:, 0] ** 2, quick("student_t", components=2)).predict(X)
    assert np.median(p.log_prob(3.1) - p.log_prob(0.0)) > 3
    assert p.epistemic_variance().max() < 1e-6 * p.aleatoric_variance().min()


def test_bfloat16_trains_as_well():
    model = jaxuq.fit(*problem(), quick("log_std", training=recipe(precision="bfloat16")))
    assert 0 < np.abs(model.predict(X).mean() - fitted("log_std").predict(X).mean()).mean() < 0.1


def test_a_module_on_images_with_batch_norm_and_dropout(tmp_path):
    random = np.random.default_rng(0)
    y = random.uniform(0, 4, 200)
    images = random.normal(y[:, None, None, None], 1, (200, 6, 6, 1))
    model = jaxuq.fit(images, y, quick("mc_dropout", 30, network=Convolutional()), calibrate=False)
    p = model.predict(images)
    assert metrics.rmse(p, y) < 0.4 and p.stddev().min() > 1e-3
    np.testing.assert_allclose(model.predict(images[:1]).mean(), p.mean()[:1], atol=1e-5)
    model.save(path := tmp_path / "m.jaxuq")
    np.testing.assert_array_equal(
        jaxuq.load(path, network=Convolutional()).predict(images).mean(), p.mean()
    )
    with pytest.raises(ValueError, match="network=Convolutional"):
        jaxuq.load(path)
    for wrong in (Convolutional(nn.tanh), MLP()):
        with pytest.raises(ValueError, match="differs"):
            jaxuq.load(path, network=wrong)


def test_a_module_on_token_sequences():
    tokens = np.random.default_rng(0).integers(0, 5, (200, 6))
    y, raw = (tokens == 2).sum(1), {"scale_inputs": False, "calibrate": False}
    assert (
        metrics.rmse(
            jaxuq.fit(tokens, y, quick("point", network=Tokens()), **raw).predict(tokens), y
        )
        < 0.1
    )


@pytest.mark.parametrize("optimizer", [optax.sgd(50.0), optax.adam(1e4)], ids=["nan", "huge"])
def test_divergence_is_an_error(optimizer):
    with pytest.raises(jaxuq.DivergenceError, match="diverged"):
        jaxuq.fit(X, Y, quick("point", training=Training(5, 32, optimizer)), calibrate=False)


def test_an_optimiser_with_a_line_search():
    method = methods.Point(network=MLP(()), training=Training(15, 512, optax.lbfgs()))
    assert (
        metrics.rmse(jaxuq.fit(X, X @ [1, 2, 3], method, calibrate=False).predict(X), X @ [1, 2, 3])
        < 1e-3
    )


def test_soap_beats_adam_on_a_badly_conditioned_problem():
    random = np.random.default_rng(0)
    mixing = np.linalg.qr(random.normal(size=(12, 12)))[0] * np.logspace(0, -2, 12)
    goal = random.normal(size=(12, 12)) / 4

    def final_loss(optimizer):
        def step(carry, rate):
            loss, slope = jax.value_and_grad(lambda w: ((mixing.T @ (w - goal)) ** 2).sum())(
                carry[0]
            )
            update, state = optimizer.update(slope, carry[1], carry[0])
            return (carry[0] + rate * update, state), loss

        start = jnp.zeros((12, 12))
        return jax.lax.scan(step, (start, optimizer.init(start)), jnp.linspace(1, 0, 300))[1][-1]

    with lenient_promotion():
        adam = final_loss(optax.adam(1e-2))
    assert final_loss(optimizers.soap(weight_decay=0)) < 0.5 * adam


@pytest.mark.parametrize("name", [*(n for n in NEURAL if n != "ensemble"), "neighbors", "auto"])
def test_training_lowers_for_accelerators(name):
    """Ensembles train their member's program, and auto the default optimiser's."""
    parts = dict(methods.Auto().stack(99, 3).parts)
    objective = (parts["mixture network"] if name == "auto" else quick(name)).plan().objective
    data = Batch(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in ((64, 3), (64, 1), (64,))))
    mesh = Layout.plan(jaxuq.Runtime(), 2, 32, 1, 1).mesh
    for build in (compiling.begin, compiling.advance):
        program, arguments, _ = build(objective, mesh, compiling.Chunk(4, 8, 32, True), data)
        for platform in ("tpu", "cuda"):
            text = jax.export.export(program, platforms=[platform])(*arguments).mlir_module()
            assert "stablehlo" in text and "f64" not in text and "callback" not in text
            products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
            assert all("HIGHEST" in line for line in products)


def test_the_cheap_noise_is_normal_and_independent():
    keys = jax.random.split(jax.random.key(0), 50)
    draws = np.asarray(jax.vmap(lambda key: noise.normal(key, (4000,)))(keys))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    streams = [np.asarray(noise.bits(keys[0], (4000,), stream)) / 2.0**32 for stream in (1, 2)]
    related = np.corrcoef([*draws, np.roll(draws[0], 1), *streams]) - np.eye(53)
    assert np.abs(related).max() < 4.5 / 4000**0.5


def test_soap_matches_the_papers_algorithm_in_numpy():
    """Adam in the rotated space; each refresh is a power step and a QR, at steps 2 and 22."""
    random = np.random.default_rng(0)
    grads = random.normal(size=(30, 4, 4)) * [0.3, 0.1, 0.05, 0.02]
    start = random.normal(size=(4, 4))
    w, (m, v) = start, np.zeros((2, 4, 4))
    left = right = 1e-12 * np.eye(4)
    ql = qr = np.eye(4)
    for t, g in enumerate(grads, start=1):
        g = g / max(1, np.linalg.norm(g))
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * (ql.T @ g @ qr) ** 2
        step = ql @ (ql.T @ m @ qr / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-8)) @ qr.T
        w = w - 0.01 * (step + 0.05 * w)
        left, right = 0.95 * left + 0.05 * g @ g.T, 0.95 * right + 0.05 * g.T @ g
        if t in (3, 23):
            new_l, new_r = np.linalg.qr(left @ ql)[0], np.linalg.qr(right @ qr)[0]
            v, ql, qr = (new_l.T @ ql) ** 2 @ v @ (qr.T @ new_r) ** 2, new_l, new_r
    optimizer, params = optimizers.soap(), jnp.asarray(start)
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for g in grads:
        change, state = update(jnp.asarray(g), state, params)
        params = params + change
    np.testing.assert_allclose(params - start, w - start, atol=2e-4)


def test_soap_decays_convolutions_but_no_bias():
    params = {"kernel": jnp.ones((3, 3, 1, 2)), "bias": jnp.ones(2)}
    optimizer = optimizers.soap(0.1, weight_decay=0.5)
    change, _ = optimizer.update(
        jax.tree.map(jnp.zeros_like, params), optimizer.init(params), params
    )
    np.testing.assert_allclose(change["kernel"], -0.05)
    np.testing.assert_array_equal(change["bias"], 0)


def test_naming_soap_gives_the_default():
    recipes = (Training(max_steps=200), Training(max_steps=200, optimizer=optimizers.soap()))
    default, named = (jaxuq.fit(*problem(), quick("point", training=r)) for r in recipes)
    np.testing.assert_array_equal(named.predict(X).mean(), default.predict(X).mean())
    np.testing.assert_equal(Training(optimizer=optimizers.soap()).cycles(99), Training().cycles(99))


def test_a_schedule_free_optimiser_predicts_from_its_evaluation_point():
    x, y = problem(32)
    design, raw = np.c_[x, np.ones(32)], {"scale_inputs": False, "scale_target": False}

    def weights(optimizer, epochs):
        method = methods.Point(network=MLP(()), training=Training(epochs, 32, optimizer))
        means = jaxuq.fit(x, y, method, calibrate=False, **raw).predict(x).mean()
        return np.linalg.lstsq(design, means)[0]

    optimizer, params = optax.contrib.schedule_free_sgd(0.1), jnp.array(weights(optax.sgd(0.0), 1))
    with lenient_promotion():
        state = optimizer.init(params)
        for _ in range(6):
            slope = jnp.asarray(2 * design.T @ (design @ params - y) / 32)
            change, state = optimizer.update(slope, state, params)
            params = params + change
        expected = optax.contrib.schedule_free_eval_params(state, params)
    assert np.abs(expected - params).max() > 3e-3
    np.testing.assert_allclose(weights(optimizer, 6), expected, atol=1e-4)


def test_small_tables_of_other_widths_share_a_training_program():
    method = quick("log_std", training=Training(2))
    x, y = problem()
    jaxuq.fit(x, y, method, calibrate=False)
    misses = compiling.compiled.cache_info().misses
    model = jaxuq.fit(np.c_[x, x**2][:300], y[:300], method, calibrate=False)
    assert compiling.compiled.cache_info().misses == misses
    assert model.weights["network"]["layer_0"]["kernel"].shape == (6, 24)
