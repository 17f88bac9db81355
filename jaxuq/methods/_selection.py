"""Trains all seeds, candidates, folds and members of a neural method, and keeps the best."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxuq import calibration
from jaxuq.execution import progress
from jaxuq.methods.base import Fit, Task
from jaxuq.methods.neural import Networks, Neural
from jaxuq.predictive import Predictive
from jaxuq.training.loop import Run, Trainer
from jaxuq.training.step import Batch

# Short cycles score erratically, so training goes on at least this long.
_LEAST_STEPS = 100
# The last cycle is two thirds of all the work, and runs only after a gain of this many nats.
_GAIN_FOR_LAST = 0.12
# Pooling the folds' networks averages away scatter that a lone one's score is charged for.
_POOLING_ALLOWANCE = 0.03


def train_and_select(method: Neural, tasks: Sequence[Task], size: int) -> Iterator[list[Fit]]:
    """After each cycle, the best fit so far for each task, of `size` members.

    The folds' networks and the final ones train in lockstep. After each cycle the folds are
    scored, and the final networks are kept as they stood at the best one.
    """
    task, recipe = tasks[0], method.training
    name, values = next(iter(method.candidates().items()), (None, [0.0]))
    runs: list[Run] = []
    trials = [[_Trial.plan(method, t, size, value, runs) for value in values] for t in tasks]
    trainer = Trainer(
        dataclasses.replace(method, training=recipe.for_step()),
        Batch(task.x, task.y, task.weight),
        runs,
        recipe.rows_per_batch(len(task.y)),
        mask_fill=recipe.epochs is not None or recipe.batch_size is not None,
        folder=task.folder,
    )
    cycles, going = recipe.cycles(len(task.y)), trials
    with progress.bar(type(method).__name__, sum(map(len, cycles))) as bar:
        for number, rates in enumerate(cycles):
            trainer.train(rates, bar.update)
            variables, steps = trainer.variables(), trainer.records.shape[1]
            gains = [max(trial.review(variables, steps) for trial in row) for row in going]
            yield [_best(row, name, trainer.records) for row in trials]
            if steps >= _LEAST_STEPS:
                needed = _GAIN_FOR_LAST if number == len(cycles) - 2 else _allowance(task)
                going = [row for row, gain in zip(going, gains, strict=True) if gain > needed]
            if not going:
                break


def _allowance(task: Task) -> float:
    """The least gain at which a longer cycle is preferred."""
    return 0.0 if task.refit else -_POOLING_ALLOWANCE


def _best(row: list["_Trial"], name: str | None, records: np.ndarray) -> Fit:
    best = min(row, key=lambda trial: trial.score)
    fit = best.result(records)
    if name:
        fit.details[name] = best.value
    if len(row) > 1:
        fit.details[f"{name}_scores"] = [[trial.value, trial.score] for trial in row]
    return fit


@dataclasses.dataclass
class _Trial:
    """One seed and candidate: each fold's runs and then the final ones, and its best state."""

    method: Neural
    task: Task
    value: float
    slots: list[dict[int, Run]]
    score: float = math.inf
    steps: int = 0
    members: list[Any] = dataclasses.field(default_factory=list)
    held_out: list[Predictive] = dataclasses.field(default_factory=list)

    @classmethod
    def plan(cls, method: Neural, task: Task, size: int, value: float, runs: list[Run]) -> "_Trial":
        """Appends its runs to `runs`."""
        left_out = dict(enumerate(task.folds, start=1))
        if task.refit or not left_out:
            left_out[0] = np.zeros(0, int)
        slots = []
        for number, fold in left_out.items():
            rows = task.without(fold)
            new = [Run((*task.seed, number, member), rows, value) for member in range(size)]
            slots.append(dict(enumerate(new, start=len(runs))))
            runs += new
        return cls(method, task, value, slots)

    def review(self, variables: Any, steps: int) -> float:
        """Scores the weights after a cycle, keeps them if they are best, and returns the gain."""
        task = self.task
        members = [self._members(variables, slot) for slot in self.slots]
        held_out = [
            self.method.predict_members(each, task.x[fold])
            for each, fold in zip(members, task.folds, strict=False)
        ]
        score = -float(steps)
        if held_out:
            joined = Predictive.concatenate(held_out)
            score = calibration.quick_score(joined, task.y[task.held], task.weight[task.held])
        gain = self.score - score
        if gain > _allowance(task) or not self.members:
            self.score = min(score, self.score)
            self.steps, self.members, self.held_out = steps, members, held_out
        return gain

    def result(self, records: np.ndarray) -> Fit:
        folds = len(self.task.folds)
        state = Networks(final=self.members[folds:], folds=self.members[:folds])
        runs = [number for slot in self.slots[folds:] or self.slots for number in slot]
        rows = len(self.task.y)
        starts = np.arange(
            0, self.steps, math.ceil(rows / self.method.training.rows_per_batch(rows))
        )
        totals = np.add.reduceat(records[runs, : self.steps].mean(0, dtype=float), starts)
        by_epoch = totals / np.diff(starts, append=self.steps)[:, None]
        raw = jax.ShapeDtypeStruct((1, self.method.head_width()), np.float32)
        names = ["loss", *jax.eval_shape(self.method.recorded, raw)]
        history = dict(zip(names, by_epoch.T, strict=False))
        details = {"steps": self.steps, "epochs": len(starts)}
        return Fit(state, self.held_out, history, details, self.score)

    def _members(self, variables: Any, slot: dict[int, Run]) -> Any:
        members = []
        for number, run in slot.items():
            member = jax.tree.map(lambda leaf, number=number: leaf[number], variables)
            member["key"] = np.random.SeedSequence(run.seed).generate_state(4)[2:]
            members.append(member | self.method.finish(member, self.task, run.rows))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *members)
