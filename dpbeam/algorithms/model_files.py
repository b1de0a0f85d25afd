"""A model as one JSON document. It holds only what has paid for its release, and no code."""

import base64
import hashlib
import json
import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dpbeam.algorithms.compression import Compression
from dpbeam.algorithms.fit import Fit
from dpbeam.algorithms.graphical_model import GraphicalModel
from dpbeam.algorithms.habits import Habit
from dpbeam.algorithms.junction_tree import JunctionTree
from dpbeam.algorithms.marginals import Measurement, shape_of
from dpbeam.algorithms.merging import Merge
from dpbeam.algorithms.population import Population
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.documents import read_document
from dpbeam.descriptors.header import Field, Header
from dpbeam.privacy.ledger import Ledger

_FORMAT, _VERSION = "dpbeam.model", 1
_MAX_CELLS = 1 << 28


class Parts(NamedTuple):
    fit: Fit
    population: Population | None
    ledger: Ledger | None
    header: Header | None
    """The input's, for its separator and its own spelling of odd names."""


def _packed(values: np.ndarray | float) -> dict[str, Any]:
    values = np.asarray(values, "<f8")
    return {
        "shape": values.shape,
        "zlib": base64.b64encode(zlib.compress(values.tobytes())).decode(),
    }


def _unpacked(packed: dict[str, Any], shape: tuple[int, ...] | None = None) -> np.ndarray:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed["zlib"]), 8 * _MAX_CELLS)
    except zlib.error:
        raise ValueError("an array cannot be unpacked") from None
    values = np.frombuffer(data, "<f8").reshape(packed["shape"])
    if shape not in (None, values.shape) or not np.isfinite(values).all():
        raise ValueError("an array has the wrong shape, or holds no number")
    return values.copy()


def _fit_to_dict(fit: Fit) -> dict[str, Any]:
    graph = fit.graph
    return {
        "descriptor": json.loads(fit.compression.descriptor.to_json()),
        "attributes": [
            {
                "name": name,
                "mapping": merge.mapping.tolist(),
                "members": [codes.tolist() for codes in merge.members],
                "bands": merge.bands,
                **{part: _packed(getattr(merge, part)) for part in ("weights", "counts", "sigmas")},
            }
            for name, merge in fit.compression.merges.items()
        ],
        "measurements": [
            {"clique": m.clique, "values": _packed(m.values), "sigma": _packed(m.sigma)}
            for m in fit.measurements
        ],
        "total": graph.total,
        "tree": {"cliques": graph.tree.cliques, "order": graph.tree.order},
        "potentials": [{"clique": c, "logs": _packed(p)} for c, p in graph.potentials.items()],
    }


def _bands(starts: list[int], codes: int) -> tuple[int, ...]:
    if starts and starts != sorted({0, *starts} & {*range(codes)}):
        raise ValueError("an attribute's bands are out of order")
    return tuple(map(int, starts))


def _fit_from_dict(fields: dict[str, Any]) -> Fit:
    descriptor, merges = DatasetDescriptor.from_json(json.dumps(fields["descriptor"])), {}
    for entry in fields["attributes"]:
        size, members = descriptor.domain[entry["name"]], entry["members"]
        merges[entry["name"]] = Merge(
            np.arange(len(members), dtype=np.int32)[entry["mapping"]].reshape(size),
            tuple(np.arange(size)[codes] for codes in members),
            _unpacked(entry["weights"], (size,)),
            _unpacked(entry["counts"], (len(members),)),
            _unpacked(entry["sigmas"], (len(members),)),
            _bands(entry["bands"], len(members)),
        )
    compression = Compression(descriptor, merges, "")
    sizes = compression.axes.sizes
    tree = JunctionTree(
        compression.axes, map(tuple, fields["tree"]["cliques"]), fields["tree"]["order"]
    )
    potentials = {
        tuple(entry["clique"]): _unpacked(entry["logs"], shape_of(entry["clique"], sizes))
        for entry in fields["potentials"]
    }
    held = all(tree.node_holding(clique) is not None for clique in potentials)
    if set(merges) != set(descriptor.domain) or not held or tree.cells > _MAX_CELLS:
        raise ValueError("its tree does not fit its columns")
    measurements = (
        Measurement(
            tuple(entry["clique"]),
            _unpacked(entry["values"], shape_of(entry["clique"], sizes)),
            _unpacked(entry["sigma"])[()],
        )
        for entry in fields["measurements"]
    )
    graph = GraphicalModel(tree, potentials, float(fields["total"]))
    return Fit(compression, graph, tuple(measurements))


def _population_to_dict(population: Population) -> dict[str, Any]:
    plain = ("person_id", "constant", "classes", "links")
    return {
        "descriptor": json.loads(population.descriptor.to_json()),
        **{name: getattr(population, name) for name in plain},
        "weights": _packed(population.weights),
        "persons": population.persons and _fit_to_dict(population.persons),
        "habits": [
            {
                "axis": habit.axis,
                "strength": habit.strength,
                "wishes": None if habit.wishes is None else _packed(habit.wishes),
            }
            for habit in population.habits
        ],
    }


def _population_from_dict(fields: dict[str, Any]) -> Population:
    return Population(
        descriptor=DatasetDescriptor.from_json(json.dumps(fields["descriptor"])),
        person_id=fields["person_id"],
        **{name: tuple(fields[name]) for name in ("constant", "classes", "links")},
        weights=_unpacked(fields["weights"]),
        persons=fields["persons"] and _fit_from_dict(fields["persons"]),
        habits=tuple(
            Habit(habit["axis"], habit["strength"], habit["wishes"] and _unpacked(habit["wishes"]))
            for habit in fields["habits"]
        ),
    )


def _digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def to_json(parts: Parts) -> str:
    assert parts.ledger is not None
    header = parts.header or Header(())
    fields = {
        "ledger": json.loads(parts.ledger.to_json()),
        "separator": header.separator,
        "labels": {f.name: f.label for f in header.fields if f.label is not None},
        "rows": _fit_to_dict(parts.fit),
        "people": parts.population and _population_to_dict(parts.population),
    }
    document = {"format": _FORMAT, "version": _VERSION, "sha256": _digest(fields), **fields}
    return json.dumps(document, allow_nan=False) + "\n"


def from_json(content: bytes | str) -> Parts:
    with read_document(content, _FORMAT, _VERSION) as fields:
        if fields.pop("sha256") != _digest(fields):
            raise ValueError("its checksum does not match")
        fit = _fit_from_dict(fields["rows"])
        population = fields["people"] and _population_from_dict(fields["people"])
        columns = (population or fit.compression).descriptor.columns
        header = Header(
            tuple(Field(c.name, c.stored, label=fields["labels"].get(c.name)) for c in columns)
        )
        ledger = Ledger.from_json(json.dumps(fields["ledger"]))
        return Parts(fit, population, ledger, replace(header, separator=fields["separator"]))
