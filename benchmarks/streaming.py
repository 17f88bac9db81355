"""A fit to a Parquet file that is never loaded whole: seconds, peak memory and quality.

    python -m benchmarks.streaming [--size=10000000x30] [--methods=log_std,auto]

The file is sorted by its first input, on which the target depends.
"""

import dataclasses
import json
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

import jaxuq
from benchmarks import scale
from jaxuq.cli import shell

_TEST_ROWS = 20_000


@dataclasses.dataclass(frozen=True)
class Config:
    """Each fit is a fresh process."""

    size: str = shell.flag("10000000x30", "Rows x inputs.")
    methods: tuple[str, ...] = shell.flag(("log_std", "auto"), "Which methods.")


def write(size: str, folder: str) -> None:
    """`scale.table`, as a training file and some further rows."""
    rows, inputs = map(int, size.split("x"))
    x, y = scale.table(f"{rows + _TEST_ROWS}x{inputs}")
    for name, own in (("train", np.argsort(x[:rows, 0])), ("test", np.arange(rows, len(y)))):
        columns = {f"x{i}": column[own] for i, column in enumerate(x.T)} | {"y": y[own]}
        pyarrow.parquet.write_table(pa.table(columns), f"{folder}/{name}.parquet")


def fit(method: str, folder: str) -> None:
    """Prints the test scores, and the CRPS of the true distribution."""
    model = jaxuq.fit(f"{folder}/train.parquet", "y", method)
    test = pd.read_parquet(f"{folder}/test.parquet")
    prediction, x = model.predict(test), test.to_numpy()
    truth = jaxuq.Predictive.normal(np.sin(x[:, :5]).sum(1), 0.1 + 0.2 * np.abs(x[:, 0]))
    crps, best = (jaxuq.metrics.crps(p, test["y"]) for p in (prediction, truth))
    coverage = jaxuq.metrics.coverage(prediction, test["y"])
    print(json.dumps({"crps_over_truth": crps / best, "coverage": coverage}))


def run(config: Config) -> None:
    """Prints a line for each method."""
    call = "from benchmarks import streaming; streaming.{}({!r}, {!r})".format
    with tempfile.TemporaryDirectory() as folder:
        scale.process("-c", call("write", config.size, folder))
        for method in config.methods:
            output, seconds, peak = scale.process("-c", call("fit", method, folder))
            print(f"{method:12}{seconds:8.0f} s{peak:8.0f} MB  {output.strip()}", flush=True)


if __name__ == "__main__":
    run(shell.parse(Config, sys.argv[1:], "python -m benchmarks.streaming"))
