"""The base of methods, likelihoods and other values that say how to fit."""

import dataclasses
import re

from jaxuq import registry


@dataclasses.dataclass(frozen=True, repr=False)
class Settings:
    """A frozen, hashable value whose dataclass fields are all that it knows.

    Equal values share compiled programs and a file stores only the fields, so a setting kept
    anywhere else would be ignored without a sign.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        registry.register_by_path(cls)

    def __repr__(self) -> str:
        return describe(self)


def check_settings(value: object) -> None:
    """Raises a TypeError unless the value's fields hold all its settings, and it is hashable."""
    kind, advice = type(value), "make it a @dataclasses.dataclass(frozen=True)"
    for base in kind.__mro__[:-1]:
        if "__init__" in vars(base) and "__dataclass_fields__" not in vars(base):
            raise TypeError(
                f"{base.__name__} has an __init__ of its own; {advice}, with each setting a field"
            )
    fields = {field.name for field in dataclasses.fields(value)}  # type: ignore[arg-type]
    # A cached property is on the class too, and follows from the fields.
    for name in vars(value).keys() - fields - set(dir(kind)):
        raise TypeError(f"{kind.__name__}.{name} is not a field; {advice}, and declare it")
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"{kind.__name__} must be hashable: {advice}, and use tuples, not lists or arrays"
        ) from None


def describe(value: object) -> str:
    """A short repr without addresses: only the fields that differ from their defaults."""
    if isinstance(value, tuple) and hasattr(value, "update") and hasattr(value, "init"):
        return "<optax optimizer>"
    if not dataclasses.is_dataclass(value) or hasattr(value, "diagonal"):
        return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))
    shown = [
        f"{field.name}={describe(getattr(value, field.name))}"
        for field in dataclasses.fields(value)
        if field.repr
        and field.name not in ("parent", "name")  # Linen adds these to every module.
        and getattr(value, field.name) != field.default
    ]
    return f"{type(value).__name__}({', '.join(shown)})"
