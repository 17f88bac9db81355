"""What every method takes, returns and implements."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.predictive import Predictive

_BLOCK_ELEMENTS = 1 << 19


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """Scaled rows to learn from.

    Attributes:
      x: [n, ...].
      y: [n, outputs].
      weight: [n], positive, with mean one.
      folds: disjoint sets of row numbers, each to be predicted by a fit that did not see it.
      seed: entropy for everything random.
      refit: whether the final networks train on all rows, or are those of the folds.
      time_ordered: whether the one fold holds the latest rows.
      folder: where to keep checkpoints.
    """

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    folds: Sequence[np.ndarray]
    seed: tuple[int, ...]
    refit: bool = True
    time_ordered: bool = False
    folder: Path | None = None

    @property
    def held(self) -> np.ndarray:
        """The rows of all folds, in order."""
        return np.concatenate([*self.folds, np.zeros(0, int)])

    def without(self, fold: np.ndarray) -> np.ndarray:
        """The numbers of all other rows."""
        return np.delete(np.arange(len(self.y), dtype=np.int32), fold)

    def replace(self, **fields: Any) -> "Task":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **fields)


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """What a method learned.

    Attributes:
      state: all that `predict` needs.
      held_out: the raw predictions for `Task.held`, one for each fold.
      history: values for each epoch, by name.
      details: what was chosen or fitted, as plain values.
      score: `calibration.quick_score` on the held-out rows, where training computed it.
    """

    state: Any
    held_out: Sequence[Predictive]
    history: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    score: float | None = None


class Method:
    """A frozen, hashable value that says how to fit and predict."""

    def fit(self, task: Task) -> Fit:
        """Learns from the task."""
        raise NotImplementedError

    def predict(self, state: Any, x: Any) -> Predictive:
        """The raw prediction [n, outputs]: pure for JAX rows, on the host for NumPy rows."""
        raise NotImplementedError

    def fit_seeds(self, tasks: Sequence[Task]) -> list[Fit]:
        """`fit` for tasks that differ only in seed and folds."""
        return [
            self.fit(task.replace(folder=task.folder and task.folder / f"seed-{task.seed[0]}"))
            for task in tasks
        ]

    def predict_folds(self, state: Any, x: np.ndarray) -> list[Predictive]:
        """What each fold's fit predicts; just one where the final fit can stand for them all."""
        return [self.predict(state, x)]

    def fold_count(self, rows: int, calibrate: bool) -> int:
        """How many tenths of the rows to hold out, in turn."""
        return int(np.clip(np.ceil(100_000 / rows), 1, 10)) if calibrate else 0

    def wants_blas_threads(self, rows: int) -> bool:
        """True if the fit is linear algebra on the host, large enough to gain from threads."""
        return False

    def wants_scaled_inputs(self) -> bool:
        """False if a setting is given in the inputs' own units."""
        return True

    def __repr__(self) -> str:
        return describe(self)


def describe(value: Any) -> str:
    """A short repr without addresses: only the fields that differ from their defaults."""
    if hasattr(value, "update") and hasattr(value, "init") and isinstance(value, tuple):
        return "<optax optimizer>"
    if not dataclasses.is_dataclass(value) or hasattr(value, "diagonal"):
        return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))
    fields = [f for f in dataclasses.fields(value) if f.repr and f.name not in ("parent", "name")]
    given = {f.name: getattr(value, f.name) for f in fields if getattr(value, f.name) != f.default}
    return f"{type(value).__name__}({', '.join(f'{k}={describe(v)}' for k, v in given.items())})"


def flat(x: Any) -> Any:
    """Rows as floating-point vectors, [n, d]."""
    matrix = x.reshape(len(x), np.prod(x.shape[1:], dtype=int))
    return np.asarray(matrix, float) if isinstance(x, np.ndarray) else matrix * 1.0


def without_outliers(y: np.ndarray, reach: float) -> np.ndarray:
    """Targets clipped to the median ± `reach` times the range of their central 90%."""
    low, middle, high = np.quantile(y, [0.05, 0.5, 0.95], axis=0)
    limit = np.where(high > low, reach * (high - low), np.inf)
    return np.clip(y, middle - limit, middle + limit)


def blocks(rows: int, width: int) -> list[slice]:
    """Stretches of rows whose temporaries, `width` values to a row, stay small."""
    step = max(64, _BLOCK_ELEMENTS // max(1, width))
    return [slice(start, start + step) for start in range(0, max(1, rows), step)]


def in_blocks(predict: Callable[[Any], Predictive], x: Any, width: int) -> Predictive:
    """Bounds the memory of a prediction on host rows."""
    parts = blocks(len(x), width)
    if len(parts) == 1 or not isinstance(x, np.ndarray):
        return predict(x)
    return Predictive.concatenate([predict(x[part]) for part in parts])


def with_noise(mean: Any, latent_variance: Any, noise_variance: Any) -> Predictive:
    """A Gaussian whose epistemic variance is the latent one."""
    total = latent_variance + noise_variance + 1e-30
    return Predictive.normal(mean, total**0.5, epistemic_share=latent_variance / total)
