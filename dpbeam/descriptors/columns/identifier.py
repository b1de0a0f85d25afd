"""A column of identifiers, which are replaced."""

from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import AsText, Attribute, Column
from dpbeam.errors import UserError


def _holds(type: pa.DataType, number: int) -> bool:
    """Whether it and the number before it are both exact in `type`."""
    both = np.array([number - 1, number], float)
    return bool((storage.from_numbers(both, type).to_numpy().astype(float) == both).all())


@dataclass(frozen=True, kw_only=True)
class IdColumn(Column):
    """An identifier. It is not modelled: synthetic rows are numbered from 1."""

    kind = "id"
    types = MappingProxyType({"id": frozenset[str]()})

    def _entry(self) -> dict[str, Any]:
        return {"type": "id"}

    @property
    def attributes(self) -> list[Attribute]:
        return []

    @property
    def _natural_type(self) -> pa.DataType:
        return pa.int64()

    def encode(self, cells: pa.Array) -> list[np.ndarray]:
        return []

    def _decode(
        self, codes: list[np.ndarray], rows: range, rng: np.random.Generator, type: pa.DataType
    ) -> pa.Array:
        return self._spelled(np.arange(rows.start + 1, rows.stop + 1), type)

    def numbered(self, numbers: np.ndarray, as_text: AsText) -> pa.Array:
        """The ids with these numbers."""
        output = self.output_field(as_text).type
        return storage.as_stored(self._spelled(numbers, storage.value_type(output)), output)

    def _spelled(self, numbers: np.ndarray, type: pa.DataType) -> pa.Array:
        if pa.types.is_fixed_size_binary(type):
            digits = numbers.astype(">u8").view(np.uint8).reshape(-1, 8)[:, -type.byte_width :]
            padded = np.pad(digits, ((0, 0), (type.byte_width - digits.shape[1], 0)))
            return pa.Array.from_buffers(type, len(numbers), [None, pa.py_buffer(padded.tobytes())])
        if storage.kind_of(type) in (None, "category"):
            return pa.array(numbers).cast(pa.string())
        if not pa.types.is_decimal(type) and len(numbers) and not _holds(type, numbers.max()):
            raise UserError(
                f"Ids of type {type} cannot number so many rows in {self.name!r}. "
                "Ask for fewer with "
                "--rows, or leave the column out."
            )
        return storage.from_numbers(numbers.astype(float), type)
