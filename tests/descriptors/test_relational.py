from pathlib import Path

import pyarrow as pa
import pytest

from dpbeam.descriptors.header import Header
from dpbeam.descriptors.relational.declarations import Reference, load_relations
from dpbeam.descriptors.relational.schema import RelationalSchema
from dpbeam.errors import UserError

COLUMNS = {
    "people": "id age",
    "towns": "town name",
    "orders": "order person day",
    "items": "order n",
}


def to(table, *columns, **more):
    return {"columns": list(columns), "table": table, **more}


TABLES = {
    "people": {"key": "id"},
    "towns": {"key": "town", "public": "yes"},
    "orders": {"key": "order", "references": [to("people", "person")]},
    "items": {"references": [to("orders", "order")]},
}


def schema_of(columns=None, unit=None, **changes):
    columns = COLUMNS | (columns or {})
    headers = {
        n: Header.of(own.split() if isinstance(own, str) else own) for n, own in columns.items()
    }
    tables = {name: TABLES.get(name, {}) | changes.get(name, {}) for name in columns}
    return RelationalSchema.of(load_relations({"unit": unit, "tables": tables}), headers)


def test_a_stored_list_of_tables_still_opens():
    relations = load_relations(Path(__file__).parents[1] / "stored" / "tables_v1.yaml")
    people, wards, stays = relations.tables.values()
    assert (relations.unit, people.exclude, wards.public) == ("people", ("name",), True)
    assert (stays.path, stays.key) == ("stays/", ("person", "day"))
    assert stays.references[1] == Reference(("ward",), "wards", ("code",))
    assert (stays.order_by, stays.max_rows_per_parent) == ("day", 20)
    assert stays.schema.spec("nights").max == 60


def test_the_unit_is_what_all_private_tables_hang_from():
    schema = schema_of()
    assert (schema.unit, list(schema.tables)) == ("people", ["towns", "people", "orders", "items"])
    assert [table.unit_columns for table in schema.private] == [("id",), ("person",), ()]


def test_a_column_that_repeats_an_ancestors_key_is_a_reference():
    items = schema_of({"items": "order person n"}).tables["items"]
    assert items.to_ancestors == (Reference(("person",), "people", ("id",)),)
    assert [field.name for field in items.modelled] == ["n"]


def test_the_columns_of_a_composite_key_are_matched_by_name():
    orders = {"key": ["person", "order"]}
    items = {"references": [to("orders", "order", "person")]}
    table = schema_of({"items": "order person"}, orders=orders, items=items).tables["items"]
    assert (table.parent.columns, table.unit_columns) == (("person", "order"), ("person",))


@pytest.mark.parametrize(
    ("part", "numbered", "order_by"),
    [("line", ("line",), None), ("update_no", ("update_no",), None), ("due_date", (), "due_date")],
)
def test_a_time_in_a_key_is_data(part, numbered, order_by):
    items = schema_of({"items": f"order {part}"}, items={"key": ["order", part]}).tables["items"]
    assert (items.numbered, items.order_by) == (numbered, order_by)


@pytest.mark.parametrize(
    ("key", "first", "parent"),
    [
        (None, "people", "people"),
        (None, "orders", "orders"),
        (["person", "order", "n"], "people", "orders"),
    ],
)
def test_the_parent_is_the_deepest_sure_reference_or_else_the_first(key, first, parent):
    references = [to("people", "person"), to("orders", "person", "order")]
    items = {"key": key, "references": references[:: 1 if first == "people" else -1]}
    schema = schema_of(
        {"items": "person order n"}, orders={"key": ["person", "order"]}, items=items
    )
    assert schema.tables["items"].parent.table == parent


def test_a_child_with_its_parents_key_has_one_row_at_most():
    assert schema_of(items={"key": "order"}).tables["items"].max_rows_per_parent == 1


TYPED = {
    "people": pa.schema({"id": pa.int32()}),
    "orders": pa.schema({"order": pa.int8(), "person": pa.string()}),
}
REFUSED = {
    "cycle: 'people' to 'orders' to 'people'|cycle: 'orders' to 'people' to 'orders'": {
        "people": {"references": [to("orders", "age")]}
    },
    "cycle: 'people' to 'people'": {"people": {"references": [to("people", "age")]}},
    "The key of 'people' names 'idd'.*Did you mean 'id'": {"people": {"key": "idd"}},
    "from 'items' to 'orders' names 'nope'": {"items": {"references": [to("orders", "nope")]}},
    "names 'order', but there is no such table": {"items": {"references": [to("order", "order")]}},
    "'person', of type string, to 'id', of type int32": {"columns": TYPED},
    "has the columns .*but that key is": {"items": {"references": [to("orders", "order", "n")]}},
    "private table 'towns' does not hang from the unit 'people'": {
        "towns": {"public": False},
        "unit": "people",
    },
    "private table 'people' does not hang from the unit 'orders'": {"unit": "orders"},
    "'people' and 'towns' hang from no other": {"towns": {"public": False}},
    "'towns' is the unit, so it cannot be public": {"unit": "towns"},
    "A row of 'orders' can belong to two units": {
        "orders": {"references": [to("people", "person"), to("people", "day")]}
    },
    "would release real keys": {"towns": {"references": [to("people", "name")]}},
    "'person' is part of a key of 'orders'": {"orders": {"exclude": ["person"]}},
    "needs a key to point at": {"orders": {"key": None}},
    "points at .'day'.": {"items": {"references": [to("orders", "order", to="day")]}},
    "gets fresh ids": {"orders": {"order_by": "order"}},
    "'people' is the unit, and has no parent": {"people": {"order_by": "age"}},
    "unknown entry 'keys'. Did you mean 'key'": {"people": {"keys": "id"}},
    "max_rows_per_parent of 'items' must be": {"items": {"max_rows_per_parent": 0}},
    "`public` of 'towns' must be true or false": {"towns": {"public": "maybe"}},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_released_is_refused_by_name(message):
    with pytest.raises(UserError, match=message):
        schema_of(**REFUSED[message])
