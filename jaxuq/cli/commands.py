"""The four commands, each a plain function of its config. JAX loads after the table is checked."""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

import jaxuq
from jaxuq import tables
from jaxuq.cli import configs, shell
from jaxuq.data import cells, frames
from jaxuq.data import rows as checking
from jaxuq.execution import progress
from jaxuq.files import PathLike, is_stream, replacing
from jaxuq.storage import archive
from jaxuq.tables import sources


def fit(config: configs.Fit) -> None:
    """Fits, saves, and says what was used and how well it did."""
    frame, target, options = _training_table(config)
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
    for kind in ("number", "flag", "date", "category"):
        if names := [column.name for column in model.columns or () if column.kind == kind]:
            more = f" and {len(names) - 30:,} more" if len(names) > 30 else ""
            print(f"Inputs read as {kind}: {', '.join(names[:30])}{more}")
    for name, support in zip(model.targets, model.support, strict=True):
        print(f"Possible values of {name}: {support}{'' if config.support else ' (inferred)'}")
    for name, value in model.details.items():
        if not name.endswith("_scores"):
            print(f"{name.replace('_', ' ').capitalize()}: {_brief(value)}")
    if model.scores:
        print(f"\nOut-of-fold scores, on {model.scores['rows']:,} held-out rows:")
        _print_scores(model.scores, model.targets, 0.9)


def predict(config: configs.Predict) -> None:
    """Streams the table through the model."""
    header = _header(config.model)
    options = config.reading() | header["reading"]
    with contextlib.closing(tables.blocks(config.table, **options)) as blocks:
        _predict_blocks(config, header, blocks)


def _predict_blocks(
    config: configs.Predict, header: dict[str, Any], blocks: Iterator[tables.Block]
) -> None:
    first = next(blocks)
    frames.find(first.typed.columns, header["inputs"] or ())
    model, rows, flagged = _load(config.model), 0, 0
    with _csv_file(config.out) as file, progress.bar("predict", None, unit="row") as bar:
        for block in itertools.chain([first], blocks):
            added = _predictions(model, _inputs(model, block.typed), config.coverage)
            rows += len(added)
            flagged += int(np.sum(added.get("unfamiliar", 0)))
            taken = {str(name).casefold() for name in block.written.columns}
            while taken & set(added.columns.str.casefold()):
                added = added.add_prefix("predicted_")
            joined = pd.concat([block.written, added.set_axis(block.written.index)], axis=1)
            tables.write_csv(joined, file, header=block is first)
            bar.update(len(added))
    if flagged:
        print(f"note: {flagged:,} of {rows:,} rows are unfamiliar to the model", file=sys.stderr)


def evaluate(config: configs.Evaluate) -> None:
    """Prints the scores on a labelled table, and the shift check."""
    header = _header(config.model)
    options: dict[str, Any] = config.reading() | {"missing": (*config.missing, *header["missing"])}
    frame = tables.read(config.table, **options, **header["reading"])
    frames.find(frame.columns, header["inputs"] or ())
    targets = _targets(frame, config.target or tuple(header["targets"]))
    model = _load(config.model)
    if len(targets) != model.outputs:
        raise ValueError(f"name the model's {model.outputs} target columns with --target")
    notes: list[str] = []
    rows = checking.labelled(frame, targets, None, None, notes)
    named_alike = {*map(cells.name_key, targets)} == {*map(cells.name_key, model.targets)}
    y = checking.matching_targets(rows, model.targets if named_alike else (), model.outputs)
    checking.warn(notes + model.impossible_targets(y, rows.x.index, rows.x.index.name or "row"))
    x, each = _inputs(model, rows.x), []
    for prediction, column in zip(_by_output(model.predict(x)), y.T, strict=True):
        known = ~np.isnan(column)
        each.append(jaxuq.metrics.summary(prediction[known], column[known], config.coverage))
    print(f"Scores on {len(y):,} rows:")
    scores = {name: [output[name] for output in each] for name in each[0]}
    _print_scores(scores, model.targets if named_alike else targets, config.coverage)
    if model.can_check_shift:
        shift = model.check_shift(x)
        verdict = f"drifted: {'; '.join(shift.reasons)}" if shift.drifted else "no drift"
        print(f"\nShift check: {verdict}. {shift.unfamiliar.sum():,} rows are unfamiliar.")
    else:
        print("\nShift check: not possible, since this model held no rows out.")


def compare(config: configs.Compare) -> None:
    """Cross-validates, writes the results and the report, and prints the ranking."""
    frame, target, options = _training_table(config)
    from jaxuq import report
    from jaxuq.comparison import usual_methods

    chosen = {name: config.build(name) for name in config.methods or usual_methods(len(frame))}
    comparison = jaxuq.compare(frame, target, chosen, folds=config.folds, **options)
    with _csv_file(Path(config.out, "results.csv")) as file:
        tables.write_csv(comparison.results, file)
    report.write(comparison, Path(config.out, "report.html"), title=Path(config.table).name)
    for name in comparison.targets:
        ranking = comparison.ranking(name)[
            ["crps", "crps_se", "rmse", "nll", "coverage", "seconds"]
        ]
        print(f"{name}\n{ranking.to_string(float_format='{:.4g}'.format)}")
        print(f"{report.recommendation(comparison, name)}\n")
    print(f"Wrote results.csv and report.html in {config.out}.")


@contextlib.contextmanager
def _csv_file(path: PathLike | None) -> Iterator[TextIO]:
    """Standard output, or a file that takes its place only once it is whole."""
    if path is None:
        getattr(sys.stdout, "reconfigure", dict)(encoding="utf-8", newline="")
        yield sys.stdout
        return
    _, opener = sources.COMPRESSIONS.get(Path(path).suffix.lower(), (None, open))
    with contextlib.ExitStack() as stack:
        target = path if is_stream(path) else stack.enter_context(replacing(path))
        yield stack.enter_context(opener(target, "at", encoding="utf-8", newline=""))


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
    shell.keep_compiled_programs()
    options: dict[str, Any] = {"sample_weight": config.weight, "groups": config.groups}
    options["seed"] = config.seed
    options["time_ordered"] = config.time_column or config.time_ordered
    options["support"] = config.possible_targets()
    return frame, targets[0] if len(targets) == 1 else targets, options


def _targets(frame: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    """The flag is split at commas, but one name may hold some: "Strength (MPa, 28 days)"."""
    whole = ",".join(names).replace(" ", "").casefold()
    matches = [name for name in frame.columns if "".join(str(name).split()).casefold() == whole]
    if len(names) > 1 and matches:
        return matches
    return [str(name) for name in frames.find(frame.columns, names)]


def _header(path: str) -> dict[str, Any]:
    """What a model file says of its tables, read without JAX."""
    with archive.opened(path) as opened:
        document = opened.document
        reading = {"text": document.get("labels", ()), "usual_marks": document.get("marks", {})}
        header = {"inputs": document["inputs"], "targets": document["targets"]}
        return header | {"reading": reading, "missing": document.get("missing", ())}


def _load(path: str) -> "jaxuq.Model":
    shell.keep_compiled_programs()
    return jaxuq.load(path)


def _inputs(model: "jaxuq.Model", frame: pd.DataFrame) -> pd.DataFrame | np.ndarray:
    """A model fitted to an array knows no names, and takes all columns in order."""
    if model.columns is not None:
        return frame
    return np.column_stack([frames.as_numbers(column) for _, column in frame.items()])


def _predictions(
    model: "jaxuq.Model", x: pd.DataFrame | np.ndarray, coverage: float
) -> pd.DataFrame:
    outputs = _by_output(model.predict(x))
    added: dict[str, object] = {}
    names = model.targets or [f"y{i + 1}" for i in range(len(outputs))]
    for name, p in zip(names, outputs, strict=True):
        mean, aleatoric, epistemic = p.moments()
        own = {"mean": mean, "std": (aleatoric + epistemic) ** 0.5}
        own["aleatoric_std"], own["epistemic_std"] = aleatoric**0.5, epistemic**0.5
        own["lower"], own["upper"] = p.interval(coverage)
        added |= {(f"{name}_{k}" if len(outputs) > 1 else k): v for k, v in own.items()}
    if model.can_check_shift:
        added["unfamiliar"] = model.check_shift(x).unfamiliar
    return pd.DataFrame(added)


def _by_output(prediction: "jaxuq.Predictive") -> list["jaxuq.Predictive"]:
    flat = len(prediction.shape) == 1
    return [prediction] if flat else [prediction[:, i] for i in range(prediction.shape[1])]


def _print_scores(scores: dict[str, Any], targets: Sequence[str], coverage: float) -> None:
    labels = {"rmse": "RMSE", "mae": "MAE", "bias": "bias", "nll": "NLL", "crps": "CRPS"}
    labels |= {
        "coverage": f"share inside {coverage * 100:g}% intervals",
        "missed_below": "share below them",
        "missed_above": "share above them",
        "width": "their mean width",
    }
    rows = {text: np.ravel(scores[name]) for name, text in labels.items()}
    print(pd.DataFrame(rows, index=targets).T.to_string(float_format="{:.4g}".format))


def _brief(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_brief(item)}" for name, item in value.items())
    if isinstance(value, list):
        return " / ".join(map(_brief, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
