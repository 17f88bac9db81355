"""From what a user passes as `network=` to a `Network`."""

import sys

import flax.linen as nn

from jaxuq.networks.base import Function, Network
from jaxuq.networks.linen import HashedDropout, Linen
from jaxuq.networks.mlp import MLP
from jaxuq.networks.objects import NNX, Equinox


def as_network(network: object) -> Network:
    """Wraps a Linen, NNX or Equinox module, or `(init, apply)`, in its adapter."""
    for library, adapter in (("flax.nnx", NNX), ("equinox", Equinox)):
        if isinstance(network, getattr(sys.modules.get(library), "Module", ())):
            return adapter(network)
    if isinstance(network, tuple) and len(network) == 2 and all(map(callable, network)):
        return Function(*network)
    if not isinstance(network, Network | nn.Module):
        raise TypeError(
            "network must be a flax.linen.Module, such as MLP(), an NNX or Equinox module, or "
            f"networks.Function(init, apply); got {network!r}"
        )
    try:
        hash(network)
    except TypeError:
        raise TypeError("the network's fields must be hashable: use tuples, not lists") from None
    if isinstance(network, Network):
        return network
    return HashedDropout(network) if type(network) is MLP else Linen(network)
