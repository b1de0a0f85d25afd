import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import dpbeam
from dpbeam import DatasetDescriptor, Ledger, UserError
from tests.made_up import people

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def descriptor():
    return dpbeam.synthesize(people(), epsilon=10, mechanism="independent", seed=0).model.descriptor


def test_it_survives_json(descriptor, tmp_path):
    descriptor.save(tmp_path / "d.json")
    assert DatasetDescriptor.load(tmp_path / "d.json") == descriptor


def test_decoded_cells_encode_to_the_codes_that_they_came_from(descriptor):
    batch = people().to_batches()[0]
    codes = descriptor.encode(batch)
    decoded = descriptor.decode(codes, np.random.default_rng(0))
    assert decoded.schema.types == batch.schema.types
    assert decoded["job"] == batch["job"]
    again = descriptor.encode(decoded)
    assert all(
        np.mean(again[n].to_numpy() == codes[n].to_numpy()) > 0.99 for n in descriptor.domain
    )


def test_cells_that_do_not_fit_get_codes_within_the_domain(descriptor):
    odd = pa.array(["", None, "x", "1e308", "-1e308", "nan", "9999-12-31"])
    codes = descriptor.encode(pa.record_batch(dict.fromkeys(descriptor.names, odd)))
    assert all(max(codes[name].to_pylist()) < size for name, size in descriptor.domain.items())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=3), "Upgrade dpbeam"),
        (lambda d: d.update(format="dpbeam.ledger"), "not a dpbeam descriptor"),
        (lambda d: d["columns"][0].pop("scale"), "damaged"),
        (lambda d: d["columns"][0]["scale"]["edges"].reverse(), "damaged"),
    ],
)
def test_a_damaged_or_newer_file(descriptor, change, message):
    document = json.loads(descriptor.to_json())
    change(document)
    with pytest.raises(UserError, match=message):
        DatasetDescriptor.from_json(json.dumps(document))


def has_all_of(now, stored):
    """A later version may add fields. `unknown_digits` has a test of its own."""
    if isinstance(stored, dict):
        names = stored.keys() - {"version", "unknown_digits"}
        return all(name in now and has_all_of(now[name], stored[name]) for name in names)
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(has_all_of, now, stored))
    return now == stored


def test_long_codes_of_version_1_keep_their_width():
    document = json.loads((STORED / "descriptor_v1.json").read_text(encoding="utf-8"))
    own = next(own for own in document["columns"] if own["kind"] == "category")
    own |= {"stored": None, "unknown": None, "unknown_digits": 17}
    column = DatasetDescriptor.from_json(json.dumps(document)).by_name[own["name"]]
    cells = column.decode([np.full(9, column.other)], range(9), np.random.default_rng(0), True)
    assert {(len(text), text.isdigit()) for text in cells.to_pylist()} == {(17, True)}


def test_stored_files_still_open_whole():
    for name, kind in (("descriptor", DatasetDescriptor), ("ledger", Ledger)):
        text = (STORED / f"{name}_v1.json").read_text(encoding="utf-8")
        stored, now = json.loads(text), json.loads(kind.from_json(text).to_json())
        assert has_all_of(now, stored)
        assert not any(now[name] for name in now.keys() - stored.keys())
    text = (STORED / "descriptor_v2.json").read_text(encoding="utf-8")
    now = json.loads(DatasetDescriptor.from_json(text).to_json())
    assert has_all_of(now, json.loads(text))
    schema = dpbeam.load_schema(STORED / "schema_v1.yaml")
    assert (schema.origin.epsilon, schema.spec("pay").decimals) == (10, 2)
