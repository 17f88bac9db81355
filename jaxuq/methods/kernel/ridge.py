"""Kernel ridge regression: a Gaussian process's mean, without its latent variance."""

import dataclasses

import numpy as np

from jaxuq import kernels
from jaxuq.arrays import flat_rows
from jaxuq.distributions import Predictive
from jaxuq.errors import check_positive
from jaxuq.methods.base import Fit, Task
from jaxuq.methods.kernel import linalg
from jaxuq.methods.kernel.posterior import KernelMethod, Posterior, Posteriors, by_fold, by_output
from jaxuq.registry import register

_ALPHAS = np.logspace(-8, 2, 41)  # Relative to the kernel's mean diagonal.
_REACHES = (0.03, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0)
_SCOUTING_ROWS = 600


@register("jaxuq.methods.KernelRidge")
@dataclasses.dataclass(frozen=True, repr=False)
class KernelRidge(KernelMethod):
    """k(x, X) (K + αI)⁻¹ y, with the leave-one-out error as one noise level.

    Attributes:
      kernel: used as given, RBF by default; leave-one-out chooses length scales left as None.
      alpha: the ridge penalty; None chooses it by leave-one-out.
    """

    alpha: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha is not None:
            check_positive("alpha", self.alpha, or_zero=True)

    def train(self, task: Task) -> Posteriors:
        return KernelRidge.cross_fit(self, task.replace(folds=(), refit=True)).final_state()

    def cross_fit(self, task: Task) -> Fit[Posteriors]:
        """A fold is left out in closed form."""
        if not task.refit:
            return super().cross_fit(task)
        linalg.check_size(len(task.y), "kernel_ridge")
        x, weight = np.asarray(flat_rows(task.x)), task.weight
        state, held_out, details = [], [], []
        for y in task.y.T:
            kernel = self._choose_kernel(x, y, weight)
            alpha = self._sweep(kernel, x, y, weight)[1] if self.alpha is None else self.alpha
            solved = Posterior.exact(kernel, alpha, x, y, weight)
            noise = np.average((y - solved.left_out().mean()[:, 0]) ** 2, weights=weight) + 1e-14
            state.append(dataclasses.replace(solved, rebuilds_root=False, noise=noise))
            means = [solved.left_out(fold).mean() for fold in task.folds]
            held_out.append([Predictive.normal(mean, noise**0.5) for mean in means])
            details.append({"kernel": repr(kernel), "alpha": float(alpha)})
        return Fit(state, by_fold(held_out), details=by_output(details))

    def _choose_kernel(self, x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> kernels.Kernel:
        given = self.kernel or kernels.RBF()
        options = list(dict.fromkeys(given.starting_from(x, 1.0, reach) for reach in _REACHES))
        if len(options) == 1:
            return options[0]
        rows = np.random.default_rng(0).permutation(len(y))[:_SCOUTING_ROWS]
        return min(options, key=lambda k: self._sweep(k, x[rows], y[rows], weight[rows])[0])

    def _sweep(
        self, kernel: kernels.Kernel, x: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> tuple[float, float]:
        """The least leave-one-out squared error and its α, from one eigendecomposition."""
        root = np.sqrt(weight)
        eigenvalues, basis = np.linalg.eigh(root[:, None] * linalg.gram(kernel, x) * root)
        alphas = (
            _ALPHAS * (eigenvalues.mean() or 1) if self.alpha is None else np.array([self.alpha])
        )
        inverse = 1 / np.maximum(eigenvalues[:, None] + alphas, 1e-12)
        errors = basis @ (inverse * (basis.T @ (root * y))[:, None]) / (basis**2 @ inverse)
        losses = (errors**2).mean(0)
        # In float32, so that rounding does not decide between choices that fit equally well.
        losses = losses.astype(np.float32)
        return float(losses.min()), alphas[losses.argmin()]
