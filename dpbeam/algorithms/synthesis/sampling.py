"""Rows from a tree of table models, shard by shard. This is post-processing, and costs nothing."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.pgm.measurements import estimate_total
from dpbeam.algorithms.relational.tree import Child, Node
from dpbeam.algorithms.table.enforcement import FEW_REDRAWN, RuleEnforcer
from dpbeam.algorithms.table.model import TRIAL_ROWS
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.rules import FixedSum, Multiple, Near, Test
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


def shard_rows(columns: int) -> int:
    """The most in one shard. It follows the width alone, never the workers."""
    return min(_SHARD_ROWS, _SHARD_CELLS // columns)


@dataclass(frozen=True, repr=False)
class Sampler:
    """Draws the tables of a tree, and joins each row to its parent's."""

    descriptor: DatasetDescriptor
    root: Node
    given: tuple[str, ...] = ()
    """The columns that the root is conditioned on."""
    share: float = 1.0
    """Of the rows, that meet the conditions."""
    wanted: tuple[Test, ...] = ()
    """Conditions on columns that a rule sets. A row that fails one is drawn again."""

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
        for node in self.root.nodes:
            own = [rule for rule in rules if set(rule.columns) <= {*settled, *node.columns}]
            how: dict[str, Any] = {"frozen": settled, "wanted": () if settled else self.wanted}
            enforcers.append(
                RuleEnforcer(self.descriptor, own, node.model, given=self.given, **how)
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
            counts.insert(0, min(max(round(counts[0] / mean), 1), counts[0]))
            counts[1] = round(counts[0] * mean) if rows is None else counts[1]
        count = max(1, min(-(-counts[-1] // shard_rows(len(self.descriptor.columns))), counts[0]))
        for number in range(count):
            ends = counts[0] * number // count, counts[0] * (number + 1) // count
            *parents, own = (
                (n * ends[0] // (counts[0] or 1), n * ends[1] // (counts[0] or 1)) for n in counts
            )
            yield Shard(number, count, *own, tuple(parents))

    def _children(
        self,
        child: Child,
        enforcer: RuleEnforcer,
        parents: Draft,
        sizes: np.ndarray,
        rng: np.random.Generator,
    ) -> Draft:
        names = {*self.descriptor.names} - {*child.node.columns}
        shared = [name for name in enforcer.columns if name in names]
        parents.settle(shared, rng)

        def draft(owners: np.ndarray, sizes: np.ndarray | None = None) -> Draft:
            own = child.draft(parents, owners, rng, sizes)
            if shared:
                own.update(parents.only(shared).take(owners))
            return own

        owners = np.repeat(np.arange(len(sizes)), sizes)
        return enforcer.keep(draft(owners, sizes), lambda places: draft(owners[places]), rng)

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

    def draw(self, shard: Shard, key: Key, as_text: AsText) -> pa.RecordBatch:
        return self._draw(shard, key.generator("rows", shard.number), as_text)

    def _draw(self, shard: Shard, rng: np.random.Generator, as_text: AsText) -> pa.RecordBatch:
        schema, root = self.descriptor.output_schema(as_text), self.root
        if shard.start == shard.stop:
            return pa.RecordBatch.from_pylist([], schema)
        spans = [range(*span) for span in (*shard.parents, (shard.start, shard.stop))]
        drawn = root.model.graph.sample(len(spans[0]), rng)

        def redraw(places: np.ndarray) -> Draft:
            """A few rows are as well taken from a large draw, and much sooner."""
            if len(places) > _FEW_OF_MANY * len(spans[0]):
                return root.model.draft(len(places), rng)
            rows = rng.integers(len(spans[0]), size=len(places))
            return root.model.compression.uncompress([own[rows] for own in drawn], rng)

        draft = self._enforcers[0].keep(root.model.compression.uncompress(drawn, rng), redraw, rng)
        cells: dict[str, pa.Array] = {}
        for level, node in enumerate(root.nodes):
            parents, owners = draft, None
            for child in node.children:
                sizes = child.sizes.draw(parents, len(spans[level + 1]), rng)
                draft = self._children(child, self._enforcers[level + 1], parents, sizes, rng)
                owners = np.repeat(np.arange(len(sizes)), sizes)
            parents.columns = self.descriptor.by_name
            cells |= {
                name: parents.cells(name, spans[level], rng, as_text) for name in node.columns
            }
            if owners is not None:
                cells = {name: own.take(owners) for name, own in cells.items()}
        return pa.record_batch([cells[name] for name in schema.names], schema=schema)

    def table(self, rows: int | None, key: Key, as_text: AsText = False) -> pa.Table:
        return pa.Table.from_batches(
            [self.draw(shard, key, as_text) for shard in self.shards(rows)]
        )
