from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.algorithms.anonymizing import safe_plan
from dpbeam.algorithms.anonymizing.safe_counts import COUNTS, ExactWindowCounts
from dpbeam.algorithms.anonymizing.safe_plan import SafePlan
from dpbeam.algorithms.anonymizing.safe_stream import SafeStream
from dpbeam.algorithms.anonymizing.settings import config_from
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.privacy.randomness import Key

NAMES = ["who", "at", "age", "job"]
GRID = {
    "age": {"type": "integer", "min": 0, "max": 100, "bins": 2},
    "job": {"type": "category", "values": ["clerk", "nurse"]},
}
KEY = Key.draw(0)


def plan_for(person_id="who", grid=GRID, origin=None, hierarchies=None, **settings):
    schema = {"columns": grid} | ({"origin": origin} if origin else {})
    roles = {"quasi_identifiers": ["age"], "sensitive": "job", "person_id": person_id}
    method = {"mode": "safe", "epsilon": 1, "window": 60, "time_column": "at", **settings}
    config = config_from(roles | method | {"schema": schema, "hierarchies": hierarchies})
    return SafePlan(replace(config, roles=config.roles.bound(Header.of(NAMES))))


def batch_of(rows):
    columns = [[None if r[n] is None else str(r[n]) for r in rows] for n in range(4)]
    return pa.record_batch([pa.array(column, pa.string()) for column in columns], NAMES)


def crowd(people=300, at=0, age=30, job="clerk", first=0):
    return [(first + n, at, age, job) for n in range(people)]


def exact(plan, *batches):
    counts = ExactWindowCounts()
    for rows in batches:
        counts.add(plan.entries(batch_of(rows)))
    return Counter({(r["window"], r["cell"]): r["people"] for r in counts.take().to_pylist()})


def run(plan, rows):
    stream = SafeStream(plan, KEY)
    return [row for b in [*stream.add(batch_of(rows)), *stream.flush()] for row in b.to_pylist()]


TIMES = st.sampled_from([0, 59.9, 60, 130, -5, 1e18, "1970-01-01T02:00:30+02:00", "soon", None])
AGES = st.sampled_from([1, 49, 50, 100, -3, 1e300, "7,5", "1,000", "€5", "old", "NA", "", None])
CELLS = st.tuples(TIMES, AGES, st.sampled_from(["clerk", " nurse ", "spy", "", None]))
ROWS = st.lists(st.tuples(st.sampled_from([1, 2, " 2", 3, "NA", None]), CELLS), max_size=25).map(
    lambda rows: [(who, *cells) for who, cells in rows]
)


@given(ROWS, st.lists(CELLS, max_size=12), st.randoms())
def test_a_person_adds_one_to_one_cell_of_a_window_and_moves_nobody(others, own, random):
    plan, rows = plan_for(), [*others, *(("new", *cells) for cells in own)]
    random.shuffle(rows)
    without, with_them = exact(plan, others), exact(plan, rows[::2], rows[1::2])
    assert not without - with_them
    assert with_them - without == exact(plan, [row for row in rows if row[0] == "new"])
    assert set(Counter(w for w, _ in (with_them - without).elements()).values()) <= {1}


@given(ROWS, CELLS)
def test_without_ids_a_row_adds_at_most_one(others, cells):
    plan = plan_for(None)
    without, with_it = exact(plan, others), exact(plan, [(0, *cells), *others])
    assert not without - with_it
    assert (with_it - without).total() <= 1


def test_the_output_is_sorted_cells_whatever_the_order_of_the_input():
    rows = [
        *crowd(at=70),
        *crowd(age=80, job="nurse"),
        *crowd(first=300),
        *crowd(40, job="spy", first=900),
    ]
    published = run(plan_for(), rows)
    assert published == run(plan_for(), rows[::-1])
    assert list(published[0]) == ["windowStart", "windowEnd", "minage", "maxage", "job"]
    cells = Counter(
        (r["windowStart"].timestamp(), r["minage"], r["maxage"], r["job"]) for r in published
    )
    assert list(cells) == [(0, 0, 49, "clerk"), (0, 50, 100, "nurse"), (60, 0, 49, "clerk")]
    assert all(90 < count < 175 for count in cells.values())


def test_a_flood_counts_once_but_equal_rows_of_many_people_do_not():
    flood = [(1, second % 60, 30, "clerk") for second in range(2_000)]
    assert run(plan_for(), flood) == []
    assert len(run(plan_for(None), flood)) == pytest.approx(0.44 * 2_000, abs=120)


def test_odd_cells_come_out_only_as_cells_of_the_grid():
    rows = [*crowd(age="secret", job="spy"), *crowd(age=999, job=None, first=300)]
    cells = {(r["minage"], r["maxage"], r["job"]) for r in run(plan_for(), rows)}
    assert cells == {(None, None, "*"), (50, 100, None)}


def test_a_hierarchy_publishes_parents():
    plan = plan_for(hierarchies={"job": {"nurse": ["health", "*"], "doctor": ["health", "*"]}})
    rows = [*crowd(100, job="nurse"), *crowd(100, job="doctor", first=100)]
    assert {row["job"] for row in run(plan, rows)} == {"health"}


@pytest.mark.parametrize(
    ("spec", "cells"),
    [
        ({"type": "integer", "min": 0, "max": 99, "bins": 4}, "0 24 25 49 50 74 75 99"),
        ({"type": "integer", "min": 1, "max": 3}, "1 1 2 2 3 3"),
        ({"type": "integer", "min": 5, "max": 5}, "5 5"),
        ({"type": "float", "min": 0, "max": 0.3, "bins": 3}, "0 0.1 0.1 0.2 0.2 0.3"),
        (
            {"type": "date", "min": "2024-01-01", "max": "2024-01-14", "bins": 2},
            "2024-01-01 2024-01-07 2024-01-08 2024-01-14",
        ),
        (
            {"type": "time", "min": "00:00", "max": "12:00", "bins": 2},
            "00:00:00 05:59:59 06:00:00 12:00:00",
        ),
    ],
)
def test_bins(spec, cells):
    dimension = plan_for(grid=GRID | {"age": spec}).grid[0]
    lows, highs = (labels[:-1] for labels in dimension.labels(as_text=True))
    assert " ".join(f"{a} {b}" for a, b in zip(lows, highs, strict=True)) == cells
    assert dimension.encode(lows).tolist() == list(range(len(lows)))


def test_only_the_declared_windows_are_published():
    plan = plan_for(start="1970-01-01T00:01:10", max_windows=2)
    rows = [row for at in (69, 70, 189, 190) for row in crowd(at=at)]
    assert {row["windowStart"].timestamp() for row in run(plan, rows)} == {70, 130}
    ledger = plan.ledger()
    assert (ledger.guarantee, ledger.epsilon, ledger.delta) == ("differential_privacy", 1, 1e-9)
    assert (ledger.parameters["total_epsilon"], ledger.parameters["total_delta"]) == (2, 2e-9)
    assert "in one window" in ledger.unit and not ledger.warnings
    assert "no bound" in plan_for().ledger().warnings[0]


def test_a_learnt_schema_adds_its_cost_if_it_protected_the_same_people():
    origin = {"epsilon": 0.5, "delta": 1e-9}
    with pytest.raises(UserError, match="Learn it again"):
        plan_for(origin=origin)
    ledger = plan_for(
        origin=origin | {"person_id": "who"}, start="2024-01-01", max_windows=3
    ).ledger()
    assert (ledger.epsilon, ledger.parameters["total_epsilon"]) == (1.5, 3.5)


def test_windows_close_by_the_clock_and_never_by_a_row():
    stream = SafeStream(plan_for(lateness=10), KEY)

    def add(rows, now):
        return list(stream.add(batch_of(rows), now))

    assert not add([*crowd(150), ("early", 5_000, 30, "clerk")], now=5)
    assert not add(crowd(150, first=150), now=69)
    (published,) = stream.expire(70)
    assert published.to_pylist() == run(plan_for(), crowd(300))
    assert not add(crowd(first=300), now=71)
    assert not add(crowd(first=600), now=5)  # the clock was set back
    assert not list(stream.flush())


def test_pieces_cut_a_large_cell_and_lose_nobody(monkeypatch):
    monkeypatch.setattr(safe_plan, "OUTPUT_ROWS", 100)
    plan, counts = plan_for(), pa.table([[0, 0, 1, 1], [1, 2, 0, 1], [100, 250, 60, 90]], COUNTS)
    batches = list(map(plan.rows, plan.pieces([counts[2:], counts[:2]])))
    assert list(map(len, batches)) == [100] * 5
    assert pa.concat_batches(batches) == plan.rows(counts)


@pytest.mark.parametrize(
    "spec", [{}, {"type": "integer", "min": 0}, {"type": "category"}, {"type": "text"}]
)
def test_a_column_without_a_public_grid_is_refused(spec):
    for name in GRID:
        with pytest.raises(UserError, match=f"{name!r} has none"):
            plan_for(grid=GRID | {name: spec})


def test_a_start_in_1970_is_in_the_ledger_as_a_time():
    assert plan_for(start="1970-01-01").ledger().parameters["start"] == "1970-01-01T00:00:00+00:00"
