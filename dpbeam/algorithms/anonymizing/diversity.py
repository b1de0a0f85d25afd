"""Which sensitive cells count towards l, and which of them are one value."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.descriptors.axes import Quantity, instants_of, texts_of
from dpbeam.descriptors.category_column import place_in
from dpbeam.descriptors.header import assumed_mark


def sensitive_values(roles: Roles, cells: pa.Array) -> list[str | None]:
    """One text for all spellings of a value. None for a blank, or a marker of one such as NA.

    Where it is in doubt, two cells are one value: that can only make a group more diverse.
    """
    spec, axis = roles.schema.spec(roles.sensitive), roles.axis(roles.sensitive)
    if isinstance(axis, Quantity):
        numbers = replace(axis, low=None, high=None).read(cells) + 0.0
        return [None if np.isnan(x) else repr(x) for x in numbers.tolist()]
    texts = texts_of(cells, (*spec.missing, *spec.markers), markers=True)
    if spec.values:  # such as "none", or Namibia's NA
        spelt = texts_of(cells, spec.missing)
        texts = pc.if_else(place_in(spelt, spec.values) >= 0, spelt, texts)
    number = Quantity.declared(roles.field(roles.sensitive), spec, "float")
    spelling = replace(number.spelling, decimal_mark=assumed_mark(roles.columns.separator))
    numbers = replace(number, spelling=spelling).read(texts)
    numbers = np.where(np.isnan(numbers), instants_of(texts), numbers) + 0.0
    folded = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    words = pc.replace_substring_regex(folded, r"[\s_\p{Mn}]+", "").to_pylist()
    return [w if np.isnan(x) else repr(x) for w, x in zip(words, numbers.tolist(), strict=True)]
