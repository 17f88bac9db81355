"""Numbers as people write them."""

import math

_PLAIN = (1e-4, 1e15)  # Sizes outside this range get an exponent.


def number(value: float, digits: int = 4) -> str:
    """To this many significant digits, with commas between thousands: 36,400 and 0.01235."""
    if not math.isfinite(value):
        return "-" if math.isnan(value) else f"{value}"
    if not _PLAIN[0] <= abs(value) < _PLAIN[1]:
        return f"{value:.{digits}g}"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    text = f"{round(value, decimals):,.{max(decimals, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def with_error(value: float, error: float, percent: bool = False) -> str:
    """An estimate and its standard error, if it has one."""
    if percent:
        return f"{value:.1%}" + (f" ± {error:.1%}" if error > 0 else "")
    return number(value) + (f" ± {number(error, 2)}" if error > 0 else "")
