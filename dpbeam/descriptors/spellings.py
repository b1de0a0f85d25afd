"""Tells when two cells are spellings of one value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors.axes import Quantity, instants_of
from dpbeam.descriptors.header import assumed_mark
from dpbeam.descriptors.parsing.numbers import NumberSpelling


def respelt(texts: pa.Array, separator: str | None) -> list[str | None]:
    """One text for each number, each instant, and each word in any case, spacing or accents.

    `separator` is their file's.
    """
    spelling = NumberSpelling(decimal_mark=assumed_mark(separator))
    numbers = Quantity(name="", kind="float", spelling=spelling).read(texts)
    numbers = np.where(np.isnan(numbers), instants_of(texts), numbers) + 0.0
    folded = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    words = pc.replace_substring_regex(folded, r"[\s_\x{300}-\x{36f}]+", "").to_pylist()
    return [w if np.isnan(x) else f"{x:.12g}" for w, x in zip(words, numbers.tolist(), strict=True)]
