import json

import pyarrow as pa
import pytest

from dpbeam import UserError, load_schema
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.schema_files import parse_schema
from dpbeam.descriptors.schema_writing import template


def parse(text):
    return parse_schema(text.encode(), "s.yaml")


def test_values_stay_as_typed():
    schema = parse(
        "columns:\n  c: {type: Category, values: [NO, 010, yes, 1.50, null]}\n  on: drop"
    )
    assert schema.spec("c").values == ("NO", "010", "yes", "1.50", "null")
    assert schema.spec("on").type == "drop"


def test_bounds_of_each_kind():
    schema = parse(
        "columns:\n  n: {type: float, min: -1e3, max: 2.5}\n  t: {type: time, max: 08:30}\n"
        "  d: {type: date, min: 1970-01-11, nullable: False}"
    )
    assert (schema.spec("n").min, schema.spec("t").max, schema.spec("d").min) == (-1000, 8.5, 10)
    assert schema.spec("d").nullable is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a `columns:` section"),
        ("- a\n- b", "needs a `columns:` section"),
        ("columns:\n  a: {type: integer", "s.yaml, line 2: not valid YAML"),
        ("columns:\n  a: id\n  a: drop", "line 3.*twice"),
        ("columns:\n  a: {type: intger}", "Give one of integer float"),
        ("columns:\n  a: {type: integer, mni: 1}", "Did you mean 'min'"),
        ("columns:\n  a: {min: 1}", "min but no type"),
        ("columns:\n  a: {type: integer, min: 5, max: 1}", "min above max"),
        ("columns:\n  a: {type: integer, min: 0.2, max: 0.8}", "no whole number"),
        ("columns:\n  a: {type: float, max: inf}", "a finite number"),
        ("columns:\n  a: {type: date, min: 1/2/2020}", "such as 2024-01-31"),
        ("columns:\n  a: {type: date, format: '%Q'}", "%Q, which is not supported"),
        ("columns:\n  a: {type: category, values: []}", "empty list"),
        ("columns:\n  a: {type: category, values: abc}", "Give a list"),
        ("columns:\n  a: {type: integer, bins: 0}", "from 1 to"),
        ("colums: {}\ncolumns: {}", "unknown section 'colums'"),
        ("version: 2\ncolumns: {}", "Upgrade dpbeam"),
        ("version: 2\ntables: {a: {}}", "Upgrade dpbeam"),
        ("origin: {epsilon: -1, delta: 0}\ncolumns: {}", "origin is damaged"),
    ],
)
def test_malformed(text, message):
    with pytest.raises(UserError, match=message):
        parse(text)


def test_a_schema_must_fit_the_table():
    header = Header.of(pa.schema({"age": pa.int8(), "tags": pa.list_(pa.string())}))
    with pytest.raises(UserError, match=r"names 'agee'.*Did you mean 'age'"):
        parse("columns: {agee: id}").select(header)
    with pytest.raises(UserError, match="stores it as int8"):
        parse("columns: {age: date, tags: drop}").select(header)
    with pytest.raises(UserError, match=r"'tags' is nested.*--exclude 'tags'"):
        load_schema(None).select(header)
    assert load_schema(None).select(header, exclude=[" TAGS"]).names == ["age"]


def test_a_template_loads_whatever_the_names():
    header = Header.of(
        ["plain", "a: b", "#c", "two\nlines", "'", "yes", "é", "{x}", "<<", "x" * 300]
    )
    schema = parse(template(header, header.select(exclude=["#c"]), Schema()))
    assert list(schema.columns) == header.names
    assert schema.spec("#c").type == "drop"


def test_nist_parameters(public_data):
    schema = load_schema(public_data("nist_deid2/sprint3/parameters.json"))
    assert schema.spec("taxi_id").type == "id"
    assert schema.spec("shift").values == tuple(map(str, range(21)))
    assert (schema.spec("fare").type, schema.spec("fare").min is None) == ("integer", False)
    assert len(load_schema(public_data("nist_deid2/sprint2/parameters.json")).columns) > 30


def test_an_mbi_domain():
    assert parse(json.dumps({"a": 3, "columns": 2})).spec("a").values == ("0", "1", "2")


def test_a_dpsynth_domain():
    schema = parse(
        "age: {type: NumericalAttribute, min_value: 17.0, max_value: 90.0, dtype: int}\n"
        "sex: {type: CategoricalAttribute, possible_values: [F, M], out_of_domain_index: 0}\n"
        "city: {type: OpenSetCategoricalAttribute, default_value: <OOD>}\n"
        "notes: {type: FreeFormTextAttribute, max_tokens: 256}\n"
    )
    assert [spec.type for spec in schema.columns.values()] == [
        "integer",
        "category",
        "category",
        "text",
    ]
    assert (schema.spec("age").max, schema.spec("sex").values) == (90, ("F", "M"))
