"""The output must drop into the program that read the input."""

import datetime
import decimal
import re

import numpy as np
import pyarrow as pa
import pytest

import dpbeam
from tests.made_up import share, synthesize_text

ROWS = 4_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def one(cells, **settings):
    return synthesize_text(
        {"x": [None if cell == "" else str(cell) for cell in cells]}, **settings
    )[0]["x"]


def all_match(pattern, cells):
    return len(cells) > 0.9 * ROWS and not [
        cell for cell in cells if not re.fullmatch(pattern, cell)
    ]


def test_postcodes_keep_their_zeros(rng):
    assert set(one(rng.choice(["02116", "00501", "90210"], ROWS))) == {"02116", "00501", "90210"}
    assert all_match(r"\d{5}", one(f"{n:05}" for n in rng.integers(500, 99_999, ROWS)))


def test_na_is_still_a_country(rng):
    out, result = synthesize_text({"x": rng.choice(["NA", "DE", "FR"], ROWS)})
    assert set(out["x"]) == set(result.data.x) == {"NA", "DE", "FR"}


@pytest.mark.parametrize("marker", ["N", "?", "NA", "Don't know", "-999 (refused)"])
@pytest.mark.parametrize("rate", [0.05, 0.9])
def test_a_marker_among_numbers_keeps_its_rate(rng, marker, rate):
    out = one(np.where(rng.random(ROWS) < rate, marker, rng.integers(0, 5_000, ROWS).astype(str)))
    assert share(out, marker) == pytest.approx(rate, abs=0.02)
    assert np.median([int(cell) for cell in out if cell != marker]) == pytest.approx(2_500, abs=400)


@pytest.mark.parametrize("epsilon", [3, 30])
def test_no_blank_in_none_out(rng, epsilon):
    columns = {
        "n": rng.integers(0, 99, ROWS),
        "f": rng.random(ROWS),
        "c": rng.choice(list("abc"), ROWS),
    }
    for seed in range(10):
        out, _ = synthesize_text(columns, epsilon, seed)
        assert not {"", "Unknown (rare)"} & {cell for cells in out.values() for cell in cells}


@pytest.mark.parametrize("mechanism", ["aim", "mst", "swift"])
def test_a_blank_follows_its_flag(rng, mechanism):
    flag = rng.integers(2, size=ROWS)
    columns = {
        "flag": flag,
        "x": np.where(flag, rng.integers(999, size=ROWS), None),
        "y": rng.random(ROWS),
    }
    out, _ = synthesize_text(columns, mechanism=mechanism)
    assert (
        np.mean([(x == "") == (f == "0") for f, x in zip(out["flag"], out["x"], strict=True)])
        > 0.99
    )


@pytest.mark.parametrize(
    ("format", "year"),
    [
        ("%d-%m-%Y", 1999),
        ("%Y%m%d", 2023),
        ("%Y-%m-%d", 1555),
        ("%m/%d/%y", 1969),
        ("%d %B %Y", 2020),
    ],
)
def test_dates_stay_valid_in_their_spelling(rng, format, year):
    first = datetime.datetime(year, 1, 1)
    out = one(
        (first + datetime.timedelta(int(n))).strftime(format) for n in rng.integers(0, 1_000, ROWS)
    )
    dates = [datetime.datetime.strptime(cell, format) for cell in out]
    assert [date.strftime(format) for date in dates] == out
    assert np.quantile([(date - first).days for date in dates], [0.1, 0.9]) == pytest.approx(
        [100, 900], abs=40
    )


def test_unpadded_dates_stay_unpadded(rng):
    out = one(
        f"{m}/{d}/2021"
        for m, d in zip(rng.integers(1, 13, ROWS), rng.integers(1, 29, ROWS), strict=True)
    )
    assert all_match(r"([1-9]|1[0-2])/[1-9]\d?/202[0-2]", out)


@pytest.mark.parametrize(
    "pair", [("2020-01-15", "2023-07-01"), ("2020-01-15 08:00", "2023-07-01 17:30")]
)
def test_two_dates_stay_two(rng, pair):
    out = one(rng.choice(pair, ROWS))
    assert [share(out, date) for date in pair] == pytest.approx([0.5, 0.5], abs=0.03)
    assert {cell[:10] for cell in out} == {date[:10] for date in pair}


def test_months_stay_months(rng):
    assert all_match(
        r"20[0-2]\d-[01]\d", one(np.datetime64("2005-01") + rng.integers(0, 200, ROWS))
    )


def test_ambiguous_spellings_are_kept_with_a_warning_that_names_the_remedy(rng):
    columns = {
        "d": rng.choice(["01/02/2024", "03/04/2024"], ROWS),
        "n": rng.choice(["1,234", "5,678"], ROWS),
    }
    out, result = synthesize_text(columns)
    assert {name: set(cells) for name, cells in out.items()} == {
        n: set(c) for n, c in columns.items()
    }
    assert "format: '%m/%d/%Y'" in "".join(result.ledger.warnings)
    assert "decimal_mark: ','" in "".join(result.ledger.warnings)


def test_an_ambiguous_date_follows_the_tables_other_dates():
    _, result = synthesize_text({"sure": ["03/25/2024"] * ROWS, "unsure": ["03/01/2024"] * ROWS})
    assert set(result.model.sample()["unsure"].to_pylist()) == {datetime.date(2024, 3, 1)}


def office_hours(rng):
    seconds = rng.integers(0, 700, ROWS) * 86_400 + rng.normal(13 * 3_600, 5_000, ROWS).astype(int)
    return np.datetime64("2022-01-01T00:00:00") + seconds


@pytest.mark.parametrize("zone", ["Z", "+05:30", " UTC"])
def test_written_timestamps_keep_their_zone_and_time_of_day(rng, zone):
    out = one(f"{moment}{zone}" for moment in office_hours(rng))
    assert all_match(r"202\d-\d\d-\d\dT\d\d:\d\d:\d\d" + re.escape(zone), out)
    assert np.mean([10 <= int(cell[11:13]) < 16 for cell in out]) == pytest.approx(0.97, abs=0.02)


def test_stored_timestamps_keep_their_zone_and_local_time_of_day(rng):
    moments = pa.compute.assume_timezone(pa.array(office_hours(rng)), "America/New_York")
    out = dpbeam.synthesize(pa.table({"t": moments}), epsilon=30, seed=0).data["t"]
    assert out.type == moments.type
    assert np.mean([10 <= moment.hour < 16 for moment in out.to_pylist()]) == pytest.approx(
        0.97, abs=0.02
    )


@pytest.mark.parametrize(
    ("spell", "pattern"),
    [
        (lambda x: f"{x:.2f}", r"\d+\.\d\d"),
        (lambda x: f"{x:.0f}", r"\d+"),
        (lambda x: f"{round(x):.1f}", r"\d+\.0"),
        (lambda x: f"{round(x, 1):g}", r"\d+(\.[1-9])?"),
        (lambda x: f"${x:,.2f}", r"\$\d{1,3}(,\d{3})*\.\d\d"),
        (lambda x: f"{x:,.2f} €".translate(str.maketrans(",.", ".,")), r"\d{1,3}(\.\d{3})*,\d\d €"),
        (lambda x: f"{x / 100:.1f}%", r"\d+\.\d%"),
        (lambda x: str(10**19 + int(x * 1e9) * 7919), r"\d{20}"),
        (lambda x: f"{int(x) % 24:02}:{int(x) % 4 * 15:02}", r"[0-2]\d:(00|15|30|45)"),
    ],
)
def test_numbers_keep_their_precision_and_marks(rng, spell, pattern):
    assert all_match(pattern, one(map(spell, rng.lognormal(6.5, 1, ROWS))))


def test_common_long_codes_keep_every_digit(rng):
    codes = ["12345678901234567891", "12345678901234567892"]
    assert set(one(rng.choice(codes, ROWS))) == set(codes)
    stored = pa.array(rng.choice(np.array([2**64 - 1, 2**64 - 2], np.uint64), ROWS))
    out = dpbeam.synthesize(pa.table({"x": stored}), epsilon=30, seed=0).data["x"]
    assert set(out.to_pylist()) == {2**64 - 1, 2**64 - 2}


def test_spikes_keep_their_share(rng):
    tail = np.where(rng.random(ROWS) < 0.9, 0, rng.lognormal(8, 1, ROWS).astype(int))
    hours = np.where(rng.random(ROWS) < 0.45, 40, rng.normal(38, 12, ROWS).round(1))
    out, _ = synthesize_text({"tail": tail, "hours": hours})
    assert share(out["tail"], "0") == pytest.approx(np.mean(tail == 0), abs=0.01)
    assert share(out["hours"], "40.0") == pytest.approx(np.mean(hours == 40), abs=0.01)
    assert np.median([int(cell) for cell in out["tail"] if cell != "0"]) == pytest.approx(
        3_000, rel=0.25
    )


@pytest.mark.parametrize("each", [1, 100])
@pytest.mark.parametrize("stored", [False, True])
def test_nan_inf_and_1e308_leave_the_rest_undisturbed(rng, each, stored):
    values = np.r_[
        rng.normal(50, 5, ROWS).round(2), np.repeat([np.nan, np.inf, -np.inf, 1e308, -1e308], each)
    ]
    if stored:
        out = dpbeam.synthesize(pa.table({"x": values}), epsilon=30, seed=0).data["x"].to_numpy()
    else:
        out = np.array([float(cell) for cell in one(values)])
    ordinary = out[np.abs(out) < 1e300]
    assert np.quantile(ordinary, [0.025, 0.5, 0.975]) == pytest.approx([40.2, 50, 59.8], abs=0.7)
    assert 0 < ordinary.min() < ordinary.max() < 256
    assert [np.isnan(out).sum(), np.isposinf(out).sum(), (out == 1e308).sum()] == pytest.approx(
        [each] * 3, abs=8
    )


def test_booleans_in_any_case_are_one_pair(rng):
    out, result = synthesize_text(
        {
            "x": rng.choice(
                ["TRUE", "True", "true", "FALSE", "false"], ROWS, p=[0.3, 0.1, 0.1, 0.4, 0.1]
            )
        }
    )
    assert (set(out["x"]), set(result.model.sample()["x"].to_pylist())) == (
        {"TRUE", "FALSE"},
        {True, False},
    )
    assert share(out["x"], "TRUE") == pytest.approx(0.5, abs=0.03)


def test_many_categories_and_many_floats(rng):
    columns = {name: [f"{name}{n}" for n in rng.integers(2_000, size=60_000)] for name in "abc"}
    out, _ = synthesize_text(
        {**columns, "f": rng.normal(size=60_000)}, epsilon=100, mechanism="aim"
    )
    assert all(len(set(out[name]) & set(columns[name])) > 1_900 for name in "abc")
    assert len(set(out["f"])) > 50_000


def test_every_stored_type_comes_back(rng):
    small, days = rng.integers(0, 250, ROWS), rng.integers(10_000, 12_000, ROWS)
    words = pa.array(rng.choice(["a", " b", ""], ROWS))
    table = pa.table(
        {
            "decimal": pa.array(
                [decimal.Decimal(int(n)) / 100 for n in days - 2_001], pa.decimal128(4, 2)
            ),
            "uint8": small.astype(np.uint8),
            "int8": (small - 125).astype(np.int8),
            "uint64": (days * 10**9).astype(np.uint64),
            "half": (small / 4).astype(np.float16),
            "date32": days.astype("M8[D]"),
            "date64": pa.array(days.astype("M8[D]")).cast(pa.date64()),
            "nanos": (days * 86_400 * 10**9 + small * 10**8).astype("M8[ns]"),
            "time": pa.array((small * 300).astype(np.int32)).cast(pa.time32("s")),
            "dictionary": words.dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string())),
            "large": words.cast(pa.large_string()),
            "digits": pa.array(small).cast(pa.string()),
            "bytes": pa.array([b"\xff\0", b"ab"] * (ROWS // 2), pa.binary(2)),
            "null": pa.nulls(ROWS),
        }
    )
    schema = table.schema.set(1, table.schema.field(1).with_nullable(False))
    result = dpbeam.synthesize(
        table.cast(schema).replace_schema_metadata({"count": "4000"}),
        epsilon=60,
        seed=0,
        mechanism="mst",
    )
    assert result.data.schema.equals(schema, check_metadata=True)
    result.data.validate(full=True)
    for name in table.column_names[:-1]:
        real, out = (
            sorted(t[name].cast(pa.int64()).to_pylist() if name == "nanos" else t[name].to_pylist())
            for t in (table, result.data)
        )
        assert real[ROWS * 4 // 10] <= out[len(out) // 2 + 50] <= real[ROWS * 6 // 10], name
    descriptor = result.model.descriptor
    assert dpbeam.DatasetDescriptor.from_json(descriptor.to_json()) == descriptor
