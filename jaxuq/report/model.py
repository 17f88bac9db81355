"""A fitted model as one page: what it predicts, how well, from what, and where it fails."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxuq import plots
from jaxuq.arrays import evenly_spaced
from jaxuq.data import frames
from jaxuq.data import rows as checking
from jaxuq.data.rows import Inputs
from jaxuq.diagnostics import Errors
from jaxuq.distributions import Predictive
from jaxuq.files import PathLike
from jaxuq.model.model import Model
from jaxuq.report import pages

_LEVEL, _MOST_ROWS = 0.9, 20_000
_EFFECTS, _GROUPINGS, _LISTED_INPUTS = 4, 3, 15


class _Evidence(NamedTuple):
    """Predictions and targets [n, outputs] that the model had not seen, and their rows if known."""

    prediction: Predictive
    y: np.ndarray
    weight: np.ndarray
    positions: np.ndarray
    frame: pd.DataFrame | None
    source: str


def write_model(
    model: Model,
    path: PathLike,
    table: Inputs = None,
    *,
    by: str | None = None,
    title: str = "model",
) -> None:
    """Writes the page, with no further training.

    Args:
      model: fitted to a table.
      path: the HTML file.
      table: new rows or the training rows, as a frame. It adds what matters, and where it holds
        the targets, the scores by group and by date.
      by: a column to group by; by default, the labels that matter most.
      title: the heading.
    """
    frame = None if table is None else checking.as_table(table)
    if frame is not None and not (checking.is_frame(frame) and model.columns):
        raise ValueError("a report takes a table only as a frame, for a model fitted to one")
    if by is not None:
        if frame is None:
            raise ValueError(f"grouping by {by!r} needs a table")
        by = str(frames.find(frame.columns, [by])[0])
    evidence = _evidence(model, frame)
    names = model.targets or tuple(f"output {n + 1}" for n in range(model.outputs))
    sections = [
        {"target": name, "support": str(model.support[output])}
        | _section(model, output, name, frame, evidence, by)
        for output, name in enumerate(names)
    ]
    inputs = [column.name for column in model.columns or ()]
    source = evidence.source if evidence else None
    pages.write(
        "model.html",
        path,
        title=title,
        model=model,
        inputs=inputs,
        sections=sections,
        source=source,
    )


def _evidence(model: Model, frame: pd.DataFrame | None) -> _Evidence | None:
    kept, source = model.cross_fit, "training rows, each predicted by a fit that had not seen it"
    held = (
        _Evidence(kept.prediction, kept.y, kept.weight, kept.rows, None, source) if kept else None
    )
    if frame is None or model.summary.is_censored or not _has_targets(model, frame):
        return held
    rows = checking.labelled(frame, list(model.targets), None, None, [])
    y = checking.matching_targets(rows, model.targets, model.outputs)
    fingerprints = model.summary.fingerprints
    if fingerprints is None or not fingerprints.seen_share(model.encode(rows.x), y):
        some = evenly_spaced(len(y), _MOST_ROWS)
        chosen = frame.iloc[rows.positions[some]]
        prediction = model.predict(chosen)
        prediction = prediction[:, None] if prediction.ndim == 1 else prediction
        source = "rows of the table" + (
            "" if fingerprints else ", which flatter it if it trained on them"
        )
        return _Evidence(
            prediction, y[some], np.ones(len(some)), rows.positions[some], chosen, source
        )
    # The model's own predictions of its training rows would flatter it.
    if held:
        places = np.minimum(np.searchsorted(rows.positions, held.positions), len(y) - 1)
        if np.all((y[places] == held.y) | np.isnan(held.y)):
            return held._replace(frame=frame.iloc[held.positions])
    return held


def _has_targets(model: Model, frame: pd.DataFrame) -> bool:
    try:
        return bool(frames.find(frame.columns, model.targets))
    except ValueError:
        return False


def _section(
    model: Model,
    output: int,
    name: str,
    frame: pd.DataFrame | None,
    evidence: _Evidence | None,
    by: str | None,
) -> dict[str, object]:
    section: dict[str, object] = {
        "scores": None,
        "slices": {},
        "figures": [],
        "importance": [],
        "effects": [],
    }
    ranked: list[str] = []
    if frame is not None:
        importance = model.importance(frame, output=output)
        ranked = list(importance.index)
        effects = (model.effect(frame, each, output=output) for each in ranked[:_EFFECTS])
        section["importance"] = importance.head(_LISTED_INPUTS).reset_index().to_dict("records")
        section["effects"] = [
            (
                each.index.name,
                pages.embedded(plots.effect(each, name=name[:50], ax=pages.new_axis())),
            )
            for each in effects
        ]
    if evidence is None or not len(known := np.flatnonzero(~np.isnan(evidence.y[:, output]))):
        return section
    prediction, y = evidence.prediction[known, output], evidence.y[known, output]
    errors = Errors.of(prediction, y, evidence.weight[known], _LEVEL)
    slices = {"size of prediction": errors.by_size()}
    if evidence.frame is not None:
        slices |= _by_column(model, errors, evidence.frame.iloc[known], ranked, by)
    if not any(title.startswith("date") for title in slices):
        slices["place in the table"] = errors.over_time(pd.Series(evidence.positions[known] + 1))
    figures = (
        plots.intervals(prediction, y, name=name[:50], ax=pages.new_axis()),
        plots.calibration(prediction, y, ax=pages.new_axis()),
    )
    return section | {
        "scores": errors.estimates(),
        "rows": len(y),
        "baseline": float(np.average(np.abs(y - np.median(y)), weights=errors.weight)),
        "slices": {title: table.to_dict("records") for title, table in slices.items()},
        "figures": [pages.embedded(ax) for ax in figures],
    }


def _by_column(
    model: Model, errors: Errors, frame: pd.DataFrame, ranked: list[str], by: str | None
) -> dict[str, pd.DataFrame]:
    columns = {column.name: column for column in model.columns or ()}
    labels = [name for name in ranked if columns[name].kind in ("category", "flag")]
    slices = {
        f"group: {name}": errors.by_group(frame[frames.find(frame.columns, [name])[0]])
        for name in ([by] if by else labels[:_GROUPINGS])
    }
    for name in [n for n in ranked if columns[n].kind == "date" and not columns[n].clock][:1]:
        days = frames.encode((columns[name],), frame, [])[0][:, 0]
        slices[f"date: {name}"] = errors.over_time(pd.Series(pd.to_datetime(days, unit="D")))
    return slices
