"""Fits a method to some of the rows, and keeps honest predictions of all held-out rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuq.calibration import HeldOut
from jaxuq.data.dataset import Dataset
from jaxuq.data.features import Features
from jaxuq.data.folds import Fold
from jaxuq.distributions import Predictive
from jaxuq.execution.runtime import Runtime
from jaxuq.methods.base import Fit, Fitted, Guidance, Method, Task
from jaxuq.model.streaming import Remainder, Targets


@dataclasses.dataclass(frozen=True, eq=False)
class Learned:
    """One seed's fit to some of the dataset's rows.

    Attributes:
      fitted: the method with its states.
      fit: what it returned.
      task: what it got.
      rows: the dataset's rows that the task holds.
      folds: the dataset's folds that were asked for.
      numbers: those of them that the task has too.
    """

    fitted: Fitted[Any]
    fit: Fit[Any]
    task: Task
    rows: np.ndarray
    folds: list[Fold]
    numbers: list[int]

    @property
    def held_rows(self) -> np.ndarray:
        """The dataset's rows that `held_out` predicts."""
        return self.rows[self.task.held]

    @property
    def own_folds(self) -> list[Fold]:
        """The task's folds, in the dataset's row numbers."""
        return [self.folds[n]._replace(held=self.rows[f.held]) for n, f in self._numbered()]

    def held_out(self) -> HeldOut | None:
        """The raw predictions of its own held-out rows."""
        return self.task.held_out(self.fit.held_out) if self.numbers else None

    def predict_held(self, wanted: Sequence[np.ndarray], features: Features) -> Predictive:
        """Raw predictions of some held rows of each of the first folds, joined.

        Rows outside the task were never trained on, so any fold's fit can predict them.
        """
        held = {number: self.rows[fold.held] for number, fold in self._numbered()}
        parts, places, start = [], [], 0
        for number, rows in enumerate(wanted):
            own = np.flatnonzero(np.isin(rows, held.get(number, [])))
            if len(own):
                prediction = self.fit.held_out[self.numbers.index(number)]
                parts.append(prediction[np.searchsorted(held[number], rows[own])])
                places.append(start + own)
            start += len(rows)
        others = np.setdiff1d(np.arange(start), np.concatenate([*places, np.zeros(0, int)]))
        if len(others):
            parts.append(self.fitted.predict_folds(features[np.concatenate(wanted)[others]])[0])
            places.append(others)
        return Predictive.concatenate(parts)[np.argsort(np.concatenate(places))]

    def _numbered(self) -> list[tuple[int, Fold]]:
        return list(zip(self.numbers, self.task.folds, strict=True))


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """What all the fits of one call share."""

    data: Dataset
    features: Features
    seeds: list[int]
    calibrate: bool
    runtime: Runtime
    guidance: list[Guidance]  # For each seed.
    remainder: Remainder | None = None

    def learn(
        self,
        method: Method[Any],
        rows: np.ndarray,
        y: np.ndarray,
        targets: Targets,
        name: str | None,
        least_folds: int = 0,
        pool_folds: bool = False,
    ) -> list[Learned]:
        """Fits each seed to these rows and their targets [rows, outputs].

        `targets` gives the same for the rest of a stream, and `name` sets this fit's checkpoints
        apart. With `pool_folds`, a method that can do without a final fit does.
        """
        data, is_whole = self.data, len(rows) == len(self.data.y)
        weight = data.weight[rows]
        task = Task(
            method.encode(self.features if is_whole else self.features[rows]),
            y,
            weight / weight.mean(),
            calibrate=self.calibrate,
            runtime=self.runtime.within(name) if name else self.runtime,
        )
        if self.remainder:
            windows = self.remainder.windows(targets, len(rows))
            task = task.replace(windows=windows.encoded(method.encode))
        training_rows = int((rows < data.training_rows).sum())
        count = max(least_folds, method.fold_count(training_rows, self.calibrate))
        tasks, folds = [], [data.folds(count, seed) for seed in self.seeds]
        kept = [_restricted(each, rows, len(data.y)) for each in folds]
        for seed, own, guidance in zip(self.seeds, kept, self.guidance, strict=True):
            if pool_folds:  # A classifier has a head of its own, and is not what the user follows.
                guidance = _for_classifier(guidance)
            seeded = task.replace(folds=list(own.values()), seed=(seed,), guidance=guidance)
            pooled = pool_folds and method.pools_folds and seeded.folds_cover_rows
            validated = data.training_rows < len(data.y) and bool(own)
            tasks.append(seeded.replace(refit=not (pooled or validated)))
        return [
            Learned(Fitted.of(method, fit), fit, seeded, rows, asked, list(own))
            for fit, seeded, asked, own in zip(
                method.cross_fit_seeds(tasks), tasks, folds, kept, strict=True
            )
        ]


def _for_classifier(guidance: Guidance) -> Guidance:
    start = guidance.start
    if start:
        params = {n: v for n, v in start.variables["params"].items() if n != "head"}
        start = start._replace(variables=start.variables | {"params": params})
    return Guidance(guidance.layout, start)


def _restricted(folds: list[Fold], rows: np.ndarray, total: int) -> dict[int, Fold]:
    """The folds in the numbering of some rows, without those left with nothing to test or train."""
    if len(rows) == total:
        return dict(enumerate(folds))
    number_of = np.full(total, -1)
    number_of[rows] = np.arange(len(rows))
    restricted = {}
    for number, fold in enumerate(folds):
        held, hidden = (number_of[part][number_of[part] >= 0] for part in fold)
        if len(held) and len(hidden) < len(rows):
            restricted[number] = Fold(held, hidden)
    return restricted
