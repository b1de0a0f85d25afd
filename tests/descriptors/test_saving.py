"""What cost budget is stored whole, is not replaced unasked, and still fits its table later."""

import unicodedata
from pathlib import Path

import pyarrow as pa
import pytest

import dpbeam
from dpbeam.descriptors.columns.category import CategoryColumn

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize(
    ("kind", "name"),
    [(dpbeam.Model, "model_v2.json"), (dpbeam.DatasetDescriptor, "descriptor_v1.json")],
)
def test_an_earlier_file_is_replaced_only_on_request(kind, name, tmp_path):
    stored, path = kind.load(STORED / name), tmp_path / "earlier.json"
    path.write_text("earlier")
    with pytest.raises(dpbeam.UserError, match="overwrite=True"):
        stored.save(path)
    assert path.read_text() == "earlier"
    stored.save(path, overwrite=True)
    assert kind.load(path).rows == stored.rows
    assert list(tmp_path.iterdir()) == [path]


def test_a_descriptor_with_decomposed_accents_still_knows_its_values():
    name, value = (unicodedata.normalize("NFD", text) for text in ("région", "Orléans"))
    column = CategoryColumn(name=name, values=("Paris", value), nullable=False)
    opened = dpbeam.DatasetDescriptor.from_json(dpbeam.DatasetDescriptor((column,)).to_json())
    codes = opened.encode(pa.record_batch({"région": ["Orléans", value, "Paris"]}))
    assert codes.column(0).to_pylist() == [1, 1, 0]


def test_a_damaged_field_is_named():
    text = (STORED / "descriptor_v1.json").read_text().replace('"rows": ', '"rows": "x", "was": ')
    with pytest.raises(dpbeam.UserError, match=r"damaged \(ValueError: rows: [^\n]*\)"):
        dpbeam.DatasetDescriptor.from_json(text)
