"""What a Gaussian process offers beyond a prediction for each row."""

import jax
import numpy as np

from jaxuq.arrays import flat_rows
from jaxuq.data.rows import Inputs
from jaxuq.data.schema import Schema
from jaxuq.distributions import Predictive, Transformed
from jaxuq.methods.kernel import linalg
from jaxuq.methods.kernel.gp import GP
from jaxuq.model.predictor import Predictor


class GaussianProcess:
    """One output of a fitted `gp` or `sparse_gp`, before calibration.

    Where the target has a mass at zero or at a bound, this is the process of the other rows.

    Attributes:
      kernel: with its fitted hyperparameters, which refer to the scaled inputs and target.
      noise: the noise variance of the scaled target.
      log_marginal_likelihood: of the scaled target.
    """

    def __init__(self, schema: Schema, predictor: Predictor, output: int) -> None:
        output = range(predictor.outputs)[output]
        block = next(block for block in predictor.blocks if output in block.outputs)
        fitted, own = block.fitted, block.outputs.index(output)
        if not isinstance(fitted.method, GP):
            raise TypeError(f"only gp and sparse_gp are Gaussian processes, not {fitted.method!r}")
        self._schema, self._posterior = schema, fitted.final_states[0][own]
        self._shift, self._factor = block.target.shift[own], block.target.factor[own]
        self._warp = block.shapings[own].warp
        self.kernel, self.noise = self._posterior.kernel, float(self._posterior.noise)
        self.log_marginal_likelihood = float(self._posterior.log_marginal_likelihood)

    def leave_one_out(self) -> Predictive:
        """Each training row's prediction [n] from all the others, at the fitted hyperparameters."""
        if self._posterior.y is None:
            raise TypeError("leave-one-out needs an exact gp; sparse_gp keeps no training rows")
        latent = self._posterior.left_out()[:, 0].affine(self._shift, self._factor)
        return Transformed(latent, self._warp) if self._warp else latent

    def covariance(self, x: Inputs, *, noise: bool = False) -> np.ndarray:
        """The joint covariance [n, n] of the function at these rows, in the target's units.

        Under a warp it is the first-order one, around the mean.
        """
        mean, covariance = self._joint(x, noise)
        slopes = np.exp(self._warp.log_slope(mean)) if self._warp else np.ones(len(mean))
        return slopes[:, None] * covariance * slopes

    def sample(
        self,
        x: Inputs,
        *,
        seed: int | jax.Array,
        sample_shape: int | tuple[int, ...] = (),
        noise: bool = False,
    ) -> np.ndarray:
        """Joint draws of the function, [*sample_shape, n]; `seed` is a JAX key or an integer."""
        entropy = np.asarray(jax.random.key_data(seed)) if isinstance(seed, jax.Array) else seed
        draws = np.random.default_rng(entropy).multivariate_normal(
            *self._joint(x, noise), sample_shape, "ignore", method="eigh"
        )
        return np.asarray(self._warp.forward(draws)) if self._warp else draws

    def __repr__(self) -> str:
        return (
            f"GaussianProcess({self.kernel!r}, noise={self.noise:.5g}, "
            f"log_marginal_likelihood={self.log_marginal_likelihood:.3f})"
        )

    def _joint(self, x: Inputs, noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance, before any warp."""
        rows = np.asarray(flat_rows(self._schema.features(self._schema.encode(x, [])[0]).dense))
        linalg.check_size(len(rows), "a joint covariance")
        scaled = self._posterior.covariance(rows) + noise * self.noise * np.eye(len(rows))
        mean = self._shift + self._factor * self._posterior.moments(rows)[0]
        return np.asarray(mean), self._factor**2 * scaled
