"""Small files that would take unbounded time or memory."""

import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpbeam import UserError
from dpbeam.descriptors.documents import in_file, load_yaml
from dpbeam.descriptors.unicode import nfc
from dpbeam.formats import limits
from tests.made_up import read, write


def doubling(entry):
    lines = (f"l{n + 1}: &l{n + 1} {entry.replace('*', f'*l{n}')}" for n in range(60))
    return "\n".join(["l0: &l0 {a: b}", *lines])


DOCUMENTS = {
    "aliases": (doubling("[*, *]"), "aliases written out"),
    "merges": (doubling("{<<: *, more: *}"), "aliases written out"),
    "one long text, often": (f"a: &a {'x' * 10**5}\nb: [{'*a, ' * 200}]", "aliases written out"),
    "nesting by aliases": (doubling("[*]"), "nested over 32 deep"),
    "nested YAML": ("a: " + "[" * 10**5, "nest"),
    "nested JSON": ("[" * 10**5 + "]" * 10**5, "nest"),
    "size": ("#" * (17 << 20), "16 MB"),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_document_is_bounded(name):
    text, message = DOCUMENTS[name]
    with pytest.raises(UserError, match=message), in_file("s.yaml", "schema"):
        load_yaml(text.encode())


def test_ordinary_aliases_and_merges_work():
    assert load_yaml(b"a: &a {x: 01}\nb: {<<: *a, y: NO}")["b"] == {"x": "01", "y": "NO"}


def edited_workbook(folder, *changes):
    plain, path = (
        write(pa.table({"age": [1], "job": ["cook"]}), folder / "a.xlsx"),
        folder / "b.xlsx",
    )
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            text = source.read(name).decode()
            for before, added in changes:
                text = text.replace(before, added + before)
            copy.writestr(name, text)
    return path


END = "</sheetData>"
WORKBOOKS = {
    "far row": (END, '<row r="2000000000"/>', "past row 1,048,576"),
    "row that hides later ones": (END, '<row r="9"/><row r="3"/>', "out of order"),
    "long row": (END, f"<row>{'<c/>' * 20_000}</row>", "over 16,384 cells"),
    "far cells": (END, '<row><c r="XFD1"/></row>' * 200, "than the limit"),
    "many cells": (END, f"<row>{'<c/>' * 1_000}</row>" * 200, "than the limit"),
    "deep cell": (END, f"<row><c>{'<v/>' * 40_000}</c></row>", "than the limit"),
    "many styles": ("</cellXfs>", "<xf/>" * 40_000, "than the limit"),
    "one sheet, often": ("</sheets>", '<sheet name="a" sheetId="2" r:id="rId1"/>' * 20, "same one"),
    "entities": ("<worksheet", '<!DOCTYPE w [<!ENTITY a "b">]>', "XML entities"),
}


@pytest.mark.parametrize("name", WORKBOOKS)
def test_a_workbook_is_bounded(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "FREE_ELEMENTS", 100_000)
    monkeypatch.setattr(limits, "MAX_HELD_ELEMENTS", 30_000)
    *change, message = WORKBOOKS[name]
    with pytest.raises(UserError, match=message):
        read(edited_workbook(tmp_path, change))


def test_a_workbook_may_reach_excels_own_limits(tmp_path):
    last = '<row r="1048576"><c r="A1048576"><v>2</v></c><c r="XFD1048576"/></row>'
    assert read(edited_workbook(tmp_path, (END, last)))["age"] == ["1", "2"]


def test_a_formula_needs_its_saved_value_and_totals_are_no_row(tmp_path):
    row = '<row><c><f>1+1</f>{}</c><c t="str"><f>""</f><v/></c></row>'
    totals = '<row><c t="str"><v>Total</v></c><c><v>3</v></c></row>'
    path = edited_workbook(tmp_path, (END, row.format("<v>2</v>") + totals))
    assert read(path, names=("a", "b", "c"))["a"] == ["1", "2"]
    with pytest.raises(UserError, match="row 3: a formula has no saved value"):
        read(edited_workbook(tmp_path / "other", (END, row.format("<v/>"))))


def test_a_shared_text_counts_each_time_it_is_used(tmp_path):
    shared = '<Override PartName="/s.xml" ContentType="{}"/>'.format(
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    )
    rows = '<row><c t="s"><v>0</v></c></row>' * 100
    path = edited_workbook(tmp_path, (END, rows), ('<Default Extension="xml"', shared))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as book:
        namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
        book.writestr("s.xml", f'<sst xmlns="{namespace}"><si><t>{"x" * 10**7}</t></si></sst>')
    with pytest.raises(UserError, match="expands to over 200 times"):
        read(path)


def test_a_parquet_file_of_one_endless_run_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    pq.write_table(pa.table({"a": pa.nulls(2_000_000, pa.int8())}), tmp_path / "t.parquet")
    with pytest.raises(UserError, match="expands to over 200 times"):
        read(tmp_path / "t.parquet")


def test_an_endless_run_of_accents_is_left_as_it_is():
    text = "a" + "\u0301\u0316" * 10_000
    assert nfc(text) == text
