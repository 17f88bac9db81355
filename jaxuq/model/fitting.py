"""`fit`: the one pipeline from a user's rows to a model."""

import contextlib
import dataclasses
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np

from jaxuq import methods
from jaxuq.arrays import PyTree, flat_rows
from jaxuq.censored_metrics import Censored, checked_bounds
from jaxuq.data import outputs, trees
from jaxuq.data.dataset import Dataset, Handling, Supports
from jaxuq.data.folds import CrossValidation
from jaxuq.data.rows import Inputs, warn
from jaxuq.data.schema import Schema
from jaxuq.data.support import Support
from jaxuq.errors import check_count
from jaxuq.execution import blas, checkpoints, memory
from jaxuq.execution.runtime import Runtime
from jaxuq.files import PathLike
from jaxuq.methods.base import Guidance, Method
from jaxuq.model import assembly, dense, starting, streaming, summarizing, sweeps
from jaxuq.model.learning import Learner
from jaxuq.model.model import Model

if TYPE_CHECKING:
    from jaxuq.data.streams import Stream

_LARGE_TABLE = 1 << 20  # Cells, after which freed memory is worth handing back.


def fit(
    x: Inputs,
    y: Inputs = None,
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
    init: PyTree | Model = None,
    callback: Callable[[Any], bool | None] | None = None,
    checkpoint_dir: PathLike | None = None,
    runtime: Runtime | None = None,
) -> Model:
    """Learns a distribution for `y` given `x`.

    Args:
      x: numbers [n, ...], or a pandas, Polars or Arrow frame of numbers, flags, labels and dates.
        NaN is missing. A network of your own also takes a dict or tuple of arrays. A `Stream`, or
        the path of Parquet files, is read without being held in memory.
      y: [n] or [n, outputs], matched to `x` by position; or names of the DataFrame's columns.
        Each output learns from the rows that have it. A network of your own also takes a dense
        target [n, H, W, ...], with NaN for a gap. `Censored(lower, upper)` gives bounds [n].
      method: a name from `methods.NAMES`, a registered name, or a method object.
      seed: one seed gives one result on one kind of CPU; a GPU may round differently each time.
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
      init: for a neural method, where training starts: an earlier model, its `weights`, or any of
        the network's own parameters. Inputs are not scaled for the last, unless you say so.
      callback: gets a `methods.Progress` after each epoch, or 200 times in all; True stops.
      checkpoint_dir: a folder in which training keeps its progress, and from which it resumes.
      runtime: devices, threads and the progress bar.
    """
    options = {name: value for name, value in locals().items() if name != "seed"}
    return fit_seeds(seeds=[seed], **options)[0]


def fit_seeds(
    x: Inputs,
    y: Inputs = None,
    method: str | Method[Any] = "auto",
    *,
    seeds: Iterable[int],
    sweep: Mapping[str, Sequence[float]] | None = None,
    sample_weight: Inputs = None,
    calibrate: bool = True,
    groups: Inputs = None,
    time_ordered: bool | str = False,
    support: Supports = None,
    cv: CrossValidation | None = None,
    validation: tuple[Inputs, Inputs] | None = None,
    scale_inputs: bool | None = None,
    scale_target: bool | float = True,
    init: PyTree | Model = None,
    callback: Callable[[Any], bool | None] | None = None,
    checkpoint_dir: PathLike | None = None,
    runtime: Runtime | None = None,
) -> list[Model]:
    """`fit` for each of the `seeds`; the networks of all seeds train side by side.

    So does a neural method's `sweep`, over values of "learning_rate_factor" and of an evidential
    "reg_weight". There is then a model for each seed and combination, in that order, which shows
    its values in `details`.
    """
    if (stream := _as_stream(x)) is not None:
        options = {name: value for name, value in locals().items() if name != "stream"}
        with streaming.sampled(stream, methods.get(method), options) as rows:
            return fit_seeds(**options | rows)
    x, spool = (x.x, x.spool) if isinstance(x, streaming.Sample) else (x, None)
    if y is None:
        raise TypeError("fit needs y: the targets, or the names of their columns")
    method, seeds = methods.get(method), list(seeds)
    check_count("the number of seeds", len(seeds))
    for seed in seeds:
        check_count("seed", seed, minimum=0)
    seeds = [int(seed) for seed in seeds]
    method.announce()
    runtime = (runtime or Runtime()).for_one_fit()
    if checkpoint_dir is not None:
        runtime = dataclasses.replace(runtime, checkpoint_dir=checkpoint_dir)
    settings_by_fit = sweeps.combinations(method, sweep or {})
    if init is not None and not method.is_network:
        raise TypeError(f"init is for one kind of network, or an ensemble of it; not {method!r}")
    earlier = init if isinstance(init, Model) else None
    usually_scaled = method.wants_scaled_inputs() and not starting.is_foreign(init)
    standardize = usually_scaled if scale_inputs is None else scale_inputs
    tree = field = bounds = None
    if isinstance(y, Censored):
        if validation is not None:
            raise ValueError("a censored target takes cv, and not validation")
        bounds, named = checked_bounds(*y), cast(Inputs, y.lower)
        y = _censoring().stand_ins(*bounds)
        if hasattr(named, "to_frame"):  # A Series, whose name and index are kept.
            y = type(named)(y, named.index, name=named.name)
    if trees.is_tree(x, y):
        tree = (earlier and earlier.schema.tree) or trees.TreeInputs.fit(x, standardize)
        x, standardize = tree.pack(x), False
        validation = validation and (tree.pack(validation[0]), validation[1])
    if dense.is_dense(y) and method.is_network:
        if spool:
            raise ValueError("a dense target cannot be streamed")
        if support not in (None, "real"):
            raise ValueError("a dense target takes no support; give the method a likelihood for it")
        field = np.concatenate([y, validation[1]] if validation else [y], dtype=float)
        y, support = dense.row_means(y), "real"
        validation = validation and (validation[0], dense.row_means(validation[1]))
    handling = Handling(
        sample_weight=sample_weight,
        groups=groups,
        time_ordered=time_ordered,
        cv=cv,
        validation=validation,
        merge_copies=calibrate and bounds is None,
        screen_targets=scale_target is True and field is None and bounds is None,
        columns=earlier.columns if earlier else None,
    )
    data, table = Dataset.read(x, y, handling)
    if spool:
        data = dataclasses.replace(data, counted_rows=spool.rows)
    if bounds:
        bounds = bounds[0][data.positions], bounds[1][data.positions]
        _censoring().check_leak(table, data, bounds[0] < bounds[1])
        with blas.one_thread():
            filled = _censoring().fill(data, Schema.plain(table, data.columns), *bounds, runtime)
        data = dataclasses.replace(data, y=filled, bounds=bounds)
        support = support or ("positive" if filled.min() >= 0 else "real")
    if method.support is not None:  # The likelihood has the target's kind in hand.
        support, calibrate = "real" if field is not None else method.support, False
        scale_target = _unshifted(method, data.y if field is None else field, scale_target)
    supports = data.supports("real" if support is None and not calibrate else support)
    start = (
        None
        if init is None
        else (
            starting.from_model(earlier, method, table, data.y)
            if earlier
            else starting.from_weights(init)
        )
    )

    def pilot_inputs(rows: np.ndarray) -> np.ndarray:
        return np.asarray(flat_rows(Schema.plain(table[rows], data.columns).dense))

    with contextlib.nullcontext() if method.wants_blas_threads(len(data.y)) else blas.one_thread():
        reshape = calibrate and scale_target is True
        plans = [
            outputs.plan(column, own, data.training_rows, pilot_inputs, reshape)
            for column, own in zip(data.y.T, supports, strict=True)
        ]
        if earlier and not earlier.schema.effects:
            schema, features = earlier.schema, starting.features_as_before(earlier, table)
        else:
            one_channel = field is not None and table.shape[1:] == field.shape[1:]
            schema, features = Schema.fit(table, data, plans, standardize, one_channel)
            schema = dataclasses.replace(schema, tree=tree)
        table = np.empty(0)  # The features take its place in memory.
        warn(data.notes)
        if runtime.folder is not None:
            settings = {
                "method": repr(method),
                "seeds": seeds,
                "streamed rows": spool and spool.rows,
                "sweep": settings_by_fit,
                "init": start and checkpoints.digest(jax.tree.leaves(start.variables)),
                "support": repr(supports),
                "data": checkpoints.digest([features.numbers, features.codes, data.y, data.weight]),
                "folds": checkpoints.digest(r for s in seeds for f in data.folds(10, s) for r in f),
            }
            checkpoints.claim(runtime.folder / "settings.json", settings)
        guidance = [
            Guidance(tree.layout if tree else None, start, callback, own) for own in settings_by_fit
        ]
        each_seed = [seed for seed in seeds for _ in settings_by_fit]
        names = (y, sample_weight)
        remainder = streaming.Remainder(spool, names, schema, data, plans) if spool else None
        guidance *= len(seeds)
        learner = Learner(data, features, each_seed, calibrate, runtime, guidance, remainder)
        if field is None:
            by_block = [
                assembly.train_block(learner, method, group, plans, scale_target)
                for group in assembly.group_outputs(plans, data.y)
            ]
        else:
            by_block = [dense.train_block(learner, method, field[data.positions], scale_target)]
        if remainder:
            warn(remainder.notes())
            data.notes.extend(remainder.notes())
        models = [
            summarizing.model(learner, schema, plans, blocks)
            for blocks in zip(*by_block, strict=True)
        ]
    if features.numbers.size > _LARGE_TABLE:
        memory.release()
    return models


def _as_stream(x: Inputs) -> "Stream | None":
    """A `Stream` as it is, or one for a path or an Arrow dataset."""
    dataset = getattr(sys.modules.get("pyarrow.dataset"), "Dataset", ())
    if isinstance(x, (str, os.PathLike, dataset)):
        from jaxuq.data.streams import Stream  # It loads Arrow and pandas, which arrays do without.

        return Stream(x)
    streams = sys.modules.get("jaxuq.data.streams")
    return x if streams and isinstance(x, streams.Stream) else None


def _censoring() -> ModuleType:
    return importlib.import_module(
        "jaxuq.model.censored"
    )  # It loads Flax, which a GP does without.


def _unshifted(method: Method[Any], y: np.ndarray, scale_target: bool | float) -> bool | float:
    """The `scale_target` that keeps counts whole, and zeros zero."""
    if method.support != "count":
        return float(np.sqrt(np.nanmean(y**2))) or False if scale_target is True else scale_target
    if not isinstance(scale_target, bool):
        raise ValueError(f"{method!r} takes counts as they are, so scale_target cannot divide them")
    if not (is_count := Support(0.0, whole=True).holds(y)).all():
        raise ValueError(f"{method!r} takes counts, but the target holds {y[~is_count][0]:g}")
    return False
