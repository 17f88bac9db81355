"""The methods, one to a file, and the table of their names. Each file loads on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxuq.errors import check_choice

if TYPE_CHECKING:
    from jaxuq.methods.base import Method

# name: (file, class, settings)
_TABLE: dict[str, tuple[str, str, dict[str, Any]]] = {
    "auto": ("auto", "Auto", {}),
    "point": ("point", "Point", {}),
    "log_std": ("gaussian", "Gaussian", {"parameterization": "log_std"}),
    "log_var": ("gaussian", "Gaussian", {"parameterization": "log_var"}),
    "student_t": ("student_t", "StudentT", {}),
    "mc_dropout": ("mc_dropout", "MCDropout", {}),
    "evidential": ("evidential", "Evidential", {}),
    "ppo": ("ppo", "PPO", {}),
    "ensemble": ("ensemble", "Ensemble", {}),
    "laplace": ("laplace", "Laplace", {}),
    "linear": ("linear", "Linear", {}),
    "gp": ("gp", "GP", {}),
    "sparse_gp": ("sparse_gp", "SparseGP", {}),
    "kernel_ridge": ("kernel_ridge", "KernelRidge", {}),
}
NAMES = tuple(_TABLE)
CLASSES = tuple(dict.fromkeys(name for _, name, _ in _TABLE.values()))
_FILES = {name: file for file, name, _ in _TABLE.values()} | {"Method": "base", "Neural": "neural"}
__all__ = ["NAMES", "get", *_FILES]


def get(method: "str | Method", **settings: Any) -> "Method":
    """The method of this name, with any further settings; a method object passes through."""
    if not isinstance(method, str) and isinstance(method, __getattr__("Method")):
        return method
    check_choice("method", method, NAMES)
    _, name, usual = _TABLE[str(method)]
    return __getattr__(name)(**(usual | settings))


def __getattr__(name: str) -> Any:
    if name not in _FILES:
        raise AttributeError(f"module 'jaxuq.methods' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxuq.methods.{_FILES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
