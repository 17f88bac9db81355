"""The compiled part of training: a run's start, and a loop of steps."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp

from jaxuq.training.recipe import Training


class Batch(NamedTuple):
    """Inputs [n, ...], targets [n, outputs] and weights [n]."""

    x: Any
    y: Any
    weight: Any


class Carry(NamedTuple):
    """Everything that one run changes."""

    params: Any
    buffers: Any
    optimizer: Any


class Objective(Hashable, Protocol):
    """What the loop needs from a method. It is hashable, and its functions are pure."""

    @property
    def training(self) -> Training:
        """The recipe."""

    @property
    def updates(self) -> int:
        """Optimiser updates on each batch."""

    def start(self, key: jax.Array, x: jax.Array, outputs: int) -> tuple[Any, Any]:
        """Start values of the parameters and buffers."""

    def draw(self, params: Any, buffers: Any, batch: Batch, key: jax.Array, setting: Any) -> Any:
        """Whatever stays fixed through the updates on one batch."""

    def evaluate(
        self, params: Any, buffers: Any, batch: Batch, key: jax.Array, drawn: Any
    ) -> tuple[jax.Array, jax.Array, Any]:
        """The loss and a value to record, each [n, outputs], and the updated buffers."""


def begin(objective: Objective, seed: jax.Array, example: Batch) -> Carry:
    """A run's start, from the two words of its key."""
    params, buffers = objective.start(_key(seed), example.x, example.y.shape[1])
    return Carry(params, buffers, objective.training.transformation.init(params))


def advance(
    objective: Objective,
    carry: Carry,
    seed: jax.Array,
    setting: jax.Array,
    rows: jax.Array,
    data: Batch,
    rates: jax.Array,
    span: jax.Array,
) -> tuple[Carry, jax.Array]:
    """Takes steps of one run.

    Args:
      objective: static.
      carry: the run's state.
      seed: the two words of its key.
      setting: its own value of a swept setting.
      rows: [capacity, batch size], from `Batches`.
      data: all rows.
      rates: [capacity], factors on the updates.
      span: the steps taken so far, and how many to take now; traced, so that any length of
        training reuses one program.

    Returns:
      The new state, and each step's mean loss and recorded value, [capacity, 2].
    """
    chex.assert_rank([rows, data.y, data.weight], [2, 2, 1])
    chex.assert_equal_shape_prefix(list(data), 1)

    def step(index: jax.Array, state: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
        carry, records = state
        number, real = span[0] + index, rows[index] >= 0
        chosen = jnp.where(real, rows[index], ~rows[index])
        x, y, weight = (array.at[chosen].get(mode="promise_in_bounds") for array in data)
        batch = Batch(x, y, weight * real / (real.sum() * y.shape[1]))
        key = jax.random.fold_in(_key(seed), number + 2)
        drawn = objective.draw(carry.params, carry.buffers, batch, key, setting)

        def update(repeat: Any, state: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
            count = number * objective.updates + repeat
            return _update(objective, state[0], batch, key, drawn, rates[index], count)

        first = (carry, jnp.zeros(2, jnp.float32))
        if objective.updates == 1:
            carry, record = update(0, first)
        else:
            carry, record = jax.lax.fori_loop(0, objective.updates, update, first)
        return carry, jax.lax.dynamic_update_index_in_dim(records, record, index, 0)

    return jax.lax.fori_loop(0, span[1], step, (carry, jnp.zeros((len(rows), 2), jnp.float32)))


def _update(
    objective: Objective, carry: Carry, batch: Batch, key: Any, drawn: Any, rate: Any, count: Any
) -> tuple[Carry, jax.Array]:
    def mean_loss(params: Any) -> tuple[jax.Array, Any]:
        loss, recorded, buffers = objective.evaluate(params, carry.buffers, batch, key, drawn)
        chex.assert_equal_shape([loss, batch.y])
        weight = batch.weight[:, None]
        return (weight * loss).sum(), ((weight * recorded).sum(), buffers)

    (loss, (recorded, buffers)), grads = jax.value_and_grad(mean_loss, has_aux=True)(carry.params)
    # The default optimiser takes the step; optax's line searches take the rest.
    search = {"value": loss, "grad": grads, "value_fn": lambda params: mean_loss(params)[0]}
    extras = {"step": count} if objective.training.optimizer is None else search
    transform = objective.training.transformation.update
    updates, optimizer = transform(grads, carry.optimizer, carry.params, **extras)
    params = jax.tree.map(lambda p, u: (p + rate * u).astype(p.dtype), carry.params, updates)
    return Carry(params, buffers, optimizer), jnp.stack([loss, recorded]).astype(jnp.float32)


def _key(seed: jax.Array) -> jax.Array:
    # Named, because under vmap other generators draw everything from the first key.
    return jax.random.wrap_key_data(seed, impl="threefry2x32")
