import datetime
import json
import pickle
import threading
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, execution

import dpbeam
from dpbeam import transforms as t
from dpbeam.algorithms.synthesis import sampling
from dpbeam.formats import parquet
from dpbeam.privacy.randomness import Key
from tests.made_up import people, visits, write_people


def _save(element, path):
    with _SAVING, open(path, "ab") as file:
        pickle.dump(element, file)


_SAVING = threading.Lock()


@pytest.fixture
def collect(tmp_path):
    """Runs a graph once, and returns the elements of each PCollection that `build` returns."""

    def run(build, runner=None):
        with beam.Pipeline(runner or t.LocalRunner(2)) as pipeline:
            paths = []
            for number, output in enumerate(build(pipeline)):
                paths.append(tmp_path / f"collected{number}")
                paths[-1].write_bytes(b"")
                output | f"Save{number}" >> beam.Map(_save, str(paths[-1]))
        results = []
        for path in paths:
            with path.open("rb") as file:
                results.append([pickle.load(file) for _ in iter(lambda: file.peek(1), b"")])
        return results

    return run


@pytest.fixture
def table_path(tmp_path, monkeypatch):
    """Eight splits in, and several shards out."""
    monkeypatch.setattr(parquet, "_PART_BYTES", 1)
    monkeypatch.setattr(sampling, "_SHARD_ROWS", 900)
    pq.write_table(people(), tmp_path / "in.parquet", row_group_size=500)
    return tmp_path / "in.parquet"


@pytest.mark.parametrize(
    ("mechanism", "workers"), [("aim", 1), ("aim", 3), ("mst", 2), ("swift", 5), ("independent", 2)]
)
def test_a_seeded_job_gives_the_in_memory_calls_rows_on_any_number_of_workers(
    table_path, tmp_path, mechanism, workers
):
    settings = {"epsilon": 2, "mechanism": mechanism, "seed": 7}
    with beam.Pipeline(t.LocalRunner(workers)) as pipeline:
        result = pipeline | t.OpenTable(table_path) | t.Synthesize(**settings)
        result.data | t.WriteTable(tmp_path / "out.parquet", ledger=result.ledger)
    expected = dpbeam.synthesize(people(), **settings)
    assert pq.read_table(tmp_path / "out.parquet") == expected.data
    assert (tmp_path / "out.parquet.privacy.json").read_text(
        encoding="utf-8"
    ) == expected.ledger.to_json()


class Person(NamedTuple):
    age: int
    job: str
    pay: float | None


FORMS = {
    "batches": lambda p, rows: p | beam.Create(rows.to_batches(300)),
    "dicts": lambda p, rows: p | beam.Create(rows.to_pylist()),
    "schema rows": lambda p, rows: (
        p | beam.Create([Person(**row) for row in rows.to_pylist()]).with_output_types(Person)
    ),
    "windowed": lambda p, rows: (
        p | beam.Create(rows.to_batches(300)) | beam.WindowInto(beam.window.FixedWindows(1))
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gives_the_same_rows(collect, form):
    rows, settings = people().select(Person._fields), {"epsilon": 2, "mechanism": "mst", "seed": 7}
    settings["schema"] = {"columns": {"pay": "float"}}  # Beam gives `float | None` no type
    table_schema = None if form == "schema rows" else rows.schema
    [batches] = collect(
        lambda p: [
            (FORMS[form](p, rows) | t.Synthesize(**settings, table_schema=table_schema)).data
        ]
    )
    assert pa.Table.from_batches(batches) == dpbeam.synthesize(rows, **settings).data


def test_a_dict_cell_of_the_wrong_type_is_missing(collect):
    rows = [{"n": cell} for cell in (1, "x", 2**70, [1])] * 300 + [{}] * 300
    synthesize = t.Synthesize(
        epsilon=50, table_schema=pa.schema({"n": pa.int64()}), rows=100, seed=0
    )
    [[batch]] = collect(lambda p: [(p | beam.Create(rows) | synthesize).data])
    assert (batch["n"].null_count, batch["n"].unique().drop_null().to_pylist()) == (80, [1])


def test_windows_that_repeat_a_row_are_refused():
    table = (
        beam.Pipeline(t.LocalRunner())
        | beam.Create([{"a": 1}])
        | beam.WindowInto(beam.window.SlidingWindows(60, 1))
    )
    with pytest.raises(dpbeam.UserError, match="may repeat a row"):
        table | t.Synthesize(epsilon=1, table_schema=["a"])


def test_a_descriptor_from_another_run_adds_its_cost(collect, table_path):
    learnt = dpbeam.synthesize(people(), epsilon=50, mechanism="independent").model.descriptor

    def build(pipeline):
        accountant, table = dpbeam.Accountant(0.5), pipeline | t.OpenTable(table_path)
        descriptor = dpbeam.DatasetDescriptor.from_json(learnt.to_json())
        stages = [table | n >> t.CompressDomain(accountant.allot(n, 0.5), descriptor) for n in "ab"]
        return [[stage.receipt for stage in stages] | t.BuildLedger(accountant)]

    [[ledger]] = collect(build)
    assert (ledger.epsilon, ledger.inherited.epsilon) == (100.5, 100)


def test_building_the_graph_logs_no_warning(table_path, caplog):
    beam.Pipeline(t.LocalRunner()) | t.OpenTable(table_path) | t.Synthesize(epsilon=1)
    assert caplog.messages == []


def test_columns_are_never_taken_from_the_rows():
    with pytest.raises(dpbeam.UserError, match="Pass table_schema"):
        beam.Pipeline(t.LocalRunner()) | beam.Create([{"a": 1}]) | t.Synthesize(epsilon=1)


def test_the_stages_compose_by_hand(collect, table_path):
    def build(pipeline):
        accountant = dpbeam.Accountant(3)
        table = pipeline | t.ReadTable(table_path, exclude=["since"])
        learnt = table | t.LearnDescriptor(accountant.allot("columns", 0.3, delta_share=1))
        codes = table | t.EncodeColumns(learnt.descriptor)
        compressed = codes | t.CompressDomain(accountant.allot("values", 0.2), learnt.descriptor)
        fitted = codes | t.FitModel(
            accountant.allot("pairs", 0.5), compressed.compression, mechanism="mst"
        )
        ledger = [learnt.receipt, compressed.receipt, fitted.receipt] | t.BuildLedger(accountant)
        return codes, learnt.descriptor, fitted.model | t.SampleRows(accountant, rows=2_000), ledger

    codes, [descriptor], rows, [ledger] = collect(build)
    assert (sum(map(len, codes)), codes[0].schema.names) == (4_000, list(descriptor.domain))
    assert (len(rows), sum(map(len, rows)), rows[0].schema.names) == (
        3,
        2_000,
        ["age", "job", "pay", "member"],
    )
    assert list(dict.fromkeys(step.stage for step in ledger.steps)) == [
        "columns",
        "values",
        "pairs",
    ]
    [again] = collect(
        lambda p: [p | beam.Create(people().to_batches()) | t.EncodeColumns(descriptor)]
    )
    assert sum(sum(batch["age"].to_pylist()) for batch in codes) == sum(again[0]["age"].to_pylist())


def test_quantiles_and_categories_alone(collect, tmp_path):
    def build(pipeline):
        accountant = dpbeam.Accountant(3, seed=0)
        table = pipeline | t.OpenTable(write_people(tmp_path / "in.csv"))
        found = table | t.SelectCategories(
            accountant.allot("c", 0.5, delta_share=0.5), ["job", "pay"]
        )
        cut = table | t.ComputeQuantiles(
            accountant.allot("q", 0.5, delta_share=0.5), ["pay", "since"], bins=4
        )
        return (
            found.categories,
            cut.quantiles,
            [found.receipt, cut.receipt] | t.BuildLedger(accountant),
        )

    [categories], [quantiles], [ledger] = collect(build)
    assert categories == {"job": sorted(set(people()["job"].to_pylist())), "pay": []}
    assert quantiles["pay"][1:4] == pytest.approx(
        np.quantile(people()["pay"], [0.25, 0.5, 0.75]), rel=0.1
    )
    assert abs(quantiles["since"][2] - datetime.date(2015, 3, 6)).days < 200
    assert {step.stage for step in ledger.steps} == {"c", "q"}


def test_a_ledger_that_lacks_a_receipt_stops_the_release(tmp_path, table_path):
    with (
        pytest.raises(Exception, match="lacks the receipt of 'b'"),
        beam.Pipeline(t.LocalRunner()) as pipeline,
    ):
        accountant, table = dpbeam.Accountant(1), pipeline | t.ReadTable(table_path)
        first, _ = (
            table | n >> t.LearnDescriptor(accountant.allot(n, 0.5, delta_share=0.5)) for n in "ab"
        )
        names = first.descriptor | beam.Map(lambda own: pa.table({"name": own.names}))
        names | t.WriteTable(
            tmp_path / "out.csv", ledger=[first.receipt] | t.BuildLedger(accountant)
        )
    assert not list(tmp_path.glob("out*"))


def test_bundles_that_run_twice_change_nothing(table_path, tmp_path):
    settings = {"epsilon": 2, "mechanism": "mst", "seed": 7}
    with beam.Pipeline(FnApiRunner(bundle_repeat=1)) as pipeline:
        result = pipeline | t.OpenTable(table_path) | t.Synthesize(**settings)
        result.data | t.WriteTable(f"{tmp_path}/out/", ledger=result.ledger)
    assert pq.read_table(tmp_path / "out") == dpbeam.synthesize(people(), **settings).data


def test_rows_drawn_under_another_key_than_the_ledgers_are_refused(table_path, tmp_path):
    with pytest.raises(Exception, match="own ledger"), beam.Pipeline(t.LocalRunner()) as pipeline:
        table = pipeline | t.OpenTable(table_path)
        first, second = (
            table | n >> t.Synthesize(epsilon=1, mechanism="independent") for n in "ab"
        )
        first.data | t.WriteTable(tmp_path / "out.csv", ledger=second.ledger)
    assert not list(tmp_path.glob("out*"))


def test_the_key_is_drawn_once_when_the_job_runs_and_no_metric_is_kept(table_path, monkeypatch):
    draws, draw = [], Key.draw
    monkeypatch.setattr(Key, "draw", lambda seed: draws.append(seed) or draw(seed))
    pipeline = beam.Pipeline(t.LocalRunner())
    pipeline | t.OpenTable(table_path) | t.Synthesize(epsilon=1, mechanism="independent")
    pipeline.to_runner_api()
    assert draws == []
    metrics = pipeline.run().metrics().query()
    assert draws == [None]
    assert not any(metrics.values())


def test_the_local_runner_opens_no_socket_uses_its_workers_and_holds_no_table(
    tmp_path, monkeypatch
):
    """The column of ids makes even the value counts as large as the table."""
    rows = people(300_000)
    rows = rows.append_column("id", pa.array([f"person {n:030}" for n in range(len(rows))]))
    pq.write_table(rows, tmp_path / "in.parquet", row_group_size=75_000)
    monkeypatch.setattr(parquet, "_PART_BYTES", 1)
    held, sockets, threads, before = [], set(), set(), set(psutil.Process().net_connections("all"))
    for buffer in (execution.ListBuffer, execution.GroupingBuffer, execution.WindowGroupingBuffer):
        monkeypatch.setattr(
            buffer,
            "append",
            lambda self, data, append=buffer.append: held.append(len(data)) or append(self, data),
        )

    def watch(stage, done):
        sockets.update(psutil.Process().net_connections("all"))
        threads.add((stage, threading.get_ident()))

    with beam.Pipeline(t.LocalRunner(2, watch)) as pipeline:
        result = (
            pipeline
            | t.OpenTable(tmp_path / "in.parquet")
            | t.Synthesize(epsilon=1, mechanism="mst")
        )
        result.data | t.WriteTable(tmp_path / "out.csv", ledger=result.ledger)
    assert sockets <= before
    assert sum(stage == "Counting marginals" for stage, _ in threads) == 2
    assert 0 < sum(held) < rows.nbytes / 4
    assert (
        "'id' is unique, so it was taken for an id"
        in json.loads((tmp_path / "out.csv.privacy.json").read_bytes())["warnings"][0]
    )


def test_a_whole_job_bounds_a_bounded_table_afresh(collect):
    table, accountant = visits(600), dpbeam.Accountant(1, person_id="patient")

    def build(pipeline):
        bounded = (
            pipeline
            | beam.Create(table.to_batches())
            | t.BoundContributions(
                accountant.allot("cap", 1),
                person_id="patient",
                max_rows_per_person=2,
                table_schema=table.schema,
            )
        )
        job = t.Synthesize(epsilon=50, mechanism="independent", person_id="patient", seed=0)
        return [(bounded.data | job).ledger]

    [[ledger]] = collect(build)
    assert ledger.parameters["max_rows_per_person"] <= 2
    assert ledger.parameters["noisy_people"] == pytest.approx(600, abs=10)
