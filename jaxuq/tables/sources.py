"""From a path, standard input or a compressed file to a plain file that can be read twice."""

import bz2
import contextlib
import gzip
import lzma
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from jaxuq.files import PathLike, is_stream

STANDARD_INPUT = "-"
COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    ".gz": (b"\x1f\x8b", gzip.open),
    ".bz2": (b"BZh", bz2.open),
    ".xz": (b"\xfd7zXZ", lzma.open),
}
_CHUNK_BYTES = 1 << 20
_ALWAYS_UNPACKED, _MOST_EXPANSION = 1 << 28, 300  # Past both, it is no table that someone saved.


@contextlib.contextmanager
def plain_file(path: PathLike) -> Iterator[Path]:
    """Yields the path itself, or a temporary file with its unpacked content."""
    with contextlib.ExitStack() as stack:

        def spooled(source: IO[bytes], limit: float = float("inf")) -> Path:
            file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="jaxuq-"))
            while chunk := source.read(_CHUNK_BYTES):
                file.write(chunk)
                if file.tell() > limit:
                    raise ValueError(f"{path} expands over {_MOST_EXPANSION}-fold; unpack it")
            file.flush()
            return Path(file.name)

        plain = Path(path)
        if str(path) == STANDARD_INPUT:
            plain = spooled(sys.stdin.buffer)
        elif is_stream(path):
            plain = spooled(stack.enter_context(plain.open("rb")))
        limit = max(_ALWAYS_UNPACKED, _MOST_EXPANSION * plain.stat().st_size)
        try:
            if packed := _packed_content(plain, str(path), stack):
                plain = spooled(packed, limit)
        except (
            EOFError,
            zlib.error,
            lzma.LZMAError,
            gzip.BadGzipFile,
            zipfile.BadZipFile,
        ) as error:
            raise ValueError(f"{path} is a damaged or truncated archive ({error})") from None
        yield plain


def _packed_content(plain: Path, name: str, stack: contextlib.ExitStack) -> IO[bytes] | None:
    with plain.open("rb") as file:
        start = file.read(8)
    for magic, opener in COMPRESSIONS.values():
        if start.startswith(magic):
            return stack.enter_context(opener(plain))
    if not (start.startswith(b"PK") and zipfile.is_zipfile(plain)):
        return None
    archive = stack.enter_context(zipfile.ZipFile(plain))
    entries = [e for e in archive.namelist() if not e.endswith("/") and "__MACOSX" not in e]
    if "model.json" in entries:
        raise ValueError(f"{name} is a jaxuq model, not a table; the model comes first")
    if {"[Content_Types].xml", "mimetype"} & set(entries):  # A workbook.
        return None
    if len(entries) != 1:
        raise ValueError(f"{name} holds {len(entries)} files; unpack the table")
    return stack.enter_context(archive.open(entries[0]))
