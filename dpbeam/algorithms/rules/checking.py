"""The stage that counts, in the whole table, the rows that break each rule, and learns the tables.

A rule that was found is then kept in every row, or in all but its share of them, or is dropped.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.discovery.contributions import Contributions, units_of
from dpbeam.algorithms.discovery.diagnostics import about
from dpbeam.algorithms.rules.finding import Chances, chance_rows, varied_share
from dpbeam.algorithms.rules.tables import MOST_CELLS, TableLearner
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.algorithms.table.compression import TablePlans
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.rules import Dependency, Derived, Exclusion, FixedBy, Near, Order, Rule
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.ledger import RuleFacts
from dpbeam.privacy.statistics.base import Statistic
from dpbeam.privacy.statistics.violations import WEIGHT, Violations

BREAKING = "noisy_rows_breaking "
"""With a rule's text, the name of its figure in the ledger."""
_CHANCE_ROWS, _FEW_ROWS = 100_000, 5_000
_SIGMA, _DEPENDENCY_SIGMA, _FINE_SIGMA = 0.0045, 0.006, 0.0006
"""The noise that a count should have, as a share of the rows."""
_LEAST_SHARE, _MOST_COUNT_SHARE, _MOST_TABLE_SHARE = 0.001, 0.04, 0.025
"""Of the whole budget, for one step."""
_NONE_SIGMAS, _SURE_SIGMAS = 2.5, 4
_TOLERATED, _MOST_TOLERATED, _MOST_EXCEPTIONS = 0.012, 0.016, 0.12
_MOST_ERASED, _TAILS = 0.009, 0.02
_MOST_OF_VARIED, _TOLERATED_OF_VARIED = 0.14, 0.05
"""Of the rows in which a rule's target does not have its commonest value."""


class Count(NamedTuple):
    """The share of the rows that break a rule, and its noise."""

    share: float
    sigma: float
    spared: float = 0.0
    """The share whose value no entry of its table has."""


class PublicCounts(dict[str, Count]):
    """By its text, of each rule that came from public data. They have been checked already."""


def _rho_for(sigma: float) -> float:
    return 1 / (2 * sigma**2)


def _within(whole_rho: float, rho: float, most: float) -> float:
    return float(np.clip(rho, _LEAST_SHARE * whole_rho, most * whole_rho))


def violations_of(
    descriptor: DatasetDescriptor, rules: Sequence[Rule], units: int, whole_rho: float
) -> tuple[Violations, float]:
    """And what they should cost. A large table can afford to clip fewer rows."""
    names = dict.fromkeys(name for rule in rules for name in rule.columns)
    rho = _within(whole_rho, _rho_for(_SIGMA * units), _MOST_COUNT_SHARE)
    rho = max(rho, 10 * _LEAST_SHARE * whole_rho)
    most = int(np.clip(rho / _rho_for(_FINE_SIGMA * units), 1, max(len(rules), 1)))
    columns = [descriptor.by_name[name] for name in names]
    return Violations(columns, rules, most, descriptor.lookups), rho


def _unchecked(state: State) -> list[Rule]:
    checked = state.get(PublicCounts) or ()
    return [rule for rule in state[DatasetDescriptor].rules if rule.text not in checked]


@dataclass(frozen=True)
class CheckRules(Stage):
    title = "Checking the rules"
    takes_spare = True

    whole_rho: float
    share: float
    """The most that it takes of what is left."""

    def _learners(self, state: State, chance_draws: int) -> list[TableLearner]:
        rules = [rule for rule in _unchecked(state) if isinstance(rule, Dependency)]
        if not rules:
            return []
        compression = state[TablePlans][-1].compression
        assert compression
        facts = compression, chance_rows(state, chance_draws), units_of(state)
        return [own for rule in rules if (own := TableLearner(rule, *facts)).cells <= MOST_CELLS]

    def _violations(self, state: State) -> tuple[Violations, float]:
        rules = [rule for rule in _unchecked(state) if not isinstance(rule, Dependency)]
        return violations_of(state[DatasetDescriptor], rules, units_of(state), self.whole_rho)

    def statistics(self, state: State) -> Statistics:
        statistics: dict[str, Statistic] = {
            learner.rule.text: learner.statistic() for learner in self._learners(state, 1)
        }
        violations, _ = self._violations(state)
        return statistics | ({"": violations} if violations.rules else {})

    def _measure(
        self, state: State, exact: Results, curator: Curator
    ) -> tuple[DatasetDescriptor, dict[str, Count]]:
        descriptor, units = state[DatasetDescriptor], units_of(state)
        learners, (violations, rho) = self._learners(state, _CHANCE_ROWS), self._violations(state)
        each = _within(self.whole_rho, _rho_for(_DEPENDENCY_SIGMA * units), _MOST_COUNT_SHARE)
        tables = [
            _within(
                self.whole_rho,
                max(_rho_for(own.wanted_sigma()), 5 * _LEAST_SHARE * self.whole_rho),
                _MOST_TABLE_SHARE,
            )
            for own in learners
        ]
        most = self.share * curator.remaining * SHAVE
        rho = min(rho, most / 2 if learners else most) * bool(violations.rules)
        part = min((most - rho) / (each * len(learners) + sum(tables) or 1), 1)
        counts, lookups = {}, dict(descriptor.lookups)
        if violations.rules:
            noisy = curator.gaussian("rows that break each rule", exact[""], rho)
            for rule, count in zip(violations.rules, noisy.values / WEIGHT, strict=True):
                counts[rule.text] = Count(count / units, noisy.sigma / WEIGHT / units)
        for learner, of_table in zip(learners, tables, strict=True):
            text = learner.rule.text
            is_declared = text not in descriptor.found
            lookups[text], broken = learner.learn(
                exact[text], curator, part * of_table, is_declared
            )
            if is_declared or learner.fits_counts(lookups[text]):
                noisy = curator.gaussian(f"rows that break {text}", broken, part * each)
                lost = learner.unreachable(lookups[text])
                spared = {} if is_declared else lost
                lookups[text] = replace(lookups[text], spared=tuple(spared))
                counts[text] = Count(
                    noisy.values[0] / units, noisy.sigma / units, sum(spared.values())
                )
                if is_declared and lost:
                    curator.warn(
                        f"The rule {text!r} gives no row the values that about "
                        f"{sum(lost.values()):.0%} of real rows have. Declare the values of the "
                        "columns that it follows, or check the rule."
                    )
        return replace(descriptor, lookups=lookups), counts

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        descriptor, counts = state[DatasetDescriptor], dict[str, Count]()
        if exact:
            descriptor, counts = self._measure(state, exact, curator)
        found = [rule for rule in _unchecked(state) if rule.text in descriptor.found]
        descriptor = with_exceptions(descriptor, found, counts, state[Chances], state)
        for rule in (rule for rule in descriptor.rules if rule.text not in descriptor.found):
            if idle := [n for n in rule.amounts if not descriptor.by_name[n].has_amounts]:
                descriptor = descriptor.without_rules({rule.text})
                curator.warn(
                    f"The output may break {rule.text!r}: {idle[0]!r} was not found to hold "
                    "amounts. Declare its type, or its values as ordered."
                )
        people, public = state.get(Contributions), state.get(PublicCounts) or PublicCounts()
        _report(descriptor, counts, public, people.rows if people else units_of(state), curator)
        return state.plus(descriptor)


def with_exceptions(
    descriptor: DatasetDescriptor,
    rules: Sequence[Rule],
    counts: Mapping[str, Count],
    chances: Chances,
    state: State,
) -> DatasetDescriptor:
    """Each of these rules, which were found, gets its share of exceptions or is dropped."""
    drawn, shares = chance_rows(state, _FEW_ROWS), {}
    for rule in rules:
        sets = isinstance(rule, Derived | FixedBy)
        facts = chances[rule.text], varied_share(drawn, rule.columns[0]) if sets else 1
        shares[rule.text] = _exceptions(rule, descriptor, counts.get(rule.text), *facts)
    earlier = {text: own for text, own in descriptor.exceptions.items() if text not in shares}
    descriptor = replace(descriptor, exceptions=earlier | {t: s for t, s in shares.items() if s})
    return descriptor.without_rules({text for text, share in shares.items() if share is None})


def _exceptions(
    rule: Rule, descriptor: DatasetDescriptor, count: Count | None, chance: float, varied: float
) -> float | None:
    """The share of rows that is left to break a rule that was found. None drops the rule.

    Where a zero or a skip code fills most of a column, only its `varied` rows put a rule to test.
    """
    if count is None or count.spared > _MOST_EXCEPTIONS:
        return None
    if max(count.share, 0) + count.sigma > _MOST_OF_VARIED * varied:
        return None
    most = min(_MOST_TOLERATED, max(_TOLERATED_OF_VARIED * varied, 2 * count.sigma))
    noise = min(_NONE_SIGMAS * count.sigma + _FINE_SIGMA, most)
    tolerated = max(noise, _TOLERATED * chance, _TAILS * isinstance(rule, Near))
    has_gap = any(own.rule == rule.text for own in descriptor.derivations)
    # The model learns by itself how rare a combination is, so such a rule must be clear.
    is_zeros = isinstance(rule, Exclusion | Order) and len(rule.columns) > 1 and not has_gap
    if count.share <= (min(tolerated, chance / 8, _MOST_ERASED) if is_zeros else tolerated):
        return 0.0
    is_near = not is_zeros and count.share <= min(
        _MOST_EXCEPTIONS, chance / (10 if isinstance(rule, FixedBy) else 3)
    )
    return round(float(count.share), 4) if is_near else None


def _report(
    descriptor: DatasetDescriptor,
    counts: dict[str, Count],
    public: PublicCounts,
    rows: int,
    curator: Curator,
) -> None:
    facts: list[RuleFacts] = []
    figures = []
    for rule in descriptor.rules:
        count, is_found = (counts | public).get(rule.text), rule.text in descriptor.found
        facts.append(
            {
                "rule": rule.text,
                "found": is_found,
                "exceptions": round(
                    descriptor.exceptions.get(rule.text, 0) + (count.spared if count else 0), 4
                ),
                "breaking": count and round(min(max(float(count.share), 0), 1), 5),
                "error": count and math.ceil(count.sigma * 1e5) / 1e5,
            }
        )
        if rule.text in public:
            facts[-1]["public"] = True
        if count and not is_found:
            figures.append((BREAKING + rule.text, max(round(count.share * rows), 0)))
            if count.share > _SURE_SIGMAS * count.sigma:
                curator.warn(
                    f"About {about(count.share * rows)} input rows break the rule {rule.text!r}. "
                    "No output row does. If that is many, check the rule."
                )
    curator.report(rules=tuple(facts), parameters=tuple(figures))
