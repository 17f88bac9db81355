"""Values that are not measurements: typing errors, and codes that stand for "missing"."""

import re

import numpy as np

_LEAST_VALUES = 20
_GROSS_RATIO = 10  # To the farthest other value, where the tail is light.
_GROSS_ROWS, _GROSS_SHARE = 3, 0.005  # More far values than this are a population of their own.
_REPEATED_SHARE = 0.05  # Unless they are all the same.
_CODE_GAP = 2.0  # In ranges of the other values.
_CODE_ROWS, _CODE_NEIGHBOURS = 3, 10  # A code is this frequent, beside this many distinct values.
_CODE_DIGITS = re.compile(r"-?9{2,}(\.9*)?|-[1-9]0*|-?(7{3,}|8{3,})|-?9{2,}[78]")


def gross(values: np.ndarray) -> np.ndarray:
    """Which values [n] lie so far beyond all others that no tail of theirs explains them.

    The heavier the others' tail, the wider the gap must be, so a lognormal's largest values stay.
    """
    known = values[~np.isnan(values)]
    distinct, counts = np.unique(known, return_counts=True)
    if len(known) and counts.max() > len(known) / 4:  # The zeros of a mostly-zero column.
        known = known[known != distinct[counts.argmax()]]
    if len(known) < _LEAST_VALUES:
        return np.zeros(len(values), bool)
    median = np.median(known)
    distances = np.sort(np.abs(known - median))
    usual = distances[int(0.9 * len(known))]
    most = max(_GROSS_ROWS, int(_GROSS_SHARE * len(known)))
    most += int((distances[-int(_REPEATED_SHARE * len(known) + 1) :] == distances[-1]).sum()) - 1
    inner, outer = distances[-most - 1 : -1], distances[-most:]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        is_gap = (outer > inner * np.maximum(_GROSS_RATIO, (inner / usual) ** 2)) & (usual > 0)
    if not is_gap.any():
        return np.zeros(len(values), bool)
    return (np.abs(values - median) >= outer[is_gap.argmax()]) & np.isin(values, known)


def codes(values: np.ndarray) -> list[float]:
    """The lowest and the highest value, where they are repeated and far from all the others."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < _CODE_NEIGHBOURS + 2:
        return []
    span, gaps = distinct[-2] - distinct[1], np.diff(distinct)
    return [
        float(distinct[end])
        for end in (0, -1)
        if counts[end] >= _CODE_ROWS and gaps[end] > _CODE_GAP * span and distinct[end] != 0
    ]


def is_customary_code(value: float) -> bool:
    """Whether people write this number for a missing value, as they do −200, −999 and 9999."""
    return bool(_CODE_DIGITS.fullmatch(f"{value:.15g}"))
