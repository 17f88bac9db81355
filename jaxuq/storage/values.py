"""Any registered value, such as a prediction, as bytes in the model file's format."""

import io
from typing import Any

from jaxuq.storage import archive, codec


def to_bytes(value: object) -> bytes:
    """The value, without pickle."""
    encoder, file = codec.Encoder(), io.BytesIO()
    archive.write(file, {"value": encoder.encode(value)}, encoder.arrays)
    return file.getvalue()


def from_bytes(content: bytes) -> Any:
    """The inverse of `to_bytes`."""
    with archive.opened(io.BytesIO(content)) as opened:
        opened.verify()
        return codec.decode(opened.document["value"], opened.array, ())
