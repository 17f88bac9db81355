"""What a Gaussian process offers beyond a prediction for each row."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxuq.methods import _posterior
from jaxuq.methods.base import flat
from jaxuq.methods.gp import GP
from jaxuq.predictive import Predictive

if TYPE_CHECKING:
    from jaxuq.model.model import Model


class GaussianProcess:
    """One output of a fitted `gp` or `sparse_gp`, before calibration.

    Attributes:
      kernel: with its fitted hyperparameters, which refer to the scaled inputs and target.
      noise: the noise variance of the scaled target.
      log_marginal_likelihood: of the scaled target.
    """

    def __init__(self, model: "Model", output: int) -> None:
        if not isinstance(model.method, GP):
            raise TypeError(f"only gp and sparse_gp are Gaussian processes, not {model.method!r}")
        self._model, self._posterior = model, model.state[output]
        self._shift, self._factor = model.target.shift[output], model.target.factor[output]
        self.kernel, self.noise = self._posterior.kernel, float(self._posterior.noise)
        self.log_marginal_likelihood = float(self._posterior.log_marginal_likelihood)

    def leave_one_out(self) -> Predictive:
        """Each training row's prediction [n] from all the others, at the fitted hyperparameters."""
        if self._posterior.y is None:
            raise TypeError("leave-one-out needs an exact gp; sparse_gp keeps no training rows")
        rows = np.arange(len(self._posterior.y))
        alone = _posterior.left_out(self._posterior, rows, together=False)
        return alone[:, 0].affine(self._shift, self._factor)

    def covariance(self, x: Any, *, noise: bool = False) -> np.ndarray:
        """The joint covariance [n, n] of the function at these rows, in the target's units."""
        rows = self._scaled(x)
        _posterior.check_size(len(rows), "a joint covariance")
        latent = self._posterior.covariance(rows)
        return self._factor**2 * (latent + noise * self.noise * np.eye(len(rows)))

    def sample(self, x: Any, *, seed: Any, sample_shape: Any = (), noise: bool = False) -> Any:
        """Joint draws of the function, [*sample_shape, n]; `seed` is a JAX key or an integer."""
        mean = self._shift + self._factor * self._posterior.moments(self._scaled(x))[0]
        if not isinstance(seed, int | np.integer):
            seed = np.asarray(jax.random.key_data(seed))
        return np.random.default_rng(seed).multivariate_normal(
            mean, self.covariance(x, noise=noise), sample_shape, "ignore", method="eigh"
        )

    def __repr__(self) -> str:
        return (
            f"GaussianProcess({self.kernel!r}, noise={self.noise:.5g}, "
            f"log_marginal_likelihood={self.log_marginal_likelihood:.3f})"
        )

    def _scaled(self, x: Any) -> np.ndarray:
        return flat(self._model.scaling.apply(self._model.encode(x)))
