"""`fit`: the one pipeline from a user's rows to a model."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq import calibration, methods, metrics
from jaxuq.errors import check_count
from jaxuq.execution import blas, checkpoints, devices
from jaxuq.files import PathLike
from jaxuq.methods.base import Fit, Method, Task
from jaxuq.model import folds, inputs
from jaxuq.model.model import Model
from jaxuq.model.scaling import InputScaling, TargetScaling
from jaxuq.model.shift import Reference
from jaxuq.predictive import Predictive

_LARGE = 1 << 20


def fit(x: Any, y: Any, method: str | Method = "auto", *, seed: int = 0, **options: Any) -> Model:
    """Learns a distribution for `y` given `x`.

    Args:
      x: numbers [n, ...], or a DataFrame of numbers, flags, labels and dates. NaN is missing.
      y: [n] or [n, outputs], matched to `x` by position; or names of the DataFrame's columns.
        Rows without a target are left out.
      method: a name from `methods.NAMES`, or a method object.
      seed: one seed gives one result.
      **options: `sample_weight`, `calibrate`, `groups`, `time_ordered`, `scale_inputs`,
        `scale_target` and `checkpoint_dir`, as `fit_seeds` describes them.
    """
    return fit_seeds(x, y, method, seeds=[seed], **options)[0]


def fit_seeds(
    x: Any,
    y: Any,
    method: str | Method = "auto",
    *,
    seeds: Iterable[int],
    sample_weight: Any = None,
    calibrate: bool = True,
    groups: Any = None,
    time_ordered: bool = False,
    scale_inputs: bool | None = None,
    scale_target: bool | float = True,
    checkpoint_dir: PathLike | None = None,
) -> list[Model]:
    """`fit` for each seed; the networks of all seeds train side by side.

    Args:
      x: as for `fit`.
      y: as for `fit`.
      method: as for `fit`.
      seeds: one for each model.
      sample_weight: each row's relative importance, [n], or a column's name.
      calibrate: correct the uncertainty on held-out rows. False returns the method's own.
      groups: labels [n], or a column's name; rows of one group are held out together.
      time_ordered: the rows run from oldest to latest, and the latest are held out.
      scale_inputs: standardise the inputs. The default does, unless a kernel's period is given.
      scale_target: True standardises, False does not, and a number divides by itself.
      checkpoint_dir: a folder in which training keeps its progress, and from which it resumes.
    """
    method, seeds = methods.get(method), list(seeds)
    check_count("the number of seeds", len(seeds))
    for seed in seeds:
        check_count("seed", seed, minimum=0)
    notes: list[str] = []
    rows = inputs.labelled(x, y, sample_weight, groups, notes)
    matrix, columns, indicators = rows.x, None, None
    if inputs.is_frame(rows.x):
        from jaxuq.model import columns as reading

        columns = reading.infer(rows.x, notes)
        matrix = reading.encode(columns, rows.x, notes)[0]
        indicators = np.repeat([c.kind == "category" for c in columns], [c.width for c in columns])
    inputs.warn(notes)
    scale = method.wants_scaled_inputs() if scale_inputs is None else scale_inputs
    scaling = InputScaling.fit(matrix, scale, indicators)
    target = TargetScaling.fit(rows.y, scale_target)
    shared = scaling.apply(matrix), target.apply(rows.y), rows.weight / rows.weight.mean()
    del matrix
    count = method.fold_count(len(rows.y), calibrate)
    folder = None if checkpoint_dir is None else Path(checkpoint_dir)
    tasks = [
        Task(
            *shared,
            folds.held_out(len(rows.y), count, seed, rows.groups, time_ordered),
            (int(seed),),
            time_ordered=time_ordered,
            folder=folder,
        )
        for seed in seeds
    ]
    if folder is not None:
        settings = {"method": repr(method), "seeds": [int(seed) for seed in seeds]}
        settings["data"] = checkpoints.digest(shared)
        settings["folds"] = checkpoints.digest(task.held for task in tasks)
        checkpoints.claim(folder / "settings.json", settings)
    known = {"method": method, "columns": columns, "scaling": scaling, "target": target}
    with contextlib.nullcontext() if method.wants_blas_threads(len(rows.y)) else blas.one_thread():
        models = [
            _assemble(task, found, calibrate, **known, targets=rows.targets, notes=tuple(notes))
            for task, found in zip(tasks, method.fit_seeds(tasks), strict=True)
        ]
    if shared[0].size > _LARGE:
        devices.release_memory()
    return models


def _assemble(task: Task, found: Fit, calibrate: bool, **known: Any) -> Model:
    """Calibrates and scores a fit on its held-out rows."""
    held_out, correction, scores = found.held_out, None, {}
    if held_out:
        joined, y, weight = (
            Predictive.concatenate(held_out),
            task.y[task.held],
            task.weight[task.held],
        )
        if calibrate:
            correction = calibration.fit(joined, y, weight)
            held_out = [correction.apply(each) for each in held_out]
        sample, y, _ = calibration.thinned(Predictive.concatenate(held_out), y, weight)
        scores = _scores(sample, y, known["target"])
    return Model(
        **known,
        state=found.state,
        calibration=correction,
        reference=Reference.measure(task.x, task.folds, held_out),
        rows=len(task.y),
        history=found.history,
        details=found.details,
        scores=scores,
    )


def _scores(scaled: Predictive, y: np.ndarray, target: TargetScaling) -> dict[str, Any]:
    prediction, y = scaled.affine(0.0, target.factor), y * target.factor
    each = [metrics.summary(prediction[:, i], y[:, i]) for i in range(y.shape[1])]
    found = each[0] if len(each) == 1 else {name: [e[name] for e in each] for name in each[0]}
    return {**found, "rows": len(y)}
