"""Whole functions drawn from a model's doubt."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.arrays import Array, namespace
from jaxuq.data.features import Features
from jaxuq.data.rows import Inputs
from jaxuq.data.schema import Schema
from jaxuq.errors import check_count
from jaxuq.model import epistemic
from jaxuq.model.predictor import Block, Predictor
from jaxuq.records import record, static


class NoDoubtError(ValueError):
    """The model has no epistemic part."""


@record("jaxuq.Functions")
class Functions:
    """Call it on rows for [draws, n] or [draws, n, outputs]. Each call gives the same functions.

    At each row the draws have the model's mean and epistemic variance, and stay within its bounds.
    It is a pytree. JAX rows give JAX values, which can be differentiated; others compute in NumPy.
    """

    schema: Schema
    predictor: Predictor
    waves: Array
    normals: tuple[Array, ...]  # For each block, [draws, outputs, loadings].
    flat: bool = static()

    @classmethod
    def draw(
        cls, schema: Schema, predictor: Predictor, flat: bool, key: jax.Array | int, count: int
    ) -> "Functions":
        """Fixes the random numbers."""
        check_count("count", count)
        probe = schema.features(np.zeros((2, *schema.shape)))
        waves, normals = epistemic.random_waves(probe.dense[0].size), []
        for number, block in enumerate(predictor.blocks):
            prior = block.latent(probe, None)[0]
            if not np.any(prior.epistemic_variance()):
                raise NoDoubtError(
                    f"{block.fitted.method!r} has no epistemic part to draw functions from; use "
                    "the default, an ensemble or a GP"
                )
            columns = block.updated(probe, prior, waves)[1].shape[-1]
            normals.append(_normal(key, number, (count, len(block.outputs), columns)))
        return cls(schema, predictor, waves, tuple(normals), flat)

    def __call__(self, x: Inputs) -> Array:
        is_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((x, self.normals)))
        features = self.schema.features(
            self.schema.traced(x) if is_jax else self.schema.encode(x, [])[0]
        )
        draws = []
        for block, normals in zip(self.predictor.blocks, self.normals, strict=True):
            mean, loadings = self._mean_and_loadings(block, features)
            xp = namespace(loadings)
            normals = xp.asarray(normals, loadings.dtype)
            if loadings.ndim == 3:
                deviations = xp.einsum("sor,nor->sno", normals, loadings)
            else:  # All positions of a dense target share a draw.
                deviations = xp.einsum("sr,...r->s...", normals[:, 0], loadings)
            low, high = (
                xp.asarray(b, mean.dtype).reshape(*[1] * mean.ndim, -1) for b in block.bounds
            )
            draws.append(xp.clip(mean[None] + deviations, low, high))
        joined = draws[0]
        if len(draws) > 1:
            joined = namespace(*draws).concatenate(draws, -1)[..., self.predictor.order]
        return joined[..., 0] if self.flat else joined

    def loadings(self, table: np.ndarray) -> np.ndarray:
        """Of encoded rows, in the target's units, [n, outputs, r]; see `epistemic`."""
        features = self.schema.features(table)
        each = [self._mean_and_loadings(block, features)[1] for block in self.predictor.blocks]
        widest = max(own.shape[-1] for own in each)
        padded = [np.pad(own, ((0, 0), (0, 0), (0, widest - own.shape[-1]))) for own in each]
        return np.concatenate(padded, axis=1)[:, self.predictor.order]

    def _mean_and_loadings(self, block: Block, features: Features) -> tuple[Array, Array]:
        """In the target's own units."""
        latent, probabilities = block.latent(features, self.schema.completions(features))
        latent, loadings = block.updated(features, latent, self.waves)
        mean, _, variance = block.finish(latent, probabilities).moments()
        factor = (variance / ((loadings**2).sum(-1) + 1e-30) + 1e-30) ** 0.5
        return mean, factor[..., None] * loadings


def _normal(key: jax.Array | int, number: int, shape: tuple[int, ...]) -> Array:
    """On the host where it can be, since each new shape would compile."""
    if isinstance(key, jax.core.Tracer):
        return jax.random.normal(jax.random.fold_in(key, number), shape, jnp.float32)
    words = np.ravel(jax.random.key_data(key) if isinstance(key, jax.Array) else key)
    return np.random.default_rng([*words.tolist(), number]).normal(size=shape)
