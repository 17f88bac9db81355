"""A comparison as one self-contained HTML page, and in plain words."""

import numpy as np

from jaxuq import plots
from jaxuq.comparison import BASELINE, Comparison
from jaxuq.files import PathLike
from jaxuq.formatting import number
from jaxuq.report import pages


def recommendation(comparison: Comparison, target: str | None = None) -> str:
    """Which method to use for a target, and how far to trust it."""
    table = comparison.ranking(target)
    name, best = table.index[0], table.iloc[0]
    sentences = [f"Use {name}."]
    if name == BASELINE:
        sentences.append("Nothing beat the linear baseline.")
    else:
        gain = 1 - best["crps"] / max(table.loc[BASELINE, "crps"], 1e-300)
        sentences.append(f"Its CRPS, the overall error, is {gain:.0%} below the linear baseline's.")
    rest = table.iloc[1:]
    if tied := list(rest.index[rest["crps"] - best["crps"] <= 2 * rest["gap_se"]]):
        sentences.append(f"The folds cannot tell it apart from {' or '.join(tied)}.")
    sentences.append(
        f"Its predictions miss by {number(best['mae'], 3)} on average, and its 90% intervals, "
        f"{number(best['width'], 3)} wide on average, held {best['coverage']:.0%} of unseen values."
    )
    if best["coverage"] < 0.9 - max(0.03, 2 * (0.09 / len(comparison.y)) ** 0.5):
        sentences.append("That is too few: conformalize it on fresh rows before relying on them.")
    return " ".join(sentences)


def write(comparison: Comparison, path: PathLike, *, title: str = "comparison") -> None:
    """Writes the page: for each target a recommendation, a ranking and the plots."""
    pages.write(
        "comparison.html",
        path,
        title=title,
        rows=len(comparison.y),
        folds=comparison.results["fold"].nunique(),
        notes=comparison.notes,
        sections=[_section(comparison, output) for output in range(len(comparison.targets))],
    )


def _section(comparison: Comparison, output: int) -> dict[str, object]:
    known = np.flatnonzero(~np.isnan(comparison.y[:, output]))
    target, y = comparison.targets[output], comparison.y[known, output]
    table = comparison.ranking(target)
    axes = {
        name: pages.new_axis() for name in ("ranking", "calibration", "error_curve", "intervals")
    }
    plots.ranking(comparison, target, ax=axes["ranking"])
    for name in table.index:
        prediction = comparison.predictions[name][known, output]
        plots.calibration(prediction, y, label=name, ax=axes["calibration"])
        plots.error_curve(
            prediction,
            y,
            label=name,
            oracle=False,
            fold=comparison.fold[known],
            ax=axes["error_curve"],
        )
    # A far worse method would flatten the others' curves.
    if table["rmse"].max() > 3 * table["rmse"].min() > 0:
        axes["error_curve"].set_yscale("log")
    best = comparison.predictions[table.index[0]][known, output]
    plots.intervals(best, y, name=target[:50], ax=axes["intervals"])
    return {
        "target": target,
        "advice": recommendation(comparison, target),
        "table": table.reset_index().to_dict("records"),
        "images": {name: pages.embedded(ax) for name, ax in axes.items()},
    }
