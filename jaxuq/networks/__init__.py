"""Networks: `(init, apply)` pairs from rows to features. Each method adds its own linear head."""

from jaxuq.networks.adapt import as_network
from jaxuq.networks.base import Function, Mode, Network
from jaxuq.networks.linen import Linen
from jaxuq.networks.mlp import ACTIVATIONS, MLP
from jaxuq.networks.objects import NNX, Equinox

__all__ = [
    "ACTIVATIONS",
    "MLP",
    "NNX",
    "Equinox",
    "Function",
    "Linen",
    "Mode",
    "Network",
    "as_network",
]
