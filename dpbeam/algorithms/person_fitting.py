"""Compression and fitting for people: one model of persons, and one of their capped rows.

A person is one row of the first table, so facts about them cost a sensitivity of 1. The second
table repeats those facts beside each row, so that rows can depend on them.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpbeam.algorithms import verdicts
from dpbeam.algorithms.census import Census
from dpbeam.algorithms.compression import Compression, columns_of, compress_domain, one_way_table
from dpbeam.algorithms.domain import sum_out
from dpbeam.algorithms.estimation import combine_repeats
from dpbeam.algorithms.fit import Fit
from dpbeam.algorithms.fitting import Fitting
from dpbeam.algorithms.habits import PairCounter, learn_habits
from dpbeam.algorithms.marginals import MarginalTable
from dpbeam.algorithms.measuring import MEAN_ABSOLUTE_NORMAL
from dpbeam.algorithms.model import Model
from dpbeam.algorithms.people import TELLING_ROWS, People
from dpbeam.algorithms.population import Population, size_attribute
from dpbeam.algorithms.sampling import SHARD_ROWS
from dpbeam.algorithms.tally import ExactSelection
from dpbeam.algorithms.traits import Traits
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.dataset import DatasetDescriptor, batch_of_codes
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.ledger import Receipt, joined
from dpbeam.privacy.randomness import Key

PERSONS, ROWS = "persons", "rows"
_HABITS_SHARE = 0.07
_ONE_WAY_SHARES = {"aim": 0.2, "mst": 0.2, "swift": 0.2, "independent": 0.7}
_PERSONS_SHARE = (0.1, 0.9)
"""From one constant column of many, to all of them."""
_CLASSES = (2, 8)
_WEAKEST_LINK = 0.02


def _classes(census: Census, rho: float) -> tuple[int, ...]:
    """Classes of sizes, each with a like share of people and rows together."""
    count = int(np.clip(math.sqrt(census.people * math.sqrt(rho)) / 6, *_CLASSES))
    of_rows = census.weights * census.sizes
    mass = census.weights / census.weights.sum() + of_rows / of_rows.sum()
    used = np.flatnonzero(mass)
    classes = ((np.cumsum(mass) - mass / 2)[used] / 2 * count).astype(int)
    return (1, *(used[1:][np.diff(classes) > 0] + 1).tolist())


@dataclass(frozen=True)
class Portrait:
    """The two tables, and the budget left for them. It is public."""

    population: Population
    cap: int
    grants: Mapping[str, Grant]

    @property
    def pairs(self) -> int:
        return min(max(self.cap, 2), TELLING_ROWS)

    @functools.cached_property
    def descriptors(self) -> dict[str, DatasetDescriptor]:
        population, whole = self.population, self.population.descriptor
        size = CategoryColumn(
            name=size_attribute(population.person_id),
            values=tuple(map(str, population.classes)),
            nullable=False,
        )
        own = [c for c in whole.columns if c.name in population.constant and c.attributes]
        tables = {PERSONS: own} if own else {}
        tables[ROWS] = [column for column in whole.columns if column.attributes]
        return {
            table: dataclasses.replace(whole, columns=(*columns, size), rows=population.rows)
            for table, columns in tables.items()
        }

    def encode(self, people: People) -> tuple[dict[str, pa.RecordBatch], pa.RecordBatch, People]:
        """Each table's codes; then those of enough rows to make pairs, and whose rows they are."""
        people, descriptors = people.capped(max(self.cap, 2)), self.descriptors
        classes = np.searchsorted(self.population.classes, people.sizes, side="right") - 1
        codes = [c.to_numpy() for c in self.population.descriptor.encode(people.rows).columns]
        names = list(descriptors[ROWS].domain)
        rows = batch_of_codes(names, [*codes, classes[people.owners]], len(people.owners))
        tables = {ROWS: rows if self.cap > 1 else rows.take(people.starts)}
        if PERSONS in descriptors:
            tables[PERSONS] = rows.select(list(descriptors[PERSONS].domain)).take(people.starts)
        return tables, rows, people

    @property
    def length(self) -> int:
        return sum(one_way_table(d).length for d in self.descriptors.values())

    def count(self, people: People, into: np.ndarray) -> None:
        """Add the 1-way marginals of each table, end to end."""
        tables = self.encode(people)[0]
        for name, descriptor in self.descriptors.items():
            table = one_way_table(descriptor)
            table.count(columns_of(tables[name], descriptor.domain), into[: table.length])
            into = into[table.length :]

    def compress(self, exact: np.ndarray, fitting: Fitting, key: Key) -> tuple["Study", Receipt]:
        compressions, receipts = {}, []
        for name, descriptor in self.descriptors.items():
            counts, exact = np.split(exact, [one_way_table(descriptor).length])
            grant = self.grants[f"compression of {name}"]
            compressions[name], receipt = compress_domain(descriptor, counts, grant, key)
            receipts.append(receipt if name == ROWS else dataclasses.replace(receipt, warnings=()))
        rows = compressions[ROWS]
        counted = {name: merge.weights for name, merge in rows.merges.items()}
        lost = verdicts.on_lost(rows.descriptor.columns, counted)
        return Study(self, compressions, fitting), joined(receipts, warnings=lost)


def portray(
    traits: Traits,
    changes: np.ndarray | int,
    selections: Mapping[tuple[int, int], ExactSelection],
    census: Census,
    mechanism: str,
    key: Key,
) -> tuple[Portrait, Receipt]:
    """Learn the traits, and share out the rest of their grant by what they turn out to be."""
    curator = Curator(traits.grant, key)
    descriptor, constant = traits.learn(changes, selections, curator)
    own = sum(len(c.attributes) for c in descriptor.columns if c.name in constant)
    least, most = _PERSONS_SHARE
    # This fills a cache. Left to the first person, a pickled model would show that there was one.
    width = len(descriptor.attributes)
    of_persons = own and least + (most - least) * (own / width) ** 1.5
    one_way, left = _ONE_WAY_SHARES[mechanism], curator.remaining * SHAVE
    grants = {"habits": curator.hand_over("habits", left * (1 - of_persons) * _HABITS_SHARE)}
    shares = {PERSONS: of_persons, ROWS: (1 - of_persons) * (1 - _HABITS_SHARE)}
    for table, share in shares.items():
        for stage, part in (("compression", one_way), ("model", 1 - one_way)):
            grant = curator.hand_over(f"{stage} of {table}", left * share * part)
            grants[grant.name] = grant.over(census.cap if table == ROWS else 1)
    population = Population(
        descriptor=descriptor,
        person_id=traits.person_id,
        constant=constant,
        weights=census.weights,
        classes=_classes(census, left),
        persons=None,
    )
    return Portrait(population, census.cap, grants), curator.receipt(order=1)


def _links(fit: Fit, facts: list[str]) -> tuple[str, ...]:
    """The facts that some measured marginal ties to a changing column, the strongest first.

    Each link narrows the rows that a person can be handed, which costs those with many rows their
    habits. So a tie counts only as far as it exceeds the marginal's noise.
    """
    names, strengths = fit.compression.names_of_axes, dict.fromkeys(facts, 0.0)
    for measured in combine_repeats(fit.measurements):
        clique = measured.clique
        own = [place for place, axis in enumerate(clique) if names[axis] in facts]
        for place in own if len(own) < len(clique) else ():
            shares = fit.graph.marginal(clique) / fit.graph.total
            # Given the clique's other facts: a fact may matter only beside them.
            rest = tuple(other for other in range(len(clique)) if other not in own)
            of_facts = shares.sum(rest, keepdims=True)
            apart = of_facts / of_facts.sum(place, keepdims=True).clip(1e-300)
            gap = np.abs(shares - apart * np.expand_dims(sum_out(shares, (place,)), place)).sum()
            noise = np.minimum(MEAN_ABSOLUTE_NORMAL * measured.sigma / fit.graph.total, shares)
            tie = math.sqrt(max(gap**2 - noise.sum() ** 2, 0)) / 2
            strengths[names[clique[place]]] = max(strengths[names[clique[place]]], tie)
    ranked = sorted(facts, key=lambda name: -strengths[name])
    return tuple(name for name in ranked if strengths[name] > _WEAKEST_LINK)


@dataclass(frozen=True)
class Study:
    """The public plan of the last pass, which counts both tables' candidates and pairs of rows."""

    portrait: Portrait
    compressions: Mapping[str, Compression]
    fitting: Fitting

    @property
    def _facts(self) -> list[str]:
        if PERSONS in self.compressions:
            return list(self.compressions[PERSONS].domain)
        return [size_attribute(self.portrait.population.person_id)]

    @functools.cached_property
    def _candidates(self) -> dict[str, MarginalTable]:
        return {name: self.fitting.candidates(c) for name, c in self.compressions.items()}

    @functools.cached_property
    def _pairs(self) -> PairCounter:
        domain, facts = self.compressions[ROWS].domain, self._facts
        axes = [
            a for a, (name, size) in enumerate(domain.items()) if name not in facts and size > 1
        ]
        return PairCounter(list(domain.values()), axes, self.portrait.pairs)

    @property
    def length(self) -> int:
        return sum(table.length for table in self._candidates.values()) + self._pairs.length

    def count(self, people: People, into: np.ndarray) -> None:
        tables, rows, people = self.portrait.encode(people)
        for name, compression in self.compressions.items():
            table, columns = self._candidates[name], compression.compress(tables[name])
            table.count(columns, into[: table.length])
            into = into[table.length :]
        if rows is not tables[ROWS]:
            columns = self.compressions[ROWS].compress(rows)
        self._pairs.count(columns, people.held, into)

    def fit(
        self, exact: np.ndarray, key: Key, progress: Callable[[float], None] = lambda done: None
    ) -> tuple[Model, Receipt]:
        fits, receipts, grants = {}, [], self.portrait.grants
        for name, compression in self.compressions.items():
            counts, exact = np.split(exact, [self._candidates[name].length])
            told = progress if name == ROWS else lambda done: progress(0)
            fits[name], receipt = self.fitting.fit(
                compression, counts, grants[f"model of {name}"], key, told
            )
            receipts.append(receipt)
        population = dataclasses.replace(
            self.portrait.population,
            persons=fits.get(PERSONS),
            links=_links(fits[ROWS], self._facts),
        )
        # As many rows as a shard has: how well wishes are met depends on that.
        rows = max(min(population.rows, SHARD_ROWS), 1)
        people = min(max(round(rows / population.mean_size), 1), rows)
        persons = population.draft_persons(people, rng := key.generator("trial people"))
        sizes = population.draw_sizes(persons, rows, rng)
        owners = np.repeat(np.arange(people), sizes)
        sample = (*population.draw_linked(fits[ROWS], persons, owners, rng), sizes)
        curator = Curator(grants["habits"].over(self.portrait.pairs), key)
        names = list(self.compressions[ROWS].domain)
        habits = learn_habits(self._pairs, exact, names, sample, curator)
        model = Model(fits[ROWS], dataclasses.replace(population, habits=habits))
        return model, joined([*receipts, curator.receipt(order=3)])
