"""The table of types that a model file can hold, and that `fit` can find by name."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from jaxuq.errors import check_count

T = TypeVar("T")
Upgrade = Callable[[dict[str, object], int], dict[str, object]]


class Entry(NamedTuple):
    """A registered class, its name and version in files, and how to read its older versions."""

    kind: type
    tag: str
    version: int = 1
    upgrade: Upgrade | None = None


_BY_TAG: dict[str, Entry] = {}
_BY_CLASS: dict[type, Entry] = {}


def register(
    tag: str, *, version: int = 1, upgrade: Upgrade | None = None
) -> Callable[[type[T]], type[T]]:
    """A class decorator that gives a likelihood, method, kernel or state a lasting name.

    A file stores the tag, the version and the fields, and `load` calls the class with those
    fields. So the class can move or be renamed, but must be imported before `load`.

        @jaxuq.register("acme.mine")
        @dataclasses.dataclass(frozen=True)
        class Mine(jaxuq.likelihoods.Likelihood): ...

    Args:
      tag: a unique name; start it with your package's.
      version: raise it when the fields, or what they predict, change.
      upgrade: maps an older record's `(fields, version)` to today's fields.
    """
    if not isinstance(tag, str) or not tag:
        raise TypeError(f'register takes a name, as in @register("acme.mine"); got {tag!r}')
    check_count("version", version)

    def add(kind: type[T]) -> type[T]:
        if not is_record_class(kind):
            raise TypeError(
                f"{kind.__name__} must be a dataclass or a NamedTuple; put @register above "
                "@dataclasses.dataclass(frozen=True)"
            )
        taken = _BY_TAG.get(tag)
        # A notebook cell that runs twice defines the same class again.
        if taken and taken.kind.__qualname__ != kind.__qualname__:
            raise ValueError(f"the name {tag!r} already stands for {taken.kind.__qualname__}")
        _BY_TAG[tag] = _BY_CLASS[kind] = Entry(kind, tag, version, upgrade)
        return kind

    return add


def register_by_path(kind: type) -> None:
    """Lets a class that nobody registered be saved, as "module.Class"."""
    if kind not in _BY_CLASS:
        entry = Entry(kind, f"{kind.__module__}.{kind.__qualname__}")
        _BY_TAG[entry.tag] = _BY_CLASS[kind] = entry


def by_tag(tag: str) -> Entry | None:
    """The entry of this name, among the classes imported so far."""
    return _BY_TAG.get(tag)


def by_class(kind: type) -> Entry | None:
    """The entry of exactly this class."""
    return _BY_CLASS.get(kind)


def is_record_class(kind: object) -> bool:
    """Whether this class declares its fields, as a dataclass or a NamedTuple does."""
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))


def field_names(kind: type) -> list[str]:
    """The fields from which an instance can be built again."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.init]
    return list(getattr(kind, "_fields"))  # noqa: B009
