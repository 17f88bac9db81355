import functools
import hashlib
import http.server
import json
import threading

import numpy as np
import pandas as pd
import pytest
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
