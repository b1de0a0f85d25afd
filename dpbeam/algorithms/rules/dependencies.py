"""Finds the columns that others fix, and the quantities that stay near a category's own range."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.rules.partitions import partition, target_ranges
from dpbeam.algorithms.rules.search import Search, shortlist
from dpbeam.descriptors.lookups import Partition
from dpbeam.descriptors.rules import rule_of
from dpbeam.privacy.statistics.predicates import Confines, Determines

_DISCRETE_SHARE = 0.8
_ENTROPY_SLACK, _MOSTLY = 0.4, 0.5
_LEEWAY = (0.025, 9.0)
_ROWS_A_GROUP, _MOST_CANDIDATES = 25, 12_000
_LEAST_RANGES, _SLACK, _LEAST_NARROWING = 16, 0.2, 0.3
_MOST_RANGED = 300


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


def _cells(search: Search, own: Partition) -> _Cells:
    column, draft = search.columns[own.column], search.chance
    shares = np.bincount(own.cells(draft), minlength=own.size(column)) / draft.rows
    is_discrete = not column.binned or own.part is not None
    if column.binned and not is_discrete:
        lows, highs, weights = column.binned.pieces
        is_discrete = weights[lows == highs].sum() >= _DISCRETE_SHARE * weights.sum()
    given, used = float(column.has_value(draft.codes[own.column]).mean()), shares[shares > 0]
    return _Cells(own, shares, given, is_discrete, float(-used @ np.log(used)), len(used))


def _columns(search: Search) -> Iterator[_Cells]:
    for column in search.columns.values():
        parts: list[str | None] = [None]
        if column.seconds and column.binned and not column.binned.period:
            parts += ["year", "month", "weekday", *["hour"] * (column.seconds == 1)]
        for part in parts if not column.attributes[0].alone else ():
            if (own := _cells(search, partition(column, part))).used > 1:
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
    candidates = _candidates(search)
    predicates = [Determines(tuple(s.partition for s in own), t.partition) for own, t in candidates]
    chances = [(1 - t.shares.max()) * min(s.given for s in own) for own, t in candidates]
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


def find_narrow_supports(search: Search) -> None:
    sources = [own for own in _columns(search) if own.is_discrete and not own.partition.part]
    predicates, chances, priors = [], [], []
    for name, column in search.columns.items():
        target = _cells(search, target_ranges(column))
        ranges = len(target.partition.lows)
        if ranges < _LEAST_RANGES or search.is_set(name) or len(column.attributes) > 1:
            continue
        for source in sources:
            widths = (source.shares + _SLACK).clip(max=1)
            chance = float(source.shares @ (1 - widths)) * source.given * target.given
            is_apt = source.used <= _MOST_RANGED and not search.is_fixed(source.partition.column)
            if is_apt and chance > _LEAST_NARROWING and target.shares.max() < _SLACK:
                lengths = tuple(np.ceil(widths * ranges).astype(int).tolist())
                predicates.append(Confines(source.partition, target.partition, lengths))
                chances.append(chance)
                priors.append(5 * chance - 3)
    done: set[str] = set()

    def is_news(index: int) -> bool:
        source, target = predicates[index].source.column, predicates[index].target.column
        return not {source, target} & done and source != target and search.can_set(target, [source])

    for pick in search.picks(
        "narrow support", predicates, priors=priors, chances=chances, allowed=is_news
    ):
        source, target = predicates[pick].source.column, predicates[pick].target.column
        done.add(target)
        search.adopt(rule_of({"column": target, "near": source}), chances[pick])
