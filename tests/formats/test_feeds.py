import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.errors import UserError
from dpbeam.formats import feeds, limits, watching
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.options import ReadOptions

SKIP = {"on_bad_row": "skip"}


class Trickle(io.BytesIO):
    def __init__(self, content, step):
        super().__init__(content)
        self.step = step

    def read(self, size):
        return super().read(min(size, self.step))


def gathered(arrivals):
    arrivals = list(arrivals)
    batches = (arrival.batch for arrival in arrivals if arrival.batch is not None)
    rows = [tuple(row.values()) for batch in batches for row in batch.to_pylist()]
    return rows, sum(arrival.malformed for arrival in arrivals)


def piped(content, step=1 << 20, **options):
    feed = feeds.standard_input(Trickle(content, step), ReadOptions(**SKIP | options))
    return gathered(feed.arrivals(["a", "b"]))


def stored(path, content, **options):
    path.write_bytes(content)
    source = feeds.open_source(LocalFiles(), str(path), ReadOptions(**SKIP | options))
    return gathered(feeds.read_files(source, ["a", "b"]))


GOOD = {b"1,x": ("1", "x"), b'2,"y, ""z"""': ("2", 'y, "z"'), b'3,5" \xc3\xa9': ("3", '5" é')}
BAD = [b"1", b"1,2,3", b'4,"open', b'"', b"\x00\xff", b"5,\xe9"]


@given(
    st.lists(st.sampled_from([*GOOD, *BAD, b""]), max_size=12),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sampled_from([1, 7, 1_000]),
)
def test_a_bad_line_costs_only_itself(lines, end, step):
    rows, malformed = piped(end.join([b"\xef\xbb\xbfa,b", *lines]), step)
    assert rows == [GOOD[line] for line in lines if line in GOOD]
    assert malformed == sum(line in BAD for line in lines)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"b;a\nx;1\n", {}),
        (b"sep=|\na|b\n1|x", {}),
        ("a\tb\n1\tx\n".encode("utf-16"), {}),
        (b"Trips, 2024\n\na,b\n1,x\n", {"skip_rows": 1}),
        (b"1,x\n", {"header_rows": 0, "names": ("a", "b")}),
        (b'{"a": 1, "c": [], "b": "x"}\n', {}),
    ],
)
def test_standard_input_in_other_spellings(content, options):
    assert piped(content, **options) == ([("1", "x")], 0)


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "ended before a header"), (b"\x1f\x8b\x08\n", "Decompress")]
)
def test_standard_input_that_is_no_table(content, message):
    with pytest.raises(UserError, match=message):
        piped(content)


def test_json_records_may_lack_keys_add_keys_or_be_broken(tmp_path):
    content = b'{"a":1,"b":"x"}\n{"a":2}\nnull\n{"a":{"n":1}}\n{"b":"y","new":3}\n{"a":'
    expected = [("1", "x"), ("2", None), (None, "y")], 3
    assert piped(content) == stored(tmp_path / "t.jsonl", content) == expected


def test_a_file_keeps_quoted_line_breaks_and_loses_an_unclosed_quote(tmp_path):
    content = b'a,b\n1,"two\nlines"\n2\n3,x\n4,"open\n5,y\n'
    assert stored(tmp_path / "t.csv", content) == ([("1", "two\nlines"), ("3", "x"), ("5", "y")], 2)


def test_two_stray_quotes_do_not_swallow_the_rows_between(tmp_path):
    rows, _ = stored(tmp_path / "t.csv", b'a,b\n1,"p\n2,x\n3,y\n4,q"\n')
    assert {("2", "x"), ("3", "y")} <= set(rows)


def test_an_endless_line_is_dropped_and_not_held(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 100)
    assert piped(b"a,b\n1," + b"x" * 1_000 + b"\n2,y\n", step=5) == ([("2", "y")], 1)


def test_on_bad_row_error_stops_and_quotes_no_cell():
    with pytest.raises(UserError, match="Standard input, record 2: this row has 1 cells") as error:
        piped(b"a,b\n1,x\nsecret\n", on_bad_row="error")
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("keys", [("a", "b"), ()])
def test_a_watched_folder_reads_each_finished_table_once(tmp_path, monkeypatch, keys):
    monkeypatch.setattr(watching, "_POLL_SECONDS", 0)
    monkeypatch.setattr(watching, "TICK_SECONDS", 0)
    (tmp_path / "1.csv").write_text("a,b\n1,x\n")
    warnings = []
    folder = watching.WatchedFolder(
        LocalFiles(), str(tmp_path), ReadOptions(**SKIP), warnings.append, keys
    )
    arrivals = folder.arrivals(["a", "b"])

    def soon():
        return gathered(next(arrivals) for _ in range(30))[0]

    assert soon() == [("1", "x")]
    files = {"2.csv": "b,a\ny,2\n", ".3.csv": "a,b\n3,z\n", "4.csv": "c\n4\n", "5.parquet": "no"}
    for name, text in {**files, "1.csv": "a,b\n1,x\n9,w\n", "notes.md": "hello"}.items():
        (tmp_path / name).write_text(text)
    assert soon() == [("2", "y")]
    (tmp_path / ".3.csv").rename(tmp_path / "3.csv")
    assert soon() == [("3", "z")]
    assert len(warnings) == 3
    for warning, name in zip(warnings, ("1.csv changed", "4.csv lacks", "5.parquet"), strict=True):
        assert name in warning


def test_by_line_no_record_can_have_its_file_passed_over(tmp_path, monkeypatch):
    """A row that is too wide has a stored file refused."""
    monkeypatch.setattr(watching, "_POLL_SECONDS", 0)
    (tmp_path / "1.csv.gz").write_bytes(gzip.compress(b"a,b\n1,x\n2,b\n" + b"," * 30_000 + b"z"))
    with pytest.raises(UserError):
        feeds.open_source(LocalFiles(), str(tmp_path), ReadOptions(**SKIP))
    folder = watching.WatchedFolder(
        LocalFiles(), str(tmp_path), ReadOptions(**SKIP), pytest.fail, ("a", "b")
    )
    arrivals = folder.arrivals(["a", "b"])
    assert gathered(next(arrivals) for _ in range(5)) == ([("1", "x"), ("2", "b")], 1)
