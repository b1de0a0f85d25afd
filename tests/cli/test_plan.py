import json
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

import dpbeam
from tests.made_up import people, write_people


def test_a_plan_needs_only_the_header_and_matches_the_run(dpbeam_command):
    Path("head.csv").write_text("age,job,pay,since,member\n")
    Path("s.yaml").write_text("columns:\n  member: {type: category, values: [true, false]}\n")
    settings = ["--rows", 4_000, "--epsilon", 1, "--schema", "s.yaml", "--mechanism", "mst"]
    plan = json.loads(dpbeam_command("plan", "head.csv", *settings, "--json", "--rehearse").out)
    frame = people().to_pandas().astype(object)
    frame.loc[:400, "job"] = [
        f"rare {row % 20}" for row in range(401)
    ]  # or nothing is searched for
    ledger = dpbeam.synthesize(frame, epsilon=1, schema="s.yaml", mechanism="mst", seed=0).ledger
    steps = {step.name: step for step in ledger.steps}
    second = steps["rarer values"].threshold / steps["rarer values"].sensitivity
    assert [column["smallest"] for column in plan["columns"]] == pytest.approx(
        [*[second] * 4, 3 * steps["1-way marginals"].scale], rel=0.33
    )
    worst = max(column["smallest"] for column in plan["columns"])
    assert all(remedy["smallest"] < worst for remedy in plan["remedies"])
    assert ["age", "job", "pay", "since"] in [remedy["columns"] for remedy in plan["remedies"]]
    assert 0 < plan["rehearsal"]["tvd"]["2-way"] < 0.6
    assert "would stop" in dpbeam_command("plan", "head.csv", "--rows", 50, "--epsilon", 1).out
    assert sorted(path.name for path in Path().iterdir()) == ["head.csv", "s.yaml"]


def test_a_stopped_run_writes_nothing_and_books_only_its_count(dpbeam_command):
    write_people("in.csv", 20)
    ended = dpbeam_command(
        *["synthesize", "in.csv", "-o", "out.csv", "--epsilon", 0.5, "--seed", 0],
        *["--budget-file", "b.json"],
    )
    (booked,) = json.loads(Path("b.json").read_text())["releases"]
    assert (ended.code, 0 < booked["epsilon"] < 0.05) == (2, True)
    assert f"only ε = {booked['epsilon']:.2g}" in ended.err
    assert not list(Path().glob("*out*"))


def test_a_public_schema_holds_no_ids_or_text_and_reaches_the_ledger(dpbeam_command):
    table = people(500)
    table = table.append_column("email", pa.array([f"u{n}@example.org" for n in range(500)]))
    table = table.append_column("note", pa.array([f"said {n} things" for n in range(500)]))
    table = table.append_column("case_id", pa.array([n // 2 for n in range(500)]))
    pyarrow.csv.write_csv(table, "old.csv")
    assert "already public" in dpbeam_command("schema", "old.csv", "-o", "s.yaml", "--public").err
    schema, text = dpbeam.load_schema("s.yaml"), Path("s.yaml").read_text()
    assert [spec.type for spec in schema.columns.values()] == [
        *["integer", "category", "float", "date", "boolean", "id", "text", "id"]
    ]
    assert (schema.spec("age").min, schema.spec("age").max) == (18, 79)
    assert "example.org" not in text
    assert "things" not in text
    frame = table.to_pandas().astype(object)[::-1].assign(case_id=range(500))
    ledger = dpbeam.synthesize(frame, epsilon=5, schema=schema, mechanism="independent").ledger
    assert ledger.epsilon == 5
    assert "read without noise from 'old.csv'" in ledger.warnings[-1]


def test_a_codebook_becomes_a_schema_to_edit(dpbeam_command):
    Path("in.csv").write_text("sex,age,town\n")
    Path("book.csv").write_text("variable,values,min,max\nsex,1=M|2=F,,\nage,-9=No,0,99\nx,1,,\n")
    assert dpbeam_command("schema", "in.csv", "-o", "s.yaml", "--schema", "book.csv").code == 0
    schema, book = dpbeam.load_schema("s.yaml"), dpbeam.load_schema("book.csv")
    assert list(schema.columns) == ["sex", "age", "town"]
    assert all(schema.spec(name) == book.spec(name) for name in schema.columns)


def test_a_template_refuses_a_cap_that_it_would_not_record(dpbeam_command):
    Path("in.csv").write_text("sex,age\n")
    cap = ["--budget-file", "b.json", "--max-epsilon", 1]
    ended = dpbeam_command("schema", "in.csv", "-o", "s.yaml", *cap)
    assert ended.code == 2 and "--max-epsilon does nothing" in ended.err
    assert not Path("s.yaml").exists()
