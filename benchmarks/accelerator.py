"""Checks every method on this device against a CPU, and times training and prediction on it.

    python -m benchmarks.accelerator [--methods=a,b] [--timings=a,b]

It needs no network. A child process that sees only the CPU fits each method first; everything else
runs in this process, since only one can hold a TPU. It exits with an error if a check fails.
"""

import dataclasses
import importlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxuq
from benchmarks import ours, scale
from jaxuq import methods
from jaxuq.cli import shell
from jaxuq.errors import check_choice
from jaxuq.execution import devices
from jaxuq.testing import toy_problem

TIMINGS = ("one_network", "ensemble", "mc_dropout", "default")
(X, Y), (NEW, NEW_Y) = toy_problem(300), toy_problem(256, seed=1)
_MOST_GAP = 0.02  # Between one model's answers on two devices, in its own standard deviations.
_MOST_CRPS_RATIO = 1.15  # Between two trainings, which differ as two seeds do.
_PREDICTED_ROWS = 20_000


@dataclasses.dataclass(frozen=True)
class Config:
    """Prints a table of checks, and one of seconds."""

    methods: tuple[str, ...] = shell.flag(methods.NAMES, "Which methods to check.")
    timings: tuple[str, ...] = shell.flag(TIMINGS, "Which work to time.")


def brief_fit(name: str) -> jaxuq.Model:
    """The method's usual programs, for few steps."""
    settings: dict[str, Any] = {"effort": 0.05} if name == "auto" else {}
    if methods.get(name).is_network:
        settings["training"] = jaxuq.training.Training(max_steps=150)
    if name == "mcmc":
        settings |= {"warmup": 30, "draws": 3, "thinning": 2}
    return jaxuq.fit(X, Y, methods.get(name, **settings), cv=3)


def answers(prediction: jaxuq.Predictive) -> Any:
    """The mean, the std and the ends of the 90% interval."""
    return (prediction.mean(), prediction.stddev(), *prediction.interval())


def write_references(folder: str, *names: str) -> None:
    """Saves each method's model and answers."""
    for name in names:
        (model := brief_fit(name)).save(Path(folder, name))
        np.save(Path(folder, f"{name}.npy"), answers(model.predict(NEW)))


def check(name: str, folder: Path) -> dict[str, float]:
    """How far this device's answers lie from the CPU's, and how well it trains."""
    model, expected = jaxuq.load(folder / name), np.load(folder / f"{name}.npy")
    by_name = model.intervals(NEW)
    paths = {
        "intervals_gap": [by_name[key] for key in ("mean", "std", "lower", "upper")],
        "apply_gap": jax.jit(lambda x: answers(model.apply(x)))(NEW),
    }
    # A row on one of a tree's thresholds may fall to either side of it.
    result = {
        path: float(np.quantile(np.abs(np.asarray(values) - expected) / expected[1], 0.99))
        for path, values in paths.items()
    }
    here, there = (jaxuq.metrics.crps(m.predict(NEW), NEW_Y) for m in (brief_fit(name), model))
    passed = max(result.values()) < _MOST_GAP and here / there < _MOST_CRPS_RATIO
    return result | {"crps_ratio": here / there, "passed": passed}


def cold_and_warm(job: Callable[[], object]) -> dict[str, float]:
    """The seconds of a first call and of a second."""
    return dict(zip(("cold", "warm"), timeit.repeat(job, number=1, repeat=2), strict=True))


def timings(name: str) -> dict[str, dict[str, float]]:
    """Rows of seconds, with PyTorch's where it is installed and has this work."""
    if name == "default":
        (x, y), new = scale.table("1000x8"), scale.table(f"{_PREDICTED_ROWS}x8")[0]
        fitted: list[jaxuq.Model] = []
        return {
            "default fit, 1,000 rows": cold_and_warm(lambda: fitted.append(jaxuq.fit(x, y))),
            f"its intervals, {len(new):,} rows": cold_and_warm(lambda: fitted[0].intervals(new)),
        }
    row = cold_and_warm(getattr(ours, name)())
    if importlib.util.find_spec("torch"):
        peer = importlib.import_module("benchmarks.pytorch")
        seconds = cold_and_warm(getattr(peer, name)())["warm"]
        row |= {f"pytorch_{peer.DEVICE}": seconds, "ratio": seconds / row["warm"]}
    return {name: row}


def run(config: Config) -> None:
    """Prints both tables, and raises a RuntimeError if a check failed."""
    for name in config.timings:
        check_choice("timing", name, TIMINGS)
    started, names = time.perf_counter(), list(config.methods)
    if "mcmc" in names and not importlib.util.find_spec("blackjax"):
        print("mcmc is left out, as BlackJAX is not installed")
        names.remove("mcmc")
    print(f"{devices.describe()}, jax {jax.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        script = "import sys, benchmarks.accelerator as a; a.write_references(*sys.argv[1:])"
        command, root = [sys.executable, "-c", script, folder, *names], Path(__file__).parent.parent
        subprocess.run(command, cwd=root, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
        checks = {name: check(name, Path(folder)) for name in names}
    seconds = {label: row for name in config.timings for label, row in timings(name).items()}
    for rows in filter(None, (checks, seconds)):
        table = pd.DataFrame.from_dict(rows, orient="index")
        print(table.to_string(float_format="{:.3g}".format, na_rep="-"))
    print(f"{time.perf_counter() - started:.0f} s in all")
    if failed := [name for name, result in checks.items() if not result["passed"]]:
        raise RuntimeError(f"this device differs from the CPU for {', '.join(failed)}")


if __name__ == "__main__":
    run(shell.parse(Config, sys.argv[1:], "python -m benchmarks.accelerator"))
