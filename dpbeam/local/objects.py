"""Makes Python objects of a column's texts. No real cell is ever handed back."""

import ast
import contextlib
import datetime
import enum
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.python_types import READERS


def _interval_of(text: str) -> pd.Interval:
    def end(own: str) -> Any:
        with contextlib.suppress(ValueError, SyntaxError):
            return float(own) if "inf" in own else ast.literal_eval(own)
        return pd.Timedelta(own) if "days" in own else pd.Timestamp(own)

    closed = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}[text[0] + text[-1]]
    return pd.Interval(*map(end, text[1:-1].split(", ")), closed)


def _reader(python_type: str, texts: pa.Array, real: Any) -> Callable[[str], Any]:
    if python_type == "Enum":
        classes = (own for own in set(map(type, real)) if issubclass(own, enum.Enum))
        return {str(member): member for own in classes for member in own}.__getitem__
    if python_type.lower() == "timedelta":
        seconds = dict(zip(texts.to_pylist(), Cells(texts).quantity("duration"), strict=True))
        kind = pd.Timedelta if python_type == "Timedelta" else datetime.timedelta
        return lambda text: kind(microseconds=round(seconds[text] * 1e6))
    more = {"Timestamp": pd.Timestamp, "Period": pd.Period, "Interval": _interval_of}
    return (READERS | more)[python_type]


def objects_of(cells: pa.ChunkedArray, python_type: str, real: Any) -> pd.Series:
    """A text that spells no such object, as `N/A` does not, stays a text.

    Of the cells `real`, only the classes of enumerations are used.
    """
    coded = cells.cast(pa.string()).combine_chunks().dictionary_encode()
    read = _reader(python_type, coded.dictionary, real)
    objects = np.full(len(coded.dictionary) + 1, None, object)
    for place, text in enumerate(coded.dictionary.to_pylist()):
        objects[place] = text
        with contextlib.suppress(ValueError, SyntaxError, LookupError, ArithmeticError, TypeError):
            objects[place] = read(text)
    return pd.Series(objects[coded.indices.fill_null(-1).to_numpy()], dtype=object)
