from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dpbeam import Accountant, UserError
from dpbeam.algorithms.discovery.contributions import Contributions, CountContributions
from dpbeam.algorithms.stage import State
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.schema_files import load_schema
from dpbeam.privacy.bounding import MAX_CHOSEN_CAP
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.unit import MAX_CAP, PrivacyUnit
from tests.counting import by_unit, one_ways


def kept(table, cap, seed=0, buckets=1, pieces=1, schema=None):
    """Each person's kept rows, in their order."""
    unit, rows = PrivacyUnit.of(Header.of(table.schema), schema or Schema(), "id", cap), {}
    for bucket in by_unit(unit, table, buckets, pieces, Key.draw(seed)):
        for row in bucket.capped(cap).rows.to_pylist():
            rows.setdefault(row["id"], []).append(row["x"])
    return rows


def table_of(rows):
    schema = pa.schema({"id": pa.string(), "x": pa.int64()})
    return pa.Table.from_pylist([{"id": id, "x": x} for id, x in rows], schema)


ROWS = st.lists(st.tuples(st.sampled_from("abcde"), st.none() | st.integers(0, 5)), max_size=60)


@given(ROWS, st.integers(1, 6), st.integers(1, 4), st.integers(1, 4), st.randoms())
def test_the_choice_depends_on_that_persons_rows_alone(rows, cap, buckets, pieces, random):
    everyone = kept(table_of(rows), cap)
    assert {id: len(xs) for id, xs in everyone.items()} == {
        id: min(count, cap) for id, count in Counter(id for id, _ in rows).items()
    }
    assert not Counter((id, x) for id, xs in everyone.items() for x in xs) - Counter(rows)
    others = [row for row in rows if row[0] != "a"]
    random.shuffle(others)
    everyone.pop("a", None)
    assert kept(table_of(others), cap, buckets=buckets, pieces=pieces) == everyone


def test_each_row_has_the_same_chance_even_among_copies():
    xs = [0] * 6 + [1, 1, 2, 3]
    table = table_of([(f"p{person}", x) for person in range(4_000) for x in xs])
    first = np.bincount([rows[0] for rows in kept(table, 1).values()])
    assert stats.chisquare(first, 400 * np.bincount(xs)).pvalue > 1e-6
    assert kept(table, 1) != kept(table, 1, seed=1)


def test_long_cells_that_end_alike_do_not_tie():
    rows = {"id": [f"p{n // 2}" for n in range(600)], "x": [c + " " * 1_100 for c in "AB" * 300]}
    everyone = kept(pa.table(rows), 1)
    del everyone["p0"]
    assert kept(pa.table(rows)[2:], 1) == everyone
    assert len({xs[0] for xs in everyone.values()}) == 2


def test_rows_without_an_id_are_dropped_and_spaces_make_no_second_person():
    ids = [None, "", " ", "NA", "null", "-9", "a", " a", "a "]
    schema = load_schema({"columns": {"id": {"missing": ["-9"]}}})
    rows = kept(table_of([(id, 1) for id in ids]), 2, buckets=5, schema=schema)
    assert [id.strip() for id, xs in rows.items() for _ in xs] == ["a", "a"]


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([1.5, 1.5, float("nan"), 2]),
        pa.array([7, 7, None, 8], pa.uint8()),
        pa.array(["a", "a", None, "b"], pa.string_view()),
        pa.array([b"\xff", b"\xff", None, b"b"]),
        pa.array(["a", "a", None, "b"]).dictionary_encode(),
    ],
    ids=lambda ids: str(ids.type),
)
def test_ids_of_any_type(ids):
    assert sorted(map(len, kept(pa.table({"id": ids, "x": range(4)}), 9).values())) == [1, 2]


def test_a_giant_is_held_at_the_ceiling_and_counted_whole():
    table = pa.table({"id": np.zeros(200_000, int), "x": np.arange(200_000)})
    (people,) = by_unit(PrivacyUnit.of(Header.of(table.schema), Schema(), "id"), table, pieces=4)
    assert (people.rows.num_rows, people.sizes.tolist()) == (MAX_CHOSEN_CAP, [200_000])


@pytest.mark.parametrize(
    ("person", "cap", "words"),
    [("idd", 1, "Did you mean 'id'"), ("id", 0, "from 1 to"), ("id", 1.5, "whole number")],
)
def test_bad_settings(person, cap, words):
    with pytest.raises(UserError, match=words):
        PrivacyUnit.of(Header.of(["id", "x"]), Schema(), person, cap)


def contributions_of(sizes, epsilon=1.0, seed=0, cap=None, pure=False):
    accountant = Accountant(epsilon, pure_share=float(pure))
    grant = accountant.allot("people", 0.05, pure=pure).claim()
    exact = one_ways(np.bincount(np.asarray(sizes, int) - 1, minlength=MAX_CAP))
    stage, curator = (
        CountContributions(grant, accountant.terms, cap),
        Curator(grant, Key.draw(seed)),
    )
    return stage.learn(State(), {"sizes": exact}, curator)[Contributions], curator.receipt()


@pytest.mark.parametrize("pure", [False, True])
def test_the_histogram_follows_the_sizes_and_ignores_a_lone_giant(pure):
    sizes = np.random.default_rng(0).gamma(2, 20, 50_000).astype(int) + 1
    for seed in range(3):
        found, receipt = contributions_of([*sizes, 60_000], seed=seed, cap=30, pure=pure)
        assert found.people == pytest.approx(50_000, rel=0.03)
        assert found.rows == pytest.approx(sizes.sum(), rel=0.08)
        dropped = dict(receipt.parameters)["noisy_rows_over_cap"]
        assert dropped == pytest.approx((sizes - 30).clip(0).sum(), rel=0.15)


def test_a_panel_keeps_its_one_size_and_that_is_the_cap():
    found, _ = contributions_of([52] * 100_000)
    assert found.weights[51] > 0.99 * found.weights.sum()
    assert found.cap == 52


def test_the_cap_is_near_the_median_and_rises_with_few_people_or_little_noise():
    sizes = np.random.default_rng(0).gamma(2, 20, 5_000).astype(int) + 1
    tight, usual, loose = (contributions_of(sizes, epsilon)[0].cap for epsilon in (0.5, 20, 5_000))
    assert usual == pytest.approx(np.median(sizes), rel=0.3)
    assert tight > usual < loose


def test_nobody_gives_a_warning():
    found, receipt = contributions_of([])
    assert found.cap >= 1
    assert "too few people" in receipt.warnings[0]


@pytest.mark.parametrize("spelling", ["%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y%j"])
def test_a_long_history_keeps_a_keyed_run_of_consecutive_rows(spelling):
    unit = PrivacyUnit(person=Field("id"), order=Field("day"), max_rows=70)
    days = pd.date_range("2020-01-01", periods=500).strftime(spelling)
    rows = pd.DataFrame({"id": "long", "day": days, "place": range(500)})
    other = rows.assign(id="other")[:90]

    def kept(frame, seed, pieces=1):
        table = pa.Table.from_pandas(
            frame.sample(frac=1, random_state=pieces), preserve_index=False
        )
        (own,) = by_unit(unit, table, pieces=pieces, key=Key.draw(seed))
        found = own.rows.to_pandas()
        return found.place[found.id == "long"].to_list()

    runs = [kept(rows, seed) for seed in range(6)]
    assert all(sorted(run) == list(range(min(run), min(run) + 70)) for run in runs)
    assert len({min(run) for run in runs}) > 3
    assert kept(pd.concat([rows, other]), 0, pieces=4) == runs[0]
