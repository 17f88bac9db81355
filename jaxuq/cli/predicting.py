"""`jaxuq predict`, which streams a table through a model."""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

import jaxuq
from jaxuq import formatting, tables
from jaxuq.cli import configs, model_io
from jaxuq.data import frames
from jaxuq.execution import progress


def predict(config: configs.Predict) -> None:
    """Streams the table through the model."""
    header = model_io.header(config.model)
    options = config.reading() | header["reading"]
    with contextlib.closing(tables.blocks(config.table, **options)) as blocks:
        _predict_blocks(config, header, blocks)


def _predict_blocks(
    config: configs.Predict, header: dict[str, Any], blocks: Iterator[tables.Block]
) -> None:
    first = next(blocks)
    frames.find(first.typed.columns, header["inputs"] or ())
    model, rows, flagged, summed = model_io.load(config.model), 0, 0, []
    stream = model.adaptive(config.coverage) if config.adaptive else None
    targets = frames.find(first.typed.columns, model.targets) if stream else []
    if stream and not targets:
        raise ValueError("--adaptive needs a model whose target has a name")
    with model_io.csv_file(config.out) as file, progress.bar("predict", None, unit="row") as bar:
        for block in itertools.chain([first], blocks):
            prediction = model.predict(x := model_io.inputs(model, block.typed))
            if stream:
                y = np.column_stack([frames.as_numbers(block.typed[name]) for name in targets])
                *interval, stream = stream.run(prediction, y.reshape(prediction.shape))
            else:
                interval = list(map(np.asarray, prediction.interval(config.coverage)))
            added = _predictions(model, x, prediction, interval, config)
            summed += [x] if config.total else []
            rows += len(added)
            flagged += int(np.sum(added.get("unfamiliar", 0)))
            taken = {str(name).casefold() for name in block.written.columns}
            while taken & set(added.columns.str.casefold()):
                added = added.add_prefix("predicted_")
            joined = pd.concat([block.written, added.set_axis(block.written.index)], axis=1)
            tables.write_csv(joined, file, header=block is first)
            bar.update(len(added))
    if summed:
        join = np.concatenate if model.columns is None else pd.concat
        _print_total(model, join(summed), config.coverage)
    if flagged:
        print(f"note: {flagged:,} of {rows:,} rows are unfamiliar to the model", file=sys.stderr)


def _predictions(
    model: "jaxuq.Model",
    x: pd.DataFrame | np.ndarray,
    prediction: "jaxuq.Predictive",
    interval: Sequence[Any],
    config: configs.Predict,
) -> pd.DataFrame:
    outputs = model_io.by_output(prediction)
    lower, upper = (np.reshape(end, (len(prediction), len(outputs))).T for end in interval)
    added: dict[str, object] = {}
    for number, (name, p) in enumerate(zip(_names(model), outputs, strict=True)):
        mean, aleatoric, epistemic = p.moments()
        own = {"mean": mean, "std": (aleatoric + epistemic) ** 0.5}
        own["aleatoric_std"], own["epistemic_std"] = aleatoric**0.5, epistemic**0.5
        own["lower"], own["upper"] = lower[number], upper[number]
        own |= {f"q{level}": p.quantile(float(level)) for level in config.quantiles}
        own |= {f"p_above_{value}": p.sf(float(value)) for value in config.above}
        added |= {(f"{name}_{k}" if len(outputs) > 1 else k): v for k, v in own.items()}
    if model.can_check_shift:
        added["unfamiliar"] = model.check_shift(x).unfamiliar
    return pd.DataFrame(added)


def _names(model: "jaxuq.Model") -> Sequence[str]:
    return model.targets or [f"y{i + 1}" for i in range(model.outputs)]


def _print_total(model: "jaxuq.Model", x: pd.DataFrame | np.ndarray, coverage: float) -> None:
    total = model.total(x)
    figures = zip(
        _names(model), *map(np.ravel, (total.mean(), *total.interval(coverage))), strict=True
    )
    for name, *values in figures:
        mean, lower, upper = map(formatting.number, values)
        interval = f"{coverage * 100:g}% interval {lower} to {upper}"
        print(f"Total of {name} over {len(x):,} rows: {mean} ({interval})", file=sys.stderr)
