"""The default fit against four peers on ordinary tables, by cross-validated CRPS.

python -m benchmarks.everyday [--out=DIR] [--tables=a,b]
"""

import dataclasses
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxuq
from benchmarks import everyday_tables
from benchmarks.peers import LARGE, PEERS
from jaxuq.cli import shell

FOLDS = 5


@dataclasses.dataclass(frozen=True)
class Config:
    """Scores jaxuq and its peers on shared folds. A second run reuses finished results."""

    out: str = shell.flag("results/everyday", "The folder for results.")
    tables: tuple[str, ...] = shell.flag(tuple(everyday_tables.TABLES), "Which tables.")


def predict(name: str, x: pd.DataFrame, y: pd.Series, train: Any, test: Any) -> jaxuq.Predictive:
    """jaxuq takes the table as it is; peers get it one-hot, imputed and standardised."""
    if name == "jaxuq":
        return jaxuq.fit(x.iloc[train], y.iloc[train]).predict(x.iloc[test])
    numbers, target = pd.get_dummies(x, drop_first=True).to_numpy(float), y.to_numpy()[train]
    prepare = make_pipeline(SimpleImputer(), StandardScaler()).fit(numbers[train])
    known, new = prepare.transform(numbers[train]), prepare.transform(numbers[test])
    found = PEERS[name](known, (target - target.mean()) / target.std(), new)
    return jaxuq.Predictive.normal(*found).affine(target.mean(), target.std())


def score(table: str, name: str) -> pd.DataFrame:
    """One row for each fold; on a large table one fold says enough."""
    x, y = everyday_tables.load(table)
    folds = np.array_split(np.random.default_rng(0).permutation(len(y)), FOLDS)
    rows = []
    for fold in range(1 if len(y) > LARGE else FOLDS):
        train, started = np.concatenate(folds[:fold] + folds[fold + 1 :]), time.perf_counter()
        prediction, truth = predict(name, x, y, train, folds[fold]), y.iloc[folds[fold]]
        scores = {s: getattr(jaxuq.metrics, s)(prediction, truth) for s in ("crps", "coverage")}
        rows.append(
            {"table": table, "method": name, **scores, "seconds": time.perf_counter() - started}
        )
    return pd.DataFrame(rows)


def run(config: Config) -> None:
    """Prints each table's CRPS, and jaxuq's ratio to the best peer."""
    warnings.simplefilter("ignore")
    Path(config.out).mkdir(parents=True, exist_ok=True)
    results = []
    for table in config.tables:
        for name in ("jaxuq", *PEERS):
            path = Path(config.out, f"{table}-{name}.csv")
            if not path.exists():
                score(table, name).to_csv(path, index=False)
            results.append(pd.read_csv(path))
    means = pd.concat(results).groupby(["table", "method"], sort=False).mean()
    crps = means["crps"].unstack(sort=False)
    crps["ratio"] = crps["jaxuq"] / crps[list(PEERS)].min(axis=1)
    crps["coverage"] = means["coverage"].xs("jaxuq", level="method")
    print(crps.to_string(float_format="{:.4g}".format))
    print(f"geometric mean of the ratios: {np.exp(np.log(crps['ratio']).mean()):.3f}")


if __name__ == "__main__":
    run(shell.parse(Config, sys.argv[1:], "python -m benchmarks.everyday"))
