"""The parts of private k-means, each against a plain reference."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.algorithms.kmeans import kccm
from dpbeam.algorithms.kmeans.axes import (
    AMBIGUOUS,
    BLANK,
    FITS,
    MISSING,
    OUTSIDE,
    UNIT,
    UNREADABLE,
)
from dpbeam.algorithms.kmeans.elbow import bend
from dpbeam.algorithms.kmeans.grid import Grid, summarize_grid
from dpbeam.algorithms.kmeans.hash_tree import HashTree
from dpbeam.algorithms.kmeans.inspection import Inspection
from dpbeam.algorithms.kmeans.lloyd import kmeans
from dpbeam.algorithms.kmeans.means import Nearest, Shares, noisy_means
from dpbeam.algorithms.kmeans.plan import ClusterConfig, PlanSpace
from dpbeam.algorithms.kmeans.search import Summary
from dpbeam.algorithms.kmeans.space import Chunk, fixed
from dpbeam.algorithms.pgm.simplex import onto_simplex
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema_files import load_schema
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.sums import Votes, ring_edges
from tests.counting import merged_parts, result_of

NUMBER = {"type": "float", "min": -1, "max": 1}


def space_of(separator=None, **columns):
    header = Header(Header.of(list(columns)).fields, separator)
    return PlanSpace(
        ClusterConfig(k=1, epsilon=1, schema=load_schema({"columns": columns})), header
    )._space(None)


MIXED = space_of(a=NUMBER, b=NUMBER, c=NUMBER, d={"type": "category", "values": ["x", "y"]})


def some_points(rows, seed=0, blanks=0.2):
    rng = np.random.default_rng(seed)
    numbers = np.where(rng.random((3, rows)) < blanks, BLANK, rng.integers(-UNIT, UNIT, (3, rows)))
    return np.vstack([numbers, rng.integers(3, size=rows)]).astype(np.int16)


def some_centres(count, seed=0):
    return MIXED.confine(np.random.default_rng(seed).uniform(-1.2, 1.2, (count, MIXED.width)))


def batches(query, *pieces):
    return [pa.record_batch(list(points), query.space.names) for points in pieces]


def answer(query, *pieces):
    return result_of(query.statistic(1), batches(query, *pieces))


def curator(epsilon, seed=0):
    return Curator(Grant("test", 0, epsilon=epsilon), Key.draw(seed))


@pytest.mark.parametrize(
    ("spec", "separator", "cells"),
    [
        (
            {"type": "integer", "min": 0, "max": 100, "missing": ["99"]},
            ",",
            {
                " 25 ": (25, FITS),
                "$50": (50, FITS),
                "1e300": (100, OUTSIDE),
                "-3": (0, OUTSIDE),
                "99": (None, MISSING),
                "": (None, MISSING),
                "N/A": (None, MISSING),
                "old": (None, UNREADABLE),
            },
        ),
        (
            {"type": "float", "min": 0, "max": 100},
            ";",
            {"12,5": (12.5, FITS), "12.5": (12.5, FITS), "93.994": (93.994, FITS)},
        ),
        ({"type": "float", "min": 0, "max": 2_000}, ";", {"1.500": (1_500, AMBIGUOUS)}),
        ({"type": "float", "min": 0, "max": 2_000}, ",", {"1.500": (1.5, AMBIGUOUS)}),
        (
            {"type": "float", "min": 0, "max": 2e3, "decimal_mark": ","},
            ",",
            {"1.500": (1_500, FITS)},
        ),
        (
            {"type": "date", "min": "1970-01-01", "max": "1970-12-31"},
            ",",
            {
                "1970-02-03": (33, FITS),
                "13/01/1970": (12, FITS),
                "01/13/1970": (12, FITS),
                "01/02/1970": (None, AMBIGUOUS),
            },
        ),
        (
            {"type": "date", "min": "1970-01-01", "max": "1970-12-31", "format": "%m/%d/%Y"},
            ",",
            {"01/02/1970": (1, FITS)},
        ),
        (
            {"type": "datetime", "min": "1970-01-01", "max": "1970-01-02"},
            ",",
            {"1970-01-02 18:00:00": (1.75, FITS)},
        ),
        ({"type": "time", "min": "06:00", "max": "18:00"}, ",", {"07:30": (7.5, FITS)}),
        ({"type": "float", "min": 5, "max": 5}, ",", {"5": (5, FITS), "6": (5, OUTSIDE)}),
        ({"type": "float", "min": -1.7e308, "max": 1.7e308}, ",", {"0": (0, FITS)}),
    ],
)
def test_cells_are_read_by_fixed_rules(spec, separator, cells):
    [axis] = space_of(separator, a=spec).ranges
    points, flaws = axis.encode(pa.array(list(cells)))
    values = np.where(points == BLANK, np.nan, axis.unscale(points / UNIT))
    expected, kinds = zip(*cells.values(), strict=True)
    step = (axis.high / 2 - axis.low / 2) / UNIT
    assert values == pytest.approx(np.array(expected, float), abs=step, nan_ok=True)
    assert tuple(flaws) == kinds


def test_stored_numbers_scale_as_their_text_does():
    [axis] = space_of(a={"type": "float", "min": 0, "max": 10}).ranges
    cells = pa.array([0.1, 7.25, None, float("nan"), float("inf"), 11.0, -1e300])
    assert axis.encode(cells)[0].tolist() == axis.encode(cells.cast(pa.string()))[0].tolist()


def test_distances_leave_blanks_out():
    points, centres = some_points(500), some_centres(7)
    gaps = np.nansum((MIXED.dense(points)[:, None] - fixed(centres) / UNIT) ** 2, axis=2)
    chunk = Chunk(MIXED, points)
    assert (chunk.squared_distances(fixed(centres)) == gaps).all()
    assert (chunk.nearest(fixed(centres)) == gaps.argmin(axis=1)).all()


QUERIES = {
    "plain": Nearest(MIXED, some_centres(4), clipped=False),
    "clipped": Nearest(MIXED, some_centres(4)),
    "tree": HashTree.grow(MIXED, some_centres(1), 4, np.random.default_rng(0)),
    "grid": Grid(MIXED, some_centres(1)),
}


@pytest.mark.parametrize("kind", QUERIES)
def test_a_pass_does_not_depend_on_order_or_batches(kind):
    points = some_points(40_000)
    shuffled = points[:, np.random.default_rng(1).permutation(40_000)]
    query, pieces = QUERIES[kind], np.split(shuffled, [0, 1, 777], axis=1)
    whole, parts = (
        merged_parts(query.statistic(1), batches(query, *p)) for p in ([points], pieces)
    )
    counted = answer(query, points)
    assert (counted[0] if kind == "grid" else counted.sizes())._values.sum() == 40_000
    assert all((whole[number] == parts[number]).all() for number in whole)


@pytest.mark.parametrize("kind", ["plain", "clipped"])
def test_means_without_noise_are_the_groups_means(kind):
    query, points = QUERIES[kind], some_points(3_000)
    radius = (2 if query.clipped else 1) * 3 * UNIT
    means = noisy_means(
        query, answer(query, points), radius, curator(3e5), "m", Shares(1e5, 1e5, 1e5)
    )
    labels, dense = query.group_of(Chunk(MIXED, points)), MIXED.dense(points)
    expected = [np.nanmean(dense[labels == group], axis=0) for group in range(4)]
    assert means.centres == pytest.approx(np.array(expected), abs=1e-4)
    assert means.sizes.values.tolist() == np.bincount(labels).tolist()


EXTREME = st.sampled_from([BLANK, -UNIT, UNIT, 0]) | st.integers(-UNIT, UNIT)


@given(
    row=st.tuples(EXTREME, EXTREME, EXTREME, st.integers(0, 2)),
    kind=st.sampled_from(["plain", "clipped", "tree"]),
    ring=st.integers(0, 13),
    epsilon=st.sampled_from([1.0, 1e-6]),
)
def test_no_row_moves_a_sum_past_its_sensitivity(row, kind, ring, epsilon):
    query, points = QUERIES[kind], some_points(50)
    radius = int(ring_edges(3)[ring]) if query.clipped else 3 * UNIT
    seen = []
    for table in (points, np.hstack([points, np.array(row, np.int16)[:, None]])):
        spy = curator(3)
        laplace, calls = spy.laplace, []

        def record(name, exact, epsilon, laplace=laplace, calls=calls):
            calls.append((exact._values, exact.sensitivity.l1))
            return laplace(name, exact, epsilon)

        spy.laplace = record
        noisy_means(query, answer(query, table), radius, spy, "m", Shares(1, epsilon, 1))
        seen.append(calls)
    assert len(seen[0]) == 3
    for (before, sensitivity), (after, _) in zip(*seen, strict=True):
        assert np.abs(after - before).sum() <= sensitivity


def test_noise_on_sums_has_the_papers_scale():
    """Laplace((d + 1)/ε) has a mean size of (d + 1)/ε. 9,000 draws place that within 6%."""
    space = space_of(a=NUMBER, b=NUMBER, c=NUMBER)
    query = Nearest(space, np.zeros((3_000, 3)), clipped=False)
    exact = answer(query)
    exact._counts[:] = 10**6
    means = noisy_means(query, exact, 3 * UNIT, curator(0.5), "m", Shares(0.125, 0.375, 0))
    assert np.abs(means.centres * 10**6).mean() == pytest.approx(4 / 0.5, rel=0.06)
    assert np.abs(means.sizes.values - 10**6).mean() == pytest.approx(4 / 0.5, rel=0.1)


@pytest.mark.parametrize("columns", [1, 5, 40])
def test_a_row_has_twelve_votes_however_many_cells_are_flawed(columns):
    space = space_of(**{f"c{i}": NUMBER for i in range(columns)})
    cells = np.random.default_rng(0).choice(["0", "", "x", "7"], (columns, 200))
    votes = result_of(Votes(space, AMBIGUOUS), [pa.record_batch(list(cells), space.names)])
    assert votes._values.sum() == 12 * (cells != "0").any(axis=0).sum()


def test_a_grid_without_noise_finds_each_cell():
    space = space_of(
        flag={"type": "integer", "min": 0, "max": 1},
        grade={"type": "integer", "min": 1, "max": 5},
        kind={"type": "category", "values": ["x", "y"]},
    )
    rows = [("0", "2", "x")] * 30 + [("1", "5", "y")] * 20 + [("1", "1", "")] * 10
    points = space.encode(pa.record_batch(list(map(list, zip(*rows, strict=True))), space.names))[0]
    grid = Grid(space, space.middle)
    summary = summarize_grid(
        grid, answer(grid, points), Inspection(60, 0, False), curator(1e3), 1e3
    )
    order = np.argsort(-summary.weights)
    assert summary.weights[order] == pytest.approx([30, 20, 10])
    assert summary.points[order] == pytest.approx(space.dense(points)[[0, 30, 50]])


def test_a_grid_keeps_rows_that_are_spread_thin():
    space = space_of(a=NUMBER, b=NUMBER)
    points = np.random.default_rng(0).integers(-UNIT, UNIT, (2, 2_000)).astype(np.int16)
    grid = Grid(space, space.middle)
    summary = summarize_grid(
        grid, answer(grid, points), Inspection(2_000, 0, False), curator(0.1), 0.1
    )
    assert summary.weights.sum() == pytest.approx(2_000, rel=0.3)


def test_kmeans_comes_near_the_best_of_all_partitions():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(7, 2)), rng.uniform(1, 9, 7)

    def cost(labels):
        groups = [np.array(labels) == group for group in set(labels)]
        gaps = [(points[g] - np.average(points[g], 0, weights[g]), weights[g]) for g in groups]
        return sum(((gap**2).sum(axis=1) * w).sum() for gap, w in gaps) / weights.sum()

    best = min(map(cost, itertools.product(range(3), repeat=7)))
    centres, _, found = kmeans(points, weights, 3, rng, 20)
    assert found == pytest.approx(cost(((points[:, None] - centres) ** 2).sum(axis=2).argmin(1)))
    assert found <= 1.02 * best


def test_kmeans_with_more_centres_than_points():
    centres, sizes, cost = kmeans(np.eye(2), np.array([3.0, 4.0]), 5, np.random.default_rng(0))
    assert (np.isfinite(centres).all(), sorted(sizes), cost) == (True, [0, 0, 0, 3, 4], 0)


@pytest.mark.parametrize("blobs", [2, 3, 5])
def test_the_bend_is_at_the_number_of_blobs(blobs):
    points = np.repeat(np.eye(blobs), 20, axis=0)
    points += np.random.default_rng(0).normal(0, 0.03, points.shape)
    assert bend(Summary(points, np.ones(len(points)))) == blobs


def test_starts_keep_apart_and_off_the_border():
    starts = kccm.starts(space_of(a=NUMBER, b=NUMBER), 9, np.random.default_rng(0))
    gaps = [np.linalg.norm(a - b) for a, b in itertools.combinations(starts, 2)]
    # Nine discs in a square have a radius of 1/3 at most.
    assert 0.2 < min(min(gaps) / 2, 1 - np.abs(starts).max()) <= 1 / 3


def test_merging_takes_the_nearest_pair_and_weighs_it():
    centres, sizes = kccm.merge(np.array([[0.0], [0.2], [0.9]]), np.array([300, 100, 1]), 2)
    assert (centres.ravel().tolist(), sizes.tolist()) == ([0.05, 0.9], [400, 1])


def test_the_simplex():
    assert onto_simplex(np.array([[0.9, 0.5, -2.0]])) == pytest.approx(np.array([[0.7, 0.3, 0]]))
