"""What a Gaussian process offers beyond a prediction for each row."""

import jax
import numpy as np

from jaxuq.arrays import flat_rows
from jaxuq.data.rows import Inputs
from jaxuq.data.schema import Schema
from jaxuq.distributions import Predictive
from jaxuq.methods.kernel import linalg
from jaxuq.methods.kernel.gp import GP
from jaxuq.model.predictor import Predictor


class GaussianProcess:
    """One output of a fitted `gp` or `sparse_gp`, before calibration.

    Attributes:
      kernel: with its fitted hyperparameters, which refer to the scaled inputs and target.
      noise: the noise variance of the scaled target.
      log_marginal_likelihood: of the scaled target.
    """

    def __init__(self, schema: Schema, predictor: Predictor, output: int) -> None:
        fitted, target = predictor.fitted, predictor.target
        if not isinstance(fitted.method, GP):
            raise TypeError(f"only gp and sparse_gp are Gaussian processes, not {fitted.method!r}")
        self._schema, self._posterior = schema, fitted.final_states[0][output]
        self._shift, self._factor = target.shift[output], target.factor[output]
        self.kernel, self.noise = self._posterior.kernel, float(self._posterior.noise)
        self.log_marginal_likelihood = float(self._posterior.log_marginal_likelihood)

    def leave_one_out(self) -> Predictive:
        """Each training row's prediction [n] from all the others, at the fitted hyperparameters."""
        if self._posterior.y is None:
            raise TypeError("leave-one-out needs an exact gp; sparse_gp keeps no training rows")
        return self._posterior.left_out()[:, 0].affine(self._shift, self._factor)

    def covariance(self, x: Inputs, *, noise: bool = False) -> np.ndarray:
        """The joint covariance [n, n] of the function at these rows, in the target's units."""
        rows = self._scaled(x)
        linalg.check_size(len(rows), "a joint covariance")
        latent = self._posterior.covariance(rows)
        return self._factor**2 * (latent + noise * self.noise * np.eye(len(rows)))

    def sample(
        self,
        x: Inputs,
        *,
        seed: int | jax.Array,
        sample_shape: int | tuple[int, ...] = (),
        noise: bool = False,
    ) -> np.ndarray:
        """Joint draws of the function, [*sample_shape, n]; `seed` is a JAX key or an integer."""
        mean = self._shift + self._factor * self._posterior.moments(self._scaled(x))[0]
        entropy = np.asarray(jax.random.key_data(seed)) if isinstance(seed, jax.Array) else seed
        return np.random.default_rng(entropy).multivariate_normal(
            mean, self.covariance(x, noise=noise), sample_shape, "ignore", method="eigh"
        )

    def __repr__(self) -> str:
        return (
            f"GaussianProcess({self.kernel!r}, noise={self.noise:.5g}, "
            f"log_marginal_likelihood={self.log_marginal_likelihood:.3f})"
        )

    def _scaled(self, x: Inputs) -> np.ndarray:
        return np.asarray(flat_rows(self._schema.features(self._schema.encode(x, [])[0]).dense))
