"""A trained network's last layer, seen as a linear regression on its features."""

from typing import Any, NamedTuple

import numpy as np

from jaxuq._special import namespace
from jaxuq.methods.base import Task
from jaxuq.methods.neural import Neural

_MOST_ROWS = 50_000


class LastLayer(NamedTuple):
    """Features [n, f] and weights [n] of rows that stand for all, and their MSE [outputs]."""

    features: Any
    weight: np.ndarray
    noise: np.ndarray

    @classmethod
    def measure(cls, method: Neural, member: Any, task: Task, rows: np.ndarray) -> "LastLayer":
        """For a method whose head gives the means first."""
        sample = rows[:: -(-len(rows) // _MOST_ROWS)]
        output, weight = method.features(member, task.x[sample]), task.weight[sample]
        error = task.y[sample] - output.raw[:, : task.y.shape[1]]
        noise = np.average(error**2, axis=0, weights=weight) + 1e-14
        return cls(output.features, weight * len(rows) / len(sample), noise)

    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues [f + 1] and eigenvectors of the weighted ΦᵀΦ."""
        weighted = np.sqrt(self.weight)[:, None] * design(self.features)
        eigenvalues, basis = np.linalg.eigh(weighted.T @ weighted)
        return np.maximum(eigenvalues, 0), basis


def design(features: Any) -> Any:
    """Φ: the features and a one, [n, f + 1]."""
    return namespace(features).pad(features, ((0, 0), (0, 1)), constant_values=1)
