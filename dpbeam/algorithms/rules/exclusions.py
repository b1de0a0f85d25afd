"""Finds what never occurs together: blanks on a condition, and codes for a missing value."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.rules.partitions import partition
from dpbeam.algorithms.rules.search import STRICTLY, Search, shortlist
from dpbeam.descriptors.columns.base import MISSING_MARKERS, Column
from dpbeam.descriptors.rule_checking import comparison_in, passes
from dpbeam.descriptors.rules import Exclusion, FixedBy, Rule, Test, rule_of
from dpbeam.privacy.statistics.predicates import Holds, rows_meeting_both

_NO_ANSWER = MISSING_MARKERS | {"n", "not applicable", "not in universe", "unknown", "nonexistent"}
_RAREST, _COMMON, _MOST_VALUES, _CUTS = 0.003, 0.015, 16, 10
_MOST_TESTS, _MOST_PAIRS, _MOST_GROUPS = 1_200, 30_000, 2_000
_NOISY_SCALES = 6
_FINE_PICKS = 3


class _Event(NamedTuple):
    test: Test
    share: float
    is_absence: bool = False
    """Whether it says that the column has no value, or has none of what it measures."""
    is_cut: bool = False


def _values(search: Search, column: Column) -> Iterator[tuple[str, bool]]:
    """The column's common values, each with whether it stands for an absence."""
    yield "", True
    if not (binned := column.binned):
        counts = np.bincount(search.chance.codes[column.name], minlength=column.blank)[
            : column.blank
        ]
        for value in (column.values[code] for code in np.argsort(-counts)[:_MOST_VALUES]):  # type: ignore[index]
            yield value, value.lower() in _NO_ANSWER or value.startswith("-")
        return
    yield from ((marker, True) for marker in binned.markers if marker not in column.missing)
    lows, highs, weights = binned.pieces
    points = np.flatnonzero((lows == highs) & (weights > _RAREST * weights.sum()))
    is_list = weights[points].sum() > 0.9 * weights.sum() and len(points) <= 2 * _MOST_VALUES
    for place in points[np.argsort(-weights[points])][:_MOST_VALUES] if binned.is_number else ():
        is_absence = (lows[place] == 0 and len(lows) > 2) or (lows[place] < 0 and is_list)
        if is_absence or is_list or weights[place] > 0.2 * weights.sum():
            yield binned.written(lows[place]), bool(is_absence or not is_list)


def _cuts(column: Column, sign: str, ranges: int | None = None) -> Iterator[Test]:
    if column.binned and len(column.binned.pieces[0]) > 2:
        for low in partition(column, ranges=ranges).lows[1:]:
            if comparison_in(text := f"{sign} {column.binned.as_limit(low)}"):
                yield Test(column.name, (text,))


def _events(search: Search) -> Iterator[_Event]:
    for name, column in search.columns.items():
        for value, is_absence in _values(search, column):
            share = float(passes(test := Test(name, (value,)), search.chance).mean())
            least = _RAREST if is_absence else _COMMON
            if least < share < 1 - least and (is_absence or not search.is_set(name)):
                yield _Event(test, share, is_absence)
        cuts = (test for sign in ("<", ">=") for test in _cuts(column, sign, _CUTS))
        for test in () if search.is_set(name) else cuts:
            yield _Event(test, float(passes(test, search.chance).mean()), is_cut=True)


def _groups(events: list[_Event], doubt: float) -> Iterator[tuple[_Event, ...]]:
    """Columns that have one value about as often: all of them, their runs, and each two."""
    for _, alike in itertools.groupby(
        sorted(events, key=lambda e: e.test.values), lambda e: e.test.values
    ):
        own = list(alike)
        for first, event in enumerate(own):
            near = [e for e in own if abs(e.share - event.share) <= doubt + 0.05 * event.share]
            later = [e for e in own[first + 1 :] if e in near]
            yield tuple(near)
            yield from ((event, *later[:count]) for count in range(1, len(later) + 1))
            yield from ((event, other) for other in later)


def find_missing_together(search: Search) -> None:
    absences = [e for e in _events(search) if e.is_absence and not search.is_fixed(e.test.column)]
    doubt = _NOISY_SCALES * search.scale / search.rows
    groups = [group for group in dict.fromkeys(_groups(absences, doubt)) if len(group) > 1]
    groups = groups[:: 1 + len(groups) // _MOST_GROUPS]
    rules = []
    for group in groups:
        (value,), names = group[0].test.values, [event.test.column for event in group]
        rules.append(rule_of({"missing_together": names} | ({"as": value} if value else {})))
    shares = [np.array([event.share for event in group]) for group in groups]
    chances = [float(1 - own.prod() - (1 - own).prod()) for own in shares]
    joined = {event: {event} for event in absences}

    def is_news(index: int) -> bool:
        return not joined[groups[index][0]].issuperset(groups[index])

    priors = [1.5 * np.log(len(group) - 1) for group in groups]
    how = {"priors": priors, "chances": chances, "leeway": STRICTLY, "allowed": is_news}
    for index in search.picks("missing together", [*map(Holds, rules)], **how):  # type: ignore[arg-type]
        together = set().union(*(joined[event] for event in groups[index]))
        joined |= dict.fromkeys(together, together)
        search.adopt(rules[index], chances[index])


def _negated(test: Test) -> Test:
    return test._replace(negated=not test.negated)


def _rule(one: Test, other: Test) -> Rule:
    for filled, condition in (one, other), (other, one):
        if filled.negated and filled.values == ("",):
            return rule_of({"blank": filled.column, "when": condition.entry})
    return rule_of({"never": one.entry | other.entry})


class _Pairs:
    """Events and their negations, and which two are known never to occur together."""

    def __init__(self, search: Search) -> None:
        events = sorted(
            _events(search), key=lambda e: (not e.is_absence, -min(e.share, 1 - e.share))
        )
        self.events = events[:_MOST_TESTS] * 2
        self.plain = [event.test for event in events[:_MOST_TESTS]]
        self.tests = self.plain + [_negated(test) for test in self.plain]
        self.opposite = np.roll(np.arange(len(self.tests)), len(self.plain))
        self.columns = np.unique([test.column for test in self.tests], return_inverse=True)[1]
        self.is_cut = np.array([event.is_cut for event in self.events], bool)
        counts = rows_meeting_both(self.plain, search.chance) if events else np.zeros((0, 0))
        self.shares, self.never = counts / search.chance.rows, counts == 0
        self._places = {test: place for place, test in enumerate(self.tests)}
        for rule in search.descriptor.rules:
            for case in rule.cases if isinstance(rule, Exclusion) else ():
                if len(case) == 2 and all(test in self._places for test in case):
                    self.exclude(*(self._places[test] for test in case))
            is_declared = isinstance(rule, Exclusion) and rule.text not in search.descriptor.found
            if is_declared or isinstance(rule, FixedBy):  # all is said of those columns
                own = np.isin([test.column for test in self.tests], rule.columns)
                self.never[np.ix_(own, own)] |= self.columns[own][:, None] != self.columns[own]

    def implying(self, place: int) -> np.ndarray:
        return np.flatnonzero(self.never[self.opposite[place]])

    def exclude(self, one: int, other: int) -> None:
        firsts, seconds = self.implying(one), self.implying(other)
        self.never[np.ix_(firsts, seconds)] = self.never[np.ix_(seconds, firsts)] = True

    def candidates(self, doubt: float) -> tuple[np.ndarray, np.ndarray]:
        """A cut goes only with an absence. Elsewhere it would cut off a thin but real tail."""
        each, is_absence = (
            self.shares.diagonal(),
            np.array([e.is_absence for e in self.events], bool),
        )
        able = (self.columns[:, None] < self.columns) & ~self.never
        able &= each[:, None] + each <= 1 + doubt
        able &= ~(self.is_cut[:, None] & ~is_absence) & ~(self.is_cut & ~is_absence[:, None])
        is_said = ~(self.is_cut & np.array([test.negated for test in self.tests], bool))
        firsts, seconds = np.nonzero(able & is_said[:, None] & is_said)
        worth = self.shares[firsts, seconds] * (1 + 3 * (is_absence[firsts] | is_absence[seconds]))
        chosen = shortlist(-worth, _MOST_PAIRS)
        return firsts[chosen], seconds[chosen]


def _widest(search: Search, pairs: _Pairs, one: int, other: int) -> Rule:
    """Of the rules about the same two columns that imply this one."""
    one, other = (other, one) if pairs.is_cut[other] else (one, other)
    same = [
        np.flatnonzero((pairs.columns == pairs.columns[own]) & pairs.never[own, pairs.opposite])
        for own in (one, other)
    ]
    if pairs.is_cut[one]:
        name, (text,), _ = pairs.tests[one]
        tests = _cuts(search.columns[name], sign := text.split()[0])
        rules = [_rule(test, pairs.tests[other]) for test in [pairs.tests[one], *tests]]
        chances = (
            np.array([Holds(rule).breaking(search.chance) for rule in rules]) / search.chance.rows
        )
        place = search.best("cut", [*map(Holds, rules)], chances * search.rows / 2, _FINE_PICKS)
        alike = np.flatnonzero(
            ((pairs.columns == pairs.columns[one]) & pairs.is_cut)[: len(pairs.plain)]
        )
        for cut in (cut for cut in alike if pairs.tests[cut].values[0].split()[0] == sign):
            if pairs.shares[cut, other] <= chances[place]:
                pairs.exclude(cut, other)
            pairs.never[cut, other] = pairs.never[other, cut] = True
        return rules[place]
    each = pairs.shares.diagonal()
    wider = [(one, other)] + [
        (a, b)
        for a, b in itertools.product(*(own[~pairs.is_cut[own]] for own in same))
        if pairs.shares[a, b] > pairs.shares[one, other] and each[a] + each[b] < 1.05
    ]
    rules = [_rule(pairs.tests[a], pairs.tests[b]) for a, b in wider]
    shares = np.array([pairs.shares[pair] for pair in wider])
    place = search.best(
        "widening", [*map(Holds, rules)], 3 * search.scale * np.log(shares).clip(-9)
    )
    pairs.exclude(*wider[place])
    return rules[place]


def find_exclusions(search: Search) -> None:
    pairs = _Pairs(search)
    firsts, seconds = pairs.candidates(_NOISY_SCALES * search.scale / search.rows)
    chances = pairs.shares[firsts, seconds]
    earned, places = search.worth_offering(chances, 4 * chances, STRICTLY, search.rows)
    if not (len(places) and search.can_afford(search.pick_rho)):
        return
    firsts, seconds = firsts[places], seconds[places]
    scores = search.sample.scores_of_pairs(pairs.plain, (firsts, seconds))
    earned = np.append(earned[places], search.scale)
    for _ in range(2 * len(search.columns)):
        offered = np.flatnonzero(np.append(~pairs.never[firsts, seconds], True))
        if (
            len(offered) < 2
            or (pick := search.select("exclusion", scores, earned, offered)) is None
        ):
            return
        rule = _widest(search, pairs, firsts[pick], seconds[pick])
        pairs.never[firsts[pick], seconds[pick]] = True
        if rule not in search.descriptor.rules:
            search.adopt(rule)
