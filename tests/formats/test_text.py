"""Encodings, accents, formulas and blank rows, in every format."""

import io
import json
import unicodedata

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import dpbeam
from dpbeam import UserError
from dpbeam.descriptors import storage
from dpbeam.descriptors.schema_files import parse_schema
from dpbeam.descriptors.unicode import nfc_texts
from dpbeam.formats import feeds
from dpbeam.formats.files import LocalFiles
from dpbeam.formats.framing import frame_records
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.text_reader import TextReader
from dpbeam.formats.tf_example import example_class
from tests.made_up import open_source, read, read_csv, write

CITIES = {"windows-1251": "Омск", "shift_jis": "大阪", "windows-1252": "Köln"}
SKIP = {"on_bad_row": "skip"}


def nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize("encoding", CITIES)
@pytest.mark.parametrize("above", [1, 300_000])
@pytest.mark.parametrize(
    ("name", "head", "row"),
    [("t.csv", "age,city\n", "1,%s\n"), ("t.jsonl", '{"city":""}\n', '{"city":"%s"}\n')],
)
def test_another_encoding_is_refused_by_line_until_named(
    tmp_path, encoding, above, name, head, row
):
    path = tmp_path / name
    path.write_bytes((head + row % "Oslo" * above + row % CITIES[encoding]).encode(encoding))
    with pytest.raises(UserError, match=f"line {above + 2}: .*--encoding windows-1252$") as error:
        read(path, **SKIP)
    assert error.value.__context__ is None
    assert read(path, encoding=encoding)["city"][-1] == CITIES[encoding]


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"age,city\n1,Oslo\n2,\x81\n", "windows-1252", "line 3: this is not CP1252"),
        ("age\n1\n".encode("utf-16") + b"\x00\xd8\n\x00", None, "line 3: this is not UTF-16"),
        ("age\n1\n".encode("utf-16-be"), None, "--encoding utf-16-le or utf-16-be"),
        ("age\n1\n".encode("utf-16-le"), "utf-16", "--encoding utf-16-le"),
    ],
)
def test_no_byte_is_replaced_in_silence(tmp_path, content, encoding, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "t.csv", encoding=encoding)


def test_a_feed_in_another_encoding(tmp_path):
    content = "Größe,city\n1,Köln\n".encode("cp1252")
    with pytest.raises(UserError, match=r"Standard input, line 1: .*--encoding"):
        feeds.standard_input(io.BytesIO(content), ReadOptions(**SKIP))
    feed = feeds.standard_input(io.BytesIO(content), ReadOptions(encoding="cp1252"))
    assert next(a.batch for a in feed.arrivals(["city"]) if a.batch)["city"].to_pylist() == ["Köln"]
    (tmp_path / "t.csv").write_bytes(b"age,city\n" + b"1,Oslo\n" * 200_000 + b"1,K\xf6ln\n")
    source = feeds.open_source(LocalFiles(), str(tmp_path / "t.csv"), ReadOptions(**SKIP))
    with pytest.raises(UserError, match=r"record 200001: .*--encoding"):
        list(feeds.read_files(source, ["city"]))


def test_an_example_in_another_encoding(tmp_path):
    example, path = example_class()(), tmp_path / "t.tfrecord"
    example.features.feature["city"].bytes_list.value.append("Омск".encode("cp1251"))
    path.write_bytes(frame_records([example.SerializeToString()], True))
    with pytest.raises(UserError, match=r"column 'city': .*--encoding"):
        read(path)
    assert read(path, encoding="cp1251") == {"city": ["Омск"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.csv", "variable,values\nort,Köln|Bonn\n"),
        ("s.yaml", "columns:\n  ort: {type: category, values: [Köln, Bonn]}"),
        ("s.json", '{"columns":\n\t{"ort": {"type": "category", "values": ["Köln", "Bonn"]}}}'),
    ],
)
def test_a_schema_is_utf_8_or_has_a_byte_order_mark(name, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        assert parse_schema(nfd(text).encode(encoding), name).spec("ort").values == ("Köln", "Bonn")
    with pytest.raises(UserError, match=f"{name}: line 2 is not UTF-8 text. Save"):
        parse_schema(text.encode("cp1252"), name)


@pytest.mark.parametrize("extension", ["csv", "jsonl", "xlsx", "parquet", "tfrecord"])
def test_an_accent_has_one_spelling_in_cells_and_names(tmp_path, extension):
    for number, spell in enumerate([nfd, str]):
        cells = {"age": [1, 2], spell("région"): [spell("Zürich"), spell("한국")]}
        write(pa.table(cells), tmp_path / f"{number}.{extension}")
    for batch in open_source(tmp_path / f"*.{extension}").batches(["région"]):
        texts, places = storage.distinct_cells(batch["région"], trim=False)
        assert texts.take(places).to_pylist() == ["Zürich", "한국"]


def test_text_that_is_already_normal_is_not_copied():
    for texts in (pa.array(["Oslo", None]), pa.array(["Köln"]), pa.array(["大阪", "Омск"])):
        assert nfc_texts(texts) is texts


def test_accents_in_a_frame_its_ids_and_where():
    cities = [spell(city) for spell in (str, nfd) for city in ("Zürich", "Genève")] * 100
    ids = [spell(f"é{n}") for n in range(200) for spell in (str, nfd)]
    frame = pd.DataFrame({nfd("région"): cities, "who": ids})
    options = {"epsilon": 1e4, "mechanism": "independent", "seed": 0}
    result = dpbeam.synthesize(frame[[nfd("région")]], **options)
    assert set(result.data[nfd("région")]) == {"Zürich", "Genève"}
    given = result.model.sample(9, where={nfd("région"): nfd("Genève")})
    assert set(given["région"].to_pylist()) == {"Genève"}
    people = dpbeam.synthesize(frame, person_id="who", **options).data
    assert people["who"].nunique() == pytest.approx(200, abs=10)


FORMULAS = ["=1+1", "@cmd", "-2+3", "+x", "+", "--", "-A1", " =1", "\n=1", "\tx", "\uff1d1", "-1-"]
HARMLESS = [
    "-",
    "-5",
    "+5",
    "-.5",
    "-1E-7",
    "-$1,200.50",
    "-1\u202f234,5 €",
    "-4%",
    "-inf",
    "a=b",
    "",
]


@pytest.mark.parametrize("text", FORMULAS + HARMLESS)
def test_formulas_are_escaped_unless_that_is_turned_off(tmp_path, text):
    table = pa.table({"=name": ["-1", text], "age": [-1, 2]})
    expected = "'" * (text in FORMULAS) + text
    assert read_csv(write(table, tmp_path / "a.csv"))["'=name"] == ["-1", expected]
    assert read(tmp_path / "a.csv", unescape_formulas=True)["=name"] == ["-1", text]
    bare = write(table, tmp_path / "b.csv", escape_formulas=False)
    assert read_csv(bare)["=name"] == ["-1", text]


def test_evaluate_sees_through_the_apostrophes(dpbeam_command, tmp_path):
    table = pa.table({"+note": ["=1+1", "'@own", "plain"] * 100, "age": [20, 30, 40] * 100})
    write(table, tmp_path / "real.csv", escape_formulas=False), write(table, tmp_path / "out.csv")
    write(table, tmp_path / "bare.csv", escape_formulas=False)
    escaped, bare = (dpbeam_command("evaluate", "real.csv", n) for n in ("out.csv", "bare.csv"))
    assert escaped.code == 0
    assert escaped.out.replace("out.csv", "bare.csv") == bare.out


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("t.csv", "age,job\n,\n1,cook\n\n2,cook\n , \n", {}),
        ("t.csv", "age,job\n1,cook\nragged\n2,cook\n3,cook,more\n", SKIP),
        ("t.csv", ",\n1,cook\n2,cook\n,\n", {"header_rows": 0, "names": ("age", "job")}),
        ("t.csv", "age\r\n\r\n1\r\n2\r\n\r\n", {}),
        ("t.jsonl", '{"age":null}\n{"age":1}\n{"age":2}\n{"age\n', SKIP),
    ],
)
@pytest.mark.parametrize("block_bytes", [1, 2, 3, 1_000])
def test_where_rows_are_counted_a_blank_one_is_kept(
    tmp_path, monkeypatch, name, text, options, block_bytes
):
    monkeypatch.setattr(TextReader, "block_bytes", block_bytes)
    (tmp_path / name).write_bytes(text.encode())
    source = open_source(tmp_path / name, keep_blank_rows=True, **options)
    reader = source.reader(source.infos[0])
    splits = source.splits(reader, [reader.probe(span) for span in reader.spans_to_probe()])
    ages = [age for split in splits for b in split.batches(["age"]) for age in b[0].to_pylist()]
    assert sorted(age or "" for age in ages) == ["", "", "1", "2"]


def test_a_blank_row_of_a_workbook_is_kept_on_request(tmp_path):
    book = openpyxl.Workbook()
    for row in (["age", "job"], [], [1, "cook"], ["", ""]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx")["age"] == ["1"]
    assert read(tmp_path / "t.xlsx", keep_blank_rows=True)["age"] == ["", "1", ""]


def test_perturb_gives_as_many_rows_if_one_is_blank(dpbeam_command, tmp_path):
    (tmp_path / "in.csv").write_text("age,job\n" + "30,cook\n50,nurse\n" * 200 + ",\n")
    schema = {
        "age": {"type": "integer", "min": 0, "max": 99},
        "job": {"type": "category", "values": ["cook", "nurse"]},
    }
    (tmp_path / "s.json").write_text(json.dumps({"columns": schema}))
    options = ["--label", "job", "--epsilon", 5, "--schema", "s.json"]
    assert dpbeam_command("perturb", "in.csv", "-o", "out.csv", *options).code == 0
    assert len(read_csv(tmp_path / "out.csv")["age"]) == 401
