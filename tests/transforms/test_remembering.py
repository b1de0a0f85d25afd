import apache_beam as beam
import pyarrow as pa
import pytest

from dpbeam import transforms as t
from dpbeam.formats.text_reader import TextReader
from dpbeam.transforms import local_runner
from dpbeam.transforms.remembering import _compact
from tests.made_up import write_people


def test_a_csv_is_parsed_once_if_there_is_room_and_gives_the_same_rows_if_not(
    tmp_path, monkeypatch
):
    path, reads = write_people(tmp_path / "in.csv"), []
    monkeypatch.setattr(TextReader, "block_bytes", 10_000)
    monkeypatch.setattr(
        TextReader,
        "read",
        lambda self, part, columns, read=TextReader.read: (
            reads.append(part) or read(self, part, columns)
        ),
    )

    def run(room):
        reads.clear()
        monkeypatch.setattr(local_runner, "_MOST_ROOM", room)
        with beam.Pipeline(t.LocalRunner(2)) as pipeline:
            synthesize = t.Synthesize(epsilon=2, mechanism="mst", seed=7, as_text=True)
            (pipeline | t.OpenTable(path) | synthesize).data | t.WriteTable(
                tmp_path / f"{room}.csv"
            )
        return len(reads) / len(set(reads)), (tmp_path / f"{room}.csv").read_bytes()

    passes, outputs = zip(run(1 << 30), run(40_000), run(0), strict=True)
    assert 1 == passes[0] < passes[1] < passes[2]
    assert len(set(outputs)) == 1


@pytest.mark.parametrize("distinct", [0, 127, 128, 129, 32_768, 32_769])
def test_narrow_places_lose_no_cell(distinct):
    cells = pa.array([*map(str, range(distinct)), None], pa.string())
    assert _compact(cells).dictionary_decode() == cells
