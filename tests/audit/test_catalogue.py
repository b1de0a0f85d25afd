"""`dpbeam audit --quick`, with a test for each job."""

import pytest
import typer

from dpbeam.audit.catalogue import CASES, audit_case
from dpbeam.audit.checks import Effort
from dpbeam.audit.jobs import COMMANDS
from dpbeam.audit.leaks import LEAKS
from dpbeam.cli.app import app

QUICK = {name: case for name, case in CASES.items() if case.quick}


@pytest.mark.parametrize("name", QUICK)
def test_the_guarantee_holds_and_each_planted_leak_is_caught(name, parse, tmp_path):
    results = list(audit_case(QUICK[name], parse, tmp_path, Effort(False, 0), seed=0))
    assert [str(finding) for result in results for finding in result.findings] == []
    caught = [r.summary for r in results if r.title == "Planted leak" and ": caught" in r.summary]
    assert len(caught) == len(QUICK[name].leaks)
    assert any(result.title.startswith("Replay") for result in results)


def test_every_leak_is_planted_in_some_job():
    assert {leak for case in QUICK.values() for leak in case.leaks} == set(LEAKS)
    assert len(LEAKS) >= 10


def test_every_command_that_spends_a_budget_is_audited():
    commands = typer.main.get_command(app).commands
    spending = {n for n, c in commands.items() if any(p.name == "budget_file" for p in c.params)}
    assert spending == set(COMMANDS) <= {name.partition(":")[0] for name in QUICK}


@pytest.mark.parametrize("name", [name for name in QUICK if "rules that are found" in name])
def test_the_cases_for_rules_reach_each_kind_of_step(name, audit_of):
    steps = " | ".join(step.name for step in audit_of(name).first.claim.steps)
    for kind in "constant", "dependency", "(gap)", "each rule", "rows that break {column":
        assert kind in steps


@pytest.mark.parametrize("name", [name for name in QUICK if "tails and slopes" in name])
def test_the_cases_for_slopes_reach_each_kind_of_step(name, audit_of):
    steps = " | ".join(step.name for step in audit_of(name).first.claim.steps)
    for kind in "rows in the tails", "second moments", "units that lack a value":
        assert kind in steps


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("synthesize: histories", ("votes on histories", "of 'due'", "of 'packs'", "of 'ward'")),
        ("synthesize: histories", ("steps of 'packs'", "products of consecutive 'packs'")),
        ("synthesize: people, clipped", ("people by their norms", "clipped marginal 1")),
    ],
)
def test_the_cases_for_clipped_people_reach_each_kind_of_step(name, kinds, audit_of):
    steps = " | ".join(step.name for step in audit_of(name).first.claim.steps)
    assert [kind for kind in kinds if kind not in steps] == []


def test_the_case_for_public_data_reaches_each_kind_of_step(audit_of):
    steps = " | ".join(step.name for step in audit_of("synthesize: public data").first.claim.steps)
    kinds = "data lacks", "public bins", "data has too", "each public rule", "public marginals"
    assert [kind for kind in kinds if kind not in steps] == []


def test_the_case_for_a_database_reaches_each_kind_of_step(audit_of):
    steps = " | ".join(step.name for step in audit_of("synthesize-tables").first.claim.steps)
    kinds = "faulty keys", "several units", "parents of", "references to", "that repeat", "tie: "
    assert [kind for kind in (*kinds, "among siblings") if kind not in steps] == []
