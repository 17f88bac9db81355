"""Ways to turn a pure prediction function into a distribution, for use in your own loop."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxuq.arrays import PyTree
from jaxuq.distributions import Predictive
from jaxuq.errors import check_count
from jaxuq.linearized import Linearized, laplace

__all__ = ["Linearized", "ensemble", "laplace", "mc_dropout"]

_LEAST_VARIANCE = 1e-14  # Keeps the root differentiable where all passes agree.


def ensemble(
    predict: Callable[[PyTree, PyTree], Predictive], stacked_params: PyTree, x: PyTree
) -> Predictive:
    """The equal mixture of `predict(params, x)` over members, computed by one vmap.

    Args:
      predict: one member's distribution, [n, ...].
      stacked_params: a pytree whose leaves are [members, ...].
      x: the rows, which all members share.
    """
    return jax.vmap(predict, (0, None))(stacked_params, x).pool()


def mc_dropout(
    predict: Callable[[jax.Array, PyTree], Predictive | jax.Array],
    key: jax.Array,
    x: PyTree,
    passes: int = 30,
) -> Predictive:
    """Pools `predict(key, x)` over random keys (Gal and Ghahramani 2016, arXiv:1506.02142).

    Args:
      predict: one stochastic pass. Distributions are mixed; means give a Gaussian with their
        mean and variance, all of it epistemic.
      key: split into one for each pass.
      x: the rows.
      passes: how many.
    """
    check_count("passes", passes, minimum=2)
    draws = jax.vmap(predict, (0, None))(jax.random.split(key, passes), x)
    if isinstance(draws, Predictive):
        return draws.pool()
    std = jnp.sqrt(draws.var(0) + _LEAST_VARIANCE)
    return Predictive.normal(draws.mean(0), std, epistemic_share=1.0)
