"""Rows go out only under their own ledger."""

import dataclasses
import itertools
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.pvalue import AsList, AsSingleton

import dpbeam
from dpbeam import UserError
from dpbeam import transforms as t
from dpbeam.transforms import writing
from tests.made_up import people

ROLES = {"quasi_identifiers": ["age"], "sensitive": "job"}
SCHEMA = {
    "columns": {
        "age": {"type": "integer", "min": 18, "max": 90},
        "job": {"type": "category", "values": ["clerk", "nurse"]},
    }
}
CONFIG = {"combo_dict": {"jm": ["job", "member"]}}
JOBS = {
    "synthesize": lambda: t.Synthesize(epsilon=5, mechanism="independent", seed=1),
    "histograms": lambda: t.CombineHistograms(CONFIG, epsilon=5, seed=1),
    "cluster": lambda: t.Cluster(k=2, epsilon=5, columns=["age"], schema=SCHEMA, seed=1),
    "perturb": lambda: t.Perturb(label="member", epsilon=5, columns=["age", "member"], seed=1),
    "classic": lambda: t.Anonymize(**ROLES, mode="classic", k=5, seed=1),
    "safe": lambda: t.Anonymize(**ROLES, mode="safe", epsilon=1, schema=SCHEMA, seed=1),
}
"""With one seed, two jobs have one key, and only the graph can tell them apart."""
NUMBERS = itertools.count()


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(people(1_000), "in.parquet")
    return beam.Pipeline(t.LocalRunner(1)) | t.ReadTable("in.parquet")


def then(pcollection, transform):
    return pcollection | f"Step{next(NUMBERS)}" >> transform


def same(pcollection, *sides):
    return then(pcollection, beam.Map(lambda element, *_: element, *sides))


def write(rows, ledger, name=None):
    then(rows, t.WriteTable(name or f"{next(NUMBERS)}.parquet", ledger=ledger))


def ledger_of(name):
    return dpbeam.Ledger.from_json(Path(f"{name}.privacy.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("job", JOBS)
def test_each_jobs_rows_are_refused_under_any_ledger_but_their_own(table, job):
    one, other = (then(table, JOBS[job]()) for _ in range(2))
    for rows, ledger, message in [
        (one.data, other.ledger, "own ledger"),
        (same(one.data), other.ledger, "own ledger"),
        (one.data, same(one.ledger), "own ledger"),
        (then((one.data, other.data), beam.Flatten()), one.ledger, "several releases"),
        (same(one.data, AsList(other.data)), one.ledger, "several releases"),
        (table, one.ledger, "no ledger covers"),
        (then((one.data, table), beam.Flatten()), one.ledger, "no ledger covers"),
        (same(one.data, AsList(table)), one.ledger, "no ledger covers"),
        (same(one.ledger, AsList(same(table))), one.ledger, "no ledger covers"),
    ]:
        with pytest.raises(UserError, match=message):
            write(rows, ledger)
    write(same(one.data, AsSingleton(one.ledger)), one.ledger)


def test_exact_measures_are_not_covered_by_their_jobs_ledger(table):
    result = table | JOBS["classic"]()
    with pytest.raises(UserError, match="no ledger covers"):
        write(same(result.measures), result.ledger)


def test_steps_of_ones_own_keep_the_ledger(table):
    result = table | JOBS["synthesize"]()
    whole = then(result.data, beam.combiners.ToList()) | beam.Map(pa.Table.from_batches)
    write(result.data, result.ledger, "plain.parquet")
    write(whole | beam.Reshuffle(), result.ledger, "whole.parquet")
    write(same(result.data), None, "unasked.parquet")
    write(result.model | t.SampleRows(rows=7), result.ledger, "more.parquet")
    write(table, None, "real.parquet")
    table.pipeline.run()
    assert pq.read_table("whole.parquet") == pq.read_table("plain.parquet")
    assert len(pq.read_table("more.parquet")) == 7
    assert {ledger_of(f"{n}.parquet").epsilon for n in ("whole", "unasked", "more")} == {5}
    assert not Path("real.parquet.privacy.json").exists()


def test_a_second_key_is_found_behind_a_step_of_ones_own(table, monkeypatch):
    monkeypatch.setattr(writing, "_shard_of", lambda drawn: [(drawn.shard, "another key")])
    result = table | JOBS["synthesize"]()
    write(same(result.data), result.ledger, "out.csv")
    with pytest.raises(Exception, match="second key"):
        table.pipeline.run()
    assert not list(Path().glob("out*"))


def test_a_stages_result_needs_the_ledger_that_has_its_receipt(table):
    def stage():
        accountant = dpbeam.Accountant(1, seed=1)
        found = then(table, t.SelectCategories(accountant.allot("x", 1, delta_share=1), ["job"]))
        ledger = then([found.receipt], t.BuildLedger(accountant))
        return then(found.categories, beam.Map(pa.table)), ledger

    (rows, ledger), (_, other) = stage(), stage()
    for wrong in (other, same(ledger)):
        with pytest.raises(UserError, match="own ledger"):
            write(rows, wrong)
    write(rows, ledger, "jobs.csv")
    table.pipeline.run()
    assert ledger_of("jobs.csv").epsilon == 1


@pytest.mark.parametrize("claimed", [5, 1])
def test_rows_from_a_saved_model_need_that_models_ledger(table, claimed):
    dpbeam.synthesize(people(1_000), epsilon=5, mechanism="independent").model.save("model.json")
    models = table.pipeline | beam.Create(["model.json"]) | beam.Map(dpbeam.Model.load)
    ledger = then(models, beam.Map(lambda m: dataclasses.replace(m.ledger, epsilon=claimed)))
    write(same(models | t.SampleRows(rows=5)), ledger, "out.csv")
    if claimed == 5:
        table.pipeline.run()
        assert ledger_of("out.csv") == dpbeam.Model.load("model.json").ledger
    else:
        with pytest.raises(Exception, match="own ledger"):
            table.pipeline.run()
        assert not list(Path().glob("out*"))


def test_a_pipeline_writes_over_no_input_and_no_other_output(table):
    with pytest.raises(UserError, match="would overwrite the input"):
        then(table, t.WriteTable("in.parquet", t.WriteOptions(overwrite=True)))
    with pytest.raises(UserError, match="overwrite=True"):
        t.WriteTable("in.parquet")
    table = beam.Pipeline(t.LocalRunner()) | t.ReadTable("*.parquet")
    write(table, None, "out.csv")
    for name, message in [("out.parquet", "next run would read it"), ("out.csv", "Two outputs")]:
        with pytest.raises(UserError, match=message):
            write(table, None, name)
