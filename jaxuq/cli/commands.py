"""The commands, each a plain function of its config. JAX loads after the table is checked."""

import itertools
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxuq
from jaxuq import formatting, tables
from jaxuq.cli import configs, model_io, printing, shell
from jaxuq.cli.predicting import predict as predict
from jaxuq.data import cells, censoring, frames
from jaxuq.data import rows as checking
from jaxuq.data.conventions import Conventions


def fit(config: configs.Fit) -> None:
    """Fits, saves, and says what was used and how well it did."""
    frame, target, options = (_training_stream if config.is_streamed else _training_table)(config)
    if config.censored:
        frame, target = _with_bounds(frame, target, config.censored)
    model = jaxuq.fit(
        frame, target, config.build(config.method), checkpoint_dir=config.checkpoint_dir, **options
    )
    model.save(config.out)
    print(f"Fitted {config.method} to {model.rows:,} rows; saved it as {config.out}.")
    if model.holds_rows:
        hint = " --nokeep_rows leaves them out." if config.method == "auto" else ""
        print(f"The file holds training rows, so share it as you would the table.{hint}")
    elif model.cross_fit:
        print("The file holds targets of training rows, but none of their inputs.")
    else:
        print("The file holds no training row.")
    printing.describe(model, inferred=not config.support, verbose=config.verbose)
    if model.scores:
        print(f"\nOut-of-fold scores, on {model.scores['rows']:,} held-out rows:")
        errors: list[dict[str, float]] = [{}] * model.outputs
        if kept := model.cross_fit:
            errors = printing.standard_errors(kept.prediction, kept.y, kept.weight, 0.9)
        printing.scores(model.scores, errors, model.targets, 0.9)
        table = [] if config.is_streamed else [config.table]
        command = shlex.join(["jaxuq", "report", config.out, *table, "--out=report.html"])
        print(f"\nFor what matters and where it fails: {command}")


def evaluate(config: configs.Evaluate) -> None:
    """Prints the scores on a labelled table, and the shift check."""
    header = model_io.header(config.model)
    frame = _read_for(header, config, config.table)
    targets = _targets(frame, config.target or tuple(header["targets"]))
    model = model_io.load(config.model)
    if len(targets) != model.outputs:
        raise ValueError(f"name the model's {model.outputs} target columns with --target")
    if model.summary.is_censored and not config.censored:
        raise ValueError("this model's target was censored; name the column with --censored")
    notes: list[str] = []
    rows = checking.labelled(frame, targets, None, None, notes)
    named_alike = {*map(cells.name_key, targets)} == {*map(cells.name_key, model.targets)}
    y = checking.matching_targets(rows, model.targets if named_alike else (), model.outputs)
    checking.warn(notes + model.impossible_targets(y, rows.x.index, rows.x.index.name or "row"))
    x, errors = model_io.inputs(model, rows.x), [dict[str, float]()]
    whole = model.predict(x)
    if config.censored:
        target = targets[0] if len(targets) == 1 else targets
        bounds = _with_bounds(frame.iloc[rows.positions], target, config.censored)[1]
        each = [jaxuq.metrics.summary(model_io.by_output(whole)[0], bounds, config.coverage)]
    else:
        whole, known = whole[:, None] if whole.ndim == 1 else whole, ~np.isnan(y.T)
        each = [
            jaxuq.metrics.summary(whole[k, n], y[k, n], config.coverage)
            for n, k in enumerate(known)
        ]
        errors = printing.standard_errors(whole, y, np.ones(len(y)), config.coverage)
    print(f"Scores on {len(y):,} rows:")
    scores = {name: [output[name] for output in each] for name in each[0]}
    printing.scores(scores, errors, model.targets if named_alike else targets, config.coverage)
    if model.can_check_shift:
        shift = model.check_shift(x)
        verdict = f"drifted: {'; '.join(shift.reasons)}" if shift.drifted else "no drift"
        print(f"\nShift check: {verdict}. {shift.unfamiliar.sum():,} rows are unfamiliar.")
    else:
        print("\nShift check: not possible, since this model held no rows out.")


def conformalize(config: configs.Conformalize) -> None:
    """Writes the model with conformal intervals, and says what they promise."""
    header, names = model_io.header(config.model), {"by": config.by, "weight": config.weight}
    if config.table is None:
        model, promise = (
            model_io.load(config.model).conformalize(),
            "CV+ intervals, from its own folds",
        )
    else:
        frame = _read_for(header, config, config.table)
        targets = _targets(frame, tuple(header["targets"]))
        if not targets:
            raise ValueError("this model's target has no name, so conformalize it in Python")
        model = model_io.load(config.model).conformalize(frame, targets, **names)
        promise = f"conformal intervals{f' for each {config.by}' if config.by else ''}"
    model.save(config.out)
    print(f"Saved {config.out}, with {promise}.")
    if column := config.by or config.weight:
        print(f"Tables to predict must hold the column {column}.")


def report(config: configs.Report) -> None:
    """Writes the page."""
    header = model_io.header(config.model)
    frame = None if config.table is None else _read_for(header, config, config.table)
    model, title = model_io.load(config.model), Path(config.model).name
    jaxuq.report.write_model(model, config.out, frame, by=config.by, title=title)
    print(f"Wrote {config.out}.")


def _read_for(header: dict[str, Any], config: Any, table: str) -> pd.DataFrame:
    """A table, read as the model's own was."""
    options = config.reading() | {"missing": (*config.missing, *header["missing"])}
    frame = tables.read(table, **options, **header["reading"])
    frames.find(frame.columns, header["inputs"] or ())
    return frame


def compare(config: configs.Compare) -> None:
    """Cross-validates, writes the results and the report, and prints the ranking."""
    frame, target, options = _training_table(config)
    from jaxuq.comparison import usual_methods

    chosen = {name: config.build(name) for name in config.methods or usual_methods(len(frame))}
    comparison = jaxuq.compare(frame, target, chosen, folds=config.folds, **options)
    with model_io.csv_file(Path(config.out, "results.csv")) as file:
        tables.write_csv(comparison.results, file)
    jaxuq.report.write(comparison, Path(config.out, "report.html"), title=Path(config.table).name)
    for name in comparison.targets:
        ranking = comparison.ranking(name)[
            ["crps", "crps_se", "rmse", "nll", "coverage", "seconds"]
        ]
        print(f"{name}\n{ranking.to_string(float_format=formatting.number)}")
        print(f"{jaxuq.report.recommendation(comparison, name)}\n")
    print(f"Wrote results.csv and report.html in {config.out}.")


def _training_table(
    config: configs.Fit | configs.Compare,
) -> tuple[pd.DataFrame, str | list[str], dict[str, Any]]:
    """The table, the target's names, and the options for `fit`."""
    as_text = [*config.categorical, *filter(None, [config.groups])]
    blocks = tables.blocks(config.table, **config.reading(), text=as_text)
    head = next(blocks)
    first = head.typed
    # Names are checked on the first block, so that a typo does not wait for a large file.
    targets = _targets(first, config.target)
    frames.find(first.columns, filter(None, (config.weight, config.groups, config.time_column)))
    ignored, labels = (frames.find(first.columns, n) for n in (config.ignore, config.categorical))
    frame = tables.join(itertools.chain([head], blocks)).drop(columns=ignored)
    for name in set(labels) - set(ignored):
        frame[name] = frame[name].astype("category")
    rows = checking.labelled(frame, targets, config.weight, config.groups, [])
    frames.infer(rows.x, [])
    return frame, targets[0] if len(targets) == 1 else targets, _options(config)


def _training_stream(config: configs.Fit) -> tuple[Any, str | list[str], dict[str, Any]]:
    """The same, for Parquet files that stay on disk."""
    first = next(jaxuq.Stream(config.table).pieces(0, 1), None)
    if first is None:
        raise ValueError(f"{config.table} holds no Parquet rows")
    head = first.table[:0].to_pandas()
    targets = _targets(head, config.target)
    frames.find(head.columns, filter(None, [config.weight]))
    ignored, labels = (frames.find(head.columns, n) for n in (config.ignore, config.categorical))

    def prepare(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.apply(cells.without, marks=config.missing) if config.missing else frame
        frame = frame.astype(dict.fromkeys(labels, "category")).drop(columns=ignored)
        return Conventions({}, [], missing=config.missing).attach(frame)

    stream = jaxuq.Stream(config.table, prepare)
    return stream, targets[0] if len(targets) == 1 else targets, _options(config)


def _options(config: configs.Fit | configs.Compare) -> dict[str, Any]:
    """For `fit`, which comes next; so JAX is loaded here."""
    shell.keep_compiled_programs()
    return {
        "sample_weight": config.weight,
        "groups": config.groups,
        "seed": config.seed,
        "time_ordered": config.time_column or config.time_ordered,
        "support": config.possible_targets(),
    }


def _targets(frame: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    """The flag is split at commas, but one name may hold some: "Strength (MPa, 28 days)"."""
    whole = ",".join(names).replace(" ", "").casefold()
    matches = [name for name in frame.columns if "".join(str(name).split()).casefold() == whole]
    if len(names) > 1 and matches:
        return matches
    return [str(name) for name in frames.find(frame.columns, names)]


def _with_bounds(frame: pd.DataFrame, target: Any, column: str) -> tuple[pd.DataFrame, Any]:
    """The inputs alone, and the censored target."""
    if not isinstance(target, str):
        raise ValueError("--censored takes one target")
    marks = frames.find(frame.columns, [column])[0]
    return frame.drop(columns=[target, marks]), jaxuq.Censored(
        *censoring.bounds(frame[target], frame[marks])
    )
