"""Trains the blocks of a predictor, and calibrates each step on held-out rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuq import calibration
from jaxuq.calibration import HeldOut
from jaxuq.data.features import Features
from jaxuq.data.outputs import OutputPlan
from jaxuq.data.target import TargetScaling
from jaxuq.distributions import Predictive
from jaxuq.methods.base import Method
from jaxuq.methods.linear import Linear
from jaxuq.model.extrapolation import Extrapolation
from jaxuq.model.hurdle import Hurdle
from jaxuq.model.learning import Learned, Learner
from jaxuq.model.matches import Matches
from jaxuq.model.predictor import Block
from jaxuq.model.shaping import Shaping

_LINEAR_INPUTS = 3_000
# A total or a rate is as noisy as the rows that set it, so more are held out than for a width.
_HURDLE_ROWS, _SHAPED_ROWS = 30_000, 15_000


@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    """One seed's block, and the fits behind it: the method's, and each hurdle's classifiers."""

    block: Block
    main: Learned
    classifiers: list[list[Learned]]

    @property
    def fold_count(self) -> int:
        """How many of the dataset's folds all its fits have."""
        return min(len(each.folds) for fits in ([self.main], *self.classifiers) for each in fits)

    def predict_held(self, wanted: Sequence[np.ndarray], features: Features) -> Predictive:
        """The finished prediction of some held rows of each of the first folds."""
        probabilities = [
            hurdle.combine([each.predict_held(wanted, features) for each in classifiers])
            for hurdle, classifiers in zip(self.block.hurdles, self.classifiers, strict=True)
        ]
        scaled = self.block.correct(self.main.predict_held(wanted, features))
        return self.block.finish(scaled, probabilities)

    def monitored(self) -> tuple[Learned, list[Predictive]]:
        """The fit that `Predictor.monitored` uses, and its held-out predictions."""
        if self.classifiers:
            return self.classifiers[0][0], list(self.classifiers[0][0].fit.held_out)
        return self.main, [self.block.correct(raw) for raw in self.main.fit.held_out]


def group_outputs(plans: Sequence[OutputPlan], y: np.ndarray) -> list[tuple[int, ...]]:
    """Outputs that have the same rows and no hurdle share a fit; the most rows come first."""
    groups: dict[object, list[int]] = {}
    for output, plan in enumerate(plans):
        key = output if plan.hurdles else np.isnan(plan.latent).tobytes()
        groups.setdefault(key, []).append(output)
    return sorted(map(tuple, groups.values()), key=lambda group: np.isnan(y[:, group[0]]).sum())


def train_block(
    learner: Learner,
    method: Method[Any],
    outputs: tuple[int, ...],
    plans: Sequence[OutputPlan],
    scale_target: bool | float,
) -> list[Trained]:
    """A block for each seed; `plans` are those of all outputs."""
    data, own = learner.data, [plans[output] for output in outputs]
    rows = np.flatnonzero(~np.isnan(own[0].latent))
    latent = np.column_stack([plan.latent[rows] for plan in own])
    target = TargetScaling.fit(latent[rows < data.training_rows], scale_target)
    name = None if len(outputs) == len(plans) else f"output {outputs[0]}"
    is_shaped = any(plan.warp or plan.hurdles for plan in own)
    least_folds = _fold_count(_SHAPED_ROWS, len(rows)) if is_shaped else 0

    def scaled(y: np.ndarray) -> np.ndarray:
        return target.apply(np.column_stack([plans[i].latent_of(y[:, i]) for i in outputs]))

    mains = learner.learn(method, rows, target.apply(latent), scaled, name, least_folds)
    by_hurdle = [
        _train_classifiers(learner, method, own[0].hurdles[: number + 1], outputs[0])
        for number in range(len(own[0].hurdles))
    ]
    trained = []
    for seed, main in enumerate(mains):
        classifiers = [[fits[seed] for fits in each] for each in by_hurdle]
        hurdles = [
            _hurdle(learner, *pair) for pair in zip(classifiers, own[0].hurdles, strict=True)
        ]
        held_out, correction = main.held_out() if learner.calibrate else None, None
        if held_out:
            correction = calibration.fit(held_out)
            held_out = HeldOut(
                target.undo(correction(held_out.prediction)),
                latent[main.task.held],
                held_out.weight,
            )
        elif learner.calibrate:  # One row: only the size of its target says anything of a width.
            correction = calibration.from_few_rows(np.ones(len(outputs)), len(rows))
            correction = dataclasses.replace(correction, epistemic=np.zeros(len(outputs)))
        by_output = held_out.outputs() if held_out else [None] * len(outputs)
        shapings = [
            Shaping.fit(plan, held, data.y[main.held_rows, output])
            for plan, held, output in zip(own, by_output, outputs, strict=True)
        ]
        block = Block(main.fitted, correction, target, tuple(shapings), tuple(hurdles), outputs)
        if learner.calibrate:
            block = _with_reach(block, learner, own[0].support.is_discrete)
        trained.append(Trained(block, main, classifiers))
    return trained


def _with_reach(block: Block, learner: Learner, is_discrete: bool) -> Block:
    """Adds what held-out rows cannot show: how to treat far rows, and exact matches."""
    data, method = learner.data, block.fitted.method
    features, y = learner.features[: data.training_rows], data.y[: data.training_rows]
    if method.widens_outside:
        extrapolation = Extrapolation.fit(block.fitted.predict, features)
        block = dataclasses.replace(block, extrapolation=extrapolation)
    agreement = data.fingerprints.agreement
    if agreement and is_discrete and y.shape[1] == 1 and len(y) > 1 and method.recalls_matches:
        block = dataclasses.replace(block, matches=Matches.fit(features, y[:, 0], agreement))
    return block


def _train_classifiers(
    learner: Learner, method: Method[Any], values: tuple[float, ...], output: int
) -> list[list[Learned]]:
    """Each classifier's fits, by seed, of whether y is the last value, if no earlier one."""

    def hits_of(y: np.ndarray) -> np.ndarray:
        own = y[:, [output]]
        return np.where(np.isnan(own) | np.isin(own, values[:-1]), np.nan, own == values[-1])

    rows = np.flatnonzero(~np.isnan(hits := hits_of(learner.data.y)))
    classifiers = method.classifiers()
    if learner.features[:1].dense.size <= _LINEAR_INPUTS and Linear() not in classifiers:
        classifiers.insert(0, Linear())
    folds = _fold_count(_HURDLE_ROWS, len(rows))
    return [
        learner.learn(
            each, rows, hits[rows], hits_of, f"output {output} at {values[-1]} {n}", folds, True
        )
        for n, each in enumerate(classifiers)
    ]


def _hurdle(learner: Learner, classifiers: list[Learned], value: float) -> Hurdle:
    fewest = min(classifiers, key=lambda each: len(each.folds))
    wanted = [np.intersect1d(fold.held, fewest.rows) for fold in fewest.folds]
    held_out = [each.predict_held(wanted, learner.features) for each in classifiers]
    own = np.searchsorted(fewest.rows, np.concatenate(wanted))
    fitted = [each.fitted for each in classifiers]
    return Hurdle.fit(fitted, held_out, fewest.task.y[own, 0], fewest.task.weight[own], value)


def _fold_count(wanted_rows: int, rows: int) -> int:
    return min(10, math.ceil(wanted_rows / rows))
