"""Rules as a user of the commands meets them."""

import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

from benchmarks import ruled_tables

JOB = ["in.csv", "--epsilon", 3, "--seed", 1]


@pytest.fixture
def is_possible(dpbeam_command):
    frame, check = ruled_tables.make("sums", 8_000)
    frame.to_csv("in.csv", index=False)
    return lambda path: check(pd.read_csv(path))


def test_found_rules_are_listed_kept_and_scored(dpbeam_command, is_possible):
    ended = dpbeam_command("synthesize", *JOB, "-o", "on.csv", "--save-model", "model.json")
    rules = json.loads(Path("on.csv.privacy.json").read_text())["rules"]
    assert len(rules) >= 2
    assert all(rule["found"] and rule["breaking"] < 0.02 for rule in rules)
    assert all(rule["rule"] in ended.out for rule in rules)
    assert dpbeam_command("report", "model.json", "-o", "page.html").code == 0
    sums = [rule["rule"] for rule in rules if " = " in rule["rule"]]
    assert sums and all(text in Path("page.html").read_text() for text in sums)

    assert dpbeam_command("synthesize", *JOB, "-o", "off.csv", "--no-find-rules").code == 0
    on, off = (
        json.loads(dpbeam_command("evaluate", "in.csv", path, "--json").out)
        for path in ("on.csv", "off.csv")
    )
    assert is_possible("on.csv").mean() > 0.99 > 0.05 > is_possible("off.csv").mean()
    assert on["possible_rows"]["real"] > 0.98
    assert on["possible_rows"]["synthetic"] > 0.95 > 0.05 > off["possible_rows"]["synthetic"]
    assert " = " in off["possible_rows"]["breaking"][0]["rule"]
    assert 0.45 < on["auc"] < off["auc"]


def test_a_table_cannot_be_told_from_another_sample_of_its_kind(dpbeam_command, is_possible):
    ruled_tables.make("sums", 8_000, seed=1)[0].to_csv("other.csv", index=False)
    scores = json.loads(dpbeam_command("evaluate", "in.csv", "other.csv", "--json").out)
    assert scores["auc"] == pytest.approx(0.5, abs=0.04)
    assert scores["possible_rows"]["synthetic"] > 0.98


def test_a_learnt_schema_holds_the_rules_for_a_later_release(dpbeam_command, is_possible):
    assert dpbeam_command("schema", *JOB, "-o", "learnt.yaml").code == 0
    written = yaml.safe_load(Path("learnt.yaml").read_text())["rules"]
    later = ["-o", "out.csv", "--schema", "learnt.yaml", "--no-find-rules"]
    assert dpbeam_command("synthesize", *JOB, *later).code == 0
    rules = json.loads(Path("out.csv.privacy.json").read_text())["rules"]
    assert [rule["found"] for rule in rules] == [False] * len(written)
    assert is_possible("out.csv").mean() > 0.99


def test_a_job_that_keeps_no_rule_says_so_before_it_reads(dpbeam_command, is_possible):
    Path("rules.yaml").write_text("rules:\n  - net <= gross\n")
    job = ["--schema", "rules.yaml", "--label", "group", "-o", "out.csv"]
    ended = dpbeam_command("perturb", *JOB, *job)
    assert ended.code == 0
    assert "may break 'net <= gross'" in ended.err.splitlines()[0]


def test_rules_that_contradict_each_other_spend_nothing(dpbeam_command, is_possible):
    Path("rules.yaml").write_text("rules:\n  - net < tax\n  - tax < gross\n  - gross < net\n")
    job = ["--schema", "rules.yaml", "--budget-file", "budget.json", "-o", "out.csv"]
    ended = dpbeam_command("synthesize", *JOB, *job)
    assert ended.code == 2
    assert all(text in ended.err for text in ("net < tax", "tax < gross", "gross < net"))
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "rules.yaml"]
