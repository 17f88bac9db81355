"""What `fit(init=)` takes: weights, or an earlier model."""

from collections.abc import Mapping

import numpy as np

from jaxuq.arrays import PyTree
from jaxuq.data.features import Features
from jaxuq.methods.base import Method, Start
from jaxuq.model.model import Model


def is_foreign(init: object) -> bool:
    """Whether these weights were trained outside jaxuq, and so on inputs as the user has them."""
    is_ours = isinstance(init, Mapping) and bool(init) and set(init) <= {"network", "head"}
    return not (init is None or is_ours or isinstance(init, Model))


def from_weights(weights: PyTree) -> Start:
    """From `Model.weights`, a network's parameters, or all of a Linen module's variables."""
    if not is_foreign(weights):
        return Start({"params": weights})
    if isinstance(weights, Mapping) and "params" in weights:
        buffers = {name: value for name, value in weights.items() if name != "params"}
        return Start({"params": {"network": weights["params"]}, "buffers": buffers})
    return Start({"params": {"network": weights}})


def from_model(model: Model, method: Method[object], table: np.ndarray, y: np.ndarray) -> Start:
    """From a fitted network; its head is kept if it predicts the same things."""
    params, state = dict(model.weights), model.predictor.blocks[0].fitted.final_states[0]
    likelihood = getattr(getattr(method, "member", method), "likelihood", None)
    if likelihood != state.architecture.likelihood or model.outputs != y.shape[1]:
        del params["head"]
    fingerprints = model.summary.fingerprints
    is_unseen = fingerprints is not None and not fingerprints.seen_share(table, y)
    return Start({"params": params, "buffers": state.arrays["buffers"]}, is_unseen)


def features_as_before(model: Model, table: np.ndarray) -> Features:
    """New training rows, scaled as the model's weights expect."""
    if table.shape[1:] != model.schema.shape:
        raise ValueError(
            f"init takes rows of the shape {model.schema.shape}; got {table.shape[1:]}"
        )
    return model.schema.features(table)
