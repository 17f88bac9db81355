"""Rows as they come: gaps, copies, odd values, many labels, other frames, and time."""

import multiprocessing

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import fitted, problem, quick
from sklearn.multioutput import MultiOutputRegressor
from test_frames import houses

import jaxuq
from jaxuq import metrics
from jaxuq.sklearn import UncertaintyRegressor

pytestmark = pytest.mark.filterwarnings("ignore::jaxuq.DataWarning")
(X, Y), (NEW, NEW_Y) = problem(), problem(1000, seed=1)


def rmse(model, x=NEW, y=NEW_Y):
    return metrics.rmse(model.predict(x), y)


@pytest.mark.parametrize("name", ["auto", "ensemble", "point", "linear", "gp", "kernel_ridge"])
@pytest.mark.parametrize("columns", [[0], [0, 2]])
def test_an_input_that_goes_missing_widens_the_interval(name, columns):
    holed = NEW[:400].copy()
    holed[:, columns] = np.nan
    assert 0.87 < metrics.coverage(fitted(name).predict(holed), NEW_Y[:400]) < 0.995
    shift = fitted(name).check_shift(holed)
    assert shift.unfamiliar.all() and shift.drifted


def test_a_missing_input_widens_only_as_far_as_the_others_leave_it_open():
    x = np.c_[X, X[:, 2] + 0.1 * NEW[:300, 0]]
    model, rows = jaxuq.fit(x, Y, "linear"), np.array([[0, 0, np.nan, 1.5], [0, 0, 1.5, 1.5]])
    p = model.predict(rows)
    assert p.mean()[0] == pytest.approx(p.mean()[1], abs=0.1)
    traced = jax.jit(jax.vmap(lambda row: model.apply(row).stddev()))(rows)
    np.testing.assert_allclose(traced, p.stddev(), rtol=1e-3)
    assert p.stddev()[1] <= p.stddev()[0] < 1.2 * p.stddev()[1]


def test_a_new_or_blank_label_widens_the_interval():
    frame = houses(400)
    model = jaxuq.fit(frame, "price", "linear")
    for label in ("Hull", None):
        assert metrics.coverage(model.predict(frame.assign(town=label)), frame["price"]) > 0.85


@pytest.mark.parametrize("name", ["gp", "kernel_ridge", "log_std"])
@pytest.mark.parametrize("copies", [300, 75])
def test_copies_change_nothing(name, copies):
    model = jaxuq.fit(np.r_[X, X[:copies]], np.r_[Y, Y[:copies]], quick(name))
    assert model.rows == 300 + copies and "exact copies" in model.notes[0]
    assert 0.86 < metrics.coverage(model.predict(NEW), NEW_Y) < 0.95
    assert rmse(model) == pytest.approx(model.scores["rmse"], rel=0.15)


def test_repeats_among_few_values_stay():
    x = X.round()
    model = jaxuq.fit(x, (x[:, 0] + NEW[:300, 0] / 2).round(), "linear")
    assert model.notes == () and model.scores["rows"] == 300


def test_no_gross_value_code_or_long_tail_erases_a_column():
    clean, gross, coded = rmse(fitted("gp")), X.copy(), X.copy()
    gross[7, 0], coded[::20, 0] = 9999, -999
    cases = [
        (gross, NEW),
        (coded, NEW),
        tuple(np.c_[np.exp(4 * x[:, 0]), x[:, 1:]] for x in (X, NEW)),
    ]
    for x, new in cases:
        model = jaxuq.fit(x, Y, "gp")
        assert rmse(model, new) < 1.12 * clean
        assert model.check_shift(np.c_[3 * new[:, 0].max() + 0 * NEW_Y, new[:, 1:]]).drifted


def test_a_code_is_missing_in_later_rows_too():
    coded = np.where((np.arange(300) % 10 == 0)[:, None] & [True, False, False], -999, X)
    p = jaxuq.fit(coded, Y, "linear").predict([[-999, 0, 1], [np.nan, 0, 1]])
    assert p.mean()[0] == p.mean()[1] == pytest.approx(1, abs=0.6)


@pytest.mark.parametrize("constant", [1.0, 1e5])
def test_a_constant_input_has_no_effect_but_is_watched(constant):
    model = jaxuq.fit(np.c_[X, np.full(300, constant)], Y, "kernel_ridge")
    same, moved = (np.c_[NEW, np.full(1000, factor * constant)] for factor in (1, 1.01))
    np.testing.assert_array_equal(model.predict(moved).mean(), model.predict(same).mean())
    assert model.check_shift(moved).unfamiliar.all() and not model.check_shift(same).drifted


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda f: pl.from_pandas(f).lazy()])
def test_polars_and_arrow_frames_go_by_name(convert):
    frame = houses().astype({"town": "category"})
    expected = jaxuq.fit(frame, "price", "linear").predict(frame).mean()
    model = jaxuq.fit(convert(frame), "price", "linear")
    np.testing.assert_allclose(model.predict(convert(frame.iloc[:, ::-1])).mean(), expected)


def test_a_polars_series_as_the_target():
    frame = pl.from_pandas(houses())
    assert jaxuq.fit(frame.drop("price"), frame["price"], "linear").targets == ("price",)


def test_a_target_in_another_order_is_an_error():
    frame = houses()
    with pytest.raises(ValueError, match="y has the index of x in another order"):
        jaxuq.fit(frame.drop(columns="price"), frame["price"][::-1], "linear")


def test_the_target_among_the_inputs():
    frame = houses()
    with pytest.raises(ValueError, match="column 'price' is an exact copy of the target"):
        jaxuq.fit(frame, frame["price"].to_numpy(), "linear")
    with pytest.warns(jaxuq.DataWarning, match="column 'tax' is nearly a copy"):
        jaxuq.fit(frame.assign(tax=(frame["price"] / 5).round(1)), "price", "linear")


@pytest.mark.parametrize("time_ordered", [True, "Day"])
def test_time_order_comes_from_the_date_column(time_ordered):
    days = np.random.default_rng(0).permutation(300) // 3
    frame = pd.DataFrame({"day": pd.Timestamp(2020, 1, 1) + pd.to_timedelta(days, "D"), "y": Y})
    model = jaxuq.fit(frame, "y", "linear", time_ordered=time_ordered)
    assert set(model.cross_fit.rows) == set(np.flatnonzero(days >= 80))
    with pytest.raises(ValueError, match="no column 'no such'"):
        jaxuq.fit(frame, "y", "linear", time_ordered="no such")


@pytest.mark.parametrize("labels", [300, 20_000])
def test_any_number_of_labels_is_told_apart(labels):
    random = np.random.default_rng(0)
    codes, effects = random.integers(0, labels, 8 * labels), random.normal(0, 5, labels)
    frame = pd.DataFrame({"route": codes, "y": effects[codes] + random.normal(size=len(codes))})
    train, test = frame[: 7 * labels].astype({"route": "category"}), frame[7 * labels :]
    model = jaxuq.fit(train, "y", "linear")
    means = train.groupby("route", observed=True)["y"].mean().reindex(test["route"]).fillna(0)
    assert rmse(model, test, test["y"]) < 1.02 * metrics.rmse(means, test["y"])
    assert model.scores["rmse"] == pytest.approx(rmse(model, test, test["y"]), rel=0.12)


@pytest.mark.parametrize(
    "pair",
    [("1.1", "1.10"), ("01", "1"), ("$5", "€5"), ("NA", ""), (10**18 + 1, 10**18 + 2)],
)
def test_labels_that_differ_in_training_stay_distinct(pair):
    frame = pd.DataFrame({"label": pd.Categorical(pair * 30), "y": [0, 10] * 30 + Y[:60] / 9})
    p = jaxuq.fit(frame, "y", "linear").predict({"label": list(pair)})
    np.testing.assert_allclose(p.mean(), [0, 10], atol=0.2)


def test_trainings_decimal_mark_and_date_order_hold():
    days = pd.date_range("2023-01-01", periods=300)
    text = {
        "size": [f"{v:.1f}".replace(".", ",") for v in X[:, 0]],
        "day": days.strftime("%d/%m/%Y"),
    }
    model = jaxuq.fit(pd.DataFrame(text), Y, "linear")
    row = model.encode({"size": "1.250", "day": "01/06/2023"})[0]
    assert row[:2].tolist() == [1250, (pd.Timestamp("2023-06-01") - pd.Timestamp(0)).days]
    with pytest.raises(ValueError, match="decimal mark in training was ','"):
        model.predict({"size": ["1.250", "2.5"], "day": "01/06/2023"})
    with pytest.raises(ValueError, match="'01/13/2023', but the day was taken to come first"):
        model.predict({"size": "1", "day": ["01/06/2023", "01/13/2023"]})


def test_another_unit_is_an_error():
    model = jaxuq.fit(pd.DataFrame({"way": [f"{v:.2f} km" for v in X[:, 2]]}), Y, "linear")
    assert model.encode({"way": ["1.5 km", "2"]}).tolist() == [[1.5], [2]]
    with pytest.raises(ValueError, match="'3 mi', but the column's unit is 'km'"):
        model.predict({"way": "3 mi"})


def test_conformalizing_on_training_rows_is_refused():
    for rows in (slice(None), slice(20)):
        with pytest.raises(ValueError, match="100% of these rows trained the model"):
            fitted("gp").conformalize(X[rows], Y[rows])


def test_numpy_dates_read_as_in_a_frame():
    days = np.datetime64("2020-01-01") + np.arange(300)
    model = jaxuq.fit(days, np.arange(300) / 30 + Y / 9, "linear")
    new = np.array(["2020-06-01", "NaT"], "datetime64[s]")
    np.testing.assert_allclose(model.predict(new).mean(), [152 / 30, 5], atol=0.2)
    assert model.check_shift(new).unfamiliar.tolist() == [False, True]


def test_a_frames_own_array_predicts_as_the_frame():
    frame = houses().assign(house_id=np.arange(120))
    model = jaxuq.fit(frame, "price", "linear")
    for array in (frame.to_numpy(), frame.drop(columns="price").to_numpy()):
        np.testing.assert_array_equal(model.predict(array).mean(), model.predict(frame).mean())


def test_scikit_learn_passes_weights_on():
    bad, estimator = np.arange(300) < 100, UncertaintyRegressor("linear")
    wrapped = MultiOutputRegressor(estimator).fit(X, np.c_[Y + 5 * bad, Y], sample_weight=1 - bad)
    assert abs(np.mean(wrapped.predict(NEW)[:, 0] - NEW_Y)) < 0.1
    assert hasattr(estimator, "set_fit_request")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_error_and_does_not_hang():
    def child(model, results):
        with pytest.raises(RuntimeError) as caught:
            model.predict(X)
        results.put(str(caught.value))

    context = multiprocessing.get_context("fork")
    process = context.Process(target=child, args=(fitted("point"), results := context.Queue()))
    process.start()
    try:
        assert "spawn" in results.get(timeout=30)
    finally:
        process.kill()
