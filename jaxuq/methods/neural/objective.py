"""A network and a likelihood, as the training loop sees them."""

import copy
import dataclasses
import functools

import jax
import jax.numpy as jnp

from jaxuq.arrays import PyTree, named_leaves
from jaxuq.distributions import Predictive
from jaxuq.errors import check_choice
from jaxuq.likelihoods import Likelihood
from jaxuq.methods.base import Task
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
        return self.architecture.initialize(key, x, outputs)

    def on_batch(self, carry: Carry, batch: Batch, key: jax.Array, setting: jax.Array) -> BatchLoss:
        likelihood, y = self._likelihood(setting), self._targets(batch)
        loss = likelihood.batch_loss(
            lambda: self._forward(carry.params, carry.buffers, batch.x, key).raw,
            y,
            jnp.repeat(batch.weight, len(y) // len(batch.y)),
            key,
        )

        def evaluate(params: PyTree, buffers: PyTree) -> tuple[list[jax.Array], PyTree]:
            output = self._forward(params, buffers, batch.x, key)
            losses, diagnostics = loss(output.raw), likelihood.diagnostics(output.raw)
            self._check_shape("loss", jnp.shape(losses), y.shape)
            values = [losses, *(diagnostics[name] for name in self.recorded[1:])]
            return [self._by_row(each, batch) for each in values], output.buffers

        return evaluate

    def held_out_loss(
        self, params: PyTree, buffers: PyTree, batch: Batch, setting: jax.Array
    ) -> jax.Array:
        """The weighted mean loss of a pass in prediction mode."""
        raw = self.architecture.forward(params, buffers, batch.x, "predict", jax.random.key(0)).raw
        losses = self._by_row(self._likelihood(setting).loss(raw, self._targets(batch)), batch)
        return jnp.average(losses.mean(1), weights=batch.weight)

    def _likelihood(self, setting: jax.Array) -> Likelihood:
        likelihood = self.architecture.likelihood
        if self.swept:  # Past the constructor, whose checks want a plain number.
            likelihood = copy.copy(likelihood)
            object.__setattr__(likelihood, self.swept, setting)
        return likelihood

    def _targets(self, batch: Batch) -> jax.Array:
        """Each position of a dense target is a row to the likelihood; a gap holds a zero."""
        return (
            jnp.nan_to_num(batch.y).reshape(-1, 1) if self.architecture.position_axes else batch.y
        )

    def _by_row(self, values: jax.Array, batch: Batch) -> jax.Array:
        """Values [n, outputs] whose mean is that over the known targets."""
        if not self.architecture.position_axes:
            return values
        known = ~jnp.isnan(batch.y)
        share = jnp.maximum(known.mean(dtype=values.dtype), 1e-9)
        return jnp.where(known, values.reshape(known.shape), 0) / share

    def check_network(self, task: Task) -> PyTree:
        """One run's variables as shapes, once the network is known to suit the task."""
        x = jax.ShapeDtypeStruct((2, *task.x.shape[1:]), task.x.dtype)

        def trial(x: jax.Array) -> PyTree:
            key = jax.random.key(0, impl="threefry2x32")
            params, buffers = self.start(key, x, task.y.shape[1])
            positions = self.architecture.forward(params, buffers, x, "predict", key).positions
            if task.y.ndim > 2 and positions != task.y.shape[1:]:
                raise ValueError(
                    f"for the target {task.y.shape} the network must give features of the shape "
                    f"[n, {', '.join(map(str, task.y.shape[1:]))}, channels]; got {positions}"
                )
            return {"params": params, "buffers": buffers}

        variables = jax.eval_shape(trial, x)
        paths = [path.split("/") for path in named_leaves(variables["params"])]
        prefixes = dict.fromkeys("/".join(p[: n + 1]) for p in paths for n in range(len(p)))
        for prefix in self.training.frozen:
            check_choice("frozen weight", prefix, prefixes)
        return variables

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
            params = jax.tree.map(_to_bfloat16, params)
            x = x if self.architecture.layout else _to_bfloat16(x)  # Packed rows hold integers.
        output = self.architecture.forward(params, buffers, x, "train", key)
        kept = jax.tree.map(lambda new, old: new.astype(old.dtype), output.buffers, buffers)
        return output._replace(buffers=kept)


def _to_bfloat16(array: jax.Array) -> jax.Array:
    return array.astype(jnp.bfloat16) if jnp.issubdtype(array.dtype, jnp.floating) else array
