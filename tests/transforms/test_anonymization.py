import json
import time
from collections import Counter, defaultdict

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner
from apache_beam.testing import test_stream
from apache_beam.transforms.window import TimestampedValue

import dpbeam
from dpbeam.errors import UserError
from dpbeam.transforms import LocalRunner, OpenTable, ReadTable, WriteTable, castle_shards
from dpbeam.transforms.anonymization import Anonymize
from tests.made_up import read_csv, write_people

SCHEMA = {
    "columns": {
        "age": {"type": "integer", "min": 0, "max": 99, "bins": 2},
        "job": {"type": "category", "values": ["clerk"]},
    }
}
COLUMNS = {"quasi_identifiers": ["age"], "sensitive": "job", "person_id": "who", "schema": SCHEMA}
CLASSIC = COLUMNS | {"mode": "classic"}
NAMES = ["row", "who", "at", "age", "job"]


def rows(start, stop, at=0, people=1_000_000):
    return [
        {"row": n, "who": n % people, "at": at, "age": n * 37 % 100, "job": "clerk"}
        for n in range(start, stop)
    ]


def save(item, path, at=beam.DoFn.TimestampParam):
    if isinstance(item, pa.RecordBatch):
        records = [row | {"left": float(at)} for row in item.to_pylist()]
    else:
        records = [vars(item[1]) | {"shard": item[0]} if isinstance(item, tuple) else vars(item)]
    with open(path, "a") as file:
        file.writelines(json.dumps(record, default=str) + "\n" for record in records)


@pytest.fixture
def run(tmp_path):
    def run(source, **settings):
        streaming = isinstance(source, test_stream.TestStream)
        runner = BundleBasedDirectRunner() if streaming else LocalRunner(1)
        with beam.Pipeline(runner, PipelineOptions([], streaming=streaming)) as pipeline:
            result = pipeline | source | Anonymize(**CLASSIC | settings, table_schema=NAMES)
            for name, part in result._asdict().items():
                (tmp_path / name).write_text("")
                if part is not None:
                    part | name >> beam.Map(save, str(tmp_path / name))
        texts = ((tmp_path / name).read_text() for name in result._fields)
        return [list(map(json.loads, text.splitlines())) for text in texts]

    return run


def least_people(data, people):
    groups = defaultdict(set)
    for row in data:
        groups[row["minage"], row["spcage"], row["maxage"]].add(int(row["row"]) % people)
    assert sum(map(len, groups.values())) == len(set().union(*groups.values()))
    return min(map(len, groups.values()))


def test_shards_of_a_bounded_input_each_keep_k_and_the_delay(run):
    source = beam.Create(rows(0, 600, people=90))
    data, (ledger,), measures = run(source, keep=["row"], shards=3, noise=False)
    assert sorted(m["shard"] for m in measures) == [0, 1, 2]
    assert all(m["max_delay"] <= 10 and m["waiting"] == 0 for m in measures)
    assert (
        len({row["row"] for row in data})
        == len(data)
        == 600 - sum(m["suppressed"] for m in measures)
    )
    assert len({int(row["row"]) % 90 for row in data}) >= 90 - 3 * 4  # a shard may end under k
    assert least_people(data, 90) >= 5
    assert ledger["guarantee"] == "k_anonymity"


def test_a_bounded_input_does_not_come_out_in_its_own_order(run):
    data, _, _ = run(beam.Create([pa.Table.from_pylist(rows(0, 1_000))]), keep=["row"])
    assert abs(np.corrcoef([int(row["row"]) for row in data], range(len(data)))[0, 1]) < 0.25


def test_a_stream_takes_late_disordered_and_malformed_records(run, monkeypatch):
    """Each call restores its shard from Beam's state, as after a failure."""
    forgetful = type("Forgetful", (dict,), {"__setitem__": lambda *_: None})()
    monkeypatch.setattr(
        castle_shards._ClusterStream, "setup", lambda s: setattr(s, "_last", forgetful)
    )

    def stamped(start, stop, times):
        texts = (json.dumps(row).encode() for row in rows(start, stop, people=40))
        return [TimestampedValue(text, times[n % len(times)]) for n, text in enumerate(texts)]

    junk = [b"\xff{", b"[1]", b'{"who": 1, "job": {"a": 1}}', b'{"age": 3}']
    source = (
        test_stream.TestStream()
        .add_elements(stamped(0, 40, [30, 10, 20]))
        .advance_watermark_to(100)
        .add_elements(junk)
        .add_elements(stamped(40, 80, [5, 150]))
        .add_elements(stamped(80, 83, [1]))
        .advance_watermark_to_infinity()
    )
    data, _, measures = run(source, keep=["row"], seed=1)
    last = max(measures, key=lambda m: (m["rows"], -m["waiting"]))
    assert (last["rows"], last["malformed"], last["waiting"]) == (87, 4, 0)
    assert len({row["row"] for row in data}) == len(data) == 83 - last["suppressed"] > 40
    assert last["outside_group"] > 0
    assert least_people(data, 40) >= 5 and last["max_delay"] <= 10


def test_a_quiet_stream_drains_by_the_timer(run):
    source = (
        test_stream.TestStream()
        .add_elements(rows(0, 8))
        .advance_processing_time(int(time.time()) + 600)
        .advance_watermark_to(50)
        .add_elements(rows(8, 9))
        .advance_watermark_to_infinity()
    )
    data, _, _ = run(source, keep=["row"], max_delay=1_000, max_wait=300, noise=False)
    # Had they waited for the end, the ninth row would have left among them.
    assert {int(row["row"]) for row in data if row["left"] < 1e11} >= set(range(8))
    assert len({row["left"] for row in data if int(row["row"]) < 8}) == 1


@pytest.mark.parametrize("time_column", ["at", None])
def test_safe_windows_close_once_and_drop_what_is_late(run, time_column):
    def stamped(start, stop, at):
        return [TimestampedValue(row, 0 if time_column else at) for row in rows(start, stop, at)]

    on_time = [stamped(0, 400, 70), stamped(0, 200, 10), stamped(0, 400, 20)]
    tolerated, late = stamped(400, 600, 59), stamped(600, 1_200, 30)
    source = test_stream.TestStream()
    for elements in on_time:
        source.add_elements(elements)
    source.advance_watermark_to(65).add_elements(tolerated).advance_watermark_to(75)
    source.add_elements(late).advance_watermark_to_infinity()
    safe = {"mode": "safe", "epsilon": 1, "window": 60, "seed": 3}
    data, (ledger,), measures = run(source, **safe, time_column=time_column, lateness=10, shards=2)

    counted = pa.Table.from_pylist([e.value for part in (*on_time, tolerated) for e in part])
    as_text = counted.cast(pa.schema(dict.fromkeys(NAMES, pa.string())))
    expected = dpbeam.anonymize(as_text, **COLUMNS, **safe, time_column="at").data.to_pylist()
    cells = Counter((str(row["windowStart"]), int(row["minage"])) for row in expected)
    assert Counter((row["windowStart"], row["minage"]) for row in data) == cells
    assert len(cells) == 4 and not measures
    assert ledger["guarantee"] == "differential_privacy"


@pytest.mark.parametrize("k", [5, 500])
def test_from_a_file_to_a_file(tmp_path, k):
    output = tmp_path / "out.csv"
    with beam.Pipeline(LocalRunner(1)) as pipeline:
        result = (
            pipeline
            | OpenTable(write_people(tmp_path / "in.csv", 300))
            | Anonymize(
                mode="classic",
                quasi_identifiers=["age", "since"],
                sensitive="job",
                k=k,
                max_delay=500,
            )
        )
        result.data | WriteTable(output, ledger=result.ledger)
    columns = read_csv(output)
    assert list(columns)[3:] == ["minsince", "spcsince", "maxsince", "job"]
    assert len(columns["job"]) == (300 if k == 5 else 0)
    assert ("Nothing was published" in (tmp_path / "out.csv.privacy.json").read_text()) == (k > 5)


def test_a_file_of_people_with_several_rows_needs_their_id(tmp_path):
    (tmp_path / "in.csv").write_text("name,age,job\n" + "Ann,30,clerk\n" * 9)
    table = beam.Pipeline(LocalRunner(1)) | ReadTable(tmp_path / "in.csv", exclude=["name"])
    with pytest.raises(UserError, match="'name' may identify people, and its values repeat"):
        table | Anonymize(mode="classic", quasi_identifiers=["age"], sensitive="job")


def test_what_cannot_be_protected_is_refused_while_the_graph_is_built():
    stream = beam.Pipeline(BundleBasedDirectRunner()) | test_stream.TestStream().add_elements([1])
    sliding = stream | beam.WindowInto(beam.window.SlidingWindows(10, 5))
    for label, (table, settings, message) in enumerate(
        [
            (stream, {"mode": None}, "Choose a mode"),
            (sliding, {}, "may repeat a row"),
            (stream, {"mode": "safe", "epsilon": 1}, "needs a window"),
            (stream, {"schema": None}, "type of 'age' is not known"),
        ]
    ):
        with pytest.raises(UserError, match=message):
            table | str(label) >> Anonymize(**CLASSIC | settings, table_schema=NAMES)
