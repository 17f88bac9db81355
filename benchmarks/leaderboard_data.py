"""ScoringBench's tables, splits and published scores (arXiv:2603.29928), from a local folder.

The folder holds tables/NAME.parquet, each with a column "target", and crps.csv with the columns
table, model and fold0 to fold4. A folder unscored/ may hold more tables.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

FOLDS, TRAINING_ROWS, TEST_ROWS = 5, 2_400, 600
_EDGE_ROWS, _EDGE_VALUES, _EDGE_SHARE = 4_000, 50, 0.15


class Split(NamedTuple):
    """Inputs and targets, to train on and to test on."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def names(folder: str, kind: str = "tables") -> list[str]:
    """The tables under `kind`."""
    return sorted(path.stem for path in Path(folder, kind).glob("*.parquet"))


def published(folder: str) -> pd.DataFrame:
    """The CRPS of each model, with a row for each table and fold."""
    wide = pd.read_csv(Path(folder, "crps.csv")).set_index(["table", "model"])
    wide.columns = pd.Index([int(name.removeprefix("fold")) for name in wide], name="fold")
    return wide.stack().unstack("model")


def load(folder: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Gaps take the whole table's median or mode, and labels become their sorted codes."""
    frame = pd.read_parquet(next(Path(folder).glob(f"*/{name}.parquet")))
    y = frame.pop("target").to_numpy(float)
    columns = [
        column.fillna(column.median()).to_numpy(float)
        if column.dtype.kind in "biuf"
        else np.unique(column.fillna(column.mode()[0]).astype(str), return_inverse=True)[1]
        for _, column in frame.items()
    ]
    return np.column_stack(columns).astype(float), y


def fold(x: np.ndarray, y: np.ndarray, number: int) -> Split:
    """The leaderboard's own split."""
    order, seed = np.arange(len(y)), 42 * 10_007 + number
    np.random.RandomState(42).shuffle(order)
    test = np.sort(np.array_split(order, FOLDS)[number])
    train = np.setdiff1d(order, test)
    if len(train) > TRAINING_ROWS:
        train = np.random.default_rng(seed).choice(train, TRAINING_ROWS, replace=False)
    if len(test) > TEST_ROWS:
        test = np.random.default_rng(seed + 1).choice(test, TEST_ROWS, replace=False)
    return Split(x[train], y[train], x[test], y[test])


def edge(x: np.ndarray, y: np.ndarray) -> Split:
    """Tests on the top 15% of the many-valued input most rank-correlated with the target."""
    rows = np.random.default_rng(0).permutation(len(y))[:_EDGE_ROWS]
    frame = pd.DataFrame(x[rows])
    correlations = (
        frame.loc[:, frame.nunique() > _EDGE_VALUES].rank().corrwith(pd.Series(y[rows]).rank())
    )
    column = frame[correlations.abs().idxmax()]
    beyond = (column > column.quantile(1 - _EDGE_SHARE)).to_numpy()
    return Split(x[rows[~beyond]], y[rows[~beyond]], x[rows[beyond]], y[rows[beyond]])
