"""The study, the notebook and the manual's whole scripts, with checks of their results."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
from helpers import python

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")


def blocks(heading, language):
    section = README.split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "capture_output": True}
    done = subprocess.run(command, shell=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_reproduce_a_study(tmp_path):
    command = blocks("Reproduce a study", "sh")[0].strip().split("&& ")[-1]
    shell(f"{command} --epochs=5 --seeds=1 --hidden=8,8", tmp_path)
    assert pd.read_csv(tmp_path / "results/results.csv")["method"].nunique() == 8


def test_import_a_loss():
    check = """
import jax, jax.numpy as jnp
value, slope = jax.value_and_grad(loss)(jnp.zeros((5, 4)), jnp.ones((5, 1)))
print(value, slope[0, 0])
"""
    value, slope = map(float, python(blocks("Import a loss", "python")[0] + check).split())
    assert value > 0 > slope


def test_the_notebook_runs_and_each_cell_runs_twice(tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "notebooks/jaxuq.ipynb", 4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    notebook.cells = [
        nbformat.v4.new_code_cell(c.source)
        for c in notebook.cells
        if c.cell_type == "code"
        for _ in range(2)
    ]
    monkeypatch.setenv("JAXUQ_SMALL", "1")
    monkeypatch.delenv("MPLBACKEND")
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 10


def page(name):
    text = (ROOT / "docs" / name).read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def test_from_an_optax_loop_to_calibrated_intervals():
    check = """
print(((lower <= y_new) & (y_new <= upper)).mean())
print(metrics.coverage(model.predict(x_new), y_new), metrics.coverage(p, y_new))
"""
    coverages = list(map(float, python("".join(page("own_loop.md")) + check).split()))
    assert len(coverages) == 4 and all(0.85 < coverage < 0.95 for coverage in coverages)


def test_bayesian_optimisation_finds_the_peak_and_compiles_once():
    loop, climb = page("decisions.md")
    start, rounds = loop.split("for round")
    script = f"""{start}
from helpers import counting_compiles
with counting_compiles() as compiles:
    exec({"for round" + rounds!r})
{climb}
print(len(compiles), climb._cache_size(), abs(np.asarray(batch) - [0.92, -0.5]).max())
"""
    in_loop, climbing, distance = map(float, python(script).split())
    assert (in_loop, climbing) == (0, 1) and distance < 0.25
