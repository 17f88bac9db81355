"""A model's conformal intervals: which kind, and what each new row must bring for them."""

import dataclasses

import numpy as np

from jaxuq.conformal import Scores
from jaxuq.data import rows as checking
from jaxuq.data.rows import Inputs
from jaxuq.model.summary import Summary
from jaxuq.registry import register

_LEAST_GROUP_ROWS = 9


@register("jaxuq.ConformalColumn")
@dataclasses.dataclass(frozen=True)
class ConformalColumn:
    """The column that holds each row's group or weight; it need not be one of the inputs."""

    name: str
    is_weight: bool = False

    def read(self, x: Inputs) -> dict[str, np.ndarray]:
        """The keyword that `conformal.conformalize` and its result take."""
        import pandas as pd

        from jaxuq.data import frames

        frame = x.to_frame().T if isinstance(x, pd.Series) else checking.as_table(x)
        if isinstance(frame, dict):
            frame = pd.DataFrame(frame if any(map(np.ndim, frame.values())) else [frame])
        if not checking.is_frame(frame):
            raise ValueError(f"these intervals depend on the column {self.name!r}, so pass a frame")
        column = frame[frames.find(frame.columns, [self.name])[0]]
        if self.is_weight:
            return {"weights": frames.as_numbers(column)}
        # A whole number is one label, whether a gap has made its column float or not.
        codes, labels = pd.factorize(column)
        texts = [str(label).strip().removesuffix(".0") for label in labels]
        return {"groups": np.array([*texts, ""])[codes]}


def notes_on_groups(scores: Scores, by: str | None) -> list[str]:
    """Names a group that is too small for the usual intervals."""
    if scores.group is None or not (few := np.bincount(scores.group) < _LEAST_GROUP_ROWS).any():
        return []
    return [
        f"{few.sum():,} groups of {by!r}, such as {scores.groups[few.argmax()]!r}, have under "
        f"{_LEAST_GROUP_ROWS} rows, so their 90% intervals are infinite"
    ]


def rescored(summary: Summary, scores: Scores) -> Summary:
    """The summary, whose scores of intervals are now those of the conformal ones."""
    if (held := summary.cross_fit) is None:
        return summary
    lower, upper = map(np.asarray, scores(held.prediction).interval(0.9))
    return dataclasses.replace(summary, scores=summary.scores | held.interval_scores(lower, upper))
