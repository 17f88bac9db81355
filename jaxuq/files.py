"""Writing files so that a crash or a full disk leaves the old one whole."""

import contextlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]
_DESCRIPTOR = re.compile(r"/dev/(std(in|out|err)|fd/\d+)|/proc/[\w-]+/fd/\d+")


def check_writable(path: PathLike) -> None:
    """Raises an OSError now if a later `replacing(path)` could not create its file."""
    if not is_stream(path):
        _create_draft(path).unlink()


@contextlib.contextmanager
def replacing(path: PathLike, *, private: bool = False) -> Iterator[Path]:
    """Yields a draft path, which takes the place of `path` only if the block succeeds.

    A `private` file is readable by its owner alone, from the moment it exists.
    """
    if is_stream(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, Path(path).name))
            with draft.open("rb") as source, open(path, "ab") as stream:
                shutil.copyfileobj(source, stream)
        return
    target, draft = Path(path).resolve(), _create_draft(path, 0o600 if private else 0o666)
    try:
        if target.exists() and not private:
            shutil.copymode(target, draft)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def is_stream(path: PathLike) -> bool:
    """Whether this is a device, a pipe or an open descriptor, which is never to be replaced."""
    is_descriptor = _DESCRIPTOR.fullmatch(
        os.path.abspath(path)
    )  # The shell may point it at a file.
    return bool(is_descriptor) or Path(path).is_char_device() or Path(path).is_fifo()


def _create_draft(path: PathLike, mode: int = 0o666) -> Path:
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    draft = target.with_name(f".draft-{secrets.token_hex(6)}{target.suffix}")
    try:
        draft.touch(mode, exist_ok=False)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from None
    return draft
