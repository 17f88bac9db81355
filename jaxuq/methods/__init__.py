"""The methods, in folders by family, and the table of their names. Each loads on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxuq import registry
from jaxuq.errors import check_choice

if TYPE_CHECKING:
    from jaxuq.methods.auto import Auto
    from jaxuq.methods.base import Fit, Method, Task
    from jaxuq.methods.forest import Forest
    from jaxuq.methods.kernel.gp import GP
    from jaxuq.methods.kernel.local_gp import LocalGP
    from jaxuq.methods.kernel.ridge import KernelRidge
    from jaxuq.methods.kernel.sparse_gp import SparseGP
    from jaxuq.methods.kernel.two_scale import TwoScaleGP
    from jaxuq.methods.linear import Linear
    from jaxuq.methods.neural.deep_kernel import DeepKernel
    from jaxuq.methods.neural.dropout import Dropout
    from jaxuq.methods.neural.ensemble import Ensemble
    from jaxuq.methods.neural.full_laplace import FullLaplace
    from jaxuq.methods.neural.inference import Inference, SingleFit
    from jaxuq.methods.neural.last_layer import LastLayerLaplace, Leverage
    from jaxuq.methods.neural.mcmc import MCMC, NUTS
    from jaxuq.methods.neural.method import Neural
    from jaxuq.methods.neural.neighbors import Neighbors
    from jaxuq.methods.neural.presets import (
        PPO,
        Evidential,
        Gaussian,
        Laplace,
        MCDropout,
        Point,
        Quantiles,
        StudentT,
    )
    from jaxuq.methods.neural.swag import SWAG, WeightAveraging
    from jaxuq.methods.neural.variational import MeanField, Variational
    from jaxuq.methods.neural.watching import Progress
    from jaxuq.methods.principal import Principal
    from jaxuq.methods.ranked import Ranked
    from jaxuq.methods.regressor import Regressor
    from jaxuq.methods.stack import Stack

_CLASSES_BY_FILE = {
    "auto": ["Auto"],
    "base": ["Fit", "Method", "Task"],
    "forest": ["Forest"],
    "kernel.gp": ["GP"],
    "kernel.local_gp": ["LocalGP"],
    "kernel.two_scale": ["TwoScaleGP"],
    "kernel.ridge": ["KernelRidge"],
    "kernel.sparse_gp": ["SparseGP"],
    "linear": ["Linear"],
    "neural.dropout": ["Dropout"],
    "neural.ensemble": ["Ensemble"],
    "neural.inference": ["Inference", "SingleFit"],
    "neural.last_layer": ["LastLayerLaplace", "Leverage"],
    "neural.method": ["Neural"],
    "neural.presets": [
        "PPO",
        "Evidential",
        "Gaussian",
        "Laplace",
        "MCDropout",
        "Point",
        "Quantiles",
        "StudentT",
    ],
    "neural.neighbors": ["Neighbors"],
    "neural.deep_kernel": ["DeepKernel"],
    "neural.full_laplace": ["FullLaplace"],
    "neural.mcmc": ["MCMC", "NUTS"],
    "neural.swag": ["SWAG", "WeightAveraging"],
    "neural.variational": ["MeanField", "Variational"],
    "neural.watching": ["Progress"],
    "principal": ["Principal"],
    "ranked": ["Ranked"],
    "regressor": ["Regressor"],
    "stack": ["Stack"],
}
_FILES = {name: file for file, names in _CLASSES_BY_FILE.items() for name in names}
# name: (class, settings)
_PRESETS: dict[str, tuple[str, dict[str, str]]] = {
    "auto": ("Auto", {}),
    "point": ("Point", {}),
    "log_std": ("Gaussian", {"parameterization": "log_std"}),
    "log_var": ("Gaussian", {"parameterization": "log_var"}),
    "student_t": ("StudentT", {}),
    "mc_dropout": ("MCDropout", {}),
    "evidential": ("Evidential", {}),
    "ppo": ("PPO", {}),
    "ensemble": ("Ensemble", {}),
    "laplace": ("Laplace", {}),
    "neighbors": ("Neighbors", {}),
    "quantiles": ("Quantiles", {}),
    "swag": ("SWAG", {}),
    "variational": ("Variational", {}),
    "mcmc": ("MCMC", {}),
    "deep_kernel": ("DeepKernel", {}),
    "linear": ("Linear", {}),
    "gp": ("GP", {}),
    "sparse_gp": ("SparseGP", {}),
    "kernel_ridge": ("KernelRidge", {}),
}
NAMES = tuple(_PRESETS)
__all__ = [
    "GP",
    "MCMC",
    "NAMES",
    "NUTS",
    "PPO",
    "SWAG",
    "Auto",
    "DeepKernel",
    "Dropout",
    "Ensemble",
    "Evidential",
    "Fit",
    "Forest",
    "FullLaplace",
    "Gaussian",
    "Inference",
    "KernelRidge",
    "Laplace",
    "LastLayerLaplace",
    "Leverage",
    "Linear",
    "LocalGP",
    "MCDropout",
    "MeanField",
    "Method",
    "Neighbors",
    "Neural",
    "Point",
    "Principal",
    "Progress",
    "Quantiles",
    "Ranked",
    "Regressor",
    "SingleFit",
    "SparseGP",
    "Stack",
    "StudentT",
    "Task",
    "TwoScaleGP",
    "Variational",
    "WeightAveraging",
    "get",
]


def get(method: "str | Method[Any]", **settings: object) -> "Method[Any]":
    """The method of this name, with any further settings; a method object passes through.

    A registered likelihood's name gives a `Neural` with it, and a registered kernel's a `GP`.
    A scikit-learn regressor gives a `Regressor`.
    """
    if not isinstance(method, str):
        if hasattr(method, "get_params") and not isinstance(method, type):
            return _load("Regressor")(method)
        if not isinstance(method, _load("Method")):
            raise TypeError(f"method must be a name or an object like GP(), called; got {method!r}")
        method.check()
        return method
    entry = None if method in NAMES else registry.by_tag(method)
    if entry is None:
        check_choice("method", method, NAMES)
        name, usual = _PRESETS[method]
        return _load(name)(**{**usual, **settings})
    if issubclass(entry.kind, _load("Method")):
        return get(entry.kind(**settings))
    if hasattr(entry.kind, "predictive"):
        return get(_load("Neural")(likelihood=entry.kind(), **settings))
    return get(_load("GP")(entry.kind(), **settings))


def _load(name: str) -> Any:
    if name not in _FILES:
        raise AttributeError(f"module 'jaxuq.methods' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxuq.methods.{_FILES[name]}"), name)


if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
