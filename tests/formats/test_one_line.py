"""No one line changes how the others are read, and no row is taken for the header."""

import csv
import io
import json
import random
from collections import Counter

import openpyxl
import pytest

from dpbeam import UserError
from dpbeam.formats import feeds
from dpbeam.formats.framing import frame_records
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.tf_example import example_class
from tests.made_up import read

COLUMNS = {
    "age": ["18", "44", "71", "NA", ""],
    "price": ["1,5", "2,25"],
    "city": ["Oslo", "Bonn", "Kiel, SH", "city"],
    "Stadt, Land": ["Bonn, NRW", "Kiel, SH"],
    "item": ["box", "bag", 'pipe 12"', "a;b", ""],
    "name": ["Bob", "Eve", "Ann Lee"],
    "note": ["fine", "two\nlines", "\nlate", 'said "no"'],
    "wobble": ["up", "down"],
}
CELLS = [
    *(
        "",
        "51",
        "Zed Example",
        "refused",
        "forty",
        "age",
        "city",
        "Staff list",
        "Total",
        "-",
        "x" * 140_000,
    ),
    *('"', '"Big', '"Big, red box', 'end"', '""', ' "', "\ufeff", '\ufeff"', "a,b", "a;b", "a\tb"),
]
OPTIONS = [{}, {}, {"on_bad_row": "skip"}]


def made_up_rows(rng, names=None):
    names = names or rng.sample(list(COLUMNS), rng.choice([1, 2, 2, 3, 3, 4]))
    count = rng.choice([0, 1, 2, 3, 8, 30, 199, 230])
    titles = rng.choice([[], [], [], [["Staff"]], [["Staff"], ["March"]]])
    return names, [*titles, names, *([rng.choice(COLUMNS[n]) for n in names] for _ in range(count))]


def odd_cells(rng, names):
    width = rng.choice([1, len(names), len(names), len(names), len(names) + 1])
    pools = [*([name, *COLUMNS[name]] for name in names), CELLS]
    return [rng.choice(rng.choice([pool, CELLS])) for pool in pools[:width]]


def with_one(rng, items, item, first=0):
    place = rng.choice([first, first, first + 1, first + 2, rng.randint(first, len(items))])
    return [*items[:place], item, *items[place:]]


def outcome(path, **options):
    try:
        columns = read(path, **options)
    except UserError:
        return None
    return list(columns), Counter(zip(*columns.values(), strict=True))


def compared(before, after, most_lost=0):
    """Whether both were read. If so, they differ by at most one row."""
    if before and after:
        assert before[0] == after[0]
        assert (after[1] - before[1]).total() <= 1
        assert (before[1] - after[1]).total() <= most_lost
    return bool(before and after)


def as_line(cells, separator, careless):
    """A careless writer quotes separators and line breaks, but leaves an inch mark bare."""
    return separator.join(
        '"{}"'.format(cell.replace('"', '""'))
        if any(char in cell for char in separator + "\n" + '"' * (not careless))
        else cell
        for cell in cells
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_line_added_to_a_csv(tmp_path, seed):
    rng, path, both = random.Random(seed), tmp_path / "t.csv", 0

    def saved(lines):
        path.write_bytes((end.join(lines) + end).encode())
        return outcome(path, **options)

    for _ in range(30):
        (names, rows), separator = made_up_rows(rng), rng.choice(",,;\t")
        end, careless = rng.choice(["\n", "\r\n", "\r"]), rng.random() < 0.7
        options, first = rng.choice(OPTIONS), 0
        if rng.random() < 0.2:
            options, first = {**options, "header_rows": 1}, rows.index(names) + 1
        elif rng.random() < 0.1:
            options, rows = {**options, "header_rows": 0}, rows[rows.index(names) + 1 :]
        lines = [as_line(row, separator, careless) for row in rows]
        before = saved(lines)
        for _ in range(8 * bool(before)):
            line = rng.choice([separator, separator, ",", ";"]).join(odd_cells(rng, names))
            line = rng.choice([*[line] * 8, "sep=;", "sep=a", "sep=,"]).replace("\n", " ")
            # An open quote can make its line the start of the next row, as any cell of two lines.
            both += compared(before, saved(with_one(rng, lines, line, first)), '"' in line)
    assert both > 40


def test_any_row_added_to_a_workbook(tmp_path):
    rng, path, both = random.Random(0), tmp_path / "t.xlsx", 0

    def saved(rows):
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        book.save(path)
        return outcome(path, **options)

    for _ in range(8):
        (names, rows), options = made_up_rows(rng), rng.choice(OPTIONS)
        before = saved(rows)
        for _ in range(5 * bool(before)):
            both += compared(before, saved(with_one(rng, rows, odd_cells(rng, names))))
    assert both > 10


JSON_LINES = [
    *('{"age":1,"city":"x"}', '{"city":"x","age":1}', '{"age":"old","city":2.50}', "{}", "null"),
    *('{"age":[1],"city":"x"}', '{"age":1,"secret":2}', '{"age":"', '"}', "{", "}", "[", "Title"),
    *('{"age":1,"city":"x"} null', '{"age":1}{"age":2}', '{"age":1,"age":2}', '\ufeff{"age":3}'),
    *(
        '{"age":1,"city":"\\"}',
        '{"age":1,"city":"\\udc00"}',
        '{"x":' + "[" * 10**5 + "]" * 10**5 + "}",
    ),
]


@pytest.mark.parametrize("options", [{}, {"on_bad_row": "skip", "names": ("age", "city")}])
def test_any_line_added_to_json_lines(tmp_path, options):
    rng, path, both = random.Random(0), tmp_path / "t.jsonl", 0

    def saved(lines):
        path.write_text("\n".join(lines), encoding="utf-8")
        return outcome(path, **options)

    for count in (1, 2, 200, 201):
        lines = [json.dumps({"age": n, "city": rng.choice(COLUMNS["note"])}) for n in range(count)]
        before = saved(lines)
        both += sum(compared(before, saved(with_one(rng, lines, line))) for line in JSON_LINES)
    assert both >= 8


@pytest.mark.parametrize("options", [{}, {"on_bad_row": "skip", "names": ("age",)}])
def test_any_record_added_to_examples(tmp_path, options):
    def record(**features):
        example = example_class()()
        for name, values in features.items():
            kind = "bytes_list" if values == [b"x"] else "int64_list"
            getattr(example.features.feature[name], kind).value.extend(values)
        return example.SerializeToString()

    def saved(records):
        (tmp_path / "t.tfrecord").write_bytes(frame_records(records, True))
        return outcome(tmp_path / "t.tfrecord", **options)

    odd = [b"\xff", record(), record(secret=[1]), *(record(age=v) for v in ([], [1, 2], [b"x"]))]
    rng, both = random.Random(0), 0
    for count in (1, 200, 201):
        records = [record(age=[n]) for n in range(count)]
        both += sum(compared(saved(records), saved(with_one(rng, records, r))) for r in odd)
    assert both >= 6


def test_any_line_added_to_a_live_feed():
    def piped(lines):
        content = "\n".join(lines).encode().replace(b"forty", b"\xff")
        feed = feeds.standard_input(io.BytesIO(content), ReadOptions(on_bad_row="skip"))
        batches = [a.batch for a in feed.arrivals(names) if a.batch is not None]
        return names, Counter(tuple(row.values()) for b in batches for row in b.to_pylist())

    rng, names = random.Random(0), ["age", "item", "city"]
    for _ in range(60):
        rows = made_up_rows(rng, names)[1]
        lines = [as_line(row, ",", True) for row in rows[rows.index(names) :]]
        line = ",".join(odd_cells(rng, names))
        assert compared(piped(lines), piped(with_one(rng, lines, line, first=1)))


@pytest.fixture
def saved(tmp_path):
    def save(*lines):
        (tmp_path / "t.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize("copies", [0, 1, 100])
@pytest.mark.parametrize(
    ("first", "others"),
    [
        ("Zed Example,Huntington's,Tromsø", ["Bob,flu,Oslo", "Eve,cold,Bonn"]),
        ("zed,leprosy", ["bob,flu", "eve,cold"]),
        ("Zed,Mexico City", ["Bob,Oslo", "Eve,Bonn"]),
        ("Zed,refused", ["Bob,45", "Eve,31"]),
        ("Zed Example,forty", ["Bob,45", "Eve,31"]),
        ("Zed,90+", ["Bob,45", "Eve,31"]),
        ("zed@example.org,old", ["bob@example.org,45", "eve@example.org,31"]),
        ("P0001,old", ["P0002,45", "P0003,31"]),
        ("Zed", ["Bob", "Eve"]),
    ],
)
def test_a_first_row_is_never_taken_for_the_header(saved, first, others, copies):
    with pytest.raises(UserError, match="--header-rows 0") as error:
        read(saved(first, *others * copies))
    assert first.split(",")[0] not in str(error.value).partition("t.csv")[2]


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    ("header", "others"),
    [
        ("name,diagnosis", ["Bob,flu", "Eve,cold"]),
        ("First Name,E-mail", ["Bob,bob@example.org", "Eve,eve@example.org"]),
        ("especie,isla", ["Adelie,Biscoe", "Gentoo,Dream"]),
        ("hair_colour,eyeColour", ["red,blue", "fair,grey"]),
        ("Q1,Q2", ["yes,no", "no,no"]),
        ("Do you smoke?,Why?", ["yes,habit", "no,cost"]),
        ("Ozone,Wind", ["41,7.4", "NA,8"]),
        ("age,city", ["40,city", "31,town"]),
        ("город", ["Омск", "Москва"]),
    ],
)
def test_an_ordinary_header_needs_no_option(saved, header, others, copies):
    assert list(read(saved(header, *others * copies))) == header.split(",")


@pytest.mark.parametrize("row", ["40,wobble", "heft,up", "heft,wobble"])
def test_a_row_that_repeats_a_name_is_a_row(saved, row):
    rows = [f"{n},{'up' if n % 2 else 'down'}" for n in range(50)]
    assert len(read(saved("heft,wobble", *rows[:9], row, *rows[9:]))["heft"]) == 51


def test_a_row_cannot_become_the_header_under_a_narrow_one(saved):
    with pytest.raises(UserError, match="--skip-rows"):
        read(saved("name,", "Zed,forty", *["Bob,45", "Eve,31"] * 20), header_rows=1)


def test_a_separator_that_one_row_could_overturn_is_refused(saved):
    rows = ["Stadt, Land;krank", *["Bonn, NRW;ja", "Kiel, SH;nein"] * 20]
    with pytest.raises(UserError, match=r"might be ',' or ';'. Pass --separator"):
        read(saved(*rows))
    assert list(read(saved(*rows, "Berlin;ja", "Bremen;ja"))) == ["Stadt, Land", "krank"]


@pytest.mark.parametrize("between", [0, 1, 300])
@pytest.mark.parametrize("opener", ['51,"Big, red box,Bonn', '51,"Big', '51,"Big,,,,'])
@pytest.mark.parametrize("options", OPTIONS[1:])
def test_a_stray_quote_swallows_no_row(saved, opener, between, options):
    rows = ["age,item,city", "9,bag,Oslo", opener, *["30,box,Bonn"] * between, '44,pipe 12",Oslo']
    with pytest.raises(UserError, match="line 3: a quoted cell runs over"):
        read(saved(*rows), **options)


@pytest.mark.parametrize("width", [2, 3])
@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("options", OPTIONS[1:])
def test_addresses_and_letters_need_no_option(saved, width, place, options):
    texts = ["12 Main St, Apt 4\nSpringfield, IL", "Hello\n\nSorry, no.\nThanks, Bob\n", "a\nb"]
    text = io.StringIO()
    for cell, number in [("note", "age"), *((cell, "41") for cell in texts * 20)]:
        cells = [number, "city"][: width - 1]
        csv.writer(text).writerow([*cells[:place], cell, *cells[place:]])
    assert read(saved(text.getvalue()), **options)["note"] == texts * 20
