"""Settings whose values train side by side."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxuq.errors import check_choice, check_count, check_positive
from jaxuq.methods.base import Method


def combinations(
    method: Method[Any], sweep: Mapping[str, Sequence[float]]
) -> list[dict[str, float]]:
    """One dict of values for each fit that trains side by side."""
    likelihood = getattr(getattr(method, "member", method), "likelihood", None)
    names = ["learning_rate_factor", *(["reg_weight"] if hasattr(likelihood, "reg_weight") else [])]
    for name, values in sweep.items():
        if not method.is_network:
            raise TypeError(
                f"a sweep is for one kind of network, or an ensemble of it; not {method!r}"
            )
        check_choice("swept setting", name, names)
        check_count(f"the number of values of {name}", len(values))
        for value in values:
            check_positive(name, value, or_zero=name == "reg_weight")
    combinations = itertools.product(*sweep.values())
    return [dict(zip(sweep, map(float, values), strict=True)) for values in combinations]
