"""Predictions as distrax objects. It is imported on demand, since distrax is slow to load."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp

from jaxuq.arrays import Array
from jaxuq.distributions.components import NORMAL_DF, Components


def from_components(components: Components) -> distrax.Distribution:
    """A flat mixture, in distrax's own classes."""
    weights, loc, scale, df = jax.tree.map(jnp.asarray, components)
    if df is None:
        each = distrax.Normal(loc, scale)
    else:
        # distrax has no Student-t of its own, and wraps that of its dependency.
        from tensorflow_probability.substrates.jax import distributions

        student_t = distributions.StudentT(jnp.minimum(df, NORMAL_DF), loc, scale)
        each = distrax.as_distribution(student_t)
    if df is None and loc.shape[-1] == 1:
        return each[..., 0]
    return distrax.MixtureSameFamily(distrax.Categorical(probs=weights), each)


class Adapter(distrax.Distribution):
    """Any other prediction behind distrax's interface."""

    def __init__(self, prediction: Any) -> None:
        self._prediction = jax.tree.map(jnp.asarray, prediction)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._prediction.shape

    def _sample_n(self, key: jax.Array, n: int) -> Array:
        return self._prediction.sample(seed=key, sample_shape=n)

    def log_prob(self, value: Array) -> Array:
        return self._prediction.log_prob(self._broadcast(value))

    def log_cdf(self, value: Array) -> Array:
        return jnp.log(self._prediction.cdf(self._broadcast(value)))

    def mean(self) -> Array:
        return self._prediction.mean()

    def variance(self) -> Array:
        return self._prediction.variance()

    def median(self) -> Array:
        return self._prediction.median()

    def __getitem__(self, index: object) -> "Adapter":
        return Adapter(self._prediction[index])

    def _broadcast(self, value: Array) -> Array:
        return jnp.broadcast_to(value, jnp.broadcast_shapes(jnp.shape(value), self.batch_shape))
