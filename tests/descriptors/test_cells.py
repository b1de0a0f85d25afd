import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.descriptors.parsing.cells import Cells, Shape
from dpbeam.descriptors.parsing.dates import order_of, spell_datetimes
from dpbeam.descriptors.parsing.numbers import NumberSpelling, spell_numbers

NAN = np.nan
READINGS = (".", ",", "dmy", "mdy", "clock")


def cells(*texts):
    return Cells(pa.array(texts, pa.string()))


def day(*date):
    return (datetime.date(*date) - datetime.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("text", "point", "comma"),
    [
        ("-12", -12, -12),
        ("+3", 3, 3),
        (".5", 0.5, NAN),
        ("5.", 5, NAN),
        ("1,5", NAN, 1.5),
        ("1,234", 1234, 1.234),
        ("0,125", NAN, 0.125),
        ("1.234,50", NAN, 1234.5),
        ("12,34,567", 1234567, NAN),
        ("1 234 567,8", NAN, 1234567.8),
        ("1'234.5", 1234.5, NAN),
        ("$1,200.00", 1200, NAN),
        ("-$5", -5, -5),
        ("12,50-", NAN, -12.5),
        ("($5.25)", -5.25, NAN),
        ("\u22127", -7, -7),
        ("12,5 €", NAN, 12.5),
        ("45%", 45, 45),
        ("EUR 3", 3, 3),
        ("1e-7", 1e-7, 1e-7),
        ("1,5E+03", NAN, 1500),
        ("1e999", NAN, NAN),
        ("1.2.3", NAN, NAN),
        ("01-01301", NAN, NAN),
        ("nan", NAN, NAN),
        ("٣", NAN, NAN),
        (None, NAN, NAN),
    ],
)
def test_numbers(text, point, comma):
    np.testing.assert_equal([cells(text).quantity(mark)[0] for mark in ".,"], [point, comma])


@pytest.mark.parametrize(
    ("text", "date", "hours", "format"),
    [
        ("1999-10-17", (1999, 10, 17), NAN, "%Y-%m-%d"),
        ("17-10-1555", (1555, 10, 17), NAN, "%d-%m-%Y"),
        ("7.3.2024", (2024, 3, 7), NAN, "%-d.%-m.%Y"),
        ("17/10/99", (1999, 10, 17), NAN, "%d/%m/%y"),
        ("20230623", (2023, 6, 23), NAN, "%Y%m%d"),
        ("05JAN2020", (2020, 1, 5), NAN, "%d%^b%Y"),
        ("5-Feb-20", (2020, 2, 5), NAN, "%-d-%b-%y"),
        ("Monday, March 4, 2024", (2024, 3, 4), NAN, "%A, %B %-d, %Y"),
        ("2024-03", (2024, 3, 1), NAN, "%Y-%m"),
        ("2024-02-29T06:30:00Z", (2024, 2, 29), 6.5, "%Y-%m-%dT%H:%M:%SZ"),
        ("2024-02-29 06:45:00.000+05:30", (2024, 2, 29), 6.75, "%Y-%m-%d %H:%M:%S.%3f+05:30"),
        ("29/02/2024 12:15 AM", (2024, 2, 29), 0.25, "%d/%m/%Y %I:%M %p"),
        ("20240229T063000", (2024, 2, 29), 6.5, "%Y%m%dT%H%M%S"),
        ("1:30 pm", None, 13.5, "%-I:%M %P"),
    ],
)
def test_a_moment_is_read_and_written_back_in_its_own_spelling(text, date, hours, format):
    read = cells(text)
    np.testing.assert_equal(read.quantity("dmy"), [day(*date) if date else NAN])
    np.testing.assert_equal(read.quantity("clock"), [hours])
    shapes, places = read.shapes()
    assert shapes[places[0]].dmy == format
    days, micros = np.array([day(*date) if date else 0]), np.nan_to_num([hours * 3.6e9]).astype(int)
    assert spell_datetimes(days, micros, format).to_pylist() == [text]


@pytest.mark.parametrize(
    "text", ["2023-02-29", "31/31/2020", "25:00", "1.2.10", "12345678", "5 Mayor 2020"]
)
def test_what_is_not_a_moment(text):
    assert all(np.isnan(cells(text).quantity(reading)[0]) for reading in READINGS[2:])


def test_a_declared_format_reads_what_no_guess_would():
    assert cells("2024年3月7日").quantity("dmy", "%Y年%-m月%-d日")[0] == day(2024, 3, 7)
    assert cells("03072024").quantity(order_of("%m%d%Y"), "%m%d%Y")[0] == day(2024, 3, 7)


PIECES = [
    *"0129",
    "00",
    "2024",
    "12",
    *".,-+/: eE$%()'",
    "€",
    "kr",
    "Jan",
    "T",
    "Z",
    "PM",
    "\0",
    "\n",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=6) | st.none()


@given(st.lists(TEXTS, min_size=1, max_size=25))
def test_no_cell_crashes_and_none_changes_how_another_is_read(texts):
    def everything(read):
        shapes, places = read.shapes()
        quantities = np.transpose([read.quantity(reading) for reading in READINGS])
        return [
            (shapes[place], row.tobytes()) for place, row in zip(places, quantities, strict=True)
        ]

    together = everything(cells(*texts))
    assert together == [everything(cells(text))[0] for text in texts]
    assert all(Shape.from_text(shape.to_text()) == shape for shape, _ in together)


@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=20),
    st.integers(0, 4),
    st.sampled_from([(".", ""), (".", ","), (",", "."), (",", " "), (".", "'")]),
    st.sampled_from([("", ""), ("$", ""), ("", " €"), ("", "%")]),
    st.booleans(),
)
def test_spelled_numbers_read_back(steps, decimals, marks, affixes, fixed):
    spelling = NumberSpelling(
        decimals=decimals,
        min_decimals=decimals * fixed,
        decimal_mark=marks[0],
        thousands_mark=marks[1],
        prefix=affixes[0],
        suffix=affixes[1],
    )
    values = np.array(steps) / 10**decimals
    np.testing.assert_equal(Cells(spell_numbers(values, spelling)).quantity(marks[0]), values)


@pytest.mark.parametrize("odd", [-0.0, 2.5, -2.5, 1e6, 1.7e308, -1.7e308])
@pytest.mark.parametrize("more", [{}, {"width": 3, "prefix": "$"}])
def test_many_whole_numbers_are_spelled_as_each_would_be_alone(odd, more):
    values, spelling = np.array([-2, 0, 3, odd] * 50), NumberSpelling(decimals=0, **more)
    alone = [spell_numbers(values[[place]], spelling)[0].as_py() for place in range(4)]
    assert spell_numbers(values, spelling).to_pylist() == alone * 50
