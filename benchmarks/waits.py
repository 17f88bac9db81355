"""Where users wait: this checkout beside an earlier release, in alternating fresh processes.

    pip install --no-deps --target=OLD "git+file://$PWD@39509cd"
    python -m benchmarks.waits --earlier=OLD [--cases=a,b] [--rounds=3] [--data_dir=DIR]

There is no compilation cache. The last column is the earlier release's figure over today's.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

import jaxuq
from benchmarks import workloads
from jaxuq.cli import shell

T = TypeVar("T")
_PREDICTED_ROWS = 20_000


class Clock(dict[str, float]):
    """Figures by name."""

    def time(self, name: str, call: Callable[[], T]) -> T:
        """Notes the call's seconds."""
        started = time.perf_counter()
        result = call()
        self[f"{name}, s"] = time.perf_counter() - started
        return result


def default(clock: Clock, folder: Path) -> None:
    """Concrete, and then Boston, which has other rows and columns."""
    first, second = workloads.uci("concrete"), workloads.uci("boston")
    model = clock.time("first fit", lambda: jaxuq.fit(first.x, first.y))
    clock.time("second fit, other table", lambda: jaxuq.fit(second.x, second.y))
    clock.time("the same, one column fewer", lambda: jaxuq.fit(second.x[:, 1:], second.y))
    x = np.resize(first.x, (_PREDICTED_ROWS, 8))
    x = x + np.random.default_rng(0).normal(0, 0.05, x.shape)
    prediction = model.predict(x)
    clock.time("predict and interval, 20,000 rows", lambda: model.predict(x).interval())
    prediction[:500].sample(seed=0)
    clock.time(
        "sample, new shape", lambda: np.asarray(prediction[:777].sample(seed=0, sample_shape=10))
    )
    model.save(folder / "model")
    clock["file, MB"] = (folder / "model").stat().st_size / 1e6


def wide(clock: Clock, folder: Path) -> None:
    """Few rows, and very many inputs that five factors drive."""
    random = np.random.default_rng(0)
    factors = random.normal(size=(600, 5))
    x = factors @ random.normal(size=(5, 5_000)) + 2 * random.normal(size=(600, 5_000))
    y = factors[:, 0] + np.sin(2 * factors[:, 1]) + 0.2 * random.normal(size=600)
    model = clock.time("fit, 300 x 5,000", lambda: jaxuq.fit(x[:300], y[:300]))
    clock["its test CRPS"] = jaxuq.metrics.crps(model.predict(x[300:]), y[300:])


def compare(clock: Clock, folder: Path) -> None:
    """The usual methods on Concrete."""
    clock.time("compare", lambda: jaxuq.compare(*workloads.whole_concrete()))


def reader(clock: Clock, folder: Path) -> None:
    """CSV files of numbers."""
    random = np.random.default_rng(0)
    cases = ((2_000, 500, 0), (2_000, 5_000, 0), (100_000, 20, 0), (100_000, 20, 0.01))
    for rows, columns, gaps in cases:
        values = random.normal(size=(rows, columns)).round(4)
        frame = pd.DataFrame(np.where(random.random(values.shape) < gaps, np.nan, values))
        frame.add_prefix("x").to_csv(folder / "table.csv", index=False, na_rep="NA")
        name = f"read {rows:,} x {columns:,}" + (", 1% NA" if gaps else "")
        read = jaxuq.tables.read
        clock.time(name, lambda read=read: read(folder / "table.csv"))  # type: ignore[misc]


CASES = {case.__name__: case for case in (default, wide, compare, reader)}


@dataclasses.dataclass(frozen=True)
class Config:
    """Prints medians."""

    earlier: str | None = shell.flag(None, "The folder in which an earlier release is installed.")
    cases: tuple[str, ...] = shell.flag(tuple(CASES), "Which cases.")
    rounds: int = shell.flag(3, "Processes for each side.")
    data_dir: str | None = shell.flag(None, "The UCI tables' folder; downloaded by default.")


def child(case: str) -> None:
    """Prints one case's figures."""
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        CASES[case](clock := Clock(), Path(folder))
    print(json.dumps(clock))


def run(config: Config) -> None:
    """Prints each case as it finishes."""
    here = str(Path(__file__).parent.parent)
    paths = {"today": [here]} | ({"earlier": [config.earlier, here]} if config.earlier else {})
    for case in config.cases:
        command = [
            sys.executable,
            "-P",
            "-c",
            f"from benchmarks import waits; waits.child({case!r})",
        ]
        runs = []
        for side in list(paths) * config.rounds:
            own = {
                "PYTHONPATH": os.pathsep.join(paths[side]),
                "JAXUQ_UCI_DIR": config.data_dir or "",
            }
            output = subprocess.check_output(command, env=os.environ | own)
            runs.append({"side": side, **json.loads(output)})
        table = pd.DataFrame(runs).groupby("side", sort=False).median().T
        if config.earlier:
            table["ratio"] = table["earlier"] / table["today"]
        print(table.to_string(float_format="{:.4g}".format), flush=True)


if __name__ == "__main__":
    run(shell.parse(Config, sys.argv[1:], "python -m benchmarks.waits"))
