"""Turns a model into plain JSON and arrays, and back. Only the types listed here are built."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

import jaxuq
from jaxuq import methods
from jaxuq.model import archive

_KERNELS = "Constant Linear RBF Matern12 Matern32 Matern52 RationalQuadratic Periodic Sum Product"
# The name in a file: the class today. A class may move, but its name and fields must stay.
_TYPES = {
    "Model": "model.model:Model",
    "Column": "model.columns:Column",
    "InputScaling": "model.scaling:InputScaling",
    "TargetScaling": "model.scaling:TargetScaling",
    "Reference": "model.shift:Reference",
    "Calibration": "calibration:Calibration",
    "Scores": "conformal:Scores",
    "Training": "training.recipe:Training",
    "MLP": "networks:MLP",
    "Networks": "methods.neural:Networks",
    "Posterior": "methods._posterior:Posterior",
    "Weights": "methods.linear:Weights",
    "Stack": "methods._stacking:Stack",
    "Parts": "methods.auto:Parts",
    "Hyperparameter": "kernels:Hyperparameter",
    **{f"kernel.{name}": f"kernels:{name}" for name in _KERNELS.split()},
    **{f"method.{name}": f"methods:{name}" for name in methods.CLASSES},
}
_PROBE_TOLERANCE = 1e-3


class UnsavedOptimizer(NamedTuple):
    """Stands for an optax optimiser in a loaded model, which can predict but not train again."""

    def init(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("a saved model keeps no optimiser; give the method a new Training")

    def update(self, *args: Any, **kwargs: Any) -> Any:
        return self.init()


def write(file: Any, model: Any) -> Any:
    """Writes a model. Returns the user's own Flax module, if any, which is not written."""
    writer = _Writer()
    names = model.columns and [column.name for column in model.columns]
    document = {"inputs": names, "targets": model.targets, "model": writer.encode(model)}
    if writer.network is not None:
        document["network"] = {"class": type(writer.network).__name__, "probe": _probe(model)}
    archive.write(file, document, writer.arrays)
    return writer.network


def read(file: Any, network: Any) -> Any:
    """Reads a model; `network` is the user's own module, where it had one."""
    with archive.opened(file) as (document, array):
        custom = document.get("network")
        if custom is None or network is not None:
            model = _decode(document["model"], array, network)
    if custom is None:
        return model
    if network is None:
        raise ValueError(
            f"this model needs its Flax module: load(path, network={custom['class']}())"
        )
    wrong = ValueError(
        f"this network differs from the {custom['class']} that the model was saved with"
    )
    try:
        found = _probe(model)
    except Exception as error:  # Flax has many error types for parameters that do not fit.
        raise wrong from error
    if not np.allclose(found, custom["probe"], rtol=_PROBE_TOLERANCE, atol=_PROBE_TOLERANCE):
        raise wrong
    return model


def _probe(model: Any) -> list[float]:
    """Means at fixed rows: a module of the right shapes may still compute something else."""
    shape, gaps = model.scaling.shape, len(model.scaling.gaps)
    shape = (shape[0] + gaps,) if gaps else shape
    rows = 1 + np.sin(np.arange(4 * np.prod(shape))).reshape(4, *shape)
    rows = rows.astype(np.int32) if model.scaling.std is None else rows
    return np.nan_to_num(model.method.predict(model.state, rows).mean()).ravel().tolist()


class _Writer:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.network: Any = None

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, Mapping):
            return {"dict": {key: self.encode(item) for key, item in value.items()}}
        if type(value) in (list, tuple):
            items = [self.encode(item) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        name = _type_name(value)
        if name is None:
            raise TypeError(f"{type(value).__name__} is not part of jaxuq, and cannot be saved")
        if dataclasses.is_dataclass(value):
            fields = [f.name for f in dataclasses.fields(value) if f.init]
        else:
            fields = value._fields
        fields = [field for field in fields if name != "MLP" or field not in ("parent", "name")]
        return {"type": name, "fields": {f: self._field(f, getattr(value, f)) for f in fields}}

    def _field(self, name: str, value: Any) -> Any:
        if name == "optimizer" and value is not None:
            return {"unsaved": "optimizer"}
        if name == "activation":
            return {"activation": jaxuq.networks.activation_name(value)}
        if name == "network" and not (
            _type_name(value) and jaxuq.networks.activation_name(value.activation)
        ):
            self.network = value
            return {"unsaved": "network"}
        return self.encode(value)


def _decode(node: Any, array: Callable[[int], np.ndarray], network: Any) -> Any:
    def each(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(item, array, network) for key, item in items.items()}

    match node:
        case list():
            return [_decode(item, array, network) for item in node]
        case {"tuple": items}:
            return tuple(_decode(items, array, network))
        case {"dict": items}:
            return each(items)
        case {"array": number}:
            return array(int(number))
        case {"activation": name}:
            return jaxuq.networks.ACTIVATIONS[name]
        case {"unsaved": what}:
            return network if what == "network" else UnsavedOptimizer()
        case {"type": name, "fields": fields}:
            return _class(name)(**each(fields))
        case dict():
            raise KeyError(f"an unknown entry {sorted(node)}")
    return node


def _class(name: str) -> Any:
    module, attribute = _TYPES[name].split(":")
    return getattr(importlib.import_module(f"jaxuq.{module}"), attribute)


def _type_name(value: Any) -> str | None:
    names = (name for name in _TYPES if name.split(".")[-1] == type(value).__name__)
    return next((name for name in names if _class(name) is type(value)), None)
