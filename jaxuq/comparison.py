"""Cross-validating several methods on the same folds."""

import dataclasses
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxuq import methods as named
from jaxuq import metrics
from jaxuq.data import folds as splitting
from jaxuq.data import frames, screening
from jaxuq.data.dataset import Supports, with_copies_together
from jaxuq.data.folds import Fold
from jaxuq.data.rows import Inputs, Rows, is_frame, labelled, warn
from jaxuq.distributions import Predictive
from jaxuq.errors import DataWarning, DivergenceError, TooLargeError, check_count
from jaxuq.execution import progress
from jaxuq.methods.base import Method
from jaxuq.model.fitting import fit

Choice = str | Method[Any]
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
      notes: what was left out, methods that diverged or were past their limits included.
      fold: the number of each held-out row's, [n].
    """

    results: pd.DataFrame
    predictions: dict[str, Predictive]
    y: np.ndarray
    targets: tuple[str, ...]
    notes: tuple[str, ...]
    fold: np.ndarray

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
    x: Inputs,
    y: Inputs,
    methods: Choice | Sequence[Choice] | Mapping[str, Choice] | None = None,
    *,
    folds: int = 5,
    seed: int = 0,
    sample_weight: Inputs = None,
    groups: Inputs = None,
    time_ordered: bool | str = False,
    support: Supports = None,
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
      support: as for `fit`.
    """
    check_count("folds", folds, minimum=2)
    notes: list[str] = []
    rows = labelled(x, y, sample_weight, groups, notes)
    chosen = _by_label(methods or usual_methods(len(rows.y)))
    rows = screening.without_gross_targets(rows, notes)
    columns = frames.infer(rows.x, []) if is_frame(rows.x) else None
    rows = screening.in_time_order(rows, columns, time_ordered, notes)[1]
    if columns:
        rows = dataclasses.replace(rows, x=frames.settled(rows.x, notes))
    table = frames.encode(frames.infer(rows.x, []), rows.x, [])[0] if columns else rows.x
    screening.check_leaks(table, columns, rows, notes)
    rows = with_copies_together(rows, table, True, notes)[0]
    time_ordered = bool(time_ordered)
    warn(notes)
    count = len(rows.y)
    if count < 2 * folds:
        raise ValueError(f"{folds} folds need at least {2 * folds} rows; there are {count}")
    splits = [
        fold._replace(held=fold.held[:: -(-len(fold.held) // _MOST_SCORED)])
        for fold in splitting.of_count(count, folds, seed, rows.groups, time_ordered)
    ]
    table = rows.y.reshape(count, -1)
    targets = rows.targets or tuple(f"y{i + 1}" for i in range(table.shape[1]))
    records, predictions = [], {}
    if isinstance(support, Mapping):  # The folds' fits get the targets without their names.
        support = [support.get(name) for name in targets]
    with progress.bar("compare", len(chosen) * len(splits), unit="fit") as bar:
        for name, method in chosen.items():
            results = []
            try:
                for fold in splits:
                    results.append(
                        _fit_and_predict(rows, fold, method, seed, time_ordered, support)
                    )
                    bar.update()
            except (DivergenceError, TooLargeError) as error:
                if name == BASELINE:
                    raise
                notes.append(f"left out {name}: {error}")
                warn(notes[-1:])
                continue
            predictions[name] = Predictive.concatenate([p for p, _ in results])
            for number, (fold, (p, seconds)) in enumerate(zip(splits, results, strict=True)):
                for i, target in enumerate(targets):
                    labels = {"method": name, "fold": number, "target": target}
                    known = np.flatnonzero(~np.isnan(table[fold.held, i]))
                    scores = (
                        metrics.summary(p[known, i], table[fold.held[known], i])
                        if len(known)
                        else {}
                    )
                    records.append(labels | scores | {"seconds": seconds})
    y = table[np.concatenate([fold.held for fold in splits])]
    numbers = np.repeat(np.arange(len(splits)), [len(fold.held) for fold in splits])
    return Comparison(pd.DataFrame(records), predictions, y, targets, tuple(notes), numbers)


def _by_label(methods: Choice | Sequence[Choice] | Mapping[str, Choice]) -> dict[str, Method[Any]]:
    """Each distinct method under a label of its own, and the baseline."""
    if isinstance(methods, Mapping):
        pairs = list(methods.items())
    else:
        listed = [methods] if isinstance(methods, str | Method) else methods
        pairs = [(str(method), method) for method in listed]
    baseline = named.get(BASELINE)
    chosen = {BASELINE: baseline}
    for name, choice in pairs:
        method, label, number = named.get(choice), name, 1
        # Methods that differ only in their optimiser or module print alike.
        while chosen.get(label, method) != method:
            label = f"{name} #{(number := number + 1)}"
        chosen[label] = method
    chosen[BASELINE] = chosen.pop(BASELINE)
    return chosen


def _fit_and_predict(
    rows: Rows, fold: Fold, method: Method[Any], seed: int, time_ordered: bool, support: Supports
) -> tuple[Predictive, float]:
    train, started = rows.take(np.delete(np.arange(len(rows.y)), fold.hidden)), time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # A fold is bound to lack rare categories.
        model = fit(
            train.x,
            train.y.reshape(len(train.y), -1),
            method,
            seed=seed,
            sample_weight=train.weight,
            groups=train.groups,
            time_ordered=time_ordered,
            support=support,
        )
        return model.predict(rows.take(fold.held).x), time.perf_counter() - started
