"""Squared error, with one noise level for all rows."""

import dataclasses
from typing import Any

import numpy as np

from jaxuq.methods.base import Task
from jaxuq.methods.neural import Neural
from jaxuq.networks import Output
from jaxuq.predictive import Predictive

_MOST_ROWS = 50_000


@dataclasses.dataclass(frozen=True, repr=False)
class Point(Neural):
    """The baseline: N(network(x), σ²), where σ is the root mean squared training error."""

    def finish(self, member: dict[str, Any], task: Task, rows: np.ndarray) -> dict[str, Any]:
        return {"noise": np.sqrt(self._residuals(member, task, rows)[2]).astype(np.float32)}

    def distribution(self, output: Output, member: dict[str, Any]) -> Predictive:
        return Predictive.normal(output.raw, member["noise"])

    def _residuals(self, member: dict[str, Any], task: Task, rows: np.ndarray) -> Any:
        """Features and weights of rows that stand for all, and the mean squared error on them."""
        sample = rows[:: -(-len(rows) // _MOST_ROWS)]
        output, weight = self.features(member, task.x[sample]), task.weight[sample]
        squared = np.average((task.y[sample] - output.raw) ** 2, axis=0, weights=weight)
        return output.features, weight * len(rows) / len(sample), squared + 1e-14
