"""The stages that give a parent a column for its number of children in each table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from dpbeam.algorithms.discovery.binning import make_binning
from dpbeam.algorithms.discovery.contributions import cap_of, count_sizes
from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.discovery.quantiles import Pieces, Range
from dpbeam.algorithms.pgm.measurements import pooled
from dpbeam.algorithms.rules.finding import ChildCounts
from dpbeam.algorithms.stage import Planning, Results, Stage, State, Statistics
from dpbeam.algorithms.table.compression import TablePlans
from dpbeam.algorithms.table.merging import merge_codes
from dpbeam.descriptors.columns.binning import Lattice
from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.parsing.numbers import NumberSpelling
from dpbeam.descriptors.profile import DEFAULT_BINS
from dpbeam.descriptors.relational.context import count_field
from dpbeam.descriptors.relational.schema import Table
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.hashing import firsts
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.databases import WholeNumbers
from dpbeam.privacy.statistics.marginals import Marginals
from dpbeam.privacy.unit import MAX_CAP

_ALWAYS_APART = 16


class _Noises(dict[str, float]):
    """On the counts that each column's bins were made from."""


def _column(own: Field, weights: np.ndarray) -> NumberColumn:
    """`weights` hold how many parents have no child, 1 child, and so on."""
    starts = np.flatnonzero(firsts(weights) | (np.arange(len(weights)) < _ALWAYS_APART))
    ends = np.append(starts[1:], len(weights)) - 1
    pieces = Pieces(starts * 1.0, ends * 1.0, np.add.reduceat(weights, starts))
    pieces = Pieces(*(part[pieces.weights > 0] for part in pieces))
    return NumberColumn(
        name=own.name,
        stored=own.stored,
        nullable=False,
        binning=make_binning(pieces, Range(Lattice(Fraction(1))), DEFAULT_BINS),
        spelling=NumberSpelling(decimals=0),
    )


@dataclass(frozen=True)
class CountChildren(Stage):
    """Each parent within the cap is in one cell of a histogram, for each of its child tables."""

    title = "Counting each row's children"

    children: Sequence[Table]

    def statistics(self, state: State) -> Statistics:
        fields, sizes = [*map(count_field, self.children)], [MAX_CAP] * len(self.children)
        table, encoder = MarginalTable.one_ways(sizes), WholeNumbers(fields, sizes)
        return {"sizes": Marginals(table, encoder, max_rows=cap_of(state))}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        descriptor, noises = state[DatasetDescriptor], _Noises()
        for place, child in enumerate(self.children):
            things, share = f"parents of {child.name!r}", SHAVE / len(self.children)
            theirs = None
            if (public := state.get(PublicRows)) and count_field(child).name in public.others:
                theirs = public, public.result(self.statistics(state)["sizes"])[place]
            weights, is_sure, sigma = count_sizes(
                exact["sizes"][place], curator, things, share, theirs
            )
            if not is_sure:
                curator.warn(
                    f"There are too few rows to count at this budget, so how many of "
                    f"{child.name!r} each has is a guess. Raise epsilon."
                )
            if len(weights) > (most := child.max_rows_per_parent or MAX_CAP) + 1:
                weights = np.append(weights[:most], weights[most:].sum())
            column = _column(count_field(child), weights)
            descriptor, noises[column.name] = descriptor.with_column(column), sigma
        return state.plus(descriptor, noises, ChildCounts(noises))


class PoolSizes(Planning):
    """Pools the two counts of each number of children. The first had more of the budget."""

    def plan(self, state: State) -> State:
        (table,) = state[TablePlans]
        assert table.compression
        counts = dict(zip(table.descriptor.domain, table.counts, strict=True))
        merges = dict(table.compression.merges)
        for name, sigma in state[_Noises].items():
            column, later = table.descriptor.by_name[name].binned, counts[name]
            assert column
            (attribute,), (lows, _, weights) = column.attributes, column.pieces
            first = np.bincount(column.binning.bin_of(lows), weights, attribute.size)
            values, error = pooled((first, sigma), (later.values, later.sigma))
            # Each size was seen already, so a rare one needs no second proof.
            merge = merge_codes(attribute, column.positions()[0], values, float(error), table.bands)
            merges[name] = replace(merge, weights=first)
        compression = table.compression.of(table.descriptor, merges, table.compression.key_tag)
        return state.plus(TablePlans([replace(table, compression=compression)]))
