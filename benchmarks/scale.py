"""Seconds and peak memory of each method and command, from small tables to large ones.

    python -m benchmarks.scale [--methods=a,b] [--sizes=100x1,10000x30] [--commands] [--out=DIR]

Each cell is a fresh process without a compilation cache, so its fit includes compiling.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxuq
from jaxuq.cli import shell

SIZES = tuple(f"{n}x{d}" for n in (100, 10**4, 10**6) for d in (1, 30, 1_000) if n * d < 10**9)
_EXACT, _MOST_EXACT_ROWS = ("gp", "kernel_ridge"), 10_000
_SCORED_ROWS = 10_000


@dataclasses.dataclass(frozen=True)
class Config:
    """Measures each method at each size. A second run reuses finished cells."""

    methods: tuple[str, ...] = shell.flag(jaxuq.methods.NAMES, "Which methods; also full_laplace.")
    sizes: tuple[str, ...] = shell.flag(SIZES, "Rows x inputs.")
    commands: bool = shell.flag(False, "Go through CSV files and the commands, not the library.")
    out: str = shell.flag("results/scale", "The folder for finished cells.")


def table(size: str) -> tuple[np.ndarray, np.ndarray]:
    """A smooth function of up to five inputs, with noise that grows with the first."""
    rows, inputs = map(int, size.split("x"))
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, inputs), np.float32)
    noise = (0.1 + 0.2 * np.abs(x[:, 0])) * random.standard_normal(rows)
    return x, np.sin(x[:, :5]).sum(1) + noise


def library(method: str, size: str) -> None:
    """Prints the seconds of each call, on as many rows as were fitted."""
    (x, y), seconds = table(size), {}

    def timed(name: str, call: Callable[[], Any]) -> Any:
        started = time.perf_counter()
        result = call()
        seconds[name] = time.perf_counter() - started
        return result

    chosen = jaxuq.methods.Laplace(layers="all") if method == "full_laplace" else method
    model = timed("fit", lambda: jaxuq.fit(x, y, chosen))
    prediction = timed("predict", lambda: model.predict(x))
    timed("interval", lambda: prediction.interval(0.9))
    timed("crps_10k", lambda: jaxuq.metrics.crps(prediction[:_SCORED_ROWS], y[:_SCORED_ROWS]))
    fresh = x[:_SCORED_ROWS] + 0.01, y[:_SCORED_ROWS]  # Training rows would be refused.
    timed("conformal_10k", lambda: model.conformalize(*fresh))
    timed("update_100", lambda: model.update(fresh[0][:100], fresh[1][:100]))
    with tempfile.TemporaryDirectory() as folder:
        timed("save", lambda: model.save(f"{folder}/model"))
        timed("load", lambda: jaxuq.load(f"{folder}/model"))
    print(json.dumps(seconds | {"held_out_rmse": model.scores["rmse"]}))


def process(*arguments: Any, cache: str | None = None) -> tuple[str, float, float]:
    """Runs Python with these arguments: its output, seconds, and peak memory in MB."""
    started = time.perf_counter()
    environment = os.environ | ({"XDG_CACHE_HOME": cache} if cache else {})
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        output = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return output, time.perf_counter() - started, usage.ru_maxrss / 1024


def write_table(size: str, path: str) -> None:
    """`table` as CSV, with the target in column y."""
    x, y = table(size)
    with open(path, "w", newline="") as file:
        jaxuq.tables.write_csv(pd.DataFrame(x).add_prefix("x").assign(y=y), file)


def measure(method: str, size: str, commands: bool) -> dict[str, float]:
    """One cell. The table is made in a child too, since a child's peak starts at its parent's."""
    call = "from benchmarks import scale; scale.{}({!r}, {!r})".format
    if not commands:
        output, _, peak = process("-c", call("library", method, size))
        return json.loads(output) | {"peak_mb": peak}
    with tempfile.TemporaryDirectory() as folder:
        csv, model = f"{folder}/table.csv", f"{folder}/model"
        found: dict[str, float] = {}
        process("-c", call("write_table", size, csv))
        for command in (
            ("fit", csv, "--target=y", f"--method={method}", f"--out={model}"),
            ("predict", model, csv, f"--out={folder}/predicted.csv"),
            ("evaluate", model, csv),
            ("compare", csv, "--target=y", f"--methods={method}", "--folds=2", f"--out={folder}"),
        ):
            _, seconds, peak = process("-m", "jaxuq.cli", *command, cache=folder)
            found |= {command[0]: seconds, f"{command[0]}_mb": peak}
        return found


def run(config: Config) -> None:
    """Prints one row for each method and size."""
    Path(config.out).mkdir(parents=True, exist_ok=True)
    cells = {}
    for method in config.methods:
        for size in config.sizes:
            if method in _EXACT and int(size.split("x")[0]) > _MOST_EXACT_ROWS:
                continue
            path = Path(config.out, f"{method}-{size}{'-commands' * config.commands}.json")
            if not path.exists():
                path.write_text(json.dumps(measure(method, size, config.commands)))
            cells[method, size] = json.loads(path.read_text())
    print(pd.DataFrame(cells).T.to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    run(shell.parse(Config, sys.argv[1:], "python -m benchmarks.scale"))
