"""What every likelihood implements."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp

from jaxuq import losses
from jaxuq.arrays import element_mask
from jaxuq.distributions import Predictive
from jaxuq.settings import Settings

OwnSupport = Literal["real", "count"]


@dataclasses.dataclass(frozen=True, repr=False)
class Likelihood(Settings, abc.ABC):
    """A frozen value with `width`, `loss` and `predictive`. It needs only JAX.

    head = likelihoods.Gaussian()
    raw = network(x)  # [n, outputs × head.width]
    loss, prediction = head.loss(raw, y).mean(), head.predictive(raw)
    """

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """How many raw values each output takes; a class attribute will do."""

    @abc.abstractmethod
    def loss(self, raw: jax.Array, y: jax.Array) -> jax.Array:
        """The loss [..., outputs], for raw [..., outputs × width] and targets [..., outputs]."""

    @abc.abstractmethod
    def predictive(self, raw: jax.Array) -> Predictive:
        """The distribution [..., outputs] that raw values stand for."""

    def mean_loss(
        self, raw: jax.Array, y: jax.Array, *, where: jax.Array | None = None
    ) -> jax.Array:
        """The mean of `loss` over the targets that are not NaN and, if given, are in `where`."""
        counted = ~jnp.isnan(y) & element_mask(where, jnp.shape(y))
        return losses.masked_mean(self.loss(raw, jnp.where(counted, y, 0)), counted)

    @property
    def support(self) -> OwnSupport | None:
        """A support for `fit`, if the likelihood itself says which values are possible.

        `fit` then neither shifts nor warps the targets, and does not stretch the predictions.
        """
        return None

    @property
    def has_density(self) -> bool:
        """Whether `predictive(raw).log_prob` can serve as the likelihood of a posterior."""
        return True

    def diagnostics(self, raw: jax.Array) -> dict[str, jax.Array]:
        """Further values [..., outputs], whose means `model.history` follows through training."""
        return {}

    @property
    def updates(self) -> int:
        """Optimiser updates on each batch."""
        return 1

    def batch_loss(
        self, forward: Callable[[], jax.Array], y: jax.Array, weight: jax.Array, key: jax.Array
    ) -> Callable[[jax.Array], jax.Array]:
        """The loss as a function of raw values, fixed through the updates on one batch.

        Override it to draw random numbers, or to look at the raw values before the updates, which
        `forward()` gives. Padding rows have the `weight` zero.
        """
        return lambda raw: self.loss(raw, y)
