"""The scores of NIST's sprints 2 and 3, from 0 to 1000. They are not private."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.descriptors.header import Header
from dpbeam.evaluation.nist.codes import EPSILON, Coded, Table, check_columns, read_codes
from dpbeam.evaluation.nist.rules import CONTEST_SEED, Rules, rules_of

_WORST = 2.0
_ARCHETYPES, _TOLERANCES = 50, (5, 51)
_CELLS_AT_ONCE = 1 << 19
_BATCH_ROWS = 1 << 18

Columns = dict[str, Coded]
Codes = dict[str, np.ndarray]


def _as_table(table: Any, name: str) -> Table:
    if isinstance(table, Table):
        return table
    table = pa.table(table)
    return Table(
        name, Header.of(table.schema), lambda names: table.select(names).to_batches(_BATCH_ROWS)
    )


def _cells(codes: Codes, pair: tuple[str, str], sizes: dict[str, int]) -> np.ndarray:
    return codes[pair[0]].astype(np.intp, copy=False) * sizes[pair[1]] + codes[pair[1]]


def _distance(real: Codes, synthetic: Codes, pair: tuple[str, str], sizes: dict[str, int]) -> float:
    """The L1 distance between the two sides' shares."""
    cells = [_cells(side, pair, sizes) for side in (real, synthetic)]
    a, b = (np.bincount(c, minlength=sizes[pair[0]] * sizes[pair[1]]) / len(c) for c in cells)
    return float(np.abs(a - b).sum())


def _rows_by_group(groups: np.ndarray) -> dict[int, np.ndarray]:
    groups = groups.astype(np.min_scalar_type(groups.max()))  # 16 bits or fewer sort by radix
    order = np.argsort(groups, kind="stable").astype(np.min_scalar_type(len(groups)))
    ranked = groups[order]
    starts = np.flatnonzero(ranked[1:] != ranked[:-1]) + 1
    return dict(zip(ranked[np.r_[0, starts]].tolist(), np.split(order, starts), strict=True))


def _k_marginal(real: Codes, synthetic: Codes, sizes: dict[str, int], rules: Rules) -> float:
    """The mean distance, over the groups that either side has. One group's counts fit a cache."""
    ours, theirs = (_rows_by_group(_cells(side, rules.groups, sizes)) for side in (real, synthetic))
    names = {name for pair in rules.pairs for name in pair}
    distances = []
    for group in sorted(ours.keys() | theirs.keys()):
        a, b = ours.get(group, ()), theirs.get(group, ())
        if not (len(a) and len(b)) or (rules.miscount and abs(len(a) - len(b)) >= rules.miscount):
            distances.append(_WORST)
            continue
        left = {name: real[name].take(a) for name in names}
        right = {name: synthetic[name].take(b) for name in names}
        distances.append(float(np.mean([_distance(left, right, p, sizes) for p in rules.pairs])))
    return float(np.mean(distances))


class _Conjunction:
    """Describes each person by their rows in each shift and area that the real table has."""

    def __init__(self, real: Columns, rules: Rules) -> None:
        assert rules.person
        self._person = rules.person
        self._labels = {name: real[name].labels for name in rules.groups}
        people, rng = real[self._person], np.random.RandomState(CONTEST_SEED)
        groups, self._boxes = [real[name] for name in rules.groups], []
        for _ in range(_ARCHETYPES):
            rows = np.flatnonzero(people.codes == rng.randint(len(people.labels)))
            parts = [np.bincount(c[rows], minlength=len(labels)) for c, labels in groups]
            counts = np.concatenate(parts)
            tolerances = rng.randint(*_TOLERANCES, size=len(counts))
            self._boxes.append((counts - tolerances, counts + tolerances))
        self._real = self._shares(real)

    def _profiles(self, table: Columns) -> Iterator[np.ndarray]:
        """Some people at a time, a column for each."""
        people = table[self._person].codes
        codes = {name: table[name].among(labels) for name, labels in self._labels.items()}
        step = max(1, _CELLS_AT_ONCE // sum(map(len, self._labels.values())))
        for rows in _rows_by_group(people // np.uint32(step)).values():
            among = people.take(rows) % np.uint32(step)
            present = np.bincount(among, minlength=step) > 0
            counts = []
            for name, labels in self._labels.items():
                cells = codes[name].take(rows).astype(np.intp) * step + among
                known = len(labels) * step
                counts.append(np.bincount(cells, minlength=known)[:known].reshape(-1, step))
            yield np.ascontiguousarray(np.concatenate(counts)[:, present], np.int32)

    def _shares(self, table: Columns) -> np.ndarray:
        """Of the people, in each archetype's box."""
        inside, people = np.zeros(len(self._boxes)), 0
        for counts in self._profiles(table):
            people += counts.shape[1]
            largest = counts.max(axis=1)
            for place, (low, high) in enumerate(self._boxes):
                binding = (low > 0) | (high < largest)
                some, low, high = counts[binding], low[binding, None], high[binding, None]
                inside[place] += np.count_nonzero(((low <= some) & (some <= high)).all(axis=0))
        return inside / people

    def gap(self, synthetic: Columns) -> float:
        return float(np.abs(self._real - self._shares(synthetic)).mean())


class NistScorer:
    """Reads the real table once, and scores any number of synthetic ones against it.

    `metric` is "nist-sprint2" or "nist-sprint3". A table is an Arrow table or a pandas frame with
    the contest's column names.
    """

    def __init__(self, metric: str, real: Any) -> None:
        self._rules = rules = rules_of(metric)
        self._real = read_codes(_as_table(real, "the real table"), rules)
        self._conjunction = _Conjunction(self._real, rules) if rules.person else None

    def _score_run(self, synthetic: Columns) -> dict[str, float]:
        rules, real, theirs, sizes = self._rules, {}, {}, {}
        for name in set(rules.columns) - {rules.person}:
            real[name], labels = self._real[name]
            labels = pa.concat_arrays([labels, synthetic[name].labels]).unique()
            theirs[name], sizes[name] = synthetic[name].among(labels), len(labels)
        losses = {"k_marginal": _k_marginal(real, theirs, sizes, rules) / _WORST}
        if rules.route:
            losses["pickup_dropoff"] = _distance(real, theirs, rules.route, sizes) / _WORST
        if self._conjunction:
            losses["conjunction"] = self._conjunction.gap(synthetic)
        scores = {name: 1000 * max(0.0, 1 - loss) for name, loss in losses.items()}
        return {"score": float(np.mean(list(scores.values()))), **scores}

    def _score_codes(self, synthetic: Columns) -> dict[str, Any]:
        sides = {"real": self._real, "synthetic": synthetic}
        rows = {side: len(table[self._rules.groups[0]].codes) for side, table in sides.items()}
        head = {"private": False, "metric": self._rules.name, "rows": rows}
        if (epsilon := synthetic.pop(EPSILON, None)) is None:
            return head | self._score_run(synthetic)
        runs = {}
        for code, label in enumerate(epsilon.labels.to_pylist()):
            chosen = epsilon.codes == code
            run = {
                name: Coded(codes[chosen], labels) for name, (codes, labels) in synthetic.items()
            }
            runs[label or ""] = self._score_run(run)
        parts = next(iter(runs.values()))
        means = {part: float(np.mean([run[part] for run in runs.values()])) for part in parts}
        return head | means | {"by_epsilon": runs}

    def score(self, synthetic: Any) -> dict[str, Any]:
        """`score`, `k_marginal` and, for sprint 3, `pickup_dropoff` and `conjunction`.

        If the table has a column `epsilon`, as a submission has, those are means over its runs,
        and `by_epsilon` holds each run's own.
        """
        table = _as_table(synthetic, "the synthetic table")
        return self._score_codes(read_codes(table, self._rules, by_epsilon=True))


def score_tables(metric: str, real: Any, synthetic: Any) -> dict[str, Any]:
    """As `NistScorer(metric, real).score(synthetic)`, reading both tables at once."""
    rules = rules_of(metric)
    real, synthetic = _as_table(real, "the real table"), _as_table(synthetic, "the synthetic table")
    for table in (real, synthetic):
        check_columns(table, rules)
    with ThreadPoolExecutor(1) as pool:
        codes = pool.submit(read_codes, synthetic, rules, by_epsilon=True)
        return NistScorer(metric, real)._score_codes(codes.result())
