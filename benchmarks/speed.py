"""jaxuq beside PyTorch, GPyTorch, scikit-learn and NGBoost, in alternating fresh processes.

    python -m benchmarks.speed [--cases=a,b] [--rounds=3] [--data_dir=DIR]

Cold is a process's imports, set-up and first call, without a compilation cache; warm is its second
call. A peer is tried on one thread and on all, and keeps the faster.
"""

import dataclasses
import json
import os
import subprocess
import sys
import timeit
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks import workloads
from jaxuq.cli import shell
from jaxuq.errors import check_choice


class Case(NamedTuple):
    """A function that both sides have, its arguments, and each peer's module and further ones."""

    function: str
    peers: dict[str, tuple[str, ...]]
    arguments: tuple[Any, ...] = ()
    warm: bool = True
    members: int = 0


_TORCH, _GPYTORCH = {"PyTorch": ("pytorch",)}, {"GPyTorch": ("pytorch",)}
_NGBOOST = {"NGBoost": ("others", "ngboost")}
CASES = {
    "one_network": Case("one_network", {**_TORCH}, members=1),
    "ensemble": Case("ensemble", {**_TORCH}, members=workloads.MEMBERS),
    "small_network": Case("small_network", {**_TORCH}),
    "mc_dropout": Case("mc_dropout", {**_TORCH, "PyTorch, one mask": ("pytorch", "pass")}),
    "gp": Case("gp", {**_GPYTORCH, "scikit-learn": ("others",)}),
    "gp_200": Case("gp", {**_GPYTORCH}, (200,)),
    "gp_4000": Case("gp", {**_GPYTORCH}, (4_000,), warm=False),
    "study": Case("study", {**_TORCH}, warm=False),
    "power": Case("default_fit", {**_NGBOOST}, ("power",), warm=False),
    "kin8nm": Case("default_fit", {**_NGBOOST}, ("kin8nm",), warm=False),
    "concrete": Case(
        "default_fit", {**_NGBOOST, "scikit-learn": ("others", "sklearn_gp")}, ("concrete",)
    ),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """Times each case, and prints medians."""

    cases: tuple[str, ...] = shell.flag(tuple(CASES), "Which cases.")
    rounds: int = shell.flag(3, "Processes for each side.")
    data_dir: str | None = shell.flag(None, "The UCI tables' folder; downloaded by default.")
    python: str = shell.flag(sys.executable, "The interpreter for jaxuq, to time another JAX.")


def measure(config: Config, case: Case, module: tuple[str, ...], threads: int | None) -> Any:
    """One fresh process."""
    environment = os.environ | {"JAXUQ_UCI_DIR": config.data_dir or ""}
    environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    python = config.python if module[0] == "ours" else sys.executable
    command = [python, "-m", "benchmarks.worker", module[0], case.function, str(int(case.warm))]
    command.append(json.dumps([*case.arguments, *module[1:]]))
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def compare(config: Config, case: Case) -> pd.DataFrame:
    """A row of medians for jaxuq, and one for each peer with its time over jaxuq's."""
    runs, decisive = [], "warm" if case.warm else "cold"
    threads: dict[str, int | None] = {}
    for number in range(config.rounds):
        runs.append({"library": "jaxuq", **measure(config, case, ("ours",), None)})
        for name, module in case.peers.items():
            # NGBoost's trees use one thread whatever they are given.
            options = (
                [1] if name == "NGBoost" else [threads[name]] if number else [1, os.cpu_count()]
            )
            tried = [(measure(config, case, module, count), count) for count in options]
            best, threads[name] = min(tried, key=lambda pair: pair[0][decisive])
            runs.append({"library": name, **best})
    groups = pd.DataFrame(runs).astype({"warm": float}).groupby("library", sort=False)
    table = groups.median(numeric_only=True).assign(quality=groups["quality"].first())
    for column in ("cold", "warm"):
        table[f"{column}_ratio"] = table[column] / table.loc["jaxuq", column]
    return table.assign(threads=pd.Series(threads))


def peak_flops() -> float:
    """The best rate of a large float32 matrix product."""
    matrix = np.random.default_rng(0).random((2_048, 2_048), np.float32)
    return 2 * 2_048**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=10))


def run(config: Config) -> None:
    """Prints each case's table as it finishes."""
    for name in config.cases:
        check_choice("case", name, CASES)
    peak = peak_flops()
    print(f"{os.cpu_count()} cores; float32 matrix product peak {peak / 1e9:.0f} GFLOP/s")
    for name in config.cases:
        table = compare(config, CASES[name])
        if members := CASES[name].members:
            table["share_of_peak"] = workloads.training_flops(members) / table["warm"] / peak
        print(f"\n{name}\n{table.to_string(float_format='{:.2f}'.format, na_rep='-')}", flush=True)


if __name__ == "__main__":
    run(shell.parse(Config, sys.argv[1:], "python -m benchmarks.speed"))
