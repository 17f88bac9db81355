"""From what a user passes as `network=` to a `Network`."""

import flax.linen as nn

from jaxuq.networks.base import Network
from jaxuq.networks.linen import HashedDropout, Linen
from jaxuq.networks.mlp import MLP


def as_network(network: Network | nn.Module) -> Network:
    """Wraps a Flax module in its adapter; a `Network` passes through."""
    if not isinstance(network, Network | nn.Module):
        raise TypeError(
            "network must be a flax.linen.Module, such as MLP(), or a "
            f"networks.Function(init, apply); got {network!r}"
        )
    try:
        hash(network)
    except TypeError:
        raise TypeError("the network's fields must be hashable: use tuples, not lists") from None
    if isinstance(network, Network):
        return network
    return HashedDropout(network) if type(network) is MLP else Linen(network)
