"""Private k-means as one transform. The table is read once, and each pass goes over its points."""

import copy
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton, TaggedOutput

from dpbeam.algorithms.census import Census
from dpbeam.algorithms.kmeans.clusters import Clusters
from dpbeam.algorithms.kmeans.inspection import add_flaws, no_flaws
from dpbeam.algorithms.kmeans.plan import Plan, Settings
from dpbeam.algorithms.kmeans.search import Search
from dpbeam.algorithms.kmeans.space import Space
from dpbeam.algorithms.kmeans.sums import Exact, Query
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.privacy.accountant import DEFAULT_DELTA, Grant
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.budget import BuildLedger, key_of
from dpbeam.transforms.contributions import gather
from dpbeam.transforms.initialization import LearnDescriptor
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.tables import Batcher, TableSchema, bound_of, facts_of, whole
from dpbeam.transforms.wiring import Composite, MergePerKey, apply, fold

_PIECE_CELLS = 1 << 21


class _Piece(NamedTuple):
    """Points, which wait in a temporary file under the local runner."""

    parked: Any
    columns: int

    def __repr__(self) -> str:
        return "_Piece(private)"


class _Asked(NamedTuple):
    """What workers need of a search. It leaves out the key."""

    tag: str
    space: Space
    query: Query | None


class _Scale:
    def __init__(self, asked: _Asked, workspace: Workspace) -> None:
        self._asked, self._workspace = asked, workspace
        self._batcher = Batcher(asked.space.fields, workspace, "Scaling the columns")
        self._flaws = no_flaws(asked.space)
        self._held: list[np.ndarray] = []
        self._cells = 0

    def _park(self) -> Iterator[_Piece]:
        held, self._held, self._cells = self._held, [], 0
        if held:
            yield _Piece(self._workspace.park(np.hstack(held).tobytes()), len(held[0]))

    def _scale(self, batches: Iterable[pa.RecordBatch]) -> Iterator[_Piece]:
        space = self._asked.space
        rows = max(_PIECE_CELLS // len(space.axes), 1)
        for batch in batches:
            for start in range(0, batch.num_rows, rows):
                points, flaws = space.encode(batch.slice(start, rows))
                add_flaws(self._flaws, flaws)
                self._held.append(points)
                self._cells += points.size
                if self._cells >= _PIECE_CELLS:
                    yield from self._park()

    def add(self, element: Any) -> Iterator[_Piece]:
        return self._scale(self._batcher.add(element))

    def finish(self) -> Iterator[Any]:
        yield from self._scale(self._batcher.finish())
        yield from self._park()
        yield TaggedOutput("flaws", (self._asked.tag, self._flaws))


class _Answer:
    def __init__(self, asked: _Asked, workspace: Workspace, stage: str) -> None:
        self._asked, self._workspace, self._stage = asked, workspace, stage
        self._exact = asked.query.zeros() if asked.query else ()

    def add(self, piece: _Piece) -> Iterable[Any]:
        if self._asked.query:
            self._workspace.advance(self._stage, 0)
            points = np.frombuffer(self._workspace.fetch(piece.parked), np.int16)
            self._asked.query.add(self._exact, points.reshape(piece.columns, -1))
        return ()

    def finish(self) -> Iterator[tuple[str, Exact]]:
        yield self._asked.tag, tuple(self._exact)


def _add(answers: list[Exact]) -> Exact:
    return tuple(np.sum(parts, axis=0) for parts in zip(*answers, strict=True))


def _start(
    key: Key, plan: Plan, grant: Grant, learnt: DatasetDescriptor | None, census: Census | None
) -> Iterator[Search]:
    yield plan.search(plan.space(learnt), grant.over(census.cap if census else 1), key)


def _tag(search: Search) -> str:
    """A runner may recompute a step. A pass and its noise must still share one key and centres."""
    centres = search.centres.tobytes() if search.query else b""
    return search.curator.key.tag + hashlib.sha256(centres).hexdigest()


def _ask(search: Search) -> Iterator[_Asked]:
    yield _Asked(_tag(search), search.space, search.query)


def _advance(search: Search, answers: Iterable[tuple[str, Exact]], first: bool) -> Iterator[Search]:
    """A search that needs fewer passes than the graph has goes through the rest untouched."""
    tag, by_tag = _tag(search), dict(iter(answers))
    check_one_key([tag, *by_tag])
    if first or search.query:
        search = copy.deepcopy(search)  # a retry must find the element as it was
        empty = search.query.zeros() if search.query else no_flaws(search.space)
        search.advance(by_tag.get(tag, empty))
    yield search


def _measure(search: beam.PCollection, answers: beam.PCollection, number: int) -> beam.PCollection:
    total = answers | f"Add{number}" >> MergePerKey(_add)
    return search | f"Measure{number}" >> apply(_advance, AsIter(total), number == 0)


def _model(search: Search) -> Iterator[Clusters]:
    yield Clusters.found_by(search)


def _receipt(search: Search, plan: Plan) -> Iterator[Any]:
    yield plan.receipt(search)


def _centroids(model: Clusters, as_text: bool) -> Iterator[pa.RecordBatch]:
    yield model.centroids(as_text)


class Clustered(NamedTuple):
    data: beam.PCollection
    ledger: beam.PCollection
    model: beam.PCollection


class Cluster(Composite):
    """A table in; one Arrow batch of centroids, one Ledger and one model out.

    The table is the splits from OpenTable, or a PCollection of Arrow batches, dicts or schema rows.
    Batches and dicts need `table_schema`: an Arrow schema, or a list of names. With `as_text`,
    centroids are spelled as the input's cells were. The other arguments are as in `dpbeam.cluster`.

    Without `person_id`, each row must be one person's, and depend on that person alone.
    """

    def __init__(
        self,
        *,
        k: int | Literal["auto"],
        epsilon: float,
        delta: float = DEFAULT_DELTA,
        schema: SchemaLike = None,
        columns: list[str] | None = None,
        exclude: list[str] | None = None,
        method: str = "auto",
        schedule: str = "rising",
        merge: bool = True,
        person_id: str | None = None,
        max_rows_per_person: int | None = None,
        seed: int | None = None,
        table_schema: TableSchema = None,
        as_text: bool = False,
    ) -> None:
        super().__init__()
        self._settings = Settings(
            k=k,
            epsilon=epsilon,
            delta=delta,
            method=method,
            schedule=schedule,
            merge=merge,
            person_id=person_id,
            max_rows_per_person=max_rows_per_person,
            seed=seed,
        )
        self._schema, self._columns, self._exclude = load_schema(schema), columns, exclude
        self._table_schema, self._as_text = table_schema, as_text

    def expand(self, table: beam.PCollection) -> Clustered:
        facts, workspace = facts_of(table, self._table_schema), Workspace.of(table.pipeline)
        plan = Plan.of(self._settings, facts.header, self._schema, self._columns, self._exclude)
        budget, receipts, census, descriptor = plan.budget(), [], None, None
        if plan.gathering and budget.people:
            people = gather(table, plan.gathering, budget.people, facts)
            table, census = people.rows, AsSingleton(people.census)
            receipts.append(people.receipt)
        bound_of(table, budget.accountant)
        if budget.initialization:
            learnt = table | LearnDescriptor(
                budget.initialization,
                schema=plan.schema,
                columns=plan.unknown.names,
                table_schema=self._table_schema,
            )
            descriptor = AsSingleton(learnt.descriptor)
            receipts.append(learnt.receipt)

        key, grant = key_of(table.pipeline, budget.accountant), budget.clustering.claim()
        search = key | "Start" >> apply(_start, plan, grant, descriptor, census)
        asked = AsSingleton(search | "Ask0" >> apply(_ask))
        scaled = whole(table) | "Scale" >> fold(_Scale, asked, workspace).with_outputs(
            "flaws", main="pieces"
        )
        search = _measure(search, scaled.flaws, 0)
        for number in range(1, plan.settings.passes + 1):
            asked = AsSingleton(search | f"Ask{number}" >> apply(_ask))
            answers = scaled.pieces | f"Pass{number}" >> fold(
                _Answer, asked, workspace, f"Clustering, pass {number}"
            )
            search = _measure(search, answers, number)

        model = search | "Model" >> apply(_model)
        receipts.append(search | "Receipt" >> apply(_receipt, plan))
        return Clustered(
            model | "Centroids" >> apply(_centroids, self._as_text),
            receipts | BuildLedger(budget.accountant),
            model,
        )
