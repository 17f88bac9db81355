"""Regression as a one-step episode, trained by proximal policy optimisation."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from jaxuq import losses, noise, special
from jaxuq.distributions import Predictive
from jaxuq.errors import check_choice, check_count, check_positive
from jaxuq.likelihoods.base import Likelihood
from jaxuq.registry import register

_LARGEST_LOG_RATIO = 3.0  # The clip leaves the ratio unbounded where the advantage is negative.
_SQUARED_ERROR_ENTROPY = 0.9


@register("jaxuq.likelihoods.Policy")
@dataclasses.dataclass(frozen=True, repr=False)
class Policy(Likelihood):
    """A Gaussian policy draws guesses z and is rewarded for them; a value head is the baseline.

    `batch_loss` is `losses.ppo_clipped` + 0.5 (value − reward)² − `entropy_weight` × entropy, and
    `loss` is minus the expected reward.

    Attributes:
      reward: "squared_error" is −(z − y)², whose best σ does not depend on the error. "crps" is
        −|z − y| + E|z − z′| over the policy's other guesses, which gives the gradient of −CRPS.
      samples: guesses for each row.
      updates: optimiser updates on each draw; with one, the clip never acts.
      clip: ε.
      entropy_weight: None is 0.9 for "squared_error", which needs it to keep σ above zero, and 0
        for "crps".
      log_std_bound: log σ = bound × tanh(raw).
    """

    reward: Literal["squared_error", "crps"] = "squared_error"
    samples: int = 100
    updates: int = 2
    clip: float = 0.2
    entropy_weight: float | None = None
    log_std_bound: float = 5.0
    width = 3

    def __post_init__(self) -> None:
        check_choice("reward", self.reward, ("squared_error", "crps"))
        check_count("samples", self.samples, minimum=2)
        check_count("updates", self.updates)
        check_positive("clip", self.clip)
        check_positive("entropy_weight", self.entropy_weight or 0, or_zero=True)

    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        mean, std, _ = self._heads(raw)
        if self.reward == "crps":
            return losses.gaussian_crps(mean, std, y)
        return losses.squared_error(mean, y) + std**2

    def predictive(self, raw: jax.Array) -> Predictive:
        mean, std, _ = self._heads(raw)
        return Predictive.normal(mean, std)

    def batch_loss(
        self, forward: Callable[[], jax.Array], y: jax.Array, weight: jax.Array, key: jax.Array
    ) -> Callable[[jax.Array], jax.Array]:
        import distrax  # Slow to import, and prediction does without it.

        mean, std, value = (head[..., None] for head in self._heads(forward()))
        z = noise.normal(key, (*y.shape, self.samples)).astype(mean.dtype)
        action = mean + std * z
        old_log_prob = distrax.Normal(mean, std).log_prob(action)
        miss = action - y[..., None]
        if self.reward == "crps":
            reward = std * special.mean_distance(z) - jnp.abs(miss)
        else:
            reward = -(miss**2)
        advantage, mean_reward = _standardized(reward - value, weight > 0), reward.mean(-1)

        def loss(raw: jax.Array) -> jax.Array:
            mean, std, value = self._heads(raw)
            policy = distrax.Normal(mean[..., None], std[..., None])
            log_prob = jnp.minimum(policy.log_prob(action), old_log_prob + _LARGEST_LOG_RATIO)
            clipped = losses.ppo_clipped(log_prob, old_log_prob, advantage, clip=self.clip)
            # Paid only up to the scaled target's own spread: past it the bonus makes σ run away.
            entropy = jnp.minimum(policy.entropy()[..., 0], 0.5 + special.HALF_LOG_2PI)
            value_loss = 0.5 * (value - mean_reward) ** 2
            return clipped.mean(-1) + value_loss - self._entropy_weight() * entropy

        return loss

    def _entropy_weight(self) -> float:
        if self.entropy_weight is not None:
            return self.entropy_weight
        return _SQUARED_ERROR_ENTROPY if self.reward == "squared_error" else 0.0

    def _heads(self, raw: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The policy's mean and standard deviation, and the value, each [..., outputs]."""
        mean, log_std, value = jnp.split(raw, 3, axis=-1)
        return mean, jnp.exp(self.log_std_bound * jnp.tanh(log_std)), value


def _standardized(advantage: jax.Array, real: jax.Array) -> jax.Array:
    """Advantages [n, outputs, samples], with mean 0 and variance 1 over the real rows [n]."""

    def average(values: jax.Array) -> jax.Array:
        return values.mean(-1).mean(0, where=real[:, None])[None, :, None]

    centred = advantage - average(advantage)
    return centred * jax.lax.rsqrt(average(centred**2) + 1e-16)
