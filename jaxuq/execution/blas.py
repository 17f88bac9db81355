"""Keeps NumPy's and SciPy's linear algebra on one thread for a while.

OpenBLAS's threads spin as they wait for each other. When other work holds the cores, such as XLA
or a second process, a fit made of many small calls then takes dozens of times as long.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_limits: list[Any] = []  # threadpoolctl has no public name for their type.


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """The limit is process-wide, so it lasts until the last thread has left."""
    with _lock:
        _limits.append(_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            # The latest, whoever set it: only the earliest remembers the user's own setting.
            _limits.pop().restore_original_limits()


@functools.cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, found only once loaded)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()
