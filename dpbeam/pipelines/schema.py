"""`dpbeam schema`: a template from the header, or a schema learnt under a budget."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

import apache_beam as beam

from dpbeam.algorithms.person_fitting import Portrait
from dpbeam.algorithms.public_schema import read_public
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.schema import Origin
from dpbeam.descriptors.schema_files import Fingerprint, PublicSchema, fingerprints_of
from dpbeam.descriptors.schema_writing import learnt_schema, template
from dpbeam.errors import UserError
from dpbeam.formats.sink import Destination
from dpbeam.formats.source import Source
from dpbeam.local.public_source import check_not_its_source, fingerprint_of
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.history import digest_of
from dpbeam.pipelines.inputs import Inputs, read_file
from dpbeam.privacy.accountant import check_budget
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.budget import BuildLedger
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.synthesis import learn_columns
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
    inputs: Inputs, output: str, *, public: bool = False, overwrite: bool = False
) -> None:
    """From the header and the given schema. With `public`, from every row too, without noise."""
    _, source, schema, header = inputs.open()
    destination = _destination(inputs, source, output, overwrite)
    if public:
        entries = read_public(header, source.batches(header.names))
        origin = Origin(epsilon=0, delta=0, public=posixpath.basename(inputs.path.rstrip("/")))
        origin = Origin.total([origin, schema.origin]) or origin
        fingerprints = (*fingerprints_of(schema), fingerprint_of(source, header.names))
        schema = replace(PublicSchema(**vars(schema)), origin=origin, fingerprints=fingerprints)
        text = template(source.header, header, schema, entries)
    else:
        text = template(source.header, header, schema)
    try:
        destination.publish(destination.stage([text.encode()]), None)
    finally:
        destination.discard()


def _publish(
    learnt: DatasetDescriptor | Portrait,
    destination: Destination,
    left_out: list[str],
    person_id: str | None,
    fingerprints: tuple[Fingerprint, ...],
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
    if isinstance(learnt, Portrait):
        population = learnt.population
        text = learnt_schema(
            population.descriptor, left_out, origin, fingerprints, population.constant
        )
    else:
        text = learnt_schema(learnt, left_out, origin, fingerprints)
    destination.pledge(ledger.key_tag)
    destination.publish(destination.stage([text.encode()]), ledger.to_json())
    yield destination.path


def learn_schema(
    inputs: Inputs,
    output: str,
    engine: Engine,
    *,
    epsilon: float,
    delta: float,
    seed: int | None,
    force: bool = False,
    overwrite: bool = False,
) -> Ledger | None:
    check_budget(epsilon, delta)
    engine.check_reachable(inputs.path, output)
    table, source, schema, _ = inputs.open()
    check_not_its_source(schema, source)
    subject = inputs.subject(source, schema)
    accountant, budget = subject.budget(None, epsilon, delta, seed)
    destination = _destination(inputs, source, output, overwrite)
    left_out = [name for name in source.header.names if name not in subject.header.names]

    def build(pipeline: beam.Pipeline) -> None:
        splits = pipeline | table
        learnt = learn_columns(splits, facts_of(splits, None), subject, budget, None, force)
        ledger = beam.pvalue.AsSingleton(learnt.receipts | BuildLedger(accountant))
        learnt.result | "WriteSchema" >> apply(
            _publish,
            destination,
            left_out,
            accountant.terms.person_id,
            fingerprints_of(schema),
            ledger,
        )

    ledger = engine.release(build, destination)
    if ledger and engine.history and engine.totals:
        engine.history.rename(engine.totals.releases[-1].id, digest_of(read_file(output)))
    return ledger
