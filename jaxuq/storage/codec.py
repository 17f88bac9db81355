"""Turns registered values into JSON and named arrays, and back. Nothing else is ever built."""

import dataclasses
import importlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np

from jaxuq import registry
from jaxuq.storage.archive import CannotOpenError, Json

# Imported in this order until a tag is known, so that a GP's file does not wait for Flax.
_BUILT_IN: tuple[str, ...] = (
    "linear",
    "kernel.ridge",
    "kernel.sparse_gp",
    "neural.ensemble",
    "auto",
)
_BUILT_IN += tuple(f"neural.{name}" for name in ("swag", "variational", "mcmc", "deep_kernel"))


class UnsavedOptimizer(NamedTuple):
    """Stands for an optax optimiser in a loaded model, which can predict but not train again."""

    def init(self, *args: object, **kwargs: object) -> NoReturn:
        raise ValueError("a saved model keeps no optimiser; give the method a new Training")

    def update(self, *args: object, **kwargs: object) -> NoReturn:
        self.init()


class Encoder:
    """Collects what a document leaves out.

    Attributes:
      arrays: by name.
      networks: the user's own, which are code and are not written.
      classes: those from outside jaxuq that the document names.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.networks: list[object] = []
        self.classes: list[type] = []

    def encode(self, value: Any, name: str = "value") -> Json:
        """The JSON for a value; `name` is that of the field or key which holds it."""
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray | jax.Array):
            entry = f"{len(self.arrays)}-{re.sub(r'[^A-Za-z0-9_]', '', name)[:40]}"
            self.arrays[entry] = np.asarray(value)
            return {"array": entry}
        if isinstance(value, Mapping):
            if not all(isinstance(key, str) for key in value):
                return {"pairs": [self.encode(list(pair), name) for pair in value.items()]}
            return {"dict": {key: self.encode(item, key) for key, item in value.items()}}
        if type(value) in (list, tuple):
            items = [self.encode(item, name) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if name == "optimizer":
            return {"unsaved": "optimizer"}
        if name == "activation" and (known := _networks().mlp.activation_name(value)):
            return {"activation": known}
        if name in ("network", "module") and _is_code(value):
            return self._unsaved_network(value)
        return self._record(value)

    def _record(self, value: object) -> Json:
        kind = type(value)
        entry = registry.by_class(kind)
        if entry is None:
            raise TypeError(
                f"a {kind.__name__} cannot be saved: a file holds arrays, numbers, strings, "
                "tuples, lists, dicts, and dataclasses marked with @jaxuq.register"
            )
        if not kind.__module__.startswith("jaxuq.") and kind not in self.classes:
            self.classes.append(kind)
        linen = ("parent", "name") if entry.tag == "jaxuq.networks.MLP" else ()
        names = [name for name in registry.field_names(kind) if name not in linen]
        fields = {name: self.encode(getattr(value, name), name) for name in names}
        return {"type": entry.tag, "version": entry.version, "fields": fields}

    def _unsaved_network(self, network: Any) -> Json:
        node: dict[str, Json] = {"unsaved": "network"}
        if isinstance(network, _networks().MLP):  # MC dropout may have set its rate.
            node["dropout"], network = network.dropout, dataclasses.replace(network, dropout=0.0)
        if network not in self.networks:
            self.networks.append(network)
        return node | {"number": self.networks.index(network)}


def decode(node: Json, array: Callable[[str], np.ndarray], networks: Sequence[Any]) -> Any:
    """The value that a node stands for; `array` reads one by name."""

    def each(items: dict[str, Json]) -> dict[str, object]:
        return {key: decode(item, array, networks) for key, item in items.items()}

    match node:
        case list():
            return [decode(item, array, networks) for item in node]
        case {"tuple": list(items)}:
            return tuple(decode(items, array, networks))
        case {"dict": items}:
            return each(items)
        case {"pairs": list(items)}:
            return dict(decode(items, array, networks))
        case {"array": name}:
            return array(str(name))
        case {"activation": name}:
            return _networks().ACTIVATIONS[name]
        case {"unsaved": "optimizer"}:
            return UnsavedOptimizer()
        case {"unsaved": "network", "number": number}:
            network = networks[number]
            if "dropout" in node and isinstance(network, _networks().MLP):
                return dataclasses.replace(network, dropout=node["dropout"])
            return (
                network if hasattr(network, "init_with_output") else _networks().as_network(network)
            )
        case {"type": tag, "version": version, "fields": fields}:
            entry, values = _entry(tag, version), each(fields)
            if entry.upgrade and version < entry.version:
                values = entry.upgrade(values, version)
            return entry.kind(**values)
        case dict():
            raise KeyError(f"an unknown entry {sorted(node)}")
    return node


def check_types(node: Json) -> None:
    """Raises a CannotOpenError that names the first record which this process cannot build."""
    for inner in _nodes(node):
        if inner.keys() == {"type", "version", "fields"}:
            _entry(inner["type"], inner["version"])


def _nodes(node: Json) -> Iterator[dict[str, Json]]:
    if isinstance(node, dict):
        yield node
        node = list(node["dict"].values() if node.keys() == {"dict"} else node.values())
    for item in node if isinstance(node, list) else ():
        yield from _nodes(item)


def _entry(tag: str, version: int) -> registry.Entry:
    for module in _BUILT_IN:
        if registry.by_tag(tag) is None:
            importlib.import_module(f"jaxuq.methods.{module}")
    entry, holds = registry.by_tag(tag), f"this model holds a {tag!r} of version {version}"
    if entry is None and tag.startswith("jaxuq."):
        raise CannotOpenError(f"{holds}, from a newer jaxuq; upgrade this one")
    if entry is None:
        raise CannotOpenError(f"{holds}; import the module that defines it before loading")
    if version > entry.version:
        raise CannotOpenError(f"{holds}, newer than the version {entry.version} that is installed")
    if version < entry.version and entry.upgrade is None:
        raise CannotOpenError(f"{holds}, but version {entry.version} registers no upgrade")
    return entry


def _is_code(network: Any) -> bool:
    """Whether this is a Flax module or a pair of functions that a file cannot describe."""
    networks = _networks()
    if type(network) is networks.MLP:
        return networks.mlp.activation_name(network.activation) is None
    code = (networks.Function, networks.NNX, networks.Equinox)
    return isinstance(network, code) or hasattr(network, "init_with_output")


def _networks() -> ModuleType:
    return importlib.import_module("jaxuq.networks")  # It loads Flax, so only once it is needed.
