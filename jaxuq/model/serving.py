"""A model's moments and intervals as one program: for an accelerator, or for export."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import jax.export
import numpy as np

from jaxuq.arrays import Array, PyTree
from jaxuq.data.features import Features
from jaxuq.data.schema import Schema
from jaxuq.distributions import Predictive
from jaxuq.errors import check_fraction
from jaxuq.execution import devices
from jaxuq.execution.programs import map_rows
from jaxuq.methods.base import POOL_PASSES

_LEAST_WIDTH = 1e-4  # Relative to the mean; float32 gives a narrower interval under three digits.


class Questions(NamedTuple):
    """The levels of the quantiles, and the coverage of the interval."""

    levels: tuple[float, ...]
    coverage: float

    @classmethod
    def checked(cls, quantiles: Sequence[float], coverage: float) -> "Questions":
        """Raises a ValueError for a level that is no probability."""
        levels = np.asarray(quantiles, float)
        if levels.ndim != 1 or not np.all((levels > 0) & (levels < 1)):
            raise ValueError(f"quantiles must list levels between 0 and 1; got {quantiles!r}")
        check_fraction("coverage", coverage)
        return cls(tuple(levels.tolist()), coverage)

    def answer(self, prediction: Predictive) -> dict[str, Array]:
        """The "mean", "std", "lower" and "upper" [n, ...], and any "quantiles" [levels, n, ...]."""
        mean, aleatoric, epistemic = prediction.moments()
        lower, upper = prediction.interval(self.coverage)
        answers = {
            "mean": mean,
            "std": (aleatoric + epistemic) ** 0.5,
            "lower": lower,
            "upper": upper,
        }
        return answers | ({"quantiles": prediction.quantile(self.levels)} if self.levels else {})


class Servable(Protocol):
    """What serving needs to know of a model."""

    @property
    def schema(self) -> Schema:
        """How it reads rows."""

    def _from_features(self, features: Features) -> Predictive: ...

    def _finished(self, prediction: Predictive, x: None) -> Predictive: ...


def export(
    model: Servable, questions: Questions, platforms: Sequence[str] | None
) -> jax.export.Exported:
    """See `Model.export`."""
    schema = model.schema
    is_plain = schema.scaling.std is None and not (schema.imputer or schema.columns)
    dtype = np.int32 if is_plain and len(schema.shape) == 1 else np.float32  # Tokens stay whole.
    rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *schema.shape), dtype)

    def serve(table: jax.Array) -> dict[str, Array]:
        return _answer(model, schema.features(table), questions)

    program = jax.jit(serve)
    if not devices.has_float64() and "pure_callback" in str(program.trace(rows).jaxpr):
        raise ValueError(
            "this model holds a GP that needs float64, which a TPU lacks; export it from a CPU or "
            "a GPU, or fit it with Auto(keep_rows=False)"
        )
    return jax.export.export(program, platforms=platforms)(rows)


def on_device(model: Servable, table: np.ndarray, questions: Questions) -> dict[str, Array] | None:
    """The answers, from one program for each block of rows; None if float32 would blur them."""
    features = model.schema.features(table)  # On the host, so that large inputs keep their digits.
    rows = (features.numbers, features.missing, features.codes)
    answers = map_rows(functools.partial(_by_row, questions), model, rows, POOL_PASSES)
    if np.any(answers["std"] < _LEAST_WIDTH * np.abs(answers["mean"])):
        return None
    if questions.levels:
        answers["quantiles"] = np.moveaxis(answers["quantiles"], 1, 0)
    return {name: values.astype(float) for name, values in answers.items()}


@functools.partial(jax.jit, static_argnums=0)
def _by_row(questions: Questions, model: Servable, rows: PyTree) -> dict[str, Array]:
    numbers, missing, codes = rows
    answers = _answer(model, Features(numbers, missing, codes, model.schema.layout), questions)
    return {n: a.swapaxes(0, 1) if n == "quantiles" else a for n, a in answers.items()}


def _answer(model: Servable, features: Features, questions: Questions) -> dict[str, Array]:
    return questions.answer(model._finished(model._from_features(features), None))
