"""Regression as a one-step episode, trained by proximal policy optimisation."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxuq import _noise, _special, losses
from jaxuq.errors import check_choice, check_count, check_positive
from jaxuq.methods.neural import Neural
from jaxuq.networks import Output
from jaxuq.predictive import Predictive
from jaxuq.training.step import Batch

_LARGEST_LOG_RATIO = 3.0


class _Episodes(NamedTuple):
    """Each [n, outputs, samples], but the mean reward, which is [n, outputs]."""

    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    reward: jax.Array


@dataclasses.dataclass(frozen=True, repr=False)
class PPO(Neural):
    """A Gaussian policy draws guesses z and is rewarded for them; a value head is the baseline.

    The loss is `losses.ppo_clipped` + 0.5 (value − reward)² − `entropy_weight` × entropy.

    Attributes:
      reward: "squared_error" is −(z − y)², whose best σ does not depend on the error. "crps" is
        −|z − y| + E|z − z′| over the policy's other guesses, which gives the gradient of −CRPS.
      samples: guesses for each row.
      updates: optimiser updates on each draw; with one, the clip never acts.
      clip: ε.
      entropy_weight: None is 0.9 for "squared_error", which needs it to keep σ above zero, and 0
        for "crps".
    """

    reward: str = "squared_error"
    samples: int = 100
    updates: int = 2
    clip: float = 0.2
    entropy_weight: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("reward", self.reward, ("squared_error", "crps"))
        check_count("samples", self.samples, minimum=2)
        check_count("updates", self.updates)
        check_positive("clip", self.clip)
        check_positive("entropy_weight", self.entropy_weight or 0, or_zero=True)

    def head_width(self) -> int:
        return 3

    def draw(self, params: Any, buffers: Any, batch: Batch, key: jax.Array, setting: Any) -> Any:
        policy, value = _policy(self.train_pass(params, buffers, batch.x, key).raw)
        noise = _noise.normal(key, (*batch.y.shape, self.samples))
        action = policy.loc + policy.scale * noise
        miss = action - batch.y[..., None]
        if self.reward == "crps":
            reward = policy.scale * _special.mean_distance(noise) - jnp.abs(miss)
        else:
            reward = -(miss**2)
        advantage, real = reward - value[..., None], batch.weight[:, None] > 0
        centre = advantage.mean(-1).mean(0, where=real)[:, None]
        spread = ((advantage - centre) ** 2).mean(-1).mean(0, where=real)[:, None]
        advantage = (advantage - centre) * jax.lax.rsqrt(spread + 1e-16)
        return _Episodes(action, policy.log_prob(action), advantage, reward.mean(-1))

    def loss(self, raw: jax.Array, y: jax.Array, drawn: _Episodes) -> jax.Array:
        policy, value = _policy(raw)
        # The clip leaves the ratio unbounded where the advantage is negative.
        log_prob = jnp.minimum(policy.log_prob(drawn.action), drawn.log_prob + _LARGEST_LOG_RATIO)
        clipped = losses.ppo_clipped(log_prob, drawn.log_prob, drawn.advantage, clip=self.clip)
        usual = 0.9 if self.reward == "squared_error" else 0.0
        # Paid only up to the scaled target's own spread: past it the bonus can make σ run away.
        entropy = jnp.minimum(policy.entropy(), 0.5 + _special.HALF_LOG_2PI)
        bonus = (usual if self.entropy_weight is None else self.entropy_weight) * entropy
        return clipped.mean(-1) + 0.5 * (value - drawn.reward) ** 2 - bonus[..., 0]

    def distribution(self, output: Output, member: dict[str, Any]) -> Predictive:
        return Predictive.normal(*_heads(output.raw)[:2])


def _heads(raw: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The policy's mean and standard deviation, and the value, each [n, outputs]."""
    mean, log_std, value = jnp.split(raw, 3, axis=-1)
    return mean, jnp.exp(5 * jnp.tanh(log_std)), value


def _policy(raw: jax.Array) -> tuple[Any, jax.Array]:
    import distrax  # Slow to import, and prediction does without it.

    mean, std, value = _heads(raw)
    return distrax.Normal(mean[..., None], std[..., None]), value
