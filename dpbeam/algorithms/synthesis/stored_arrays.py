"""How a model file holds its arrays, and the base of its parts."""

import base64
import zlib
from typing import Annotated, Any

import numpy as np
import pydantic

MAX_CELLS = 1 << 28


def _packed(values: np.ndarray) -> dict[str, Any]:
    data = zlib.compress(values.astype("<f8").tobytes())
    return {"shape": values.shape, "zlib": base64.b64encode(data).decode()}


def _unpacked(packed: Any) -> np.ndarray:
    if not isinstance(packed, dict):
        return np.asarray(packed)
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed["zlib"]), 8 * MAX_CELLS)
    except zlib.error:
        raise ValueError("an array cannot be unpacked") from None
    values = np.frombuffer(data, "<f8").reshape(packed["shape"])
    if not np.isfinite(values).all():
        raise ValueError("an array holds no number")
    return values.copy()


Array = Annotated[np.ndarray, pydantic.PlainValidator(_unpacked), pydantic.PlainSerializer(_packed)]
Integers = Annotated[Array, pydantic.AfterValidator(lambda values: values.astype(np.int64))]


class Stored(
    pydantic.BaseModel, defer_build=True, from_attributes=True, arbitrary_types_allowed=True
):
    pass
