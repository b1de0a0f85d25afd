"""The state of a search for rules, and how it picks one candidate among many.

A candidate earns by the rows that would break it if the columns were independent, which is public,
and loses by those that do. The exponential mechanism picks one, or picks stopping.
"""

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dpbeam.algorithms.rules.partitions import partition
from dpbeam.algorithms.table import mending
from dpbeam.descriptors.consistency import follows
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.derivations import Derivation
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.rule_checking import breaks, value_of
from dpbeam.descriptors.rules import (
    Dependency,
    Derived,
    Exclusion,
    FixedBy,
    FixedSum,
    Multiple,
    Near,
    Order,
    Rule,
    rule_of,
)
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.predicates import Predicate, Supported, is_given
from dpbeam.privacy.statistics.row_sample import ExactSample

NEARLY, STRICTLY = (0.06, 9.0), (0.002, 4.5)
"""How many rows may break a rule that is picked: a share of all, or else so many noise scales."""
_EARNED_SHARE = 1 / 3
_LEAST_CHANCE = 0.005
_FALSE_PICKS = 0.3
"""The odds, against stopping, of all candidates together if the columns are nearly independent."""
_MANY, _ENOUGH_SCALES, _ENOUGH_ROWS = 300, 200, 10_000
"""Many candidates are scored on a part of the sample, for speed."""
_FEW_ROWS = 1_000
_LEAST_SUPPORT, _NEARLY_ALL = 0.7, 0.98
"""Of the rows that would have all of a candidate's columns, if their blanks were independent."""


class Search:
    def __init__(
        self,
        descriptor: DatasetDescriptor,
        sample: ExactSample,
        rows: float,
        chance: Draft,
        curator: Curator,
        *,
        pick_rho: float,
        most_rho: float,
        most_tables: int,
        static: Collection[str] = (),
        made_up: Collection[str] = (),
        counts: Collection[str] = (),
        drawn_from: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        self.descriptor, self.sample, self.curator = descriptor, sample, curator
        self.rows, self.pick_rho = rows, pick_rho
        """About how many the sample has, and the cost of one pick."""
        self.scale = 1 / math.sqrt(8 * pick_rho)
        """A candidate that so many more rows break is e times less likely."""
        self.chance = self.few = chance
        """Independent draws from the noisy 1-way marginals, made to keep the rules so far; and the
        first of them."""
        self.chances: dict[str, float] = {}
        """For each rule that was found, the share of such rows that broke it."""
        self.rng = curator.key.generator("rules")
        self._static, self._floor = static, curator.remaining - most_rho
        self._most_tables, self._drawn_from = most_tables, drawn_from or {}
        """For the columns that run along a history, all that they may be worked out from."""
        self.partition = functools.cache(lambda name, *how: partition(self.columns[name], *how))
        """As the function of that name, for a column's name."""
        self._numbers: collections.Counter[str] = collections.Counter()
        named = [c for c in descriptor.columns if (c.binned or c.values) and "`" not in c.name]
        self.columns = {c.name: c for c in named if c.name not in descriptor.inherited}
        """Those that a rule can name."""
        self.inherited = {c.name: c for c in named if c.name in descriptor.inherited}
        self.counts = counts
        """Those that hold a row's number of children."""
        self.made_up = made_up
        """Those in which many cells were lost, and come out as other values."""
        for rule in descriptor.rules:
            self._impose(rule)
        self._fix()

    def _fix(self) -> None:
        self.chance = self.chance.fixed()
        self.few = self.chance.take(np.arange(min(_FEW_ROWS, self.chance.rows))).fixed()

    def _impose(self, rule: Rule) -> None:
        draft, setters = self.chance, self.descriptor.setters
        draft.known, everyone = None, np.ones(draft.rows, bool)
        match rule:
            case Multiple():
                mending.round_to_multiple(rule, draft, everyone)
            case FixedSum():
                mending.share_out(rule, draft, [n for n in rule.columns if n in draft.amounts])
            case Order() if len(rule.columns) > 1:
                for low, _, high in rule.steps(neighbours=True):
                    if high in draft.amounts and high not in setters:
                        gaps = value_of(high, rule.columns, draft) - value_of(
                            low, rule.columns, draft
                        )
                        unit = mending.scale_in(rule, str(high), draft)
                        rows = np.flatnonzero(gaps < 0)
                        draft.set_amounts(
                            high, rows, draft.amounts[high][rows] - 2 * unit * gaps[rows]
                        )
            case _ if len(rule.columns) == 1 and not (broken := breaks(rule, draft)).all():
                own, rows = draft.only(rule.columns), np.flatnonzero(broken)
                own.put(rows, own.take(self.rng.choice(np.flatnonzero(~broken), len(rows))))
        for _, setter in setters.values():
            if isinstance(setter, Derived) and set(setter.columns) <= set(draft.columns):
                mending.derive(setter, draft, everyone)

    @contextlib.contextmanager
    def across_keys(self) -> Iterator[None]:
        """Meanwhile, the inherited columns are among `columns`."""
        own, self.columns = self.columns, self.inherited | self.columns
        try:
            yield
        finally:
            self.columns = own

    def can_afford(self, rho: float) -> bool:
        return self.curator.remaining - rho >= self._floor

    @property
    def can_afford_table(self) -> bool:
        """Whether the next stage could learn the table of one more dependency."""
        return sum(isinstance(r, Dependency) for r in self.descriptor.rules) < self._most_tables

    def step_name(self, kind: str) -> str:
        self._numbers[kind] += 1
        return f"{kind} {self._numbers[kind]}"

    def is_set(self, name: str) -> bool:
        return name in self.descriptor.setters

    def is_fixed(self, name: str) -> bool:
        """Whether a table sets it. That is not yet learnt, so rows by chance do not follow it."""
        return isinstance(self.descriptor.setters.get(name, (None, None))[1], FixedBy)

    def can_set(self, target: str, inputs: Collection[str]) -> bool:
        """Whether `target` may be worked out from these columns."""
        rules = self.descriptor.rules
        shared_out = any(isinstance(rule, FixedSum) and target in rule.columns for rule in rules)
        from_facts = target not in self._static or set(inputs) <= set(self._static)
        from_facts &= set(inputs) <= set(self._drawn_from.get(target, inputs))
        is_free = not (self.is_set(target) or shared_out)
        reads = set(self.descriptor.inputs_of(inputs))
        reads |= {
            n for r in rules if isinstance(r, Near) and r.columns[0] in reads for n in r.sources
        }
        return is_free and from_facts and target not in reads

    def chance_of(self, predicate: Predicate) -> float:
        with np.errstate(all="ignore"):
            return predicate.breaking(self.few) / self.few.rows

    def share_breaking(self, rule: Rule) -> float:
        """By chance, on more rows than `chance_of` reads."""
        return float(breaks(rule, self.chance).mean())

    def adopt(self, rule: Rule, chance: float | None = None) -> None:
        descriptor = self.descriptor
        if any(rule.text == known.text for known in descriptor.rules):
            return
        if isinstance(rule, Derived):  # its formula settles which values the column takes
            own = (
                r for r in descriptor.rules if isinstance(r, Multiple) and rule.target in r.columns
            )
            descriptor = descriptor.without_rules({r.text for r in own} & {*descriptor.found})
        self.chances[rule.text] = self.share_breaking(rule) if chance is None else chance
        rules, found = (*descriptor.rules, rule), (*descriptor.found, rule.text)
        self.descriptor = replace(descriptor, rules=rules, found=found)
        if not isinstance(rule, Exclusion):
            self._impose(rule)
            self._fix()

    def without_implied(self, orders: list[Order]) -> list[Order]:
        """Those that do not follow from the rest. The others stay only if a blank could break the
        chain."""
        binned = [column.binned for column in self.columns.values() if column.binned]
        not_negative = [c.name for c in binned if c.is_number and c.binning.minimum >= 0]
        implied: list[Rule] = []
        for rule in orders if len(self.descriptor.rules) > 1 else ():
            others = [own for own in self.descriptor.rules if own not in (rule, *implied)]
            if follows(rule, others, not_negative):
                implied.append(rule)
                blank = {c.name for c in binned if c.nullable or c.markers} - {*rule.columns}
                if follows(rule, [r for r in others if blank.isdisjoint(r.columns)], not_negative):
                    self.descriptor = self.descriptor.without_rules({rule.text})
        return [rule for rule in orders if rule not in implied]

    def adopt_clocks(self, quantities: Iterable[str]) -> None:
        """Columns that a rule reads as HHMM."""
        for name in quantities:
            self.adopt(rule_of({"clock": name}))

    def derive(self, derivation: Derivation) -> None:
        derivations = (*self.descriptor.derivations, derivation)
        self.descriptor = replace(self.descriptor, derivations=derivations)

    def select(
        self,
        kind: str,
        scores: Exact,
        earned: np.ndarray,
        offered: np.ndarray,
        picks: float = 1.0,
        allowed: Callable[[int], bool] = lambda index: True,
    ) -> int | None:
        """One of `offered`, or None for the last score, which stands for stopping.

        `earned` is in rows. It costs as much as `picks` usual ones.
        """
        if not (len(offered) and self.can_afford(picks * self.pick_rho)):
            return None
        stop, gains = len(scores) - 1, np.rint(2 * earned[offered]).astype(np.int64)
        place = self.curator.select(
            self.step_name(kind),
            scores[offered] - (-gains),
            picks * self.pick_rho,
            allowed=lambda place: offered[place] == stop or allowed(int(offered[place])),
        )
        return None if offered[place] == stop else int(offered[place])

    def best(
        self, kind: str, predicates: Sequence[Predicate], earned: np.ndarray, picks: float = 1.0
    ) -> int:
        """One of a few, whatever they score. If the budget is used up, the first."""
        if len(predicates) == 1:
            return 0
        scores = self.sample.scores(predicates, math.ceil(2 * self.rows))
        return self.select(kind, scores, earned, np.arange(len(predicates)), picks) or 0

    def worth_offering(
        self,
        chances: np.ndarray,
        priors: np.ndarray | float,
        leeway: tuple[float, float],
        rows: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """What each candidate earns, and those that could be told from chance. A prior of 1 makes
        a candidate e times as likely."""
        ceiling = max(leeway[0] * rows, leeway[1] * self.scale)
        earned = np.minimum(_EARNED_SHARE * chances * rows, ceiling) + self.scale * (
            chances + priors
        )
        able = np.flatnonzero((earned >= 2 * self.scale) & (chances >= _LEAST_CHANCE))
        by_chance = (earned - 0.7 * chances * rows)[able] / self.scale
        order = np.argsort(by_chance, kind="stable")
        safe = np.cumsum(np.exp(by_chance[order].clip(max=0))) <= _FALSE_PICKS * math.e
        return earned, np.sort(able[order[safe]])

    def _supported(self, predicates: Sequence[Predicate], rows: float) -> Iterator[Predicate]:
        """An inherited column may be blank far more often here than in its own table."""
        share_of = functools.cache(lambda name: float(is_given(name, self.chance).mean()))
        for predicate in predicates:
            names = dict.fromkeys(predicate.needed)
            own = [name for name in names if name not in self.inherited]
            rarest, whole = min(own, key=share_of, default=None), math.prod(map(share_of, names))
            if rarest is None or whole >= _NEARLY_ALL * share_of(rarest):
                yield predicate
            else:
                allowance = rows * (share_of(rarest) - _LEAST_SUPPORT * whole)
                yield Supported(predicate, rarest, math.ceil(allowance))

    def picks(
        self,
        kind: str,
        predicates: Sequence[Predicate],
        *,
        priors: Sequence[float] | float = 0.0,
        chances: Sequence[float] | None = None,
        leeway: tuple[float, float] = NEARLY,
        allowed: Callable[[int], bool] = lambda index: True,
    ) -> Iterator[int]:
        """Candidates in turn, until stopping is picked. `allowed` must rest on public facts."""
        if not self.can_afford(self.pick_rho):
            return
        enough = max(_ENOUGH_SCALES * self.scale, _ENOUGH_ROWS)
        part = (
            min(enough / self.rows, 1.0) if len(predicates) > _MANY and leeway != STRICTLY else 1.0
        )
        shares = np.array([*map(self.chance_of, predicates)] if chances is None else chances)
        earned, places = self.worth_offering(shares, np.array(priors), leeway, part * self.rows)
        if not len(places):
            return
        most = math.ceil(earned[places].max() + self.scale * (math.log(len(places)) + 3))
        supported = self._supported([predicates[place] for place in places], part * self.rows)
        scores = self.sample.thinned(part).scores([*supported], most)
        earned, offered = np.append(earned[places], self.scale), np.arange(len(places) + 1)
        while len(offered) > 1:
            pick = self.select(kind, scores, earned, offered, allowed=lambda i: allowed(places[i]))
            if pick is None:
                return
            offered = offered[offered != pick]
            yield int(places[pick])


def shortlist(costs: np.ndarray, most: int) -> np.ndarray:
    """The places of the lowest finite costs."""
    order = np.argsort(costs, kind="stable")[:most]
    return order[np.isfinite(costs[order])]
