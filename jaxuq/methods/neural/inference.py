"""Ways to get a distribution out of a trained network, and the plainest of them."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import flax.linen as nn
import jax
import numpy as np

from jaxuq.arrays import Array, PyTree
from jaxuq.distributions import Predictive
from jaxuq.distributions.mixture import member_loadings
from jaxuq.likelihoods import Likelihood, SquaredError
from jaxuq.networks import Mode, Network
from jaxuq.networks.head import Output
from jaxuq.registry import register
from jaxuq.settings import Settings

# One trained network's arrays: "params", "buffers", "key", and whatever `finish` added.
Member = dict[str, PyTree]


class Forward(NamedTuple):
    """One member and some rows: `forward(mode, key)` makes a pass."""

    function: Callable[[PyTree, PyTree, jax.Array, Mode, jax.Array], Output]
    params: PyTree
    buffers: PyTree
    x: jax.Array

    def __call__(self, mode: Mode, key: jax.Array) -> Output:
        return self.function(self.params, self.buffers, self.x, mode, key)


class TrainingPass(NamedTuple):
    """A member on a sample of its training rows.

    Attributes:
      features: the last layer's inputs, [n, f].
      y: the targets, [n, outputs].
      weight: [n], scaled up so that the sample stands for all rows.
      mse: of the predicted means, [outputs].
      rows: how many rows it trained on.
    """

    features: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    mse: np.ndarray
    rows: int


@dataclasses.dataclass(frozen=True, repr=False)
class Inference(Settings, abc.ABC):
    """What to compute once a network has trained, and how to predict with it."""

    @abc.abstractmethod
    def predict(self, forward: Forward, likelihood: Likelihood, member: Member) -> Predictive:
        """One member's prediction [n, outputs]; `forward(mode, key)` runs it on the rows."""

    def loadings(self, forward: Forward, likelihood: Likelihood, member: Member) -> Array:
        """One member's `Method.loadings`, [n, outputs, r]."""
        return member_loadings(self.predict(forward, likelihood, member))

    def announce(self) -> None:
        """Raises, before training, what would be raised only after it."""

    def finish(
        self, measure: Callable[[], TrainingPass], likelihood: Likelihood, member: Member
    ) -> dict[str, np.ndarray]:
        """Further arrays for a member, computed on the host."""
        return {}

    def bind(self, network: Network | nn.Module) -> tuple[Self, Network | nn.Module]:
        """Settles the settings that this and the network share."""
        return self, network

    @property
    def feature_dropout(self) -> float:
        """The rate at which to drop the features of a network that has no dropout."""
        return 0.0

    @property
    def widens_outside(self) -> bool:
        """See `Method.widens_outside`."""
        return False

    @property
    def passes(self) -> int:
        """How often a prediction runs a row through each member."""
        return 1


@register("jaxuq.methods.SingleFit")
@dataclasses.dataclass(frozen=True, repr=False)
class SingleFit(Inference):
    """The likelihood at the trained weights; `SquaredError` gets its training error as noise."""

    def finish(
        self, measure: Callable[[], TrainingPass], likelihood: Likelihood, member: Member
    ) -> dict[str, np.ndarray]:
        return {"noise_std": np.sqrt(measure().mse)} if self.learns_noise_apart(likelihood) else {}

    def learns_noise_apart(self, likelihood: Likelihood) -> bool:
        """Whether a member has a "noise_std"."""
        return isinstance(likelihood, SquaredError)

    def predict(self, forward: Forward, likelihood: Likelihood, member: Member) -> Predictive:
        prediction = likelihood.predictive(forward("predict", member["key"]).raw)
        if "noise_std" in member:
            return Predictive.normal(prediction.mean(), member["noise_std"])
        return prediction
