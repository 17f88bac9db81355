"""An independent Gaussian for each weight, fitted by the evidence lower bound."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxuq import noise
from jaxuq.arrays import PyTree
from jaxuq.errors import check_count, check_positive
from jaxuq.likelihoods import Gaussian, Likelihood
from jaxuq.methods.neural.inference import Inference, Member
from jaxuq.methods.neural.method import NetworkLike
from jaxuq.methods.neural.presets import SMALL_NETWORK, Preset
from jaxuq.methods.neural.weight_posterior import (
    PosteriorObjective,
    Trained,
    WeightPosterior,
    flatten,
)
from jaxuq.registry import register
from jaxuq.training import Training

_START_STD, _LEARNING_RATE = 3e-3, 3e-3
_LOG_STD_RATE = 5  # Log standard deviations have further to go than means, so they move faster.


@register("jaxuq.methods.MeanField")
@dataclasses.dataclass(frozen=True, repr=False)
class MeanField(WeightPosterior):
    """Bayes by backprop (Blundell et al. 2015, arXiv:1505.05424): minimises E[NLL] + KL(q ‖ prior).

    Attributes:
      draws: how many networks predict; an even number, as they come in opposite pairs.
      prior_std: of a bias. A matrix's is that over the root of its inputs, or else a
        wide table's prior functions would swamp its rows.
      steps: after the usual training.
    """

    draws: int = 20
    prior_std: float = 1.0
    steps: int = 3_000
    moves_all_weights = True

    def __post_init__(self) -> None:
        check_count("half of draws", self.draws / 2 if self.draws % 2 else self.draws // 2)
        check_positive("prior_std", self.prior_std)
        check_count("steps", self.steps)

    def parameters(self, weights: PyTree) -> PyTree:
        return {"mean": weights, "spread": jax.tree.map(lambda leaf: 0 * leaf, weights)}

    def weights_and_penalty(self, params: PyTree, key: jax.Array) -> tuple[PyTree, jax.Array]:
        mean, unravel = ravel_pytree(params["mean"])
        log_std = math.log(_START_STD) + _LOG_STD_RATE * ravel_pytree(params["spread"])[0]
        prior_std = self.prior_std / ravel_pytree(jax.tree.map(_root_fan_in, params["mean"]))[0]
        squares = (jnp.exp(2 * log_std) + mean**2) / prior_std**2
        divergence = (squares - 1) / 2 - log_std + jnp.log(prior_std)
        return unravel(mean + jnp.exp(log_std) * noise.normal(key, mean.shape)), divergence.sum()

    def approximate(self, trained: Trained) -> Member:
        import optax

        objective = PosteriorObjective(
            trained.architecture, Training(optimizer=optax.adam(_LEARNING_RATE))
        )
        trainer = trained.trainer(objective, self.parameters(trained.arrays["params"]))
        trainer.train(np.minimum(1, np.linspace(2, 0, self.steps, dtype=np.float32)))
        fitted = trainer.variables()["params"]
        (mean, unflatten), (spread, _) = flatten(fitted["mean"], 1), flatten(fitted["spread"], 1)
        shape = (len(mean), self.draws // 2, mean.shape[1])
        half = np.random.default_rng(trained.task.seed).normal(size=shape)
        std = _START_STD * np.exp(_LOG_STD_RATE * spread)
        draws = mean[:, None] + std[:, None] * np.concatenate([half, -half], 1)
        return trained.with_draws(unflatten(draws))


def _root_fan_in(weights: jax.Array) -> jax.Array:
    return jnp.full_like(weights, math.prod(weights.shape[:-1]) ** 0.5)


@register("jaxuq.methods.Variational")
@dataclasses.dataclass(frozen=True, repr=False)
class Variational(Preset):
    """A small Gaussian network with `MeanField`, which describes the fields."""

    draws: int = 20
    prior_std: float = 1.0
    steps: int = 3_000
    network: NetworkLike = dataclasses.field(default=SMALL_NETWORK, kw_only=True)

    def parts(self) -> tuple[Likelihood, Inference]:
        return Gaussian(), MeanField(self.draws, self.prior_std, self.steps)
