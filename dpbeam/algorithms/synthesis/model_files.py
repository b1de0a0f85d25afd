"""A model as one JSON document. It holds only what has paid for its release, and no code."""

import hashlib
import json
from typing import Annotated, Any

import numpy as np
import pydantic

from dpbeam.algorithms.discovery.tails import TailError
from dpbeam.algorithms.pgm.junction_tree import JunctionTree
from dpbeam.algorithms.pgm.measurements import Measurement
from dpbeam.algorithms.pgm.model import GraphicalModel
from dpbeam.algorithms.relational.correlation import Correlation
from dpbeam.algorithms.relational.tree import Child, GroupSizes, Node
from dpbeam.algorithms.synthesis.sampling import Sampler
from dpbeam.algorithms.synthesis.stored_arrays import MAX_CELLS, Array, Stored
from dpbeam.algorithms.synthesis.stored_sequences import StoredSequence
from dpbeam.algorithms.table.calibration import Calibration
from dpbeam.algorithms.table.compression import Compression
from dpbeam.algorithms.table.merging import Merge
from dpbeam.algorithms.table.model import TableModel
from dpbeam.algorithms.table.transport import Shift
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.documents import read_document
from dpbeam.descriptors.features import Feature, FeatureMap
from dpbeam.descriptors.header import Field, Header
from dpbeam.descriptors.stored_formats import write_document
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.statistics.contingency import Clique, shape_of

_FORMAT, _VERSION = "dpbeam.model", 2


def _document(kind: Any) -> tuple[pydantic.PlainValidator, pydantic.PlainSerializer]:
    """For a class that is a stored format by itself."""
    return (
        pydantic.PlainValidator(
            lambda v: v if isinstance(v, kind) else kind.from_json(json.dumps(v))
        ),
        pydantic.PlainSerializer(lambda value: json.loads(value.to_json())),
    )


StoredDescriptor = Annotated[Any, *_document(DatasetDescriptor)]
StoredLedger = Annotated[Any, *_document(Ledger)]


class _Attribute(Stored):
    name: str
    mapping: list[int]
    members: list[list[int]]
    bands: tuple[int, ...]
    weights: Array
    counts: Array
    sigmas: Array
    apart: "_Attribute | None" = None

    @classmethod
    def fields_of(cls, name: str, merge: Merge) -> dict[str, Any]:
        apart = merge.apart and cls.fields_of(name, merge.apart)
        return {"name": name, **vars(merge), "apart": apart}

    def merge(self, size: int) -> Merge:
        codes = len(self.members)
        if self.bands and list(self.bands) != sorted({0, *self.bands} & {*range(codes)}):
            raise ValueError("an attribute's bands are out of order")
        return Merge(
            np.arange(codes, dtype=np.int32)[self.mapping].reshape(size),
            tuple(np.arange(size)[own] for own in self.members),
            self.weights.reshape(size),
            self.counts.reshape(codes),
            self.sigmas.reshape(codes),
            self.bands,
            self.apart.merge(size) if self.apart else None,
        )


class _Measurement(Stored):
    clique: Clique
    values: Array
    sigma: Array


class _Potential(Stored):
    clique: Clique
    logs: Array


class _Tree(Stored):
    cliques: list[Clique]
    order: list[int]


class _FeatureMap(Stored):
    features: list[Feature]
    centres: Array
    scales: Array
    whitening: Array
    radius: float
    knees: Array


class _Shift(Stored):
    column: str
    shares: Array
    tilts: Array
    slopes: Array
    knots: Array


class _Calibration(Stored):
    space: _FeatureMap
    target: Array
    errors: Array
    shifts: list[_Shift]
    every: pydantic.PositiveInt

    def calibration(self, descriptor: DatasetDescriptor) -> Calibration:
        space = FeatureMap(**dict(self.space))
        shifts, size = tuple(Shift(**dict(own)) for own in self.shifts), len(space.features)
        squares = {own.shape for own in (space.whitening, self.target[1:, 1:], self.errors[1:, 1:])}
        if squares != {(size, size)} or not {*space.columns} <= {*descriptor.names}:
            raise ValueError("its moments do not fit its columns")
        return Calibration(space, self.target, self.errors, shifts, self.every)


class _Table(Stored):
    descriptor: StoredDescriptor
    attributes: list[_Attribute]
    measurements: list[_Measurement]
    total: float
    tree: _Tree
    potentials: list[_Potential]
    acceptance: dict[str, Array] = pydantic.Field(default_factory=dict)
    calibrations: list[_Calibration] = pydantic.Field(default_factory=list)

    @classmethod
    def of(cls, model: TableModel) -> "_Table":
        graph, merges = model.graph, model.compression.merges.items()
        return cls.model_validate(
            {
                "descriptor": model.compression.descriptor,
                "attributes": [_Attribute.fields_of(*own) for own in merges],
                "measurements": model.measurements,
                "acceptance": model.acceptance,
                "calibrations": model.calibrations,
                "total": graph.total,
                "tree": graph.tree,
                "potentials": [{"clique": c, "logs": logs} for c, logs in graph.potentials.items()],
            }
        )

    def model(self) -> TableModel:
        domain = self.descriptor.domain
        merges = {own.name: own.merge(domain[own.name]) for own in self.attributes}
        compression = Compression(self.descriptor, merges, "")
        sizes = compression.axes.sizes
        tree = JunctionTree(compression.axes, self.tree.cliques, self.tree.order)
        potentials = {p.clique: p.logs.reshape(shape_of(p.clique, sizes)) for p in self.potentials}
        held = all(tree.node_holding(clique) is not None for clique in potentials)
        if set(merges) != set(domain) or not held or tree.cells > MAX_CELLS:
            raise ValueError("its tree does not fit its columns")
        measurements = (
            Measurement(m.clique, m.values.reshape(shape_of(m.clique, sizes)), m.sigma[()])
            for m in self.measurements
        )
        graph = GraphicalModel(tree, potentials, self.total)
        calibrations = tuple(own.calibration(self.descriptor) for own in self.calibrations)
        return TableModel(compression, graph, tuple(measurements), self.acceptance, calibrations)


class _Sizes(Stored):
    attribute: str
    weights: Array
    classes: tuple[int, ...]


class _Correlation(Stored):
    axis: int
    strength: float
    targets: Array | None = pydantic.Field(
        validation_alias=pydantic.AliasChoices("targets", "wishes")
    )


class _Child(Stored):
    node: "StoredNode"
    sizes: _Sizes
    links: tuple[str, ...]
    correlations: list[_Correlation]
    sequence: StoredSequence | None = None

    def child(self) -> Child:
        correlations = tuple(Correlation(**dict(own)) for own in self.correlations)
        node, sizes = self.node.node(), GroupSizes(**dict(self.sizes))
        sequence = self.sequence.sequence(node.model.compression) if self.sequence else None
        return Child(node, sizes, self.links, correlations, sequence)


class StoredNode(Stored):
    columns: tuple[str, ...]
    model: Annotated[
        _Table | None,
        pydantic.BeforeValidator(lambda v: _Table.of(v) if isinstance(v, TableModel) else v),
    ]
    """None for parents that have nothing but a number of rows."""
    children: list[_Child] = pydantic.Field(default_factory=list)

    def node(self) -> Node:
        children = tuple(own.child() for own in self.children)
        model = self.model.model() if self.model else children[0].sizes.alone()
        return Node(self.columns, model, children)


class _Model(Stored):
    ledger: StoredLedger
    separator: str | None
    labels: dict[str, str]
    """The input's own spelling of odd column names."""
    descriptor: StoredDescriptor
    root: StoredNode
    tails: list[TailError] = pydantic.Field(default_factory=list)


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """It has a model of rows, and perhaps one of people beside it."""
    rows, people = fields["rows"], fields["people"]
    descriptor = (people or rows)["descriptor"]
    names = [column["name"] for column in descriptor["columns"]]
    own = [name for name in names if people and name in (people["person_id"], *people["constant"])]
    root: dict[str, Any] = {"columns": [name for name in names if name not in own], "model": rows}
    if people:
        sizes = {**people, "attribute": f"{people['person_id']}\x1frows"}
        child = {**people, "node": root, "sizes": sizes, "correlations": people["habits"]}
        root = {"columns": own, "model": people["persons"], "children": [child]}
    return {**fields, "descriptor": descriptor, "root": root}


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def with_checksum(fields: dict[str, Any]) -> dict[str, Any]:
    return {"sha256": _digest(fields), **fields}


def pop_checksum(fields: dict[str, Any]) -> None:
    """Refuses fields that do not match it."""
    if fields.pop("sha256") != _digest(fields):
        raise ValueError("its checksum does not match")


def to_json(sampler: Sampler, ledger: Ledger, header: Header | None) -> str:
    header = header or Header(())
    fields = _Model(
        ledger=ledger,
        separator=header.separator,
        labels={f.name: f.label for f in header.fields if f.label is not None},
        descriptor=sampler.descriptor,
        root=StoredNode.model_validate(sampler.root),
        tails=list(sampler.tails),
    ).model_dump()
    return write_document(_FORMAT, _VERSION, with_checksum(fields))


def from_json(content: bytes | str) -> tuple[Sampler, Ledger, Header]:
    with read_document(content, _FORMAT, _VERSION) as fields:
        pop_checksum(fields)
        stored = _Model.model_validate(fields if "root" in fields else _from_version_1(fields))
        columns = stored.descriptor.columns
        header = (Field(c.name, c.stored, label=stored.labels.get(c.name)) for c in columns)
        sampler = Sampler(stored.descriptor, stored.root.node(), tuple(stored.tails))
        return sampler, stored.ledger, Header(tuple(header), stored.separator)
