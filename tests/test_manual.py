"""Runs the code blocks of the README and of each page, in order."""

import functools
import importlib
import re
import shlex
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from helpers import problem, quick
from test_frames import houses

import jaxuq
from jaxuq import methods
from jaxuq.cli import main, shell
from jaxuq.training import Training

ROOT = Path(__file__).parent.parent
# Whole scripts, which test_documents.py and test_extending.py run.
SCRIPTS = ("own_loop.md", "decisions.md", "extending.md")
WITH_OUTPUT = ("README.md", "tutorial.md")
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
NUMBER = r"\d+(?:\.\d+)?"
fit = jaxuq.fit


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(8, name="trunk")(x))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr(shell, "keep_compiled_programs", lambda: None)
    table = houses(200)
    for name, rows in {"houses": table[:120], "fresh": table[120:], "sold": table[120:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    table[120:].drop(columns="price").to_csv("new.csv", index=False)
    patients = table.rename(columns={"price": "days"}).assign(still_alive=table.index % 5 == 0)
    patients.to_csv("patients.csv", index=False)
    table.rename(columns={"price": "fare"}).to_parquet("trips.parquet")
    fit(table[:120], "price", "linear").save("houses.jaxuq")


def given_names(page):
    """What a reference page takes the reader to have."""
    (x, y), (x_cal, y_cal), table = problem(80), problem(80, seed=1), pd.read_csv("houses.csv")
    y = np.round(y - y.min()) if page == "targets.md" else y
    model = jaxuq.load("houses.jaxuq") if page == "questions.md" else fit(x, y, "linear")
    names = {name: getattr(jaxuq, name) for name in ("methods", "losses", "likelihoods")}
    names |= dict(jax=jax, jaxuq=jaxuq, Training=Training, MyModule=Encoder, Encoder=Encoder)
    names |= dict(x=x, y=y, x_new=x_cal, x_cal=x_cal, y_cal=y_cal, today=x_cal, y_today=y_cal)
    names |= dict(frame=table, new=table, model=model, loader=[(x, y)], raw=x[:, :2])
    names |= dict(two_outputs=np.c_[y, y + y_cal], lower=y, upper=np.where(y_cal > 2, np.inf, y))
    return names | {"variables": Encoder().init(jax.random.key(0), x)}


def run_command(line):
    program, *arguments = shlex.split(line.split("&& ")[-1], comments=True)
    if program == "jaxuq":
        main.main(arguments)
    elif program == "jaxuq-experiment":  # These and the benchmarks take minutes to hours.
        from jaxuq_experiments.run import Config

        shell.parse(Config, arguments, line)
    elif program == "python":
        module = importlib.util.find_spec(arguments[1])
        assert module and arguments[0] == "-m"
        if arguments[2:]:
            shell.parse(importlib.import_module(module.name).Config, arguments[2:], line)
    else:
        assert program in ("pip", "pytest")  # As .ci/run does.


@functools.cache
def concrete_model():
    from jaxuq_experiments.data import concrete

    return fit(concrete().sample(frac=1, random_state=0)[:900], "compressive_strength")


def fit_concrete_once(x, y=None, *arguments, **options):
    is_concrete = isinstance(y, str) and y == "compressive_strength"
    return concrete_model() if is_concrete else fit(x, y, *arguments, **options)


def run_page(page, monkeypatch, capsys):
    get = methods.get

    def get_quickly(method, **settings):
        is_network = isinstance(method, str) and method in ("student_t", "log_std")
        return quick(method) if is_network and not settings else get(method, **settings)

    monkeypatch.setattr(methods, "get", get_quickly)
    monkeypatch.setattr(methods.Auto, "stack", lambda *_: methods.Stack({"linear": "linear"}))
    monkeypatch.setattr(jaxuq, "fit", fit_concrete_once)
    names = {} if page in WITH_OUTPUT else given_names(page)
    text = PAGES[page].read_text(encoding="utf-8")
    for language, block in re.findall(r"^```(\w*)\n(.*?)```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            capsys.readouterr()
            exec(block, names)
        elif language == "sh":
            for line in block.replace("\\\n", " ").splitlines():
                run_command(line)
        else:  # The last block's output, which other processors and versions round differently.
            printed = capsys.readouterr().out
            assert re.sub(NUMBER, "", printed) == re.sub(NUMBER, "", block)
            seen, shown = (list(map(float, re.findall(NUMBER, s))) for s in (printed, block))
            assert seen == pytest.approx(shown, rel=0.15, abs=1.5)


def test_the_readme_and_the_tutorial_print_what_they_show(monkeypatch, capsys):
    concrete_model()
    for page in WITH_OUTPUT:
        run_page(page, monkeypatch, capsys)
    assert Path("intervals.png").exists() and "p_above_30" in pd.read_csv("predicted.csv")


@pytest.mark.parametrize("page", [page for page in PAGES if page not in SCRIPTS + WITH_OUTPUT])
def test_a_reference_page_runs(page, monkeypatch, capsys):
    run_page(page, monkeypatch, capsys)
