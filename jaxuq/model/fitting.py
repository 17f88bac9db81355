"""`fit`: the one pipeline from a user's rows to a model."""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxuq import calibration, methods
from jaxuq.data.dataset import Dataset
from jaxuq.data.folds import CrossValidation
from jaxuq.data.rows import Inputs, warn
from jaxuq.data.schema import Schema
from jaxuq.data.target import TargetScaling
from jaxuq.errors import check_count
from jaxuq.execution import blas, checkpoints, memory
from jaxuq.execution.runtime import Runtime
from jaxuq.files import PathLike
from jaxuq.methods.base import Fit, Fitted, Method, Task
from jaxuq.model.cross_fit import CrossFit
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
    time_ordered: bool = False,
    cv: CrossValidation | None = None,
    validation: tuple[Inputs, Inputs] | None = None,
    scale_inputs: bool | None = None,
    scale_target: bool | float = True,
    checkpoint_dir: PathLike | None = None,
    runtime: Runtime | None = None,
) -> Model:
    """Learns a distribution for `y` given `x`.

    Args:
      x: numbers [n, ...], or a DataFrame of numbers, flags, labels and dates. NaN is missing.
      y: [n] or [n, outputs], matched to `x` by position; or names of the DataFrame's columns.
        Rows without a target are left out.
      method: a name from `methods.NAMES`, a registered name, or a method object.
      seed: one seed gives one result.
      sample_weight: each row's relative importance, [n], or a column's name.
      calibrate: correct the uncertainty on held-out rows. False returns the method's own.
      groups: labels [n], or a column's name; rows of one group are held out together.
      time_ordered: the rows run from oldest to latest, and the latest are held out.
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
    time_ordered: bool = False,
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
    runtime = (runtime or Runtime()).for_one_fit()
    if checkpoint_dir is not None:
        runtime = dataclasses.replace(runtime, checkpoint_dir=checkpoint_dir)
    data, table = Dataset.read(x, y, sample_weight, groups, time_ordered, cv, validation)
    warn(data.notes)
    standardize = method.wants_scaled_inputs() if scale_inputs is None else scale_inputs
    schema = Schema.fit(table[: data.training_rows], data.columns, standardize)
    target = TargetScaling.fit(data.y[: data.training_rows], scale_target)
    features = schema.features(table)
    del table
    task = Task(
        method.encode(features),
        target.apply(data.y),
        data.weight / data.weight.mean(),
        refit=validation is None,
        calibrate=calibrate,
        runtime=runtime,
    )
    count = method.fold_count(data.training_rows, calibrate)
    tasks = [task.replace(folds=data.folds(count, seed), seed=(int(seed),)) for seed in seeds]
    if runtime.folder is not None:
        settings = {
            "method": repr(method),
            "seeds": [int(seed) for seed in seeds],
            "data": checkpoints.digest([features.numbers, features.codes, task.y, task.weight]),
            "folds": checkpoints.digest(rows for t in tasks for fold in t.folds for rows in fold),
        }
        checkpoints.claim(runtime.folder / "settings.json", settings)

    def assemble(task: Task, fit: Fit[Any]) -> Model:
        calibrated = calibrate and task.folds
        correction = calibration.fit(task.held_out(fit.held_out)) if calibrated else None
        predictor = Predictor(Fitted.of(method, fit), correction, target)
        scaled = [predictor.correct(raw) for raw in fit.held_out]
        cross_fit = None
        if scaled:
            held_out = [target.undo(fold) for fold in scaled]
            cross_fit = CrossFit.gather(task.folds, held_out, data.y, data.weight, data.positions)
        summary = Summary(
            rows=data.training_rows,
            targets=data.targets,
            flat=data.flat,
            scores=cross_fit.scores() if cross_fit else {},
            details=fit.details,
            history=fit.history,
            notes=tuple(data.notes),
            reference=Reference.measure(np.asarray(features.dense), task.folds, scaled),
            cross_fit=cross_fit,
        )
        return Model(schema, predictor, summary)

    with contextlib.nullcontext() if method.wants_blas_threads(len(data.y)) else blas.one_thread():
        fits = method.cross_fit_seeds(tasks)
        models = [assemble(task, fit) for task, fit in zip(tasks, fits, strict=True)]
    if features.numbers.size > _LARGE_TABLE:
        memory.release()
    return models
