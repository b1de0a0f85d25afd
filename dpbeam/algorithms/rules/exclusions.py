"""Finds what never occurs together: blanks on a condition, and cells that are missing at once."""

from collections.abc import Iterator

import numpy as np

from dpbeam.algorithms.rules.events import Event, Kind, cuts_of, events_of
from dpbeam.algorithms.rules.search import STRICTLY, Search, shortlist
from dpbeam.descriptors.rules import Dependency, Exclusion, Rule, Test, rule_of
from dpbeam.privacy.statistics.predicates import Holds, rows_meeting_both

_MOST_TESTS, _MOST_PAIRS, _MOST_GROUPS = 1_200, 30_000, 2_000
_NOISY_SCALES = 6
_TIERS = (0.12, 0.05)
"""Rules that so many rows would break by chance are picked early. They imply many others."""
_PLAIN_CHANCE, _PLAIN_SCALES = 0.06, 30
"""Two ordinary values must be this clearly apart. Else a small, real group might be erased."""
_CUTS, _CUT_PICKS = 64, 3


def _groups(events: list[Event], doubt: float) -> Iterator[tuple[Event, ...]]:
    """Columns that have one value about as often: all of them, their runs, and each two."""
    for value in dict.fromkeys(event.test.values for event in events):
        own = [event for event in events if event.test.values == value]
        for first, event in enumerate(own):
            near = [e for e in own if abs(e.share - event.share) <= doubt + 0.05 * event.share]
            later = [other for other in own[first + 1 :] if other in near]
            yield tuple(near)
            yield from ((event, *later[:count]) for count in range(1, len(later) + 1))
            yield from ((event, other) for other in later)


def find_missing_together(search: Search) -> None:
    events = [e for e in events_of(search) if e.kind <= Kind.SPIKE]
    events = [event for event in events if not search.is_fixed(event.test.column)]
    doubt = _NOISY_SCALES * search.scale / search.rows
    groups = [group for group in dict.fromkeys(_groups(events, doubt)) if len(group) > 1]
    groups, rules = groups[:: 1 + len(groups) // _MOST_GROUPS], []
    for group in groups:
        (value,), names = group[0].test.values, [event.test.column for event in group]
        rules.append(rule_of({"missing_together": names} | ({"as": value} if value else {})))
    shares = [np.array([event.share for event in group]) for group in groups]
    chances = [float(1 - own.prod() - (1 - own).prod()) for own in shares]
    joined = {event: {event} for event in events}

    def is_news(index: int) -> bool:
        return not joined[groups[index][0]].issuperset(groups[index])

    for index in search.picks(
        "missing together",
        [*map(Holds, rules)],
        priors=[1.5 * np.log(len(group) - 1) for group in groups],
        chances=chances,
        leeway=STRICTLY,
        allowed=is_news,
    ):
        together = set().union(*(joined[event] for event in groups[index]))
        joined |= dict.fromkeys(together, together)
        search.adopt(rules[index], chances[index])


def _rule(one: Test, other: Test) -> Rule:
    for filled, condition in (one, other), (other, one):
        if filled.negated and filled.values == ("",):
            return rule_of({"blank": filled.column, "when": condition.entry})
    return rule_of({"never": one.entry | other.entry})


class _Pairs:
    """Tests, then their negations; and which two are known never to be met together."""

    def __init__(self, search: Search, events: list[Event]) -> None:
        self.plain = [event.test for event in events]
        self.tests = self.plain + [test._replace(negated=True) for test in self.plain]
        self.kinds = np.array([event.kind for event in events] * 2)
        self._opposite = np.roll(np.arange(len(self.tests)), len(events))
        self._columns = np.array([test.column for test in self.tests])
        counts = rows_meeting_both(self.plain, search.chance)
        self.shares, self.never = counts / search.chance.rows, counts == 0
        self.settled = np.zeros_like(self.never)
        """Pairs that another rule has dealt with."""
        places, descriptor = {test: i for i, test in enumerate(self.tests)}, search.descriptor
        for rule in descriptor.rules:
            for case in rule.cases if isinstance(rule, Exclusion) else ():
                if len(case) == 2 and all(test in places for test in case):
                    self.exclude(places[case[0]], places[case[1]])
            is_declared = isinstance(rule, Exclusion) and rule.text not in descriptor.found
            if is_declared or isinstance(rule, Dependency):
                tied = {*rule.columns}
                tied |= {
                    n for n in descriptor.setters if tied.issuperset(descriptor.inputs_of([n])[1:])
                }
                own = np.isin(self._columns, list(tied))
                self.settled[np.ix_(own, own)] = True

    def exclude(self, one: int, other: int) -> None:
        """And so all the tests that imply these."""
        firsts, seconds = (np.flatnonzero(self.never[self._opposite[own]]) for own in (one, other))
        self.never[np.ix_(firsts, seconds)] = self.never[np.ix_(seconds, firsts)] = True

    def candidates(self, doubt: float, plain_chance: float) -> tuple[np.ndarray, np.ndarray]:
        """A cut goes only with a gap in the data. Elsewhere it would trim a thin but real tail."""
        each, kinds = self.shares.diagonal(), self.kinds
        is_said = (kinds != Kind.CUT) | (np.arange(len(kinds)) < len(self.plain))
        least, most = np.minimum.outer(kinds, kinds), np.maximum.outer(kinds, kinds)
        able = np.triu(self._columns[:, None] != self._columns) & np.outer(is_said, is_said)
        able &= ~(self.never | self.settled) & (each[:, None] + each <= 1 + doubt)
        able &= (most < Kind.CUT) | (least <= Kind.SPIKE)
        able &= self.shares >= plain_chance * np.where(least == Kind.MISSING, 0.4, 1) * (
            most > Kind.MISSING
        )
        firsts, seconds = np.nonzero(able)
        chosen = shortlist(-self.shares[firsts, seconds], _MOST_PAIRS)
        return firsts[chosen], seconds[chosen]

    def widest(self, search: Search, cut: int, other: int) -> Rule:
        """The rule with the cut where it belongs, or with any value at all in its place."""
        name, (text,), _ = self.tests[cut]
        sign, own = text.split()[0], np.flatnonzero(self._columns == name).tolist()
        wider = [*cuts_of(search.columns[name], sign)][:: 1 if sign == "<" else -1]
        first = wider.index(self.tests[cut]) if self.tests[cut] in wider else None
        wider = (
            wider[max(first - _CUTS // 4, 0) :][:_CUTS]
            if first is not None
            else wider[:: 1 + len(wider) // _CUTS]
        )
        tests = [self.tests[cut], *wider]
        tests += [self.tests[i] for i in own[len(own) // 2 :] if self.kinds[i] == Kind.MISSING]
        rules = [Holds(_rule(test, self.tests[other])) for test in tests]
        chances = np.array([rule.breaking(search.chance) for rule in rules]) / search.chance.rows
        place = search.best("cut", rules, chances * search.rows / 4, _CUT_PICKS)
        if tests[place] in self.tests:
            self.exclude(self.tests.index(tests[place]), other)
        for alike in (i for i in own if self.tests[i].values[0].startswith(f"{sign} ")):
            self.settled[alike, other] = self.settled[other, alike] = True
            if not self.tests[alike].negated and self.shares[alike, other] <= chances[place]:
                self.exclude(alike, other)
        return rules[place].rule


def find_exclusions(search: Search) -> None:
    events = sorted(events_of(search), key=lambda e: (e.kind, -min(e.share, 1 - e.share)))
    if not (events and search.can_afford(search.pick_rho)):
        return
    pairs, unit = _Pairs(search, events[:_MOST_TESTS]), search.scale / search.rows
    firsts, seconds = pairs.candidates(
        _NOISY_SCALES * unit, max(_PLAIN_CHANCE, _PLAIN_SCALES * unit)
    )
    chances = pairs.shares[firsts, seconds]
    priors = -1.0 * (np.maximum(pairs.kinds[firsts], pairs.kinds[seconds]) == Kind.CUT)
    earned, places = search.worth_offering(chances, priors + 8 * chances, STRICTLY, search.rows)
    firsts, seconds, chances = firsts[places], seconds[places], chances[places]
    scores = search.sample.scores_of_pairs(pairs.plain, (firsts, seconds))
    earned = np.append(earned[places], search.scale)
    both = (pairs.kinds[firsts] == Kind.MISSING) & (pairs.kinds[seconds] == Kind.MISSING)
    tiers = np.where(both, 0, np.digitize(-chances, -np.array(_TIERS)) + 1)
    for in_tier in (tiers == tier for tier in np.unique(tiers)):
        while (is_open := in_tier & ~(pairs.never | pairs.settled)[firsts, seconds]).any():
            offered = np.flatnonzero(np.append(is_open, True))
            if (pick := search.select("exclusion", scores, earned, offered)) is None:
                break
            one, other = sorted((firsts[pick], seconds[pick]), key=lambda own: -pairs.kinds[own])
            if pairs.kinds[one] == Kind.CUT:
                rule = pairs.widest(search, one, other)
            else:
                rule = _rule(pairs.tests[one], pairs.tests[other])
                pairs.exclude(one, other)
            search.adopt(rule)
