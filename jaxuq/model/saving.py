"""Writes a model to a file, and checks that what is read back predicts the same."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from jaxuq.data.features import Features
from jaxuq.data.schema import Schema
from jaxuq.model.predictor import Predictor
from jaxuq.storage import archive, codec, upgrade
from jaxuq.storage.archive import CannotOpenError, Json

_PROBE_ROWS = 4
_PROBE_TOLERANCE = 1e-3


class Saveable(Protocol):
    """What saving needs to know of a model."""

    @property
    def schema(self) -> Schema:
        """How it reads rows."""

    @property
    def predictor(self) -> Predictor:
        """How it predicts."""

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of its outputs."""


def write(file: archive.File, model: Saveable) -> codec.Encoder:
    """Writes a model, and returns the encoder, which knows the code that was left out."""
    encoder, columns = codec.Encoder(), model.schema.columns
    document: dict[str, Json] = {
        "inputs": columns and [column.name for column in columns],
        "targets": model.targets,
        "labels": [column.name for column in columns or () if column.kind == "category"],
        "marks": {column.name: column.decimal for column in columns or () if column.decimal},
        "missing": columns[0].missing if columns else (),
        "model": encoder.encode(model),
        "networks": [type(network).__name__ for network in encoder.networks],
    }
    # The user's code may have changed by the time that the file is read.
    if encoder.networks or encoder.classes:
        features = _probe_rows(model.schema)
        document["probe"] = {"features": encoder.encode(features), **_probe(model, features)}
    archive.write(file, document, encoder.arrays)
    return encoder


def read(file: archive.File, network: object) -> Any:
    """Reads a model of any format version; `network` is the user's own, or a list of them."""
    is_pair = isinstance(network, tuple) and all(map(inspect.isfunction, network))
    networks = list(network) if isinstance(network, list | tuple) and not is_pair else [network]
    with archive.opened(file) as opened:
        document = opened.document
        array: Callable[[str], np.ndarray] = opened.array
        is_current = document["version"] != 1
        if not is_current:
            document, array = upgrade.from_version_1(document, array)
        codec.check_types(document["model"])
        if is_current:
            opened.verify()
        needed = document["networks"]
        if needed and (network is None or len(networks) != len(needed)):
            example = ", ".join(f"{name}()" for name in needed)
            example = example if len(needed) == 1 else f"[{example}]"
            raise CannotOpenError(f"this model needs its network: load(path, network={example})")
        model = codec.decode(document["model"], array, networks)
        if probe := document.get("probe"):
            _check_probe(model, codec.decode(probe["features"], array, ()), probe, needed)
        return model


def _probe_rows(schema: Schema) -> Features:
    """Fixed rows near the middle of the inputs, each with the most frequent labels."""
    features = schema.features(np.zeros((_PROBE_ROWS, *schema.shape)))
    waves = 1 + np.sin(np.arange(features.numbers.size)).reshape(features.numbers.shape)
    numbers = waves.astype(np.int32) if schema.scaling.std is None else waves
    return Features(numbers, features.missing, features.codes, features.layout)


def _probe(model: Saveable, features: Features) -> dict[str, list[float]]:
    raw = model.predictor.blocks[0].fitted.predict(features)
    moments = {"means": raw.mean(), "stds": raw.stddev()}
    return {name: np.nan_to_num(values).ravel().tolist() for name, values in moments.items()}


def _check_probe(model: Saveable, features: Features, saved: Json, networks: Sequence[str]) -> None:
    """Code of the right shapes may still compute something else."""
    if "means" not in saved:  # A version 1 file has no checksum; it must at least predict.
        if np.isnan(model.predictor.predict(features).moments()).any():
            raise ValueError("it predicts NaN")
        return
    culprit = f"network differs from the {' and '.join(networks)}" if networks else ""
    wrong = CannotOpenError(
        f"this {culprit or 'likelihood, method or kernel differs from the one'} that the model "
        "was saved with"
    )
    try:
        now = _probe(model, features)
    except Exception as error:  # Flax has many error types for parameters that do not fit.
        raise wrong from error
    for name in now.keys() & saved.keys():
        if not np.allclose(now[name], saved[name], rtol=_PROBE_TOLERANCE, atol=_PROBE_TOLERANCE):
            raise wrong
