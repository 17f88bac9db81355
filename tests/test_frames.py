"""DataFrames: what each kind of column becomes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxuq
from jaxuq import metrics
from jaxuq.data import cells

pytestmark = pytest.mark.filterwarnings("error::jaxuq.DataWarning")


def houses(rows=120):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Area": random.uniform(40, 200, rows).round(1),
            "garden": random.random(rows) < 0.5,
            "town": random.choice(["Leeds", "York", "None"], rows),
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 900, rows), "D"),
        }
    )
    trend = (frame["sold"] - frame["sold"].min()).dt.days / 20
    price = 2 * frame["Area"] + 30 * frame["garden"] + 50 * (frame["town"] == "York") + trend
    return frame.assign(price=(price + random.normal(0, 1, rows)).round(2))


FRAME = houses()
MODEL = jaxuq.fit(FRAME, "price", "linear")
MEAN = MODEL.predict(FRAME).mean()


def test_every_kind_of_column_is_used():
    assert [column.kind for column in MODEL.columns] == ["number", "flag", "category", "date"]
    assert metrics.rmse(MEAN, FRAME["price"]) < 1.2


def test_columns_match_by_name():
    shuffled = (
        FRAME.iloc[:, ::-1].rename(columns={"Area": " area ", "town": "TOWN"}).assign(extra="x")
    )
    np.testing.assert_array_equal(MODEL.predict(shuffled).mean(), MEAN)
    np.testing.assert_allclose(MODEL.predict(FRAME.iloc[3]).mean(), MEAN[3:4])
    np.testing.assert_allclose(MODEL.predict(FRAME.iloc[3].to_dict()).mean(), MEAN[3:4])
    with pytest.raises(ValueError, match="no column 'town'"):
        MODEL.predict(FRAME.drop(columns="town"))


def test_text_and_nullable_types_give_the_same_fit():
    text = FRAME.astype(str).assign(garden=FRAME["garden"].map({True: "Yes", False: "no"}))
    for frame in (text, FRAME.convert_dtypes(), FRAME.astype({"town": "category"})):
        np.testing.assert_allclose(jaxuq.fit(frame, "price", "linear").predict(FRAME).mean(), MEAN)
        np.testing.assert_allclose(MODEL.predict(frame).mean(), MEAN)


def test_a_full_stop_or_full_width_letters_make_no_new_category():
    typed = FRAME.replace({"town": {"Leeds": "Leeds.", "York": "Ｙｏｒｋ"}})
    np.testing.assert_array_equal(MODEL.predict(typed).mean(), MEAN)
    assert (cells.number("２０．５"), cells.number("10²")) == (20.5, None)


def test_the_target_is_never_an_input():
    assert len(jaxuq.fit(FRAME, FRAME["price"], "linear").columns) == 4


def test_missing_values_of_every_kind_predict():
    holed = FRAME.mask(np.arange(120)[:, None] == np.array([0, 1, 2, 3, -1]))
    for model in (MODEL, jaxuq.fit(holed, "price", "linear")):
        # Each lacks one input, and so errs by at most that input's whole effect.
        error = np.abs(model.predict(holed).mean() - FRAME["price"])
        assert (error[:4] < np.array([200, 30, 50, 45]) + 10).all() and error[4:].mean() < 6


def test_a_new_category_predicts_and_is_reported():
    new = FRAME.head(3).assign(town=["York", "Hull", "york "])
    with pytest.warns(jaxuq.DataWarning, match="'town', row 1 holds 'Hull'"):
        mean = MODEL.predict(new).mean()
    known = [MODEL.predict(new[1:2].assign(town=t)).mean()[0] for t in FRAME["town"]]
    assert mean[1] == pytest.approx(np.mean(known), abs=2)
    assert MODEL.check_shift(new).unfamiliar.tolist() == [False, True, False]


def test_identifiers_and_free_text_are_left_out_with_a_note():
    noisy = FRAME.assign(
        house_id=np.arange(120), remark=[f"note {i}" for i in range(120)], gap=np.nan
    )
    with pytest.warns(jaxuq.DataWarning):
        model = jaxuq.fit(noisy, "price", "linear")
    assert [note.split("'")[1] for note in model.notes] == ["house_id", "remark", "gap"]
    np.testing.assert_array_equal(model.predict(FRAME).mean(), MEAN)


@pytest.mark.parametrize("name", ["Area", "price"])
def test_a_stray_word_is_located(name):
    spoiled = FRAME.astype({name: object})
    spoiled.loc[17, name] = "ask"
    with pytest.raises(ValueError, match=f"'{name}', row 17 holds 'ask'"):
        jaxuq.fit(spoiled, "price", "linear")


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1\u00a0234,5 €", ",", 1234.5),
        ("-$1,200", ".", -1200),
        ("(3.5)", ".", -3.5),
        ("−2e-3", ".", -0.002),
        ("12,5%", ",", 0.125),
        ("1,5", ".", None),
        ("1-2", ".", None),
    ],
)
def test_numbers_as_people_write_them(text, decimal, expected):
    assert cells.number(text, decimal) == expected


@given(st.floats(allow_nan=False), st.text(max_size=12))
def test_any_float_reads_back_and_no_text_raises(value, text):
    assert cells.number(repr(value)) == value
    assert cells.label(f" {text} ") == cells.label(text)


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]
)
def test_date_spellings(form):
    spelled = FRAME.assign(sold=FRAME["sold"].dt.strftime(form))
    np.testing.assert_allclose(jaxuq.fit(spelled, "price", "linear").predict(FRAME).mean(), MEAN)


def test_an_ambiguous_date_is_never_guessed():
    with pytest.raises(ValueError, match="'01/02/2021', which may put the day or the month first"):
        MODEL.predict(FRAME.head(1).assign(sold="01/02/2021"))
