import base64
import io
import re

import numpy as np
import pandas as pd
import pytest
from helpers import python
from test_frames import houses

import jaxuq
from jaxuq.cli import main, shell
from jaxuq.tables import reading


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shell, "keep_compiled_programs", lambda: None)
    houses().to_csv("houses.csv", index=False)

    def command(line):
        main.main(line.split() if isinstance(line, str) else line)
        return capsys.readouterr()

    command.fitted = command("fit houses.csv --target=price --out=m.jaxuq --method=linear")
    return command


def test_fit_says_what_it_used_and_how_well_it_did(run):
    assert "category: town" in run.fitted.out and "Out-of-fold" in run.fitted.out
    assert float(re.search(r"RMSE +(\S+)", run.fitted.out)[1]) == pytest.approx(1, abs=0.2)


def test_predict_streams_and_keeps_the_table(run, monkeypatch):
    frame = houses(500).assign(mean="007", note="=A1").iloc[:, ::-1]
    frame.loc[[3, 400], "town"] = "Hull"
    frame.to_csv("new.csv", index=False)
    monkeypatch.setattr(reading, "_BLOCK_CELLS", 1)
    out, err = run("predict m.jaxuq new.csv --coverage=0.8")
    found = pd.read_csv(io.StringIO(out), dtype={"mean": str})
    assert list(found)[:7] == list(frame) and set(found["mean"]) == {"007"}
    assert set(found["note"]) == {"'=A1"} and err.count("Hull") == 1
    with pytest.warns(jaxuq.DataWarning):
        p = jaxuq.load("m.jaxuq").predict(frame)
    added = found[["predicted_mean", "predicted_std", "predicted_lower", "predicted_upper"]]
    np.testing.assert_allclose(added.T, [p.mean(), p.stddev(), *p.interval(0.8)])
    assert (
        found["predicted_unfamiliar"][[3, 400]].all() and found["predicted_unfamiliar"].mean() < 0.1
    )


def test_a_failed_predict_leaves_the_old_output(run, tmp_path):
    run("predict m.jaxuq houses.csv --out=p.csv")
    before = (tmp_path / "p.csv").read_text()
    houses().assign(Area=["big"] + [1] * 119).to_csv("bad.csv", index=False)
    with pytest.raises(SystemExit, match="'Area', line 2 holds 'big'"):
        run("predict m.jaxuq bad.csv --out=p.csv")
    assert (tmp_path / "p.csv").read_text() == before and not list(tmp_path.glob(".draft*"))


def test_evaluate_scores_and_notices_drift(run):
    assert "no drift" in run("evaluate m.jaxuq houses.csv").out
    houses().assign(Area=lambda f: f["Area"] + 300).to_csv("large.csv", index=False)
    out = run("evaluate m.jaxuq large.csv").out
    assert "drifted" in out and float(re.search(r"MAE +(\S+)", out)[1]) == pytest.approx(600, abs=5)


def test_compare_writes_results_and_an_inert_report(run, tmp_path):
    name = "=<script>$\\bad$"
    frame = houses().assign(**{name: lambda f: np.sin(f["Area"] / 15)})
    frame[["Area", name]].to_csv("t.csv", index=False)
    out = run(["compare", "t.csv", f"--target={name}", "--out=c", "--methods=kernel_ridge"]).out
    results, page = pd.read_csv("c/results.csv"), (tmp_path / "c/report.html").read_text()
    assert results.groupby("method").size().to_dict() == {"kernel_ridge": 5, "linear": 5}
    assert set(results["target"]) == {f"'{name}"} and "Use kernel_ridge" in out
    images = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)"', page)]
    assert len(images) == 4 and "=&lt;script&gt;$\\bad$" in images[-1]
    assert "<script" not in page and "http" not in page.replace("http-equiv", "").split("base64")[0]


def test_two_targets_from_a_workbook(run, data_dir):
    book = str(data_dir / "tables" / "ENB2012_data.xlsx")
    run(["fit", book, "--target=Y1,y2", "--out=e.jaxuq", "--method=linear"])
    found = pd.read_csv(io.StringIO(run(["predict", "e.jaxuq", book]).out))
    assert (
        found["Y1"].corr(found["Y1_mean"]) > 0.9 and (found["Y2_lower"] < found["Y2_upper"]).all()
    )


MISTAKES = {
    "fitt": "did you mean 'fit'",
    "fit houses.csv --out=m": "--target is required",
    "fit nowhere.csv --target=price --out=m": "nowhere.csv: No such file",
    "fit houses.csv --target=prize --out=m": "did you mean 'price'",
    "fit houses.csv --target=town --out=m": "line 2 holds",
    "fit houses.csv --target=price --out=m --method=best": "choose from auto",
    "fit houses.csv --target=price --out=no/m": "cannot write no/m",
    "fit houses.csv --target=price --out=houses.csv": "would overwrite",
    "fit houses.csv --target=price --out=m --sede=1": "Unknown command line flag 'sede'",
    "predict houses.csv houses.csv": "not a jaxuq model",
    "predict m.jaxuq houses.csv --coverage=90": "between 0 and 1",
    "predict m.jaxuq": "expected jaxuq predict MODEL TABLE",
}


def test_mistakes_get_one_line_without_loading_jax(run):
    script = """
from jaxuq.cli.main import main
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as stop:
        print(stop.code)
assert "jax" not in sys.modules
"""
    lines = python(script, *MISTAKES).splitlines()
    for line, expected in zip(lines, MISTAKES.values(), strict=True):
        assert line.startswith("jaxuq: error: ") and expected in line
    assert "--coverage" in python(script, "predict --help")


def test_a_flagfile(run, tmp_path):
    (tmp_path / "flags").write_text("--target=price\n--method=linear\n--ignore=town\n")
    run("fit houses.csv --flagfile=flags --out=f.jaxuq")
    assert [column.name for column in jaxuq.load("f.jaxuq").columns] == ["Area", "garden", "sold"]
