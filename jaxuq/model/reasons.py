"""Which inputs a model's mean and uncertainty depend on, and how."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jaxuq.data.columns import Column
from jaxuq.data.rows import Inputs, as_table, is_frame
from jaxuq.data.schema import Schema
from jaxuq.distributions import Predictive
from jaxuq.errors import check_choice, check_fraction

if TYPE_CHECKING:
    import pandas as pd

Predict = Callable[[np.ndarray], Predictive]
_PREDICTED_ROWS, _LEAST_ROWS, _MOST_ROWS = 10_000, 50, 1_000  # In all; and for each input.
_EFFECT_ROWS, _EFFECT_POINTS = 50, 15


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """Some of the user's rows as a table of numbers, and where each named input lies in it."""

    table: np.ndarray
    inputs: dict[str, slice]
    columns: dict[str, Column]
    frame: "pd.DataFrame | None"

    @classmethod
    def of(cls, schema: Schema, x: Inputs) -> "Sample":
        """The rows in a fixed random order."""
        table = schema.encode(x, [])[0]
        if table.ndim != 2 or len(table) < 2:
            raise ValueError(f"this needs a table of two or more rows; got the shape {table.shape}")
        columns = schema.columns or [Column(f"x{n}", "number") for n in range(table.shape[1])]
        ends = np.cumsum([column.width for column in columns])
        inputs = {c.name: slice(end - c.width, end) for c, end in zip(columns, ends, strict=True)}
        rows = np.random.default_rng(0).permutation(len(table))[: 10 * _MOST_ROWS]
        frame = as_table(x).iloc[rows] if is_frame(as_table(x)) else None
        return cls(table[rows].astype(float), inputs, {c.name: c for c in columns}, frame)

    def as_written(self, name: str, numbers: np.ndarray) -> object:
        """An input's values in the user's own terms."""
        import pandas as pd

        from jaxuq.data import frames

        column = self.columns[name]
        if column.kind == "category" and self.frame is not None:
            codes = self.table[:, self.inputs[name].start]
            labels = self.frame[frames.find(self.frame.columns, [name])[0]]
            return [str(labels.iloc[int(np.argmax(codes == code))]) for code in numbers]
        if column.kind == "category":
            return [column.levels[int(code)] for code in numbers]
        if column.kind == "date" and not column.clock:
            return pd.to_datetime(numbers, unit="D")
        return numbers.astype(bool) if column.kind == "flag" else numbers


def importance(predict: Predict, sample: Sample) -> "pd.DataFrame":
    """See `Model.importance`; `predict` gives one output."""
    import pandas as pd

    count = int(np.clip(_PREDICTED_ROWS // len(sample.inputs), _LEAST_ROWS, _MOST_ROWS))
    rows, others = sample.table[:count], np.roll(sample.table, 1, axis=0)[:count]

    def summary(table: np.ndarray) -> np.ndarray:
        mean, aleatoric, epistemic = predict(table).moments()
        return np.array([mean, np.sqrt(aleatoric + epistemic)])

    usual, results = summary(rows), {}
    for name, place in sample.inputs.items():
        swapped = rows.copy()
        swapped[:, place] = others[:, place]
        halves = (summary(swapped) - usual) ** 2 / 2
        size = np.sqrt(halves.mean(1))
        error = halves.std(1) / len(rows) ** 0.5 / (2 * size + 1e-300)
        results[name] = [size[0], error[0], size[1], error[1]]
    names = ["mean", "mean_se", "uncertainty", "uncertainty_se"]
    frame = pd.DataFrame.from_dict(results, orient="index", columns=names).rename_axis("input")
    return frame.sort_values("mean", ascending=False, kind="stable")


def effect(
    predict: Predict,
    loadings: Callable[[np.ndarray], np.ndarray],
    sample: Sample,
    name: str,
    coverage: float,
) -> "pd.DataFrame":
    """See `Model.effect`; `loadings` gives one output's, [n, r]."""
    import pandas as pd
    from scipy.special import ndtri

    check_choice("input", name, sample.inputs)
    check_fraction("coverage", coverage)
    column, values = sample.columns[name], sample.table[:, sample.inputs[name]]
    values = values[~np.isnan(values[:, 0])]
    if not len(values):
        raise ValueError(f"no row has a value of {name!r}")
    points = np.unique(values, axis=0)
    if column.kind == "category":  # Codes go from the most frequent label on.
        points = points[:_EFFECT_POINTS]
    elif len(points) > _EFFECT_POINTS:
        ranks = np.linspace(0.01, 0.99, _EFFECT_POINTS) * len(values)
        points = np.unique(values[np.argsort(values[:, 0])[ranks.astype(int)]], axis=0)
    shape = (len(points), min(_EFFECT_ROWS, len(sample.table)))
    rows = np.tile(sample.table[: shape[1]], (len(points), 1))
    rows[:, sample.inputs[name]] = points.repeat(shape[1], axis=0)
    means, aleatoric, epistemic = (moment.reshape(shape) for moment in predict(rows).moments())
    centre, doubt = (
        means.mean(1),
        np.linalg.norm(loadings(rows).reshape(*shape, -1).mean(1), axis=1),
    )
    reach, std = ndtri((1 + coverage) / 2) * doubt, np.sqrt(aleatoric + epistemic).mean(1)
    results = np.c_[centre, centre - reach, centre + reach, std]
    index = pd.Index(sample.as_written(name, points[:, 0]), name=name)
    return pd.DataFrame(results, index, ["mean", "lower", "upper", "std"])
