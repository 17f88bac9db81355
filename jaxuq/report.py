"""A comparison as one self-contained HTML page, and in plain words."""

import base64
import importlib.resources
import io
import warnings

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from jaxuq import plots
from jaxuq.comparison import BASELINE, Comparison
from jaxuq.files import PathLike, replacing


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
        f"Its predictions miss by {best['mae']:.3g} on average, and its 90% intervals, "
        f"{best['width']:.3g} wide on average, held {best['coverage']:.0%} of unseen values."
    )
    if best["coverage"] < 0.9 - max(0.03, 2 * (0.09 / len(comparison.y)) ** 0.5):
        sentences.append("That is too few: conformalize it on fresh rows before relying on them.")
    return " ".join(sentences)


def write(comparison: Comparison, path: PathLike, *, title: str = "comparison") -> None:
    """Writes the page: for each target a recommendation, a ranking and the plots."""
    source = importlib.resources.files("jaxuq").joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=title,
        rows=len(comparison.y),
        folds=comparison.results["fold"].nunique(),
        notes=comparison.notes,
        sections=[_section(comparison, output) for output in range(len(comparison.targets))],
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _section(comparison: Comparison, output: int) -> dict[str, object]:
    known = np.flatnonzero(~np.isnan(comparison.y[:, output]))
    target, y = comparison.targets[output], comparison.y[known, output]
    table = comparison.ranking(target)
    figures = {
        name: Figure((5.2, 3.9), layout="constrained")
        for name in ("ranking", "calibration", "error_curve", "intervals")
    }
    axes = {name: figure.subplots() for name, figure in figures.items()}
    plots.ranking(comparison, target, ax=axes["ranking"])
    for name in table.index:
        prediction = comparison.predictions[name][known, output]
        plots.calibration(prediction, y, label=name, ax=axes["calibration"])
        plots.error_curve(prediction, y, label=name, oracle=False, ax=axes["error_curve"])
    # A far worse method would flatten the others' curves.
    if table["rmse"].max() > 3 * table["rmse"].min() > 0:
        axes["error_curve"].set_yscale("log")
    best = comparison.predictions[table.index[0]][known, output]
    plots.intervals(best, y, name=target[:50], ax=axes["intervals"])
    return {
        "target": target,
        "advice": recommendation(comparison, target),
        "table": table.reset_index().to_dict("records"),
        "images": {name: _embedded(figures[name]) for name in figures},
    }


def _embedded(figure: Figure) -> str:
    image = io.BytesIO()
    with warnings.catch_warnings():
        # Labels stay text in the image, so the browser's fonts draw any script.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(image, format="svg", metadata={"Creator": None, "Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
