"""A job that protects single rows publishes nothing if a column that may name people repeats."""

import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest

import dpbeam
from dpbeam import transforms as t

ROWS = 6_000
CONFIG = {"combo_dict": {"one": ["diagnosis", "pulse"]}}
DECLARED = {
    "diagnosis": {"type": "category", "values": ["asthma", "gout"]},
    "pulse": {"type": "integer", "min": 50, "max": 110},
}
JOBS = {
    "synthesize": lambda table, **more: dpbeam.synthesize(table, mechanism="mst", **more),
    "histograms": lambda table, **more: dpbeam.histograms(table, CONFIG, **more),
    "cluster": lambda table, **more: dpbeam.cluster(table, k=2, **more),
    "perturb": lambda table, **more: dpbeam.perturb(table, label="diagnosis", **more),
}


def readings(people=150, name="patient_id", spell="P{}".format):
    rng, who = np.random.default_rng(0), np.arange(ROWS) % people
    diagnosis = np.array(["asthma", "gout"])[who % 2]
    cells = {
        name: map(spell, who + 1),
        "diagnosis": diagnosis,
        "pulse": rng.integers(50, 110, ROWS),
    }
    return pd.DataFrame({column: list(own) for column, own in cells.items()})


def refused(name="patient_id"):
    return pytest.raises(dpbeam.UserError, match=f"{name!r} may identify.*--person-id.*schema")


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"exclude": ["patient_id"]},
        {"schema": {"columns": {"patient_id": "drop"}}},
        {"schema": {"columns": DECLARED | {"patient_id": "id"}}},
    ],
    ids=["as it is", "excluded", "dropped", "all declared"],
)
def test_each_job_stops_and_tells_what_that_cost(job, settings):
    with refused() as raised:
        JOBS[job](readings(), epsilon=1, seed=0, **settings)
    assert 0 < raised.value.spent[0] < 0.3


def test_a_local_perturbation_stops_too_and_its_ledger_tells_of_the_check():
    schema = {"columns": DECLARED | {"patient_id": "id"}}
    settings = {"epsilon": 1, "learning_share": 0, "schema": schema, "seed": 0}
    with refused():
        JOBS["perturb"](readings(), **settings)
    assert "noisy check" in JOBS["perturb"](readings(ROWS), **settings).ledger.statement


@pytest.mark.parametrize("job", JOBS)
def test_an_id_that_does_not_repeat_passes_and_the_check_is_paid_for(job):
    result = JOBS[job](readings(ROWS), epsilon=1, exclude=["patient_id"], seed=0)
    assert 0.01 < result.ledger.shares()["identifiers"] < 0.05


@pytest.mark.parametrize("job", JOBS)
def test_a_declared_type_answers_for_free(job):
    schema = {"columns": DECLARED | {"patient_id": "category"}}
    result = JOBS[job](readings(), epsilon=1, schema=schema, exclude=["patient_id"], seed=0)
    assert "identifiers" not in result.ledger.shares()


@pytest.mark.parametrize("job", ["synthesize", "histograms", "cluster"])
def test_a_person_id_answers(job):
    settings = {"epsilon": 10, "schema": {"columns": DECLARED}, "seed": 0}
    assert "person" in JOBS[job](readings(), person_id="patient_id", **settings).ledger.unit


@pytest.mark.parametrize("spell", ["u{}@example.org".format, "{} Mill Road".format])
def test_the_form_of_the_cells_is_a_sign_whatever_the_name(spell):
    with refused("c1"):
        dpbeam.synthesize(readings(name="c1", spell=spell), epsilon=1, seed=0)


@pytest.mark.parametrize("name", ["company_id", "airport", "diagnosis_code", "c1"])
def test_a_thing_is_no_sign(name):
    assert len(JOBS["synthesize"](readings(20, name), epsilon=1, seed=0).data) > ROWS / 2


@pytest.mark.parametrize(
    "words",
    [
        "synthesize -o out.csv --force",
        "schema -o out.yaml",
        "cluster -o out.csv --k 2",
        "histograms -o out.csv --config config.json",
        "perturb -o out.csv --label diagnosis",
    ],
)
def test_each_command_writes_nothing_and_books_the_check(dpbeam_command, words):
    readings().to_csv("in.csv", index=False)
    Path("config.json").write_text(json.dumps(CONFIG))
    name, *options = words.split()
    ended = dpbeam_command(name, "in.csv", *options, "--epsilon", 1, "--budget-file", "spent.json")
    assert ended.code == 2 and "--person-id" in ended.err
    assert not list(Path().glob("*out*"))
    (booked,) = json.loads(Path("spent.json").read_text())["releases"]
    assert 0 < booked["epsilon"] < 0.3


def test_a_stage_in_a_pipeline_of_ones_own_stops(tmp_path):
    readings().to_csv(tmp_path / "in.csv", index=False)
    allotment = dpbeam.Accountant(1).allot("values", 1, delta_share=1)
    raised = pytest.raises(Exception, match=r"'patient_id' may identify people(?!.*was spent)")
    with raised, beam.Pipeline(t.LocalRunner(1)) as pipeline:
        pipeline | t.OpenTable(tmp_path / "in.csv") | t.SelectCategories(allotment, ["diagnosis"])


def test_each_of_several_releases_can_pay_for_the_whole_check():
    settings = {"epsilon": [0.1, 100], "schema": {"columns": DECLARED}, "seed": 0}
    steps = JOBS["histograms"](readings(ROWS), **settings).ledger.steps
    first = [s for s in steps if s.stage == "identifiers" or s.stage.endswith("ε = 0.1")]
    assert 0.05 < sum(step.epsilon for step in first) <= 0.1


def test_a_codebooks_range_is_no_answer_and_a_schemas_is_warned_of(tmp_path):
    table = readings(spell=int)
    (tmp_path / "codebook.csv").write_text("variable,min,max\npatient_id,1,150\npulse,50,110\n")
    with refused():
        JOBS["synthesize"](table, epsilon=1, schema=tmp_path / "codebook.csv", seed=0)
    schema = {"columns": {"patient_id": {"type": "integer", "min": 1, "max": 150}}}
    ledger = JOBS["synthesize"](table, epsilon=1, schema=schema, seed=0).ledger
    assert "--person-id 'patient_id'" in "".join(ledger.warnings)
