"""`dpbeam cluster`: files in; centroids and their ledger out, and on request an elbow or labels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton

from dpbeam.algorithms.kmeans.clusters import Clusters, free_name
from dpbeam.algorithms.kmeans.plan import ClusterConfig, plan_clustering
from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.sink import Destination, Part, Sink, check_apart
from dpbeam.formats.source import Source, Split
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import Inputs
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.clustering import Cluster
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.wiring import apply
from dpbeam.transforms.writing import CommitTable

_NOT_PRIVATE = "These are the real rows, each with its nearest centroid. Guard them like the input."


class Picture(NamedTuple):
    path: str
    draw: Callable[[Clusters], bytes]


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What to write beside the centroids."""

    elbow: str | None = None
    elbow_plot: Picture | None = None
    labels: str | None = None


class _Staged(NamedTuple):
    """A file that is written, but not yet in place."""

    place: tuple
    part: Any


def _stage_elbow(model: Clusters, sink: Sink, workspace: Workspace) -> Iterator[_Staged]:
    elbow = model.elbow(sink.writer.as_text is True)
    with workspace.writing():
        part = sink.write_part(elbow)
    yield _Staged((), part)


def _stage_picture(
    model: Clusters, picture: Picture, destination: Destination, workspace: Workspace
) -> Iterator[_Staged]:
    content = picture.draw(model)
    with workspace.writing():
        path = destination.stage([content])
    yield _Staged((), path)


def _labelled(batch: pa.RecordBatch, model: Clusters, header: Header) -> pa.RecordBatch:
    cells = [storage.column_of(batch, name) for name in header.names]
    names = [*header.names, free_name("cluster", header.names)]
    return pa.record_batch([*cells, pa.array(model.labels(batch))], names)


def _stage_labels(
    split: Split, model: Clusters, header: Header, sink: Sink, workspace: Workspace
) -> Iterator[_Staged]:
    for number, batch in enumerate(split.batches(header.names)):
        workspace.advance("Labelling rows", 0)
        labelled = _labelled(batch, model, header)
        with workspace.writing():
            part = sink.write_part(labelled)
        yield _Staged((split.reader.file.path, split.part or (), number), part)
    workspace.advance("Labelling rows", split.share)


def _no_labels(header: Header) -> pa.RecordBatch:
    columns = {field.name: pa.array([], field.stored or pa.string()) for field in header.fields}
    return pa.record_batch(
        {**columns, free_name("cluster", header.names): pa.array([], pa.int64())}
    )


def _ready(
    ledger: Ledger,
    targets: list[Sink | Destination],
    workspace: Workspace,
    *staged: Iterable[_Staged],
) -> Iterator[Ledger]:
    """Holds the centroids back until every other file is written, and is sure to be accepted."""
    for target, items in zip(targets, staged, strict=True):
        if isinstance(target, Sink):
            parts = [item.part for item in items]
            target.check_rows(sum(part.rows for part in parts))
            if any(part.schema != parts[0].schema for part in parts):
                raise UserError(
                    "The input's files store a column in different types, so their rows cannot "
                    "share one file of labels. Cast them to one schema, or drop --labels."
                )
        # These pledges outlive the centroids' own, which goes as soon as those are in place.
        with workspace.writing():
            (target.destination if isinstance(target, Sink) else target).pledge(ledger.key_tag)
    yield ledger


def _publish(
    _: str,
    target: Sink | Destination,
    empty: pa.RecordBatch | None,
    workspace: Workspace,
    staged: Iterable[_Staged],
    ledger: Ledger,
) -> Iterator[str]:
    """`empty` is given for labels, which are not private, and may have no rows."""
    parts: list[Part] = [item.part for item in sorted(staged, key=lambda item: item.place)]
    if empty is not None:
        ledger = Ledger(
            guarantee="none",
            epsilon=None,
            delta=None,
            statement=_NOT_PRIVATE,
            seeded=ledger.seeded,
            assumed_public=(),
            warnings=(),
            steps=(),
        )
    with workspace.writing():
        if isinstance(target, Sink):
            target.commit(parts or [target.write_part(empty)], ledger.to_json())
        elif target.files.info(str(parts[0])):  # unless an earlier attempt has moved it
            target.publish(str(parts[0]), ledger.to_json())
    yield ""


def _label_header(source: Source, schema: Schema) -> Header:
    """Excluded columns stay, since an id is what a label is joined by."""
    fields = tuple(
        field
        for field in source.header.fields
        if schema.spec(field.name).type != "drop"
        and (field.stored is None or storage.is_supported(field.stored))
    )
    return replace(source.header, fields=fields)


def cluster_files(
    inputs: Inputs,
    output: str,
    engine: Engine,
    config: ClusterConfig,
    extras: Extras | None = None,
    writing: WriteOptions | None = None,
) -> Ledger | None:
    extras, writing = extras or Extras(), writing or WriteOptions()
    picture = extras.elbow_plot
    if config.method == "kccm" and (extras.elbow or picture):
        raise UserError("DP-KCCM has no summary to draw an elbow from. Use the default method.")
    table, source = inputs.open()
    header = plan_clustering(config, source.header).header
    sink = Sink.open(*locate(output), writing, like=source)
    by_name = replace(writing, format=None, partition_by=())
    elbow, labels = (
        None if path is None else Sink.open(*locate(path), by_name, like=source)
        for path in (extras.elbow, extras.labels)
    )
    plot = Destination.at(*locate(picture.path), overwrite=writing.overwrite) if picture else None
    kept = _label_header(source, config.schema)
    for own, columns in ((sink, header), (elbow, header), (labels, kept)):
        if own:
            own.check_columns([*columns.names, free_name("cluster", columns.names)])
    others = [own.destination for own in (elbow, labels) if own] + ([plot] if plot else [])
    check_apart([sink.destination, *others])
    for destination in (sink.destination, *others):
        engine.check_reachable(inputs.path, destination.path)
        inputs.protect(source, destination)
    cluster = Cluster(**vars(config), as_text=sink.writer.as_text is True)

    def build(pipeline: beam.Pipeline) -> None:
        splits, workspace = pipeline | table, Workspace.of(pipeline)
        data, ledger, model = splits | cluster
        files: dict[str, tuple[Any, beam.PCollection]] = {}
        if elbow:
            files["Elbow"] = elbow, model | "WriteElbow" >> apply(_stage_elbow, elbow, workspace)
        if plot:
            drawn = model | "DrawElbow" >> apply(_stage_picture, picture, plot, workspace)
            files["Plot"] = plot, drawn
        if labels:
            stage = apply(_stage_labels, AsSingleton(model), kept, labels, workspace)
            files["Labels"] = labels, splits | "WriteLabels" >> stage
        targets, parts = [t for t, _ in files.values()], [AsIter(p) for _, p in files.values()]
        ready = ledger | "AwaitFiles" >> apply(_ready, targets, workspace, *parts)
        done = data | "WriteTable" >> CommitTable(sink, ready)
        for name, (target, staged) in files.items():
            empty = _no_labels(kept) if target is labels else None
            done | f"Publish{name}" >> apply(
                _publish, target, empty, workspace, AsIter(staged), AsSingleton(ready)
            )

    return engine.release(build, sink.destination, *others)
