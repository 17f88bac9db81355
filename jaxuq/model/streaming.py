"""A fit to a stream. One window is the sample that decides the schema, folds and calibration."""

import contextlib
import dataclasses
import math
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxuq.data import rows as checking
from jaxuq.data.dataset import Dataset
from jaxuq.data.features import Features
from jaxuq.data.outputs import OutputPlan
from jaxuq.data.rows import Inputs
from jaxuq.data.schema import Schema
from jaxuq.methods.base import Method
from jaxuq.training.feed import Windows
from jaxuq.training.step import Batch

if TYPE_CHECKING:  # Slow to import, and a fit to arrays does without Arrow.
    from jaxuq.data.streams import Stream
    from jaxuq.execution.spool import Spool

# From all outputs [n, outputs] to what one fit learns, [n, k]; NaN for a row that it leaves out.
Targets = Callable[[np.ndarray], np.ndarray]

_WHOLE_TABLE_OPTIONS = ("groups", "time_ordered", "cv", "validation")
_GROSS_REACH = 1.0  # Beyond the sample's targets, in units of their range on the method's scale.


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """The inputs of a spool's first window, which stand in for x."""

    x: Inputs
    spool: "Spool"


@contextlib.contextmanager
def sampled(stream: "Stream", method: Method[Any], options: Mapping[str, Any]) -> Iterator[dict]:
    """The x and y for `fit_seeds`, while the stream lies in a temporary folder."""
    from jaxuq.execution.spool import Spool

    for name in _WHOLE_TABLE_OPTIONS:
        if options[name] is not None and options[name] is not False:
            raise ValueError(
                f"a stream's held-out rows are chosen at random, so it takes no {name}"
            )
    if not method.reads_windows:
        raise ValueError(f"{method!r} needs all rows in memory; a stream suits auto and networks")
    names, weight = options["y"], options["sample_weight"]
    listed = names if isinstance(names, list | tuple) else [names]
    if not all(isinstance(name, str | None) for name in (*listed, weight)):
        raise TypeError("with a stream, y and sample_weight must be names of its columns")
    with tempfile.TemporaryDirectory(prefix="jaxuq-") as folder:
        spool = Spool(stream, Path(folder))
        x, y = spool.window(0)
        if (y is None) == (names is None):
            raise ValueError("name the target of a stream of frames, but not of (x, y) batches")
        yield {
            "x": Sample(x, spool) if spool.windows > 1 else x,
            "y": y if names is None else names,
        }


class Remainder:
    """The other windows, read as the sample was.

    Attributes:
      left_out: for each window that was read, how many targets were impossible or gross.
    """

    def __init__(
        self,
        spool: "Spool",
        names: tuple[Inputs, Inputs],
        schema: Schema,
        data: Dataset,
        plans: Sequence[OutputPlan],
    ) -> None:
        self._spool, self._names, self._schema, self._plans = spool, names, schema, plans
        self._sampled_rows, self._lock = len(data.y), threading.Lock()
        self._latest: dict[int, Batch] = {}
        self.left_out: dict[int, int] = {}

    def windows(self, targets: Targets, rows: int) -> Windows:
        """For a fit to this many of the sample's rows; if they are few, windows are joined."""
        spool, share = self._spool, rows / self._sampled_rows
        others = np.arange(1, spool.windows)
        groups = np.array_split(others, math.ceil(len(others) / max(1, int(1 / share))))

        def load(number: int) -> Batch | None:
            with self._lock:  # Networks that train side by side would each hold a raw window.
                parts = [self._select(self._read(int(own)), targets) for own in groups[number]]
            x = parts[0].x
            for part in parts[1:]:
                x = x.followed_by(part.x)
            y, weight = (np.concatenate([part[field] for part in parts]) for field in (1, 2))
            return Batch(x, y, weight / weight.mean()) if len(y) else None

        size = share * spool.rows / spool.windows
        return Windows([math.ceil(size * len(group)) for group in groups], load)

    def notes(self) -> list[str]:
        """What was left out beyond the sample."""
        count = sum(self.left_out.values())
        message = (
            f"left out {count:,} further target(s), outside the support or far from all others"
        )
        return [message] if count else []

    @staticmethod
    def _select(window: Batch, targets: Targets) -> Batch:
        y = targets(window.y)
        kept = ~np.isnan(y).any(1)
        return (
            window._replace(y=y)
            if kept.all()
            else Batch(window.x[kept], y[kept], window.weight[kept])
        )

    def _read(self, number: int) -> Batch:
        if number not in self._latest:
            self._latest.clear()
            (x, y), (names, weight) = self._spool.window(number), self._names
            rows = checking.labelled(x, names if y is None else y, weight, None, [])
            features: Features = self._schema.features(self._schema.encode(rows.x, [])[0])
            y = rows.y.reshape(len(rows.y), -1)
            wrong = np.column_stack([*map(_is_wrong, self._plans, y.T)])
            self.left_out[number] = int(wrong.sum())
            self._latest[number] = Batch(features, np.where(wrong, np.nan, y), rows.weight)
        return self._latest[number]


def _is_wrong(plan: OutputPlan, y: np.ndarray) -> np.ndarray:
    """Which targets [n] the support rules out, or screening would have found gross."""
    is_possible = plan.support.holds(y)
    low, high = np.nanmin(plan.latent), np.nanmax(plan.latent)
    latent, reach = plan.latent_of(np.where(is_possible, y, np.nan)), _GROSS_REACH * (high - low)
    return ~np.isnan(y) & (~is_possible | (latent < low - reach) | (latent > high + reach))
