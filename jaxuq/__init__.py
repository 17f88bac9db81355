"""Uncertainty for regression, on JAX and Flax.

    model = jaxuq.fit(x, y)
    lower, upper = model.predict(x_new).interval(0.9)

Every name loads on first use, so that `import jaxuq.losses` costs no more than JAX.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING

from jaxuq.errors import DataWarning, DivergenceError
from jaxuq.registry import register
from jaxuq.version import VERSION

if TYPE_CHECKING:
    from jaxuq import (
        conformal,
        distributions,
        functional,
        kernels,
        likelihoods,
        losses,
        methods,
        metrics,
        networks,
        optimizers,
        plots,
        report,
        tables,
        testing,
        training,
    )
    from jaxuq.calibration import calibrate
    from jaxuq.comparison import compare
    from jaxuq.conformal import conformalize
    from jaxuq.data.streams import Stream
    from jaxuq.distributions import Predictive
    from jaxuq.execution.runtime import Runtime
    from jaxuq.likelihoods import Censored
    from jaxuq.model.fitting import fit, fit_seeds
    from jaxuq.model.model import Model, load
    from jaxuq.model.wrapping import wrap

__version__ = VERSION
__all__ = [
    "Censored",
    "DataWarning",
    "DivergenceError",
    "Model",
    "Predictive",
    "Runtime",
    "Stream",
    "calibrate",
    "compare",
    "conformal",
    "conformalize",
    "distributions",
    "fit",
    "fit_seeds",
    "functional",
    "kernels",
    "likelihoods",
    "load",
    "losses",
    "methods",
    "metrics",
    "networks",
    "optimizers",
    "plots",
    "register",
    "report",
    "tables",
    "testing",
    "training",
    "wrap",
]

_HOMES = {
    "Censored": "likelihoods",
    "Model": "model.model",
    "Predictive": "distributions",
    "Runtime": "execution.runtime",
    "Stream": "data.streams",
    "calibrate": "calibration",
    "compare": "comparison",
    "conformalize": "conformal",
    "fit": "model.fitting",
    "fit_seeds": "model.fitting",
    "load": "model.model",
    "wrap": "model.wrapping",
}


def _load(name: str) -> object:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jaxuq.{_HOMES[name]}"), name)
    if name.isidentifier() and importlib.util.find_spec(f"jaxuq.{name}"):
        return importlib.import_module(f"jaxuq.{name}")
    raise AttributeError(f"module 'jaxuq' has no attribute {name!r}")


if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
