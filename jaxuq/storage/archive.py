"""The container: a zip of one JSON document and NumPy arrays. It needs no JAX to check."""

import contextlib
import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

import numpy as np

from jaxuq.files import PathLike
from jaxuq.version import VERSION

FORMAT_VERSION = 2
Json: TypeAlias = Any
File: TypeAlias = PathLike | IO[bytes]
_DOCUMENT, _CHECKSUM = "model.json", "sha256"
_TABLE_NAME = re.compile(r"(?i)\.(csv|tsv|txt|xlsx?|parquet|jsonl|dta|arff|gz)$")
_SIGNS_OF_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError),
    *(LookupError, TypeError, ValueError, AttributeError, AssertionError, SyntaxError),
)


class CannotOpenError(ValueError):
    """The file is whole, but needs a newer jaxuq or code that was not given."""


def write(file: File, document: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:
    """Writes the document under the format's name and version, the arrays, and their checksum."""
    header = {"format": "jaxuq", "version": FORMAT_VERSION, "written_by": VERSION}
    checksum = hashlib.sha256()
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, content: bytes) -> None:
            checksum.update(name.encode() + hashlib.sha256(content).digest())
            # A ZipInfo carries a fixed date, so that equal models give equal files.
            archive.writestr(zipfile.ZipInfo(name), content)

        add(_DOCUMENT, json.dumps(header | document).encode())
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            add(f"arrays/{name}.npy", buffer.getvalue())
        add(_CHECKSUM, checksum.hexdigest().encode())


class Archive:
    """An open file. Each array can be taken once, so memory is bounded by the file's size."""

    def __init__(self, entries: zipfile.ZipFile, size: int) -> None:
        if sum(entry.file_size for entry in entries.infolist()) > size:
            raise ValueError("its entries are compressed, or overlap")
        self._entries, self._taken = entries, set[str]()
        self.document: dict[str, Json] = json.loads(entries.read(_DOCUMENT))
        if self.document["format"] != "jaxuq":
            raise ValueError("it has another format")

    def array(self, name: str) -> np.ndarray:
        """The array of this name."""
        if name in self._taken:
            raise ValueError(f"the array {name} is named twice")
        self._taken.add(name)
        # Read whole, since the zip's own check runs only at the end of an entry.
        content = io.BytesIO(self._entries.read(f"arrays/{name}.npy"))
        return np.load(content, allow_pickle=False)

    def verify(self) -> None:
        """Raises a ValueError if any entry was changed after writing."""
        checksum = hashlib.sha256()
        for name in self._entries.namelist():
            if name != _CHECKSUM:
                checksum.update(name.encode() + hashlib.sha256(self._entries.read(name)).digest())
        if checksum.hexdigest().encode() != self._entries.read(_CHECKSUM):
            raise ValueError("its checksum differs")


@contextlib.contextmanager
def opened(file: File) -> Iterator[Archive]:
    """Yields the archive; any sign of damage within the block becomes one clear ValueError."""
    with contextlib.ExitStack() as stack:
        handle: Any = file if hasattr(file, "read") else stack.enter_context(open(file, "rb"))
        try:
            size = handle.seek(0, io.SEEK_END)
            archive = Archive(stack.enter_context(zipfile.ZipFile(handle)), size)
            if (version := archive.document["version"]) > FORMAT_VERSION:
                raise CannotOpenError(
                    f"{file} has format version {version}, from a newer jaxuq; this one reads up "
                    f"to version {FORMAT_VERSION}, so upgrade it"
                )
            yield archive
        except CannotOpenError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            hint = (
                "; the model comes first, then the table" if _TABLE_NAME.search(str(file)) else ""
            )
            raise ValueError(
                f"{file} is not a jaxuq model, or is truncated or damaged ({error}){hint}"
            ) from error
