"""A Gaussian process against a neural network, on data that a random network generates."""

import functools
import itertools
import time
from typing import Any

import numpy as np
import pandas as pd

import jaxuq
from jaxuq import kernels, methods, metrics, tables
from jaxuq.execution import checkpoints

from . import common, config
from .folder import Folder

TRAIN_ROWS, TEST_ROWS, INPUTS, NOISE = 1_000, 200, 10, 0.05
PUBLISHED = {
    "train_accuracy": {"published_gp": 0.437, "published_network": 0.624},
    "test_accuracy": {"published_gp": 0.320, "published_network": 0.390},
}
_CATEGORICAL, _LEVELS = 3, 6


def generate(seed: int, categorical: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Training and test rows, the target last; the first `categorical` inputs take six values."""
    random, rows = np.random.default_rng(seed), TRAIN_ROWS + TEST_ROWS
    first, second = (random.uniform(-0.8, 0.8, shape) for shape in ((INPUTS + 1, 100), (101,)))
    x = random.uniform(-1, 1, (rows, INPUTS))
    x[:, :categorical] = random.choice(np.linspace(-1, 1, _LEVELS), (rows, categorical))
    logit = np.tanh(x @ first[1:] + first[0]) @ second[1:] + second[0]
    y = 1 / (1 + np.exp(-logit)) + random.normal(0, 0.01, rows)
    table = np.c_[x, np.where(y < 0, random.uniform(0.01, 0.02, rows), y)]
    return table[:TRAIN_ROWS], table[TRAIN_ROWS:]


def load(settings: dict[str, Any]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """The training and test rows of each seed."""
    files = [settings["train_file"], settings["test_file"]]
    if not any(files):
        return {seed: generate(seed) for seed in config.seeds(settings)}
    if not all(files):
        raise ValueError("give --train_file and --test_file together")
    first, second = map(tables.read, files)
    if len(first.columns) == len(second.columns) and set(first.columns) != set(second.columns):
        raise ValueError(f"the files' columns differ: {list(first)} and {list(second)}")
    second = second[first.columns] if set(first.columns) == set(second.columns) else second
    train, test = first.to_numpy(float), second.to_numpy(float)
    if train.shape[1] != test.shape[1] or train.shape[1] < 2:
        raise ValueError(f"the files need the same inputs and target: {train.shape}, {test.shape}")
    # So that a restart on changed files is refused.
    settings["digest"] = checkpoints.digest((train, test))
    return dict.fromkeys(config.seeds(settings), (train, test))


def build(name: str, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A method and its options for `fit`."""
    raw = {"calibrate": False, "scale_inputs": False}
    free, one = kernels.bounded(1.0, 1e-3, 1e3), kernels.fixed(1.0)
    product = kernels.Constant(one) * kernels.RBF(one)
    if name == "published_gp":
        return methods.GP(kernels.Constant(free) + kernels.RBF(free), NOISE), raw
    if name == "published_network":
        return methods.Point(**common.recipe(settings)), raw | {"scale_target": False}
    if name in ("fixed_gp", "fixed_ridge"):
        return (methods.GP if name == "fixed_gp" else methods.KernelRidge)(product, NOISE), raw
    return common.with_defaults(name, settings["precision"]), {}


def compute(settings: dict[str, Any], draws: Any, folder: Folder) -> None:
    """One part for each method and seed, and for drawn data one on categories for each seed."""

    def part(name: str, seed: int, checkpoint_dir: Any) -> Any:
        (train, test), (method, options) = draws[seed], build(name, settings)
        started = time.perf_counter()
        model = jaxuq.fit(
            train[:, :-1], train[:, -1], method, seed=seed, checkpoint_dir=checkpoint_dir, **options
        )
        p, y, seconds = model.predict(test[:, :-1]), test[:, -1], time.perf_counter() - started
        row = {"method": name, "seed": seed}
        row["train_accuracy"] = metrics.accuracy(model.predict(train[:, :-1]), train[:, -1])
        row |= {
            "test_accuracy": metrics.accuracy(p, y),
            **metrics.summary(p, y),
            "seconds": seconds,
        }
        return [row], {"mean": p.mean()}

    for name, seed in itertools.product(settings["methods"], config.seeds(settings)):
        folder.ensure(f"{name}-{seed}", functools.partial(part, name, seed))
    if "gp" in settings["methods"] and not settings["train_file"]:
        for seed in config.seeds(settings):
            folder.ensure(f"categories-{seed}", functools.partial(_categories, seed))


def _categories(seed: int, checkpoint_dir: Any) -> Any:
    """The default GP when three inputs are labels: one-hot, as codes, and as true values."""
    table, rows = pd.DataFrame(np.concatenate(generate(seed, _CATEGORICAL))), []
    y, shuffle = table.pop(INPUTS), np.random.default_rng(seed).permutation(_LEVELS)
    codes = table.copy()
    for column in range(_CATEGORICAL):
        codes[column] = shuffle[np.unique(table[column], return_inverse=True)[1]]
    one_hot = codes.astype(dict.fromkeys(range(_CATEGORICAL), "category"))
    for name, x in {"one-hot": one_hot, "arbitrary codes": codes, "true values": table}.items():
        p = jaxuq.fit(x[:TRAIN_ROWS], y[:TRAIN_ROWS], "gp", seed=seed).predict(x[TRAIN_ROWS:])
        rows.append({"encoding": name, "seed": seed, **metrics.summary(p, y[TRAIN_ROWS:])})
    return rows, {}


def report(settings: dict[str, Any], draws: Any, folder: Folder) -> pd.DataFrame:
    """Prints the tables, and writes the results and the plot."""
    seeds = config.seeds(settings)
    results = folder.rows(f"{name}-{seed}" for name in settings["methods"] for seed in seeds)
    folder.table("results.csv", results)
    formats = {"train_accuracy": ".1%", "test_accuracy": ".1%", "rmse": ".4f", "nll": ".2f"}
    table = common.summary(results, "method", formats | {"coverage": ".2f", "seconds": ".1f"})
    figures = [[PUBLISHED[column].get(name) for column in PUBLISHED] for name in table.index]
    table.insert(2, "published", [f"{a:.1%} / {b:.1%}" if a else "-" for a, b in figures])
    folder.say(f"\nMean ± standard error over {len(seeds)} seed(s). Accuracy depends on the draw.")
    folder.say(table.to_string())
    if {"fixed_gp", "fixed_ridge"} <= set(settings["methods"]):
        gaps = [
            folder.arrays(f"fixed_gp-{s}")["mean"] - folder.arrays(f"fixed_ridge-{s}")["mean"]
            for s in seeds
        ]
        folder.say(
            f"\nThe means of fixed_gp and fixed_ridge differ by {np.abs(gaps).max():.1g} at most."
        )
    if len(categories := folder.rows(f"categories-{seed}" for seed in seeds)):
        folder.table("categories.csv", categories)
        table = common.summary(
            categories, "encoding", {"rmse": ".4f", "nll": ".2f", "coverage": ".2f"}
        )
        folder.say(f"\nThe default gp when three inputs are categories:\n{table.to_string()}")
    figure, axes = common.figure(2, size=(4.6, 3.3))
    common.bars(axes[0], results, "test_accuracy", PUBLISHED["test_accuracy"])
    common.bars(axes[1], results, "rmse", {})
    folder.plot("accuracy.png", figure)
    return results
