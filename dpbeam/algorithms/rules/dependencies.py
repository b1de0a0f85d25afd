"""Finds the columns that others fix, and the quantities that stay near a category's own range."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.rules.partitions import evenly, target_ranges
from dpbeam.algorithms.rules.search import Search, shortlist
from dpbeam.descriptors.lookups import Partition
from dpbeam.descriptors.rules import Near, rule_of
from dpbeam.privacy.statistics.predicates import Confines, Determines

_DISCRETE_SHARE = 0.8
_ENTROPY_SLACK, _MOSTLY = 0.4, 0.5
_LEEWAY = (0.025, 9.0)
_ROWS_A_GROUP, _MOST_CANDIDATES = 25, 12_000
_LEAST_RANGES, _SLACK, _LEAST_NARROWING = 16, 0.2, 0.3
_MOST_RANGED, _SLIVERS = 300, 64


class _Cells(NamedTuple):
    partition: Partition
    shares: np.ndarray
    """Of the rows, in each cell."""
    given: float
    """The share that have a value."""
    is_discrete: bool
    entropy: float
    used: int
    """How many cells hold any row."""
    varied: float
    """The share that have a value, and not the commonest."""


def _cells(search: Search, own: Partition) -> _Cells:
    column, draft = search.columns[own.column], search.chance
    cells = own.cells(draft)
    shares = np.bincount(cells, minlength=own.size(column)) / draft.rows
    is_discrete = not column.binned or own.part is not None
    if column.binned and not is_discrete:
        lows, highs, weights = column.binned.pieces
        is_discrete = weights[lows == highs].sum() >= _DISCRETE_SHARE * weights.sum()
    has_value = column.has_value(draft.codes[own.column])
    given, used = float(has_value.mean()), shares[shares > 0]
    varied = given - np.bincount(cells[has_value], minlength=1).max() / draft.rows
    return _Cells(own, shares, given, is_discrete, float(-used @ np.log(used)), len(used), varied)


def _columns(search: Search) -> Iterator[_Cells]:
    for column in search.columns.values():
        parts: list[str | None] = [None]
        if column.seconds and column.binned and not column.binned.period:
            parts += ["year", "month", "weekday", *["hour"] * (column.seconds == 1)]
        for part in parts if not column.attributes[0].alone else ():
            if (own := _cells(search, search.partition(column.name, part))).used > 1:
                yield own


def _candidates(search: Search) -> list[tuple[tuple[_Cells, ...], _Cells]]:
    """Sources and a target. The sources must vary at least as much as it does."""
    columns, places = list(_columns(search)), {name: i for i, name in enumerate(search.columns)}
    targets = [own for own in columns if own.is_discrete and not own.partition.part]
    targets = [own for own in targets if len(search.columns[own.partition.column].attributes) == 1]
    pairs = itertools.combinations((t for t in targets if not search.is_set(t.partition.column)), 2)
    sources: list[tuple[_Cells, ...]] = [(own,) for own in columns]
    sources += [(a, b) for a, b in pairs if a.used * b.used * _ROWS_A_GROUP <= search.rows]
    candidates, costs = [], []
    for own in sources:
        entropy = sum(source.entropy for source in own) + _ENTROPY_SLACK
        is_given = min(source.given for source in own) > _MOSTLY
        spots = [places[source.partition.column] for source in own]
        for target in targets:
            if (
                is_given
                and target.entropy < entropy
                and (spot := places[target.partition.column]) not in spots
            ):
                candidates.append((own, target))
                costs.append((max(spot, *spots) - min(spot, *spots)) * len(own) ** 4)
    return [candidates[place] for place in shortlist(np.array(costs, float), _MOST_CANDIDATES)]


def find_dependencies(search: Search) -> None:
    candidates = _candidates(search) if search.can_afford_table else []
    predicates = [Determines(tuple(s.partition for s in own), t.partition) for own, t in candidates]
    chances = [t.varied * min(s.given for s in own) for own, t in candidates]
    # A smaller table is learnt better.
    priors = [1 - 0.5 * sum(np.log(2 * source.used) for source in own) for own, _ in candidates]
    # Where either way round will do, the category should stay in the model.
    is_number = {name: bool(column.binned) for name, column in search.columns.items()}
    for place, (own, target) in enumerate(candidates):
        from_names = not any(is_number[source.partition.column] for source in own)
        priors[place] += 5 * (from_names and is_number[target.partition.column])

    def is_able(index: int) -> bool:
        own = predicates[index]
        return search.can_set(own.target.column, [source.column for source in own.sources])

    for pick in search.picks(
        "dependency", predicates, priors=priors, chances=chances, leeway=_LEEWAY, allowed=is_able
    ):
        found = predicates[pick]
        if len(found.sources) > 1:
            fewer = [found, *(Determines((source,), found.target) for source in found.sources)]
            found = fewer[search.best("fewer columns", fewer, search.scale * np.array([0, 4, 4]))]
        names, part = [source.column for source in found.sources], found.sources[0].part
        entry = {"column": found.target.column, "fixed_by": names[0] if len(names) == 1 else names}
        search.adopt(rule_of(entry | ({"part": part} if part else {})), chances[pick])
        if not search.can_afford_table:
            return


def _find_supports(search: Search, kind: str, candidates: list[Confines]) -> None:
    candidates = candidates * search.can_afford_table
    chances = [*map(search.chance_of, candidates)]
    chances = [chance * (chance > _LEAST_NARROWING) for chance in chances]

    def is_news(index: int) -> bool:
        source, target = candidates[index].source.column, candidates[index].target.column
        ranged = {rule.columns[0] for rule in search.descriptor.rules if isinstance(rule, Near)}
        return not {source, target} & ranged and search.can_set(target, [source])

    priors = [5 * chance - 3 for chance in chances]
    for pick in search.picks(kind, candidates, priors=priors, chances=chances, allowed=is_news):
        own = candidates[pick]
        search.adopt(
            rule_of({"column": own.target.column, "near": own.source.column}), chances[pick]
        )
        if not search.can_afford_table:
            return


def _supports(search: Search) -> Iterator[tuple[_Cells, _Cells]]:
    """Each category, with each quantity that has many values and no large spike."""
    sources = [own for own in _columns(search) if own.is_discrete and not own.partition.part]
    sources = [own for own in sources if own.used <= _MOST_RANGED]
    for name, column in search.columns.items():
        target = _cells(search, target_ranges(column))
        is_wide = len(target.partition.lows) >= _LEAST_RANGES and target.shares.max() < _SLACK
        if is_wide and not search.is_set(name) and len(column.attributes) == 1:
            yield from ((s, target) for s in sources if not search.is_fixed(s.partition.column))


def find_clusters(search: Search) -> None:
    """A category's values lie in a sliver of the whole range, as a town's coordinates do."""
    candidates = []
    for source, target in _supports(search):
        if not target.is_discrete and source.used > 2:
            even = evenly(search.columns[target.partition.column], _SLIVERS)
            length = max(_SLIVERS // (2 * source.used), 2)
            candidates.append(Confines(source.partition, even, (length,) * len(source.shares)))
    _find_supports(search, "cluster", candidates)


def find_narrow_supports(search: Search) -> None:
    """A category's values lie in not much more than its own share of the column's."""
    candidates = []
    for source, target in _supports(search):
        lengths = np.ceil((source.shares + _SLACK).clip(max=1) * len(target.partition.lows))
        candidates.append(Confines(source.partition, target.partition, tuple(map(int, lengths))))
    _find_supports(search, "narrow support", candidates)
