"""Rows from a tree of table models, shard by shard. This is post-processing, and costs nothing."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.discovery.tails import TailError, TailErrors
from dpbeam.algorithms.pgm.measurements import estimate_total
from dpbeam.algorithms.relational.tree import Node
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.table.enforcement import FEW_REDRAWN, RuleEnforcer
from dpbeam.algorithms.table.fitting import TableModels
from dpbeam.algorithms.table.model import TRIAL_ROWS
from dpbeam.descriptors import storage
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.rules import FixedSum, Multiple, Near, Test
from dpbeam.descriptors.sequences.histories import Histories
from dpbeam.privacy.randomness import Key

_SHARD_ROWS, _SHARD_CELLS = 200_000, 4_000_000
_FEW_ROWS, _FEW_OF_MANY = 20_000, 0.03
_MOST_DRAWN = 3_000_000
"""For a marginal, under a condition that few rows meet."""


class Shard(NamedTuple):
    """Rows `start` to `stop` of the output: part `number` of `of`."""

    number: int
    of: int
    start: int
    stop: int
    parents: tuple[tuple[int, int], ...] = ()
    """Whose rows they are: a start and a stop in each table above theirs."""

    @property
    def spans(self) -> list[range]:
        return [range(*span) for span in (*self.parents, (self.start, self.stop))]


class Unfinished(NamedTuple):
    """Rows of one table of the tree, before the rules are kept."""

    level: int
    draft: Draft
    redraw: Callable[[np.ndarray], Draft]
    sizes: np.ndarray | None = None
    """How many of them each parent has."""


def shard_rows(columns: int) -> int:
    """The most in one shard. It follows the width alone, never the workers."""
    return min(_SHARD_ROWS, _SHARD_CELLS // columns)


def _parents_of(rows: int, mean: float) -> int:
    return min(math.ceil(rows / mean - 1e-6), rows)


@dataclass(frozen=True, repr=False)
class Sampler:
    """Draws the tables of a tree, and joins each row to its parent's."""

    descriptor: DatasetDescriptor
    root: Node
    tails: tuple[TailError, ...] = ()
    share: float = 1.0
    """Of the rows, that meet the conditions."""
    wanted: tuple[Test, ...] = ()
    """Conditions on columns that a rule sets. A row that fails one is drawn again."""

    @classmethod
    def of(cls, state: State) -> "Sampler":
        """From a job's state, once its models are fitted."""
        descriptor = state[DatasetDescriptor]
        root = state.get(Node) or Node(tuple(descriptor.names), state[TableModels][""])
        return cls(descriptor, root, tuple(state.get(TailErrors) or ()))

    @property
    def rows(self) -> int:
        """The noisy count of the input's rows."""
        sizes = [child.sizes.rows for _, child in self.root.descendants()]
        whole = sizes[-1] if sizes else estimate_total(self.root.model.measurements)
        return max(0, round(whole * self.share))

    @property
    def mean_sizes(self) -> list[float]:
        return [child.sizes.mean(parent.model) for parent, child in self.root.descendants()]

    @functools.cached_property
    def _enforcers(self) -> list[RuleEnforcer]:
        """A rule is kept in the first table with all its columns. Those above it are settled."""
        enforcers, rules, settled = [], self.descriptor.rules, tuple[str, ...]()
        sequences = [None, *(child.sequence for _, child in self.root.descendants())]
        for node, sequence in zip(self.root.nodes, sequences, strict=True):
            own = [rule for rule in rules if set(rule.columns) <= {*settled, *node.columns}]
            descriptor, more = (
                sequence.with_ends(self.descriptor) if sequence else (self.descriptor, [])
            )
            frozen = (*settled, *descriptor.inherited, *(sequence.frozen if sequence else ()))
            how: dict[str, Any] = {"frozen": frozen, "wanted": () if settled else self.wanted}
            enforcers.append(
                RuleEnforcer(descriptor, own + more, node.model, given=self.root.model.given, **how)
            )
            rules, settled = (
                tuple(rule for rule in rules if rule not in own),
                settled + node.columns,
            )
        return enforcers

    def shards(self, rows: int | None) -> Iterator[Shard]:
        """At least one. A parent is never split between two."""
        counts = [self.rows if rows is None else rows]
        for mean in reversed(self.mean_sizes):
            counts.insert(0, _parents_of(counts[0], mean))
            counts[1] = round(counts[0] * mean) if rows is None else counts[1]
        count = max(1, min(-(-counts[-1] // shard_rows(len(self.descriptor.columns))), counts[0]))
        for number in range(count):
            ends = counts[0] * number // count, counts[0] * (number + 1) // count
            *parents, own = (
                (n * ends[0] // (counts[0] or 1), n * ends[1] // (counts[0] or 1)) for n in counts
            )
            yield Shard(number, count, *own, tuple(parents))

    def _roots(self, rows: int, rng: np.random.Generator, fits: bool) -> Unfinished:
        model = self.root.model
        drawn = model.graph.sample(rows, rng)

        def redraw(places: np.ndarray) -> Draft:
            """A few rows are as well taken from a large draw, and much sooner."""
            if len(places) > _FEW_OF_MANY * rows:
                return model.draft(len(places), rng)
            chosen = rng.integers(rows, size=len(places))
            return model.calibrate(
                model.compression.uncompress([own[chosen] for own in drawn], rng), rng
            )

        draft = model.compression.uncompress(drawn, rng)
        return Unfinished(
            0, model.calibrate(draft, rng, is_whole=not model.given, fits=fits), redraw
        )

    def _children(
        self,
        level: int,
        parents: Draft,
        rows: int,
        rng: np.random.Generator,
        *,
        fits: bool = False,
        facts: Sequence[str] = (),
    ) -> Unfinished:
        (child,) = self.root.nodes[level - 1].children
        model, sizes = child.node.model, child.sizes.draw(parents, rows, rng)
        read = [
            *facts,
            *self._enforcers[level].columns,
            *(n for own in model.calibrations for n in own.space.columns),
        ]
        shared = [
            name
            for name in dict.fromkeys(read)
            if name in parents.columns and name not in child.node.columns
        ]
        parents.settle(shared, rng)

        owners = np.repeat(np.arange(len(sizes)), sizes)

        def finished(own: Draft, owners: np.ndarray, is_whole: bool = False) -> Draft:
            own.update(parents.only(shared).take(owners))
            is_whole &= not (self.root.model.given or self.wanted)
            return model.calibrate(own, rng, is_whole=is_whole, fits=fits)

        if child.sequence:
            draft, redraw = child.sequence.draw(model.compression, parents, sizes, rng)
        else:
            draft = child.draft(parents, owners, rng, sizes)

            def redraw(places: np.ndarray) -> Draft:
                return child.draft(parents, owners[places], rng)

        whole = finished(draft.copy() if child.sequence else draft, owners, True)
        return Unfinished(
            level, whole, lambda places: finished(redraw(places), owners[places]), sizes
        )

    def finish(self, rows: Unfinished, rng: np.random.Generator) -> Draft:
        return self._enforcers[rows.level].keep(rows.draft, rows.redraw, rng)

    def trial(
        self, level: int, rows: int, names: Sequence[str], rng: np.random.Generator
    ) -> Unfinished:
        """So many rows of one table, with values in these columns, its parents' too."""
        counts = [rows]
        for mean in reversed(self.mean_sizes[:level]):
            counts.insert(0, _parents_of(counts[0], mean))
        own = self._roots(counts[0], rng, False)
        for below, count in enumerate(counts[1:], 1):
            own = self._children(below, self.finish(own, rng), count, rng, facts=names)
        own.draft.settle(names, rng)
        return own

    def meeting(self, tests: Sequence[Test]) -> "Sampler":
        """With conditions on columns that rules set."""
        sampler = replace(self, wanted=tuple(tests))
        share = sampler._share_kept(TRIAL_ROWS) / max(self._share_kept(_FEW_ROWS), 1 / _FEW_ROWS)
        return replace(sampler, share=self.share * min(share, 1))

    def _share_kept(self, rows: int) -> float:
        """Of the root's rows, at their first draw."""
        rng = np.random.default_rng(0)
        return float(self._enforcers[0].kept(self.root.model.draft(rows, rng), rng).mean())

    @functools.cached_property
    def _redraws(self) -> bool:
        """Whether so many rows are drawn again that the model's marginals are not theirs."""
        return bool(self.descriptor.rules) and (
            bool(self.root.children) or self._share_kept(_FEW_ROWS) < 1 - FEW_REDRAWN
        )

    @functools.cached_property
    def _trial(self) -> pa.Table:
        rng, rows = np.random.default_rng(0), min(TRIAL_ROWS, max(self.share * _MOST_DRAWN, 1))
        shards = self.shards(int(rows) if self.wanted else TRIAL_ROWS)
        return pa.Table.from_batches(self._draw(shard, rng, True) for shard in shards)

    def is_exact(self, names: Sequence[str]) -> bool:
        """Whether the model alone settles these columns' codes."""
        moved = (r for r in self.descriptor.rules if isinstance(r, FixedSum | Multiple | Near))
        mended = {*self.descriptor.setters, *(name for rule in moved for name in rule.columns)}
        is_alone = len(names) == 1 and not self.root.model.given
        for own in (own for node in self.root.nodes for own in node.model.calibrations):
            mended |= {shift.column for shift in own.moving if np.ptp(shift.tilts) or not is_alone}
        mended.update(*(own.node.columns for own in self.root.children if own.sequence))
        return mended.isdisjoint(names) and not (self.wanted or self._redraws)

    def marginal(self, names: list[str]) -> np.ndarray:
        """In proportion to the expected rows, by these columns' codes."""
        if self.is_exact(names):
            return self.root.marginal(names)
        codes, shape = [], []
        for column in map(self.descriptor.by_name.__getitem__, names):
            attribute, cells = column.attributes[0], self._trial[column.name].combine_chunks()
            lookup = np.arange(attribute.size)
            for code, target in attribute.replaced.items():
                lookup[code] = code if target is None else target
            codes.append(lookup[column.encode(cells)[0]])
            shape.append(attribute.size)
        cells = np.ravel_multi_index(codes, shape)
        return np.bincount(cells, minlength=math.prod(shape)).reshape(shape).astype(float)

    @staticmethod
    def generator(shard: Shard, key: Key) -> np.random.Generator:
        return key.generator("rows", shard.number)

    def drafts(
        self, shard: Shard, rng: np.random.Generator
    ) -> list[tuple[Draft, np.ndarray | None]]:
        """Each table's finished rows, and how many of them each parent has."""
        (roots, *counts), fits = (len(span) for span in shard.spans), shard.of == 1
        drawn: list[tuple[Draft, np.ndarray | None]] = [
            (self.finish(self._roots(roots, rng, fits), rng), None)
        ]
        for level, count in enumerate(counts, 1):
            own = self._children(level, drawn[-1][0], count, rng, fits=fits)
            drawn.append((self.finish(own, rng), own.sizes))
        return drawn

    def draw(self, shard: Shard, key: Key, as_text: AsText) -> pa.RecordBatch:
        return self._draw(shard, self.generator(shard, key), as_text)

    def _draw(self, shard: Shard, rng: np.random.Generator, as_text: AsText) -> pa.RecordBatch:
        schema = self.descriptor.output_schema(as_text)
        if shard.start == shard.stop:
            return pa.RecordBatch.from_pylist([], schema)
        cells: dict[str, pa.Array] = {}
        tables = zip(self.root.nodes, shard.spans, self.drafts(shard, rng), strict=True)
        for node, span, (draft, sizes) in tables:
            if sizes is not None:
                owners = np.repeat(np.arange(len(sizes)), sizes)
                cells = {name: storage.take(column, owners) for name, column in cells.items()}
            draft.columns = self.descriptor.by_name
            cells |= {name: draft.cells(name, span, rng, as_text) for name in node.columns}
        return pa.record_batch([cells[name] for name in schema.names], schema=schema)

    def examples(self, rows: int, parents: int, most: int) -> pa.RecordBatch:
        """Out of so many rows, the first few of the first parents that have several, as text."""
        shard = next(self.shards(rows))
        batch = self._draw(shard, np.random.default_rng(0), True)
        _, sizes = self.drafts(shard, np.random.default_rng(0))[-1]
        assert sizes is not None
        histories, shown = Histories(sizes), np.argsort(sizes == 1, kind="stable")[:parents]
        return batch.filter(np.isin(histories.owners, shown) & (histories.places < most))

    def table(self, rows: int | None, key: Key, as_text: AsText = False) -> pa.Table:
        return pa.Table.from_batches(
            [self.draw(shard, key, as_text) for shard in self.shards(rows)]
        )
