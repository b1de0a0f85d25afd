"""The stages that find rules in public rows, for nothing, and keep those that hold here too."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dpbeam.algorithms.discovery.contributions import Contributions, units_of
from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.pgm.measurements import pooled
from dpbeam.algorithms.rules.checking import (
    CheckRules,
    Count,
    PublicCounts,
    violations_of,
    with_exceptions,
)
from dpbeam.algorithms.rules.finding import Chances, FindRules, SearchedInPublic
from dpbeam.algorithms.stage import Planning, Results, Stage, State, Statistics
from dpbeam.algorithms.table.compression import CompressDomains, PlanTable, TablePlans
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.lookups import Lookup, keys_of
from dpbeam.descriptors.rule_checking import breaks
from dpbeam.descriptors.rules import Exclusion
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.public import PublicCurator
from dpbeam.privacy.statistics.encoders import draft_of
from dpbeam.privacy.statistics.violations import WEIGHT

_SEARCH_RHO, _TABLES_RHO = 15.0, 1e4
"""The search is planned as if each pick had a noise of two rows, which chance would give it."""
_AGREEING_SIGMAS = 3.0


@dataclass(frozen=True)
class _Found:
    descriptor: DatasetDescriptor
    """It has those rules alone."""
    chances: Chances
    counts: dict[str, Count]
    """Of the public rows."""


def _of_seen(lookup: Lookup, rows: Draft) -> Lookup:
    """Without the entries that were guessed, for values that no public row has."""
    seen = keys_of([own.cells(rows) for own in lookup.sources], lookup.sources, rows.columns)
    kept = np.isin(lookup.keys, seen) | any(own.lows != own.highs for own in lookup.sources)
    parts = ("keys", "codes", "lows", "highs")
    entries = {
        n: tuple(e for e, k in zip(getattr(lookup, n), kept, strict=True) if k) for n in parts
    }
    return replace(lookup, **entries)  # type: ignore[arg-type]


class FindPublicRules(Planning):
    """The usual search, without noise. It leaves alone the columns of a declared formula."""

    def plan(self, state: State) -> State:
        public, whole = state[PublicRows], state[DatasetDescriptor]
        joint = (r for r in whole.rules if len(r.columns) > 1 and not isinstance(r, Exclusion))
        declared = {name for rule in joint for name in rule.columns}
        columns = tuple(c for c in whole.columns if c.name not in declared and public.tells_of(c))
        names = {column.name for column in columns}
        if not names - {*whole.inherited}:
            return state
        inherited = tuple(name for name in whole.inherited if name in names)
        values = {
            k: v
            for k, v in state.values.items()
            if k not in (PublicRows, Contributions, TablePlans)
        }
        own = replace(whole, columns=columns, rules=(), inherited=inherited)
        inner = PlanTable().plan(State(values).plus(own, NoisyRows(len(public.table.held))))
        grant = Grant("public data", _TABLES_RHO)
        for stage in (
            CompressDomains(grant, feeds_model=False, reports=False),
            FindRules(grant, _SEARCH_RHO, 1.0, searches=True),
            CheckRules(grant, _TABLES_RHO, 1.0),
        ):
            exact = public.table.results(stage.statistics(inner))
            inner = stage.learn(inner, exact, PublicCurator(_TABLES_RHO))
        own = inner[DatasetDescriptor].without_rules({rule.text for rule in whole.rules})
        rows = draft_of(columns, public.table.bounded().capped(1)).fixed()
        own = replace(own, lookups={text: _of_seen(t, rows) for text, t in own.lookups.items()})
        counts, units = {}, public.units
        for rule in own.rules:
            with np.errstate(all="ignore"):
                share = breaks(rule, rows, own.lookups.get(rule.text), as_recorded=True).mean()
            counts[rule.text] = Count(float(share), math.sqrt(share / units + 1 / units**2))
        return state.plus(_Found(own, inner[Chances], counts), SearchedInPublic(names))


@dataclass(frozen=True)
class CheckPublicRules(Stage):
    """Where the noisy count of breaking rows agrees with the public one, the two are pooled."""

    title = "Checking the rules"
    takes_spare = True

    whole_rho: float
    share: float
    """The most that it takes of what is left."""

    def statistics(self, state: State) -> Statistics:
        if not ((found := state.get(_Found)) and (rules := found.descriptor.rules)):
            return {}
        return {"": violations_of(found.descriptor, rules, units_of(state), self.whole_rho)[0]}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not exact:
            return state
        found, whole, units = state[_Found], state[DatasetDescriptor], units_of(state)
        own = found.descriptor
        _, rho = violations_of(own, own.rules, units, self.whole_rho)
        rho = min(rho, self.share * curator.remaining * SHAVE)
        noisy = curator.gaussian("rows that break each public rule", exact[""], rho)
        counts, believed, sigma = PublicCounts(), {}, noisy.sigma / WEIGHT / units
        for rule, share in zip(own.rules, noisy.values / WEIGHT / units, strict=True):
            counts[rule.text] = believed[rule.text] = count = Count(share, sigma)
            theirs = found.counts[rule.text]
            if share - theirs.share < _AGREEING_SIGMAS * math.hypot(sigma, theirs.sigma):
                both = ((np.array(each.share), each.sigma) for each in (count, theirs))
                believed[rule.text] = Count(*map(float, pooled(*both)))
        own = with_exceptions(own, own.rules, believed, found.chances, state)
        whole = replace(
            whole,
            rules=(*whole.rules, *own.rules),
            found=own.found,
            exceptions=own.exceptions,
            lookups=own.lookups,
            derivations=own.derivations,
        )
        return state.plus(whole, PublicCounts({text: counts[text] for text in own.found}))
