"""Cross-validating several methods on the same folds."""

import dataclasses
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxuq import methods as known
from jaxuq import metrics
from jaxuq.errors import DataWarning, check_count
from jaxuq.execution import progress
from jaxuq.model import columns, inputs
from jaxuq.model import folds as splitting
from jaxuq.model.fitting import fit
from jaxuq.predictive import Predictive

BASELINE = "linear"
_EXACT_GP_ROWS = 2_500
_MOST_SCORED = 10_000  # Rows of a fold; more would change no ranking.


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` found.

    Attributes:
      results: a row for each method, fold and target, with `metrics.summary` and the seconds.
      predictions: each method's predictions [n, outputs] of the held-out rows.
      y: those rows' targets, [n, outputs].
      targets: the outputs' names.
      notes: what was left out, methods that failed included.
    """

    results: pd.DataFrame
    predictions: dict[str, Predictive]
    y: np.ndarray
    targets: tuple[str, ...]
    notes: tuple[str, ...]

    def ranking(self, target: str | None = None) -> pd.DataFrame:
        """Means over folds for one target, the best CRPS first.

        `crps_se` is the standard error of the CRPS, and `gap_se` that of its fold-by-fold
        difference from the best method's.
        """
        rows = self.results[self.results["target"] == (target or self.targets[0])]
        table = rows.drop(columns=["fold", "target"]).groupby("method").mean().sort_values("crps")
        crps = rows.pivot(index="fold", columns="method", values="crps")
        return table.assign(crps_se=crps.sem(), gap_se=crps.sub(crps[table.index[0]], axis=0).sem())

    def __repr__(self) -> str:
        shown = ["crps", "crps_se", "rmse", "coverage", "seconds"]
        return "\n".join(f"{name}\n{self.ranking(name)[shown].round(4)}" for name in self.targets)


def usual_methods(rows: int) -> list[str]:
    """The methods that `compare` runs unless told otherwise."""
    return ["auto", "log_std", "gp" if rows <= _EXACT_GP_ROWS else "sparse_gp"]


def compare(
    x: Any,
    y: Any,
    methods: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    folds: int = 5,
    seed: int = 0,
    sample_weight: Any = None,
    groups: Any = None,
    time_ordered: bool = False,
) -> Comparison:
    """Fits each method, and a linear baseline, to each fold's other rows, and scores the fold.

    Args:
      x: as for `fit`.
      y: as for `fit`.
      methods: names or method objects, or a mapping from labels to them.
      folds: how many. With `time_ordered` they divide the later half of the rows, and each is
        predicted from the rows before it.
      seed: for the folds and the fits.
      sample_weight: as for `fit`; scores are not weighted.
      groups: as for `fit`.
      time_ordered: as for `fit`.
    """
    check_count("folds", folds, minimum=2)
    notes: list[str] = []
    rows = inputs.labelled(x, y, sample_weight, groups, notes)
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str) else methods or usual_methods(len(rows.y))
        methods = {str(method): method for method in listed}
    chosen = {name: known.get(method) for name, method in {**methods, BASELINE: BASELINE}.items()}
    if inputs.is_frame(rows.x):
        rows = dataclasses.replace(rows, x=columns.settled(rows.x, notes))
    inputs.warn(notes)
    count = len(rows.y)
    if count < 2 * folds:
        raise ValueError(f"{folds} folds need at least {2 * folds} rows; there are {count}")
    if time_ordered:
        held = splitting.latest(count, folds, 0.5, rows.groups)
        trained = [
            np.setdiff1d(np.arange(count), np.concatenate(held[i:])) for i in range(len(held))
        ]
    else:
        held = splitting.partition(count, folds, seed, rows.groups)
        trained = [np.delete(np.arange(count), fold) for fold in held]
    held = [fold[:: -(-len(fold) // _MOST_SCORED)] for fold in held]
    table = rows.y.reshape(count, -1)
    targets = rows.targets or tuple(f"y{i + 1}" for i in range(table.shape[1]))
    records, predictions = [], {}
    with progress.bar("compare", len(chosen) * len(held), unit="fit") as bar:
        for name, method in chosen.items():
            parts, found = [], []
            try:
                for fold, (train, test) in enumerate(zip(trained, held, strict=True)):
                    part, seconds = _fit_and_predict(rows, train, test, method, seed, time_ordered)
                    parts.append(part)
                    for i, target in enumerate(targets):
                        scores = metrics.summary(part[:, i], table[test, i])
                        labels = {"method": name, "fold": fold, "target": target}
                        found.append(labels | scores | {"seconds": seconds})
                    bar.update()
            except ValueError as error:
                if name == BASELINE:
                    raise
                notes.append(f"left out {name}: {error}")
                inputs.warn(notes[-1:])
                continue
            records += found
            predictions[name] = _joined(parts)
    y = table[np.concatenate(held)]
    return Comparison(pd.DataFrame(records), predictions, y, targets, tuple(notes))


def _fit_and_predict(
    rows: inputs.Rows, train: np.ndarray, test: np.ndarray, method: Any, seed: int, ordered: bool
) -> tuple[Predictive, float]:
    known, started = rows.take(train), time.perf_counter()
    options = {"sample_weight": known.weight, "groups": known.groups, "time_ordered": ordered}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # A fold is bound to lack rare categories.
        model = fit(known.x, known.y.reshape(len(train), -1), method, seed=seed, **options)
        return model.predict(rows.take(test).x), time.perf_counter() - started


def _joined(parts: list[Predictive]) -> Predictive:
    """Joins folds whose models chose different numbers of components, with weightless repeats."""
    most = max(part.loc.shape[-1] for part in parts)

    def widen(part: Predictive) -> Predictive:
        index = np.arange(most) % part.loc.shape[-1]
        fields = {k: v[..., index] for k, v in vars(part).items() if isinstance(v, np.ndarray)}
        fields["weights"] = fields["weights"] * (np.arange(most) == index)
        return part.replace(**fields)

    return Predictive.concatenate([widen(part) for part in parts])
