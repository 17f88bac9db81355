"""The model file: a zip of one JSON document and NumPy arrays. It needs no JAX to check."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import jaxuq

FORMAT_VERSION = 1
_DOCUMENT = "model.json"


def write(file: Any, document: Any, arrays: list[np.ndarray]) -> None:
    """Writes the document, with the format's name and version, and the numbered arrays."""
    header = {"format": "jaxuq", "version": FORMAT_VERSION, "written_by": jaxuq.__version__}
    with zipfile.ZipFile(file, "w") as archive:
        # A ZipInfo carries a fixed date, so that equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(header | document))
        for number, array in enumerate(arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


@contextlib.contextmanager
def opened(file: Any) -> Iterator[tuple[dict[str, Any], Callable[[int], np.ndarray]]]:
    """Yields the document and a reader of arrays; any damage becomes one clear ValueError."""
    with contextlib.ExitStack() as stack:
        handle = file if hasattr(file, "read") else stack.enter_context(open(file, "rb"))
        try:
            archive = stack.enter_context(zipfile.ZipFile(handle))
            document = json.loads(archive.read(_DOCUMENT))
            if document["format"] != "jaxuq":
                raise KeyError("format")
            if document["version"] > FORMAT_VERSION:
                raise _Newer(
                    f"{file} has format version {document['version']}, from a newer jaxuq; this "
                    f"one reads up to version {FORMAT_VERSION}, so upgrade it"
                )
            yield document, lambda n: np.load(archive.open(f"arrays/{n}.npy"), allow_pickle=False)
        except _Newer:
            raise
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
            *(LookupError, TypeError, ValueError, AttributeError),
        ) as error:
            raise ValueError(
                f"{file} is not a jaxuq model, or is truncated or damaged ({error})"
            ) from error


class _Newer(ValueError):
    pass
