"""Dropout left on at prediction."""

import dataclasses
from typing import Self

import flax.linen as nn
import jax

from jaxuq import functional
from jaxuq.arrays import Array
from jaxuq.distributions import Predictive
from jaxuq.distributions.mixture import member_loadings
from jaxuq.errors import check_count, check_fraction
from jaxuq.likelihoods import Likelihood, SquaredError
from jaxuq.methods.neural.inference import Forward, Inference, Member
from jaxuq.networks import MLP, Network
from jaxuq.registry import register

_USUAL_RATE = 0.05


@register("jaxuq.methods.Dropout")
@dataclasses.dataclass(frozen=True, repr=False)
class Dropout(Inference):
    """Pools passes with dropout (Gal and Ghahramani 2016, arXiv:1506.02142).

    Attributes:
      rate: the share dropped between an MLP's hidden layers; None is the MLP's own, or 0.05.
        Another module keeps its own dropout; if it has none, its features are dropped.
      passes: how many, each with one mask for all rows.
    """

    rate: float | None = None
    passes: int = 30

    def __post_init__(self) -> None:
        if self.rate is not None:
            check_fraction("rate", self.rate)
        check_count("passes", self.passes, minimum=2)

    @property
    def feature_dropout(self) -> float:
        return self.rate or _USUAL_RATE

    def bind(self, network: Network | nn.Module) -> tuple[Self, Network | nn.Module]:
        own = network.dropout if isinstance(network, MLP) else None
        if own and self.rate not in (None, own):
            raise ValueError(
                f"rate={self.rate} and the network's dropout={own} must agree; give only one"
            )
        rate = own or self.feature_dropout
        if isinstance(network, MLP):
            network = dataclasses.replace(network, dropout=rate)
        return dataclasses.replace(self, rate=rate), network

    def predict(self, forward: Forward, likelihood: Likelihood, member: Member) -> Predictive:
        def one_pass(key: jax.Array, _: None) -> Predictive | jax.Array:
            raw = forward("sample", key).raw
            return raw if isinstance(likelihood, SquaredError) else likelihood.predictive(raw)

        return functional.mc_dropout(one_pass, member["key"], None, self.passes)

    def loadings(self, forward: Forward, likelihood: Likelihood, member: Member) -> Array:
        def one_pass(key: jax.Array) -> Predictive:
            return likelihood.predictive(forward("sample", key).raw)

        return member_loadings(
            jax.vmap(one_pass)(jax.random.split(member["key"], self.passes)).pool()
        )
