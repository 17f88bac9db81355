"""Totals, reasons, joint and censored targets, and serving."""

import functools
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import counting_compiles, fitted, problem, python, quick
from scipy import stats

import jaxuq
from jaxuq import Predictive, formatting, metrics
from jaxuq.distributions import Copula, Joint

(X, Y), (NEW, NEW_Y) = problem(), problem(2000, seed=1)
CORRELATION = np.array([[1, 0.72], [0.72, 1]])


def test_a_gps_total_has_the_variance_of_its_covariance():
    model = jaxuq.fit(*problem(60), "gp", calibrate=False)
    rows = NEW[:200] / 3 + 1.2
    total, covariance = model.total(rows), model.gaussian_process().covariance(rows, noise=True)
    assert total.mean() == pytest.approx(
        model.predict(rows).mean().sum(), abs=0.05 * total.stddev()
    )
    assert total.variance() == pytest.approx(covariance.sum(), rel=0.1)
    assert covariance.sum() > 5 * covariance.trace()


def test_totals_cover_over_repeated_fits():
    covered = []
    for seed in range(40):
        y = X[:100, 0] + np.random.default_rng(seed).normal(size=100)
        new = NEW[:400, 0] + np.random.default_rng(seed + 99).normal(size=400)
        lower, upper = jaxuq.fit(X[:100], y, "linear").total(NEW[:400]).interval(0.9)
        covered.append(lower <= new.sum() <= upper)
    assert np.mean(covered) >= 0.8  # Independent rows would give 54%.


def test_the_total_of_one_skewed_row_is_that_row():
    model = jaxuq.fit(X, np.exp(NEW_Y[:300] / 2) * (X[:, 0] > -1), "linear")
    levels = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(
        model.total(X[:1]).quantile(levels),
        model.predict(X[:1]).quantile(levels)[:, 0],
        rtol=0.15,
        atol=0.05,
    )


@functools.cache
def shops():
    frame = pd.DataFrame(X, columns=["size", "risk", "noise"]).assign(kind=["a", "B"] * 150)
    noise = np.random.default_rng(0).normal(size=300) * 0.3 * np.exp(frame["risk"] / 2)
    y = 2 * frame["size"] + (frame["kind"] == "B") + noise
    return frame, jaxuq.fit(frame, y, quick("log_std"))


def test_importance_tells_the_means_inputs_from_the_uncertaintys():
    frame, model = shops()
    importance = model.importance(frame)
    assert list(importance.index[:2]) == ["size", "kind"]
    assert importance["uncertainty"].idxmax() == "risk"
    gaps = importance["mean"][["size", "kind"]] - [2 * frame["size"].std(), 0.5]
    assert (gaps.abs() < 3 * importance["mean_se"][["size", "kind"]] + 0.05).all()


def test_an_effect_is_the_slope_with_a_band_that_holds_it():
    frame = shops()[0]
    y = 2 * frame["size"] + (frame["kind"] == "B") + NEW[:300, 1] / 2
    model = jaxuq.fit(frame, y, "linear")
    size, kind = model.effect(frame, "size"), model.effect(frame, "kind")
    assert np.polyfit(size.index, size["mean"], 1)[0] == pytest.approx(2, abs=0.1)
    assert kind.loc["B", "mean"] - kind.loc["a", "mean"] == pytest.approx(1, abs=0.2)
    reach = (size["upper"] - size["mean"]).to_numpy()
    assert reach[7] == pytest.approx(1.645 * 0.58 / 300**0.5, rel=0.2) and reach[0] > 1.5 * reach[7]


def test_the_docs_shap_example():
    text = (Path(__file__).parent.parent / "docs/questions.md").read_text(encoding="utf-8")
    (code,) = [
        block for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL) if "shap" in block
    ]
    frame, model = shops()
    exec(code, names := {"frame": frame, "model": model})
    values = names["explanation"]
    np.testing.assert_allclose(
        values.values.sum(1) + values.base_values, model.predict(frame[:10]).stddev(), atol=1e-5
    )
    assert values.feature_names[np.abs(values.values).mean(0).argmax()] == "risk"


def test_correlated_outputs_cover_their_sum_difference_and_region(tmp_path):
    random = np.random.default_rng(0)
    y, new = (
        x[:, :2] * [1, 5] + random.multivariate_normal([0, 0], CORRELATION, len(x))
        for x in (NEW, X)
    )
    jaxuq.fit(NEW, y, "linear").save(tmp_path / "m")
    p = jaxuq.load(tmp_path / "m").predict(X)
    draws = p.sample(seed=0, sample_shape=400)
    for weights in ([1, 1], [1, -1]):
        assert metrics.coverage(p.combine(weights), new @ weights) == pytest.approx(0.9, abs=0.04)
        lower, upper = np.quantile(draws @ weights, [0.05, 0.95], axis=0)
        assert np.mean((lower < new @ weights) & (new @ weights < upper)) == pytest.approx(
            0.9, abs=0.04
        )
    assert p.in_region(new).mean() == pytest.approx(0.9, abs=0.04)
    np.testing.assert_array_equal(p.interval(), p.base.interval())


def test_the_joint_density_is_scipys_and_indexing_keeps_the_right_tie():
    correlation = np.array([[1, 0.7, 0.2], [0.7, 1, -0.3], [0.2, -0.3, 1]])
    std, y = np.array([1.0, 2, 3]), NEW[:5]
    p = Joint(Predictive.normal(np.zeros((5, 3)), std), Copula(correlation))
    exact = stats.multivariate_normal(cov=correlation * np.outer(std, std)).logpdf(y)
    np.testing.assert_allclose(p.joint_log_prob(y), exact, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(lambda p: p.joint_log_prob(y))(p), exact, rtol=1e-3)
    assert p[1].joint_log_prob(y[1]) == pytest.approx(exact[1])
    assert p[:, [2, 1]].correlation[0, 1] == -0.3
    assert not any(
        isinstance(part, Joint) for part in (p[:, 0], p[np.eye(5, 3, dtype=bool)], p[..., None])
    )


@pytest.mark.parametrize(
    ("name", "side"), [("auto", "right"), ("log_std", "left"), ("gp", "interval")]
)
def test_censored_targets_give_the_true_distribution(name, side):
    random = np.random.default_rng(0)
    y, new = (np.exp(x[:, 0] / 2 + 0.4 * random.normal(size=len(x))) for x in (X, NEW))
    limit = np.exp(random.normal(0, 0.5, 300))
    bounds = {
        "right": (np.minimum(y, limit), np.where(y > limit, np.inf, y)),
        "left": (np.where(y < limit, -np.inf, y), np.maximum(y, limit)),
        "interval": (np.floor(y * 2) / 2, np.floor(y * 2) / 2 + 0.5),
    }[side]
    model = jaxuq.fit(X, jaxuq.Censored(*bounds), quick(name))
    p = model.predict(NEW)
    assert np.mean(new < p.median()) == pytest.approx(0.5, abs=0.07)
    assert metrics.coverage(p, new) == pytest.approx(0.9, abs=0.06)
    assert p.mean().mean() == pytest.approx(new.mean(), rel=0.12)
    assert model.scores["coverage"] == pytest.approx(0.9, abs=0.05) and "rmse" not in model.scores


def test_censored_scores_against_closed_forms():
    p = Predictive.normal(np.array([0.0, 1, 2]), 1.0)
    y = jaxuq.Censored(np.array([0.5, 1, -np.inf]), np.array([0.5, np.inf, 0]))
    scores, normal = metrics.summary(p, y), stats.norm
    assert scores["nll"] == pytest.approx(
        -np.mean([normal.logpdf(0.5), np.log(0.5), normal.logcdf(-2)])
    )
    t = np.linspace(-8, 10, 100_001)
    areas = [normal.cdf(t - 1) ** 2 * (t < 1), normal.sf(t - 2) ** 2 * (t > 0)]
    assert scores["crps"] == pytest.approx(
        (p.crps(0.5)[0] + np.trapezoid(areas, t).sum()) / 3, rel=1e-3
    )
    assert scores["concordance"] == pytest.approx(1 / 3)
    assert scores["coverage"] == pytest.approx((1 + 0.9 + 0) / 3)
    with pytest.raises(ValueError, match="row 1 has the bounds 2 and 1"):
        jaxuq.fit(X[:2], jaxuq.Censored([0, 2], [0, 1]))


def test_an_exported_model_runs_without_jaxuq(tmp_path):
    (tmp_path / "m").write_bytes(fitted("auto").export([0.1, 0.9]).serialize())
    np.save(tmp_path / "x.npy", NEW[:7].astype(np.float32))
    script = """
import jax.export, numpy as np
program = jax.export.deserialize(bytearray(open("m", "rb").read()))
np.savez("served", **program.call(np.load("x.npy")))
assert not any(name.startswith(("jaxuq", "flax")) for name in sys.modules)
"""
    python(script, cwd=tmp_path)
    served, p = np.load(tmp_path / "served.npz"), fitted("auto").predict(NEW[:7])
    for name, values in {
        "mean": p.mean(),
        "std": p.stddev(),
        "quantiles": p.quantile([0.1, 0.9]),
    }.items():
        np.testing.assert_allclose(served[name], values, atol=2e-3)


def test_numbers_read_as_people_write_them():
    values = (36_412.3, 1234.56, 0.0123456, -99_999.9, 0.0, 2e-7, 100.0)
    assert list(map(formatting.number, values)) == [
        "36,410",
        "1,235",
        "0.01235",
        "-100,000",
        "0",
        "2e-07",
        "100",
    ]


def test_an_event_column_among_the_inputs_is_refused():
    frame = pd.DataFrame({"x": X[:, 0], "event": Y > 0})
    with pytest.raises(ValueError, match="'event' says exactly which targets are censored"):
        jaxuq.fit(frame, jaxuq.Censored(Y, np.where(Y > 0, Y, np.inf)))


def test_a_total_compiles_nothing_for_a_new_number_of_rows():
    fitted("linear").total(NEW[:5])
    with counting_compiles() as compiles:
        fitted("linear").total(NEW[:37])
    assert not compiles
