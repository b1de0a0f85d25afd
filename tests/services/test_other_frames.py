"""Polars, DuckDB and Arrow streams, in the Python calls."""

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import dpbeam
from tests.made_up import HOSPITAL, hospital, people

FAST = {"epsilon": 20, "seed": 1, "mechanism": "independent", "find_rules": False}
CALLS = {
    dpbeam.synthesize: FAST,
    dpbeam.histograms: {"epsilon": 5, "seed": 1, "config": {"combo_dict": {"a": ["age", "job"]}}},
    dpbeam.cluster: {"epsilon": 5, "seed": 1, "k": 2},
    dpbeam.perturb: {"epsilon": 30, "seed": 1, "label": "member"},
    dpbeam.anonymize: {
        "mode": "classic",
        "seed": 1,
        "quasi_identifiers": ["age"],
        "sensitive": "job",
    },
}


@pytest.mark.parametrize("call", CALLS, ids=lambda own: own.__name__)
def test_each_gives_the_rows_that_an_arrow_table_does(call):
    table = people()
    expected = call(table, **CALLS[call]).data.to_pydict()
    for frame in pl.DataFrame(table), pl.DataFrame(table).lazy():
        data = call(frame, **CALLS[call]).data
        assert isinstance(data, pl.DataFrame) and data.to_dict(as_series=False) == expected
    for stream in duckdb.from_arrow(table), table.to_reader(500):
        assert call(stream, **CALLS[call]).data.to_pydict() == expected


def test_polars_types_come_back_without_a_rare_level():
    levels = pl.Enum(["low", "secret", "mid", "high"])
    frame = pl.DataFrame(people()).with_columns(
        pl.col("job").cast(pl.Categorical),
        risk=pl.Series(["secret"] + ["high", "low", "mid"] * 1_333, dtype=levels),
        cost=pl.col("pay").cast(pl.Decimal(8, 2)),
        wait=pl.duration(minutes="age", time_unit="ms"),
        at=pl.col("since").cast(pl.Datetime("ns", "UTC")),
        small=pl.col("age").cast(pl.UInt8),
        raw=pl.col("job").cast(pl.Binary),
    )
    data = dpbeam.synthesize(frame, **FAST).data
    assert dict(data.schema) == dict(frame.schema) | {"risk": pl.Enum(["low", "mid", "high"])}


def test_a_database_of_polars_frames():
    tables = {name: pl.DataFrame(pa.table(own)) for name, own in hospital(900).items()}
    data = dpbeam.synthesize_tables(tables, relations=HOSPITAL, **FAST).data
    assert {n: own.schema for n, own in data.items()} == {
        n: own.schema for n, own in tables.items()
    }


def test_a_stream_that_is_no_table_is_refused():
    with pytest.raises(dpbeam.UserError, match="holds no table"):
        dpbeam.synthesize(pa.chunked_array([[1, 2]]), epsilon=1)
