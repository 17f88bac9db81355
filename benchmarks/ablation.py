"""Turns off each part and each width correction of the default in turn.

    python -m benchmarks.ablation --data_dir=DIR [--folds=0,1] [--variants="linear,narrowing"]

Each part trains once for a table and fold, and is kept with its held-out predictions, so a further
variant costs no training.
"""

import dataclasses
import functools
import pickle
import sys
import warnings
import zlib
from pathlib import Path
from typing import Any

import pandas as pd

import jaxuq
from benchmarks import leaderboard
from benchmarks import leaderboard_data as data
from jaxuq import methods
from jaxuq.cli import shell
from jaxuq.files import replacing

WHOLE, FINAL = "nothing", "final calibration"


@dataclasses.dataclass(frozen=True)
class Config:
    """Scores the default without each of its pieces."""

    data_dir: str = shell.flag(..., "The leaderboard's folder.")
    out: str = shell.flag("results/ablation", "The folder for results and trained parts.")
    tables: tuple[str, ...] = shell.flag((), "Which tables; all scored ones by default.")
    folds: tuple[str, ...] = shell.flag(("0", "1"), "Which folds.")
    variants: tuple[str, ...] = shell.flag((), "Which pieces; all by default. Join several with +.")


@dataclasses.dataclass(frozen=True)
class Kept(methods.Method[Any]):
    """A part that trains only if its fit is not yet in the folder."""

    part: methods.Method[Any]
    folder: Path

    def __getattribute__(self, name: str) -> Any:
        is_delegated = name in ("pools_folds", "encode", "classifiers")
        return getattr(self.part, name) if is_delegated else super().__getattribute__(name)

    def train(self, task: methods.Task) -> Any:
        return self.part.train(task)

    def predict(self, state: Any, x: Any) -> jaxuq.Predictive:
        return self.part.predict(state, x)

    def cross_fit(self, task: methods.Task) -> methods.Fit[Any]:
        key = zlib.crc32(f"{self.part!r} {task.seed} {len(task.folds)}".encode() + task.y.tobytes())
        if not (path := self.folder / f"{key}.pickle").exists():
            with replacing(path) as draft:
                draft.write_bytes(pickle.dumps(self.part.cross_fit(task)))
        return pickle.loads(path.read_bytes())


@dataclasses.dataclass(frozen=True)
class Ablated(methods.Auto):
    """The default, without some parts or corrections."""

    without: tuple[str, ...] = ()
    folder: Path = Path()

    def stack(self, rows: int, inputs: int, least_members: int = 1) -> methods.Stack:
        whole = super().stack(rows, inputs, least_members)
        return methods.Stack(
            {
                name: Kept(part, self.folder)
                for name, part in whole.parts
                if name not in self.without
            },
            [pair for pair in whole.prior_logits if pair[0] not in self.without],
            [name for name in whole.corrections if name not in self.without],
        )


def score(split: data.Split, variant: str, folder: Path) -> dict[str, float]:
    """One fit, from the kept parts."""
    folder.mkdir(parents=True, exist_ok=True)
    without = tuple(variant.split("+"))
    model = jaxuq.fit(split.x, split.y, Ablated(without=without, folder=folder))
    if FINAL in without:
        blocks = tuple(dataclasses.replace(b, calibration=None) for b in model.predictor.blocks)
        model = dataclasses.replace(
            model, predictor=dataclasses.replace(model.predictor, blocks=blocks)
        )
    return leaderboard.score(model, split)


def run(config: Config) -> None:
    """Prints each variant's geometric mean ratio to the yardstick, its mean NLL and coverage."""
    warnings.simplefilter("ignore", jaxuq.DataWarning)
    whole = methods.Auto().stack(1_000, 10)
    variants = config.variants or (WHOLE, *dict(whole.parts), *whole.corrections, FINAL)
    for variant in variants:
        results = {}
        for name in config.tables or data.names(config.data_dir):
            for fold in map(int, config.folds):
                split = data.fold(*data.load(config.data_dir, name), fold)
                folder = Path(config.out, f"{name}-{fold}")
                compute = functools.partial(score, split, variant, folder)
                results[name, fold] = leaderboard.remembered(folder / f"{variant}.json", compute)
        frame = pd.DataFrame(results).T.rename_axis(["table", "fold"])
        ratio = leaderboard.ratios(frame, config.data_dir, ["crps"])["crps"].iloc[-1]
        means = frame.mean()
        print(f"without {variant:24}{ratio:8.4f}{means.nll:8.3f}{means.coverage:8.3f}", flush=True)


if __name__ == "__main__":
    run(shell.parse(Config, sys.argv[1:], "python -m benchmarks.ablation"))
