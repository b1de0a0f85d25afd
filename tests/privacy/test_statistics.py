"""One test for every statistic: a unit moves nothing further than its stated sensitivity."""

import inspect
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dpbeam.algorithms.kmeans.axes import AMBIGUOUS, CategoryAxis, RangeAxis
from dpbeam.algorithms.kmeans.grid import Grid
from dpbeam.algorithms.kmeans.means import Nearest
from dpbeam.algorithms.kmeans.space import Space
from dpbeam.algorithms.mechanisms.candidates import Candidates
from dpbeam.algorithms.pgm.domain import Domain
from dpbeam.algorithms.sequences.planning import time_steps
from dpbeam.descriptors.clipping import clipped_sum
from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.columns.binning import Binning
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.derivations import Gap
from dpbeam.descriptors.expressions import parse
from dpbeam.descriptors.features import Feature, FeatureMap
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.lookups import Lookup, Partition
from dpbeam.descriptors.parsing.numbers import NumberSpelling
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.descriptors.rules import Test as Condition
from dpbeam.descriptors.rules import read_rules, rule_of
from dpbeam.descriptors.sequences import votes
from dpbeam.descriptors.sequences.products import LagProducts
from dpbeam.descriptors.sequences.states import LEVELS, STAYS, States
from dpbeam.descriptors.sequences.steps import StateSteps
from dpbeam.descriptors.sequences.terms import Pull, Repeat, Table
from dpbeam.descriptors.sequences.timeline import Timeline
from dpbeam.descriptors.weighting import Weighting
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.exact import Exact, Sensitivity
from dpbeam.privacy.statistics import databases, encoders, predicates, sequences
from dpbeam.privacy.statistics.base import Statistic
from dpbeam.privacy.statistics.clipped_marginals import ClippedMarginals, ExactRings
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.label_counts import LabelCounts
from dpbeam.privacy.statistics.magnitudes import ExactMagnitudes, Magnitudes, Quantity
from dpbeam.privacy.statistics.marginals import Changes, ExactMarginals, Marginals, RowCount
from dpbeam.privacy.statistics.misfits import Misfits
from dpbeam.privacy.statistics.moments import SecondMoments
from dpbeam.privacy.statistics.row_sample import ExactSample, RowSample
from dpbeam.privacy.statistics.sequences import ClippedSteps, Ordering
from dpbeam.privacy.statistics.sparse_marginals import Axes, ExactCells, SparseMarginal
from dpbeam.privacy.statistics.sums import UNIT, ExactSums, Sums, Votes
from dpbeam.privacy.statistics.tails import ExactTails, TailCells, TailSums
from dpbeam.privacy.statistics.value_counts import (
    ExactValues,
    LabelledUnits,
    Labels,
    Repeats,
    SetUnion,
    ValueCounts,
)
from dpbeam.privacy.statistics.violations import Violations
from dpbeam.privacy.unit import PrivacyUnit
from tests.counting import by_unit, merged_parts, result_of

UNIT_OF_PRIVACY = PrivacyUnit(person=Field("id"))
WORDS = [None, "a", " a", "b", "yes", *(f"w{n}" for n in range(20))]
NUMBERS = [None, "x", "0", "1", "1,5", "2.5", "9", "-1e300", "1e300", "01/02/2020"]
WORD = CategoryColumn(name="word", values=("a", "b"))
BINS = Binning(edges=(0, 2, 5), pieces=((0, 1, 1), (2, 4, 1), (5, 9, 1)), maximum=9)
X, Y = (NumberColumn(name=name, binning=BINS, spelling=NumberSpelling(decimals=0)) for name in "xy")
FIELDS = [Field("word"), Field("x"), Field("y")]
PROFILES = dict(enumerate(ColumnProfile.about(field, ColumnSpec()) for field in FIELDS))
VALUES = {i: Labels.where(p.field, p.may_be_values) for i, p in PROFILES.items()}
SHAPES = {i: Labels(p.field, p.shapes) for i, p in PROFILES.items()}
ROWS, SIZES = encoders.RowCodes([WORD, X, Y], classes=(1, 3)), [4, 7, 7, 2]
CANDIDATES = Candidates(Domain(SIZES, [(), (0, 3), (), ()]), 3)
BANDED = ROWS.through([*enumerate(map(np.arange, SIZES)), (1, CANDIDATES.domain.band_of[4])])
RANGES = tuple(RangeAxis(column=c, low=0, high=9, readings=(".", ",")) for c in (X, Y))
SPACE = Space(RANGES, (CategoryAxis(WORD, declared=True),), ("x", "y", "word"))
CENTRES = SPACE.confine(np.random.default_rng(0).uniform(-1, 1, (2, SPACE.width)))
RULES = read_rules(["x <= y", "x = y + 1", "y % 2 = 1", {"never": {"word": "b"}}])
OF_WORD, OF_X, OF_Y = Partition("word"), *(Partition(n, (0, 2, 5), (1, 4, 9)) for n in "xy")
FIXED = read_rules([{"column": name, "fixed_by": "word"} for name in "xy"])
LOOKUPS = {own.text: Lookup((OF_WORD,), (0, 1), (0, 2), (0, 5), (1, 9)) for own in FIXED}
CELLS = encoders.PartitionCells([WORD, X, Y], [OF_WORD, OF_X], OF_Y)
DIFFERENCE = parse("x - y"), ("x", "y")
PREDICATES = [
    *map(predicates.Holds, RULES),
    predicates.Between(*DIFFERENCE, -1, 1),
    predicates.Close("y", ("x", "y"), 0.5, 0.1),
    predicates.Narrow(*DIFFERENCE, 1.5),
    predicates.Determines((OF_WORD,), OF_X),
    predicates.Determines((OF_WORD, OF_X), OF_Y),
    predicates.Confines(OF_WORD, OF_X, (1, 2, 1, 1)),
    predicates.Supported(predicates.Confines(OF_WORD, OF_X, (9, 9, 9, 9)), "word", 1),
]
TESTS = [Condition("word", ("b",)), Condition("x", ("< 2",)), Condition("y", ("",))]
FEATURES = Feature("log(x)"), Feature("x * y"), Feature("y", (("word", 1),)), Feature("`y\x1fgap`")
WHITENED = FeatureMap(FEATURES, np.ones(4), np.full(4, 0.7), np.eye(4) + 0.3, 2.0, np.arange(2, 6))
GAPS = [Gap(replace(X, name="y\x1fgap"), rule_of("`y\x1fgap` = y - x"))]
VECTORS = np.array([[40, 0], [45, 45], [0, 64]])
ENDS = [TailCells(c, sign, np.array([-2, 1, 5]), VECTORS) for c in (X, Y) for sign in (1, -1)]
GRANT = Grant("stage", 1.0, 1e-3)

ORDERING = Ordering(X, [WORD, X, Y], Field("id"), GAPS, 0.9999)
LINE = Timeline("x", np.zeros(1), 1.0, 10, np.arange(10), (1.5,))
OF_STATES = np.arange(7).clip(max=3), np.arange(4), np.full(4, 0.25), np.array([0.0, 2, 5])
STATES = States("y", *OF_STATES, np.array([-1, 0.0625, 3, 0]), "word", np.array([0, 1, -1, -1]))
TERMS = (
    *(Table.flat(name, np.arange(4), np.arange(4)) for name in ("previous", "before", "after")),
    *(Repeat.flat(name, np.arange(STAYS)) for name in ("stay", "run", "earlier", "far", "carried")),
    Pull("previous", np.zeros(1), STATES.scores[:3], STATES.scores[:3], STATES.shares),
    Pull("level", np.zeros(1), LEVELS, STATES.scores[:3], STATES.shares),
)
FIRST = (Table.flat("any", np.zeros(1, int), np.arange(4)),)
SCALES = 1 + np.arange(2 + sum(term.size for term in FIRST + TERMS)) % 8
STEPS = StateSteps(STATES, (1.5,), FIRST, TERMS, np.ones(4, bool), SCALES)
QUESTIONS = (
    *(votes.Repeats(), votes.GapLength(1), votes.Direction("y"), votes.Advance("y", 1, (1.0,))),
    *(votes.Ends("y"), votes.Carries("word", "y", np.arange(7) % 3 - 1)),
)


def statistics(cap):
    def marginals(sizes, encoder, **more):
        return Marginals(MarginalTable.one_ways(sizes), encoder, max_rows=cap, **more)

    quantities = {i: Quantity(p.field, p.readings, p.quantity) for i, p in PROFILES.items()}
    return {
        "rows": RowCount(max_rows=cap),
        "candidates": Marginals(CANDIDATES, BANDED, max_rows=cap),
        "weighted": marginals(SIZES, ROWS, weighting=Weighting(Field("x"), 5.0, ".")),
        "pairs": marginals([4, 4, 2], encoders.PairCodes(encoders.RowCodes([WORD]))),
        "sizes": marginals([9], encoders.UnitSizes(9)),
        "violations": Violations([WORD, X, Y], RULES, 1, max_rows=cap),
        "violations in full": Violations([WORD, X, Y], RULES, 3, max_rows=cap),
        "violations of a table": Violations([WORD, X, Y], FIXED, 1, LOOKUPS, max_rows=cap),
        "misfits": Misfits([(own, lambda cells: ~cells.blank) for own in FIELDS]),
        "moments": SecondMoments(WHITENED, [WORD, X, Y], GAPS, max_rows=cap),
        "weighted moments": SecondMoments(
            WHITENED, [WORD, X, Y], GAPS, Weighting(Field("x"), 5.0, ".")
        ),
        "steps": ClippedSteps(ORDERING, STEPS, 20, max_rows=cap),
        "times": ClippedSteps(ORDERING, time_steps(LINE, 100), 20, max_rows=cap),
        "products": ClippedSteps(ORDERING, LagProducts("y", 2.5, 1.3, 4.0), 90, max_rows=cap),
        "answers": ClippedSteps(ORDERING, votes.Votes(QUESTIONS), 12, max_rows=cap),
        "rings": ClippedMarginals(CANDIDATES, BANDED, max_rows=cap),
        "tails": TailSums(ENDS, 70),
        "lacking": LabelledUnits([[VALUES[0]], [VALUES[1], VALUES[2]]], max_rows=cap),
        "sample": RowSample([WORD, X, Y], 0.9),
        "table": SparseMarginal(Axes({"key": 20, "target": 5}), CELLS, max_rows=cap),
        "agreements": marginals([3], databases.Agreements([(X, Y)])),
        "numbers: repeated": databases.RepeatedNumbers(Field("x"), max_rows=cap),
        "numbers: counted": marginals([4], databases.WholeNumbers([Field("x")], [4], -1)),
        "changes": Changes(FIELDS, max_rows=cap),
        "sparse": SparseMarginal(Axes(dict(zip("wxys", SIZES, strict=True))), ROWS, max_rows=cap),
        "magnitudes": Magnitudes(quantities, max_rows=cap),
        "values": ValueCounts(VALUES, GRANT, "values", ("yes", "1"), max_rows=cap),
        "shapes": ValueCounts(SHAPES, GRANT, "shapes", max_rows=cap),
        "union": SetUnion(VALUES, GRANT, "union", max_rows=cap),
        "union across": SetUnion(VALUES, GRANT, "union", across_columns=True, max_rows=cap),
        "repeats": Repeats(VALUES, max_rows=cap),
        "few repeats": Repeats(VALUES, 2, max_rows=cap),
        "votes": Votes(SPACE, AMBIGUOUS, max_rows=cap),
        "points: grid": Grid(SPACE, CENTRES).statistic(cap),
        "points: sums": Nearest(SPACE, CENTRES, clipped=False).statistic(cap),
        "points: clipped sums": Nearest(SPACE, CENTRES).statistic(cap),
    }


def derived(exact):
    """Whatever `Exact`'s own operations make of it."""
    flat = Exact.concatenate([exact])
    places = np.arange(len(flat))
    weighted = (flat - places) * (places % 5 - 1)
    yield from (exact, flat[::2], flat[:1], weighted.with_zero(), flat.total())
    yield from (flat.regroup(places % 3, 3), Exact.concatenate([flat, weighted]))


def views(result):
    """Every way in which a stage can take an `Exact` from a result."""
    match result:
        case Exact():
            yield result
        case ExactRings():
            yield result.people()
            yield from (
                result.clipped(i, ring) for i in (0, 5) for ring in range(len(result.radii))
            )
        case ExactTails():
            yield result.sums
        case ExactMarginals():
            if result.table is CANDIDATES:
                result = result.extended(CANDIDATES.offered, CANDIDATES.groupings())
            yield from (result.together(), result.errors(np.full(result.table.length, 0.7)))
            yield result.conditional_errors(np.arange(result.table.length) % 3 * 1.0)
            last = len(result.table.cliques) - 1
            yield from (result[0], result[last])
        case ExactSample():
            yield from (result.size(), result.scores(PREDICATES, 100), result.scores(PREDICATES, 1))
            yield result.thinned(0.6).scores(PREDICATES, 2)
            yield result.scores_of_pairs(TESTS, np.triu_indices(6))
            yield result.scores_of_median(*DIFFERENCE, np.linspace(-9, 9, 7))
            yield result.histogram(*DIFFERENCE, 1).total()
        case ExactCells() if "key" in result.axes.sizes:
            yield from (result.in_two_digits(3), result.outside_majority(np.arange(20) % 7 > 0))
            yield result.outside(np.arange(100).reshape(20, 5) % 3 == 0)
        case ExactCells():
            lookups = {name: np.arange(size) // 2 - 1 for name, size in result.axes.sizes.items()}
            lookups["s"] = np.zeros(2, int)
            yield from (result.marginal(["w", "x"]), result.at(np.array([0, 5, 5, 200])))
            yield result.recoded(result.axes, lookups).marginal(["x"])
            yield result.split(["w"], "x", np.arange(7) * 9, 32)
        case ExactMagnitudes():
            octaves = (np.arange(1_000, 1_040)[:, None] + np.array([0, 1])) << 52
            for reading in (".", ",", "dmy"):
                histogram = result.histogram(1, None, reading, ())
                yield from (histogram.total(), histogram.count(octaves, octaves))
        case ExactValues():
            yield from (result.distinct(0), *([result.listed(0)] * bool(result.threshold.listed)))
        case ExactSums():
            yield from (result.sizes(), result.rings(), result.values())
            clipped = result._offsets.shape[1] > 1
            for radius in (2 * UNIT, *(UNIT // 3, 4 * UNIT) * clipped):
                yield from (result.clipped(radius, coarse)[0] for coarse in (1, 700))
        case _:
            raise AssertionError(f"List the views of {type(result).__name__} here.")


def tables_for(name, rows, buckets=1):
    table = pa.table(dict(zip(["id", "word", "x", "y"], zip(*rows, strict=True), strict=False)))
    table = table.cast(pa.schema(dict.fromkeys(table.column_names, pa.string())))
    tables = by_unit(UNIT_OF_PRIVACY, table, buckets) if rows else []
    if name.startswith("numbers"):
        numbers = (X.encode(own.rows["x"])[0] - 1 for own in tables)
        batches = (pa.record_batch({"x": own}) for own in numbers)
        return [own.with_rows(batch) for own, batch in zip(tables, batches, strict=True)]
    if name.startswith("points"):
        points = (list(SPACE.encode(own.rows)[0]) for own in tables)
        batches = (pa.record_batch(lines, list(SPACE.names)) for lines in points)
        return [own.with_rows(batch) for own, batch in zip(tables, batches, strict=True)]
    return tables


def counts_behind(statistic, tables):
    rows = (row for part in merged_parts(statistic, tables).values() for row in part.to_pylist())
    return Counter({(row["group"], row["text"]): row["count"] for row in rows})


def check_moved(one, other):
    moved = np.abs(one._values - other._values).ravel().tolist()
    norms = Sensitivity(sum(moved), sum(n * n for n in moved), max(moved))
    assert one.sensitivity == other.sensitivity
    assert all(norm <= most for norm, most in zip(norms, one.sensitivity, strict=True))


def check(name, statistic, others, person):
    neighbours = tables_for(name, others), tables_for(name, others + person, buckets=3)
    before, after = (result_of(statistic, own, buckets=4) for own in neighbours)
    pairs = zip(*((e for v in views(r) for e in derived(v)) for r in (before, after)), strict=True)
    for one, other in pairs:
        check_moved(one, other)
    if isinstance(before, ExactValues):
        less, more = (counts_behind(statistic, own) for own in neighbours)
        assert not less - more
        assert np.linalg.norm([*(more - less).values()]) <= before.threshold.step.sensitivity + 1e-9
        assert max((more - less).values(), default=0) <= before.threshold.weight
        assert len(more - less) <= before.threshold.new_values


def rows_of(ids):
    cells = (ids, *map(st.sampled_from, (WORDS, NUMBERS, NUMBERS)))
    return st.lists(st.tuples(*cells), max_size=30)


ALIKE, VARIED = [("new", "b", "9", "0")] * 30, [("new", w, "x", "1e300") for w in WORDS]


@pytest.mark.parametrize("name", statistics(1))
@given(rows_of(st.sampled_from("pqrs")), rows_of(st.just("new")), st.sampled_from([1, 3, 64]))
@example([], ALIKE, 3)
@example([], VARIED, 64)
def test_a_unit_moves_no_value_past_its_sensitivity(name, others, person, cap):
    check(name, statistics(cap)[name], others, person)


@pytest.mark.parametrize("name", statistics(1))
def test_the_check_sees_a_bound_that_is_not_enforced(name, monkeypatch):
    monkeypatch.setattr(BoundedTable, "capped", lambda table, cap: table)
    # These count or clip whole units, whatever their rows.
    whole = ("sizes", "changes", "lacking", "numbers: repeated", "steps", "times", "products")
    if name in (*whole, "answers"):
        check(name, statistics(1)[name], [], ALIKE + VARIED)
        return
    with pytest.raises((AssertionError, IndexError) if name == "rings" else AssertionError):
        check(name, statistics(1)[name], [], ALIKE + VARIED)


@pytest.mark.parametrize("name", ["steps", "times", "products", "answers"])
def test_the_check_sees_a_clip_that_is_not_enforced(name, monkeypatch):
    monkeypatch.setattr(sequences, "clipped_sum", lambda *given: clipped_sum(*given[:3], 10**6))
    with pytest.raises(AssertionError):
        check(name, statistics(64)[name], [], [("new", "b", str(n % 9), "1") for n in range(30)])


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=2, max_size=8))
@example([(0, 0, 0), (3, 3, 3)])
@example([(0, 3, 0), (3, 3, 3)])
def test_a_replaced_row_moves_no_count_of_labels_past_its_sensitivity(rows):
    scores = dict.fromkeys([0, 1], np.array([-50, -2.4, 0, 50]))
    statistic = LabelCounts([np.arange(4)] * 3, 2, scores)
    neighbours = (
        pa.record_batch(list(np.transpose(r)), list("xyz")) for r in (rows[1:], rows[:-1])
    )
    for one, other in zip(*(result_of(statistic, [own]) for own in neighbours), strict=True):
        check_moved(one, other)


def test_every_kind_of_predicate_is_checked():
    kinds = {*predicates.Predicate.__subclasses__(), *predicates.OfExpression.__subclasses__()}
    assert set(map(type, PREDICATES)) == kinds - {predicates.OfExpression}


def test_every_kind_of_statistic_is_checked():
    def kinds(parent):
        return {kind for child in parent.__subclasses__() for kind in (child, *kinds(child))}

    concrete = {kind for kind in kinds(Statistic) if not inspect.isabstract(kind)}
    elsewhere = {LabelCounts, databases.OfTable, databases.KeyFaults}  # see test_joining.py
    assert {type(own) for own in statistics(1).values()} | elsewhere == concrete >= {Sums, Votes}


def test_an_exact_value_cannot_be_taken_twice_or_read():
    exact = Exact.histogram(np.array([123, 456]), 1)
    with pytest.raises(ValueError, match="twice"):
        exact[np.array([0, 0])]
    assert "123" not in repr(exact)
    with pytest.raises(TypeError):
        np.sum(exact)
