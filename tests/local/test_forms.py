"""Every value comes back in the form that it went in."""

import datetime
import decimal
import enum
import fractions
import pickle
import uuid
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dpbeam
from dpbeam import UserError
from tests import forms
from tests.forms import FAMILIES, ROWS, faults
from tests.made_up import HOSPITAL, hospital, read_csv

SETTINGS = {"epsilon": 30, "seed": 1, "mechanism": "independent", "find_rules": False}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def made(columns, **settings):
    table = pd.DataFrame(columns) if isinstance(columns, dict) else columns
    return dpbeam.synthesize(table, **SETTINGS | settings)


def through(route, frame, command):
    if route in ("object", "str"):
        return made(frame.astype(route)).data.to_dict("list")
    frame.to_csv("in.csv", index=False) if route == "csv" else frame.to_parquet("in.parquet")
    job = "synthesize", f"in.{route}", "-o", f"out.{route}", "--epsilon", 30, "--seed", 1
    ended = command(*job, "--mechanism", "independent")
    assert ended.code == 0, ended.err
    return read_csv("out.csv") if route == "csv" else pq.read_table("out.parquet").to_pydict()


@pytest.mark.parametrize("seed", range(12))
def test_cells_that_share_a_form_come_back_in_it(seed, dpbeam_command):
    rng = np.random.default_rng(seed)
    drawn = {f"c{n}": family(rng) for n, family in enumerate(2 * FAMILIES)}
    frame = pd.DataFrame({name: form.cells for name, form in drawn.items()})
    out = through(("csv", "parquet", "object", "str")[seed % 4], frame, dpbeam_command)
    found = {own.cells[0]: faults(own, out[name]) for name, own in drawn.items()}
    assert {cell: wrong for cell, wrong in found.items() if wrong} == {}


def test_each_kind_of_id_and_of_duration_is_kept(rng):
    drawn = {kind: forms.ids(rng, kind) for kind in forms.ID_KINDS}
    drawn |= {name: forms.durations(rng, name) for name in forms.DURATIONS}
    out = made({f"c{n}": own.cells for n, own in enumerate(drawn.values())}).data
    found = {k: faults(own, out.iloc[:, n].tolist()) for n, (k, own) in enumerate(drawn.items())}
    assert {kind: wrong for kind, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize("seed", range(3))
def test_a_learnt_schema_declares_each_form(seed, dpbeam_command):
    rng = np.random.default_rng(100 + seed)
    drawn = {f"c{n}": family(rng) for n, family in enumerate(2 * FAMILIES)}
    pd.DataFrame({name: form.cells for name, form in drawn.items()}).to_csv("in.csv", index=False)
    job = "--epsilon", 30, "--seed", 1, "--no-find-rules"
    assert dpbeam_command("schema", "in.csv", "-o", "s.yaml", *job).code == 0
    ended = dpbeam_command("synthesize", "in.csv", "-o", "out.csv", "--schema", "s.yaml", *job)
    assert "do not fit" not in ended.err and ended.code == 0, ended.err
    out = read_csv("out.csv")
    found = {own.cells[0]: faults(own, out[name]) for name, own in drawn.items()}
    assert {cell: wrong for cell, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("dtype", ["int64", "float64", "Int64", "object"])
def test_dates_that_are_stored_as_numbers_are_real_ones(rng, dtype, declared):
    formats = ["%Y%m%d", "%Y%m", "%d%m%Y", "%m%d%Y", "%Y%m%d%H%M%S"] + [
        "%y%m%d",
        "%H%M%S",
    ] * declared
    times = pd.Timestamp("2003-01-01") + pd.to_timedelta(rng.integers(4 * 10**8, size=ROWS), "s")
    real = pd.DataFrame({own: times.strftime(own).astype("int64") for own in formats}).astype(dtype)
    types = {"%Y%m%d%H%M%S": "datetime", "%H%M%S": "time"}
    schema = {own: {"type": types.get(own, "date"), "format": own} for own in formats}
    out = made(real, schema={"columns": schema} if declared else None).data
    assert dict(out.dtypes) == dict(real.dtypes)
    for own in formats:
        texts = out[own].astype("int64").astype(str).str.zfill(len(times[0].strftime(own)))
        back = pd.to_datetime(texts, format=own)
        assert back.nunique() > 100
        assert own == "%H%M%S" or abs((back.median() - times.mean()).days) < 150


def test_numbers_of_which_some_look_like_dates_stay_numbers(rng):
    real = {"a": rng.integers(190_000, 210_000, ROWS), "b": rng.integers(10**7, 3 * 10**7, ROWS)}
    result = made({**real, "c": real["a"].astype(str)})
    assert [own.entry()["type"] for own in result.model.descriptor.columns] == ["integer"] * 3


def test_a_rule_with_a_number_reads_digits_and_ticks_as_numbers(rng):
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D")
    wait = pd.to_timedelta(rng.integers(900, size=ROWS), "s").astype("m8[ms]")
    real = {"day": days.strftime("%Y%m%d").astype(int), "wait": wait}
    out = made(real, schema={"rules": ["day >= 20190101", "wait <= 900000"]}).data
    assert (out.day.min() >= 20190101, out.wait.max() > pd.Timedelta("14 min")) == (True, True)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_stored_durations_keep_their_own_step(rng, unit):
    steps = {"weeks": "7D", "days": "1D", "tens": "10min", "seconds": "1s", "ticks": f"1{unit}"}
    real = {n: rng.integers(-50, 3_000, ROWS) * pd.Timedelta(own) for n, own in steps.items()}
    real = pd.DataFrame(real).astype(f"m8[{unit}]")
    out = made(real).data
    assert dict(out.dtypes) == dict(real.dtypes)
    for name, step in steps.items():
        counts = out[name] / pd.Timedelta(step)
        assert ((counts % 1 == 0).all(), (counts % 2).any()) == (True, True), name
        assert counts.median() == pytest.approx(1_475, abs=80)


def test_a_declared_duration_has_bounds_a_step_and_a_format(rng):
    laps = [f"{n // 60}:{n % 60:02}" for n in rng.integers(200, 9_000, ROWS)]
    spec = {"type": "duration", "format": "%-M:%S", "min": "5 min", "max": 6_000, "step": "5s"}
    out = made({"lap": laps}, schema={"columns": {"lap": spec}}).data.lap.str.split(
        ":", expand=True
    )
    seconds = out.astype(int) @ [60, 1]
    assert (seconds.min(), seconds.max(), (seconds % 5).any()) == (300, 6_000, False)


def test_several_units_keep_their_shares_and_their_sizes(rng):
    is_light = rng.random(ROWS) < 0.3
    cells = np.where(is_light, [f"{n} g" for n in rng.integers(100, 999, ROWS)], "")
    cells = np.where(is_light, cells, [f"{n} kg" for n in rng.integers(10, 99, ROWS)])
    out = made({"load": cells}, epsilon=3).data.load.str.split(expand=True)
    assert (out[1] == "g").mean() == pytest.approx(0.3, abs=0.04)
    assert ((out[1] == "g") == (out[0].astype(int) >= 100)).all()


def test_a_singular_and_an_open_top_are_words_among_numbers(rng):
    counts = rng.geometric(0.05, ROWS).tolist()
    stay = [f"{n} night{'s' * (n != 1)}" for n in counts]
    out = made({"stay": stay, "size": [str(n) if n < 30 else "30+" for n in counts]}).data
    assert out.stay.str.fullmatch(r"1 night|([2-9]|\d\d+) nights").all() and "1 night" in {
        *out.stay
    }
    assert out["size"].str.fullmatch(r"[12]?\d|30\+").all()


@pytest.mark.parametrize(
    ("spell", "pattern"),
    [
        (lambda x: f"{x:+.1f}", r"[+-]\d+\.\d|0\.0"),
        (lambda x: f"{x / 99:.2f}".replace("0.", "."), r"-?\d*\.\d\d(?<!0\.\d\d)"),
        (lambda x: f"{abs(x):.0f}{'-' if x < -1 else ''}", r"\d+-?"),
        (lambda x: f"${x:.2f}", r"\$-?\d+\.\d\d"),
        (lambda x: f"{abs(x):06.2f}", r"\d{3}\.\d\d"),
        (lambda x: f"{abs(round(x * 4) / 4):.2f}".removesuffix(".00"), r"\d+(\.(?!00)\d\d)?"),
        (lambda x: f"{round(x / 4):02}", r"-[1-9]\d?|\d\d"),
        (lambda x: f"{abs(x) * 50:03.0f}", r"\d{3}|[1-9]\d{3}"),
    ],
)
def test_signs_points_and_padding_are_kept(rng, spell, pattern):
    real = pd.Series([spell(x) for x in rng.normal(0, 20, ROWS)])
    out = made({"x": real}, epsilon=5).data.x
    assert out[~out.str.fullmatch(pattern)].tolist()[:3] == []
    assert out.str.len().mean() == pytest.approx(real.str.len().mean(), abs=0.45)


def test_one_quantity_in_two_spellings_is_still_a_quantity(rng):
    cells = [f"{n / 10:.{1 + n_ % 2}f}" for n_, n in enumerate(rng.integers(2_000, size=10 * ROWS))]
    assert made({"x": cells}, epsilon=100).model.descriptor.columns[0].entry()["type"] == "float"


def test_long_whole_doubles_are_written_without_an_exponent(rng, dpbeam_command):
    codes = [24051300100.0, 3.6e15, -123456789012.0, 12345678901.25]
    pd.DataFrame({"x": rng.choice(codes, ROWS)}).to_parquet("in.parquet")
    for name in "out.csv", "out.jsonl":
        dpbeam_command("synthesize", "in.parquet", "-o", name, "--epsilon", 9, "--seed", 1)
        with open(name) as file:
            cells = {line.strip('{"x:}\n') for line in file} - {""}
        assert cells == {"24051300100", "3600000000000000", "-123456789012", "12345678901.25"}


class Colour(enum.Enum):
    RED, BLUE = 1, 2


def test_object_columns_give_back_their_python_type(rng):
    start = datetime.datetime(2020, 1, 1)
    makers = [
        *(str, int, np.int32, lambda n: uuid.UUID(int=n % 3)),
        *(lambda n: n / 10, lambda n: n % 2 == 0, lambda n: decimal.Decimal(n).scaleb(-2)),
        *(lambda n: bytes([n % 3, 255]), lambda n: [*Colour][n % 2], lambda n: f"{n % 2 == 0}"),
        *(lambda n: fractions.Fraction(1, 2 + n % 3), lambda n: pd.Interval(n % 3, 9)),
        *(lambda n: datetime.timedelta(hours=n - 9), lambda n: datetime.timedelta(seconds=n / 2)),
        *(lambda n: pd.Timedelta(minutes=n), lambda n: pd.Timestamp(n * 3_600 * 10**9, tz="UTC")),
        *(lambda n: start + datetime.timedelta(hours=n), lambda n: datetime.time(n % 24, n % 60)),
        *(lambda n: start.date() + datetime.timedelta(n), lambda n: pd.Period("2020-01") + n % 9),
    ]
    numbers = rng.integers(400, size=ROWS).tolist()
    real = {f"c{n}": [make(x) if x else None for x in numbers] for n, make in enumerate(makers)}
    real = pd.DataFrame(real, dtype=object)
    out = made(real).data
    for name in real:
        own, theirs = out[name].dropna(), real[name].dropna()
        assert {*map(type, own)} == {type(theirs.iloc[0])}, theirs.iloc[0]
        assert own.isin(theirs).mean() > 0.15, theirs.iloc[0]


def test_one_cell_does_not_change_the_python_type_of_the_rest(rng):
    cells = [decimal.Decimal(n) for n in rng.integers(9, size=ROWS).tolist()]
    for real in cells, [1.0, *cells], ["1", *cells]:
        assert {*map(type, made(pd.DataFrame({"x": real}, dtype=object)).data.x)} == {
            decimal.Decimal
        }


def test_every_pandas_dtype_comes_back(rng):
    numbers = pd.Series(rng.integers(100, size=ROWS))
    days, words = (
        pd.Timestamp("2020-01-01") + pd.to_timedelta(numbers, "D"),
        numbers.mod(3).astype(str),
    )
    real = pd.DataFrame(
        {
            "cut": pd.cut(numbers, [-1, 9, 50, 100]),
            "floats": pd.cut(numbers / 7, [-np.inf, 0.5, 10.25, np.inf], right=False),
            "dates": pd.cut(days, pd.date_range("2019-12-01", periods=3, freq="100D")),
            "intervals": pd.arrays.IntervalArray.from_arrays(numbers % 3, numbers % 3 + 2),
            "ordered": pd.Categorical(numbers % 4, [3, 1, 2, 0], ordered=True),
            "objects": pd.Categorical(words, pd.Index([*"201"], object), ordered=True),
            "unordered": words.astype("category"),
            "days": days.dt.to_period("M").astype("category"),
            "periods": days.dt.to_period("D"),
            "zone": days.dt.tz_localize("Asia/Tokyo"),
            "sparse": numbers.astype("Sparse[int]"),
            "complex": numbers % 2 + 1j,
            **{own: numbers.astype(own) for own in ("uint8", "Float32", "int16[pyarrow]")},
            **{own: words.astype(own) for own in ("str", "string[python]")},
            "boolean": (numbers > 50).astype("boolean"),
        }
    )
    out = made(real).data
    assert {name: out[name].dtype for name in real if out[name].dtype != real[name].dtype} == {}
    assert [name for name in real if out[name].isin(real[name]).mean() < 0.9] == []


@pytest.mark.parametrize("route", ["pandas", "arrow", "parquet", "database"])
def test_levels_keep_their_order_and_a_rare_one_is_not_told(rng, route, dpbeam_command):
    levels = ["low", "secret", "mid", "unused", "high"]
    cells = ["secret", *rng.choice(levels[::2], ROWS)]
    real = pd.DataFrame({"risk": pd.Categorical(cells, levels, ordered=True), "n": 1})
    if route == "parquet":
        real.to_parquet("in.parquet")
        job = "synthesize", "in.parquet", "-o", "o.parquet", "--epsilon", 3, "--save-model", "m"
        assert dpbeam_command(*job).code == 0
        out, model = pd.read_parquet("o.parquet"), dpbeam.Model.load("m")
    elif route == "database":
        relations = {"tables": {"t": {"key": ["id"]}}}
        tables = {"t": real.assign(id=range(len(real)))}
        data, _, model = dpbeam.synthesize_tables(tables, relations=relations, epsilon=3)
        out = data["t"]
    else:
        out, _, model = made(real if route == "pandas" else pa.table(real), epsilon=3)
        out = out if route == "pandas" else out.to_pandas()
    assert (out.risk.cat.ordered, list(out.risk.cat.categories)) == (True, levels[::2])
    assert b"secret" not in pickle.dumps(model) and b"unused" not in pickle.dumps(model)
    assert any("ordered category" in fact for fact in model.ledger.assumed_public)


def test_a_run_of_numbers_gets_new_ones_and_unique_amounts_stay_amounts(rng):
    real = pd.DataFrame(
        {
            "a": rng.permutation(ROWS) + 1_001,
            "ticket_no": rng.choice(8 * 10**8, ROWS, replace=False).astype("int32") + 10**8,
            "b": rng.integers(10**8, size=ROWS),
            "c": rng.integers(ROWS, size=ROWS),
            "passport": pd.Series([f"X{n:07}" for n in range(ROWS)]).mask(rng.random(ROWS) < 0.3),
        }
    )
    out, ledger, _ = made(real, epsilon=10, rows=250_000)
    assert dict(out.dtypes) == dict(real.dtypes)
    for name in "a", "ticket_no", "passport":
        assert out[name].dropna().is_unique and out[name].dropna().isin(real[name]).mean() < 0.01
    assert out.ticket_no.between(10**8, 10**9).all()
    assert out.passport.isna().mean() == pytest.approx(0.3, abs=0.03)
    assert [out.b.mean(), out.c.mean()] == pytest.approx([real.b.mean(), real.c.mean()], rel=0.05)
    said = {text.split("'")[1]: text for text in ledger.warnings if "is unique" in text}
    assert ["new ids" in text for text in said.values()] == [True, True, False, True]
    assert "modelled as a quantity" in said["b"]
    assert not any("is declared" in text for text in made({"customer_id": real.a}).ledger.warnings)


def test_peoples_ids_keep_their_form_and_one_of_a_person_stays_with_them(rng):
    owners = np.repeat(np.arange(ROWS), 3)
    real = {"who": [f"PT{n:05}" for n in owners], "mail": [f"a{n}@b.org" for n in owners]}
    real |= {"visit": [f"V-{n:06}" for n in range(len(owners))], "x": owners % 3}
    out = made(real, person_id="who").data
    assert out.who.str.fullmatch(r"PT\d{5}").all() and out.visit.is_unique
    assert out.who.nunique() == out.mail.nunique() == len(out[["who", "mail"]].drop_duplicates())


def test_ids_in_a_table_of_a_database_are_unique_across_shards():
    tables = hospital(4_000)
    tables["stays"]["receipt"] = [f"R{n:08}" for n in range(len(tables["stays"]))]
    data, _, model = dpbeam.synthesize_tables(tables, relations=HOSPITAL, rows=150_000, **SETTINGS)
    assert len([*model._sampler.shards(150_000)]) > 1
    assert data["stays"].receipt.is_unique and data["stays"].receipt.str.fullmatch(r"R\d{8}").all()


def test_a_declared_pattern_grows_when_it_runs_out(rng):
    real = {"id": [f"A{n % 10}{n % 7}" for n in range(60)] + [None] * ROWS, "x": 1}
    schema = {"columns": {"id": {"type": "id", "pattern": r"[AB]\d{2}"}}}
    ids = made(real, schema=schema, rows=1_000).data.id
    assert ids.is_unique and ids[:200].str.fullmatch(r"[AB]\d\d").all()


@pytest.mark.parametrize(
    ("spec", "spell"),
    [
        ({"type": "date", "format": "%Y%m%d"}, lambda n: f"{2000 + n % 20}-01-{1 + n % 28:02}"),
        ({"type": "date", "format": "%Y%m%d"}, lambda n: str(10**7 + 10**4 * n + 9_999)),
        ({"type": "float", "prefix": "$"}, lambda n: f"{n} kg"),
        ({"type": "duration", "format": "%H:%M"}, lambda n: f"PT{n}M"),
        ({"type": "id", "pattern": "P[0-9]{4}"}, lambda n: f"visit-{n:06}"),
    ],
)
def test_a_declared_form_that_most_cells_do_not_fit_is_named(spec, spell):
    real = {"odd": [spell(n) for n in range(ROWS)], "x": ["a", "b"] * (ROWS // 2)}
    ledger = made(real, schema={"columns": {"odd": spec}}).ledger
    assert [text for text in ledger.warnings if "Most cells of 'odd' do not fit" in text]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"type": "date", "format": "%Y-%m"}, "digits alone"),
        ({"type": "id", "pattern": "P[0-9]{3}"}, "digits alone"),
        ({"type": "id", "pattern": "[0-9]+"}, "fixed counts"),
        ({"type": "duration"}, "stores it as int64"),
        ({"type": "date"}, "give their format"),
        ({"type": "duration", "format": "[%Y"}, "not one of a duration"),
        ({"type": "duration", "max": "long"}, "such as 90 days"),
        ({"type": "integer", "units": ["kg"]}, "a list, such as"),
    ],
)
def test_a_form_that_cannot_be_is_refused_with_its_remedy(spec, words):
    with pytest.raises(UserError, match=words):
        made({"x": range(ROWS), "y": 1}, schema={"columns": {"x": spec}})


def test_cells_outside_their_form_never_stop_a_job(rng):
    odd = ["", "x", "9" * 400, "-", "P", "1e999 kg", "99999999999999:00", "\0", "00000000", "-P1D"]
    drawn = {f"c{n}": family(rng) for n, family in enumerate(FAMILIES)}
    with warnings.catch_warnings(action="error"):
        out = made({name: own.cells + odd for name, own in drawn.items()}).data
    assert [faults(own, out[name].dropna().tolist()) for name, own in drawn.items()] == [[]] * 5


@pytest.fixture(scope="module")
def with_missing():
    rng = np.random.default_rng(0)
    is_missing, numbers = rng.random(ROWS) < 0.2, rng.integers(5, size=ROWS)
    columns = {
        "kids": pd.Series(numbers, dtype="Int64").mask(is_missing),
        "marked": np.where(is_missing, "NA", numbers.astype(str)),
        "country": np.where(is_missing, "NA", "FR"),
        "stay": pd.to_timedelta(numbers, "D").astype("m8[ns]").where(~is_missing),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(numbers, "D"),
        "flag": numbers > 2,
    }
    return made(columns).model


@pytest.mark.parametrize(
    "missing",
    [None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), "", "nan", "NULL", pa.scalar(None)],
)
def test_where_takes_any_spelling_of_missing(with_missing, missing):
    for name, text in ("kids", None), ("stay", None), ("marked", "NA"):
        assert with_missing.sample(9, where={name: missing})[name].to_pylist() == [text] * 9
    with pytest.raises(UserError, match="no rows"):
        with_missing.sample(9, where={"country": missing})


@pytest.mark.parametrize("kind", [np.array, pd.Series, pd.Index, pa.array, iter, frozenset])
def test_where_takes_arrays_of_any_value(with_missing, kind):
    wanted = {
        "kids": [1.0, 2.0],
        "stay": [datetime.timedelta(1), datetime.timedelta(3)],
        "day": [datetime.datetime(2020, 1, 2), datetime.datetime(2020, 1, 3)],
        "flag": [True],
        "country": ["NA"],
    }
    rows = with_missing.sample(200, where={name: kind(own) for name, own in wanted.items()})
    assert {n: {*rows[n].to_pylist()} for n in wanted} == {n: {*own} for n, own in wanted.items()}
