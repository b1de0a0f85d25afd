"""Rows from a tree of table models, shard by shard. This is post-processing, and costs nothing."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.pgm.measurements import estimate_total
from dpbeam.algorithms.relational.tree import Child, Node
from dpbeam.algorithms.table.enforcement import RuleEnforcer
from dpbeam.algorithms.table.model import TRIAL_ROWS
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.privacy.randomness import Key

_SHARD_ROWS, _SHARD_CELLS = 200_000, 4_000_000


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
    """Of the rows, that meet that condition."""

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
            sample = functools.partial(node.model.draft, TRIAL_ROWS)
            enforcers.append(RuleEnforcer(self.descriptor, own, self.given + settled, sample))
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
        shared = [name for name in enforcer.columns if name not in child.node.columns]
        parents.settle(shared, rng)

        def draft(owners: np.ndarray, sizes: np.ndarray | None = None) -> Draft:
            own = child.draft(parents, owners, rng, sizes)
            if shared:
                facts = parents.take(owners)
                own.codes.update(facts.codes)
                own.amounts.update(facts.amounts)
            return own

        owners = np.repeat(np.arange(len(sizes)), sizes)
        return enforcer.keep(draft(owners, sizes), lambda places: draft(owners[places]), rng)

    def draw(self, shard: Shard, key: Key, as_text: AsText) -> pa.RecordBatch:
        schema, root = self.descriptor.output_schema(as_text), self.root
        if shard.start == shard.stop:
            return pa.RecordBatch.from_pylist([], schema)
        rng = key.generator("rows", shard.number)
        columns = {c.name: c for c in self.descriptor.columns}
        spans = [range(*span) for span in (*shard.parents, (shard.start, shard.stop))]
        draft = self._enforcers[0].keep(
            root.model.draft(len(spans[0]), rng),
            lambda places: root.model.draft(len(places), rng),
            rng,
        )
        cells: dict[str, pa.Array] = {}
        for level, node in enumerate(root.nodes):
            parents, owners = draft, None
            for child in node.children:
                sizes = child.sizes.draw(parents, len(spans[level + 1]), rng)
                draft = self._children(child, self._enforcers[level + 1], parents, sizes, rng)
                owners = np.repeat(np.arange(len(sizes)), sizes)
            parents.columns = columns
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
