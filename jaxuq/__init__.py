"""Uncertainty for regression, on JAX and Flax.

    model = jaxuq.fit(x, y)
    lower, upper = model.predict(x_new).interval(0.9)

Every name loads on first use, so that `import jaxuq.losses` costs no more than JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxuq.errors import DataWarning, DivergenceError
    from jaxuq.model.comparison import compare
    from jaxuq.model.fitting import fit, fit_seeds
    from jaxuq.model.model import Model, load
    from jaxuq.predictive import Predictive

__version__ = "0.1.0"
__all__ = [
    "DataWarning",
    "DivergenceError",
    "Model",
    "Predictive",
    "compare",
    "fit",
    "fit_seeds",
    "load",
]

_HOMES = {
    "DataWarning": "errors",
    "DivergenceError": "errors",
    "Model": "model.model",
    "Predictive": "predictive",
    "compare": "model.comparison",
    "fit": "model.fitting",
    "fit_seeds": "model.fitting",
    "load": "model.model",
}
_MODULES = (
    "conformal",
    "execution",
    "files",
    "kernels",
    "losses",
    "methods",
    "metrics",
    "networks",
    "optimizers",
    "plots",
    "report",
    "sklearn",
    "tables",
    "training",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxuq.{_HOMES[name]}"), name)
    if name in _MODULES:
        return importlib.import_module(f"jaxuq.{name}")
    raise AttributeError(f"module 'jaxuq' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES])
