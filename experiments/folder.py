"""A study's output folder: its settings, finished parts, tables and plots."""

import importlib.metadata
import json
import platform
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from absl import logging

import jaxuq
from jaxuq.execution import checkpoints, devices
from jaxuq.files import replacing

from .config import as_text

T = TypeVar("T")
Part = tuple[list[dict[str, Any]], dict[str, Any]]  # Rows of results, and arrays.
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "distrax", "numpy", "scipy")
_WITHOUT_EFFECT = ("checkpoints", "data_dir", "save_models", "tensorboard")
# These choose which parts run and change none of them, so a folder can grow.
_CHOOSING = ("seeds", "first_seed", "methods", "datasets", "splits", "sweep")


class Folder:
    """Only the first process of a job writes here."""

    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        self.path, self._checkpoints = Path(path), settings["checkpoints"]
        deciding = {name: value for name, value in settings.items() if name not in _WITHOUT_EFFECT}
        fixed = {name: value for name, value in deciding.items() if name not in _CHOOSING}
        checkpoints.claim(self.path / "settings.json", fixed)
        if devices.is_first_process():
            (self.path / "parts").mkdir(exist_ok=True)
            versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
            versions |= {"jaxuq": jaxuq.__version__, "python": platform.python_version()}
            versions["device"] = devices.describe()
            self.write("versions.json", json.dumps(versions, indent=2) + "\n")
            self.write("flags.txt", "".join(_as_flag(*item) for item in deciding.items()))

    def ensure(self, name: str, compute: Callable[[Any], Part]) -> None:
        """Unless this part is finished, runs `compute(checkpoint_dir)` and keeps what it returns:
        rows of results, and arrays."""
        self.ensure_all({name: None}, lambda _, checkpoint_dir: [compute(checkpoint_dir)])

    def ensure_all(
        self, parts: Mapping[str, T], compute: Callable[[list[T], Any], Sequence[Part]]
    ) -> None:
        """The same for parts that are computed together; `compute` gets the unfinished ones."""
        missing = [name for name in parts if not devices.agree(self._part(name).exists())]
        if not missing:
            return
        scratch = self.path / "checkpoints" / f"{missing[0]}-{zlib.crc32(str(missing).encode()):x}"
        results = compute([parts[name] for name in missing], scratch if self._checkpoints else None)
        if devices.is_first_process():
            for name, (rows, arrays) in zip(missing, results, strict=True):
                with replacing(self._part(name)) as draft:
                    np.savez(draft, rows=json.dumps(rows), **arrays)
                print(f"finished {name}", file=sys.stderr)
                self._log(f"finished {name}")
            shutil.rmtree(scratch, ignore_errors=True)

    def finished(self) -> list[str]:
        """The names of all finished parts, those of other jobs included."""
        return sorted(path.stem for path in (self.path / "parts").glob("[!.]*.npz"))

    def rows(self, names: Iterable[str]) -> pd.DataFrame:
        """The rows of those of these parts that are finished."""
        done = [name for name in names if self._part(name).exists()]
        return pd.DataFrame(
            [row for name in done for row in json.loads(str(self.arrays(name)["rows"]))]
        )

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        """A finished part's arrays."""
        with np.load(self._part(name)) as file:
            return dict(file)

    def table(self, name: str, frame: pd.DataFrame) -> None:
        """Writes a CSV file."""
        if devices.is_first_process():
            self.write(name, frame.to_csv(index=False, lineterminator="\n"))

    def plot(self, name: str, figure: Any) -> None:
        """Writes a PNG file."""
        with replacing(self.path / name) as draft:
            figure.savefig(draft, dpi=110)

    def say(self, text: str) -> None:
        """Prints and logs, once for the whole job."""
        if devices.is_first_process():
            print(text, flush=True)
            self._log(text)

    def _part(self, name: str) -> Path:
        return self.path / "parts" / f"{name}.npz"

    def _log(self, text: str) -> None:
        logging.info("%s", text)
        with open(self.path / "log.txt", "a", encoding="utf-8") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text.strip()}\n")

    def write(self, name: str, text: str) -> None:
        """Writes a text file."""
        with replacing(self.path / name) as draft:
            draft.write_text(text, encoding="utf-8")


def _as_flag(name: str, value: Any) -> str:
    if name == "sweep":
        return "".join(f"--sweep={text}\n" for text in value)
    return "" if value is None or name == "digest" else f"--{name}={as_text(value)}\n"
