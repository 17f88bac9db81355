import io
import json
import os
import stat
import tracemalloc
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import fitted, problem
from saved_modules import Convolutional, Plain

import jaxuq
from jaxuq import methods
from jaxuq.networks import MLP
from jaxuq.storage import archive

SAVED = Path(__file__).parent / "saved_models"
MORE = json.loads((SAVED / "v1_more/expected.json").read_text())
MODULES = {
    "custom_dropout": Convolutional(),
    "custom_without_dropout": Plain(),
    "custom_laplace": Plain(),
    "custom_activation": MLP((5, 5), jnp.sin, dropout=0.3),
}


def summary(p):
    return [p.mean(), p.stddev(), p.epistemic_variance(), *p.interval(0.8)]


@pytest.mark.parametrize("version", range(1, archive.FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", methods.NAMES)
def test_files_of_every_format_version_still_open(version, name):
    folder = SAVED / f"v{version}"
    expected = json.loads((folder / "expected.json").read_text())
    rows = pd.read_csv(folder / "rows.csv")
    if name not in expected:
        pytest.skip("this method is newer than the format")
    model = jaxuq.load(folder / f"{name}.jaxuq")
    np.testing.assert_allclose(summary(model.predict(rows)), expected[name], rtol=1e-3, atol=1e-4)
    assert model.check_shift(rows.assign(size=99.0)).unfamiliar.all()


@pytest.mark.parametrize("name", MORE)
def test_version_1_files_open_whole_and_can_be_saved_again(name, tmp_path):
    folder, expected = SAVED / "v1_more", MORE[name]
    source = expected["rows"]
    rows = pd.read_csv(folder / source) if "." in source else np.load(folder / "arrays.npz")[source]
    old = jaxuq.load(folder / f"{name}.jaxuq", network=MODULES.get(name))
    old.save(tmp_path / "again")
    for model in (old, jaxuq.load(tmp_path / "again", network=MODULES.get(name))):
        np.testing.assert_allclose(summary(model.predict(rows)), expected["moments"], 1e-4, 1e-5)
        assert model.scores.get("rmse") == expected["scores"]
        if expected["ranks"]:
            # Two files have a fold with dead units, whose variances are ranked by their rounding.
            variances = np.concatenate(model.summary.reference.folds)[:, 0]
            undecided = np.mean((variances > 0) & (variances < 1e-12))
            ranks = model.check_shift(rows).ranks
            np.testing.assert_allclose(ranks, expected["ranks"], atol=0.01 + undecided)


def rewritten(content, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return result.getvalue()


def pickled_array(name, data):
    np.save(file := io.BytesIO(), np.array([{}]), allow_pickle=True)
    return file.getvalue() if name.endswith(".npy") else data


def edited(old, new):
    return lambda data: rewritten(data, lambda _, content: content.replace(old, new))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-40], "truncated"),
        (lambda data: b"a,b\n1,2\n", "not a jaxuq model"),
        (lambda data: data.replace(b"NUMPY", b"NUMPZ"), "damaged"),
        (edited(b'"jaxuq", "version": 2', b'"jaxuq", "version": 99'), "version 99, from a newer"),
        (edited(b'methods.Linear"', b'methods.Future"'), "'jaxuq.methods.Future' of version 1"),
        (edited(b'Linear", "version": 1', b'Linear", "version": 7'), "Linear' of version 7, newer"),
        (edited(b"jaxuq.methods.LinearPosterior", b"os.system"), "'os.system'.*import the module"),
        (edited(b'"limit": 1000000.0', b'"limit": 0.1'), "checksum"),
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


@pytest.mark.parametrize("version", [1, 2])
def test_no_flipped_bit_in_an_arrays_header_changes_a_prediction(version, tmp_path):
    folder, path = SAVED / f"v{version}", tmp_path / "m"
    content, rows = (folder / "gp.jaxuq").read_bytes(), pd.read_csv(folder / "rows.csv")
    expected = jaxuq.load(folder / "gp.jaxuq").predict(rows).stddev()
    # The largest array, which NumPy would read in several pieces.
    start = content.rindex(b"NUMPY", 0, content.index({1: b"(40, 40)", 2: b"(40, 9)"}[version]))
    for position in range(start, start + 74):
        for bit in (0, 1, 3):
            spoiled = bytearray(content)
            spoiled[position] ^= 1 << bit
            path.write_bytes(spoiled)
            with pytest.raises(ValueError, match="damaged"):
                np.testing.assert_array_equal(jaxuq.load(path).predict(rows).stddev(), expected)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model["scaling"]["fields"].update(shape={"tuple": [2]}),
        lambda model: model["target"]["fields"].update(factor=model["state"]["fields"]["mean"]),
        lambda model: model.update(state=None),
        lambda model: model["columns"]["tuple"].pop(),
    ],
)
def test_an_edited_version_1_document_is_refused(edit, tmp_path):
    def change(name, content):
        if name != "model.json":
            return content
        edit((document := json.loads(content))["model"]["fields"])
        return json.dumps(document)

    (tmp_path / "m").write_bytes(rewritten((SAVED / "v1/linear.jaxuq").read_bytes(), change))
    with pytest.raises(ValueError, match="damaged"):
        jaxuq.load(tmp_path / "m")


def test_an_array_named_many_times_is_refused_without_being_held(tmp_path):
    with zipfile.ZipFile(SAVED / "v1/linear.jaxuq") as old:
        entries = {name: old.read(name) for name in old.namelist()}
    document = json.loads(entries["model.json"])
    document["model"]["fields"]["details"] = [{"array": 999}] * 1000
    np.save(large := io.BytesIO(), np.zeros(125_000))
    with zipfile.ZipFile(tmp_path / "m", "w") as new:
        entries |= {"model.json": json.dumps(document), "arrays/999.npy": large.getvalue()}
        for name, content in entries.items():
            new.writestr(name, content)
    tracemalloc.start()
    with pytest.raises(ValueError, match="named twice"):
        jaxuq.load(tmp_path / "m")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_file_with_training_data_is_its_owners_alone(tmp_path):
    def mode(model):
        model.save(path := tmp_path / "m")
        return stat.S_IMODE(path.stat().st_mode)

    previous = os.umask(0o022)
    try:
        assert mode(jaxuq.fit(*problem(), "linear", calibrate=False)) == 0o644
        assert mode(jaxuq.fit(*problem(), "kernel_ridge", calibrate=False)) == 0o600
        assert mode(fitted("linear")) == 0o600
    finally:
        os.umask(previous)
