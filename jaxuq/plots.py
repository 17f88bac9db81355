"""Plots of predictions. Each draws on `ax`, or on a new pyplot figure, and returns the axis.

Predictions and targets are [n]; pass one output of several as `p[:, 0]`.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import ScalarFormatter

from jaxuq import formatting, metrics
from jaxuq.distributions.base import Predictive, Values

if TYPE_CHECKING:
    import pandas as pd

    from jaxuq.comparison import Comparison
    from jaxuq.model.model import Model

_MOST_POINTS = 300
_GUIDE: dict[str, Any] = {"color": "0.6", "linestyle": "--", "linewidth": 1}


def literal(text: object) -> str:
    """Text that matplotlib shows as it is: not as mathematics, nor hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def calibration(
    prediction: Predictive, y: Values, *, label: object = None, ax: Axes | None = None
) -> Axes:
    """Observed against nominal coverage; below the diagonal is overconfident."""
    ax = _axis(ax, "nominal coverage", "observed coverage")
    if not ax.lines:
        ax.plot([0, 1], [0, 1], **_GUIDE)
    return _line(ax, *metrics.calibration_curve(prediction, y), label)


def error_curve(
    prediction: Predictive,
    y: Values,
    *,
    label: object = None,
    oracle: bool = True,
    fold: Values | None = None,
    ax: Axes | None = None,
) -> Axes:
    """MSE as the least certain rows are dropped; the dotted oracle drops the worst ones.

    With each row's `fold`, the folds' curves are averaged, as their uncertainties differ in level.
    """
    ax = _axis(ax, "share of least certain rows dropped", "MSE of the rest")
    y, dropped = _one_output(prediction, y), np.linspace(0, 0.8, 41)
    folds = np.zeros(len(y)) if fold is None else np.asarray(fold)
    masks = (folds == number for number in np.unique(folds))
    curves = [metrics.error_curve(prediction[rows], y[rows], dropped) for rows in masks]
    curve = metrics.ErrorCurve(*np.mean(curves, axis=0))
    _line(ax, curve.dropped, curve.error, label)
    if oracle:
        ax.plot(curve.dropped, curve.oracle, ":", color=ax.lines[-1].get_color())
    return ax


def intervals(
    prediction: Predictive,
    y: Values,
    *,
    coverage: float = 0.9,
    name: object = "target",
    ax: Axes | None = None,
) -> Axes:
    """Predicted against true, with intervals, for up to 300 rows; misses are red."""
    ax = _axis(ax, f"true {literal(name)}", f"predicted, with {coverage:.0%} interval")
    y = _one_output(prediction, y)
    rows = np.linspace(0, len(y) - 1, min(len(y), _MOST_POINTS)).astype(int)
    y, shown = y[rows], prediction[rows]
    lower, upper = shown.interval(coverage)
    colours = np.where((lower <= y) & (y <= upper), "C0", "C3").tolist()
    ax.plot([y.min(), y.max()], [y.min(), y.max()], **_GUIDE)
    ax.vlines(y, lower, upper, colours, alpha=0.35, linewidth=1)
    ax.scatter(y, shown.mean(), 8, colours)
    return ax


def bands(x: Values, prediction: Predictive, *, stds: float = 2.0, ax: Axes | None = None) -> Axes:
    """The mean along one input [n], with the aleatoric band and, around it, the total one.

    Both end at the lowest and highest possible values.
    """
    ax = _axis(ax, "x", "y")
    x = _one_output(prediction, np.ravel(x))
    order = np.argsort(x)
    x, p = x[order], prediction[order]
    mean, (lowest, highest) = p.mean(), p.quantile([0.0, 1.0])
    for variance, colour, label in (
        (p.variance(), "#f6c690", "with epistemic"),
        (p.aleatoric_variance(), "#9ecae1", "aleatoric"),
    ):
        reach = stds * np.sqrt(variance)
        lower, upper = np.maximum(mean - reach, lowest), np.minimum(mean + reach, highest)
        ax.fill_between(x, lower, upper, color=colour, label=label, linewidth=0)
    return _line(ax, x, mean, "mean")


def effect(curve: "pd.DataFrame", *, name: object = "target", ax: Axes | None = None) -> Axes:
    """A result of `Model.effect`, with its band."""
    ax, lower, upper = (
        _axis(ax, literal(curve.index.name), f"mean {literal(name)}"),
        curve.lower,
        curve.upper,
    )
    if curve.index.dtype.kind in "fM":
        ax.fill_between(curve.index, lower, upper, color="#9ecae1", linewidth=0)
        ax.plot(curve.index, curve["mean"])
    else:
        places = np.arange(len(curve))
        ax.vlines(places, lower, upper, "#9ecae1", linewidth=6)
        ax.plot(places, curve["mean"], "o")
        ax.set_xticks(places, [literal(str(label)[:20]) for label in curve.index])
    if curve.index.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    elif curve.index.dtype.kind != "f":
        ax.tick_params("x", labelrotation=45)
    return ax


def history(
    model: "Model", name: str = "loss", *, label: object = None, ax: Axes | None = None
) -> Axes:
    """One entry of `model.history`, by epoch."""
    if name not in model.history:
        raise ValueError(f"this model's history has {list(model.history)}, not {name!r}")
    values = model.history[name]
    ax = _axis(ax, "epoch", name.replace("_", " "))
    measured = np.flatnonzero(~np.isnan(values))
    return _line(ax, measured + 1, values[measured], label)


def ranking(comparison: "Comparison", target: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The mean CRPS of each method in a `compare` result, with its standard error."""
    ax, table = (
        _axis(ax, "CRPS (lower is better), ± one standard error", ""),
        comparison.ranking(target),
    )
    places = -np.arange(len(table))
    ax.barh(places, table["crps"], xerr=table["crps_se"], capsize=4, color="#9ecae1")
    ax.set_yticks(places, map(literal, table.index))
    return ax


class _Plain(ScalarFormatter):
    """Large ticks read 1,200,000, with no offset or exponent beside the axis."""

    def __init__(self) -> None:
        super().__init__(useOffset=False)
        self.set_powerlimits((-5, 15))

    def __call__(self, x: float, pos: int | None = None) -> str:
        return formatting.number(x, 12) if 1e4 <= abs(x) < 1e15 else super().__call__(x, pos)


def _axis(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.locator_params("x", nbins=5)  # Long numbers would overlap.
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(_Plain())
    return ax


def _line(ax: Axes, x: Values, y: Values, label: object) -> Axes:
    ax.plot(x, y, label=None if label is None else literal(label))
    if label is not None:
        ax.legend(fontsize="small")
    return ax


def _one_output(prediction: Predictive, values: Values) -> np.ndarray:
    values = np.asarray(values, float)
    if values.shape != prediction.shape or values.ndim != 1:
        raise ValueError(f"this plot takes shapes [n]; got {prediction.shape} and {values.shape}")
    return values
