"""The compiled part of training: a run's start, and a loop of steps."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp

from jaxuq.arrays import PyTree, lenient_promotion, named_leaves
from jaxuq.training.recipe import Training

# Steps run in blocks, which end where SOAP may refresh its bases: after steps 2, 12, 22 and so on.
BLOCK_STEPS, _BLOCK_OFFSET = 10, 7


class Batch(NamedTuple):
    """Inputs [n, ...], targets [n, outputs] and weights [n]."""

    x: PyTree
    y: PyTree
    weight: PyTree


class Carry(NamedTuple):
    """Everything that one run changes."""

    params: PyTree
    buffers: PyTree
    optimizer: PyTree


# From parameters and buffers to the values to record, each [n, outputs], and the updated buffers.
BatchLoss = Callable[[PyTree, PyTree], tuple[list[jax.Array], PyTree]]


class Objective(Hashable, Protocol):
    """What the loop needs from a method. It is hashable, and its functions are pure."""

    @property
    def training(self) -> Training:
        """The recipe."""

    @property
    def updates(self) -> int:
        """Optimiser updates on each batch."""

    @property
    def recorded(self) -> tuple[str, ...]:
        """The names of the values to record, the loss first."""

    def start(self, key: jax.Array, x: jax.Array, outputs: int) -> tuple[PyTree, PyTree]:
        """Start values of the parameters and buffers."""

    def on_batch(self, carry: Carry, batch: Batch, key: jax.Array, setting: jax.Array) -> BatchLoss:
        """The loss that stays fixed through the updates on one batch."""


def begin(objective: Objective, seed: jax.Array, example: Batch) -> Carry:
    """A run's start, from the two words of its key."""
    params, buffers = objective.start(as_key(seed), example.x, example.y.shape[1])
    return Carry(params, buffers, objective.training.transformation.init(params))


def advance(
    objective: Objective,
    fixed_blocks: bool,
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
      fixed_blocks: static. A GPU asks the host at each turn of a loop whose length is traced, so
        with this a block has a fixed length, and discards its steps outside the span.
      carry: the run's state.
      seed: the two words of its key.
      setting: its own value of a swept setting, and its own factor on the rates.
      rows: [capacity, batch size], from `Batches`.
      data: all rows.
      rates: [capacity], factors on the updates.
      span: the steps taken so far, and how many to take now; traced, so that any length of
        training reuses one program.

    Returns:
      The new state, and each step's means of the recorded values, [capacity, values].
    """
    chex.assert_rank([rows, data.y, data.weight], [2, 2, 1])
    chex.assert_equal_shape_prefix(list(data), 1)
    blank = jnp.zeros((len(rows), len(objective.recorded)), jnp.float32)

    def step(index: jax.Array, state: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
        carry, records = state
        number, real = span[0] + index, rows[index] >= 0
        chosen = jnp.where(real, rows[index], ~rows[index])
        x, y, weight = (array.at[chosen].get(mode="promise_in_bounds") for array in data)
        counted = real.astype(weight.dtype)
        batch = Batch(x, y, weight * counted / (counted.sum() * y.shape[1]))
        key = jax.random.fold_in(as_key(seed), number + 2)
        loss = objective.on_batch(carry, batch, key, setting[0])
        rate = rates[index] * setting[1]

        def update(repeat: jax.Array | int, state: tuple[Carry, jax.Array]) -> PyTree:
            count = number * objective.updates + jnp.asarray(repeat, jnp.int32)
            return _update(objective.training, loss, state[0], batch, rate, count)

        if objective.updates == 1:
            carry, record = update(0, (carry, blank[0]))
        else:
            carry, record = jax.lax.fori_loop(0, objective.updates, update, (carry, blank[0]))
        return carry, jax.lax.dynamic_update_index_in_dim(records, record, index, 0)

    def step_if_wanted(state: tuple[Carry, jax.Array], index: jax.Array) -> tuple[PyTree, None]:
        wanted = (index >= 0) & (index < span[1])
        stepped = step(jnp.clip(index, 0, span[1] - 1), state)
        return jax.tree.map(lambda new, old: jnp.where(wanted, new, old), stepped, state), None

    lead = (span[0] + _BLOCK_OFFSET) % BLOCK_STEPS  # Steps of the first block that are done.

    def block(number: jax.Array, state: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
        start = number * BLOCK_STEPS - lead
        end = start + BLOCK_STEPS
        if fixed_blocks:
            indices = start + jnp.arange(BLOCK_STEPS, dtype=jnp.int32)
            carry, records = jax.lax.scan(step_if_wanted, state, indices)[0]
        else:
            bounds = jnp.maximum(start, 0), jnp.minimum(end, span[1])
            carry, records = jax.lax.fori_loop(*bounds, step, state)
        if objective.training.uses_soap:
            from jaxuq import optimizers

            within = jnp.arange(BLOCK_STEPS * objective.updates, dtype=jnp.int32)
            counts = jnp.where(end <= span[1], (span[0] + start) * objective.updates + within, -1)
            optimizer = optimizers.refresh_if_due(carry.optimizer, jnp.maximum(counts, -1))
            carry = carry._replace(optimizer=optimizer)
        return carry, records

    blocks = (lead + span[1] + BLOCK_STEPS - 1) // BLOCK_STEPS
    return jax.lax.fori_loop(jnp.int32(0), blocks, block, (carry, blank))


def as_key(seed: jax.Array) -> jax.Array:
    """A key from two words."""
    # Named, because under vmap other generators draw everything from the first key.
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def _update(
    training: Training,
    batch_loss: BatchLoss,
    carry: Carry,
    batch: Batch,
    rate: jax.Array,
    count: jax.Array,
) -> tuple[Carry, jax.Array]:
    def mean_loss(params: PyTree) -> tuple[jax.Array, tuple[list[jax.Array], PyTree]]:
        values, buffers = batch_loss(_unless_frozen(training, params, carry.params), carry.buffers)
        means = [(batch.weight[:, None] * value.astype(jnp.float32)).sum() for value in values]
        return means[0], (means, buffers)

    (loss, (means, buffers)), grads = jax.value_and_grad(mean_loss, has_aux=True)(carry.params)
    own = {"refreshes": False} if training.uses_soap else {}
    # SOAP takes the step, and optax's line searches the rest, which they hand to `value_fn`.
    with lenient_promotion():
        updates, optimizer = training.transformation.update(
            grads,
            carry.optimizer,
            carry.params,
            step=count,
            value=loss,
            grad=grads,
            value_fn=lambda params, step=None: mean_loss(params)[0],
            **own,
        )
    params = jax.tree.map(
        lambda param, update: param + (rate.astype(update.dtype) * update).astype(param.dtype),
        carry.params,
        updates,
    )
    return Carry(_unless_frozen(training, params, carry.params), buffers, optimizer), jnp.stack(
        means
    )


def _unless_frozen(training: Training, new: PyTree, old: PyTree) -> PyTree:
    pairs = zip(named_leaves(new).items(), jax.tree.leaves(old), strict=True)
    leaves = [kept if training.is_frozen(path) else leaf for (path, leaf), kept in pairs]
    return jax.tree.unflatten(jax.tree.structure(new), leaves)
