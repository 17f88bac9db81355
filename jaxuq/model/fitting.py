"""`fit`: the one pipeline from a user's rows to a model."""

import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxuq import calibration, methods
from jaxuq.arrays import evenly_spaced, flat_rows
from jaxuq.data import outputs
from jaxuq.data.dataset import Dataset, Handling, Supports
from jaxuq.data.folds import CrossValidation
from jaxuq.data.rows import Inputs, warn
from jaxuq.data.schema import Schema
from jaxuq.errors import check_count
from jaxuq.execution import blas, checkpoints, memory
from jaxuq.execution.runtime import Runtime
from jaxuq.files import PathLike
from jaxuq.methods.base import Method
from jaxuq.model import assembly
from jaxuq.model.cross_fit import CrossFit
from jaxuq.model.learning import Learner
from jaxuq.model.model import Model, Summary
from jaxuq.model.predictor import Predictor
from jaxuq.model.shift import Reference

_LARGE_TABLE = 1 << 20  # Cells, after which freed memory is worth handing back.


def fit(
    x: Inputs,
    y: Inputs,
    method: str | Method[Any] = "auto",
    *,
    seed: int = 0,
    sample_weight: Inputs = None,
    calibrate: bool = True,
    groups: Inputs = None,
    time_ordered: bool | str = False,
    support: Supports = None,
    cv: CrossValidation | None = None,
    validation: tuple[Inputs, Inputs] | None = None,
    scale_inputs: bool | None = None,
    scale_target: bool | float = True,
    checkpoint_dir: PathLike | None = None,
    runtime: Runtime | None = None,
) -> Model:
    """Learns a distribution for `y` given `x`.

    Args:
      x: numbers [n, ...], or a pandas, Polars or Arrow frame of numbers, flags, labels and dates.
        NaN is missing.
      y: [n] or [n, outputs], matched to `x` by position; or names of the DataFrame's columns.
        Each output learns from the rows that have it.
      method: a name from `methods.NAMES`, a registered name, or a method object.
      seed: one seed gives one result.
      sample_weight: each row's relative importance, [n], or a column's name.
      calibrate: correct the uncertainty on held-out rows. False returns the method's own,
        and infers no support.
      groups: labels [n], or a column's name; rows of one group are held out together.
      time_ordered: hold the latest rows out. It names the column of times; True uses the table's
        one date column, or else the order of the rows.
      support: the possible targets: "real", "positive" (≥ 0), "count" or `(low, high)`; a list or
        a dict by name for several outputs. None infers it, and `model.support` tells the result.
      cv: the folds: a number, a scikit-learn splitter, or `(train, test)` pairs of row numbers.
      validation: `(x, y)` to hold out in the place of folds; nothing trains on them.
      scale_inputs: standardise the inputs. The default does, unless a kernel's period is given.
      scale_target: True standardises, False does not, and a number divides by itself.
      checkpoint_dir: a folder in which training keeps its progress, and from which it resumes.
      runtime: devices, threads and the progress bar.
    """
    options = {name: value for name, value in locals().items() if name != "seed"}
    return fit_seeds(seeds=[seed], **options)[0]


def fit_seeds(
    x: Inputs,
    y: Inputs,
    method: str | Method[Any] = "auto",
    *,
    seeds: Iterable[int],
    sample_weight: Inputs = None,
    calibrate: bool = True,
    groups: Inputs = None,
    time_ordered: bool | str = False,
    support: Supports = None,
    cv: CrossValidation | None = None,
    validation: tuple[Inputs, Inputs] | None = None,
    scale_inputs: bool | None = None,
    scale_target: bool | float = True,
    checkpoint_dir: PathLike | None = None,
    runtime: Runtime | None = None,
) -> list[Model]:
    """`fit` for each of the `seeds`; the networks of all seeds train side by side."""
    method, seeds = methods.get(method), list(seeds)
    check_count("the number of seeds", len(seeds))
    for seed in seeds:
        check_count("seed", seed, minimum=0)
    seeds = [int(seed) for seed in seeds]
    method.announce()
    runtime = (runtime or Runtime()).for_one_fit()
    if checkpoint_dir is not None:
        runtime = dataclasses.replace(runtime, checkpoint_dir=checkpoint_dir)
    handling = Handling(
        sample_weight=sample_weight,
        groups=groups,
        time_ordered=time_ordered,
        cv=cv,
        validation=validation,
        merge_copies=calibrate,
        screen_targets=scale_target is True,
    )
    data, table = Dataset.read(x, y, handling)
    supports = data.supports("real" if support is None and not calibrate else support)
    standardize = method.wants_scaled_inputs() if scale_inputs is None else scale_inputs

    def pilot_inputs(rows: np.ndarray) -> np.ndarray:
        return np.asarray(flat_rows(Schema.plain(table[rows], data.columns).dense))

    with contextlib.nullcontext() if method.wants_blas_threads(len(data.y)) else blas.one_thread():
        reshape = calibrate and scale_target is True
        plans = [
            outputs.plan(column, own, data.training_rows, pilot_inputs, reshape)
            for column, own in zip(data.y.T, supports, strict=True)
        ]
        schema, features = Schema.fit(table, data, plans, standardize)
        table = np.empty(0)  # The features take its place in memory.
        warn(data.notes)
        if runtime.folder is not None:
            settings = {
                "method": repr(method),
                "seeds": seeds,
                "support": repr(supports),
                "data": checkpoints.digest([features.numbers, features.codes, data.y, data.weight]),
                "folds": checkpoints.digest(r for s in seeds for f in data.folds(10, s) for r in f),
            }
            checkpoints.claim(runtime.folder / "settings.json", settings)
        learner = Learner(data, features, seeds, calibrate, runtime)
        by_block = [
            assembly.train_block(learner, method, group, plans, scale_target)
            for group in assembly.group_outputs(plans, data.y)
        ]
        models = [_model(learner, schema, plans, blocks) for blocks in zip(*by_block, strict=True)]
    if features.numbers.size > _LARGE_TABLE:
        memory.release()
    return models


def _model(
    learner: Learner,
    schema: Schema,
    plans: Sequence[outputs.OutputPlan],
    trained: Sequence[assembly.Trained],
) -> Model:
    """One seed's model, scored on the rows that all its fits held out."""
    data, features, main = learner.data, learner.features, trained[0].main
    predictor = Predictor(tuple(each.block for each in trained))
    folds, cross_fit = main.folds[: min(each.fold_count for each in trained)], None
    if folds:
        share = calibration.MOST_ROWS // len(folds)
        wanted = [fold.held[evenly_spaced(len(fold.held), max(1, share))] for fold in folds]
        prediction = predictor.join([each.predict_held(wanted, features) for each in trained])
        rows = np.concatenate(wanted)
        numbers = np.repeat(np.arange(len(folds)), [len(part) for part in wanted])
        cross_fit = CrossFit(
            data.positions[rows], numbers, prediction, data.y[rows], data.weight[rows]
        )
    monitored, held_out = trained[0].monitored()
    summary = Summary(
        rows=data.counted_rows,
        targets=data.targets,
        flat=data.flat,
        support=tuple(plan.support for plan in plans),
        scores=cross_fit.scores() if cross_fit else {},
        details=main.fit.details,
        history=main.fit.history,
        notes=tuple(data.notes),
        reference=Reference.measure(np.asarray(features.dense), monitored.own_folds, held_out),
        cross_fit=cross_fit if main.fitted.method.may_keep_rows else None,
        fingerprints=data.fingerprints if main.fitted.method.may_keep_rows else None,
    )
    return Model(schema, predictor, summary)
