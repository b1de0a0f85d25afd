import datetime
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dpbeam
from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.classic_stream import ClassicStream
from dpbeam.algorithms.anonymizing.roles import Roles
from dpbeam.algorithms.anonymizing.settings import Classic
from dpbeam.castle import CASTLE, Parameters
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.hierarchy import parse_hierarchy
from dpbeam.errors import UserError
from dpbeam.privacy.randomness import Key
from tests.made_up import people

TRIPS = {"quasi_identifiers": ["TripDistance", "PickupLocationID"], "sensitive": "FareAmount"}
COLUMNS = {"mode": "classic", "quasi_identifiers": ["age", "pay"], "sensitive": "job"}


@pytest.mark.parametrize(
    ("settings", "originals"), [({}, 0.37), ({"k": 10, "max_delay": 200, "beta": 50}, 0.134)]
)
def test_it_loses_no_more_than_the_original(public_data, settings, originals):
    trips = pd.read_csv(public_data("castleguard/example.csv"))
    data, _, measures = dpbeam.anonymize(
        trips,
        **TRIPS,
        mode="classic",
        person_id="pid",
        many_groups=True,
        noise=False,
        seed=0,
        **settings,
    )
    spans = [
        (data[f"max{n}"] - data[f"min{n}"]) / np.ptp(trips[n]) for n in TRIPS["quasi_identifiers"]
    ]
    assert measures.information_loss == pytest.approx(np.mean(spans))
    assert np.mean(spans) <= originals
    assert len(data) >= 980


@pytest.mark.parametrize(
    ("cells", "spec", "values"),
    [
        (["flu", "NA", "n/a", " ", "?"], {}, 1),
        (["flu", "Flu", "FLU ", "flu", "gout"], {}, 2),
        (["caf\u00e9", "cafe\u0301", "a b", "a  b", "A_b"], {}, 2),
        (["1", "1.0", "01", "+1", "1e0"], {}, 1),
        (["0", "-0.0", "1,500", "1500", "$1500.00"], {}, 2),
        (["2024-01-31", "31/01/2024", "2024-01-31 00:00", "2024-02-01", "NaT"], {}, 2),
        ([1.0, float("nan"), None, 1.0, 1.0], {}, 1),
        (["1.2", "1.4", "many", "-9", "1"], {"type": "integer", "missing": ["-9"]}, 1),
        (
            ["none", "some", "some", "NA", "some"],
            {"values": ["none", "some"], "type": "category"},
            2,
        ),
    ],
)
def test_l_counts_values_and_not_spellings(cells, spec, values):
    table = pa.table({"x": range(5), "s": cells})
    settings = {"quasi_identifiers": ["x"], "sensitive": "s", "schema": {"columns": {"s": spec}}}
    assert not len(dpbeam.anonymize(table, mode="classic", l=values + 1, **settings).data)
    assert len(dpbeam.anonymize(table, mode="classic", l=values, **settings).data) == 5


def test_a_table_sorted_by_person_loses_no_rows_and_hides_its_order():
    table = pa.table({"who": np.arange(2_000) // 20, "x": np.arange(2_000), "s": np.arange(2_000)})
    data, ledger, _ = dpbeam.anonymize(
        table, mode="classic", quasi_identifiers=["x"], sensitive="s", person_id="who", seed=0
    )
    assert len(data) >= 1_980 and abs(np.corrcoef(data["s"], np.arange(len(data)))[0, 1]) < 0.5
    assert "order" not in ledger.statement and "one group" in ledger.statement


@pytest.mark.parametrize(
    ("name", "cells"),
    [("patient_id", np.arange(600) // 2), ("x7", [f"u{n % 50}@example.org" for n in range(600)])],
)
def test_a_column_of_people_that_repeats_needs_an_answer(name, cells):
    table = people(600).append_column(name, pa.array(cells))
    for schema in (None, {"columns": {name: "drop"}}):
        with pytest.raises(UserError, match=f"'{name}' may identify people, and its values repeat"):
            dpbeam.anonymize(table, **COLUMNS, schema=schema)
    for answer in ({"person_id": name}, {"schema": {"columns": {name: "category"}}}):
        assert len(dpbeam.anonymize(table, **COLUMNS, **answer).data) > 500


def test_an_id_that_does_not_repeat_needs_an_answer_only_where_it_cannot_be_counted():
    table = people(100).append_column("id", pa.array([None] * 10 + [*range(90)]))
    assert len(dpbeam.anonymize(table, **COLUMNS).data) > 90
    with pytest.raises(UserError, match="cannot check that each has one row"):
        dpbeam.anonymize(table, **COLUMNS | SAFE)


def test_pycanon_agrees_on_a_real_table(public_data):
    from pycanon import anonymity

    adult = pd.read_csv(public_data("adult/adult.csv.gz"), nrows=2_000)
    columns = {
        "mode": "classic",
        "quasi_identifiers": ["age", "education", "sex"],
        "sensitive": "occupation",
    }
    data = dpbeam.anonymize(adult, **columns, k=8, l=4, max_delay=100, beta=20, seed=0).data
    generalised = list(data.columns[:-1])
    assert anonymity.k_anonymity(data, generalised) == 8
    assert anonymity.l_diversity(data, generalised, ["occupation"]) == 4


def test_columns_keep_their_types_and_others_are_dropped():
    frame = people(200).to_pandas().astype({"age": "Int16", "job": "category", "pay": "float32"})
    frame["seen"] = pd.date_range("2024-03-30", periods=200, freq="h", tz="Europe/Paris")
    frame["job"] = frame["job"].cat.add_categories("unused")
    data, ledger, _ = dpbeam.anonymize(
        frame, mode="classic", quasi_identifiers=["AGE", "pay", "seen", "member"], sensitive="job"
    )
    assert list(data)[:3] == ["minage", "spcage", "maxage"] and list(data)[12:] == ["job"]
    for name in ("age", "pay", "seen"):
        assert data[f"spc{name}"].dtype == frame[name].dtype
    assert "unused" not in data["job"].cat.categories
    assert set(data["minmember"]) <= {"true", "false", "false|true"}
    assert (ledger.guarantee, ledger.epsilon) == ("k_anonymity", None)
    assert "not differential privacy" in ledger.statement


@pytest.mark.parametrize(
    ("cells", "low", "high"),
    [
        (["1,5", "12,25", "3"], "1,5", "12,25"),
        (["$1,200.50", "$3.00", "$40.00"], "$3.00", "$1200.50"),
        (["00501", "90210", "02134"], "00501", "90210"),
        (["12/31/2023", "01/02/2024", "01/15/2024"], "12/31/2023", "01/15/2024"),
        (
            ["2024-01-01T08:30:00Z", "2023-05-06T23:59:59Z"],
            "2023-05-06T23:59:59Z",
            "2024-01-01T08:30:00Z",
        ),
        (["08:30", "17:45", "12:00"], "08:30", "17:45"),
        (["7", "N", "N", "N"], None, None),
        (["a|b", "c", None], "|a\\|b|c", "|a\\|b|c"),
    ],
)
def test_text_is_generalised_as_what_it_spells(cells, low, high):
    table = pa.table({"x": cells, "s": range(len(cells))})
    data = dpbeam.anonymize(
        table, mode="classic", quasi_identifiers=["x"], sensitive="s", k=len(cells), noise=False
    ).data
    assert (data["minx"][0].as_py(), data["maxx"][0].as_py()) == (low, high)


def test_cells_that_are_not_numbers_are_counted_and_never_published():
    table = pa.table({"x": [*map(str, range(20)), "secret", "NA", None], "s": range(23)})
    data, _, measures = dpbeam.anonymize(
        table, mode="classic", quasi_identifiers=["x"], sensitive="s", k=3, seed=0
    )
    assert (measures.unreadable_cells, len(data)) == (1, 23)
    assert "secret" not in str(data.to_pydict())


def test_dates_that_could_be_either_way_round_need_a_format():
    table = pa.table({"x": ["01/02/2024", "02/01/2024"], "s": [1, 2]})
    settings = {
        "quasi_identifiers": ["x"],
        "sensitive": "s",
        "k": 2,
        "noise": False,
        "mode": "classic",
    }
    with pytest.raises(UserError, match="day first or month first"):
        dpbeam.anonymize(table, **settings)
    schema = {"columns": {"x": {"type": "date", "format": "%d/%m/%Y"}}}
    assert (
        dpbeam.anonymize(table, **settings, schema=schema).data["minx"][0].as_py() == "02/01/2024"
    )


def test_noise_stays_within_the_schemas_range():
    schema = {"columns": {"since": {"type": "date", "min": "2012-01-01", "max": "2018-01-01"}}}
    data = dpbeam.anonymize(
        people(300),
        mode="classic",
        quasi_identifiers=["since"],
        sensitive="job",
        schema=schema,
        phi=1,
    ).data
    assert min(filter(None, data["minsince"].to_pylist())) == datetime.date(2012, 1, 1)
    assert max(filter(None, data["maxsince"].to_pylist())) == datetime.date(2018, 1, 1)


@pytest.mark.parametrize("rows", [0, 4])
def test_too_few_people_publish_nothing_and_it_says_so(rows):
    data, ledger, measures = dpbeam.anonymize(people(4)[:rows], **COLUMNS)
    assert (data.shape, measures.suppressed) == ((0, 7), rows)
    assert ledger.warnings[0].startswith("Nothing was published")


SAFE = {"mode": "safe", "epsilon": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({name: 0}, "whole number from 1") for name in ("k", "max_delay", "beta", "mu", "l")),
        ({"k": 2.5}, "whole number"),
        ({"k": 11}, "too few to gather k = 11"),
        ({"phi": 0}, "phi must"),
        ({"phi": float("nan")}, "phi must"),
        ({"big_beta": 1.1}, "from 0 to 1"),
        ({"delta": 10}, "CASTLE's delta is --max-delay"),
        ({"sensitive": "jbo"}, "Did you mean 'job'"),
        ({"person_id": "age"}, "named twice"),
        ({"keep": ["Age"]}, "named twice"),
        ({"quasi_identifiers": []}, "No quasi-identifier"),
        ({"hierarchies": {"job": {"a": ["b"]}}}, "would do nothing"),
        ({"schema": {"columns": {"age": "date"}}}, "stores it as"),
        ({"mode": None}, "Choose a mode"),
        ({"mode": "fast"}, "classic, safe"),
        ({"mode": "safe"}, "needs a budget"),
        (SAFE | {"k": 5}, "belongs to classic"),
        (SAFE | {"big_beta": 1}, "between 0 and 1"),
        (SAFE | {"window": "1 fortnight"}, "length of time"),
        (SAFE | {"window": "1h"}, "--time-column"),
        (SAFE | {"time_column": "since"}, "needs a window"),
        (SAFE | {"window": "1d", "time_column": "since", "max_windows": 3}, "--start"),
        (SAFE, "grid that is fixed beforehand"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        dpbeam.anonymize(people(20), **COLUMNS | settings)


@pytest.mark.parametrize(
    ("days", "format", "first"),
    [
        (["01/02/2024", "01/25/2024"], None, None),
        (["01/02/2024", "01/03/2024"], None, None),
        (["01/02/2024", "01/25/2024"], "%m/%d/%Y", "2024-01-02"),
        (["02/01/2024", "25/01/2024"], None, "2024-01-02"),
        (["2024-01-02", "2024-01-03"], None, "2024-01-02"),
    ],
)
def test_safe_mode_does_not_misread_month_first_dates(days, format, first):
    table = pa.table({"at": days * 400, "age": [1] * 800, "pay": [1] * 800, "job": [1] * 800})
    columns = {name: {"type": "integer", "min": 0, "max": 3} for name in ("age", "pay", "job")}
    columns |= {"at": {"type": "date", "format": format}} if format else {}
    job = COLUMNS | SAFE | {"schema": {"columns": columns}, "window": "1d", "time_column": "at"}
    if first:
        assert str(dpbeam.anonymize(table, **job, seed=0).data["windowStart"][0]).startswith(first)
    else:
        with pytest.raises(UserError, match="may be month first"):
            dpbeam.anonymize(table, **job)


def test_hierarchy_files():
    hierarchy = parse_hierarchy("\ufeffa;x, y;*\r\nb;x, y;*\r\n\r\nc;z;*\r\n".encode(), "h.csv")
    a, b, c = map(hierarchy.lift, "abc")
    assert [hierarchy.label(hierarchy.join(a, other)) for other in (a, b, c)] == ["a", "x, y", "*"]
    assert [hierarchy.loss(hierarchy.join(a, other)) for other in (a, b, c)] == [0, 0.5, 1]
    assert parse_hierarchy("e\u0301,x".encode("utf-16"), "h.csv").lift("\u00e9") == ("x", "\u00e9")
    for content, message in [
        (b"a,x\na,y", "line 2"),
        (b"a\nb", "no hierarchy"),
        (b"\xff,a", "UTF-8"),
        (b'"a"b,c', "quotes"),
    ]:
        with pytest.raises(UserError, match=message):
            parse_hierarchy(content, "h.csv")


def trips(rows):
    rng = np.random.default_rng(0)
    columns = {
        "pid": rng.integers(0, 30, rows),
        "far": rng.random(rows).round(2),
        "fare": range(rows),
    }
    return pd.DataFrame(columns)


def test_the_originals_interface_gives_a_streams_rows_each_on_time():
    frame, published = trips(120), []
    castle = CASTLE(published.append, ["far"], "fare", Parameters(l=2), seed=1)
    for place, row in frame.iterrows():
        before = len(published)
        castle.insert(row)
        assert all(place - out["fare"] <= 10 for out in published[before:])
    castle.flush()
    roles = Roles.of(["far"], "fare", "pid").bound(Header.of(pa.Schema.from_pandas(frame, False)))
    plan = ClassicPlan(roles=roles, method=Classic(l=2, many_groups=True))
    stream = ClassicStream(plan, Key.draw(1))
    expected = pa.concat_batches([*stream.add(pa.record_batch(frame)), *stream.flush()])
    pd.testing.assert_frame_equal(pd.DataFrame(published), expected.to_pandas(), check_dtype=False)
    assert vars(castle.measures) == pytest.approx(vars(stream.measures))


def test_the_originals_interface_keeps_what_the_original_lacks():
    published, jobs = [], {"job": {"nurse": ["health"], "doctor": ["health"]}}
    castle = CASTLE(published.append, ["job"], "dx", Parameters(k=2, l=2), hierarchies=jobs)
    castle.insert({"job": "nurse", "dx": "flu"})
    castle.insert({"job": "doctor", "dx": "NA"})
    castle.flush()
    assert published[0]["minjob"] == "health" and published[0]["spcjob"] in jobs["job"]


def test_the_originals_defaults():
    assert vars(Parameters()) == pytest.approx(
        {
            "k": 5,
            "delta": 10,
            "beta": 5,
            "mu": 5,
            "l": 1,
            "phi": 69.3147181,
            "big_beta": 1,
            "dp": True,
        }
    )
    with pytest.raises(UserError, match="too few to gather"):
        CASTLE(print, ["far"], "fare", Parameters(k=25))


def test_cycle_forces_the_oldest_out_and_malformed_rows_are_counted():
    published, value = [], datetime.timedelta(3)
    castle = CASTLE(published.append, ["far"], "fare", Parameters(k=2, dp=False))
    castle.cycle()
    with pytest.raises(UserError, match="no such column"):
        castle.insert({"pid": 1, "fare": 1})
    for row in (
        {"pid": 1, "far": 1, "fare": value},
        {"pid": 2},
        None,
        {"pid": 2, "far": 3, "fare": 0},
    ):
        castle.insert(row)
    assert not published
    castle.cycle()
    assert [(row["minfar"], row["maxfar"]) for row in published] == [(1, 3)] * 2
    assert {row["fare"] for row in published} == {value, 0}
    assert castle.measures.malformed == 2


def test_flush_warns_if_one_person_was_all_there_was():
    castle = CASTLE(pytest.fail, ["far"], "fare")
    for _, row in trips(30).assign(pid=7).iterrows():
        castle.insert(row)
    with pytest.warns(UserWarning, match="Nothing was published"):
        castle.flush()


def test_the_classifier_example(public_data, tmp_path, monkeypatch, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/anonymized_classifier.py"))
    example["TRIED"].update(k=[5], phi=[0.01], big_beta=[0.5])
    arguments = [
        public_data("castleguard/diabetes.csv"),
        tmp_path / "a.png",
        "--folds",
        2,
        "--repeats",
        1,
    ]
    monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
    example["main"]()
    real, usual, drowned, _ = map(float, re.findall(r": ([\d.]+)", capsys.readouterr().out))
    assert usual > real - 0.05 and usual > drowned + 0.05
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
