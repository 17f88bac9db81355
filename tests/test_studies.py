import functools
import hashlib
import http.server
import json
import threading

import numpy as np
import pandas as pd
import pytest
from helpers import problem, python
from jaxuq_experiments import data, uci_data
from jaxuq_experiments.run import Config, main, run


def test_the_concrete_study_on_its_full_recipe(tmp_path, capsys):
    results = run(Config(study="concrete", out=tmp_path, seeds=2, methods=("point", "log_std")))
    assert list(pd.read_csv(tmp_path / "results.csv"))[:4] == [
        "method",
        "seed",
        "train_mse",
        "test_mse",
    ]
    means = results.groupby("method").mean()
    assert (means["test_mse"] < 0.0036).all()
    assert means.loc["log_std", "mse_of_surest_fifth"] < 0.6 * means.loc["log_std", "test_mse"]
    assert means.loc["point", "mse_of_surest_fifth"] == pytest.approx(
        means.loc["point", "test_mse"]
    )
    assert "0.00242" in capsys.readouterr().out and len(list(tmp_path.glob("*.png"))) == 4
    assert json.loads((tmp_path / "versions.json").read_text())["device"].startswith("1 × ")


def test_the_flags_that_a_run_writes_repeat_it(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxuq.cli.shell.keep_compiled_programs", lambda: None)
    flags = [
        "--study=concrete",
        "--seeds=1",
        "--epochs=3",
        "--hidden=8,8",
        "--methods=ppo_crps,ensemble",
    ]
    main([*flags, f"--out={tmp_path}/a"])
    main([f"--flagfile={tmp_path}/a/flags.txt", f"--out={tmp_path}/b"])
    assert (tmp_path / "a/results.csv").read_text() == (tmp_path / "b/results.csv").read_text()
    with pytest.raises(SystemExit, match=r"different settings \(epochs\)"):
        main([*flags, "--epochs=4", f"--out={tmp_path}/a"])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--methods=gp", "unknown method 'gp'"),
        ("--splits=2", "does not apply"),
        ("--seeds=0", "positive"),
        ("--hidden=wide", "whole number"),
        ("--platform=tpu", "'tpu' is not available"),
    ],
)
def test_bad_flags_stop_before_anything_is_written(flag, message, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxuq.cli.shell.keep_compiled_programs", lambda: None)
    with pytest.raises(SystemExit, match=message):
        main(["--study=concrete", f"--out={tmp_path}/out", flag])
    assert not (tmp_path / "out").exists()


def test_gp_vs_nn(tmp_path):
    names = ("published_network", "fixed_gp", "fixed_ridge", "gp")
    results = run(Config(study="gp_vs_nn", out=tmp_path, seeds=1, methods=names, epochs=30))
    rmse = results.set_index("method")["rmse"]
    assert rmse["fixed_gp"] == pytest.approx(rmse["fixed_ridge"]) and rmse.max() < 0.25
    assert len(pd.read_csv(tmp_path / "categories.csv")) == 3


def test_evidential(tmp_path):
    results = run(Config(study="evidential", out=tmp_path, seeds=1, methods=("gp",), epochs=10))
    assert results.set_index("problem").loc["cubic", "auroc"] > 0.95
    assert len(pd.read_csv(tmp_path / "sweep.csv")) == 5 and len(list(tmp_path.glob("*.png"))) == 3


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the bundled Concrete on loopback, in the benchmark's layout."""
    path = tmp_path / "site/concrete/data/data.txt"
    path.parent.mkdir(parents=True)
    np.savetxt(path, data.concrete())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        monkeypatch.setattr(uci_data, "ADDRESS", f"http://127.0.0.1:{running.server_port}/")
        monkeypatch.setitem(
            uci_data.SHA256, "concrete", hashlib.sha256(path.read_bytes()).hexdigest()
        )
        monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield path
        running.shutdown()


def test_uci_downloads_once_and_resumes(server, tmp_path):
    config = Config(
        study="uci", out=tmp_path / "out", datasets=("concrete",), methods=("linear",), splits=3
    )
    first = run(config)
    assert first["rmse"].mean() == pytest.approx(9.2, abs=0.8)
    server.unlink()
    (tmp_path / "out/parts/concrete-linear-2-0.npz").unlink()
    second = run(config)
    assert list(first["seconds"] == second["seconds"]) == [True, True, False]
    pd.testing.assert_frame_equal(*(r.drop(columns="seconds") for r in (first, second)))


def test_a_changed_or_absent_download_is_refused(server):
    server.write_text("1 2\n")
    with pytest.raises(ValueError, match="SHA256"):
        uci_data.load("concrete")
    with pytest.raises(OSError, match="--data_dir"):
        uci_data.load("yacht")


def test_the_bundled_concrete_is_the_benchmarks(data_dir):
    x, y = uci_data.load("concrete", data_dir / "uci")
    np.testing.assert_array_equal(np.c_[x, y], data.concrete())
    assert uci_data.load("naval", data_dir / "uci")[0].shape == (11_934, 16)


@pytest.fixture
def table_flags(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxuq.cli.shell.keep_compiled_programs", lambda: None)
    monkeypatch.chdir(tmp_path)
    x, y = problem(200)
    pd.DataFrame(x, columns=list("abc")).assign(y=y).to_csv("rows.csv", index=False)
    (tmp_path / "my_methods.py").write_text("from jaxuq.methods import Linear as My_Line\n")
    return ["--study=table", "--data=rows.csv", "--target=y", "--out=out"]


def test_the_table_study_sweeps_grows_and_writes_everything(table_flags, tmp_path, capsys):
    flags = [*table_flags, "--methods=point,my_methods:My_Line", "--epochs=40", "--hidden=16"]
    flags += ["--optimizer=adam", "--sweep=learning_rate=1e-6,3e-2", "--save_models", "--seeds=1"]
    main(flags)
    capsys.readouterr()
    main([*flags, "--first_seed=1", "--tensorboard"])
    assert "seed=0000" not in capsys.readouterr().err
    results = pd.read_csv("out/results.csv")
    rmse = results.groupby("learning_rate")["rmse"].mean()
    assert len(results) == 6 and rmse[3e-2] < 0.65 < 1.2 < rmse[1e-6]
    summary = pd.read_csv("out/summary.csv").set_index("learning_rate")
    assert summary.loc[3e-2, "rmse"] == pytest.approx(rmse[3e-2])
    assert len(pd.read_csv("out/histories.csv")) == 4 * 40
    for name in ("summary.md", "summary.tex"):
        assert r"my\_methods:My\_Line" in (tmp_path / "out" / name).read_text()
    assert (
        len(list(tmp_path.glob("out/models/*"))) == len(list(tmp_path.glob("out/tens*/*/*"))) == 6
    )
    assert "finished point" in (tmp_path / "out/log.txt").read_text()


def test_a_test_file_is_read_by_name(table_flags):
    pd.read_csv("rows.csv").iloc[:, ::-1].to_csv("reversed.csv", index=False)
    for study, given in (("table", table_flags[1:3]), ("gp_vs_nn", ["--train_file=rows.csv"])):
        flags = ["--methods=linear", "--seeds=1", "--test_file=reversed.csv", f"--out={study}"]
        main([f"--study={study}", *given, *flags])
        assert pd.read_csv(f"{study}/results.csv")["rmse"][0] < 0.6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--study=gp_vs_nn --methods=log_std --epochs=1", "--epochs applies to none"),
        ("--study=uci --methods=linear --effort=2", "--effort applies to none"),
        ("--study=concrete --methods=point --passes=5", "--passes applies to none"),
        ("--methods=my_methods:My_Line --epochs=3", "--epochs applies to none"),
        ("--methods=gp --sweep=learning_rate=1,2", "applies to none"),
        ("--methods=point --sweep=epochs=many", "must list values"),
        ("--methods=nowhere:Mine", "cannot load the method"),
        ("--target=z", "unknown target"),
    ],
)
def test_no_flag_is_ignored(flags, message, table_flags, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main([*(["--out=out"] if "--study" in flags else table_flags), *flags.split()])
    assert not (tmp_path / "out").exists()


def test_absls_own_flags(table_flags, tmp_path):
    script = "from jaxuq_experiments.run import main; main(sys.argv[1:])"
    assert "--learning_rate=0.0001" in python(script, "--helpfull")
    logged = ["--methods=linear", "--seeds=1", "--log_dir=logs", "-v=0", "--alsologtostderr"]
    python(script, *table_flags, *logged)
    assert "finished linear" in (tmp_path / "logs/jaxuq-experiment.INFO").read_text()
