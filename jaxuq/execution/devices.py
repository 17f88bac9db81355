"""What this process has to compute on, and how it joins a job of several."""

import contextlib
import functools
import os
from collections.abc import Iterator

import jax
import numpy as np
from jax._src import xla_bridge
from jax.experimental import multihost_utils

from jaxuq.arrays import floor_power_of_two
from jaxuq.errors import check_choice

PLATFORMS = ("cpu", "gpu", "tpu")
_EMITTERS = "xla_cpu_use_fusion_emitters"


_inherited_jax = False


def _note_fork() -> None:
    global _inherited_jax
    _inherited_jax = xla_bridge._backends != {}  # Its own test takes a lock, which a fork may hold.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def check_not_forked() -> None:
    """Raises a RuntimeError where JAX would hang: its threads do not survive a fork."""
    if _inherited_jax:
        raise RuntimeError(
            "this process was forked from one that had used JAX, which cannot run here; start "
            'workers with multiprocessing.get_context("spawn"), or use joblib'
        )


def start(
    platform: str | None = None,
    *,
    distributed: bool = False,
    coordinator: str | None = None,
    process_count: int | None = None,
    process_id: int | None = None,
) -> None:
    """Sets up a program's process. It changes global JAX settings, so the library never calls it.

    Args:
      platform: "cpu", "gpu" or "tpu"; an absent one is an error. None takes JAX's choice.
      distributed: join the job that the cluster's environment describes.
      coordinator: or join the job at this `host:port`, where process 0 listens.
      process_count: the number of processes in that job.
      process_id: this one's, from 0.
    """
    if platform is not None:
        check_choice("platform", platform, PLATFORMS)
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    given = [value is not None for value in (coordinator, process_count, process_id)]
    if any(given) and not all(given):
        raise ValueError("give the coordinator, the process count and the process id together")
    if all(given):
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_id,
            coordinator_bind_address=coordinator,
            cluster_detection_method="deactivate",
        )
    elif distributed:
        jax.distributed.initialize()
    if platform not in (None, jax.default_backend()):
        raise ValueError(f"platform {platform!r} is not available; JAX found only {describe()}")


def describe() -> str:
    """The devices in words, such as "4 × TPU v5 lite"."""
    kind, machines = jax.devices()[0].device_kind, jax.process_count()
    text = f"{jax.device_count()} × {kind}" + (f" ({cores()} cores)" if kind == "cpu" else "")
    return text + (f" in {machines} processes" if machines > 1 else "")


def cores() -> int:
    """The processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_first_process() -> bool:
    """Whether this is the process of a job that writes files."""
    return jax.process_index() == 0


def agree(decision: bool) -> bool:
    """The first process's decision, on every process."""
    return bool(agree_on(float(decision)))


def agree_on(number: float) -> float:
    """The first process's number, on every process; each may have rounded in its own way."""
    if jax.process_count() == 1:
        return number
    words = np.array([number], np.float64).view(np.int32)  # Devices may lack float64.
    return float(np.asarray(multihost_utils.broadcast_one_to_all(words)).view(np.float64)[0])


def gather(data: bytes) -> list[bytes]:
    """Each process's bytes, on every process."""
    if jax.process_count() == 1:
        return [data]
    sizes = multihost_utils.process_allgather(np.int32(len(data)))
    room = 2 * floor_power_of_two(max(1, int(sizes.max())))  # Each size is a program.
    rows = multihost_utils.process_allgather(np.frombuffer(data.ljust(room), np.uint8))
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def is_accelerator() -> bool:
    """Whether the default device is a GPU or a TPU."""
    return jax.default_backend() != "cpu"


def host() -> jax.Device | None:  # type: ignore[name-defined]
    """JAX's CPU, which `JAX_PLATFORMS=cuda` or `tpu` leaves out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


@contextlib.contextmanager
def most_precise() -> Iterator[None]:
    """Puts this thread's JAX work on the CPU if there is one, with float64 if it can be had."""
    check_not_forked()
    is_wide = host() is not None or has_float64()
    with jax.default_device(host() or jax.local_devices()[0]), float64(is_wide):
        yield


def has_float64() -> bool:
    """Whether the default device computes in float64."""
    return jax.default_backend() != "tpu"


def float64(enabled: bool = True) -> contextlib.AbstractContextManager[object]:
    """A context in which this thread's JAX work may use float64."""
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(enabled)


def quick_compiling(runs_once: bool = False) -> dict[str, int]:
    """Compiler options for a program that does little work beside its compiling."""
    if is_accelerator():
        return {}
    options = {"xla_backend_optimization_level": 0} if runs_once else {}
    return options | _older_emitters()


@functools.cache
def _older_emitters() -> dict[str, int]:
    """They compile twice as fast, and their code is a little slower; the newest JAX has none."""
    try:
        jax.jit(lambda x: x).lower(np.float32(0)).compile({_EMITTERS: False})
    except jax.errors.JaxRuntimeError:
        return {}
    return {_EMITTERS: False}
