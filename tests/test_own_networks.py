"""Networks of other libraries, trees of inputs, dense targets, given weights and callbacks."""

import pickle

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import NETWORK, counting_compiles, fitted, problem, quick, recipe

import jaxuq
from jaxuq import likelihoods, methods, metrics, networks
from jaxuq.training import Training

(X, Y), (NEW, NEW_Y) = problem(), problem(500, seed=1)
ONE_FOLD = {"cv": [(np.arange(60, 300), np.arange(60))]}


def nnx_module():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    rngs = nnx.Rngs(0)
    layers = (nnx.Linear(3, 32, rngs=rngs), nnx.BatchNorm(32, momentum=0.9, rngs=rngs), nnx.tanh)
    return nnx.Sequential(*layers, nnx.Dropout(0.1, rngs=rngs))


def equinox_module():
    layer = eqx.nn.Linear(3, 32, key=jax.random.key(0))
    return eqx.nn.Sequential([layer, eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout(0.1)])


@pytest.mark.parametrize("make", [nnx_module, equinox_module])
def test_a_module_of_another_library_learns_drops_out_and_reloads(make, tmp_path):
    with jaxuq.arrays.lenient_promotion():
        jax.config.update("jax_numpy_rank_promotion", "allow")  # Also for worker threads.
        try:
            method = methods.MCDropout(network=make(), training=recipe(80))
            model = jaxuq.fit(X, Y, method, calibrate=False)
            p = model.predict(NEW)
            assert metrics.rmse(p, NEW_Y) < 0.5 and np.median(p.stddev()) > 0.05
            np.testing.assert_allclose(model.predict(NEW[3:4]).mean(), p.mean()[3], atol=1e-5)
            model.save(tmp_path / "m")
            again = jaxuq.load(tmp_path / "m", network=make())
            np.testing.assert_array_equal(again.predict(NEW).mean(), p.mean())
        finally:
            jax.config.update("jax_numpy_rank_promotion", "raise")


class Reader(nn.Module):
    @nn.compact
    def __call__(self, x):
        tokens, extra = (x["tokens"], x["extra"][0][:, None]) if isinstance(x, dict) else (x, None)
        pooled = nn.Embed(5, 4)(tokens).mean(1)
        return pooled if extra is None else jnp.concatenate([pooled, extra], axis=1)


def sentences(rows, length):
    random = np.random.default_rng(length)
    tokens = random.binomial(4, random.random((rows, 1)), (rows, length))
    extra = 1000 + 50 * random.normal(size=rows)
    return {"tokens": tokens, "extra": (extra,)}, tokens.mean(1) + (extra - 1000) / 50


def test_a_tree_of_inputs_with_other_lengths_at_prediction(tmp_path):
    (x, y), (longer, longer_y) = sentences(300, 6), sentences(90, 11)
    method = methods.Point(network=Reader(), training=recipe())
    jaxuq.fit(x, y, method, support="real", **ONE_FOLD).save(tmp_path / "m")
    model = jaxuq.load(tmp_path / "m", network=Reader())
    assert metrics.rmse(model.predict(longer), longer_y) < 0.05
    traced = jax.jit(lambda x: model.apply(x).mean())(longer)
    np.testing.assert_allclose(traced, longer_y, atol=0.2)
    assert metrics.coverage(model.conformalize(longer, longer_y).predict(longer), longer_y) >= 0.9
    assert len(model.check_shift(longer).unfamiliar) == 90
    with pytest.raises(ValueError, match=r"must hold x\['extra', 0\]"):
        model.predict({"tokens": longer["tokens"]})


def test_tokens_of_another_length():
    x, new = sentences(300, 6)[0]["tokens"], sentences(50, 9)[0]["tokens"]
    method = methods.Point(network=Reader(), training=recipe())
    model = jaxuq.fit(x, x.mean(1), method, scale_inputs=False, calibrate=False)
    assert metrics.rmse(model.predict(new), new.mean(1)) < 0.05


def test_a_dense_target_with_gaps_at_any_size():
    def images(rows, side):
        random = np.random.default_rng(side)
        x = random.normal(size=(rows, side, side, 2)) * [1, 1000]
        return x, 50 + 3 * x[..., 0] + x[..., 1] / 1000 + 0.5 * random.normal(size=x.shape[:3])

    (x, y), (new, new_y) = images(100, 4), images(60, 7)
    y[np.random.default_rng(0).random(y.shape) < 0.3] = np.nan
    method = methods.Laplace(network=nn.Conv(4, (1, 1)), training=recipe(100))
    model = jaxuq.fit(x, y, method, cv=2)
    p = model.predict(new)
    assert p.shape == (60, 7, 7) and metrics.rmse(p, new_y) < 0.55
    assert metrics.coverage(p, new_y) == pytest.approx(0.9, abs=0.03)
    assert model.scores["rmse"] == pytest.approx(0.5, abs=0.06)
    assert model.sample_functions(0, 3)(x).shape == (3, 100, 4, 4)
    with counting_compiles() as compiles, pytest.raises(ValueError, match=r"\[n, 4, 4, channels\]"):
        jaxuq.fit(x, y, "log_std")
    assert not compiles


def test_frozen_weights_keep_their_given_values():
    variables = NETWORK.init(jax.random.key(1), X[:1])
    method = methods.Gaussian(network=NETWORK, training=recipe(5, frozen="network/layer_0"))
    weights = jaxuq.fit(X, Y, method, init=variables, calibrate=False).weights["network"]
    for name, is_kept in (("layer_0", True), ("layer_1", False)):
        assert (
            np.array_equal(weights[name]["kernel"], variables["params"][name]["kernel"]) == is_kept
        )


def test_a_warm_start_goes_on_and_its_scores_stay_honest():
    method = quick("log_std", epochs=1)
    fresh, same = (
        jaxuq.fit(*rows, method, init=fitted("log_std")) for rows in ((NEW, NEW_Y), (X, Y))
    )
    assert max(fresh.scores["rmse"], metrics.rmse(same.predict(NEW), NEW_Y)) < 0.45
    assert same.scores["rmse"] > 0.8  # Its folds start anew, since the weights have seen them.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": {"layer_9": {"bias": np.zeros(3)}}}, "unknown weight in init"),
        ({"init": {"layer_0": {"bias": np.zeros(3)}}}, r"has the shape \(3,\), not \(24,\)"),
        ({"method": quick("point", training=recipe(frozen="body"))}, "unknown frozen weight"),
        ({"method": "gp", "init": {}}, "init is for one kind of network"),
        ({"method": methods.Neural(likelihood=likelihoods.Poisson())}, "takes counts"),
        ({"x": {"a": X, "b": X[:5]}}, "one number of rows"),
    ],
)
def test_bad_input_is_named_before_anything_compiles(options, message):
    with counting_compiles() as compiles, pytest.raises((ValueError, TypeError), match=message):
        jaxuq.fit(**{"x": X, "y": Y, "method": quick("point"), **options})
    assert not compiles


def test_the_validation_curve_is_the_held_out_loss_and_a_callback_stops_training():
    seen = []

    def callback(progress):
        seen.append(progress)
        return progress.epoch == 7

    options = {"validation": (NEW, NEW_Y), "callback": callback, "calibrate": False}
    model = jaxuq.fit(X, Y, quick("point"), **options)
    curve = model.history["validation_loss"]
    assert list(curve) == [progress.validation_loss for progress in seen] and len(curve) == 7
    assert curve[-1] == pytest.approx(metrics.mse(model.predict(NEW), NEW_Y) / Y.var(), rel=1e-4)
    np.testing.assert_array_equal(seen[-1].weights["head"]["bias"], model.weights["head"]["bias"])


def test_swept_rates_side_by_side_are_those_of_separate_fits():
    sweep = {"learning_rate_factor": [1, 0.2]}
    models = jaxuq.fit_seeds(X, Y, quick("point", 5), seeds=[0], sweep=sweep, calibrate=False)
    method = quick("point", training=Training(5, 32, optax.adam(1e-3)))
    alone = jaxuq.fit(X, Y, method, calibrate=False)
    np.testing.assert_allclose(models[1].predict(NEW).mean(), alone.predict(NEW).mean(), atol=1e-4)
    assert models[1].details["learning_rate_factor"] == 0.2


def test_a_count_likelihood_through_fit():
    random, rate = np.random.default_rng(0), 20 * np.exp(NEW[:, 0])
    y = random.negative_binomial(3, 3 / (3 + rate)) * (random.random(500) < 0.7)
    head = likelihoods.ZeroInflated(likelihoods.NegativeBinomial())
    method = methods.Neural(likelihood=head, network=networks.MLP(()), training=recipe(200))
    p = jaxuq.fit(NEW, y, method, calibrate=False).predict(NEW)
    assert np.median(p.mean() / (0.7 * rate)) == pytest.approx(1, abs=0.1)
    assert p.cdf(0).mean() == pytest.approx(np.mean(y == 0), abs=0.03)
    assert (p.quantile(0.9) % 1 == 0).all()


def line(x):
    return x["a"].to_numpy() * 2


def test_wrap_gives_another_frameworks_means_intervals(tmp_path):
    import pandas as pd

    frame = pd.DataFrame(
        {"a": NEW[:, 0], "kind": "x", "y": 2 * NEW[:, 0] + 0.3 * np.tanh(NEW[:, 1])}
    )
    frame.loc[3, "y"] = np.nan
    model = pickle.loads(pickle.dumps(jaxuq.wrap(line, frame[:250], "y")))
    for each in (model, model.conformalize(frame[250:350], "y")):
        assert metrics.coverage(each.predict(frame[350:]), frame["y"][350:]) == pytest.approx(
            0.9, abs=0.07
        )
    with pytest.raises(TypeError, match="cannot be saved"):
        model.save(tmp_path / "m")
