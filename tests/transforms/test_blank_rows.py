"""`perturb` publishes its row count, so that must not tell what any row holds."""

import io

import apache_beam as beam
import pandas as pd
import pytest

import dpbeam
from dpbeam.formats.options import ReadOptions
from dpbeam.transforms import LocalRunner, OpenTable, Perturb, ReadTable, WriteTable

SCHEMA = {"columns": {name: {"type": "integer", "min": 0, "max": 9} for name in "xy"}}
SETTINGS = {"label": "y", "epsilon": 1, "schema": SCHEMA, "learning_share": 0}
TEXT = "x,y\n" + "1,2\n" * 30 + "{}\n" + "3,4\n" * 30


def blank():
    return pd.read_csv(io.StringIO(TEXT.format(","))).convert_dtypes()


@pytest.mark.filterwarnings("ignore:.*protect")
@pytest.mark.parametrize("more", [{}, {"calibration": "source"}])
def test_a_frame(more):
    for frame in (blank(), blank().astype(object)):
        assert len(dpbeam.perturb(frame, **SETTINGS | more).data) == 61


@pytest.mark.parametrize(
    ("name", "row", "read"),
    [
        ("in.csv", ",", OpenTable),
        ("in.csv", "NA,NA", ReadTable),
        ("in.csv", "1,2,3", OpenTable),
        ("in.jsonl", '{"x": null, "y": null}', OpenTable),
        ("in.jsonl", "{oops", ReadTable),
        ("in.parquet", None, OpenTable),
        ("in.xlsx", None, OpenTable),
    ],
)
def test_a_file_opened_in_the_usual_way(tmp_path, name, row, read):
    path = tmp_path / name
    if name == "in.csv":
        path.write_text(TEXT.replace("{}", row))
    elif name == "in.jsonl":
        path.write_text('{"x": 1, "y": 2}\n' * 30 + row + '\n{"x": 3, "y": 4}' * 30)
    else:
        (blank().to_parquet if name == "in.parquet" else blank().to_excel)(path, index=False)
    with beam.Pipeline(LocalRunner(1)) as pipeline:
        result = pipeline | read(path, ReadOptions(on_bad_row="skip")) | Perturb(**SETTINGS)
        result.data | WriteTable(tmp_path / "out.parquet", ledger=result.ledger)
    assert len(pd.read_parquet(tmp_path / "out.parquet")) == 61
