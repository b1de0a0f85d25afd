import json

import apache_beam as beam
import pyarrow as pa
import pytest

from dpbeam import transforms
from dpbeam.algorithms.synthesis.sampling import Shard
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.folder_sink import FolderSink
from dpbeam.transforms.sampling import Drawn
from dpbeam.transforms.writing import CommitTables
from tests.shops import shop, write_files

RELATIONS = {
    "tables": {
        "customers": {"key": ["id"]},
        "cards": {"references": [{"columns": ["customer"], "table": "customers"}]},
    }
}


def job(pipeline, folder):
    write_files(folder, shop())
    real = {
        n: pipeline | n >> transforms.OpenTable(f"{folder}/{n}.csv") for n in RELATIONS["tables"]
    }
    settings = {"epsilon": 50, "mechanism": "independent", "find_rules": False}
    return real, real | transforms.SynthesizeTables(relations=RELATIONS, **settings)


def test_a_jobs_tables_get_its_ledger_through_steps_of_ones_own(tmp_path):
    with beam.Pipeline(runner=transforms.LocalRunner()) as pipeline:
        _, synthetic = job(pipeline, tmp_path / "in")
        banks = synthetic.data["cards"] | beam.Map(lambda batch: batch.select(["bank"]))
        tables = {"customers": synthetic.data["customers"], "banks": banks}
        tables | transforms.WriteTables(tmp_path / "out")
        drawn = synthetic.model | transforms.SampleTables(RELATIONS["tables"], rows=5)
        drawn | "More" >> transforms.WriteTables(tmp_path / "more", shards=True)
    assert (tmp_path / "out/banks.csv").read_text().startswith("bank\n")
    assert (tmp_path / "more/customers/part-00000-of-00001.csv").read_text().count("\n") == 6
    for folder in ("out", "more"):
        assert json.loads((tmp_path / folder / "_privacy.json").read_text())["epsilon"] == 50


def test_real_rows_and_inputs_are_guarded(tmp_path):
    real, synthetic = job(beam.Pipeline(runner=transforms.LocalRunner()), tmp_path / "in")
    mixed = synthetic.data | {"cards": real["cards"]}
    with pytest.raises(UserError, match="no ledger covers"):
        mixed | "Mixed" >> transforms.WriteTables(tmp_path / "out", ledger=synthetic.ledger)
    for name in ("TABLES.yaml", "products.csv", "orders.csv", "items.csv"):
        (tmp_path / "in" / name).unlink()
    with pytest.raises(UserError, match="overwrite the input"):
        synthetic.data | transforms.WriteTables(
            tmp_path / "in", transforms.WriteOptions(overwrite=True)
        )
    with pytest.raises(UserError, match="writes a folder"):
        transforms.WriteTables("sqlite:///a.db")


@pytest.mark.parametrize(
    ("second", "words"),
    [([(0, "one")], "lost or doubled"), ([(0, "two"), (1, "two")], "key")],
)
def test_one_bad_table_stops_them_all(tmp_path, second, words):
    shards = {"a": [(0, "one"), (1, "one")], "b": second}
    like, batch = dict.fromkeys(shards, Header(())), pa.record_batch({"n": [1]})
    sink = FolderSink.open(LocalFiles(), f"{tmp_path}/out", transforms.WriteOptions(), like)
    pipeline = beam.Pipeline(runner=transforms.LocalRunner())
    tables = {
        name: pipeline
        | name >> beam.Create(own)
        | f"Draw {name}" >> beam.MapTuple(lambda n, tag: Drawn(Shard(n, 2, 0, 1), tag, batch))
        for name, own in shards.items()
    }
    tables | CommitTables(sink, None)
    with pytest.raises(Exception, match=words):
        pipeline.run()
    assert not (tmp_path / "out").exists()
