"""A study's output folder: its settings, finished parts, tables and plots."""

import importlib.metadata
import json
import platform
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxuq
from jaxuq.execution import checkpoints, devices
from jaxuq.files import replacing

Rows = list[dict[str, Any]]
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "distrax", "numpy", "scipy")
_WITHOUT_EFFECT = ("checkpoints", "data_dir")


class Folder:
    """Only the first process of a job writes here."""

    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        self.path, self._checkpoints = Path(path), settings["checkpoints"]
        deciding = {name: value for name, value in settings.items() if name not in _WITHOUT_EFFECT}
        checkpoints.claim(self.path / "settings.json", deciding)
        if devices.is_first_process():
            (self.path / "parts").mkdir(exist_ok=True)
            versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
            versions |= {"jaxuq": jaxuq.__version__, "python": platform.python_version()}
            versions["device"] = devices.describe()
            self._write("versions.json", json.dumps(versions, indent=2) + "\n")
            self._write("flags.txt", "".join(_as_flag(*item) for item in deciding.items()))

    def ensure(self, name: str, compute: Callable[[Any], tuple[Rows, dict[str, Any]]]) -> None:
        """Unless this part is finished, runs `compute(checkpoint_dir)` and keeps what it returns:
        rows of results, and arrays."""
        path, scratch = self._part(name), self.path / "checkpoints" / name
        if devices.agree(path.exists()):
            return
        rows, arrays = compute(scratch if self._checkpoints else None)
        if devices.is_first_process():
            with replacing(path) as draft:
                np.savez(draft, rows=json.dumps(rows), **arrays)
            shutil.rmtree(scratch, ignore_errors=True)
            print(f"finished {name}", file=sys.stderr)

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
            self._write(name, frame.to_csv(index=False, lineterminator="\n"))

    def plot(self, name: str, figure: Any) -> None:
        """Writes a PNG file."""
        with replacing(self.path / name) as draft:
            figure.savefig(draft, dpi=110)

    def say(self, text: str) -> None:
        """Prints, once for the whole job."""
        if devices.is_first_process():
            print(text, flush=True)

    def _part(self, name: str) -> Path:
        return self.path / "parts" / f"{name}.npz"

    def _write(self, name: str, text: str) -> None:
        with replacing(self.path / name) as draft:
            draft.write_text(text, encoding="utf-8")


def _as_flag(name: str, value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, tuple) else value
    return "" if value is None or name == "data" else f"--{name}={text}\n"
