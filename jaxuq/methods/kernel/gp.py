"""The exact Gaussian process."""

import dataclasses

import numpy as np

from jaxuq import kernels
from jaxuq.arrays import flat_rows
from jaxuq.errors import check_count, check_positive
from jaxuq.methods.base import Details, Fit, Task
from jaxuq.methods.kernel import evidence, linalg
from jaxuq.methods.kernel.posterior import KernelMethod, Posterior, Posteriors, by_fold, by_output
from jaxuq.registry import register

_ROWS_PER_LENGTH_SCALE = 10
_REFITTED_ROWS = 250  # Up to here, hyperparameters tuned on a fold make its score optimistic.


@register("jaxuq.methods.GP")
@dataclasses.dataclass(frozen=True, repr=False)
class GP(KernelMethod):
    """An independent GP for each output, fitted by marginal likelihood, in float64 on the host.

    Hyperparameters refer to the scaled inputs and target.

    Attributes:
      kernel: None is a constant times Matérn 5/2, with a length scale for each input where there
        are ten rows for each.
      noise: the noise variance: None to learn it, a number to fix it, or `kernels.bounded(...)`.
      pooling: the precision of a prior that draws the logs of the length scales together.
      tuning_rows: how many rows the hyperparameters are fitted on; None is all.
    """

    noise: kernels.Hyperparameter | float | None = None
    pooling: float = 0.0
    tuning_rows: int | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("pooling", self.pooling, or_zero=True)
        check_count("tuning_rows", self.tuning_rows or 1)
        if not isinstance(self.noise, kernels.Hyperparameter | None):
            check_positive("noise", self.noise, or_zero=True)

    def train(self, task: Task) -> Posteriors:
        linalg.check_size(len(task.y), "gp")
        x = np.asarray(flat_rows(task.x))
        return [
            Posterior.exact(*self.tune(task, output), x, y, task.weight)
            for output, y in enumerate(task.y.T)
        ]

    def cross_fit(self, task: Task) -> Fit[Posteriors]:
        """A fold is left out in closed form, unless the rows are few enough to tune again."""
        if not task.refit:
            return super().cross_fit(task)
        state = self.train(task)
        if len(task.y) > _REFITTED_ROWS:
            held_out = by_fold([[output.left_out(f) for f in task.folds] for output in state])
        else:
            held_out = [
                self.predict(self.train(task.training_part(fold)), task.x[fold.held])
                for fold in task.folds
            ]
        return Fit(state, held_out, details=self.details(state))

    def tune(self, task: Task, output: int) -> tuple[kernels.Kernel, float]:
        """The fitted kernel and noise variance of one output."""
        rows = np.arange(len(task.y))
        if len(rows) > (self.tuning_rows or len(rows)):
            # Rows outside the folds come first, so that held-out rows tune as little as possible.
            order = np.random.default_rng(task.seed).permutation(rows)
            rows = order[np.argsort(np.isin(order, task.held), kind="stable")][: self.tuning_rows]
        x, y = np.asarray(flat_rows(task.x[rows])), task.y[rows, output]
        per_input = len(x) >= _ROWS_PER_LENGTH_SCALE * x.shape[1]
        kernel = self.kernel or kernels.Constant() * kernels.Matern52(per_input=per_input)
        return evidence.maximize(
            kernel, self.noise, x, y, task.weight[rows], self.pooling, task.runtime.check_interrupt
        )

    def details(self, state: Posteriors) -> Details:
        return by_output(
            [
                {
                    "kernel": repr(output.kernel),
                    "noise": float(output.noise),
                    "log_marginal_likelihood": float(output.log_marginal_likelihood),
                }
                for output in state
            ]
        )
