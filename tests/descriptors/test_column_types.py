"""A new type of column is one class, and its line in the list of classes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

import dpbeam
from dpbeam.descriptors import columns
from dpbeam.descriptors.columns.base import Attribute, Column


@dataclass(frozen=True, kw_only=True)
class ParityColumn(Column):
    kind = "parity"
    types: ClassVar = {"parity": frozenset()}
    _natural_type = pa.string()

    @property
    def attributes(self):
        return [Attribute(name=self.name, size=2)]

    def encode(self, cells):
        return [cells.cast(pa.int32()).to_numpy() % 2]

    def _decode(self, codes, rows, rng, type):
        return pa.array(["0", "1"]).take(codes[0])

    def _entry(self):
        return {"type": "parity"}


def test_a_new_type_is_declared_modelled_saved_and_drawn(tmp_path):
    columns.CLASSES.append(ParityColumn)
    try:
        numbers = np.random.default_rng(0).integers(100, size=3_000)
        table = pa.table({"n": numbers.astype(str), "odd": numbers % 2 == 1})
        result = dpbeam.synthesize(table, epsilon=5, schema={"columns": {"n": "parity"}}, seed=0)
        result.model.save(tmp_path / "model.json")
        drawn = dpbeam.Model.load(tmp_path / "model.json").sample(1_000, seed=0).to_pandas()
    finally:
        columns.CLASSES.remove(ParityColumn)
    assert ((drawn.n == "1") == drawn.odd).mean() > 0.98


def test_no_code_asks_which_class_a_column_has():
    sources = Path(dpbeam.__file__).parent.rglob("*.py")
    asking = [p.name for p in sources if re.search(r"isinstance\([^)]*Column\b", p.read_text())]
    assert not asking
