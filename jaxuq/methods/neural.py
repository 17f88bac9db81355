"""The base of all neural methods: a network, a head, a loss and a distribution."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq import networks
from jaxuq.execution import devices
from jaxuq.methods.base import Fit, Method, Task
from jaxuq.predictive import Predictive
from jaxuq.training import Training
from jaxuq.training.step import Batch

DEFAULT_NETWORK = networks.MLP(activation=jax.nn.silu)


class Networks(NamedTuple):
    """Trained weights. Each entry is a tree of arrays [members, ...].

    Attributes:
      final: the members that predict.
      folds: for each fold, the members that did not see it.
    """

    final: list[Any]
    folds: list[Any]


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Neural(Method):
    """A subclass gives `head_width`, `loss` and `distribution`, all pure.

    Attributes:
      network: a Flax module from inputs to features; jaxuq adds a linear head.
      training: the recipe.
    """

    network: Any = DEFAULT_NETWORK
    training: Training = Training()  # noqa: RUF009

    def __post_init__(self) -> None:
        networks.check_network(self.network)
        if not isinstance(self.training, Training):
            raise TypeError(f"training must be a jaxuq.training.Training; got {self.training!r}")

    def head_width(self) -> int:
        """The head's values for each output."""
        return 1

    def loss(self, raw: jax.Array, y: jax.Array, drawn: Any) -> jax.Array:
        """The loss [n, outputs] of head values [n, outputs × head_width]; squared error here."""
        return (raw - y) ** 2

    def distribution(self, output: networks.Output, member: dict[str, Any]) -> Predictive:
        """One member's prediction [n, outputs]; `member` holds what `finish` added."""
        raise NotImplementedError

    def finish(self, member: dict[str, Any], task: Task, rows: np.ndarray) -> dict[str, Any]:
        """Further arrays to compute on the host once a member has trained on these rows."""
        return {}

    def candidates(self) -> dict[str, Sequence[float]]:
        """A traced setting and its values; several are trained side by side, and the best kept."""
        return {}

    def recorded(self, raw: jax.Array) -> dict[str, jax.Array]:
        """One more value [n, outputs] for the history."""
        return {}

    @property
    def updates(self) -> int:
        """Optimiser updates on each batch."""
        return 1

    @property
    def passes(self) -> int:
        """How often a prediction runs a row through each member."""
        return 1

    def draw(self, params: Any, buffers: Any, batch: Batch, key: jax.Array, setting: Any) -> Any:
        """What `loss` gets as `drawn`; by default the run's value of the swept setting."""
        return setting

    def start(self, key: jax.Array, x: jax.Array, outputs: int) -> tuple[Any, Any]:
        """Start values of the parameters and buffers."""
        return networks.initialize(self.module(), key, x, outputs * self.head_width())

    def module(self) -> Any:
        """The Flax module that runs."""
        return self.network

    def forward(
        self, params: Any, buffers: Any, x: Any, mode: networks.Mode = "predict", key: Any = None
    ) -> networks.Output:
        """`networks.forward` on this method's module."""
        return networks.forward(self.module(), params, buffers, x, mode, key)

    def train_pass(self, params: Any, buffers: Any, x: jax.Array, key: Any) -> networks.Output:
        """A forward pass in training mode, at the recipe's precision."""
        if self.training.precision == "bfloat16":
            params, x = jax.tree.map(_to_bfloat16, (params, x))
        output = self.forward(params, buffers, x, "train", key)
        kept = jax.tree.map(lambda new, old: new.astype(old.dtype), output.buffers, buffers)
        return output._replace(buffers=kept)

    def evaluate(self, params: Any, buffers: Any, batch: Batch, key: Any, drawn: Any) -> Any:
        """The loss, the recorded value and the updated buffers."""
        output = self.train_pass(params, buffers, batch.x, key)
        recorded = sum(self.recorded(output.raw).values())
        return self.loss(output.raw, batch.y, drawn), recorded, output.buffers

    def predict_member(self, member: dict[str, Any], x: jax.Array) -> Predictive:
        """One member's prediction."""
        return self.distribution(self.forward(member["params"], member["buffers"], x), member)

    def fit(self, task: Task) -> Fit:
        return self.fit_seeds([task])[0]

    def fit_seeds(self, tasks: Sequence[Task], size: int = 1) -> list[Fit]:
        *_, last = self.cycles(tasks, size)
        return last

    def cycles(self, tasks: Sequence[Task], size: int) -> Iterator[list[Fit]]:
        """Trains `size` members for each task, and yields the best fits after each cycle."""
        from jaxuq.methods._selection import train_and_select

        return train_and_select(self, tasks, size)

    def fold_count(self, rows: int, calibrate: bool) -> int:
        chooses = self.training.epochs is None or any(
            len(v) > 1 for v in self.candidates().values()
        )
        return int(np.clip(np.ceil(15_000 / rows), 1, 10 if rows < 400 else 5)) * (
            calibrate or chooses
        )

    def predict(self, state: Networks, x: Any) -> Predictive:
        parts = [self.predict_members(members, x) for members in state.final or state.folds]
        return parts[0] if len(parts) == 1 else Predictive.mixture(parts)

    def predict_folds(self, state: Networks, x: np.ndarray) -> list[Predictive]:
        return [self.predict_members(members, x) for members in state.folds]

    def predict_members(self, members: Any, x: Any) -> Predictive:
        """The equal mixture of stacked members."""
        if not isinstance(x, np.ndarray):
            return self._programs.pooled(members, x)
        passes = self.passes * len(members["key"])
        found = devices.map_rows(self._programs.pooled, members, x, passes)
        return jax.tree.map(lambda field: field.astype(float), found)

    def features(self, member: dict[str, Any], x: np.ndarray) -> networks.Output:
        """One member's features and head values for host rows."""
        return devices.map_rows(self._programs.features, member, x)

    @functools.cached_property
    def _programs(self) -> "_Programs":
        return _compile(dataclasses.replace(self, training=Training()))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_programs"}


class _Programs(NamedTuple):
    pooled: Callable[[Any, Any], Predictive]
    features: Callable[[Any, Any], networks.Output]


@functools.lru_cache(maxsize=64)
def _compile(method: Neural) -> _Programs:
    # Full precision, so that accelerators predict what a CPU does.
    @jax.jit
    @jax.default_matmul_precision("highest")
    def pooled(members: Any, x: jax.Array) -> Predictive:
        return jax.vmap(method.predict_member, (0, None))(members, x).pool()

    @jax.jit
    @jax.default_matmul_precision("highest")
    def features(member: Any, x: jax.Array) -> networks.Output:
        return method.forward(member["params"], member["buffers"], x)._replace(buffers=None)

    return _Programs(pooled, features)


def _to_bfloat16(array: jax.Array) -> jax.Array:
    return array.astype(jnp.bfloat16) if jnp.issubdtype(array.dtype, jnp.floating) else array
