"""One pass that says "I don't know": evidential regression beside an ensemble, dropout and a GP."""

import dataclasses
import timeit
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxuq
from jaxuq import metrics, plots

from . import common, config, data
from .folder import Folder

REG_WEIGHTS = (0.0, 0.001, 0.01, 0.1, 1.0)
GRID = np.linspace(-7, 7, 281)
_SHIFTED_INPUT, _SHIFTED_SHARE = "cement", 0.15
_TIMED_ROWS = 10_000


class Problem(NamedTuple):
    """Pairs (x, y): to train on, fresh ones like them, and ones from outside their range."""

    train: tuple[np.ndarray, np.ndarray]
    seen: tuple[np.ndarray, np.ndarray]
    unseen: tuple[np.ndarray, np.ndarray]


def load(settings: dict[str, Any]) -> dict[str, Problem]:
    """y = x³ + N(0, 3²) on [−4, 4], and Concrete without its 15% of mixes richest in cement."""
    random = np.random.default_rng(0)
    outside = random.uniform(4, 7, 500) * random.choice([-1, 1], 500)
    inputs = (random.uniform(-4, 4, 1_000), random.uniform(-4, 4, 500), outside)
    cubic = Problem(*((x[:, None], x**3 + random.normal(0, 3, len(x))) for x in inputs))
    frame = data.concrete()
    far = frame[_SHIFTED_INPUT] > frame[_SHIFTED_INPUT].quantile(1 - _SHIFTED_SHARE)
    near = random.permutation(frame[~far].to_numpy(float))
    parts = (near[len(near) // 5 :], near[: len(near) // 5], frame[far].to_numpy(float))
    return {"cubic": cubic, "concrete": Problem(*((p[:, :-1], p[:, -1]) for p in parts))}


def build(name: str, settings: dict[str, Any]) -> Any:
    """A method with its defaults; evidential_head is the paper's, without jaxuq's leverage."""
    plain = name.removesuffix("_head")
    method = common.with_defaults(plain, settings["precision"], settings["epochs"])
    return method if plain == name else dataclasses.replace(method, leverage=False)


def compute(settings: dict[str, Any], problems: dict[str, Problem], folder: Folder) -> None:
    """One part for each problem and method, calibrated; and for each λ on the cubic, raw."""

    def ensure(label: str, problem: str, name: str, method: Any, calibrate: bool) -> None:
        def parts(seeds: list[int], checkpoint_dir: Any) -> Any:
            options = {"calibrate": calibrate, "checkpoint_dir": checkpoint_dir}
            models = jaxuq.fit_seeds(*problems[problem].train, method, seeds=seeds, **options)
            return list(map(part, seeds, models))

        def part(seed: int, model: jaxuq.Model) -> Any:
            row = {"problem": problem, "method": name, "seed": seed}
            shown = common.as_arrays(model.predict(GRID)) if problem == "cubic" else {}
            share = model.history.get("epistemic_share", np.zeros(0))
            return [row | _score(model, problems[problem])], shown | {"share": share}

        folder.ensure_all({f"{label}-{seed}": seed for seed in config.seeds(settings)}, parts)

    for problem in problems:
        for name in settings["methods"]:
            ensure(f"{problem}-{name}", problem, name, build(name, settings), True)
    for weight in REG_WEIGHTS:
        method = dataclasses.replace(build("evidential_head", settings), reg_weight=weight)
        ensure(f"sweep-{weight}", "cubic", "sweep", method, False)


def _score(model: jaxuq.Model, problem: Problem) -> dict[str, Any]:
    (x, y), (far_x, far_y) = problem.seen, problem.unseen
    seen, unseen = model.predict(x), model.predict(far_x)
    many = np.resize(x, (_TIMED_ROWS, x.shape[1]))
    found = {
        "reg_weight": model.details.get("reg_weight", np.nan),
        "auroc": metrics.auroc(seen.epistemic_variance(), unseen.epistemic_variance()),
        "rmse": metrics.rmse(seen, y),
        "nll": metrics.nll(seen, y),
        "coverage": metrics.coverage(seen, y),
        "unseen_coverage": metrics.coverage(unseen, far_y),
        "epistemic_share": np.median(seen.epistemic_variance() / seen.variance()),
        "microseconds_a_row": min(timeit.repeat(lambda: model.predict(many), number=1, repeat=3))
        * (1e6 / _TIMED_ROWS),
    }
    if model.can_check_shift:
        found["false_alarms"] = model.check_shift(x).unfamiliar.mean()
        found["unseen_flagged"] = model.check_shift(far_x).unfamiliar.mean()
    return found


def report(settings: dict[str, Any], problems: dict[str, Problem], folder: Folder) -> pd.DataFrame:
    """Prints the tables, and writes the results and plots."""
    names, seeds = settings["methods"], config.seeds(settings)
    results = folder.rows(
        f"{p}-{name}-{seed}" for p in problems for name in names for seed in seeds
    )
    sweep = folder.rows(f"sweep-{w}-{seed}" for w in REG_WEIGHTS for seed in seeds).drop(
        columns="method"
    )
    folder.table("results.csv", results)
    folder.table("sweep.csv", sweep)
    formats = dict.fromkeys(("auroc", "nll", "coverage", "unseen_coverage"), ".2f")
    further = {"false_alarms": ".2f", "unseen_flagged": ".2f", "microseconds_a_row": ".1f"}
    folder.say(f"\nMean ± standard error over {settings['seeds']} seed(s), with default settings.")
    folder.say(common.summary(results, ["problem", "method"], formats | further).to_string())
    folder.say("\nThe evidential head on the cubic, uncalibrated, for each lambda:")
    formats["epistemic_share"] = ".2f"
    folder.say(common.summary(sweep, "reg_weight", formats).to_string())
    chosen = results[results["method"] == "evidential"].groupby("problem", sort=False)["reg_weight"]
    for problem, weights in chosen:
        folder.say(f"Lambda chosen on held-out rows of {problem}: {weights.tolist()}")

    panels = {f"cubic-{name}-{seeds[0]}": name for name in names}
    folder.plot("cubic.png", _bands(panels, problems["cubic"], folder, columns=3)[0])
    panels = {f"sweep-{weight}-{seeds[0]}": f"λ = {weight:g}" for weight in REG_WEIGHTS}
    figure, ax = _bands(panels, problems["cubic"], folder, columns=3, spare=1)
    for part, label in panels.items():
        ax.plot(folder.arrays(part)["share"], label=label)
    ax.set(xlabel="epoch", ylabel="epistemic share", ylim=(0, 1.02))
    ax.legend(fontsize="x-small", ncols=3, loc="lower center")
    folder.plot("sweep.png", figure)
    figure, axes = common.figure(3)
    for ax, column in zip(axes, ("auroc", "unseen_coverage", "microseconds_a_row"), strict=True):
        common.bars(ax, results[results["problem"] == "concrete"], column, {})
    figure.suptitle("Concrete, with the mixes richest in cement held out")
    folder.plot("shift.png", figure)
    return results


def _bands(
    panels: dict[str, str], cubic: Problem, folder: Folder, columns: int, spare: int = 0
) -> Any:
    """A panel of ±2σ bands for each part; returns the figure and its last axis."""
    figure, axes = common.figure(columns, len(panels) + spare, (3.6, 3.2))
    for ax, (part, title) in zip(axes, panels.items(), strict=False):
        plots.bands(GRID, common.as_prediction(folder.arrays(part)), ax=ax)
        ax.plot(GRID, GRID**3, "k--", linewidth=1, label="x³")
        ax.plot(*(values[:150] for values in cubic.train), "k.", markersize=1.5)
        ax.set(title=title, ylim=(-250, 250))
        ax.legend(fontsize="small").set_visible(ax is axes[0])
    return figure, axes[-1]
