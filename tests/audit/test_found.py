"""Faults that auditing has found."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from dpbeam.descriptors.header import Field
from dpbeam.errors import UserError
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.unit import PrivacyUnit
from tests.counting import by_unit
from tests.made_up import open_source, write_people


def test_another_person_does_not_settle_a_tie_between_unlike_rows():
    """A null and a NUL have the same hash."""
    table = pa.table({"id": np.arange(4_000) // 2, "x": [None, "\0"] * 2_000})

    def kept(table):
        (whole,) = by_unit(PrivacyUnit(person=Field("id", pa.int64())), table, key=Key.draw(1))
        rows = whole.capped(1).rows
        return sorted((row["id"], row["x"] is None) for row in rows.to_pylist() if row["id"] >= 0)

    for size in (1, 2, 9):
        other = pa.table({"id": [-1] * size, "x": list(map(str, range(size)))})
        assert kept(pa.concat_tables([table, other])) == kept(table)


def test_a_refusal_that_follows_from_noise_stays_booked(dpbeam_command):
    write_people("in.csv", rows=5)
    job = ["cluster", "in.csv", "-o", "out.csv", "--columns", "pay", "--k", 2, "--epsilon", 0.5]
    ended = dpbeam_command(*job, "--budget-file", "b.json", "--seed", 1)
    assert (ended.code, "too few rows" in ended.err) == (2, True)
    (booked,) = json.loads(Path("b.json").read_text())["releases"]
    assert (booked["epsilon"], booked["delta"]) == (0.5, 1e-9)


def test_a_first_row_of_names_is_not_taken_for_the_header(tmp_path):
    path = tmp_path / "in.csv"
    words = [f"{a}{b}" for a in "bcdfgh" for b in "aeiou"]
    path.write_text("".join(f"Ann {word},{word}@example.org\n" for word in words))
    with pytest.raises(UserError, match="--header-rows 1") as refused:
        open_source(path)
    assert "Ann" not in str(refused.value)
    assert open_source(path, header_rows=0).header.names == ["column_1", "column_2"]
    path.write_text("name,sex\n" + "".join(f"Ann {word},{'FM'[len(word) % 2]}\n" for word in words))
    assert open_source(path).header.names == ["name", "sex"]
