"""The Python types of an `object` column's cells, which are as private as their values.

Such a cell is read as its text. Two spaces at its end, which every reader trims, name its type.
"""

import ast
import datetime
import decimal
import fractions
import ipaddress
import itertools
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.storage import text_of

_NUMPY = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
READERS: dict[str, Callable[[str], Any]] = {
    "str": str,
    "int": int,
    "float": float,
    "complex": complex,
    "bool": lambda text: {"true": True, "false": False}[text.lower()],
    "bytes": ast.literal_eval,
    "Decimal": decimal.Decimal,
    "Fraction": fractions.Fraction,
    "UUID": uuid.UUID,
    "IPv4Address": ipaddress.IPv4Address,
    "IPv6Address": ipaddress.IPv6Address,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    **{name: getattr(np, name) for name in (*_NUMPY, "float32", "float64", "datetime64")},
}
"""By the name of a type, what makes one from its text."""
NAMES = (*READERS, "timedelta", "Timedelta", "Timestamp", "Period", "Interval", "Enum")
"""A cell of any other type counts as a str."""
_SPACES = itertools.product(map(chr, range(0x2002, 0x200B)), repeat=2)
_ENDINGS = dict(zip(NAMES[1:], map("".join, _SPACES), strict=False))


def _ending(kind: type) -> str:
    names = [own.__name__ for own in kind.__mro__]
    return _ENDINGS.get(
        "Enum" if "Enum" in names else next((n for n in names if n in NAMES), ""), ""
    )


def typed_text_of() -> Callable[[object], str]:
    """As `text_of`, with the ending of the cell's type."""
    endings: dict[type, str] = {str: ""}

    def text(cell: object) -> str:
        if (kind := type(cell)) not in endings:
            endings[kind] = _ending(kind)
        return text_of(cell) + endings[kind]

    return text


def types_of(texts: pa.Array) -> np.ndarray:
    """Each one's place in NAMES. They are not yet trimmed."""
    ends = pc.index_in(pc.utf8_slice_codeunits(texts, -2), pa.array(_ENDINGS.values()))
    return ends.fill_null(-1).to_numpy() + 1
