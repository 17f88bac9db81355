"""Renders a template, with users' text escaped and figures embedded."""

import base64
import io
import warnings

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxuq import formatting
from jaxuq.files import PathLike, replacing


def write(template: str, path: PathLike, **values: object) -> None:
    """Writes the page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxuq.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(number=formatting.number, with_error=formatting.with_error)
    page = environment.get_template(template).render(**values)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def new_axis() -> Axes:
    """On a figure of its own, made without pyplot, which may want a screen."""
    return Figure((5.2, 3.9), layout="constrained").subplots()


def embedded(ax: Axes) -> str:
    """The axis's figure, as the address of an image."""
    image, figure = io.BytesIO(), ax.figure
    assert isinstance(figure, Figure)
    with warnings.catch_warnings():
        # Labels stay text in the image, so the browser's fonts draw any script.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(image, format="svg", metadata={"Creator": None, "Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
