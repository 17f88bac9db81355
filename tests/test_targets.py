"""Kinds of target: what is inferred, and whether totals, tails and probabilities come out right."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
import scoringrules
from helpers import problem, quick
from scipy import special, stats

import jaxuq
from jaxuq import Predictive, metrics
from jaxuq.distributions import Bounded, Grid, PointMass, Rounded, Table, Transformed
from jaxuq.training import Training

pytestmark = pytest.mark.filterwarnings("ignore::jaxuq.DataWarning")
ROWS = 2_000
X = np.random.default_rng(0).normal(size=(2 * ROWS, 3))
TRAIN, NEW = X[:ROWS], X[ROWS:]
KINDS = {
    "claims": lambda r, x: (r.random(len(x)) < special.expit(x - 3)) * r.gamma(2, 500, len(x)),
    "skewed": lambda r, x: np.exp(x / 2 + 1.5 * r.normal(size=len(x))),
    "counts": lambda r, x: r.poisson(np.exp(0.5 + 0.5 * x)),
    "rare counts": lambda r, x: r.negative_binomial(0.5, 0.5 / (0.5 + np.exp(x / 2 - 1))),
    "grades": lambda r, x: np.digitize(x + r.normal(size=len(x)), [-1.5, 0, 0.4, 2]) + 1,
    "sizes": lambda r, x: 2.0 ** np.digitize(x + r.normal(size=len(x)), [-1, 0, 1]),
    "shares": lambda r, x: r.beta(4 * special.expit(x), 4 * special.expit(-x)),
    "percent": lambda r, x: np.clip(80 + 20 * x + 15 * r.normal(size=len(x)), 0, 100),
    "changes": lambda r, x: (r.random(len(x)) < 0.6) * (2 + x + r.normal(size=len(x))),
    "lopsided": lambda r, x: 3 * x + r.exponential(size=len(x)),
    "plain": lambda r, x: 50 + x + r.normal(size=len(x)),
}
SUPPORTS = {
    "claims": "positive numbers, with a mass at 0",
    "skewed": "positive numbers",
    "counts": "counts",
    "rare counts": "counts, with a mass at 0",
    "grades": "whole numbers from 1 to 5",
    "sizes": "one of 1, 2, 4, 8",
    "shares": "numbers from 0 to 1",
    "percent": "numbers from 0 to 100, with a mass at 100",
    "changes": "real numbers, with a mass at 0",
    "lopsided": "real numbers",
    "plain": "positive numbers",
}


def target(kind):
    return KINDS[kind](np.random.default_rng(1), X[:, 0]).astype(float)


@functools.cache
def model(kind, method="linear"):
    settings = {"training": Training(max_steps=200)} if method == "point" else {}
    return jaxuq.fit(TRAIN, target(kind)[:ROWS], quick(method, **settings))


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *((kind, "linear") for kind in KINDS),
        *((kind, method) for kind in ("claims", "counts") for method in ("point", "sparse_gp")),
        ("rare counts", "auto"),
    ],
)
def test_totals_tails_and_probabilities(kind, method):
    fitted, (seen, y) = model(kind, method), np.split(target(kind), 2)
    p, support = fitted.predict(NEW), fitted.support[0]
    assert repr(support) == SUPPORTS[kind]
    # The model can know only the training rows' total; its own error is one more standard error.
    assert abs(p.mean().mean() - seen.mean()) < 2.5 * seen.std() / ROWS**0.5
    lower, upper = p.interval(0.9)
    drawn = p[:200].sample(seed=0, sample_shape=5)
    assert support.holds(np.r_[lower, upper, p[:50].quantile(1e-9), drawn.ravel()]).all()
    assert np.mean(y > p.quantile(0.99)) <= 0.02
    assert max(np.mean(y < lower), np.mean(y > upper)) < 0.07
    assert metrics.calibration_error(p, y) < 0.035
    for value in np.unique(y)[:4] if support.is_discrete else support.masses:
        assert p.is_mass(value).all()
        assert np.exp(p.log_prob(value)).mean() == pytest.approx(np.mean(seen == value), abs=0.025)


@pytest.mark.parametrize("kind", ["lopsided", "skewed", "shares"])
def test_each_side_misses_as_often_as_it_should(kind):
    scores = metrics.summary(model(kind).predict(NEW), target(kind)[ROWS:])
    for side in ("missed_below", "missed_above"):
        assert scores[side] == pytest.approx(0.05, abs=0.02)
        assert model(kind).scores[side] == pytest.approx(0.05, abs=0.02)


def test_the_probability_of_a_claim_follows_the_inputs():
    expected = special.expit(NEW[:, 0] - 3)
    assert np.abs(model("claims").predict(NEW).sf(0.0) - expected).mean() < 0.012


def test_a_target_that_happens_to_be_positive_loses_nothing():
    real = jaxuq.fit(TRAIN, target("plain")[:ROWS], "linear", support="real").predict(NEW)
    p = model("plain").predict(NEW)
    np.testing.assert_allclose(
        [p.mean(), p.stddev(), *p.interval()], [real.mean(), real.stddev(), *real.interval()]
    )
    skewed_input = np.exp(TRAIN[:, :1])
    y = 3 * skewed_input[:, 0] + 5 + TRAIN[:, 1] / 10
    assert jaxuq.fit(skewed_input, y, "linear").scores["rmse"] < 0.105


@pytest.mark.parametrize("kind", ["claims", "counts", "percent", "lopsided"])
def test_every_kind_traces_saves_and_conformalizes(kind, tmp_path):
    fitted, y = model(kind), target(kind)[ROWS:]
    traced = jax.jit(lambda m, x: (m.apply(x).mean(), m.apply(x).quantile(0.9)))(fitted, NEW[:5])
    p = fitted.predict(NEW[:5])
    np.testing.assert_allclose(traced, [p.mean(), p.quantile(0.9)], rtol=1e-3)
    fitted.conformalize(NEW[:999], y[:999]).save(tmp_path / "m")
    lower, upper = jaxuq.load(tmp_path / "m").predict(NEW[999:]).interval(0.95)
    assert fitted.support[0].holds(np.r_[lower, upper]).all()
    assert 0.925 < np.mean((lower <= y[999:]) & (y[999:] <= upper)) < 0.98


def test_support_overrules_and_is_checked():
    y = target("counts")[:ROWS]
    assert jaxuq.fit(TRAIN, y, "linear", support="real").predict(NEW).quantile(0.01).min() < 0
    upper = jaxuq.fit(TRAIN, y, "linear", support=(0, 30)).predict(100 * NEW).quantile(0.99)
    assert upper.max() == 30
    for support, message in (
        ((0, 3), "but its support is numbers from 0 to 3"),
        ("big", "unknown"),
    ):
        with pytest.raises(ValueError, match=message):
            jaxuq.fit(TRAIN, y, "linear", support=support)
    with pytest.raises(ValueError, match=r"row 1 holds 0\.5, outside the model's support: counts"):
        model("counts").conformalize(NEW[:2], [1, 0.5])


def test_each_output_has_its_own_kind_and_its_own_rows():
    kinds, random = ["plain", "claims", "counts"], np.random.default_rng(0)
    full = pd.DataFrame({kind: target(kind) for kind in kinds})
    gaps = full[:ROWS].mask(random.random((ROWS, 3)) < [0.7, 0.1, 0.5])
    fitted = jaxuq.fit(TRAIN, gaps, "linear", support={"plain": "real"})
    assert fitted.rows == gaps.notna().any(axis=1).sum()
    assert list(map(repr, fitted.support)) == ["real numbers", SUPPORTS["claims"], "counts"]
    p = fitted.predict(NEW)
    for output, kind in enumerate(kinds):
        alone = metrics.crps(model(kind).predict(NEW), full[kind][ROWS:])
        assert metrics.crps(p[:, output], full[kind][ROWS:]) == pytest.approx(alone, rel=0.02)


@pytest.mark.parametrize(
    ("name", "values"), [("point", [99999, 99999]), ("linear", [1e9]), ("gp", [-1e4])]
)
def test_a_gross_target_is_left_out(name, values):
    (x, y), (new, new_y) = problem(), problem(500, seed=1)
    with pytest.warns(jaxuq.DataWarning, match="in row 0, since .* lies far beyond"):
        spoiled = jaxuq.fit(x, np.r_[values, y[len(values) :]], quick(name))
    clean = jaxuq.fit(x, y, quick(name))
    scores = [metrics.crps(each.predict(new), new_y) for each in (spoiled, clean)]
    assert scores[0] == pytest.approx(scores[1], rel=0.05)


@pytest.mark.parametrize("seed", range(20))
def test_a_heavy_tail_is_not_gross(seed):
    random = np.random.default_rng(seed)
    for y in (random.lognormal(0, 2, 300), random.pareto(1.5, 300), random.standard_t(2, 300)):
        assert not jaxuq.data.outliers.gross(y).any()


def test_a_code_in_the_target_is_an_error():
    with pytest.raises(ValueError, match=r"holds -999 in 100 rows.*--missing=-999"):
        jaxuq.fit(TRAIN, np.where(np.arange(ROWS) < 100, -999, TRAIN[:, 0]), "linear")


def test_weights_count_in_the_scores_and_cannot_leave_one_row():
    x, y = problem()
    with pytest.raises(ValueError, match=r"effective sample size of 1\.0"):
        jaxuq.fit(x, y, "linear", sample_weight=np.r_[1e6, np.ones(299)])
    bad = np.arange(300) < 100
    fitted = jaxuq.fit(x, y + 3 * bad, "linear", sample_weight=np.where(bad, 1e-6, 1))
    assert fitted.scores["rmse"] == pytest.approx(0.45, abs=0.05)


@pytest.mark.parametrize("rows", [2, 3, 5])
@pytest.mark.parametrize("name", ["linear", "kernel_ridge"])
def test_very_few_rows_give_wide_intervals(name, rows):
    new, new_y = problem(100, seed=99)
    models = (jaxuq.fit(*problem(rows, seed), name) for seed in range(40))
    assert np.mean([metrics.coverage(each.predict(new), new_y) for each in models]) > 0.85


def test_conformalizing_updates_the_scores_of_intervals():
    y = target("plain")[ROWS:] + 2 * np.random.default_rng(0).normal(size=ROWS)
    fitted = model("plain").conformalize(NEW, y)
    assert fitted.scores["width"] == pytest.approx(metrics.width(fitted.predict(NEW)), rel=0.01)


def reference_checks(p, draws, values):
    """Each function of a wrapper against a million draws that NumPy made."""
    assert (p.mean(), p.stddev()) == pytest.approx((draws.mean(), draws.std()), rel=0.01)
    for y in values:
        assert (p.cdf(y), p.sf(y)) == pytest.approx(
            (np.mean(draws <= y), np.mean(draws > y)), abs=2e-3
        )
        assert p.is_mass(y) == (draws == y).any()
        if p.is_mass(y):
            assert np.exp(p.log_prob(y)) == pytest.approx(np.mean(draws == y), abs=2e-3)
        expected = scoringrules.crps_ensemble(y, draws, estimator="pwm", backend="numpy")
        assert p.crps(y) == pytest.approx(expected, rel=0.01)
    levels = [0.03, 0.3, 0.6, 0.97]
    expected = np.quantile(draws, levels, method="inverted_cdf")
    np.testing.assert_allclose(p.quantile(levels), expected, rtol=0.01, atol=0.01)
    assert stats.ks_2samp(p.sample(seed=0, sample_shape=2000), draws[:20_000]).pvalue > 0.01


@pytest.mark.parametrize("df", [None, 7.0])
def test_the_wrappers_match_simulation(df):
    random = np.random.default_rng(0)
    z = 1 + 2 * (random.standard_t(df, 10**6) if df else random.normal(size=10**6))
    base, values = Predictive.student_t(1.0, 2.0, df), (0.0, 1.0, 2.5, 3.0)
    reference_checks(Bounded(base, 0.0, 3.0, (0.0, 3.0)), z.clip(0, 3), values)
    reference_checks(Rounded(base, Grid()), z.round().clip(0), values)
    reference_checks(Rounded(base.affine(20.0, 5.0), Grid()), (20 + 5 * z).round().clip(0), (30.0,))
    listed = np.array([0, 1, 3.0])[np.digitize(z, [0.5, 2])]
    reference_checks(Rounded(base, Grid(values=(0.0, 1.0, 3.0))), listed, values)
    mass = PointMass(base, np.array(1.0), np.array(0.25))
    reference_checks(mass, np.where(random.random(10**6) < 0.25, 1, z), values)
    knots = np.linspace(-3, 4, 60)
    warped = Transformed(base, Table(knots, np.exp(knots / 3)))
    inside = z.clip(-3, 4)
    reference_checks(warped, np.exp(inside / 3) * (1 + (z - inside) / 3), values)


@pytest.mark.parametrize("claims", [1, 3, 6])
def test_a_handful_of_claims_still_adds_up(claims):
    y = np.r_[50.5 + np.arange(claims), np.zeros(400 - claims)]
    ratio = jaxuq.fit(TRAIN[:400], y, "linear").predict(NEW).mean().mean() / y.mean()
    assert 0.9 < ratio < (3 if claims == 1 else 1.1)  # One claim says little of their size.


def test_any_kind_converts_to_distrax():
    p = model("claims").predict(NEW[:3])
    theirs, y = p.to_distrax(), np.array([0.0, 100.0, 900.0])
    summary = jax.jit(lambda: (theirs.log_prob(y), theirs.cdf(y), theirs.mean()))()
    np.testing.assert_allclose(summary, [p.log_prob(y), p.cdf(y), p.mean()], rtol=1e-3)
    assert jax.eval_shape(lambda: theirs.sample(seed=0, sample_shape=5)).shape == (5, 3)


def test_tenths_with_a_rare_top_are_a_scale_and_score_like_their_own_histogram():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2000, 2)), (5.7 + random.geometric(0.35, 2000) / 10).round(1)
    model = jaxuq.fit(x[:1000], y[:1000], "linear")
    assert model.support[0].low == 5.8 and model.support[0].holds(y).all()
    gaps = [np.abs(y[:1000, None] - rows).mean() for rows in (y[1000:], y[:1000])]
    assert jaxuq.metrics.crps(model.predict(x[1000:]), y[1000:]) < 1.015 * (gaps[0] - gaps[1] / 2)
