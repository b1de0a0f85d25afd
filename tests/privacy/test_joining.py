"""What one unit shows of a database follows from its own rows, however the keys are broken."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.relational import context
from dpbeam.descriptors.relational.declarations import load_relations
from dpbeam.descriptors.relational.schema import RelationalSchema
from dpbeam.errors import UserError
from dpbeam.local.databases import by_unit
from dpbeam.privacy.joining import join
from dpbeam.privacy.keys import Keys
from dpbeam.privacy.statistics.databases import KeyFaults, OfTable
from dpbeam.privacy.statistics.marginals import RowCount
from dpbeam.privacy.unit import PrivacyUnit
from tests.counting import KEY, result_of

COLUMNS = {
    "homes": ["home", "town"],
    "pets": ["home", "kind"],
    "people": ["person", "home", "age"],
    "trips": ["trip", "person", "mode"],
    "stops": ["trip", "place"],
}
PARENTS = {"pets": "homes", "people": "homes", "trips": "people", "stops": "trips"}
KEYS = {"homes": "home", "people": "person", "trips": "trip"}


def schema_of(columns=COLUMNS, **changes):
    tables = {name: {"key": KEYS.get(name)} | changes.get(name, {}) for name in columns}
    for child, parent in PARENTS.items():
        tables[child]["references"] = [{"columns": KEYS[parent], "table": parent}]
    headers = {name: Header.of(names) for name, names in columns.items()}
    return RelationalSchema.of(load_relations({"tables": tables}), headers)


SCHEMA = schema_of(trips={"max_rows_per_parent": 2})


def joined(rows, buckets=1, schema=SCHEMA, order=None):
    tables = {}
    for table in schema.private:
        names = table.header.names
        records = [dict(zip(names, row, strict=True)) for row in rows.get(table.name, ())]
        tables[table.name] = pa.Table.from_pylist(
            records, pa.schema(dict.fromkeys(names, pa.string()))
        )
    orders = dict.fromkeys(COLUMNS, PrivacyUnit(order=order))
    return [join(schema, own, {}, orders, KEY) for own in by_unit(schema, tables, buckets)]


def shown(buckets, name):
    """For each unit, all that a statistic can read of one table."""
    units = Counter()
    for view, above in (own.views[name] for own in buckets if name in own.views):
        rows, shared = view.rows.to_pylist(), above().to_pylist()
        for unit, (start, held) in enumerate(zip(view.starts, view.held, strict=True)):
            units[
                repr((rows[start : start + held], view.sizes[unit], shared[unit : unit + 1]))
            ] += 1
    return units


def faults(buckets):
    statistic = KeyFaults(list(COLUMNS))
    counts = statistic.zero()
    for own in buckets:
        statistic.count(counts, own)
    return statistic.result(statistic.parts(counts, 1))


def without(rows, home):
    """As a cascading delete leaves them."""
    left, gone = {}, {}
    for name, names in COLUMNS.items():
        parent = PARENTS.get(name)
        place, keys = names.index(KEYS[parent or name]), gone[parent] if parent else {home}
        left[name] = [row for row in rows[name] if row[place] not in keys]
        gone[name] = {row[0] for row in rows[name] if row[place] in keys} - {None}
    return left


def _rows(*alphabets):
    return st.lists(st.tuples(*(st.sampled_from([*own, None]) for own in alphabets)), max_size=14)


DATABASES = st.fixed_dictionaries(
    {
        "homes": _rows("ABC", "xy").map(lambda rows: [("A", "x"), *rows]),
        "pets": _rows("ABCD", "xy"),
        "people": _rows("abcdefgh", "ABCD", "xy"),
        "trips": _rows("123456789", "abcdefghi", "xy"),
        "stops": _rows("123456", "xy"),
    }
)
SHARED_KEY = {
    "homes": [("A", "x"), ("B", "x")],
    "pets": [],
    "people": [("a", "A", "x"), ("a", "B", "y"), ("b", "B", "y")],
    "trips": [("1", "a", "x"), ("1", "b", "y"), ("2", "b", "x")],
    "stops": [("1", "x"), ("2", "y")],
}


def check_neighbours(rows):
    more, less = joined(rows, 3), joined(without(rows, "A"))
    for name in COLUMNS:
        assert not shown(less, name) - shown(more, name)
        assert (shown(more, name) - shown(less, name)).total() <= 1
    gaps = np.abs(faults(more)._values - faults(less)._values)
    assert gaps.max() <= 1
    assert gaps.sum() <= faults(more).sensitivity.l1


@given(DATABASES)
@example(SHARED_KEY)
def test_a_unit_changes_what_no_other_shows(rows):
    check_neighbours(rows)


def test_the_check_sees_a_unit_that_shows_two_parents(monkeypatch):
    monkeypatch.setattr(context, "one_group_of_each", lambda _, sizes, __: np.flatnonzero(sizes))
    rows = SHARED_KEY | {"people": [("a", "A", "x"), ("b", "A", "y")]}
    with pytest.raises(AssertionError):
        check_neighbours(rows)


@given(DATABASES, st.randoms(use_true_random=False))
def test_nothing_follows_the_order_of_the_rows_or_the_buckets(rows, random):
    shuffled = {name: random.sample(own, len(own)) for name, own in rows.items()}
    one, other = joined(rows), joined(shuffled, 4)
    assert [shown(one, name) for name in COLUMNS] == [shown(other, name) for name in COLUMNS]
    assert (faults(one)._values == faults(other)._values).all()


def test_the_children_of_a_key_in_two_units_go_to_neither():
    (bucket,) = (own for own in joined(SHARED_KEY) if own.views)
    assert bucket.views["trips"].above()["people.age"].to_pylist() == ["y"]
    assert bucket.views["stops"].table.rows["place"].to_pylist() == ["y"]


def test_faulty_keys_are_counted():
    rows = {
        "homes": [("A", "x"), (" A", "y"), (None, "x")],
        "people": [("a", "A", "x"), ("b", "Z", "x"), ("c", "NULL", "x"), ("d", "", "x")],
        "trips": [
            ("1", "a", "x"),
            ("1", "a", "y"),
            ("2", "b", "x"),
            ("3", "y", "x"),
            ("4", "z", "x"),
        ],
    }
    counts = dict(zip(COLUMNS, faults(joined(rows, 2))._values.tolist(), strict=True))
    assert counts == {
        "homes": [1, 0, 1],
        "pets": [0, 0, 0],
        "people": [2, 1, 0],
        "trips": [0, 2, 1],
        "stops": [0, 0, 0],
    }


def test_a_statistic_of_a_table_reads_no_more_than_its_cap():
    rows = {"homes": [("A", "x"), ("B", "x")], "pets": [("A", str(n)) for n in range(9)]}
    statistic = OfTable("pets", RowCount(max_rows=4))
    counts = statistic.zero()
    statistic.count(counts, *joined(rows))
    exact = statistic.result(statistic.parts(counts, 1))
    assert (exact._values.tolist(), exact.sensitivity.l1) == ([4], 4)
    assert result_of(RowCount(), [joined(rows)[0].views["homes"].table])._values == 2


def test_a_long_history_keeps_a_run_of_rows():
    rows = {"homes": [("A", "x")], "pets": [("A", str(n)) for n in range(3_000)]}
    (bucket,) = joined(rows, schema=schema_of(pets={"order_by": "kind"}), order=Field("kind"))
    view = bucket.views["pets"].table
    times = sorted(map(int, view.rows["kind"].to_pylist()))
    assert view.sizes.tolist() == [3_000]
    assert times == list(range(times[0], times[0] + 1_024))


def test_a_row_that_names_another_unit_than_its_parents_is_refused():
    schema = schema_of(COLUMNS | {"trips": ["trip", "person", "home"]})
    rows = {"homes": [("A", "x"), ("B", "x")], "people": [("a", "A", "x")]}
    assert joined(rows | {"trips": [("1", "a", "A"), ("2", "a", None)]}, schema=schema)
    with pytest.raises(UserError, match=r"'trips' belongs to two units: its \['home'\]") as error:
        joined(rows | {"trips": [("1", "a", "B")]}, schema=schema)
    assert error.value.spent == (0, 0)


@pytest.mark.parametrize(
    "cells", [[7, 2**53 + 2, None], [7.0, 2.0**53 + 2, np.nan], [" 7.00", str(2**53 + 2), "NaN"]]
)
def test_a_key_is_the_same_however_it_is_stored(cells):
    keys = Keys.of(pa.record_batch({"key": cells}), ["key"])
    assert keys.cells.to_pylist() == ["7", str(2**53 + 2), None]


def test_the_parts_of_a_key_do_not_run_together():
    batch = pa.record_batch({"a": ["x y", "x", "x", None], "b": ["z", "y z", "y z", "z"]})
    assert Keys.of(batch, ["a", "b"]).numbers().tolist() == [0, 1, 1, -1]
