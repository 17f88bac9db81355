"""Plots of predictions. Each draws on `ax`, or on a new pyplot figure, and returns the axis.

Predictions and targets are [n]; pass one output of several as `p[:, 0]`.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from jaxuq import metrics
from jaxuq.distributions.base import Predictive, Values

if TYPE_CHECKING:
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
    ax: Axes | None = None,
) -> Axes:
    """MSE as the least certain rows are dropped; the dotted oracle drops the worst ones."""
    ax = _axis(ax, "share of least certain rows dropped", "MSE of the rest")
    curve = metrics.error_curve(prediction, y, np.linspace(0, 0.8, 41))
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


def _axis(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=xlabel, ylabel=ylabel)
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
