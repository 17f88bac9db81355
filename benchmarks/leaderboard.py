"""The default on a leaderboard's tables, beside the published pretrained models.

    python -m benchmarks.leaderboard --data_dir=DIR [--folds=2,3,4] [--effort=4] [--edge]

A second run reuses finished results. With --edge it tests beyond the range of the training rows.
"""

import dataclasses
import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import jaxuq
from benchmarks import leaderboard_data as data
from jaxuq.cli import shell
from jaxuq.files import replacing

YARDSTICK = "TabICLv2"


@dataclasses.dataclass(frozen=True)
class Config:
    """Scores the default on each table and fold."""

    data_dir: str = shell.flag(..., "The leaderboard's folder.")
    out: str = shell.flag("results/leaderboard", "The folder for results.")
    tables: tuple[str, ...] = shell.flag((), "Which tables; all scored ones by default.")
    folds: tuple[str, ...] = shell.flag(("2", "3", "4"), "Which folds; tune only on 0 and 1.")
    effort: float = shell.flag(1.0, "auto's effort.")
    keep_rows: bool = shell.flag(True, "auto's keep_rows.")
    edge: bool = shell.flag(False, "Hold out the top of the most telling input, and no fold.")


def score(model: jaxuq.Model, split: data.Split) -> dict[str, float]:
    """The test rows' CRPS and 90% coverage, and the NLL of those within the model's support."""
    p, y = model.predict(split.x_test), split.y_test
    scores = {name: getattr(jaxuq.metrics, name)(p, y) for name in ("crps", "coverage")}
    possible = model.support[0].holds(y)
    return scores | {"nll": jaxuq.metrics.nll(p[possible], y[possible])}


def remembered(path: Path, compute: Callable[[], dict[str, float]]) -> dict[str, float]:
    """The scores in this file, computed first if it is absent."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        scores = compute()
        with replacing(path) as draft:
            draft.write_text(json.dumps(scores))
    return json.loads(path.read_text())


def ratios(results: pd.DataFrame, folder: str, columns: list[str]) -> pd.DataFrame:
    """Each table's mean CRPS relative to the yardstick's; these columns, then the published."""
    published = data.published(folder)
    means = results[columns].join(published).groupby("table").mean()
    table = means.div(means[YARDSTICK], axis=0).drop(columns=YARDSTICK)
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    return table


def run(config: Config) -> None:
    """Prints the table."""
    warnings.simplefilter("ignore", jaxuq.DataWarning)
    method, results = jaxuq.methods.Auto(config.effort, keep_rows=config.keep_rows), {}
    for fold in ["edge"] if config.edge else config.folds:
        for name in config.tables or data.names(config.data_dir):

            def compute(name: str = name, fold: str = fold) -> dict[str, float]:
                x, y = data.load(config.data_dir, name)
                split = data.edge(x, y) if config.edge else data.fold(x, y, int(fold))
                started = time.perf_counter()
                model = jaxuq.fit(split.x, split.y, method)
                return {"seconds": time.perf_counter() - started, **score(model, split)}

            path = Path(config.out, f"{config.effort:g}-{config.keep_rows}", f"{name}-{fold}.json")
            results[name, -1 if config.edge else int(fold)] = remembered(path, compute)
    frame = pd.DataFrame(results).T.rename_axis(["table", "fold"])
    table = frame.groupby("table").mean()
    if not config.edge:
        table = ratios(frame.rename(columns={"crps": "jaxuq"}), config.data_dir, ["jaxuq"]).join(
            table
        )
        print(f"CRPS over {YARDSTICK}'s, then jaxuq's own figures:")
    print(table.to_string(float_format="{:.4g}".format, na_rep="-"))
    print(f"mean coverage {frame['coverage'].mean():.3f}, median {frame['seconds'].median():.1f} s")


if __name__ == "__main__":
    run(shell.parse(Config, sys.argv[1:], "python -m benchmarks.leaderboard"))
