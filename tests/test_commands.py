import base64
import contextlib
import gzip
import io
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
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
    assert "drifted" in out and float(re.search(r"MAE\) +(\S+)", out)[1]) == pytest.approx(
        600, abs=5
    )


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
    "predict houses.csv m.jaxuq": "the model comes first",
    "fit houses.csv --target=price --out=m --support=big": "LOW,HIGH",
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


def test_fit_says_what_is_possible_and_evaluate_names_what_is_not(run):
    assert "Possible values of price: positive numbers (inferred)" in run.fitted.out
    assert "share above them" in run.fitted.out and "bias" in run.fitted.out
    houses().assign(price=lambda f: f["price"].mask(f.index == 3, -5)).to_csv("t.csv", index=False)
    assert "'price', line 5 holds -5, outside" in run("evaluate m.jaxuq t.csv").err
    out = run(
        "fit t.csv --target=price --out=r --method=linear --support=-9,999 --time_column=sold"
    ).out
    assert "numbers from -9 to 999" in out and "on 24 held-out rows" in out


def test_long_codes_keep_their_digits(run):
    codes = pd.array(1234567890123456789 + np.arange(120) // 20, "Int64")
    houses().assign(code=codes).to_csv("t.csv", index=False)
    run("fit t.csv --target=price --out=g.jaxuq --method=linear --groups=code")
    assert jaxuq.load("g.jaxuq").cross_fit.fold.max() == 5
    codes[1] = None
    table = pa.table(houses()).append_column("code", pa.array(codes)).replace_schema_metadata()
    pyarrow.parquet.write_table(table, "t.parquet")
    found = pd.read_csv(io.StringIO(run("predict m.jaxuq t.parquet").out), dtype={"code": "Int64"})
    assert found["code"].equals(pd.Series(codes))


def test_what_training_read_holds_for_later_files(run, tmp_path):
    rows = [f"{v},{v % 7};{'1.1' if v % 2 else '1.10'};{v + 500 * (v % 2)}" for v in range(10, 90)]
    (tmp_path / "t.csv").write_text("\n".join(["size;kind;y", "?!;1.1;550", *rows]))
    run(
        "fit t.csv --target=y --out=d.jaxuq --method=linear --categorical=kind --missing=?!"
        " --support=real"
    )
    (tmp_path / "new.csv").write_text("size;kind\n1.250;1.10\n?!;1.1\n")
    found = pd.read_csv(io.StringIO(run("predict d.jaxuq new.csv").out))["mean"]
    np.testing.assert_allclose(found, [1250, 550], rtol=0.05)


def test_standard_input_appended_output_and_gzip(run, tmp_path):
    run("predict m.jaxuq houses.csv --out=p.csv.gz")
    expected = gzip.decompress((tmp_path / "p.csv.gz").read_bytes()).decode()
    (tmp_path / "log").write_text("earlier\n")
    command = f"{sys.executable} -m jaxuq.cli predict m.jaxuq - --out=/dev/stdout >> log"
    subprocess.run(command, shell=True, check=True, input=(tmp_path / "houses.csv").read_bytes())
    assert (tmp_path / "log").read_text() == "earlier\n" + expected


def test_sigterm_leaves_no_draft(run, tmp_path):
    houses(200_000).to_csv("large.csv", index=False)
    before = set(tmp_path.iterdir())
    command = [sys.executable, "-m", "jaxuq.cli", "predict", "m.jaxuq", "large.csv", "--out=p.csv"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(map(is_being_written, tmp_path.glob(".draft*"))):
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM and set(tmp_path.iterdir()) == before


def is_being_written(path):
    with contextlib.suppress(FileNotFoundError):  # The check of the folder leaves one for a moment.
        return path.stat().st_size > 0


def test_quantiles_thresholds_totals_and_a_stream(run):
    said = run("predict m.jaxuq houses.csv --quantiles=0.1,0.5 --above=100,-2.5 --total")
    table, p = pd.read_csv(io.StringIO(said.out)), jaxuq.load("m.jaxuq").predict(houses())
    np.testing.assert_allclose(table[["q0.1", "q0.5"]].T, p.quantile([0.1, 0.5]), rtol=1e-5)
    np.testing.assert_allclose(table["p_above_100"], p.sf(100), atol=1e-6)
    assert "Total of price over" in said.err
    drifted = houses(900).assign(price=lambda rows: rows["price"] + 1.5)
    drifted.to_csv("later.csv", index=False)
    table = pd.read_csv(io.StringIO(run("predict m.jaxuq later.csv --adaptive").out))
    assert table["price"].between(table["lower"], table["upper"]).mean() == pytest.approx(
        0.9, abs=0.02
    )
    with pytest.raises(SystemExit, match="plain numbers"):
        run("predict m.jaxuq houses.csv --above=1,000")


def test_conformalize_by_group_and_from_folds(run):
    noise = np.random.default_rng(1).normal(size=900)
    fresh = houses(900).assign(
        price=lambda rows: rows["price"] + 5 * noise * (rows["town"] == rows["town"][0]) + 1e-3
    )
    fresh.to_csv("fresh.csv", index=False)
    run("conformalize m.jaxuq fresh.csv --by=town --out=c.jaxuq")
    table = pd.read_csv(io.StringIO(run("predict c.jaxuq fresh.csv").out))
    covered = table["price"].between(table["lower"], table["upper"]).groupby(table["town"]).mean()
    np.testing.assert_allclose(covered, 0.9, atol=0.015)
    assert "CV+" in run("conformalize m.jaxuq --out=plus.jaxuq").out


def test_a_report_names_the_group_that_fails_and_stays_inert(run, tmp_path):
    fresh = houses(900).assign(site=["<b>north</b>", "south", "south"] * 300)
    fresh["price"] = jaxuq.load("m.jaxuq").predict(fresh).sample(seed=0) + 3 * (
        fresh["site"] != "south"
    )
    fresh.to_csv("fresh.csv", index=False)
    run("report m.jaxuq fresh.csv --by=site --out=r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;north&lt;/b&gt;: intervals too narrow, predictions too low" in page
    assert "<b>" not in page and "south: " not in page
    for table in ("", "houses.csv"):
        run(f"report m.jaxuq {table} --out=r.html")
        page = (tmp_path / "r.html").read_text(encoding="utf-8")
        assert "a fit that had not seen it" in page and ("group: town" in page) == bool(table)


def test_a_censored_column(run):
    x = np.random.default_rng(0).normal(size=(2, 300))
    days = np.exp(x[0] + 0.3 * x[1])
    pd.DataFrame({"x": x[0], "days": days.clip(max=2), "alive": days > 2}).to_csv(
        "d.csv", index=False
    )
    said = run("fit d.csv --target=days --censored=alive --method=gp --out=d.jaxuq").out
    assert "pairs in the right order" in said and "number: x\n" in said
    assert jaxuq.load("d.jaxuq").predict(pd.DataFrame({"x": [1.2]})).median()[0] > 2.4
    assert "share censored" in run("evaluate d.jaxuq d.csv --censored=alive").out
