"""What the commands share: a model's file, its inputs, and a CSV to write."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

import jaxuq
from jaxuq.cli import shell
from jaxuq.data import frames
from jaxuq.files import PathLike, is_stream, replacing
from jaxuq.storage import archive
from jaxuq.tables import sources


@contextlib.contextmanager
def csv_file(path: PathLike | None) -> Iterator[TextIO]:
    """Standard output, or a file that takes its place only once it is whole."""
    if path is None:
        getattr(sys.stdout, "reconfigure", dict)(encoding="utf-8", newline="")
        yield sys.stdout
        return
    _, opener = sources.COMPRESSIONS.get(Path(path).suffix.lower(), (None, open))
    with contextlib.ExitStack() as stack:
        target = path if is_stream(path) else stack.enter_context(replacing(path))
        yield stack.enter_context(opener(target, "at", encoding="utf-8", newline=""))


def header(path: str) -> dict[str, Any]:
    """What a model file says of its tables, read without JAX."""
    with archive.opened(path) as opened:
        document = opened.document
        reading = {"text": document.get("labels", ()), "usual_marks": document.get("marks", {})}
        header = {"inputs": document["inputs"], "targets": document["targets"]}
        return header | {"reading": reading, "missing": document.get("missing", ())}


def load(path: str) -> "jaxuq.Model":
    """The model, with the compilation cache on."""
    shell.keep_compiled_programs()
    return jaxuq.load(path)


def inputs(model: "jaxuq.Model", frame: pd.DataFrame) -> pd.DataFrame | np.ndarray:
    """A model fitted to an array knows no names, and takes all columns in order."""
    if model.columns is not None:
        return frame
    return np.column_stack([frames.as_numbers(column) for _, column in frame.items()])


def by_output(prediction: "jaxuq.Predictive") -> list["jaxuq.Predictive"]:
    """A prediction [n] for each output."""
    flat = len(prediction.shape) == 1
    return [prediction] if flat else [prediction[:, i] for i in range(prediction.shape[1])]
