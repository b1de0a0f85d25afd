"""`dpbeam schema`: a template from the header, or a schema learnt under a budget."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

import apache_beam as beam

from dpbeam.algorithms.discovery.public_schema import read_public
from dpbeam.algorithms.discovery.static_columns import StaticColumns
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.schema import Fingerprint, Origin
from dpbeam.descriptors.schema_writing import learnt_schema, template
from dpbeam.errors import UserError
from dpbeam.formats.sink import Destination
from dpbeam.formats.source import Source
from dpbeam.local.public_source import fingerprint_of
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.history import digest_of
from dpbeam.pipelines.inputs import Inputs, read_file, read_schema
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.stages import RunStages, ledger_of
from dpbeam.transforms.tables import facts_of
from dpbeam.transforms.wiring import apply


def _destination(inputs: Inputs, source: Source, output: str, overwrite: bool) -> Destination:
    destination = Destination.at(*locate(output), overwrite=overwrite)
    if destination.is_folder:
        raise UserError("A schema is one file. Give a name such as schema.yaml.")
    inputs.protect(source, destination)
    if not overwrite and destination.files.info(destination.path):
        raise UserError(
            f"{output} exists, and may hold edits of yours. Use another name, or --overwrite."
        )
    return destination


def write_template(
    inputs: Inputs,
    output: str,
    columns: list[str] | None,
    exclude: list[str] | None,
    *,
    public: bool,
    overwrite: bool,
) -> None:
    """From the header and the given schema. With `public`, from every row too, without noise."""
    source, schema = inputs.open()[1], read_schema(inputs.schema_path)
    header = schema.select(source.header, columns, exclude)
    destination = _destination(inputs, source, output, overwrite)
    if public:
        entries = read_public(header, source.batches(header.names))
        origin = Origin(epsilon=0, delta=0, public=posixpath.basename(inputs.path.rstrip("/")))
        origin = Origin.total([origin, schema.origin]) or origin
        fingerprints = (*(schema.fingerprints or ()), fingerprint_of(source, header.names))
        schema = replace(schema, origin=origin, fingerprints=fingerprints)
        text = template(source.header, header, schema, entries)
    else:
        text = template(source.header, header, schema)
    try:
        destination.publish(destination.stage([text.encode()]), None)
    finally:
        destination.discard()


def _publish(
    state: State,
    destination: Destination,
    left_out: list[str],
    person_id: str | None,
    fingerprints: tuple[Fingerprint, ...] | None,
    ledger: Ledger,
) -> Iterator[str]:
    assert ledger.epsilon is not None and ledger.delta is not None
    origin = Origin(
        epsilon=ledger.epsilon,
        delta=ledger.delta,
        seeded=ledger.seeded,
        person_id=person_id,
        public=ledger.inherited.public if ledger.inherited else None,
    )
    static = state.get(StaticColumns) or ()
    text = learnt_schema(
        state[DatasetDescriptor], left_out, origin, fingerprints, static, ledger.rules
    )
    destination.pledge(ledger.key_tag)
    destination.publish(destination.stage([text.encode()]), ledger.to_json())
    yield destination.path


def learn_schema(
    inputs: Inputs, output: str, engine: Engine, config: SynthesisConfig, *, overwrite: bool
) -> Ledger | None:
    engine.check_reachable(inputs.path, output)
    table, source = inputs.open()
    job = SynthesisPlan(config, source.header, models=False).job()
    destination = _destination(inputs, source, output, overwrite)
    left_out = [name for name in source.header.names if name not in job.header.names]
    facts = destination, left_out, job.unit.person_id, config.schema.fingerprints

    def build(pipeline: beam.Pipeline) -> None:
        splits = pipeline | table
        state = splits | RunStages(job, facts_of(splits, None))
        state | "WriteSchema" >> apply(
            _publish, *facts, beam.pvalue.AsSingleton(ledger_of(state, job))
        )

    ledger = engine.release(build, destination)
    if ledger and engine.history and engine.totals:
        engine.history.rename(engine.totals.releases[-1].id, digest_of(read_file(output)))
    return ledger
