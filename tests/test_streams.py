"""Fits to rows that are never all in memory."""

import socket
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import HERE, problem, quick
from test_platforms import finish, start

import jaxuq
from jaxuq import methods, metrics
from jaxuq.cli.main import main
from jaxuq.execution import spool
from jaxuq.methods.neural import selection

X, Y = problem(3_000)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(y=Y)
TRAIN, TEST = FRAME[:2_400].sort_values("a", ignore_index=True), FRAME[2_400:]
METHOD = quick("log_std", 8)


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(spool, "WINDOW_ROWS", 400)


def batches(frame, size=500):
    return (frame[start : start + size] for start in range(0, len(frame), size))


def test_windows_are_random_and_hold_each_row_once(tmp_path):
    TRAIN.to_parquet(tmp_path / "t.parquet", row_group_size=700)
    stored = spool.Spool(jaxuq.Stream(tmp_path / "t.parquet"), tmp_path)
    windows = [stored.window(number)[0] for number in range(stored.windows)]
    pd.testing.assert_frame_equal(pd.concat(windows).sort_index(), TRAIN)
    assert len(windows) == 6
    assert all(abs(w["a"].mean() - TRAIN["a"].mean()) < 0.2 * TRAIN["a"].std() for w in windows)


def test_a_sorted_file_does_as_well_as_the_table_and_better_than_its_sample(tmp_path):
    TRAIN.to_parquet(tmp_path / "t.parquet", row_group_size=700)
    model = jaxuq.fit(tmp_path / "t.parquet", "y", METHOD)
    whole, sample = (jaxuq.fit(rows, "y", METHOD) for rows in (TRAIN, FRAME[:400]))
    streamed, best, worst = (
        metrics.crps(m.predict(TEST), TEST["y"]) for m in (model, whole, sample)
    )
    assert streamed < min(1.05 * best, 0.9 * worst) and model.rows == 2_400
    assert 0.85 < metrics.coverage(model.predict(TEST), TEST["y"]) < 0.95


def test_every_kind_of_source_gives_the_same_model(tmp_path):
    TRAIN.to_parquet(tmp_path / "t.parquet")
    expected = jaxuq.fit(str(tmp_path / "*.parquet"), "y", METHOD).predict(TEST).mean()
    for convert in (pd.DataFrame, pa.table, pl.from_pandas):
        model = jaxuq.fit(jaxuq.Stream(map(convert, batches(TRAIN))), "y", METHOD)
        np.testing.assert_array_equal(model.predict(TEST).mean(), expected)
    pairs = ((part[list("abc")].to_numpy(), part["y"].to_numpy()) for part in batches(TRAIN))
    model = jaxuq.fit(jaxuq.Stream(pairs), method=METHOD)
    np.testing.assert_allclose(model.predict(X[2_400:]).mean(), expected, atol=1e-4)


def test_a_stream_that_fits_in_one_window_is_the_table():
    streamed = jaxuq.fit(jaxuq.Stream(batches(TRAIN[:300], 70)), "y", METHOD)
    whole = jaxuq.fit(TRAIN[:300], "y", METHOD)
    np.testing.assert_array_equal(streamed.predict(TEST).mean(), whole.predict(TEST).mean())


def test_no_network_trains_on_its_held_out_rows_and_all_see_the_rest(monkeypatch):
    seen, trainer = [], selection.Trainer
    monkeypatch.setattr(
        selection, "Trainer", lambda *a, **k: seen.append((a, k)) or trainer(*a, **k)
    )
    loaded = []

    def read_all(progress):
        windows = seen[0][1]["windows"]
        loaded.extend(windows.load(number).x for number in range(len(windows.sizes)))
        return True

    stack = methods.Stack({"network": METHOD, "line": "linear"})
    jaxuq.fit(jaxuq.Stream(batches(TRAIN)), "y", stack, callback=read_all)
    rows = np.concatenate([seen[0][0][1].x, *loaded])
    assert len(np.unique(rows, axis=0)) == len(rows) == 2_400


def test_mostly_zero_targets_with_labels_gaps_and_a_gross_value():
    random = np.random.default_rng(0)
    label, x = random.choice(["low", "high"], 8_000), random.normal(size=8_000)
    mean = np.where(label == "high", 0.4, 0.1) * np.exp(x / 2 + 0.125)
    y = (random.random(8_000) < np.where(label == "high", 0.4, 0.1)) * random.lognormal(x / 2, 0.5)
    frame = pd.DataFrame({"label": label, "x": x, "gap": np.where(x > 1, np.nan, 1.0), "y": y})
    frame.loc[[14, 12], "y"] = 1e12, np.nan
    with pytest.warns(jaxuq.DataWarning, match="left out 1 further"):
        model = jaxuq.fit(jaxuq.Stream(batches(frame)), "y", quick("log_std", 4))
    p = model.predict(frame[100:])
    assert p.mean().sum() == pytest.approx(mean[100:].sum(), rel=0.2)
    assert p.cdf(0).mean() == pytest.approx(0.75, abs=0.05)
    assert np.corrcoef(p.mean(), mean[100:])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ([TRAIN], {"y": "y", "method": "gp"}, "needs all rows in memory"),
        ([TRAIN], {"y": "y", "groups": "a"}, "takes no groups"),
        ([TRAIN], {"y": Y}, "must be names"),
        ([TRAIN], {}, "name the target"),
        ([TRAIN, TRAIN.drop(columns="b")], {"y": "y"}, "only some batches have the column 'b'"),
        ([TRAIN, TRAIN.assign(b="word")], {"y": "y"}, "differ in their types"),
        ([(X, Y[:5])], {}, r"its y has shape \(5"),
        ([], {"y": "y"}, "no rows"),
        (TRAIN, {"y": "y"}, "not DataFrame"),
        (__file__, {"y": "y"}, "not a readable Parquet"),
    ],
)
def test_bad_streams_are_named(source, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxuq.fit(jaxuq.Stream(source), **arguments)


def test_the_command_streams_a_partitioned_folder(tmp_path):
    frame = TRAIN.assign(side=np.where(TRAIN["b"] > 0, "left", "right"), note="x")
    frame.assign(y=frame["y"] + 5 * (frame["b"] > 0)).to_parquet(
        tmp_path / "t", partition_cols="side"
    )
    main(
        [
            "fit",
            f"{tmp_path}/t",
            "--target=y",
            "--method=student_t",
            "--ignore=note,b",
            f"--out={tmp_path}/m",
        ]
    )
    model = jaxuq.load(tmp_path / "m")
    left, right = (
        model.predict(TEST.assign(side=side)).mean().mean() for side in ("left", "right")
    )
    assert model.rows == 2_400 and [c.name for c in model.columns] == ["a", "c", "side"]
    assert left - right == pytest.approx(5, abs=0.7)


IN_A_JOB = f"""
import sys; sys.path.insert(0, {HERE!r})
import jax, numpy, pandas, jaxuq, helpers
from jaxuq.execution import devices, spool
from jaxuq.methods.neural import selection
folder, address, process = sys.argv[1], sys.argv[2], int(sys.argv[3])
devices.start("cpu", coordinator=address, process_count=2, process_id=process)
spool.WINDOW_ROWS = 400
read, pieces, score = [], jaxuq.Stream.pieces, selection.calibration.quick_score
jaxuq.Stream.pieces = lambda *a: (read.append(len(p.table)) or p for p in pieces(*a))
if process:  # Left to itself, this process would stop training at once.
    selection.calibration.quick_score = lambda held_out: 0.0
training = jaxuq.training.Training(None, 32, helpers.recipe().optimizer, max_steps=1000)
model = jaxuq.fit(folder + "/t.parquet", "y", helpers.quick("log_std", training=training))
numpy.save(f"{{folder}}/{{process}}", model.predict(helpers.problem(50)[0]).interval())
print("read", sum(read))
"""


def test_two_processes_each_read_their_share_stop_together_and_match_one(tmp_path):
    TRAIN.to_parquet(tmp_path / "t.parquet", row_group_size=700)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    pair = [start(sys.executable, "-c", IN_A_JOB, tmp_path, address, str(i)) for i in (0, 1)]
    try:
        first, second = map(finish, pair)
    finally:
        for process in pair:
            process.kill()
    assert "read 1400" in first and "read 1000" in second
    training = jaxuq.training.Training(None, 32, METHOD.training.optimizer, max_steps=1000)
    alone = jaxuq.fit(tmp_path / "t.parquet", "y", quick("log_std", training=training))
    for process in "01":
        together = np.load(tmp_path / f"{process}.npy")
        np.testing.assert_allclose(together, alone.predict(problem(50)[0]).interval(), atol=5e-3)
