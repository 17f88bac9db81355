"""Frozen dataclasses of arrays that JAX can trace and a model file can hold."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax

from jaxuq import registry

T = TypeVar("T")


def static(*, default: object = dataclasses.MISSING) -> Any:
    """A field that is part of the pytree's structure, not a leaf. It must be hashable."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def record(tag: str, *, version: int = 1) -> Callable[[type[T]], type[T]]:
    """A class decorator that makes a frozen dataclass, a pytree and a registered type."""

    def decorate(kind: type[T]) -> type[T]:
        kind = dataclasses.dataclass(frozen=True, eq=False, repr=False)(kind)
        jax.tree_util.register_dataclass(kind)
        return registry.register(tag, version=version)(kind)

    return decorate


class ComparedByContent:
    """For a dataclass of NumPy arrays that stands in a static field."""

    def _content(self) -> tuple[object, ...]:
        values = (getattr(self, name) for name in registry.field_names(type(self)))
        return tuple((v.shape, v.tobytes()) if hasattr(v, "tobytes") else v for v in values)

    def __eq__(self, other: object) -> bool:
        same_kind = isinstance(other, ComparedByContent) and type(other) is type(self)
        return self is other or (same_kind and self._content() == other._content())  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self._content())
