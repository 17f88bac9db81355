"""A network and a likelihood, as the training loop sees them."""

import copy
import dataclasses
import functools

import jax
import jax.numpy as jnp

from jaxuq.arrays import PyTree
from jaxuq.distributions import Predictive
from jaxuq.methods.neural.members import Architecture
from jaxuq.networks import head
from jaxuq.training import Training
from jaxuq.training.step import Batch, BatchLoss, Carry


@dataclasses.dataclass(frozen=True)
class Objective:
    """Implements `training.step.Objective`.

    Attributes:
      architecture: what is trained.
      training: the settings that a compiled step depends on.
      swept: the likelihood's field that takes each run's own traced value, if any.
    """

    architecture: Architecture
    training: Training
    swept: str | None = None

    @property
    def updates(self) -> int:
        return self.architecture.likelihood.updates

    @functools.cached_property
    def recorded(self) -> tuple[str, ...]:
        likelihood = self.architecture.likelihood
        raw = jax.ShapeDtypeStruct((1, likelihood.width), jnp.float32)
        return ("loss", *jax.eval_shape(likelihood.diagnostics, raw))

    def start(self, key: jax.Array, x: jax.Array, outputs: int) -> tuple[PyTree, PyTree]:
        network, likelihood = self.architecture.network, self.architecture.likelihood
        return head.initialize(network, key, x, outputs * likelihood.width)

    def on_batch(self, carry: Carry, batch: Batch, key: jax.Array, setting: jax.Array) -> BatchLoss:
        likelihood = self.architecture.likelihood
        if self.swept:  # Past the constructor, whose checks want a plain number.
            likelihood = copy.copy(likelihood)
            object.__setattr__(likelihood, self.swept, setting)
        loss = likelihood.batch_loss(
            lambda: self._forward(carry.params, carry.buffers, batch.x, key).raw,
            batch.y,
            batch.weight,
            key,
        )

        def evaluate(params: PyTree, buffers: PyTree) -> tuple[list[jax.Array], PyTree]:
            output = self._forward(params, buffers, batch.x, key)
            losses, diagnostics = loss(output.raw), likelihood.diagnostics(output.raw)
            self._check_shape("loss", jnp.shape(losses), batch.y.shape)
            return [losses, *(diagnostics[name] for name in self.recorded[1:])], output.buffers

        return evaluate

    def check_prediction(self, outputs: int) -> None:
        """Raises now what a faulty `predictive` would raise only after training."""
        likelihood = self.architecture.likelihood
        raw = jax.ShapeDtypeStruct((7, outputs * likelihood.width), jnp.float32)
        prediction = jax.eval_shape(likelihood.predictive, raw)
        if not isinstance(prediction, Predictive):
            raise TypeError(f"{type(likelihood).__name__}.predictive must return a Predictive")
        self._check_shape("predictive", prediction.shape, (7, outputs))

    def _check_shape(self, name: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if shape != wanted:
            kind = type(self.architecture.likelihood).__name__
            raise ValueError(f"{kind}.{name} must have the target's shape {wanted}; got {shape}")

    def _forward(
        self, params: PyTree, buffers: PyTree, x: jax.Array, key: jax.Array
    ) -> head.Output:
        """A pass in training mode, at the recipe's precision."""
        if self.training.precision == "bfloat16":
            params, x = jax.tree.map(_to_bfloat16, (params, x))
        output = self.architecture.forward(params, buffers, x, "train", key)
        kept = jax.tree.map(lambda new, old: new.astype(old.dtype), output.buffers, buffers)
        return output._replace(buffers=kept)


def _to_bfloat16(array: jax.Array) -> jax.Array:
    return array.astype(jnp.bfloat16) if jnp.issubdtype(array.dtype, jnp.floating) else array
