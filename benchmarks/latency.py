"""Start-up and one-row latency: `python -m benchmarks.latency`. Figures are medians."""

import statistics
import subprocess
import sys
import tempfile
import timeit
from typing import Any

import jaxuq
from benchmarks import scale

ROUNDS = 5


def alternating(jobs: dict[str, Any]) -> None:
    """Prints each job's median seconds, after one round that fills the caches."""
    rounds = [[timeit.timeit(job, number=1) for job in jobs.values()] for _ in range(1 + ROUNDS)]
    for name, seconds in zip(jobs, zip(*rounds[1:], strict=True), strict=True):
        print(f"{name:48}{statistics.median(seconds):8.3f} s", flush=True)


def one_row(method: str) -> None:
    """Prints the time of a warm prediction with its mean and std."""
    x, y = scale.table("1000x8")
    model = jaxuq.fit(x, y, method)

    def job() -> Any:
        prediction = model.predict(x[:1])
        return prediction.mean(), prediction.stddev()

    seconds = statistics.median(timeit.repeat(job, number=1, repeat=300))
    print(f"{f'one row, {method}':48}{seconds * 1e3:8.3f} ms", flush=True)


def run(folder: str) -> None:
    """Prints every figure."""

    def python(*arguments: str, cached: bool = True) -> Any:
        def job() -> None:
            cache = folder if cached else tempfile.mkdtemp(dir=folder)
            scale.process(*arguments, cache=cache)

        return job

    alternating(
        {f"import {name}": python("-c", f"import {name}") for name in ("jax", "jaxuq.losses")}
    )
    for method in ("log_std", "evidential", "mc_dropout", "ensemble", "gp", "auto"):
        one_row(method)
    table, command = f"{folder}/table.csv", ("-m", "jaxuq.cli")
    scale.write_table("1000x8", table)
    scale.process(*command, "fit", table, "--target=y", f"--out={folder}/model", cache=folder)
    predict = (*command, "predict", f"{folder}/model", table)
    mistake = [sys.executable, *command, "fit", table, "--target=absent", f"--out={folder}/other"]
    alternating(
        {
            "jaxuq --help": python(*command, "--help"),
            "jaxuq fit, with a mistyped column": lambda: subprocess.run(
                mistake, capture_output=True
            ),
            "jaxuq predict, 1,000 rows, repeated": python(*predict),
            "the same with an empty compilation cache": python(*predict, cached=False),
        }
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run(scratch)
