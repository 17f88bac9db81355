"""Trains all seeds, candidates, folds and members of a neural method, and keeps the best."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxuq import calibration
from jaxuq.arrays import PyTree
from jaxuq.distributions import Predictive
from jaxuq.execution import devices
from jaxuq.methods.base import Fit, Task
from jaxuq.methods.neural import warm_start, watching
from jaxuq.methods.neural.members import Members
from jaxuq.methods.neural.objective import Objective
from jaxuq.methods.neural.padding import PaddedMLP
from jaxuq.training import Training
from jaxuq.training.feed import Run
from jaxuq.training.loop import Trainer
from jaxuq.training.step import Batch

# Short cycles score erratically, so training goes on at least this long.
_LEAST_STEPS = 100
# The last cycle is two thirds of all the work, and runs only after a gain of this many nats.
_GAIN_FOR_LAST = 0.18
# Pooling the folds' networks averages away scatter that a lone one's score is charged for.
_POOLING_ALLOWANCE = 0.03


class Plan(NamedTuple):
    """What to train for each task: `members` networks for each fold and candidate value."""

    label: str
    objective: Objective
    recipe: Training
    members: int
    candidates: Sequence[float]
    predict: Callable[[Members, np.ndarray], Predictive]


def train_and_select(plan: Plan, tasks: Sequence[Task]) -> Iterator[list[Fit[Members]]]:
    """After each cycle, the best fit so far for each task.

    The folds' networks and the final ones train in lockstep. After each cycle the folds are
    scored, and the final networks are kept as they stood at the best one.
    """
    task, recipe = tasks[0], plan.recipe
    start, is_dense = task.guidance.start, task.y.ndim > 2
    plan.objective.check_prediction(1 if is_dense else task.y.shape[1])
    if start or is_dense or recipe.frozen:
        shapes = plan.objective.check_network(task)
        if start:
            warm_start.check(start, shapes)
    runs: list[Run] = []
    trials = [[_Trial.start(plan, t, value, runs) for value in _candidates(plan, t)] for t in tasks]
    mlp = PaddedMLP.of(plan.objective, task)
    trainer = Trainer(
        plan.objective,
        Batch(mlp.rows(task.x) if mlp else task.x, task.y.reshape(len(task.y), -1), task.weight),
        runs,
        recipe.rows_per_batch(_epoch_rows(task)),
        mask_fill=recipe.epochs is not None or recipe.batch_size is not None,
        runtime=task.runtime,
        start=mlp.pad(mlp.start(runs)) if mlp else None,
        windows=task.windows.encoded(mlp.rows) if task.windows and mlp else task.windows,
    )

    def trained() -> PyTree:
        return mlp.trim(trainer.variables()) if mlp else trainer.variables()

    if start:
        # Weights that have seen the rows would make the folds' scores optimistic.
        members = [
            r.seed[-1] if start.is_unseen or len(r.rows) == len(task.y) else None for r in runs
        ]
        overlaid = warm_start.overlay(start, trained(), members)
        trainer.restart(mlp.pad(overlaid) if mlp else overlaid)
    cycles, improving = recipe.cycles(_epoch_rows(task)), trials
    pauses: Sequence[int] = ()
    if task.guidance.callback or _is_validated(task):
        pauses = watching.pauses(sum(map(len, cycles)), _steps_per_epoch(plan, task))

    def watch(step: int) -> bool:
        variables = trained()
        return any([trial.watch(variables, trainer.records) for row in trials for trial in row])

    with task.runtime.bar(plan.label, sum(map(len, cycles))) as bar:
        for number, rates in enumerate(cycles):
            goes_on = trainer.train(rates, bar.update, pauses, watch)
            variables, steps = trained(), trainer.records.shape[1]
            gains = [max(trial.review(variables, steps) for trial in row) for row in improving]
            yield [_best(row, trainer.records) for row in trials]
            if steps >= _LEAST_STEPS:
                needed = _GAIN_FOR_LAST if number == len(cycles) - 2 else _allowance(task)
                improving = [r for r, gain in zip(improving, gains, strict=True) if gain > needed]
            if not (improving and goes_on):
                break


def _epoch_rows(task: Task) -> int:
    """The rows of one epoch: all, but for a validation set that nothing trains on."""
    return task.all_rows - (len(task.folds[0].hidden) if _is_validated(task) else 0)


def _is_validated(task: Task) -> bool:
    return not task.refit and len(task.folds) == 1


def _steps_per_epoch(plan: Plan, task: Task) -> int:
    return math.ceil(_epoch_rows(task) / plan.recipe.rows_per_batch(_epoch_rows(task)))


def _candidates(plan: Plan, task: Task) -> Sequence[float]:
    own = task.guidance.sweep.get(plan.objective.swept or "")
    return plan.candidates if own is None else (own,)


def _allowance(task: Task) -> float:
    """The least gain at which a longer cycle is preferred."""
    return 0.0 if task.refit or len(task.folds) < 2 else -_POOLING_ALLOWANCE


def _best(trials: list["_Trial"], records: np.ndarray) -> Fit[Members]:
    best = min(trials, key=lambda trial: trial.score)
    fit = best.result(records)
    if name := best.plan.objective.swept:
        fit.details[name] = best.value
    fit.details.update(best.task.guidance.sweep)
    if len(trials) > 1:
        fit.details[f"{name}_scores"] = [[trial.value, trial.score] for trial in trials]
    return fit


@dataclasses.dataclass
class _Trial:
    """One seed and candidate: each fold's runs and then the final ones, and its best state."""

    plan: Plan
    task: Task
    value: float
    slots: list[dict[int, Run]]
    score: float = math.inf
    steps: int = 0
    states: list[Members] = dataclasses.field(default_factory=list)
    held_out: list[Predictive] = dataclasses.field(default_factory=list)
    validation: dict[int, float] = dataclasses.field(default_factory=dict)  # By epoch.

    @classmethod
    def start(cls, plan: Plan, task: Task, value: float, runs: list[Run]) -> "_Trial":
        """Appends its runs to `runs`."""
        hidden = {number: fold.hidden for number, fold in enumerate(task.folds, start=1)}
        if task.refit:
            hidden[0] = np.zeros(0, int)
        slots, rate = [], task.guidance.sweep.get("learning_rate_factor", 1.0)
        for number, fold in hidden.items():
            rows = task.rows_without(fold)
            new = [Run((*task.seed, number, m), rows, value, rate) for m in range(plan.members)]
            slots.append(dict(enumerate(new, start=len(runs))))
            runs += new
        return cls(plan, task, value, slots)

    def watch(self, variables: PyTree, records: np.ndarray) -> bool:
        """Notes the loss on held-out rows, and returns whether the callback wants to stop."""
        task, period = self.task, _steps_per_epoch(self.plan, self.task)
        firsts = [next(iter(slot)) for slot in self.slots]
        own = [jax.tree.map(lambda leaf, run=run: leaf[run], variables) for run in firsts]
        loss = watching.held_out_loss(self.plan.objective, task, own[: len(task.folds)], self.value)
        self.validation[epoch := records.shape[1] // period] = loss
        if task.guidance.callback is None:
            return False
        losses = float(records[firsts[-1], -period:, 0].mean()), loss
        progress = watching.Progress(
            self.plan.label, task.seed[0], epoch, *losses, own[-1]["params"]
        )
        return task.guidance.callback(progress) is True

    def review(self, variables: PyTree, steps: int) -> float:
        """Scores the weights after a cycle, keeps them if they are best, and returns the gain."""
        task = self.task
        states = [self._members(variables, slot) for slot in self.slots]
        pairs = zip(states, task.folds, strict=False)
        held_out = [self.plan.predict(state, task.x[fold.held]) for state, fold in pairs]
        # With nothing held out, the longest training wins.
        score = calibration.quick_score(task.held_out(held_out)) if held_out else -float(steps)
        score = devices.agree_on(score)  # Every process must stop after the same cycle.
        gain = self.score - score
        if gain > _allowance(task) or not self.states:
            self.score = min(score, self.score)
            self.steps, self.states, self.held_out = steps, states, held_out
        return gain

    def result(self, records: np.ndarray) -> Fit[Members]:
        folds = len(self.task.folds)
        runs = [number for slot in self.slots[folds:] or self.slots for number in slot]
        starts = np.arange(0, self.steps, _steps_per_epoch(self.plan, self.task))
        totals = np.add.reduceat(records[runs, : self.steps].mean(0, dtype=float), starts)
        by_epoch = totals / np.diff(starts, append=self.steps)[:, None]
        history = dict(zip(self.plan.objective.recorded, by_epoch.T, strict=True))
        if self.validation and folds:
            epochs = range(1, len(starts) + 1)
            history["validation_loss"] = np.array([self.validation.get(e, np.nan) for e in epochs])
        return Fit(
            state=self.states[folds] if self.task.refit else None,
            held_out=self.held_out,
            fold_states=self.states[:folds],
            history=history,
            details={"steps": self.steps, "epochs": len(starts)},
            score=self.score,
        )

    def _members(self, variables: PyTree, slot: dict[int, Run]) -> Members:
        architecture, members = self.plan.objective.architecture, []
        for number, run in slot.items():
            member = jax.tree.map(lambda leaf, number=number: leaf[number], variables)
            member["key"] = np.random.SeedSequence(run.seed).generate_state(4)[2:]
            members.append(architecture.finish(member, self.task, run.rows))
        return Members(jax.tree.map(lambda *leaves: np.stack(leaves), *members), architecture)
