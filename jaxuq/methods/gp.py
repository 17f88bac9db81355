"""The exact Gaussian process."""

import dataclasses
from typing import Any

import numpy as np

from jaxuq import kernels
from jaxuq.errors import check_positive
from jaxuq.methods import _posterior
from jaxuq.methods._posterior import KernelMethod, Posterior
from jaxuq.methods.base import Fit, Task, flat

_ROWS_PER_LENGTH_SCALE = 10
_REFITTED_ROWS = 250  # Up to here hyperparameters overfit enough to flatter held-out rows.


@dataclasses.dataclass(frozen=True, repr=False)
class GP(KernelMethod):
    """An independent GP for each output, fitted by marginal likelihood, in float64 on the host.

    Hyperparameters refer to the scaled inputs and target.

    Attributes:
      kernel: None is a constant times Matérn 5/2, with a length scale for each input where there
        are ten rows for each.
      noise: the noise variance: None to learn it, a number to fix it, or `kernels.bounded(...)`.
      pooling: the precision of a prior that draws the logs of the length scales together.
    """

    noise: Any = None
    pooling: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("pooling", self.pooling, or_zero=True)
        if not isinstance(self.noise, kernels.Hyperparameter | None):
            check_positive("noise", self.noise, or_zero=True)

    def fit(self, task: Task) -> Fit:
        _posterior.check_size(len(task.y), "gp")
        x, state, held_out = flat(task.x), [], []
        for y in task.y.T:
            state.append(_posterior.exact(*self.tune(x, y, task.weight), x, y, task.weight))
            held_out.append([self._held_out(state[-1], fold) for fold in task.folds])
        return Fit(state, _posterior.by_fold(held_out), details=describe(state))

    def tune(self, x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[Any, float]:
        """The fitted kernel and noise variance for inputs [n, d] and one output [n]."""
        from jaxuq.methods import _evidence

        per_input = len(x) >= _ROWS_PER_LENGTH_SCALE * x.shape[1]
        kernel = self.kernel or kernels.Constant() * kernels.Matern52(per_input=per_input)
        return _evidence.maximize(kernel, self.noise, x, y, weight, self.pooling)

    def _held_out(self, posterior: Posterior, fold: np.ndarray) -> Any:
        x, y, weight = posterior.points, posterior.y, posterior.weight.copy()
        if len(y) > _REFITTED_ROWS:
            return _posterior.left_out(posterior, fold)
        # A vanishing weight hides the fold, and keeps the shapes that are already compiled.
        weight[fold] = 1e-30
        refitted = _posterior.exact(*self.tune(x, y, weight), x, y, weight)
        return _posterior.predict([refitted], x[fold])


def describe(state: list[Posterior]) -> dict[str, Any]:
    """The fitted values: plain for one output, in lists for several."""
    found: dict[str, list[Any]] = {
        "kernel": [repr(each.kernel) for each in state],
        "noise": [float(each.noise) for each in state],
        "log_marginal_likelihood": [float(each.log_marginal_likelihood) for each in state],
    }
    return {name: values if len(state) > 1 else values[0] for name, values in found.items()}
