"""Several networks from different seeds, pooled."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuq import methods
from jaxuq.errors import check_count
from jaxuq.methods.base import Fit, Method, Task
from jaxuq.methods.gaussian import Gaussian
from jaxuq.methods.neural import Neural
from jaxuq.predictive import Predictive


@dataclasses.dataclass(frozen=True, repr=False, init=False)
class Ensemble(Method):
    """A deep ensemble (Lakshminarayanan et al. 2017, arXiv:1612.01474): the members' mixture.

    Args:
      member: any neural method, or its name.
      size: how many members.
      **settings: replace the member's own, such as `network` and `training`.
    """

    member: Neural = Gaussian()  # noqa: RUF009
    size: int = 5

    def __init__(self, member: str | Method = "log_std", size: int = 5, **settings: Any) -> None:
        check_count("size", size)
        member = methods.get(member)
        if isinstance(member, Ensemble):
            size *= member.size
            member = member.member
        if not isinstance(member, Neural):
            raise TypeError(f"an ensemble's member must be a neural method, not {member!r}")
        object.__setattr__(self, "member", dataclasses.replace(member, **settings))
        object.__setattr__(self, "size", size)

    def fit(self, task: Task) -> Fit:
        return self.fit_seeds([task])[0]

    def fit_seeds(self, tasks: Sequence[Task]) -> list[Fit]:
        return self.member.fit_seeds(tasks, self.size)

    def fold_count(self, rows: int, calibrate: bool) -> int:
        return self.member.fold_count(rows, calibrate)

    def predict(self, state: Any, x: Any) -> Predictive:
        return self.member.predict(state, x)

    def predict_folds(self, state: Any, x: np.ndarray) -> list[Predictive]:
        return self.member.predict_folds(state, x)
