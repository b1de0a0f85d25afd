"""The evaluation as a Beam graph.

One pass over the real table samples it for bins. One pass over each table turns cells into codes, a
byte each. One shuffle then takes the codes to tasks that each count a few marginals in every table.
So no counts are shuffled, though a wide table has billions of them.
"""

import functools
import hashlib
import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton

from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Header, assumed_mark
from dpbeam.errors import UserError
from dpbeam.evaluation import copies, person_samples, row_samples
from dpbeam.evaluation.bins import ColumnBins
from dpbeam.evaluation.blocks import Block, read_weights
from dpbeam.evaluation.distances import REAL, Scorer
from dpbeam.evaluation.findings import Json, findings_of
from dpbeam.evaluation.plan import Plan, Request
from dpbeam.evaluation.samples import BottomK, Values, bottom_k, merge_values, sample_values
from dpbeam.formats.source import Split
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.tables import Batcher, facts_of
from dpbeam.transforms.wiring import Composite, MergePerKey, apply, fold, singleton

_SAMPLE_CELLS, _LEAST_ROWS_A_SPLIT = 8_000_000, 16
_BLOCK_CELLS, _BLOCK_ROWS = 16_000_000, 1_000_000
_ROW_COUNT = -1
"""Among the columns' samples, the key of the count of rows."""
_MARGINALS, _HISTOGRAMS, _SAMPLE, _ROWS = "marginals", "histograms", "sample", "rows"
_PEOPLE = "people"
_Parts = Iterable[tuple[str, Any]]
"""What the shuffle gathers for a task, each part with its table's role."""


def _rng_of(split: Split, purpose: str) -> np.random.Generator:
    name = posixpath.basename(split.reader.file.path) if split.share < 1 else ""
    place = purpose, name, split.part, split.share
    return np.random.default_rng(list(hashlib.sha256(ascii(place).encode()).digest()))


def _no_rows(path: str) -> UserError:
    return UserError(f"{path} has no rows, so there is nothing to compare.")


def _sample(split: Split, request: Request, workspace: Workspace) -> Iterator[tuple[int, Any]]:
    fields = [profile.field for profile in request.binned]
    batches = Batcher(fields, workspace, "Choosing bins").add(split)
    most = max(math.ceil(_SAMPLE_CELLS * split.share / len(fields)), _LEAST_ROWS_A_SPLIT)
    columns, rows = sample_values(batches, most, _rng_of(split, "bins"))
    yield from enumerate(columns)
    yield _ROW_COUNT, rows


def _merge_samples(parts: list[Any]) -> Values | int:
    return merge_values(parts) if isinstance(parts[0], Values) else sum(parts)


def _choose_bins(sample: tuple[int, Any], request: Request) -> Iterator[tuple[int, Any]]:
    axis, values = sample
    if axis != _ROW_COUNT:
        values = ColumnBins(request.binned[axis], values.texts, values.counts, request.separator)
    yield axis, values


def _plan(request: Request, chosen: Iterable[tuple[int, Any]]) -> Iterator[Plan]:
    bins = dict(chosen)
    if not (rows := bins.pop(_ROW_COUNT, 0)):
        raise _no_rows(request.paths[REAL])
    order = next((own for own in bins.values() if own.name in request.history_keys), None)
    plan = Plan(request, tuple(bins[axis] for axis in range(len(request.profiles))), rows, order)
    assert plan.tasks  # cached here, so that no worker has to find them again
    yield plan


class _Encode:
    """Bins one table, into ((kind of task, its number), (role, what the task needs of it))."""

    def __init__(self, role: str, header: Header, workspace: Workspace, plan: Plan) -> None:
        self._role, self._workspace, self._plan = role, workspace, plan
        fields = {field.name: field for field in header.fields}
        self._fields = [fields[name] for name in plan.request.names]
        request, self._mark = plan.request, assumed_mark(header.separator)
        self._weight = request.weight if role in request.weighted else None
        read = [*request.names, *request.history_keys, *filter(None, [self._weight])]
        self._read_fields = [fields[name] for name in dict.fromkeys(read)]
        self._people = person_samples.PersonSampler(plan, header) if request.unit.person else None
        self._histograms = [np.zeros(len(bins.edges) + 1) for bins in plan.bins]
        self._blocks: list[Block] = []
        self._hashes: list[np.ndarray] = []
        self._priorities: list[np.ndarray] = []
        self._rows: list[pa.Table] = []

    def _read(self, batch: pa.RecordBatch) -> None:
        hashed = self._plan.request.copies
        weights = read_weights(batch.column(self._weight), self._mark) if self._weight else None
        columns = [
            bins.read(batch.column(f.name), not storage.is_text(f.stored), weights, hashed=hashed)
            for bins, f in zip(self._plan.bins, self._fields, strict=True)
        ]
        self._blocks.append(Block(np.array([column.codes for column in columns]), weights))
        for histogram, column in zip(self._histograms, columns, strict=True):
            histogram += column.histogram
        if hashes := [column.hashes for column in columns if column.hashes is not None]:
            self._hashes.append(copies.row_hashes(hashes))

    def _keep_rows(self, batch: pa.RecordBatch, priorities: np.ndarray) -> None:
        request = self._plan.request
        cells, weights = batch.select(request.names), self._blocks[-1].weights
        if weights is not None:
            cells = cells.append_column(row_samples.WEIGHT, pa.array(weights))
        own = cells, priorities, request.sample_rows
        self._rows.append(row_samples.with_priorities(*own))
        if sum(map(len, self._rows)) > 3 * request.sample_rows:
            self._rows = [row_samples.lowest(self._rows, request.sample_rows)]

    def add(self, split: Split) -> Iterator[Any]:
        rng, stage = _rng_of(split, self._role), f"Reading the {self._role} table"
        shuffler = _rng_of(split, f"rows of {self._role}")
        most = min(_BLOCK_ROWS, _BLOCK_CELLS // len(self._fields))
        batcher = Batcher(self._read_fields, self._workspace, stage)
        for batch in filter(len, batcher.add(split)):
            self._read(batch)
            if self._plan.request.target is not None:
                self._priorities.append(rng.random(len(batch)))
            if self._plan.request.whole_rows:
                self._keep_rows(batch, shuffler.random(len(batch)))
            if self._people:
                self._people.add(batch)
            if sum(block.rows for block in self._blocks) >= most:
                yield from self._send()

    def _send(self) -> Iterator[Any]:
        plan, role, park = self._plan, self._role, self._workspace.park
        block = Block.join(self._blocks)
        parked = park(block.to_bytes())
        for task in range(len(plan.tasks)):
            yield (_MARGINALS, task), (role, parked)
        if self._hashes:
            for kind, hashes in (
                (copies.VALUES, np.concatenate(self._hashes)),
                (copies.BINS, copies.row_hashes(block.codes)),
            ):
                for bucket, part in copies.by_bucket(hashes, plan.buckets):
                    yield (kind, bucket), (role, park(part.tobytes()))
        if self._priorities:
            rows = BottomK(np.concatenate(self._priorities), block)
            priorities, kept = bottom_k([rows], plan.request.sample_rows)
            yield (_SAMPLE, 0), (role, (park(priorities.tobytes()), park(kept.to_bytes())))
        self._blocks, self._hashes, self._priorities = [], [], []

    def finish(self) -> Iterator[Any]:
        if self._blocks:
            yield from self._send()
        if self._rows:
            sample = row_samples.lowest(self._rows, self._plan.request.sample_rows)
            yield (_ROWS, 0), (self._role, self._workspace.park_table(sample))
        if self._people and (people := self._people.sample()):
            yield (_PEOPLE, 0), (self._role, self._workspace.park_table(people))
        yield (_HISTOGRAMS, 0), (self._role, self._histograms)


def _score_marginals(plan: Plan, workspace: Workspace, task: int, parts: _Parts) -> Any:
    scorer = Scorer(plan.sizes, plan.tasks[task])
    for role, parked in parts:
        workspace.advance("Counting marginals", 0)
        scorer.add(role, plan.request.block_of(role, workspace.fetch(parked)))
    for role, path in plan.request.paths.items():
        if role not in scorer.sizes:
            raise _no_rows(path)
        if not scorer.sizes[role].squares:
            raise UserError(
                f"No row of {path} has a weight above 0 in {plan.request.weight!r}. Check that "
                "--weight names a column of numbers."
            )
    workspace.advance("Counting marginals", 1 / len(plan.tasks))
    return scorer.sizes, scorer.scores(plan.detailed)


def _sum_histograms(parts: _Parts) -> dict[str, list[np.ndarray]]:
    sums: dict[str, list[np.ndarray]] = {}
    for role, part in parts:
        sums[role] = list(map(np.add, sums[role], part)) if role in sums else part
    return sums


def _merge_rows(request: Request, workspace: Workspace, parts: _Parts) -> dict[str, Block]:
    held: dict[str, list[BottomK]] = defaultdict(list)
    for role, parked in parts:
        priorities, block = map(workspace.fetch, parked)
        sample = BottomK(np.frombuffer(priorities), request.block_of(role, block))
        held[role] = [bottom_k([*held[role], sample], request.sample_rows)]
    return {role: sample.block for role, (sample,) in held.items()}


def _merge_tables(
    merge: Callable[[list[pa.Table]], pa.Table], workspace: Workspace, parts: _Parts
) -> dict[str, str]:
    held: dict[str, list[pa.Table]] = defaultdict(list)
    for role, parked in parts:
        held[role] = [merge([*held[role], workspace.fetch_table(parked)])]
    return {role: row_samples.to_text(sample) for role, (sample,) in held.items()}


def _count_copies(workspace: Workspace, kind: str, parts: _Parts) -> Counter[tuple[str, str, str]]:
    hashes = defaultdict(list)
    for role, parked in parts:
        hashes[role].append(np.frombuffer(workspace.fetch(parked), np.uint64))
    return copies.count_matches(kind, {role: np.concatenate(own) for role, own in hashes.items()})


def _run_task(task: tuple[Any, _Parts], workspace: Workspace, plan: Plan) -> Iterator[Any]:
    (kind, number), parts = task
    if kind == _MARGINALS:
        yield kind, _score_marginals(plan, workspace, number, parts)
    elif kind == _HISTOGRAMS:
        yield kind, _sum_histograms(parts)
    elif kind == _ROWS:
        rows = functools.partial(row_samples.lowest, rows=plan.request.sample_rows)
        yield kind, _merge_tables(rows, workspace, parts)
    elif kind == _PEOPLE:
        people = functools.partial(person_samples.lowest, request=plan.request)
        yield kind, _merge_tables(people, workspace, parts)
    elif kind == _SAMPLE:
        yield kind, _merge_rows(plan.request, workspace, parts)
    else:
        yield kind, _count_copies(workspace, kind, parts)


def _conclude(plan: Plan, results: Iterable[tuple[str, Any]]) -> Iterator[Json]:
    by_kind = defaultdict(list)
    for kind, result in results:
        by_kind[kind].append(result)
    scores = [score for _, part in by_kind[_MARGINALS] for score in part]
    yield findings_of(
        plan,
        by_kind[_MARGINALS][0][0],
        sorted(scores, key=lambda score: score.clique),
        by_kind[_HISTOGRAMS][0],
        sum(by_kind[copies.VALUES] + by_kind[copies.BINS], Counter()),
        next(iter(by_kind[_SAMPLE]), {}),
    ) | {
        "whole_rows": next(iter(by_kind[_ROWS]), {}),
        "whole_people": next(iter(by_kind[_PEOPLE]), {}),
    }


class CompareTables(Composite):
    """Each table's splits in, by role; one set of findings out. They are exact, and not private."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self._request = request

    def expand(self, tables: Mapping[str, beam.PCollection]) -> beam.PCollection:
        request, pipeline = self._request, tables[REAL].pipeline
        workspace = Workspace.of(pipeline)
        bins = (
            tables[REAL]
            | "Sample" >> apply(_sample, request, workspace)
            | "MergeSamples" >> MergePerKey(_merge_samples)
            | "ChooseBins" >> apply(_choose_bins, request)
        )
        plan = singleton(pipeline, "Request", request) | "Plan" >> apply(_plan, AsIter(bins))
        parts = [
            splits
            | f"Encode {role}"
            >> fold(_Encode, role, facts_of(splits, None).header, workspace, AsSingleton(plan))
            for role, splits in tables.items()
        ]
        results = (
            parts
            | "Together" >> beam.Flatten()
            | "ByTask" >> beam.GroupByKey()
            | "Count" >> apply(_run_task, workspace, AsSingleton(plan))
        )
        return plan | "Conclude" >> apply(_conclude, AsIter(results))
