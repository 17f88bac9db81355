"""What the studies share: recipes from flags, stored predictions, summaries and figures."""

import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxuq
from jaxuq import Predictive, methods
from jaxuq.networks import MLP
from jaxuq.storage import values
from jaxuq.training import Training


def recipe(settings: dict[str, Any]) -> dict[str, Any]:
    """The `network` and `training` of a published recipe."""
    activation = getattr(jax.nn, settings["activation"])
    optimizer = make_optimizer(settings["optimizer"], settings["learning_rate"])
    return {
        "network": MLP(settings["hidden"], activation, settings["initializer"]),
        "training": Training(
            settings["epochs"], settings["batch_size"], optimizer, precision=settings["precision"]
        ),
    }


def make_optimizer(name: str, learning_rate: float) -> Any:
    """One of optax's, or jaxuq's own."""
    import optax

    return (jaxuq.optimizers.soap if name == "soap" else getattr(optax, name))(learning_rate)


def with_defaults(name: str, precision: Any, epochs: int | None = None, effort: float = 1) -> Any:
    """A named method with its own defaults, but for what the flags say."""
    method: Any = methods.get(name)
    if name == "auto":
        return methods.Auto(effort, precision)
    if isinstance(getattr(method, "member", method), methods.Neural):
        own = getattr(method, "member", method).training
        return methods.get(
            name, training=dataclasses.replace(own, epochs=epochs, precision=precision)
        )
    return method


def as_arrays(prediction: Predictive) -> dict[str, np.ndarray]:
    """A prediction as an entry of a part's file."""
    return {"prediction": np.frombuffer(values.to_bytes(prediction), np.uint8)}


def as_prediction(arrays: dict[str, np.ndarray]) -> Predictive:
    """The inverse of `as_arrays`."""
    return values.from_bytes(arrays["prediction"].tobytes())


def summary(results: pd.DataFrame, by: Any, formats: dict[str, str]) -> pd.DataFrame:
    """Each column's mean and standard error, as text in its format."""

    def describe(column: pd.Series) -> str:
        form, mean, error = formats[str(column.name)], column.mean(), column.sem()
        if np.isnan(mean):
            return "-"
        return f"{mean:{form}}" + ("" if np.isnan(error) else f" ± {error:{form}}")

    groups = results.groupby(by, sort=False)
    return pd.DataFrame({name: groups[name].agg(describe) for name in formats})


def figure(columns: int, count: int | None = None, size: tuple[float, float] = (4, 3.3)) -> Any:
    """A figure and its `count` axes, made without pyplot, which may want a screen."""
    from matplotlib.figure import Figure

    count = count or columns
    columns = min(columns, count)
    rows = -(-count // columns)
    made = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return made, [made.add_subplot(rows, columns, place + 1) for place in range(count)]


def bars(ax: Any, results: pd.DataFrame, column: str, published: dict[str, float]) -> None:
    """Each method's mean and standard error, with the published figure as a diamond."""
    groups = results.groupby("method", sort=False)[column]
    names = list(groups.mean().index)
    ax.barh(names, groups.mean(), xerr=groups.sem().fillna(0), capsize=3, color="#9ecae1")
    if shown := [name for name in names if name in published]:
        ax.plot([published[name] for name in shown], shown, "D", color="C3", label="published")
        ax.legend(fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
    ax.invert_yaxis()
    ax.locator_params("x", nbins=5)
    ax.set_xlabel(column.replace("_", " "))
