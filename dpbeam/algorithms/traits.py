"""What only whole people show: the columns that never change, and values that enough people use.

The descriptor was learnt from one row a person. Here each person backs up to 16 of the values that
it lacks, with weights whose L2 norm is fixed (Gopi et al. 2020, the weighted Gaussian mechanism).
"""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.hashing import firsts, ranks_in_runs
from dpbeam.algorithms.people import TELLING_ROWS, People
from dpbeam.algorithms.rare_values import WEIGHT, lacking, with_values
from dpbeam.algorithms.survey import Question
from dpbeam.algorithms.tally import VALUES, ExactSelection, make_tally
from dpbeam.descriptors import storage
from dpbeam.descriptors.category_column import CategoryColumn
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.schema import Schema
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.thresholding import Threshold

_VALUES_A_PERSON = 16
_CHANGES_SHARE = 0.03
_VALUES_SHARE = (0.04, 0.2)
"""From one column of many, to all of them."""
_STRAY_SHARE, _STRAY_SIGMAS, _MOST_STRAYS = 0.02, 2.5, 0.25


def _backing(column: CategoryColumn, people: People) -> tuple[pa.Array, np.ndarray]:
    """The texts that `column` lacks, and the weight that people give to each."""
    texts, places = storage.distinct_cells(people.rows[column.name], trim=column.stored is None)
    distinct = texts.fill_null("").dictionary_encode()
    rows = np.flatnonzero(lacking(column, texts)[places])
    owners, values = people.owners[rows], distinct.indices.to_numpy()[places[rows]]
    chosen = np.sort(np.unique(owners * len(texts) + values, return_index=True)[1])
    chosen = chosen[ranks_in_runs(firsts(owners[chosen])) < _VALUES_A_PERSON]
    weights = (WEIGHT / np.sqrt(np.bincount(owners[chosen])[owners[chosen]])).astype(np.int64)
    totals = np.bincount(values[chosen], weights, len(distinct.dictionary))
    return distinct.dictionary, totals.astype(np.int64)


@dataclass(frozen=True)
class Traits:
    """The stage's public plan."""

    descriptor: DatasetDescriptor
    schema: Schema
    person_id: str
    grant: Grant
    alone: bool = False
    """Whether this is the last stage, and so may spend all of its grant."""

    @functools.cached_property
    def _open(self) -> dict[int, CategoryColumn]:
        return {
            place: column
            for place, column in enumerate(self.descriptor.columns)
            if isinstance(column, CategoryColumn)
            and Question.about(
                Field(column.name, column.stored), self.schema.spec(column.name)
            ).needs_values
        }

    @functools.cached_property
    def _unsure(self) -> list[str]:
        names = (name for name in self.descriptor.names if name != self.person_id)
        return [name for name in names if self.schema.spec(name).constant is None]

    def _rho(self, step: str) -> float:
        least, most = _VALUES_SHARE
        shares = {
            "values": bool(self._open)
            * (least + (most - least) * len(self._open) / len(self.descriptor.columns)),
            "changes": bool(self._unsure) * _CHANGES_SHARE,
        }
        whole = sum(shares.values()) * (1 + 1e-9) if self.alone else 1
        return self.grant.rho * shares[step] / whole

    def thresholds(self) -> dict[int, Threshold]:
        if not self._open:
            return {}
        threshold = Threshold(
            self.grant.name,
            "values that many people use",
            rho=self._rho("values"),
            delta=self.grant.delta,
            groups=len(self._open),
            weight=WEIGHT,
            values=_VALUES_A_PERSON,
        )
        return {VALUES: threshold}

    def count(self, people: People) -> tuple[pa.Table, np.ndarray]:
        """Exact: a tally, and how many people have several rows, and change in each column."""
        people = people.capped(TELLING_ROWS)
        changes = [np.count_nonzero(people.held > 1)]
        for name in self._unsure:
            places = storage.distinct_cells(people.rows[name], trim=False)[1]
            differs = places != places[people.starts][people.owners]
            changes.append(np.count_nonzero(np.logical_or.reduceat(differs, people.starts)))
        groups = [(i, VALUES, *_backing(column, people)) for i, column in self._open.items()]
        return make_tally(groups), np.array(changes)

    def learn(
        self,
        changes: np.ndarray | int,
        selections: Mapping[tuple[int, int], ExactSelection],
        curator: Curator,
    ) -> tuple[DatasetDescriptor, tuple[str, ...]]:
        """The descriptor with more values, and the columns that are constant within a person."""
        for threshold in self.thresholds().values():
            curator.charge(threshold.step)
        columns = list(self.descriptor.columns)
        for place, column in self._open.items():
            found = selections.get((place, VALUES), ExactSelection()).texts
            columns[place] = with_values(column, found)

        constant = {name for name in self.descriptor.names if self.schema.spec(name).constant}
        if self._unsure:
            exact = np.zeros(1 + len(self._unsure), np.int64) + changes
            noisy = curator.gaussian(
                "people in whom each column changes", exact, self._rho("changes"), cells=len(exact)
            )
            several, *changing = noisy.values.tolist()
            strays = _STRAY_SHARE * several + _STRAY_SIGMAS * noisy.sigma
            if strays < _MOST_STRAYS * several:
                constant |= {n for n, c in zip(self._unsure, changing, strict=True) if c < strays}
            else:
                curator.warn(
                    "Too few people have several rows to tell which columns never change. Declare "
                    "those with constant: true in a schema."
                )
        names = tuple(n for n in self.descriptor.names if n in constant and n != self.person_id)
        return dataclasses.replace(self.descriptor, columns=tuple(columns)), names
