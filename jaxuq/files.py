"""Writing files so that a crash or a full disk leaves the old one whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raises an OSError now if a later `replacing(path)` could not create its file."""
    if not _is_stream(path):
        _create_draft(path).unlink()


@contextlib.contextmanager
def replacing(path: PathLike, *, private: bool = False) -> Iterator[Path]:
    """Yields a draft path, which takes the place of `path` only if the block succeeds.

    A `private` file is readable by its owner alone, from the moment it exists.
    """
    if _is_stream(path):
        yield Path(path)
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


def _is_stream(path: PathLike) -> bool:
    """Devices and pipes, such as /dev/null, must be written to and never renamed over."""
    return Path(path).is_char_device() or Path(path).is_fifo()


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
