import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxuq
from jaxuq import tables

CLEAN = pd.DataFrame(
    {
        "größe": [1.5, -2.25, 1234.5, np.nan],
        "town": ["Köln", "St Ives", "a,b", "x"],
        "y": [1.0, 2, 3, 4],
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
GERMAN = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
SAVED = {
    "clean": TEXT.encode(),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "windows": GERMAN.encode("cp1252"),
    "unicode text": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "hint": f"sep=;\r\n{GERMAN}".encode(),
    "thousands": GERMAN.replace("1234,5", "1.234,5").encode(),
    "blank rows": TEXT.replace("\n", "\n\n,,\n").encode(),
    "title": f"Sales, by town\n\n{TEXT}".encode(),
    "padded title": f"Sales,,\nExported:,2024-01-31,\n{TEXT}".encode(),
    "trailing commas": TEXT.replace("\n", ",\n").encode(),
    "spaces": TEXT.replace("town", " town ").replace(",x", ", x ").encode(),
    "old mac": TEXT.replace("\n", "\r").encode(),
}


def read(tmp_path, content, **options):
    (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return tables.read(tmp_path / "table", **options).reset_index(drop=True)


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_reads_like_a_clean_one(name, tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path, SAVED[name]), CLEAN, check_dtype=False)


def test_excel_and_parquet(tmp_path):
    workbook = io.BytesIO()
    CLEAN.to_excel(workbook, index=False, startrow=2, startcol=1, engine="openpyxl")
    for content in (workbook.getvalue(), CLEAN.to_parquet()):
        pd.testing.assert_frame_equal(read(tmp_path, content), CLEAN, check_dtype=False)
        with pytest.raises(ValueError, match="not a readable"):
            read(tmp_path, content[:200])


def test_spaces_with_and_without_a_header(tmp_path):
    body = "  1.0   2.5\t3 \n-4  5e1 6\n"
    assert read(tmp_path, body).to_dict("list") == {"1": [1, -4], "2": [2.5, 50], "3": [3, 6]}
    assert list(read(tmp_path, f"a b c\n{body}")) == ["a", "b", "c"]


def test_one_column_of_decimal_commas(tmp_path):
    assert read(tmp_path, "x\n1,5\n2,25\n").to_dict("list") == {"x": [1.5, 2.25]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n1,2\n3,4,5\n", "line 4 has 3 cells"),
        ("a b c\n1 2 3\n1 2 3\n4 5\n", "line 4 has 2 cells"),
        ('a,b\n1,2\n3,"x\n4,y\n', "opens in line 3"),
        ("a\tb\n1,234\t1\n2,500\t2\n", "line 2 holds '1,234'.*--decimal"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4 holds totals"),
        ("a,b\nx,1\ny,2\nTotal,3\nSource: us\n", "line 4 holds totals"),
        ('a,b,c\nx,1,2\n",3,4\n",5,6\ny,7,8\n', "line 3 swallows the rows up to line 4"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "not a table"),
    ],
)
def test_a_broken_or_ambiguous_file_names_the_cause(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("Concrete_Data.xls", (1030, 9)),
        ("ENB2012_data.xlsx", (768, 10)),
        ("winequality-red.csv", (1599, 12)),
        ("yacht_hydrodynamics.data", (308, 7)),
    ],
)
def test_files_as_their_publishers_saved_them(name, shape, data_dir):
    values = tables.read(data_dir / "tables" / name).to_numpy(float)
    assert values.shape == shape and np.isfinite(values).all()


def written(frame):
    tables.write_csv(frame, file := io.StringIO(newline=""))
    return list(csv.reader(io.StringIO(file.getvalue(), newline="")))


def test_no_cell_is_a_live_formula():
    cells = ["=1+1", "@SUM(A1)", "-2+3", " +cmd", "-2.5", "+44", "-1,5"]
    found = [row[0] for row in written(pd.DataFrame({"=x": cells}))]
    assert found == ["'=x", "'=1+1", "'@SUM(A1)", "'-2+3", "' +cmd", "-2.5", "+44", "-1,5"]


@given(st.text(st.sampled_from('a,;" \n\ré')), st.floats(allow_nan=False))
def test_written_cells_read_back_exactly(text, value):
    _, row = written(pd.DataFrame({"text": [f"a{text}"], "value": [value]}))
    assert (row[0], float(row[1])) == (f"a{text}", value)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed_files(pack, tmp_path):
    pd.testing.assert_frame_equal(read(tmp_path, pack(TEXT.encode())), CLEAN, check_dtype=False)
    with pytest.raises(ValueError, match="truncated"):
        read(tmp_path, pack(TEXT.encode())[:-9])


AWKWARD = ["clock_dots.csv", "logger_units.dat", "prose_above_spaces.txt", "r_named_rows.txt"]
AWKWARD += ["rows.jsonl", "spaces_thousands.txt", "stars_missing.csv", "station.txt"]
AWKWARD += ["table.csv.gz", "table.dta", "units_row.csv", "weka.arff", "year_header.csv"]


@pytest.mark.filterwarnings("ignore::jaxuq.DataWarning")
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_files_give_their_forty_rows(name, data_dir):
    frame = tables.read(data_dir / "awkward" / name, missing=["***"])
    target = "2021" if name == "year_header.csv" else "y"
    assert len(frame) == 40 and frame[target].head(2).tolist() == [28.67, 18.77]
    model = jaxuq.fit(frame, target, "linear")
    assert model.rows == 40 - (name == "stars_missing.csv")
    assert model.scores["rmse"] < (6 if name == "clock_dots.csv" else 3)


@pytest.mark.filterwarnings("ignore::jaxuq.DataWarning")
def test_units_and_codes_in_awkward_files(data_dir):
    cars = jaxuq.fit(tables.read(data_dir / "awkward/unit_suffix.csv"), "price", "linear")
    assert [c.unit for c in cars.columns] == ["cc", "km", "bhp"] and cars.scores["rmse"] < 220
    weather = tables.read(data_dir / "awkward/sentinel.csv")
    known = weather[weather["temp"] != -200]
    p = jaxuq.fit(weather, "humidity", "linear").predict(known)
    assert jaxuq.metrics.rmse(p, known["humidity"]) < 1.6
    with pytest.raises(ValueError, match="--missing=-200"):
        jaxuq.fit(weather, "temp", "linear")


def test_rows_with_gaps_at_the_top_are_rows(tmp_path):
    for header in (False, None):
        assert len(read(tmp_path, "1,,,\n,2,,\n" + "1,2,3,4\n" * 5, header=header)) == 7


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("a,b\n1,2\n,\n3,4\n", "1 empty row.*line 3"),
        ("a,b\n1,2\n3,4\n\nSource: the farm\n", "below the table, from line 5"),
        ("```\n| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |\n```\n", "below the table, from line 6"),
        ("a,b\nm/s,kg\n1,2\n3,4\n", "line 2 under the header"),
    ],
)
def test_no_row_is_lost_or_added_without_a_word(content, note, tmp_path):
    with pytest.warns(jaxuq.DataWarning, match=note):
        assert read(tmp_path, content).to_dict("list") == {"a": [1, 3], "b": [2, 4]}


def test_a_short_utf8_file_is_not_taken_for_windows_text(tmp_path):
    assert list(read(tmp_path, "ΔT (°C),y\n" + "1.5,2\n" * 10)) == ["ΔT (°C)", "y"]


def test_the_general_options(tmp_path):
    content = "a:b\n1:2\nx:y\n-200.0:***\n3:4\n"
    frame = read(tmp_path, content, delimiter=":", skip_rows=2, missing=[-200, "***"], header=True)
    np.testing.assert_array_equal(frame[["x", "y"]], [[np.nan, np.nan], [3, 4]])


def test_a_stray_far_cell_in_a_workbook_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active["Z1048576"] = 1
    book.save(content := io.BytesIO())
    with pytest.raises(ValueError, match="column Z and row 1,048,576"):
        read(tmp_path, content.getvalue())
