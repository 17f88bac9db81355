"""Following training as it runs: the loss on held-out rows, and the user's callback."""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np

from jaxuq.arrays import PyTree, evenly_spaced, padded
from jaxuq.methods.base import Task
from jaxuq.methods.neural.objective import Objective
from jaxuq.training.step import Batch

_MOST_PAUSES, _MOST_ROWS = 200, 1_000


class Progress(NamedTuple):
    """What `fit(callback=)` gets; a callback that returns True ends that method's training.

    Attributes:
      method: the name of its class.
      seed: the fit's.
      epoch: how many are done.
      loss: the mean of the last one, on the scaled target.
      validation_loss: on held-out rows; NaN if there are none.
      weights: of one network, as in `Model.weights`.
    """

    method: str
    seed: int
    epoch: int
    loss: float
    validation_loss: float
    weights: PyTree


def pauses(steps: int, steps_per_epoch: int) -> range:
    """The steps after which to look: every epoch, or evenly among very many."""
    period = steps_per_epoch * math.ceil(steps / steps_per_epoch / _MOST_PAUSES)
    return range(period, steps + 1, period)


def held_out_loss(objective: Objective, task: Task, by_fold: list[PyTree], value: float) -> float:
    """The mean loss of one network for each fold, on up to 1,000 rows of that fold."""
    if not by_fold:
        return math.nan
    size, losses = min(_MOST_ROWS, *(len(fold.held) for fold in task.folds)), []
    for variables, fold in zip(by_fold, task.folds, strict=True):
        rows = fold.held[evenly_spaced(len(fold.held), size)]
        arrays = (task.x[rows], task.y[rows].reshape(size, -1), task.weight[rows])
        batch = Batch(*(padded(array, size) for array in arrays))
        losses.append(_loss(objective, variables, batch, np.float32(value)))
    return float(np.mean(losses))


@functools.partial(jax.jit, static_argnums=0)
def _loss(objective: Objective, variables: PyTree, batch: Batch, setting: jax.Array) -> jax.Array:
    return objective.held_out_loss(variables["params"], variables["buffers"], batch, setting)
