"""A column of identifiers, which are replaced."""

from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import Attribute, Column
from dpbeam.descriptors.id_forms import IdForm

if TYPE_CHECKING:
    from dpbeam.descriptors.evidence import Evidence
    from dpbeam.descriptors.profile import ColumnProfile


@dataclass(frozen=True, kw_only=True)
class IdColumn(Column):
    """An identifier. It is not modelled: each synthetic row gets a new one, by its number."""

    kind = "id"
    types = MappingProxyType({"id": frozenset({"pattern", "start"})})

    form: IdForm = field(default_factory=IdForm)

    @classmethod
    def wants_shapes(cls, profile: "ColumnProfile") -> bool:
        return storage.is_text(profile.field.stored) and profile.spec.start is None

    @classmethod
    def infer(cls, evidence: "Evidence", **common: Any) -> Column:
        return cls(**common, form=evidence.declared_id_form() or evidence.id_form() or IdForm())

    def _entry(self) -> dict[str, Any]:
        return {"type": "id", **self.form.entry()}

    @property
    def attributes(self) -> list[Attribute]:
        return []

    @property
    def _natural_type(self) -> pa.DataType:
        return self.form.natural_type

    def encode(self, cells: pa.Array) -> list[np.ndarray]:
        return []

    def _decode(
        self, codes: list[np.ndarray], rows: range, rng: np.random.Generator, type: pa.DataType
    ) -> pa.Array:
        return self.form.cells(np.arange(rows.start, rows.stop, rows.step), self.name, type)
