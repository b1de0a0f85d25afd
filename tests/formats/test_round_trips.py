import datetime
import json
import struct

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf import descriptor_pb2, text_format, timestamp_pb2
from hypothesis import given
from hypothesis import strategies as st

import dpbeam
from dpbeam import UserError
from dpbeam.descriptors.identifiers import may_identify
from dpbeam.formats.framing import frame_records
from dpbeam.formats.tf_example import example_class
from tests.made_up import open_source, read, write

TABLE = pa.table({"n": [1, None, -3], "x": [0.5, 2.25, None], "s": ['a,"b"\n', "é\\", None]})
TEXTS = {"n": ["1", "", "-3"], "x": ["0.5", "2.25", ""], "s": ['a,"b"\n', "é\\", ""]}


@pytest.mark.parametrize(
    "extension",
    ["csv", "csv.gz", "tsv.zst", "parquet", "jsonl", "jsonl.gz", "xlsx", "tfrecord", "tfrecord.gz"],
)
@pytest.mark.parametrize("folder", [False, True])
def test_each_format_reads_back_what_it_wrote(tmp_path, extension, folder):
    path = f"{tmp_path}/out/" if folder else tmp_path / f"t.{extension}"
    write(pa.concat_tables([TABLE.slice(0, 2), TABLE.slice(2)]), path, format=extension)
    assert {
        n: ["" if c is None else str(c) for c in cells] for n, cells in read(path).items()
    } == TEXTS


@pytest.mark.parametrize("extension", ["parquet", "xlsx", "tfrecord", "jsonl", "csv.gz"])
def test_a_truncated_file_is_an_error(tmp_path, extension):
    path = write(TABLE, tmp_path / f"t.{extension}")
    path.write_bytes(path.read_bytes()[:-7])
    with pytest.raises(UserError, match="truncated") as error:
        read(path)
    assert error.value.__context__ is None


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([None, "utf-16", "utf-8-sig"]),
)
def test_any_text_survives_csv_even_alone(tmp_path, cells, separator, encoding):
    path = write(
        pa.table({"only": cells}),
        tmp_path / "t.csv",
        separator=separator,
        encoding=encoding,
        escape_formulas=False,
    )
    assert read(path, header_rows=1, skip_rows=0, separator=separator, quotes="standard") == {
        "only": cells
    }


def test_a_csv_follows_its_inputs_separator_and_header(tmp_path):
    (tmp_path / "in.csv").write_text(";x;x\n0;1,5;2\n")
    like = open_source(tmp_path / "in.csv")
    table = pa.table(read(tmp_path / "in.csv"))
    assert write(table, tmp_path / "a.csv", like).read_text() == ";x;x\n0;1,5;2\n"
    assert (
        write(table, tmp_path / "b.csv", like, separator="comma").read_text() == ',x,x\n0,"1,5",2\n'
    )
    assert write(table, tmp_path / "c.tsv", like).read_text() == "\tx\tx\n0\t1,5\t2\n"


RISKY = pa.table({"=name": ["=1+1", "@cmd", "-2+3", "+x", "#N/A", "-5", "-$1,200.50"]})


def test_formulas_stay_text_in_a_workbook(tmp_path):
    cells = list(openpyxl.load_workbook(write(RISKY, tmp_path / "t.xlsx")).active["A"])
    assert [cell.value for cell in cells] == ["=name", *RISKY["=name"].to_pylist()]
    assert {cell.data_type for cell in cells} == {"s"}


def test_a_workbook_as_people_make_them(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Staff"], [], ["zip", "day", "at", "sum", "ok"]):
        book.active.append(row)
    for _ in range(2):
        book.active.append(
            [501, datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1), 0.1 + 0.2, True]
        )
        book.active.cell(book.active.max_row, 1).number_format = "00000"
    book.create_sheet("unused")
    book.save(tmp_path / "t.xlsx")
    assert [cells[0] for cells in read(tmp_path / "t.xlsx").values()] == [
        "00501",
        "2024-03-01",
        "2024-03-01 00:00:00",
        "0.3",
        "TRUE",
    ]
    book["unused"].append(["note"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="Choose one with --sheet"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheet="unused") == {"note": []}


def test_what_excel_would_spoil_is_written_as_text(tmp_path):
    table = pa.table(
        {"code": [10**17 + 1, 5], "day": [datetime.date(1555, 1, 2), datetime.date(2020, 1, 2)]}
    )
    rows = list(openpyxl.load_workbook(write(table, tmp_path / "t.xlsx")).active.values)
    assert rows[1:] == [("100000000000000001", "1555-01-02"), (5, datetime.datetime(2020, 1, 2))]


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(codec="utf-8"))
    | st.sampled_from(['\\"', '": 5', "\\", "null"])
)


@given(st.lists(st.fixed_dictionaries({"a": SCALARS}, optional={'b "c"': SCALARS}), min_size=1))
def test_each_json_cell_arrives_as_it_was_spelled(tmp_path, records):
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    for name, cells in read(tmp_path / "t.jsonl", names=("a", 'b "c"')).items():
        values = [record.get(name) for record in records]
        assert cells == [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]


@pytest.mark.parametrize(
    "line", ['{"a": "secret', "[1]", '{"a": 1} {"a": 2}', '{"a": secret}', '{"a": 1,', "null"]
)
def test_a_bad_json_line(tmp_path, line):
    (tmp_path / "t.jsonl").write_text(f'{{"a": 1}}\n\n{line}\n{{"a": 2}}\n')
    with pytest.raises(UserError, match="line 3: it is not one JSON object"):
        read(tmp_path / "t.jsonl")
    assert read(tmp_path / "t.jsonl", on_bad_row="skip") == {"a": ["1", "2"]}


def test_no_one_record_decides_the_columns(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"age": 3}\n' * 9 + '{"age": 4, "secret": true}\n')
    examples = [example_class()() for _ in range(10)]
    for example, name in [*((example, "age") for example in examples), (examples[-1], "secret")]:
        example.features.feature[name].int64_list.value.append(3)
    (tmp_path / "t.tfrecord").write_bytes(
        frame_records([e.SerializeToString() for e in examples], True)
    )
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match=r"--names age$"):
            read(path)
        assert len(read(path, names=("age",))["age"]) == 10


def test_bad_json_lines_cannot_cancel_out_and_half_an_emoji_is_a_cell(tmp_path):
    lines = ['{"a":"\\ud83d\\ud83d\\ude00"}', '{"a":"2"} {"a":"3"}', '{"z":', '{"a":"2"}}']
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    assert read(tmp_path / "t.jsonl", names=("a",), on_bad_row="skip") == {"a": ["?😀"]}


def test_nested_json_is_refused_by_name_and_can_be_left_out(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"a": 1, "tags": [{"x": 2}, null]}\n')
    with pytest.raises(UserError, match=r"'tags' is nested.*--exclude"):
        read(tmp_path / "t.jsonl")
    assert next(open_source(tmp_path / "t.jsonl").batches(["a"])).to_pydict() == {"a": ["1"]}


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def test_tfrecord_bytes_follow_the_specification(tmp_path):
    def masked(data):
        return struct.pack("<I", ((crc32c(data) >> 15 | crc32c(data) << 17) + 0xA282EAD8) % 2**32)

    # features { feature { key: "n" value { int64_list { value: 7 } } } }
    example, length = bytes.fromhex("0a0c 0a0a 0a016e 1205 1a03 0a01 07"), struct.pack("<Q", 14)
    written = write(pa.table({"n": [7]}), tmp_path / "t.tfrecord").read_bytes()
    assert written == length + masked(length) + example + masked(example)


def test_a_list_feature_is_nested(tmp_path):
    example = example_class()()
    example.features.feature["pixels"].float_list.value.extend([1, 2])
    (tmp_path / "t.tfrecord").write_bytes(frame_records([example.SerializeToString()], True))
    with pytest.raises(UserError, match="'pixels' is nested"):
        read(tmp_path / "t.tfrecord")


def descriptor_set():
    files = descriptor_pb2.FileDescriptorSet()
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    text_format.Parse(
        """
        name: "p.proto" package: "hr" dependency: "google/protobuf/timestamp.proto"
        enum_type {
          name: "Job" value { name: "CLERK" number: 0 } value { name: "NURSE" number: 4 }
        }
        message_type { name: "Other" }
        message_type {
          name: "Person"
          field { name: "age" number: 1 type: TYPE_UINT32 label: LABEL_OPTIONAL }
          field { name: "job" number: 2 type: TYPE_ENUM type_name: ".hr.Job" label: LABEL_OPTIONAL }
          field { name: "at" number: 3 type_name: ".google.protobuf.Timestamp" }
          field { name: "note" number: 4 type: TYPE_STRING label: LABEL_OPTIONAL }
          field { name: "tags" number: 5 type: TYPE_STRING label: LABEL_REPEATED }
        }
        """,
        files.file.add(),
    )
    return files.SerializeToString()


@pytest.mark.parametrize("extension", ["pb", "tfrecord.gz"])
def test_the_users_own_messages(tmp_path, extension):
    options = {"proto_descriptors": descriptor_set(), "proto_message": "hr.Person"}
    at = datetime.datetime(2024, 3, 1, 8, tzinfo=datetime.UTC)
    table = pa.table(
        {"age": [30, None], "job": ["NURSE", "Unknown"], "at": [at, None], "note": ["x" * 300, ""]}
    )
    path = write(table, tmp_path / f"t.{extension}", **options)
    with pytest.raises(UserError, match="'tags' is nested"):
        read(path, **options)
    batch = next(open_source(path, **options).batches(table.column_names))
    assert batch.to_pydict() == {**table.to_pydict(), "job": ["NURSE", None]}
    with pytest.raises(UserError, match=r"hr\.Other, hr\.Person\. Choose one"):
        read(path, proto_descriptors=descriptor_set())
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UserError, match="truncated"):
        list(open_source(path, **options).batches(["age"]))


def test_every_parquet_test_file_is_synthesized_or_its_nested_columns_named(public_data, tmp_path):
    paths = sorted(public_data("formats/parquet-testing").glob("*.parquet"))
    assert len(paths) > 40
    for path in paths:
        # In nanoseconds, Spark's year 9999 would wrap round.
        source, expected = open_source(path), pq.read_table(path, coerce_int96_timestamp_unit="us")
        nested = [field.name for field in expected.schema if pa.types.is_nested(field.type)]
        if nested:
            with pytest.raises(UserError, match="is nested"):
                source.header.select()
        if flat := [name for name in expected.column_names if name not in nested]:
            expected = expected.select(flat)
            batches = [batch.cast(expected.schema) for batch in source.batches(flat)]
            table = pa.Table.from_batches(batches, expected.schema)
            assert table.to_pandas().equals(expected.to_pandas()), path.name
            names = {"columns": {name: "category" for name in flat if may_identify(name)}}
            out = dpbeam.synthesize(
                table, epsilon=1e4, schema=names, mechanism="independent", rows=20, seed=0
            ).data
            (
                write(out, tmp_path / "t.csv"),
                write(out, tmp_path / "t.jsonl"),
                write(out, tmp_path / "t.xlsx"),
            )
            assert (
                pq.read_schema(write(out, tmp_path / "t.parquet")).types == expected.schema.types
            ), path.name
