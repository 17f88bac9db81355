"""A column that says which targets are censored."""

import numpy as np
import pandas as pd

from jaxuq.data import frames

_OBSERVED = ("0", "0.0", "false", "no", "n", "none", "observed", "exact", "")
_RIGHT = ("1", "1.0", "true", "yes", "y", "right", ">", ">=")
_LEFT = ("left", "<", "<=")


def bounds(target: pd.Series, censored: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The lower and upper bounds of a target, which keep its name."""
    marks = censored.astype(object).where(censored.notna(), "").astype(str).str.strip().str.lower()
    if len(unknown := marks[~marks.isin((*_OBSERVED, *_RIGHT, *_LEFT))]):
        raise ValueError(
            f"column {censored.name!r} holds {unknown.iloc[0]!r}; it must be 0 or no where the "
            "target was observed, 1, yes or right where the true value is higher, or left"
        )
    values = pd.Series(frames.as_numbers(target), target.index, name=target.name)
    known = values.notna()
    return values.mask(known & marks.isin(_LEFT), -np.inf), values.mask(
        known & marks.isin(_RIGHT), np.inf
    )
