"""One value that says where and how a fit runs."""

import dataclasses
import re
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import jax
from tqdm import tqdm

from jaxuq.errors import check_count
from jaxuq.execution import devices, progress
from jaxuq.execution.contexts import Contexts
from jaxuq.files import PathLike

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runtime:
    """Devices, threads, progress and checkpoints. None of it changes what a method learns.

    Attributes:
      devices: those that train networks; None is `jax.default_device`, or all that JAX finds.
      threads: how many pieces of work may run at once; None suits the processor.
      progress: whether to show a bar; None does in a terminal or a notebook.
      checkpoint_dir: a folder in which training keeps its progress, and from which it resumes.
    """

    devices: Sequence[jax.Device] | None = None  # type: ignore[name-defined]
    threads: int | None = None
    progress: bool | None = None
    checkpoint_dir: PathLike | None = None
    # Only the main thread hears Ctrl-C; this tells the others.
    _stopped: threading.Event | None = dataclasses.field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.threads is not None:
            check_count("threads", self.threads)
        if self.devices is not None:
            check_count("the number of devices", len(self.devices))

    @property
    def workers(self) -> int:
        """The cores to keep busy."""
        return self.threads or devices.cores()

    @property
    def uses_threads(self) -> bool:
        """Programs that span devices must start in the same order on each, so they use none."""
        return len(self.devices or jax.devices()) == 1

    @property
    def folder(self) -> Path | None:
        """`checkpoint_dir` as a path."""
        return None if self.checkpoint_dir is None else Path(self.checkpoint_dir)

    def for_one_fit(self) -> "Runtime":
        """A copy whose threads all stop when the user interrupts it."""
        default = Contexts.current().default_device
        if isinstance(default, str):
            default = jax.local_devices(backend=default)[0]
        chosen = self.devices or (None if default is None else [default])
        return dataclasses.replace(self, devices=chosen, _stopped=threading.Event())

    def within(self, name: str) -> "Runtime":
        """The runtime of a named piece of the work, with a checkpoint folder of its own."""
        if self.folder is None:
            return self
        safe = f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40]}-{zlib.crc32(name.encode()):08x}"
        return dataclasses.replace(self, checkpoint_dir=self.folder / safe)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Maps from threads: XLA gives a small program one core, and compiles it on one."""
        items = list(items)
        # Twice the cores, since a thread often waits for the interpreter's lock.
        threads = min(len(items), self.threads or 2 * devices.cores())
        if threads < 2 or not self.uses_threads:
            return [function(item) for item in items]
        pool, contexts = ThreadPoolExecutor(threads), Contexts.current()

        def as_in_the_caller(item: Item) -> Result:
            with contexts.entered():
                return function(item)

        try:
            return list(pool.map(as_in_the_caller, items))
        except KeyboardInterrupt:
            if self._stopped:
                self._stopped.set()
            raise
        finally:
            pool.shutdown(wait=not (self._stopped and self._stopped.is_set()), cancel_futures=True)

    def check_interrupt(self) -> None:
        """Raises KeyboardInterrupt in a worker thread, once the user has pressed Ctrl-C."""
        if self._stopped and self._stopped.is_set():
            raise KeyboardInterrupt

    def bar(self, label: str, total: int | None, unit: str = "step") -> tqdm:
        """A progress bar."""
        return progress.bar(label, total, unit, self.progress)
