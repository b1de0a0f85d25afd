import csv
import gzip
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam import UserError
from dpbeam.formats import csv_reading, limits
from dpbeam.formats.text_reader import TextReader
from tests.made_up import open_source, read

CLEAN = "name,age,city\nZoë,31,Köln\nBo,45,Oslo\nCy,27,Rome\nDi,52,Oslo\n"
TABLE = {
    "name": ["Zoë", "Bo", "Cy", "Di"],
    "age": ["31", "45", "27", "52"],
    "city": ["Köln", "Oslo", "Rome", "Oslo"],
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def lines(template):
    return "".join(template.format(*line.split(",")) for line in CLEAN.splitlines())


def stripped(columns):
    return {name: [cell.strip() for cell in cells] for name, cells in columns.items()}


TWINS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "CR LF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "gzipped UTF-16": gzip.compress(CLEAN.encode("utf-16")),
    "title": "Staff list\nExported 2024-01-05\n\n" + CLEAN,
    "title and header that are not alike in their line ends": "Staff list\r" + CLEAN,
    "padded title": "Staff list,,\n,,\n" + CLEAN,
    "title with a comma over semicolons": "Staff, by age\n" + CLEAN.replace(",", ";"),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("Oslo\n", 'Oslo\n\n,,\n  \n"","",""\n,\n'),
    "trailing empty columns": lines("{},{},{},,\n"),
    "trailing separator on rows only": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing separator on the header only": CLEAN.replace("\n", ",\n", 1),
    "all quoted": lines('"{}","{}","{}"\n'),
    "spaces": lines(" {} , {} , {} \n"),
    "spaces round quotes": lines('"{}", "{}" , "{}"\n'),
    "a row of dashes": CLEAN.replace("\n", "\n,-,--\n", 1),
    "a row of totals": CLEAN + "Total,155,\n",
    "DOS end of file": CLEAN + "\x1a",
}


@pytest.mark.parametrize("twin", TWINS)
def test_a_file_reads_as_its_clean_twin(saved, twin):
    assert stripped(read(saved(TWINS[twin]))) == TABLE


def test_decimal_commas_do_not_pass_for_separators(saved):
    assert read(saved("a;b\n1,5;2,25\n3,5;4,75\n")) == {"a": ["1,5", "3,5"], "b": ["2,25", "4,75"]}


def test_blank_and_repeated_names(saved):
    assert list(read(saved(",x,x,x_2\n0,1,2,3\n"))) == ["column_1", "x", "x_3", "x_2"]


@pytest.mark.parametrize(
    ("text", "message", "options", "names"),
    [
        (
            "Al,31\nBo,45\n",
            "line 1: this looks like data",
            {"header_rows": 0},
            ["column_1", "column_2"],
        ),
        (
            "F,Oslo\nM,Rome\nF,Rome\n",
            "looks like data",
            {"header_rows": 0, "names": ("s", "c")},
            ["s", "c"],
        ),
        (
            "Al,flu,old\nBo,flu,45\nCy,flu,3\n",
            "looks like data",
            {"header_rows": 0, "names": ("n", "d", "a")},
            ["n", "d", "a"],
        ),
        ("Al,NA\nBo,45\nCy,3\n", "looks like data", {"header_rows": 0}, ["column_1", "column_2"]),
        (
            "town,2019,2020\nX,1,2\n",
            "--header-rows 1",
            {"header_rows": 1},
            ["town", "2019", "2020"],
        ),
        (
            "name\nSmith, Al\nJones, Bo\n",
            "--skip-rows 1 or --skip-rows 0",
            {"separator": "tab"},
            ["name"],
        ),
        ("List\nsex,hue\nF,Red\nM,red\n", "--skip-rows 1", {"skip_rows": 1}, ["sex", "hue"]),
        (
            "id,size,\n,cm,kg\na,1,2\nb,3,4\nc,5,6\n",
            "--header-rows 2",
            {"header_rows": 2},
            ["id", "size cm", "size kg"],
        ),
        (
            "a,b,\n1,2,\n3,4,x\n",
            "line 3: column 3 holds a value",
            {"names": ("a", "b", "c")},
            ["a", "b", "c"],
        ),
    ],
)
def test_a_doubtful_header_is_refused_with_the_option_that_settles_it(
    saved, text, message, options, names
):
    with pytest.raises(UserError, match=message):
        read(saved(text))
    assert list(read(saved(text), **options)) == names


@pytest.mark.parametrize("row", ["secret,1", "secret,1,x,y"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_ragged_row_is_named_by_line_and_never_quoted(saved, row, end):
    path = saved((CLEAN + '"two\nlines",1,x\n' + row + "\nEd,9,Bern\n").replace("\n", end))
    with pytest.raises(
        UserError, match=r"t.csv, line 8: this row has \d cells.*--on-bad-row skip"
    ) as error:
        read(path)
    assert "secret" not in str(error.value)
    assert error.value.__context__ is None
    assert read(path, on_bad_row="skip")["age"] == [*TABLE["age"], "1", "9"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "0 bytes"),
        ("\n\n", "no header line"),
        (CLEAN + 'Ed,9,"Be', "line 6: a quote is opened and not closed"),
        (CLEAN + 'Ed,9,"Bern\nFi,3,"Pisa"\n', "line 6: a quote is opened"),
        ('a,"b\n1,2\n3,4\n', "quote in the header"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated or damaged"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-9], "truncated or damaged"),
        (b"PAR1" + bytes(50), "is Parquet, not text"),
        (bytes(range(256)), "not a text file"),
    ],
)
def test_broken_files(saved, content, message):
    with pytest.raises(UserError, match=message):
        read(saved(content))


def test_stray_quotes_are_plain_characters(saved):
    assert read(saved('size,note\n5" disk,"a\n""b"""\n7" x 2",c\n')) == {
        "size": ['5" disk', '7" x 2"'],
        "note": ['a\n"b"', "c"],
    }


@pytest.mark.parametrize("between", ["", "2,nail\n\n3,nail\n", "2,nail\n" * 500])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_one_rows_stray_quote_cannot_swallow_others(saved, between, end):
    path = saved(f'id,item\n0,2" tack\n1,"big nail\n{between}7,pipe 5"\n'.replace("\n", end))
    with pytest.raises(UserError, match=r"line 3: a quoted cell runs over.*--quotes none"):
        read(path)
    assert len(read(path, quotes="none")["id"]) == 3 + between.count(",")
    assert read(path, quotes="standard")["id"] == ["0", "1"]
    path = saved(f'id,item\n1,"big nail\n{between}7,pipe 5"\n'.replace("\n", end))
    with pytest.raises(UserError, match="line 2: a quoted cell runs over"):
        read(path)


def test_without_a_header_one_row_cannot_set_the_width(saved):
    with pytest.raises(UserError, match="--names"):
        read(saved("1,2\n" + "1,2,3\n" * 9), header_rows=0, on_bad_row="skip")


def test_one_column_keeps_its_quoted_blanks(saved):
    assert read(saved('x\n1\n""\n\n2\n')) == {"x": ["1", "", "2"]}


def test_a_row_is_empty_by_all_its_cells_not_the_chosen_ones(saved):
    batches = open_source(saved("a,b\n,1\n,\n2,\n")).batches(["a"])
    assert next(batches).to_pydict() == {"a": ["", "2"]}


def test_only_a_row_that_can_be_nothing_else_is_taken_for_totals(saved):
    path = saved("type,age,side\nPartial,70,\nTotal,64,left\nTotal,61,2\nTotal,,\nTOTAL:,195,\n")
    assert next(open_source(path).batches(["age"]))["age"].to_pylist() == ["70", "64", "61", ""]


def test_a_nul_in_a_row_does_not_make_the_file_binary(saved):
    assert read(saved("age,job\n1,cook\0\n")) == {"age": ["1"], "job": ["cook\0"]}


def test_files_of_a_glob_may_differ_in_order_and_dialect_but_not_in_columns(saved, tmp_path):
    saved("a,b\n1,2\n", "1.csv"), saved("b;a\n4;3\n", "2.csv"), saved("", "_SUCCESS")
    assert read(tmp_path / "*.csv") == read(tmp_path) == {"a": ["1", "3"], "b": ["2", "4"]}
    saved("a,c\n5,6\n", "3.csv")
    with pytest.raises(UserError, match="lacks the column 'b'"):
        read(tmp_path)
    saved("read me", "notes.md")
    with pytest.raises(UserError, match=r"notes\.md, which is not a table"):
        read(tmp_path)


def test_a_file_that_changes_between_passes_is_refused(saved):
    source = open_source(saved(CLEAN))
    assert len(next(source.batches(["age"]))) == 4
    saved(CLEAN + "Ed,9,Bern\n")
    with pytest.raises(UserError, match="changed while the job was reading"):
        list(source.batches(["age"]))


def test_limits(saved, monkeypatch):
    with pytest.raises(UserError, match="limit is 20,000"):
        read(saved(",".join(f"c{n}" for n in range(20_001))))
    with pytest.raises(UserError, match="limit is 1,000"):
        read(saved(",".join(f"c{n}" for n in range(1_001))))
    for start in ("", CLEAN, CLEAN + '"'):
        with pytest.raises(UserError, match=r"line [16]: the record is over 16 MB"):
            read(saved(start + "x" * (25 << 20)))
    assert len(read(saved(CLEAN + "x" * 2_000_000 + ",1,y\n"))["name"][-1]) == 2_000_000
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 2 << 20)
    with pytest.raises(UserError, match="expands to over 200 times"):
        read(saved(gzip.compress(b"a,b\n" + b"1,2\n" * 3_000_000)))


def test_csv_spectrum(public_data, saved):
    folder = public_data("formats/csv-spectrum")
    paths = sorted((folder / "csvs").glob("*.csv"))
    assert len(paths) >= 11
    for path in paths:
        expected = json.loads((folder / "json" / f"{path.stem}.json").read_text(encoding="utf-8"))
        content = path.read_bytes()
        if path.stem.endswith("_crlf"):  # a checkout may have turned their line ends into LF
            content = content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        assert pa.table(read(saved(content))).to_pylist() == expected, path.name


def read_in_splits(path, block_bytes, monkeypatch, **options):
    monkeypatch.setattr(TextReader, "block_bytes", block_bytes)
    source = open_source(path, **options)
    reader = source.reader(source.infos[0])
    splits = source.splits(reader, [reader.probe(span) for span in reader.spans_to_probe()])
    batches = [batch for split in splits for batch in split.batches(source.header.names)]
    return [list(row.values()) for batch in batches for row in batch.to_pylist()], len(splits)


CELLS = st.lists(
    st.sampled_from([*'a1,;|\t"', "\n", "\r\n", "\r", "é", "€", '""', "x y"]), max_size=5
).map("".join)
ROWS = st.lists(st.tuples(CELLS.map("k{}".format), CELLS, CELLS).map(list), max_size=12)


@given(
    ROWS,
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([bytes, bytes, gzip.compress]),
    st.integers(1, 40),
)
def test_any_dialect_cut_anywhere_reads_back(
    saved, monkeypatch, rows, separator, end, quoting, encoding, pack, block_bytes
):
    text = ""
    for row in [["a", "b", "c"], *rows]:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + end
    path = saved(pack(text.encode(encoding)))
    options = {
        "header_rows": 1,
        "quotes": "standard",
        "encoding": {"cp1252": "cp1252"}.get(encoding),
    }
    assert read_in_splits(path, block_bytes, monkeypatch, **options)[0] == rows


@given(
    st.lists(
        st.sampled_from(['1,5" x', '2,"a\nb"', '3, "c,\n"', "4,d", '5,e""', '6,"""\n"']),
        max_size=10,
    ),
    st.integers(1, 20),
)
def test_stray_quotes_never_mislead_a_split(saved, monkeypatch, records, block_bytes):
    text = "\n".join(["n,t", *records])
    expected = list(csv.reader(io.StringIO(text), skipinitialspace=True))[1:]
    assert read_in_splits(saved(text), block_bytes, monkeypatch, quotes="standard")[0] == expected


def test_a_file_full_of_quoted_line_breaks_is_still_split_and_its_lines_counted(saved, monkeypatch):
    text = "n,t\r\n" + "".join(f'{n},"x\r\n8,fake\r\ny"\r\n' for n in range(200))
    rows, splits = read_in_splits(saved(text), 50, monkeypatch)
    assert [row[0] for row in rows] == [str(n) for n in range(200)]
    assert splits > 30
    for block_bytes in range(40, 52):
        with pytest.raises(UserError, match="line 602:"):
            read_in_splits(saved(text + "ragged\r\n"), block_bytes, monkeypatch)


@given(
    st.lists(st.sampled_from(["1,a", "2,é", ",", "", "3,b,", "4", "5,c,d", "\ufeff6," + "x" * 30])),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(4, 50),
)
def test_parsing_in_small_pieces_changes_no_row(saved, monkeypatch, records, end, piece):
    path = saved(end.join(["n,t", *["0,z"] * 5, *records]))

    def rows(piece):
        monkeypatch.setattr(csv_reading, "_CACHED_BYTES", piece)
        return read_in_splits(path, 1 << 20, monkeypatch, header_rows=1, on_bad_row="skip")

    assert rows(piece) == rows(1 << 20)
