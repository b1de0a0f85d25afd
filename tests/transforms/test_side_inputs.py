"""Beam's in-process runner orders its stages by chance. No order may empty a side input."""

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.pvalue import AsIter, AsSingleton
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, translations
from apache_beam.testing.util import assert_that, equal_to

import dpbeam
from dpbeam import transforms as t
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.sink import Sink
from dpbeam.transforms.writing import CommitTable
from tests.made_up import people


@pytest.fixture
def worst_order(monkeypatch):
    """Each stage is listed before all those that it depends on."""

    def depth(stage):
        return 1 + max((depth(s) for s in stage.must_follow if s is not stage), default=0)

    monkeypatch.setattr(
        translations, "sort_stages", lambda stages, _: sorted(stages, key=depth, reverse=True)
    )


def test_the_local_runner_fills_a_side_input_that_is_also_read_back(worst_order):
    with beam.Pipeline(t.LocalRunner(2)) as pipeline:
        number = pipeline | beam.Create([7])
        seen = pipeline | beam.Impulse() | beam.Map(lambda _, side: list(side), AsIter(number))
        both = number | "ReadBack" >> beam.Map(lambda n, side: (n, side), AsSingleton(seen))
        assert_that(both, equal_to([(7, [7])]))


@pytest.mark.parametrize("runner", [t.LocalRunner, FnApiRunner])
def test_the_stages_outputs_may_feed_steps_of_ones_own(worst_order, runner, tmp_path):
    settings = {"epsilon": 2, "mechanism": "mst", "seed": 7}
    pq.write_table(people(), tmp_path / "in.parquet")
    with beam.Pipeline(runner()) as pipeline:
        result = pipeline | t.OpenTable(tmp_path / "in.parquet") | t.Synthesize(**settings)
        path = result.data | t.WriteTable(tmp_path / "out.parquet", ledger=result.ledger)
        for name in ("ledger", "model"):
            getattr(result, name) | name >> beam.Map(lambda *_: None, AsSingleton(path))
    expected = dpbeam.synthesize(people(), **settings)
    assert pq.read_table(tmp_path / "out.parquet") == expected.data
    ledger = tmp_path / "out.parquet.privacy.json"
    assert ledger.read_text(encoding="utf-8") == expected.ledger.to_json()


def test_a_ledger_that_never_comes_stops_the_release(tmp_path):
    with (
        pytest.raises(Exception, match="No ledger reached"),
        beam.Pipeline(t.LocalRunner()) as pipeline,
    ):
        ledger = pipeline | "Nothing" >> beam.Create([])
        sink = Sink.open(LocalFiles(), str(tmp_path / "out.csv"), t.WriteOptions())
        pipeline | beam.Create([people()]) | CommitTable(sink, ledger)
    assert not list(tmp_path.glob("out*"))
