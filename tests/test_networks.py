"""Users' own networks: Flax's dropout and random streams, plain functions, and Laplace."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import problem, quick, recipe
from sklearn.linear_model import BayesianRidge

import jaxuq
from jaxuq import likelihoods, methods, metrics, networks
from jaxuq.networks import MLP

KEY, ONES = jax.random.key(0), jnp.ones((4, 6, 50))
X, Y = problem(100, seed=1)


class Cell(nn.Module):
    train: bool

    @nn.compact
    def __call__(self, carry, x):
        return carry, nn.Dropout(0.5, deterministic=not self.train)(x)


class Scanned(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        split = {"params": False, "dropout": True}
        scan = nn.scan(Cell, variable_broadcast="params", split_rngs=split, in_axes=1, out_axes=1)
        return scan(train)(0.0, x)[1]


class Jitted(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.jit(Cell)(train)(0.0, x)[1]


class Unflagged(nn.Module):
    deterministic: bool | None

    @nn.compact
    def __call__(self, x):
        return nn.Dropout(0.5, deterministic=self.deterministic)(x)


class Attention(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic):
        return nn.MultiHeadAttention(2, dropout_rate=0.5, deterministic=deterministic)(x)


class Noisy(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(8)(x)
        self.sow("losses", "activity", (x**2).mean())
        self.sow("intermediates", "hidden", x)
        return nn.tanh(x + 0.1 * jax.random.normal(self.make_rng("noise"), x.shape) if train else x)


def run(module, mode, key=KEY):
    network = networks.as_network(module)
    return np.asarray(network.apply(*network.init(KEY, ONES), ONES, mode, key)[0])


@pytest.mark.parametrize("module", [Scanned(), Jitted(), Unflagged(False), Unflagged(None)])
def test_dropout_draws_a_mask_for_each_step_and_is_off_in_prediction(module):
    np.testing.assert_array_equal(run(module, "predict"), 1)
    trained, sampled = run(module, "train"), run(module, "sample")
    assert set(trained.ravel()) == set(sampled.ravel()) == {0, 2}
    assert len(np.unique(trained.reshape(24, 50), axis=0)) == 24
    assert len(np.unique(sampled[0], axis=0)) == 6 and (sampled == sampled[:1]).all()


def test_dropout_that_is_switched_off_stays_off():
    np.testing.assert_array_equal(run(Unflagged(True), "train"), 1)


@pytest.mark.parametrize("module", [Attention(), Noisy()])
def test_other_randomness_follows_the_mode(module):
    for mode in ("predict", "train", "sample"):
        difference = np.abs(run(module, mode) - run(module, mode, jax.random.key(1))).max()
        assert difference == 0 if mode == "predict" else difference > 0.01


def test_a_module_with_its_own_stream_and_sown_values_trains():
    model = jaxuq.fit(*problem(), quick("point", network=Noisy()), calibrate=False)
    assert metrics.rmse(model.predict(X), Y) < 0.45


def test_mc_dropout_uses_the_networks_own_rate():
    given = (methods.MCDropout(network=MLP(dropout=0.3)), methods.MCDropout(0.3, network=MLP()))
    assert given[0].architecture() == given[1].architecture()
    assert given[0].architecture().network.module.dropout == 0.3
    with pytest.raises(ValueError, match="must agree"):
        methods.MCDropout(0.1, network=MLP(dropout=0.3))


def test_a_pair_of_functions_fits_and_reloads(tmp_path):
    network = networks.Function(
        lambda key, x: jax.random.normal(key, (x.shape[1], 16)) / 2, lambda w, x: jnp.tanh(x @ w)
    )
    model = jaxuq.fit(*problem(), quick("point", network=network), calibrate=False)
    assert metrics.rmse(model.predict(X), Y) < 0.45
    model.save(path := tmp_path / "m")
    again = jaxuq.load(path, network=network)
    np.testing.assert_array_equal(again.predict(X).mean(), model.predict(X).mean())


@pytest.mark.parametrize("inference", [methods.Dropout(passes=5), methods.LastLayerLaplace()])
def test_any_inference_goes_with_a_noise_head(inference):
    method = methods.Neural(
        likelihood=likelihoods.Gaussian(),
        inference=inference,
        network=MLP((24, 24)),
        training=recipe(),
    )
    model = jaxuq.fit(*problem(), method, calibrate=False)
    near, far = model.predict(X), model.predict(6 * X)
    assert np.corrcoef(near.aleatoric_variance(), X[:, 1])[0, 1] > 0.5
    assert 0 < 5 * np.median(near.epistemic_variance()) < np.median(far.epistemic_variance())


def test_laplace_on_a_linear_model_is_bayesian_linear_regression():
    """The features are the inputs, so the posterior is exact: scikit-learn's, by the evidence."""
    x, y = problem(200)
    training = jaxuq.training.Training(15, 256, optax.lbfgs())
    raw = {"calibrate": False, "scale_inputs": False, "scale_target": False}
    p = jaxuq.fit(x, y, methods.Laplace(network=MLP(()), training=training), **raw).predict(5 * X)
    theirs = BayesianRidge(fit_intercept=False).fit(np.c_[x, np.ones(200)], y)
    design = np.c_[5 * X, np.ones(100)]
    latent = np.einsum("ij,jk,ik->i", design, theirs.sigma_, design)
    # The noise here is the training MSE, without the 4 degrees of freedom that the fit used.
    np.testing.assert_allclose(p.epistemic_variance(), latent * 196 / 200, rtol=0.005)
    np.testing.assert_allclose(p.aleatoric_variance(), 196 / 200 / theirs.alpha_, rtol=0.005)
