"""The warning and error types that callers may catch, and checks shared by all settings."""

import difflib
import numbers
from collections.abc import Collection


class DataWarning(UserWarning):
    """Rows or columns were left out, or held values that training never saw."""


class DivergenceError(ValueError):
    """Training reached a loss or parameters that are not finite."""


class TooLargeError(ValueError):
    """The table is past a method's stated limit."""


def check_choice(what: str, value: object, valid: Collection[str]) -> None:
    """Raises a ValueError that lists the valid names unless `value` is one of them."""
    if not isinstance(value, str) or value not in valid:
        close = difflib.get_close_matches(str(value), list(valid), n=1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise ValueError(f"unknown {what} {value!r}{hint}; choose from {', '.join(valid)}")


def check_count(what: str, value: object, minimum: int = 1) -> None:
    """Raises a ValueError unless `value` is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{what} must be a whole number of at least {minimum}, not {value!r}")


def check_positive(what: str, value: object, *, or_zero: bool = False) -> None:
    """Raises a ValueError unless `value` is a finite number above zero."""
    number = float(value) if isinstance(value, numbers.Real) else float("nan")
    if not (0 < number < float("inf") or (or_zero and number == 0)):
        kind = "zero or a positive" if or_zero else "a positive"
        raise ValueError(f"{what} must be {kind} number, not {value!r}")


def check_fraction(what: str, value: float) -> None:
    """Raises a ValueError unless `value` lies strictly between 0 and 1."""
    if not 0 < value < 1:
        raise ValueError(f"{what} must lie strictly between 0 and 1, such as 0.9; got {value}")
