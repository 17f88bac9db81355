"""Squared error, with one noise level for all rows."""

import dataclasses
from typing import Any

import numpy as np

from jaxuq.methods._last_layer import LastLayer
from jaxuq.methods.base import Task
from jaxuq.methods.neural import Neural
from jaxuq.networks import Output
from jaxuq.predictive import Predictive


@dataclasses.dataclass(frozen=True, repr=False)
class Point(Neural):
    """The baseline: N(network(x), σ²), where σ is the root mean squared training error."""

    def finish(self, member: dict[str, Any], task: Task, rows: np.ndarray) -> dict[str, Any]:
        noise = LastLayer.measure(self, member, task, rows).noise
        return {"noise": np.sqrt(noise).astype(np.float32)}

    def distribution(self, output: Output, member: dict[str, Any]) -> Predictive:
        return Predictive.normal(output.raw, member["noise"])
