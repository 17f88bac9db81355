"""Any methods on the user's own table, over seeds and swept flags."""

import functools
import importlib.util
import itertools
import re
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxuq
from jaxuq import metrics, tables
from jaxuq.execution import checkpoints, devices

from . import config, table_methods, table_report
from .folder import Folder, Part

_FLAGS = (*config.NETWORK_FLAGS, *config.METHOD_FLAGS, "precision")
report = table_report.report


class Split(NamedTuple):
    """Training and test rows, each with the target among its columns."""

    train: pd.DataFrame
    test: pd.DataFrame


class Job(NamedTuple):
    """One fit: its method's name, its values of the swept flags that apply, and its seed."""

    method: str
    swept: dict[str, Any]
    seed: int

    @property
    def name(self) -> str:
        """Fit for a file, and the same whatever else is swept beside it."""
        text = "-".join([self.method, *(f"{k}={v}" for k, v in sorted(self.swept.items()))])
        readable = re.sub(r"[^\w.=]+", "-", text)[:100]
        return f"{readable}-{zlib.crc32(text.encode()):08x}-seed={self.seed:04d}"


def load(settings: dict[str, Any]) -> Split:
    """The rows, once every method is known to build."""
    if settings["tensorboard"] and importlib.util.find_spec("tensorboardX") is None:
        raise ValueError('--tensorboard needs tensorboardX: pip install "jaxuq[tensorboard]"')
    swept = config.sweep_values(settings["sweep"])
    for flag in _FLAGS:
        is_given = flag in swept or settings[flag] != config.DEFAULTS["table"][flag]
        if is_given and not any(table_methods.applies(flag, m) for m in settings["methods"]):
            raise ValueError(f"--{flag} applies to none of {', '.join(settings['methods'])}")
    for job in _jobs(settings):
        table_methods.build(job.method, _flags(settings, job)).announce()
    frames = [tables.read(settings[name]) for name in ("data", "test_file") if settings[name]]
    for frame in frames:
        jaxuq.errors.check_choice("target", settings["target"], list(map(str, frame.columns)))
    # So that a restart on changed files is refused.
    hashes = (pd.util.hash_pandas_object(frame, index=False).to_numpy() for frame in frames)
    settings["digest"] = checkpoints.digest(hashes)
    labelled = [frame[frame[settings["target"]].notna()] for frame in frames]
    return Split(*labelled) if len(labelled) == 2 else _split(labelled[0], settings)


def compute(settings: dict[str, Any], split: Split, folder: Folder) -> None:
    """One part for each fit. Seeds, learning rates and λ train side by side."""
    groups: dict[str, dict[str, Job]] = {}
    for job in _jobs(settings):
        compiled = {k: v for k, v in job.swept.items() if k not in ("learning_rate", "reg_weight")}
        groups.setdefault(f"{job.method} {compiled}", {})[job.name] = job
    for jobs in groups.values():
        for name in jobs.keys() & set(folder.finished() if settings["save_models"] else ()):
            if not _model_path(folder, name).exists():
                raise ValueError(f"{name} finished without --save_models; choose another --out")
        folder.ensure_all(jobs, functools.partial(_fit, settings, split, folder))


def _split(frame: pd.DataFrame, settings: dict[str, Any]) -> Split:
    """Copies of a row stay on one side, where they cannot flatter a method."""
    copy_of = pd.factorize(pd.util.hash_pandas_object(frame, index=False))[0]
    distinct = int(copy_of.max(initial=0)) + 1
    if distinct < 5:
        raise ValueError(f"{settings['data']} needs at least 5 distinct rows with a target")
    order = np.random.default_rng(settings["split_seed"]).permutation(distinct)
    is_test = order[copy_of] < np.clip(round(settings["test_share"] * distinct), 1, distinct - 2)
    return Split(frame[~is_test], frame[is_test])


def _jobs(settings: dict[str, Any]) -> list[Job]:
    jobs, swept = [], config.sweep_values(settings["sweep"])
    for method in settings["methods"]:
        own = {
            flag: values for flag, values in swept.items() if table_methods.applies(flag, method)
        }
        for seed, *values in itertools.product(config.seeds(settings), *own.values()):
            jobs.append(Job(method, dict(zip(own, values, strict=True)), seed))
    return jobs


def _flags(settings: dict[str, Any], job: Job) -> dict[str, Any]:
    return {flag: settings[flag] for flag in _FLAGS} | job.swept


def _fit(
    settings: dict[str, Any], split: Split, folder: Folder, jobs: list[Job], checkpoint_dir: Any
) -> list[Part]:
    """Jobs that differ only in what can be traced."""
    flags, started = _flags(settings, jobs[0]), time.perf_counter()
    traced: list[str] = [flag for flag in ("learning_rate", "reg_weight") if flag in jobs[0].swept]
    values = {flag: list(dict.fromkeys(job.swept[flag] for job in jobs)) for flag in traced}
    seeds, sweep = list(dict.fromkeys(job.seed for job in jobs)), dict(values)
    if "learning_rate" in sweep:  # Each rate is a factor on one optimiser's updates.
        flags["learning_rate"] = usual = table_methods.usual_rate(flags)
        rates = sweep.pop("learning_rate")
        sweep = {"learning_rate_factor": [rate / usual for rate in rates], **sweep}
    method, target = table_methods.build(jobs[0].method, flags), settings["target"]
    options = {"seeds": seeds, "sweep": sweep, "checkpoint_dir": checkpoint_dir}
    models = jaxuq.fit_seeds(split.train, target, method, **options)
    seconds, parts = (time.perf_counter() - started) / len(models), []
    by_values = dict(zip(itertools.product(seeds, *values.values()), models, strict=True))
    for job in jobs:
        model = by_values[job.seed, *(job.swept[flag] for flag in traced)]
        if settings["save_models"] and devices.is_first_process():
            _model_path(folder, job.name).parent.mkdir(exist_ok=True)
            model.save(_model_path(folder, job.name))
        shown = {k: "x".join(map(str, v)) if k == "hidden" else v for k, v in job.swept.items()}
        scores = metrics.summary(model.predict(split.test), split.test[target])
        row = {"method": job.method, **shown, "seed": job.seed, **scores, "seconds": seconds}
        parts.append(([row], model.history))
    return parts


def _model_path(folder: Folder, name: str) -> Path:
    return folder.path / "models" / f"{name}.jaxuq"
