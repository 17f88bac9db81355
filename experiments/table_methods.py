"""The table study's methods: a name or the user's own class, with the recipe flags applied."""

import dataclasses
import importlib
import os
import sys
from typing import Any

import jax

from jaxuq import methods
from jaxuq.networks import MLP

from . import common, config

_USUAL_RATES = {"soap": 1e-2}  # Any other optimiser gets 1e-3.
_FIELDS = {"dropout_rate": "rate", "ensemble_size": "size", "ppo_entropy": "entropy_weight"}


def load(name: str) -> Any:
    """A built-in method, or for "package.module:name" a class, function or object from there."""
    if ":" not in name:
        return methods.get(name)
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:  # As under `python -m`.
        sys.path.append(os.getcwd())
    try:
        own = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot load the method {name}: {error}") from None
    own = own() if callable(own) else own
    try:
        return methods.Neural(likelihood=own) if hasattr(own, "predictive") else methods.get(own)
    except TypeError as error:
        raise ValueError(f"{name}: {error}") from None


def applies(flag: str, name: str) -> bool:
    """Whether a flag changes this method."""
    is_for_networks = flag in (*config.NETWORK_FLAGS, "precision")
    if ":" not in name or not is_for_networks:
        return config.applies("table", flag, name)
    method = load(name)
    network = getattr(getattr(method, "member", method), "network", None)
    return isinstance(network, MLP) if flag in config.NETWORK_FLAGS[:3] else method.is_network


def usual_rate(flags: dict[str, Any]) -> float:
    """The learning rate where no flag gives one."""
    return _USUAL_RATES.get(flags.get("optimizer") or "soap", 1e-3)


def build(name: str, flags: dict[str, Any]) -> Any:
    """The method, with those flags that are set and apply to it."""
    given = {k: v for k, v in flags.items() if v is not None and applies(k, name)}
    own = {
        _FIELDS.get(flag, flag.removeprefix("ppo_")): value
        for flag, value in given.items()
        if flag in config.METHOD_FLAGS
    }
    if name == "auto":
        return methods.Auto(**own, precision=given["precision"])
    method: Any = methods.get(name, **own) if own else load(name)
    if not method.is_network:
        return method
    member = getattr(method, "member", method)
    shape: dict[str, Any] = {
        flag: given[flag] for flag in ("hidden", "initializer") if flag in given
    }
    if "activation" in given:
        shape["activation"] = getattr(jax.nn, given["activation"])
    recipe: dict[str, Any] = {
        flag: given[flag] for flag in ("epochs", "batch_size", "precision") if flag in given
    }
    if given.keys() & {"optimizer", "learning_rate"}:
        rate = given.get("learning_rate", usual_rate(given))
        recipe["optimizer"] = common.make_optimizer(given.get("optimizer", "soap"), rate)
    changed = dataclasses.replace(
        member,
        network=dataclasses.replace(member.network, **shape) if shape else member.network,
        training=dataclasses.replace(member.training, **recipe),
    )
    return changed if member is method else methods.Ensemble(changed, method.size)
