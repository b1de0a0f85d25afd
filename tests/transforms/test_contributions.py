from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import dpbeam
from dpbeam import Accountant, Ledger, UserError
from dpbeam import transforms as t
from dpbeam.transforms import bounding
from tests.made_up import visits


def test_the_stages_protect_people_once_their_rows_are_bounded(tmp_path):
    real = visits(1_500)
    pyarrow.csv.write_csv(real, tmp_path / "in.csv")
    accountant = Accountant(4, person_id="patient", seed=0)
    with beam.Pipeline(t.LocalRunner()) as pipeline:
        bounded = (
            pipeline
            | t.OpenTable(tmp_path / "in.csv")
            | t.BoundContributions(
                accountant.allot("cap", 0.1), person_id="patient", max_rows_per_person=3
            )
        )
        learnt = bounded.data | t.LearnDescriptor(
            accountant.allot("learn", 0.4, delta_share=1), columns=["sex", "plan"]
        )
        codes = bounded.data | t.EncodeColumns(learnt.descriptor)
        counted = codes | t.CompressDomain(accountant.allot("count", 0.5), learnt.descriptor)
        ledger = [bounded.receipt, learnt.receipt, counted.receipt] | t.BuildLedger(accountant)
        bounded.data | t.WriteTable(tmp_path / "kept.parquet")
        ledger | beam.Map(lambda own: (tmp_path / "ledger.json").write_text(own.to_json()))

    def sizes(table):
        return {row["values"]: row["counts"] for row in table["patient"].value_counts().to_pylist()}

    kept = pyarrow.parquet.read_table(tmp_path / "kept.parquet")
    kept = kept.combine_chunks().to_batches()[0]
    assert kept.schema.types == [pa.string()] * real.num_columns
    assert sizes(kept) == {k: min(n, 3) for k, n in sizes(real.to_batches()[0]).items()}
    ledger = Ledger.from_json((tmp_path / "ledger.json").read_text())
    steps = {step.name: step for step in ledger.steps}
    assert steps["1-way marginals"].sensitivity == pytest.approx(3 * 2**0.5)
    assert steps["row count"].sensitivity == 1
    assert "'patient'" in ledger.unit
    assert ledger.parameters["noisy_rows_over_cap"] == pytest.approx(len(real) - len(kept), rel=0.3)


def test_the_table_and_the_accountant_must_agree_on_who_is_protected():
    def rows():
        return beam.Pipeline(t.LocalRunner()) | beam.Create([{"id": 1, "x": 2}])

    names = {"table_schema": ["id", "x"]}
    with pytest.raises(UserError, match="Make it with person_id='id'"):
        rows() | t.BoundContributions(Accountant(1).allot("a", 1), person_id="id", **names)
    people = Accountant(1, person_id="id")
    with pytest.raises(UserError, match="straight from BoundContributions"):
        rows() | t.LearnDescriptor(people.allot("a", 0.5, delta_share=1), **names)
    people = Accountant(1, person_id="id")
    bounded = rows() | t.BoundContributions(people.allot("b", 0.5), person_id="id", **names)
    with pytest.raises(UserError, match="bounded by person"):
        bounded.data | t.LearnDescriptor(Accountant(1).allot("a", 1, delta_share=1))


def test_the_job_gives_the_people_that_the_call_gives(dpbeam_command, monkeypatch):
    monkeypatch.setattr(bounding, "_HELD_BYTES", 20_000)
    monkeypatch.setattr(bounding, "_PIECE_BYTES", 5_000)
    real = visits(2_000)
    pyarrow.parquet.write_table(real, "in.parquet", row_group_size=3_000)
    expected = dpbeam.synthesize(real, epsilon=4, person_id="patient", mechanism="mst", seed=1)
    ended = dpbeam_command(
        *["synthesize", "in.parquet", "-o", "out.parquet", "--epsilon", 4, "--seed", 1],
        *["--person-id", "Patient", "--mechanism", "mst", "--workers", 3],
    )
    assert ended.code == 0, ended.err
    assert pyarrow.parquet.read_table("out.parquet") == expected.data
    assert Ledger.from_json(Path("out.parquet.privacy.json").read_text()) == expected.ledger
    assert "for one person" in ended.out
    assert "each left out about" in ended.out


def test_a_schema_learnt_for_people_serves_only_them(dpbeam_command):
    pyarrow.csv.write_csv(visits(2_000), "in.csv")
    people = ["--epsilon", 2, "--person-id", "patient", "--seed", 1]
    assert dpbeam_command("schema", "in.csv", "-o", "schema.yaml", *people).code == 0
    schema = dpbeam.load_schema("schema.yaml")
    assert [name for name, spec in schema.columns.items() if spec.constant] == [
        *["sex", "born", "plan"]
    ]
    frame, settings = (
        visits(1_000).to_pandas().astype(object),
        {"epsilon": 1, "mechanism": "mst", "seed": 0},
    )
    assert dpbeam.synthesize(frame, schema=schema, person_id="patient", **settings)[1].epsilon == 3
    with pytest.raises(UserError, match="without --person-id"):
        dpbeam.synthesize(frame, schema=schema, **settings)
