"""Dropout left on at prediction."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxuq import networks
from jaxuq.errors import check_count, check_fraction
from jaxuq.methods.neural import Neural
from jaxuq.predictive import Predictive


@dataclasses.dataclass(frozen=True, repr=False)
class MCDropout(Neural):
    """The mean and spread of passes with dropout (Gal and Ghahramani 2016, arXiv:1506.02142).

    Attributes:
      rate: the share dropped between an MLP's hidden layers. Another module keeps the rates of
        its own `nn.Dropout` layers; if it has none, its features are dropped at this rate.
      passes: how many, each with one mask for all rows.
    """

    rate: float = 0.05
    passes: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fraction("rate", self.rate)
        check_count("passes", self.passes, minimum=2)

    def module(self) -> Any:
        own = isinstance(self.network, networks.MLP)
        return dataclasses.replace(self.network, dropout=self.rate) if own else self.network

    def forward(
        self, params: Any, buffers: Any, x: Any, mode: networks.Mode = "predict", key: Any = None
    ) -> networks.Output:
        return networks.forward(self.module(), params, buffers, x, mode, key, dropout=self.rate)

    def predict_member(self, member: dict[str, Any], x: jax.Array) -> Predictive:
        def one_pass(key: jax.Array) -> jax.Array:
            return self.forward(member["params"], member["buffers"], x, "sample", key).raw

        key = jax.random.wrap_key_data(member["key"], impl="threefry2x32")
        passes = jax.vmap(one_pass)(jax.random.split(key, self.passes))
        return Predictive.normal(passes.mean(0), jnp.sqrt(passes.var(0) + 1e-14), epistemic_share=1)
