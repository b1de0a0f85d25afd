"""How well group sizes and ties across keys are kept, beside the real tables with random keys."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from dpbeam.descriptors.relational.declarations import Reference
from dpbeam.descriptors.relational.schema import RelationalSchema, Table
from dpbeam.evaluation.blocks import Block
from dpbeam.evaluation.database.coding import CodedTable
from dpbeam.evaluation.database.units import Pairs, UnitSample
from dpbeam.evaluation.distances import (
    HOLDOUT,
    MAX_MARGINALS,
    REAL,
    SYNTHETIC,
    WORST,
    Score,
    distance,
    score_all,
    worst_of,
)
from dpbeam.evaluation.findings import Json

_BLOCK_CELLS = 16_000_000


def _tvd(real: np.ndarray, other: np.ndarray) -> float | None:
    """Between two lists of whole numbers."""
    if not (len(real) and len(other)):
        return None
    values, places = np.unique(np.concatenate([real, other]), return_inverse=True)
    counts = (np.bincount(own, minlength=len(values)) for own in np.split(places, [len(real)]))
    return distance(next(counts), next(counts), len(other))


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _blocks(pairs: Mapping[str, Pairs]) -> Iterator[tuple[str, Block]]:
    for role, own in pairs.items():
        step = _BLOCK_CELLS // (len(own.left) + len(own.right))
        for rows in (slice(at, at + step) for at in range(0, len(own.left_rows), step)):
            sides = own.left[:, own.left_rows[rows]], own.right[:, own.right_rows[rows]]
            yield role, Block(np.concatenate(sides))


def _strongest(scores: Sequence[Score]) -> list[Score]:
    return sorted(scores, key=lambda score: -(score.holdout or 0))[:WORST]


def _share(scores: Sequence[Score], figure: str) -> float | None:
    strongest = _strongest(scores)
    baseline = sum(score.holdout or 0 for score in strongest)
    return sum(getattr(score, figure) for score in strongest) / baseline if baseline else None


class Links:
    """Random keys take the hold-out's place among the roles."""

    def __init__(
        self,
        schema: RelationalSchema,
        real: Mapping[str, CodedTable],
        samples: Mapping[str, UnitSample],
    ) -> None:
        self._schema, self._real, self._samples = schema, real, samples
        self._rng = np.random.default_rng(0)

    def _each(self, pair: Callable[..., Pairs], *arguments: object) -> dict[str, Pairs]:
        pairs = {role: pair(sample, *arguments) for role, sample in self._samples.items()}
        return pairs | {HOLDOUT: pairs[REAL].shuffled(self._rng)}

    def _ties(
        self, names: Sequence[str], pairs: Mapping[str, Pairs], with_keys: bool
    ) -> Json | None:
        """`with_keys`, a key into a public table counts as a column."""
        tables = [self._real[name] for name in names]
        left, right = (own.bins for own in tables)
        lines = [range(len(own.bins)) if with_keys else own.plain for own in tables]
        if not (all(lines) and all(len(own.left_rows) for own in pairs.values())):
            return None
        cliques = [
            (one, len(left) + other)
            for one, other in itertools.product(*lines)
            if one <= other or left is not right
        ]
        cliques = [cliques[n] for n in sorted(self._rng.permutation(len(cliques))[:MAX_MARGINALS])]
        bins = [own.coarse for own in (*left, *right)]
        sizes, rows = [own.size for own in bins], len(pairs[REAL].left_rows)
        scores = score_all(sizes, cliques, rows, functools.partial(_blocks, pairs))

        def told(score: Score) -> Json:
            columns = [bins[axis].name for axis in score.clique]
            return {"columns": columns, "tvd": score.tvd, "random_keys": score.holdout}

        plain = {*tables[0].plain, *(len(left) + line for line in tables[1].plain)}
        return {
            "share": _share(scores, "tvd"),
            "share_without_keys": _share([s for s in scores if plain >= {*s.clique}], "tvd"),
            "sampling_floor": _share(scores, "floor"),
            "strongest": list(map(told, _strongest(scores))),
            "worst": list(map(told, worst_of(scores, 2))),
        }

    def _link(self, kind: str, names: Sequence[str], pairs: Mapping[str, Pairs]) -> Json:
        return {
            "kind": kind,
            "tables": list(names),
            "sizes": None,
            "ties": self._ties(names, pairs, kind in ("parent", "grandparent")),
        }

    def _sized(self, kind: str, names: Sequence[str], pairs: Mapping[str, Pairs]) -> Json:
        """Shuffling keeps each size, so the baseline gives each row a key drawn at random."""
        real, drawn = (pairs[role].sizes() for role in (REAL, SYNTHETIC))
        keys = self._rng.integers(max(len(real), 1), size=real.sum())
        sizes = {
            "tvd": _tvd(real, drawn),
            "random_keys": _tvd(real, np.bincount(keys, minlength=len(real))),
            "mean": {REAL: _mean(real), SYNTHETIC: _mean(drawn)},
        }
        return self._link(kind, names, pairs) | {"sizes": sizes}

    def _public(self, table: Table, reference: Reference) -> Json:
        """Both sides have the same public rows, so each one's own share of the rows is compared."""
        real, drawn = (self._samples[role].pointers(table, reference) for role in (REAL, SYNTHETIC))
        targets = max(self._real[reference.table].rows, 1)
        places = np.unique(real, return_inverse=True)[1]
        sizes = {
            "tvd": _tvd(real, drawn),
            "random_keys": _tvd(places, self._rng.integers(targets, size=len(real))),
            "mean": {
                role: len(own) / self._samples[role].share / targets
                for role, own in ((REAL, real), (SYNTHETIC, drawn))
            },
        }
        pairs = self._each(UnitSample.pointing, table, reference)
        return self._link("public", [reference.table, table.name], pairs) | {"sizes": sizes}

    def links(self, table: Table) -> Iterator[Json]:
        """Of a private table with the rows above it."""
        above = [own.name for own in self._schema.ancestors(table)]
        if table.parent:
            pairs = self._each(UnitSample.pointing, table, table.parent)
            yield self._sized("parent", [above[0], table.name], pairs)
        if len(above) > 1:
            pairs = self._each(UnitSample.with_grandparents, table)
            yield self._sized("grandparent", [above[1], table.name], pairs)
        for own in table.within_unit:
            pairs = self._each(UnitSample.pointing, table, own)
            found = self._sized("reference", [own.table, table.name], pairs)
            yield found | {"columns": list(own.columns)}
        for own in table.to_public:
            yield self._public(table, own) | {"columns": list(own.columns)}
            if table.parent:
                pairs = self._each(UnitSample.through, table, own)
                found = self._link("through", [above[0], own.table], pairs)
                yield found | {"columns": list(own.columns), "through": table.name}

    def _agreement(self, table: Table, pairs: Mapping[str, Pairs]) -> Json:
        """For each column, the share of pairs of siblings that are in one bin."""
        roles = {REAL: REAL, SYNTHETIC: SYNTHETIC, "random_keys": HOLDOUT}
        return {
            name: {
                key: _mean(own.left[line][own.left_rows] == own.right[line][own.right_rows])
                for key, own in ((key, pairs[role]) for key, role in roles.items())
            }
            for line, name in enumerate(self._real[table.name].names)
            if line in self._real[table.name].plain
        }

    def _joint_sizes(self, one: Table, other: Table) -> Json:
        """Of how many rows a parent has in each of two tables."""
        real, drawn = (
            [
                self._samples[role].pointing(own, own.parent).sizes()
                for own in (one, other)
                if own.parent
            ]
            for role in (REAL, SYNTHETIC)
        )
        shuffled = real[0], self._rng.permutation(real[1])
        own, *others = (first << 32 | second for first, second in (real, drawn, shuffled))
        return {"tvd": _tvd(own, others[0]), "random_keys": _tvd(own, others[1]), "mean": None}

    def siblings(self, parent: Table) -> Iterator[Json]:
        """Of the rows that share a parent: within each table, and between each two."""
        children = self._schema.children(parent.name)
        for one, other in itertools.combinations_with_replacement(children, 2):
            pairs = self._each(UnitSample.siblings, one, other, self._rng)
            found = self._link("siblings", [one.name, other.name], pairs)
            if one is not other:
                yield found | {"sizes": self._joint_sizes(one, other)}
            elif len(pairs[REAL].left_rows):
                yield found | {"agreement": self._agreement(one, pairs)}
