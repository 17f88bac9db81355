"""What the commands say about a model and its scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import jaxuq
from jaxuq import formatting

_LISTED = 30
_SHARES = ("coverage", "missed_below", "missed_above", "concordance", "censored")


def describe(model: "jaxuq.Model", inferred: bool, verbose: bool) -> None:
    """Its inputs and possible targets, and with `verbose` what the method chose."""
    for kind in ("number", "flag", "date", "category"):
        if names := [column.name for column in model.columns or () if column.kind == kind]:
            more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
            print(f"Inputs read as {kind}: {', '.join(names[:_LISTED])}{more}")
    for name, support in zip(model.targets, model.support, strict=True):
        print(f"Possible values of {name}: {support}{' (inferred)' if inferred else ''}")
    for name, value in model.details.items():
        if verbose and not name.endswith("_scores"):
            print(f"{name.replace('_', ' ').capitalize()}: {_brief(value)}")


def scores(
    values: dict[str, Any],
    errors: Sequence[dict[str, float]],
    targets: Sequence[str],
    coverage: float,
) -> None:
    """A column for each target; `errors` holds each one's standard errors, where it has them."""
    labels = {
        "mae": "average miss (MAE)",
        "rmse": "RMSE",
        "bias": "bias",
        "crps": "CRPS",
        "nll": "NLL",
    }
    labels |= {
        "concordance": "pairs in the right order",
        "coverage": f"share inside {coverage * 100:g}% intervals",
        "missed_below": "share below them",
        "missed_above": "share above them",
        "width": "their mean width",
        "censored": "share censored",
    }
    rows = {
        text: [
            formatting.with_error(value, own.get(name, 0), percent=name in _SHARES)
            for value, own in zip(np.ravel(values[name]), errors, strict=True)
        ]
        for name, text in labels.items()
        if name in values
    }
    print(pd.DataFrame(rows, index=targets).T.to_string())


def standard_errors(
    prediction: "jaxuq.Predictive", y: np.ndarray, weight: np.ndarray, coverage: float
) -> list[dict[str, float]]:
    """For each output of a prediction [n, outputs]."""
    from jaxuq.diagnostics import Errors

    each = []
    for output, known in enumerate(~np.isnan(y.T)):
        errors = Errors.of(prediction[known, output], y[known, output], weight[known], coverage)
        each.append(
            {name: se for name, (_, se) in errors.estimates().items()} if known.any() else {}
        )
    return each


def _brief(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_brief(item)}" for name, item in value.items())
    if isinstance(value, list):
        return " / ".join(map(_brief, value))
    return formatting.number(value) if isinstance(value, float) else str(value)
