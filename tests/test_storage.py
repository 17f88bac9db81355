import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import fitted

import jaxuq
from jaxuq import methods
from jaxuq.model import archive

SAVED = Path(__file__).parent / "saved_models"


@pytest.mark.parametrize("version", range(1, archive.FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", methods.NAMES)
def test_files_of_every_format_version_still_open(version, name):
    folder = SAVED / f"v{version}"
    expected, rows = (
        json.loads((folder / "expected.json").read_text()),
        pd.read_csv(folder / "rows.csv"),
    )
    if name not in expected:
        pytest.skip("this method is newer than the format")
    model = jaxuq.load(folder / f"{name}.jaxuq")
    p = model.predict(rows)
    found = [p.mean(), p.stddev(), p.epistemic_variance(), *p.interval(0.8)]
    np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=1e-4)
    assert model.check_shift(rows.assign(size=99.0)).unfamiliar.all()


def rewritten(content, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return result.getvalue()


def pickled_array(name, data):
    np.save(file := io.BytesIO(), np.array([{}]), allow_pickle=True)
    return file.getvalue() if name.endswith(".npy") else data


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-40], "truncated"),
        (lambda data: b"a,b\n1,2\n", "not a jaxuq model"),
        (lambda data: data.replace(b"NUMPY", b"NUMPZ"), "damaged"),
        (
            lambda data: rewritten(data, lambda _, d: d.replace(b'"version": 1', b'"version": 99')),
            "newer",
        ),
        (
            lambda data: rewritten(data, lambda _, d: d.replace(b'"Weights"', b'"os.system"')),
            "damaged",
        ),
        (lambda data: rewritten(data, pickled_array), "damaged"),
    ],
)
def test_a_bad_file_gets_a_clear_error(spoil, message, tmp_path):
    fitted("linear").save(path := tmp_path / "m.jaxuq")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        jaxuq.load(path)


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    fitted("linear").save(path := tmp_path / "m.jaxuq")
    before = path.read_bytes()

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="No space"):
        fitted("linear").save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
