"""Which sensitive cells count towards l, and which of them are one value."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.descriptors.axes import Quantity, texts_of
from dpbeam.descriptors.columns.category import place_in
from dpbeam.descriptors.spellings import respelt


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
    return respelt(texts, roles.columns.separator)
