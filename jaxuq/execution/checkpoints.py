"""Folders that let interrupted work go on, and refuse work with other settings."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from jaxuq.arrays import Array
from jaxuq.execution import devices
from jaxuq.files import replacing

SECONDS_BETWEEN_SAVES = 10.0


def claim(path: Path, settings: Mapping[str, object]) -> None:
    """Records the settings in a JSON file, or raises a ValueError if it holds different ones."""
    wanted, changed = json.loads(json.dumps(settings)), []
    if devices.is_first_process():
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            with replacing(path) as draft:
                draft.write_text(json.dumps(wanted, indent=2) + "\n")
        saved = json.loads(path.read_text())
        changed = [name for name in saved | wanted if saved.get(name) != wanted.get(name)]
    if devices.agree(bool(changed)):
        raise ValueError(
            f"{path.parent} holds work made with different settings ({', '.join(changed)}); "
            "restore them to resume, or choose another folder"
        )


def digest(arrays: Iterable[Array]) -> str:
    """A fingerprint of data, to stand among the settings."""
    fingerprint = hashlib.sha256()
    for array in arrays:
        fingerprint.update(np.ascontiguousarray(array).data)
    return fingerprint.hexdigest()


class Checkpoints:
    """The latest state of one stretch of training, written atomically by Orbax."""

    def __init__(self, folder: Path) -> None:
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._args = ocp.args
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)
        self._saved_at = time.monotonic()

    def latest(self) -> tuple[int, list[np.ndarray]] | None:
        """The last saved step and its arrays, if any."""
        step = self._manager.latest_step()
        if step is None:
            return None
        return step, self._manager.restore(step, args=self._args.StandardRestore())["arrays"]

    def is_due(self) -> bool:
        """Whether enough time has passed since the last save."""
        return devices.agree(time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES)

    def save(self, step: int, arrays: list[np.ndarray]) -> None:
        """Writes host arrays, and then removes the checkpoint before them."""
        self._manager.save(step, args=self._args.StandardSave({"arrays": arrays}))
        self._saved_at = time.monotonic()
