"""Saved models, and a budget across runs."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dpbeam import Accountant, UserError
from dpbeam.descriptors.schema import Origin
from dpbeam.pipelines.history import History
from tests.made_up import read_csv

STORED = Path(__file__).parents[1] / "stored"
JOB = ["synthesize", "in.csv", "--mechanism", "independent", "--seed", 1, "--budget-file", "b.json"]


@pytest.fixture
def table(dpbeam_command):
    rows = (f"{n};{'FM'[n % 2]};{n % 50},5;{n % 50 + 1},5\n" for n in range(4_000))
    Path("in.csv").write_text(";sex;low;high\n" + "".join(rows))
    Path("rules.yaml").write_text("rules:\n  - low < high\n")


def test_a_model_is_saved_and_sampled_for_free_in_the_inputs_spelling(dpbeam_command, table):
    saving = ["--save-model", "m.json", "--schema", "rules.yaml", "--target", "sex"]
    assert dpbeam_command(*JOB, "-o", "a.csv", "--epsilon", 5, *saving).code == 0
    ended = dpbeam_command("sample", "m.json", "-o", "b.csv", "--rows", 900, "--where", "Sex=F")
    assert "cost nothing more" in ended.out, ended.err
    drawn = read_csv("b.csv", delimiter=";")
    assert (list(drawn), drawn["sex"]) == (["", "sex", "low", "high"], ["F"] * 900)
    low, high = ([float(t.replace(",", ".")) for t in drawn[name]] for name in ("low", "high"))
    assert all(a < b for a, b in zip(low, high, strict=True))
    assert Path("b.csv.privacy.json").read_text() == Path("a.csv.privacy.json").read_text()
    assert not list(Path().glob(".dpbeam*"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["sample", "m.json", "-o", "x.csv", "--where", "job"], "COL=VALUE"),
        (["sample", "m.json", "-o", "x.csv", "--where", "job=spy"], "no rows"),
        (["sample", "m.json", "-o", "m.json", "--output-format", "csv"], "overwrite the input"),
        (["sample", "in.csv", "-o", "x.csv"], "not a dpbeam model"),
        ([*JOB, "--epsilon", 1, "-o", "x.csv", "--save-model", "x.csv"], "Two outputs"),
        ([*JOB, "--epsilon", 1, "-o", "x.csv", "--save-model", "in.csv"], "overwrite the input"),
        ([*JOB, "--epsilon", 1, "-o", "x.csv", "--marginal", "sex,hi=2"], "no such column"),
        ([*JOB, "--epsilon", 1, "-o", "x.csv", "--save-model", "b.json"], "overwrite the input"),
        ([*JOB[:2], "--epsilon", 1, "-o", "x.csv", "--max-epsilon", 1], "--budget-file"),
    ],
)
def test_mistakes_write_nothing(dpbeam_command, table, arguments, words):
    shutil.copy(STORED / "model_v1.json", "m.json")
    ended = dpbeam_command(*arguments)
    assert (ended.code, words in ended.err) == (2, True), ended.err
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "m.json", "rules.yaml"]


def test_runs_add_up_and_the_cap_refuses_the_one_that_would_pass_it(dpbeam_command, table):
    learn = ["schema", "in.csv", "-o", "s.yaml", "--epsilon", 1, "--seed", 1]
    assert dpbeam_command(*learn, "--budget-file", "b.json", "--max-epsilon", 3).code == 0
    ended = dpbeam_command(*JOB, "-o", "a.csv", "--epsilon", 1.5, "--schema", "s.yaml")
    total = float(re.search(r"over 2 releases: ε = ([\d.]+) of 3, δ = 2.\de-09", ended.out)[1])
    left = re.search(r"may have ε = ([\d.]+), by composition in zCDP", ended.out)[1]
    assert 1.8 < total < 2.1 and 2 < float(left) < 2.5
    before = Path("b.json").read_text()
    ended = dpbeam_command(*JOB, "-o", "c.csv", "--epsilon", 2.5)
    assert (ended.code, f"{left} is left" in ended.err) == (2, True)
    with open("in.csv", "a") as table:
        table.write("a ragged row\n")
    assert "this row has 1 cell" in dpbeam_command(*JOB, "-o", "c.csv", "--epsilon", 0.5).err
    assert Path("b.json").read_text() == before
    assert not Path("c.csv").exists()


def test_runs_at_once_cannot_pass_the_cap_together(tmp_path):
    path, terms = str(tmp_path / "b.json"), Accountant(0.1, pure_share=1).terms

    def booked(_):
        try:
            return bool(History(path=path, max_epsilon=0.7).book(terms, "out.csv"))
        except UserError:
            return False

    with ThreadPoolExecutor(12) as pool:
        assert sum(pool.map(booked, range(24))) == 7
    assert len(json.loads(Path(path).read_text())["releases"]) == 7


def test_a_stored_history_keeps_its_cap_its_unit_and_its_total(tmp_path):
    path = str(shutil.copy(STORED / "history_v1.json", tmp_path))
    with pytest.raises(UserError, match="cannot raise it"):
        History(path=path, max_epsilon=9).book(Accountant(0.1).terms, "x")
    with pytest.raises(UserError, match="do not add up"):
        History(path=path).book(Accountant(0.1, person_id="id").terms, "x")
    history = History(path=path, schema=("digest", Origin(epsilon=0.25, delta=0)))
    for total in (1.35, 1.45):
        totals = history.settle(history.book(Accountant(0.1).terms, "x"), released=True)
        assert totals.total().epsilon == pytest.approx(total)
    Path(path).write_text(Path(path).read_text().replace('"epsilon": 1.0', '"epsilon": -1'))
    with pytest.raises(UserError, match="damaged"):
        history.book(Accountant(0.1).terms, "x")


def test_a_newer_budget_file_or_another_document_is_refused_by_name_and_left_alone(tmp_path):
    newer = json.dumps(json.loads((STORED / "history_v1.json").read_text()) | {"version": 99})
    ledger, path = (STORED / "ledger_v1.json").read_text(), tmp_path / "budget.json"
    for content, message in (
        (newer, "This budget file has format version 99.*Upgrade dpbeam"),
        (ledger, "This is a ledger, not a dpbeam budget file"),
    ):
        path.write_text(content)
        with pytest.raises(UserError, match=message):
            History(path=str(path)).book(Accountant(0.1).terms, "x")
        assert path.read_text() == content


def test_a_stored_series_keeps_its_filter_and_its_cohorts(tmp_path):
    history = History(path=str(shutil.copy(STORED / "history_v2.json", tmp_path)), cohort="2027")
    totals = history.settle(history.book(Accountant(1).terms, "x"), released=True)
    assert (totals.filter.order, totals.cohorts) == (13.699967075800448, ["2026", "2027"])
    assert (totals.total("2026").epsilon, totals.total().epsilon) == pytest.approx((0.6, 1.5), 0.01)
