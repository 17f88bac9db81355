"""Giving freed memory back to the system."""

import ctypes
import sys


def release() -> None:
    """Hands freed memory back; glibc keeps each thread's, which adds up to a gigabyte in a fit."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
