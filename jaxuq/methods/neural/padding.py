"""Starts an `MLP` on the host and pads its inputs, so that a small table compiles little.

Padded inputs are zero, and so are their embeddings, which get no gradient. They add nothing to any
sum, so their weights are dropped after training.
"""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from jaxuq.arrays import PyTree
from jaxuq.methods.base import Task
from jaxuq.methods.neural.objective import Objective
from jaxuq.networks import MLP
from jaxuq.networks.base import init_layer
from jaxuq.networks.mlp import EMBEDDING, init_embedding
from jaxuq.training.feed import Run

_INPUT_STEP, _EMBEDDED_STEP = 16, 8  # An input with an embedding costs five times as much.
_PADDED_ROWS = 2_000  # With more, the padding costs more than the compiling that it saves.
_PADDED_INPUTS = 48


@dataclasses.dataclass(frozen=True)
class PaddedMLP:
    """An MLP on this many `inputs`, trained as one on `room`, with a head this wide."""

    module: MLP
    inputs: int
    room: int
    width: int

    @classmethod
    def of(cls, objective: Objective, task: Task) -> "PaddedMLP | None":
        """None unless the default optimiser trains an MLP with hidden layers on a table."""
        architecture = objective.architecture
        module = getattr(architecture.network, "module", None)
        is_table = task.x.ndim == task.y.ndim == 2 and architecture.layout is None
        if not (
            type(module) is MLP and module.hidden and is_table and objective.training.uses_soap
        ):
            return None
        rows, inputs = task.x.shape
        is_small = rows < _PADDED_ROWS and inputs <= _PADDED_INPUTS
        step = _EMBEDDED_STEP if module.periodic else _INPUT_STEP
        room = step * math.ceil(inputs / step) if is_small else inputs
        return cls(module, inputs, room, architecture.likelihood.width * task.y.shape[1])

    def rows(self, x: np.ndarray) -> np.ndarray:
        """[n, inputs] as [n, room]."""
        return x if self.room == self.inputs else np.pad(x, ((0, 0), (0, self.room - self.inputs)))

    def start(self, runs: Sequence[Run]) -> dict[str, PyTree]:
        """Unpadded variables [runs, ...]."""
        each = [self._params(np.random.default_rng(run.seed)) for run in runs]
        return {"params": jax.tree.map(lambda *leaves: np.stack(leaves), *each), "buffers": {}}

    def pad(self, variables: dict[str, PyTree]) -> dict[str, PyTree]:
        """The variables [runs, ...] of the wider network."""

        def widen(path: tuple[object, ...], leaf: np.ndarray) -> np.ndarray:
            if (real := self._real(path)) is None:
                return leaf
            wide = np.zeros((len(leaf), len(real), *leaf.shape[2:]), leaf.dtype)
            wide[:, real] = leaf
            return wide

        return jax.tree.map_with_path(widen, variables)

    def trim(self, variables: dict[str, PyTree]) -> dict[str, PyTree]:
        """The inverse of `pad`."""
        return jax.tree.map_with_path(
            lambda path, leaf: leaf if (real := self._real(path)) is None else leaf[:, real],
            variables,
        )

    def _params(self, random: np.random.Generator) -> PyTree:
        module, fan_in = self.module, self.inputs
        network: PyTree = {}
        if module.periodic:
            network["embedding"] = init_embedding(random, self.inputs, module.periodic)
            fan_in += EMBEDDING * self.inputs
        for depth, width in enumerate(module.hidden):
            network[f"layer_{depth}"] = init_layer(random, fan_in, width, module.initializer)
            fan_in = width
        features = fan_in + self.inputs * module.skip
        return {
            "network": network,
            "head": init_layer(random, features, self.width, module.initializer),
        }

    def _real(self, path: tuple[object, ...]) -> np.ndarray | None:
        """Which rows of a weight are no padding; None if it has no row for each input."""
        real = np.arange(self.room) < self.inputs
        embedded = real.repeat(EMBEDDING * bool(self.module.periodic))
        features = np.r_[np.ones(self.module.hidden[-1], bool), real]
        return {
            "params/network/embedding": real,
            "params/network/layer_0/kernel": np.r_[real, embedded],
            "params/head/kernel": features if self.module.skip else None,
        }.get(jax.tree_util.keystr(path, simple=True, separator="/"))
