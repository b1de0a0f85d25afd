import sys
from pathlib import Path

import pytest
import typer

from dpbeam.audit import accounting, catalogue
from dpbeam.audit.jobs import COMMANDS
from dpbeam.audit.patching import wrapping
from dpbeam.cli import audit
from dpbeam.cli.app import app
from dpbeam.privacy import samplers

SAFE = ["--quasi-identifiers", "age", "--sensitive", "job", "--mode", "safe", "--epsilon", 2]


@pytest.fixture
def table(dpbeam_command):
    Path("in.csv").write_text("age;job;note\n" + "31;SECRET;x\n" * 300 + "a;ragged;row;SECRET\n")
    Path("grid.yaml").write_text(
        "columns:\n  age: {type: integer, min: 0, max: 99, bins: 2}\n"
        "  job: {type: category, values: [a, b]}\n"
    )


def test_it_reads_no_row_writes_nothing_and_spends_nothing(dpbeam_command, table):
    Path("out.xlsx").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    options = ["--schema", "grid.yaml", "-o", "out.xlsx", "--budget-file", "b.json"]
    options += ["--runner", "FlinkRunner", "--trials", 20]
    ended = dpbeam_command("audit", "anonymize", "in.csv", *SAFE, "--quick", *options)
    assert ended.code == 0, ended
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert "SECRET" not in ended.out + ended.err
    for words in ("Replay on files", "The claim is ε = 2", "99.9% confidence", "caught ("):
        assert words in " ".join(ended.out.split())


def test_a_job_without_a_guarantee_exits_1(dpbeam_command, table):
    job = ["perturb", "in.csv", "--label", "job", "--epsilon", 1, "--calibration", "source"]
    ended = dpbeam_command("audit", "--trials", 0, *job)
    assert ended.code == 1
    assert "not differentially private" in ended.out and "protect nobody" in ended.out


def test_with_no_job_it_audits_the_catalogue_and_exits_1_on_a_real_fault(
    dpbeam_command, monkeypatch
):
    names = ["privacyhistos: a sum", "privacyhistos: observed bins"]
    monkeypatch.setattr(catalogue, "CASES", {name: catalogue.CASES[name] for name in names})
    ended = dpbeam_command("audit", "--quick")
    assert ended.code == 0 and all(name in ended.out for name in names)
    with wrapping(
        samplers, "draw_laplace", lambda draw, source, at, scale: draw(source, at, scale / 2)
    ):
        ended = dpbeam_command("audit", "--quick", "-q")
    assert ended.code == 1
    assert "wrong noise" in ended.out and "ok " not in ended.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["synthesise", "in.csv"], "Did you mean 'synthesize'"),
        (["sample", "model.json"], "no job that can be audited"),
        (["in.csv", "--epsilon", 1, "--mechanism", "ami"], "'ami'"),
        (["in.csv", "--epsilon", 1, "--persn-id", "job"], "--person-id"),
        (["--epsilon", 1, "--person-id", "nobody"], "no such column"),
        (["synthesize", "absent.csv", "--epsilon", 1], "absent.csv"),
        (["synthesize", "in.csv"], "epsilon"),
        (["schema", "in.csv", "--public"], "nothing to audit"),
        (["anonymize", "in.csv", *SAFE], "Declare it in a schema"),
        (["anonymize", "-", *SAFE], "reads no stream"),
        (["--trials", 3], "--trials"),
        (["--seed", -1], "--seed"),
    ],
)
def test_mistakes_exit_2(dpbeam_command, table, arguments, words):
    ended = dpbeam_command("audit", *arguments)
    assert (ended.code, words in ended.err) == (2, True), ended.err


def test_without_opendp_it_names_the_extra(dpbeam_command, monkeypatch):
    accounting.opendp.cache_clear()
    monkeypatch.setitem(sys.modules, "opendp.prelude", None)
    ended = dpbeam_command("audit", "--epsilon", 1)
    assert (ended.code, "dpbeam[audit]" in ended.err) == (2, True)


def test_no_option_that_names_a_file_is_overlooked():
    """One that the audit did not redirect would have made-up rows written to the user's path."""
    commands = typer.main.get_command(app).commands
    paths = {
        parameter.name
        for name in COMMANDS
        for parameter in commands[name].params
        if any(word in str(parameter.metavar) for word in ("FILE", "OUTPUT", "DIR"))
    }
    only_read = {"schema", "config", "job", "hierarchy", "proto_descriptors"}
    handled = {"output", "save_model", *audit._REDIRECTED, *audit._TURNED_OFF}
    assert paths - handled == only_read


def test_the_replay_on_files_sees_all_that_a_job_leaves(audit_of):
    own = audit_of("synthesize people.csv --columns 1-2 --epsilon 8 --mechanism mst -o copy/")
    outcome = own.job.on_files(own.made.table, seed=0, report=True)
    for name in (
        "model.json",
        "report.html",
        "output/_privacy.json",
        "output/part-00000-of-00001.csv",
    ):
        assert outcome.published[f"the file {name}"]
    assert b"Guarantee" in outcome.published["what is printed"]
    assert not outcome.ledger.seeded
    assert outcome.ledger.steps == own.first.outcome.ledger.steps
