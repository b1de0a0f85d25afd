import shutil
from pathlib import Path

import pandas as pd
import pytest

import dpbeam
from dpbeam.errors import UserError
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.source import Source
from dpbeam.local import frames
from dpbeam.local.public_source import check_not_its_source
from tests.made_up import write_people

REFUSED = "that is this table"
SAFE = {"mode": "safe", "quasi_identifiers": ["age"], "sensitive": "job"}


@pytest.fixture
def table(dpbeam_command):
    write_people("old.csv", 1_500)
    assert dpbeam_command("schema", "old.csv", "-o", "s.yaml", "--public").code == 0
    return pd.read_csv("old.csv")


def check(table, schema="s.yaml"):
    if isinstance(table, str):
        table = Source.open(LocalFiles(), table, ReadOptions())
    else:
        table = frames.to_arrow(table)[0]
    check_not_its_source(dpbeam.load_schema(schema), table)


def test_the_table_is_known_under_any_name_and_in_any_form(table):
    shutil.copy("old.csv", "copy.csv")
    table.iloc[:, ::-1].assign(more=1).to_parquet("copy.parquet")
    table.to_csv("semicolons.csv", sep=";", decimal=",", index=False)
    pd.concat([table, table.sample(frac=1)]).to_csv("grown.csv", index=False)
    Path("all").mkdir()
    table[::-1].to_csv("all/a.csv", index=False)
    shutil.copy("old.csv", "all/b.csv")
    files = ["old.csv", "copy.csv", "copy.parquet", "semicolons.csv", "grown.csv", "all"]
    for same in [*files, table, table[:50], pd.read_csv("old.csv", dtype=str)]:
        with pytest.raises(UserError, match=REFUSED):
            check(same)


def test_another_table_of_the_same_name_and_columns_is_taken(table):
    Path("new").mkdir()
    table.assign(pay=table["pay"] + 1).to_csv("new/old.csv", index=False)
    data, ledger, _ = dpbeam.perturb(
        pd.read_csv("new/old.csv"), label="member", epsilon=5, schema="s.yaml"
    )
    check("new/old.csv")
    assert len(data) == len(table) and ledger.inherited.public == "old.csv"
    assert "fingerprint" not in ledger.to_json()


def test_a_schema_that_records_only_a_name_goes_by_that(table):
    schema = {"origin": {"epsilon": 0, "delta": 0, "public": "old.csv"}, "columns": {}}
    with pytest.raises(UserError, match=REFUSED):
        check("old.csv", schema)
    with pytest.raises(UserError, match="damaged"):
        check("old.csv", schema | {"origin": schema["origin"] | {"fingerprints": ["x"]}})


def test_a_schema_made_from_it_knows_the_table_too(table, dpbeam_command):
    table[::-1].to_csv("new.csv", index=False)
    for how in (["--epsilon", 5], ["--public"], []):
        job = ["new.csv", "-o", "next.yaml", "--overwrite", "--schema", "s.yaml", *how]
        assert dpbeam_command("schema", *job).code == 0
        with pytest.raises(UserError, match=REFUSED):
            check(table, "next.yaml")


@pytest.mark.parametrize(
    "job",
    [
        "schema",
        "synthesize",
        "cluster --k 2",
        "histograms --config config.yaml",
        "perturb --label member",
        "anonymize --mode safe --quasi-identifiers age --sensitive job",
    ],
)
def test_each_command_refuses(table, dpbeam_command, job):
    name, *options = job.split()
    Path("config.yaml").write_text("combo_dict: {one: [job]}")
    output = "out.yaml" if name == "schema" else "out.csv"
    ended = dpbeam_command(
        name, "old.csv", "-o", output, "--epsilon", 1, "--schema", "s.yaml", *options
    )
    assert ended.code == 2 and REFUSED in " ".join(ended.err.split())
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize(
    ("call", "settings"),
    [
        ("synthesize", {}),
        ("histograms", {"config": {"combo_dict": {"one": ["job"]}}}),
        ("cluster", {"k": 2}),
        ("perturb", {"label": "member"}),
        ("anonymize", SAFE),
    ],
)
def test_each_call_refuses(table, call, settings):
    with pytest.raises(UserError, match=REFUSED):
        getattr(dpbeam, call)(table, epsilon=1, schema="s.yaml", **settings)


def test_no_schema_answers_for_a_column_that_may_identify_people(dpbeam_command):
    rows = range(300)
    columns = {
        "patient_id": [n % 5 for n in rows],
        "contact": [f"u{n % 30}@example.org" for n in rows],
        "ward": [n % 5 for n in rows],
    }
    pd.DataFrame(columns).to_parquet("in.parquet")
    for how, types in ([], [None, None, "integer"]), (["--public"], ["id", "id", "category"]):
        assert dpbeam_command("schema", "in.parquet", "-o", "s.yaml", "--overwrite", *how).code == 0
        assert [dpbeam.load_schema("s.yaml").spec(name).type for name in columns] == types
    assert "--overwrite" in dpbeam_command("schema", "in.parquet", "-o", "s.yaml").err
