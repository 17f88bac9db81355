"""Which network method knows its own error? After N. Bamdad Roshan's comparison on Concrete."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxuq
from jaxuq import methods, metrics, plots

from . import common, config, data
from .folder import Folder

UNIT = 100  # Scores are on the strength over 100, as published.
PUBLISHED = {
    "train_mse": dict(point=31e-5, log_std=65e-5, log_var=107e-5, mc_dropout=66e-5, ppo=33e-5),
    "test_mse": dict(point=242e-5, log_std=300e-5, log_var=364e-5, mc_dropout=300e-5, ppo=328e-5),
}
DROPPED = np.linspace(0, 0.8, 17)


class Split(NamedTuple):
    """Inputs and strengths in MPa."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def load(settings: dict[str, Any]) -> Split:
    """The author's split: the test rows come first in a seeded permutation."""
    table = data.concrete().to_numpy(float)
    order = np.random.RandomState(settings["split_seed"]).permutation(len(table))
    test, train = np.split(table[order], [np.clip(round(settings["test_share"] * 1030), 2, 1028)])
    return Split(train[:, :-1], train[:, -1], test[:, :-1], test[:, -1])


def build(name: str, settings: dict[str, Any]) -> Any:
    """A method on the study's recipe."""
    ppo = {key: settings[f"ppo_{key}"] for key in ("samples", "updates", "clip")}
    own: dict[str, dict[str, Any]] = {
        "mc_dropout": {"rate": settings["dropout_rate"], "passes": settings["passes"]},
        "ppo": {**ppo, "entropy_weight": settings["ppo_entropy"]},
        "ppo_crps": {**ppo, "reward": "crps"},
        "evidential": {"reg_weight": settings["reg_weight"], "leverage": False},
        "ensemble": {"size": settings["ensemble_size"]},
    }
    return methods.get(name.removesuffix("_crps"), **own.get(name, {}), **common.recipe(settings))


def compute(settings: dict[str, Any], split: Split, folder: Folder) -> None:
    """One part for each method and seed; a method's seeds train side by side."""

    def parts(name: str, seeds: list[int], checkpoint_dir: Any) -> Any:
        options = {"scale_target": settings["target_scale"], "checkpoint_dir": checkpoint_dir}
        y = split.y_test / UNIT
        models = jaxuq.fit_seeds(*split[:2], built[name], seeds=seeds, calibrate=False, **options)
        tests = [model.predict(split.x_test).affine(0, 1 / UNIT) for model in models]
        rows = [
            {"method": name, "seed": seed}
            | {"train_mse": metrics.mse(model.predict(split.x), split.y) / UNIT**2}
            | {"test_mse": metrics.mse(test, y), **metrics.summary(test, y)}
            | {"accuracy": metrics.accuracy(test, y)}
            | {"mse_of_surest_fifth": metrics.error_curve(test, y, [0.8]).error[0]}
            for seed, model, test in zip(seeds, models, tests, strict=True)
        ]
        return [([row], common.as_arrays(test)) for row, test in zip(rows, tests, strict=True)]

    def ensure(name: str) -> None:
        own = {f"{name}-{seed}": seed for seed in config.seeds(settings)}
        folder.ensure_all(own, functools.partial(parts, name))

    built = {name: build(name, settings) for name in settings["methods"]}
    # The slowest start first, so that no core idles at the end.
    order = sorted(built, key=lambda name: (not name.startswith("ppo"), name != "ensemble"))
    jaxuq.Runtime().map(ensure, order)


def report(settings: dict[str, Any], split: Split, folder: Folder) -> pd.DataFrame:
    """Prints the table and the study's three questions, and writes the results and plots."""
    results = folder.rows(
        f"{m}-{seed}" for m in settings["methods"] for seed in config.seeds(settings)
    )
    folder.table("results.csv", results)
    formats = dict.fromkeys(("train_mse", "test_mse", "mse_of_surest_fifth"), ".5f")
    formats |= dict.fromkeys(("rank_correlation", "coverage"), ".2f")
    table = common.summary(results, "method", formats)
    for place, column in ((1, "train_mse"), (3, "test_mse")):
        published = [
            f"{PUBLISHED[column][n]:.5f}" if n in PUBLISHED[column] else "-" for n in table.index
        ]
        table.insert(place, "published", published, allow_duplicates=True)
    folder.say(f"\nMean ± standard error over {settings['seeds']} seed(s); MSE on strength / 100.")
    folder.say(f"{table.to_string()}\n")
    for line in _answers(results):
        folder.say(line)
    _plot(results, split.y_test / UNIT, folder)
    return results


def _answers(results: pd.DataFrame) -> list[str]:
    if results["seed"].nunique() < 2:
        return ["One seed cannot say whether methods differ; use --seeds=3 or more."]
    from scipy import stats

    def verdict(values: pd.Series, form: str, claim: str) -> str:
        chance = stats.ttest_1samp(values, 0).pvalue
        found = f"{values.mean():{form}} ± {values.sem():{form[1:]}}, p = {chance:.2g}"
        return f"{claim}: {found}, {'beyond' if chance < 0.05 else 'within'} seed noise."

    mse, rank = (
        results.pivot(index="seed", columns="method", values=v)
        for v in ("test_mse", "rank_correlation")
    )
    lines = []
    if {"log_std", "log_var"} <= set(mse):
        lines.append(
            verdict(mse["log_var"] - mse["log_std"], "+.5f", "Test MSE, log_var less log_std")
        )
    for name in {"ppo", "ppo_crps"} & set(rank):
        lines.append(verdict(rank[name], "+.2f", f"Rank correlation of std with error, {name}"))
    return sorted(lines, reverse=True)


def _plot(results: pd.DataFrame, y: np.ndarray, folder: Folder) -> None:
    names = list(results["method"].unique())
    figure, axes = common.figure(2)
    for ax, column in zip(axes, PUBLISHED, strict=True):
        common.bars(ax, results, column, PUBLISHED[column])
    folder.plot("mse.png", figure)

    scatter, panels = common.figure(4, len(names), (3.2, 3))
    curves, (curve_ax,) = common.figure(1, size=(7, 4.2))
    calibration, (calibration_ax,) = common.figure(1, size=(5, 4.4))
    for name, panel in zip(names, panels, strict=True):
        seeds = [
            common.as_prediction(folder.arrays(f"{name}-{s}")) for s in results["seed"].unique()
        ]
        pooled = jaxuq.Predictive.concatenate(seeds)
        plots.intervals(seeds[0], y, name="strength / 100", ax=panel).set_title(name)
        plots.calibration(pooled, np.tile(y, len(seeds)), label=name, ax=calibration_ax)
        for sign in (1, -1) if name == "ppo" else (1,):
            each = [
                metrics.error_curve(p, y, DROPPED, uncertainty=sign * p.stddev()) for p in seeds
            ]
            style = {"color": f"C{names.index(name)}", "linestyle": "-" if sign > 0 else "--"}
            label = name if sign > 0 else "ppo, reversed"
            curve_ax.plot(DROPPED, np.mean([c.error for c in each], 0), label=label, **style)
    curve_ax.set(xlabel="share of least certain rows dropped", ylabel="test MSE", ylim=(0, None))
    curves.legend(loc="outside right upper", fontsize="small")
    folder.plot("predictions.png", scatter)
    folder.plot("error_curve.png", curves)
    folder.plot("calibration.png", calibration)
