"""The caller's JAX contexts. They belong to one thread, so work in another must enter them."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax

from jaxuq.execution import devices


class Contexts(NamedTuple):
    """The settings that change a program, or where it runs; each is named for its context."""

    default_matmul_precision: str | None
    default_device: object
    numpy_dtype_promotion: str
    numpy_rank_promotion: str
    debug_nans: bool
    enable_x64: bool

    @classmethod
    def current(cls) -> "Contexts":
        """Those of this thread."""
        return cls(*(getattr(jax.config, f"jax_{name}") for name in cls._fields))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Makes them this thread's."""
        with contextlib.ExitStack() as stack:
            for name, value in self._asdict().items():
                context = devices.float64 if name == "enable_x64" else getattr(jax, name)
                stack.enter_context(context(value))
            yield
