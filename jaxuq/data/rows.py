"""Checks what a user passes to `fit` and `predict`, and turns it into arrays."""

import dataclasses
import sys
import warnings
from typing import Any, TypeAlias

import numpy as np

from jaxuq.data.columns import Column
from jaxuq.errors import DataWarning

# An array, nested lists, a frame, a series or column names. Frames are told by their class at run
# time, so that arrays never pay for importing pandas.
Inputs: TypeAlias = Any


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """Checked rows, all with at least one target and a positive weight.

    Attributes:
      x: an array [n, ...] or a DataFrame.
      y: [n] or [n, outputs].
      weight: [n].
      groups: codes from zero, [n], or None.
      targets: the names of the target's columns, if it has any.
      positions: each row's number among those that were given.
    """

    x: Inputs
    y: np.ndarray
    weight: np.ndarray
    groups: np.ndarray | None
    targets: tuple[str, ...]
    positions: np.ndarray

    def take(self, rows: np.ndarray) -> "Rows":
        """The rows with these numbers."""
        x = self.x.iloc[rows] if is_frame(self.x) else self.x[rows]
        groups = (
            None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        )
        return Rows(x, self.y[rows], self.weight[rows], groups, self.targets, self.positions[rows])

    def label(self, row: int | np.integer) -> object:
        """What the user calls this row: its entry in a frame's index, or else its position."""
        return self.x.index[row] if is_frame(self.x) else self.positions[row]


def as_table(x: Inputs) -> Inputs:
    """A pandas DataFrame for any kind of frame, series or array of dates; others pass through."""
    x = _to_pandas(x)
    if isinstance(x, np.ndarray) and x.dtype.kind in "Mm" and x.ndim <= 2:
        import pandas as pd

        return pd.DataFrame(x)
    return x.to_frame() if _is_pandas(x, "Series") else x


def labelled(x: Inputs, y: Inputs, weight: Inputs, groups: Inputs, notes: list[str]) -> Rows:
    """Checks a training or scoring set. With a DataFrame, the rest may be names of its columns."""
    x, (y, weight, groups) = as_table(x), map(_to_pandas, (y, weight, groups))
    if is_frame(x):
        _check_aligned(x, y=y, sample_weight=weight, groups=groups)
        x, y, weight, groups = _split_off(x, y, weight, groups)
    else:
        x = as_rows(x)
    y, targets = _target(y)
    weight = np.ones(len(y)) if weight is None else _target(weight, "sample_weight")[0]
    groups = None if groups is None else _group_codes(groups)
    for name, values in (("y", y), ("sample_weight", weight), ("groups", groups)):
        if values is not None and (len(values) != len(x) or (name != "y" and values.ndim > 1)):
            raise ValueError(f"x has shape {x.shape} but {name} has shape {values.shape}")
    if not len(y):
        raise ValueError("there are no rows")
    if not (weight >= 0).all():
        raise ValueError(f"sample_weight is negative or missing in row {np.argmin(weight >= 0)}")
    absent = np.isnan(y.reshape(len(y), -1))
    known = ~absent.all(1)
    if not (known & (weight > 0)).any():
        raise ValueError("no row has " + ("a weight above zero" if known.any() else "a target"))
    if (empty := absent[weight > 0].all(0)).any():
        raise ValueError(
            f"no row has the target {targets[empty.argmax()] if targets else empty.argmax()!r}"
        )
    if not known.all():
        notes.append(f"left out {(~known).sum():,} of {len(y):,} rows, which have no target")
    rows, kept = Rows(x, y, weight, groups, targets, np.arange(len(y))), known & (weight > 0)
    return rows if kept.all() else rows.take(np.flatnonzero(kept))


def matching_targets(rows: Rows, names: tuple[str, ...], outputs: int) -> np.ndarray:
    """The targets [n, outputs] in training's order: by name, where both sides have names."""
    y = rows.y.reshape(len(rows.y), -1)
    if y.shape[1] != outputs:
        raise ValueError(f"y has shape {rows.y.shape}, but the model has {outputs} output(s)")
    if outputs == 1 or not (names and rows.targets):
        return y
    from jaxuq.data.frames import find

    return y[:, [rows.targets.index(str(name)) for name in find(rows.targets, names)]]


def encode(
    x: Inputs,
    columns: tuple[Column, ...] | None,
    headers: tuple[tuple[str, ...], ...],
    shape: tuple[int, ...],
    notes: list[str],
) -> tuple[np.ndarray, np.ndarray]:
    """New rows as an array [n, *shape], and which hold a category that training never saw.

    An array in a frame's place holds the used columns, or those of one of the `headers`.
    """
    x = _to_pandas(x)
    if columns is None:
        table = shaped(as_rows(x), shape)
        return table, np.zeros(len(table), bool)
    import pandas as pd

    from jaxuq.data import frames

    names = [column.name for column in columns]
    if isinstance(x, pd.Series):  # One row, or the one column.
        x = x.to_frame(names[0]) if len(names) == 1 and names[0] not in x else x.to_frame().T
    elif isinstance(x, dict):
        x = pd.DataFrame(x if any(map(np.ndim, x.values())) else [x])
    elif not isinstance(x, pd.DataFrame):
        x = np.asarray(x, dtype=None if hasattr(x, "dtype") else object)
        header = next((h for h in headers if x.shape[1:] == (len(h),)), names)
        x = pd.DataFrame(shaped(x, (len(header),)), columns=header).infer_objects()
    return frames.encode(columns, x, notes)


def as_rows(x: Inputs, name: str = "x") -> np.ndarray:
    """A numeric array [n, ...] without infinities; integers stay integers."""
    array = _as_array(x, name)
    if 0 in array.shape[1:]:
        raise ValueError(f"{name} has no columns: its shape is {array.shape}")
    return array[:, None] if array.ndim == 1 else array


def is_frame(value: Inputs) -> bool:
    """Whether this is a DataFrame, without importing pandas to find out."""
    return _is_pandas(value, "DataFrame")


def warn(notes: list[str]) -> None:
    """Tells the caller's caller of each note."""
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=3)


def _to_pandas(value: Inputs) -> Inputs:
    """Polars' and Arrow's frames and series as those of pandas, with every digit of an integer."""
    if type(value).__name__ == "LazyFrame":
        value = value.collect()
    is_pandas = is_frame(value) or _is_pandas(value, "Series")
    if is_pandas or not (
        hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    ):
        return value
    from jaxuq.data import frames

    return frames.from_arrow(value)


def _check_aligned(frame: Inputs, **others: Inputs) -> None:
    """pandas pairs these by index, and jaxuq by position; if that differs, neither is safe."""
    for name, value in others.items():
        if (is_frame(value) or _is_pandas(value, "Series")) and len(value) == len(frame):
            reordered = not value.index.equals(frame.index) and value.index.isin(frame.index).all()
            if reordered:
                raise ValueError(
                    f"{name} has the index of x in another order; pass {name}.loc[x.index] to pair "
                    f"them by index, or {name}.to_numpy() to pair them by position"
                )


def _is_pandas(value: Inputs, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def shaped(x: Inputs, shape: tuple[int, ...]) -> Inputs:
    """Checks that rows have this shape; [n] stands for [n, 1]."""
    rows = x[:, None] if x.ndim == 1 else x
    if rows.shape[1:] != shape:
        hint = "; pass one row as x[None]" if x.size == np.prod(shape) else ""
        raise ValueError(f"x has shape {x.shape}, but the model takes rows of shape {shape}{hint}")
    return rows


def _as_array(values: Inputs, name: str) -> np.ndarray:
    if hasattr(values, "toarray"):
        raise TypeError(f"{name} is sparse; pass {name}.toarray()")
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        elif is_frame(values) or _is_pandas(values, "Series"):
            values = values.to_numpy(float, na_value=np.nan)
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise ValueError("it is complex")
        small = array.dtype.kind in "iu" and np.abs(array).max(initial=0) < 2**31
        if array.dtype != np.float32:
            array = array.astype(np.int32 if small else float, copy=False)
    except (TypeError, ValueError) as error:
        hint = "; pass labels and dates in a DataFrame" if name == "x" else ""
        raise ValueError(f"{name} must be a rectangular array of numbers ({error}){hint}") from None
    if array.ndim == 0:
        raise ValueError(f"{name} must have one entry for each row; got {values!r}")
    if np.isinf(array).any():
        place = np.argwhere(np.isinf(array))[0].tolist()
        raise ValueError(f"{name} holds an infinite value at {place}")
    return array


def _target(y: Inputs, name: str = "y") -> tuple[np.ndarray, tuple[str, ...]]:
    if is_frame(y) or _is_pandas(y, "Series"):
        from jaxuq.data.frames import as_numbers

        items = list(y.items()) if is_frame(y) else [(y.name, y)]
        names = tuple(str(label) for label, _ in items if label is not None)
        values = np.column_stack([as_numbers(column) for _, column in items])
        return values.reshape(y.shape), names
    values = _as_array(y, name).astype(float)
    if values.ndim > 2 or 0 in values.shape[1:]:
        raise ValueError(
            f"{name} must have shape [n] or [n, outputs]; got {values.shape}. Only a network of "
            "your own, in fit, takes a dense target"
        )
    return values, ()


def _group_codes(groups: Inputs) -> np.ndarray:
    import pandas as pd

    if np.ndim(groups) != 1:
        raise ValueError(f"groups must hold one label for each row; got shape {np.shape(groups)}")
    return pd.factorize(pd.Series(groups), use_na_sentinel=False)[0]


def _split_off(frame: Inputs, *others: Inputs) -> tuple[Inputs, ...]:
    """Takes named columns out of the inputs, and any copy of the target, which would leak it."""
    from jaxuq.data.frames import find

    values, taken = list(others), []
    for index, value in enumerate(others):
        # Only the target can be a list of names: for groups, a list of words holds the labels.
        listed = index == 0 and isinstance(value, list | tuple) and len(value) > 0
        if isinstance(value, str) or (listed and all(isinstance(name, str) for name in value)):
            names = find(frame.columns, value if listed else [value])
            values[index] = frame[names if listed else names[0]]
            taken += names
    target = values[0].to_frame() if _is_pandas(values[0], "Series") else values[0]
    if is_frame(target):
        taken += [n for n in target if n in frame and frame[n].equals(target[n])]
    return frame.drop(columns=taken) if taken else frame, *values
