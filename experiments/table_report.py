"""The table study's files: results, histories, a summary in three formats, and events."""

import io
import re
import shutil
from typing import Any

import numpy as np
import pandas as pd

from jaxuq import tables

from . import common, config
from .folder import Folder

_FORMATS = {"rmse": ".4g", "nll": ".3f", "crps": ".4g", "coverage": ".3f"}
_KEYS = ("method", *config.NETWORK_FLAGS, *config.METHOD_FLAGS, "precision")


def report(settings: dict[str, Any], split: object, folder: Folder) -> pd.DataFrame:
    """Covers every finished part in the folder, so the last job of an array reports them all."""
    names = folder.finished()
    results = folder.rows(names)
    keys = [key for key in _KEYS if key in results]
    labels = results[keys].map(_label)
    results = results[[*keys, *results.columns.drop(keys)]]
    histories = [_history(folder, name) for name in names]
    runs = labels.assign(seed=results["seed"]).to_dict("records")
    joined = pd.concat([h.assign(**run) for h, run in zip(histories, runs, strict=True)])
    scores = pd.concat([labels, results[list(_FORMATS)]], axis=1)
    numbers = scores.groupby(keys, sort=False).agg(["mean", "sem"])
    numbers.columns = pd.Index([f"{n}_se" if kind == "sem" else n for n, kind in numbers.columns])
    _write_csv(folder, "results.csv", results)
    _write_csv(folder, "histories.csv", joined[[*runs[0], *joined.columns.drop(list(runs[0]))]])
    _write_csv(folder, "summary.csv", numbers.reset_index())
    summary = common.summary(scores, keys, _FORMATS).reset_index()
    folder.write("summary.md", _markdown(summary))
    folder.write("summary.tex", summary.to_latex(index=False, escape=True).replace("±", r"$\pm$"))
    folder.say(
        f"\nOn the test rows; mean ± standard error over seeds.\n{summary.to_string(index=False)}"
    )
    if settings["tensorboard"]:
        for name, history, (_, row) in zip(names, histories, results.iterrows(), strict=True):
            _write_events(folder, name, history, row)
    return results


def _label(value: object) -> str:
    return "" if pd.isna(value) else f"{value:g}" if isinstance(value, float) else str(value)


def _history(folder: Folder, name: str) -> pd.DataFrame:
    curves = pd.DataFrame({key: a for key, a in folder.arrays(name).items() if key != "rows"})
    curves.insert(0, "epoch", np.arange(1, len(curves) + 1))
    return curves


def _write_csv(folder: Folder, name: str, frame: pd.DataFrame) -> None:
    tables.write_csv(frame.reset_index(drop=True), text := io.StringIO())
    folder.write(name, text.getvalue())


def _markdown(table: pd.DataFrame) -> str:
    def line(cells: Any) -> str:
        return "| " + " | ".join(re.sub(r"([\\|_*<`\[])", r"\\\1", cell) for cell in cells) + " |\n"

    return (
        line(table.columns) + line(["---"] * table.shape[1]) + "".join(map(line, table.to_numpy()))
    )


def _write_events(folder: Folder, name: str, history: pd.DataFrame, row: pd.Series) -> None:
    from tensorboardX import SummaryWriter

    path = folder.path / "tensorboard" / name
    shutil.rmtree(path, ignore_errors=True)
    with SummaryWriter(str(path)) as writer:
        for key, curve in history.set_index("epoch").items():
            for epoch, value in curve.dropna().items():
                writer.add_scalar(key, value, epoch)
        for key in _FORMATS:
            writer.add_scalar(f"test/{key}", row[key], len(history))
