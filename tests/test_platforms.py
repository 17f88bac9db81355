"""Several devices, several processes, and interruptions, each with real processes."""

import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from helpers import HERE, problem, python, quick

import jaxuq
from jaxuq.execution import blas, checkpoints

ON_DEVICES = """
import jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", int(sys.argv[1]))
import numpy, optax, jaxuq
from helpers import NETWORK, problem, quick
from jaxuq.execution.layout import Layout
from jaxuq.training import Training
x, y = problem(1000)
chosen = [
    (quick("ensemble", 3, size=3), True),
    (quick("mc_dropout", training=Training(10, 512, optax.adam(1e-2))), False),
    (quick("student_t", training=Training(1)), True),
]
models = [jaxuq.fit(x, y, method, calibrate=calibrate) for method, calibrate in chosen]
numpy.save(sys.argv[2], [[m.predict(x).mean(), m.predict(x).stddev()] for m in models])
plans = [Layout.plan(jaxuq.Runtime(), *p, 1e5, 1) for p in ((18, 32), (1, 512), (1, 32))]
print(*(plan.mesh.devices.shape for plan in plans))
"""
RUNNER = [sys.executable, "-m", "jaxuq_experiments.run", "--study=concrete", "--platform=cpu"]
SMALL = ["--hidden=8", "--methods=log_std", "--seeds=3"]


def finish(process):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0, output
    return output


def start(*command):
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def kill_once(process, sign):
    while not sign():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    process.kill()
    process.communicate()
    assert process.returncode != 0


def test_four_devices_match_one(tmp_path):
    assert python(ON_DEVICES, 4, tmp_path / "four").split("\n")[0] == "(4, 1) (1, 4) (1, 1)"
    python(ON_DEVICES, 1, tmp_path / "one")
    four, one = np.load(tmp_path / "four.npy"), np.load(tmp_path / "one.npy")
    np.testing.assert_allclose(four[:2], one[:2], atol=1e-3)
    # The default optimiser's eigenvectors magnify rounding.
    assert np.abs(four[2] - one[2]).mean() < 0.03


def test_two_processes_match_one_and_only_the_first_writes(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        job = [f"--coordinator_address=127.0.0.1:{probe.getsockname()[1]}", "--num_processes=2"]
    flags = [*RUNNER, *SMALL, "--epochs=20"]
    pair = [start(*flags, *job, f"--process_id={i}", f"--out={tmp_path}/{i}") for i in (0, 1)]
    try:
        first, second = map(finish, pair)
    finally:
        for process in pair:
            process.kill()
    finish(start(*flags, f"--out={tmp_path}/alone"))
    assert "in 2 processes" in first and "test_mse" not in second and not (tmp_path / "1").exists()
    together, alone = (pd.read_csv(tmp_path / name / "results.csv") for name in ("0", "alone"))
    np.testing.assert_allclose(together[["test_mse", "nll"]], alone[["test_mse", "nll"]], rtol=1e-4)


def test_killed_training_resumes_to_the_unbroken_result(tmp_path, monkeypatch):
    script = f"""
import sys; sys.path.insert(0, {HERE!r})
import jaxuq, helpers
from jaxuq.execution import checkpoints
checkpoints.SECONDS_BETWEEN_SAVES = 0
method = helpers.quick("mc_dropout", 8000)
jaxuq.fit(*helpers.problem(), method, calibrate=False, checkpoint_dir=sys.argv[1])
"""
    process = start(sys.executable, "-c", script, tmp_path)
    kill_once(process, lambda: any(path.name.isdigit() for path in tmp_path.glob("to-step-*/*")))
    restored, latest = [], checkpoints.Checkpoints.latest
    monkeypatch.setattr(
        checkpoints.Checkpoints,
        "latest",
        lambda self: restored.append(latest(self)) or restored[-1],
    )
    (x, y), method = problem(), quick("mc_dropout", 8000)
    resumed = jaxuq.fit(x, y, method, calibrate=False, checkpoint_dir=tmp_path)
    unbroken = jaxuq.fit(x, y, method, calibrate=False)
    assert 0 < restored[0][0] < 80_000
    np.testing.assert_array_equal(resumed.predict(x).mean(), unbroken.predict(x).mean())
    np.testing.assert_array_equal(resumed.history["loss"], unbroken.history["loss"])


def test_a_restart_with_other_data_or_another_optimiser_is_refused(tmp_path):
    import optax

    def fit(y, rate):
        training = jaxuq.training.Training(2, 32, optax.adam(rate))
        jaxuq.fit(problem()[0], y, quick("log_std", training=training), checkpoint_dir=tmp_path)

    fit(y := problem()[1], 5e-3)
    with pytest.raises(ValueError, match=r"different settings \(data\)"):
        fit(-y, 5e-3)
    with pytest.raises(ValueError, match=r"different settings \(network, loss or optimizer\)"):
        fit(y, 4e-3)


def test_a_killed_study_resumes_to_the_unbroken_result(tmp_path, data_dir):
    flags = [*RUNNER[:3], "--study=uci", "--datasets=yacht", "--methods=linear,kernel_ridge"]
    flags += [f"--data_dir={data_dir}/uci", "--splits=10"]
    kill_once(start(*flags, f"--out={tmp_path}/a"), (tmp_path / "a/results.csv").exists)
    assert 0 < finish(start(*flags, f"--out={tmp_path}/a")).count("finished") < 20
    finish(start(*flags, f"--out={tmp_path}/b"))
    resumed, unbroken = (pd.read_csv(tmp_path / name / "results.csv") for name in "ab")
    pd.testing.assert_frame_equal(resumed.drop(columns="seconds"), unbroken.drop(columns="seconds"))


def test_overlapping_fits_give_back_the_users_blas_threads():
    def threads():
        return {
            i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"
        }

    jaxuq.fit(*problem(), "linear")
    with threadpoolctl.threadpool_limits(2, "blas"):
        first, second = blas.one_thread(), blas.one_thread()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}
