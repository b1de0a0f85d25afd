"""`dpbeam synthesize-tables`: a database in; a synthetic one and its ledger out."""

import functools
from collections.abc import Mapping
from typing import Any

import apache_beam as beam

from dpbeam.algorithms.database.model import to_json
from dpbeam.formats.options import WriteOptions
from dpbeam.pipelines.databases import Database
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.saving import model_destination, save_model
from dpbeam.pipelines.table_outputs import open_output
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.databases import SynthesizeTables
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.reading import OpenSource
from dpbeam.transforms.wiring import apply
from dpbeam.transforms.writing import CommitTables


def synthesize_database(
    database: Database,
    output: str,
    engine: Engine,
    settings: Mapping[str, Any],
    writing: WriteOptions | None = None,
    *,
    shards: bool = False,
    model_path: str | None = None,
) -> tuple[Ledger | None, str]:
    """The ledger, and the output's name as it may be shown. `settings` are SynthesizeTables'."""
    schema, writing = database.schema, writing or WriteOptions()
    target = open_output(output, schema, engine, writing, shards=shards, source=database)
    synthesize = SynthesizeTables(relations=database.relations, **settings, as_text=target.as_text)
    target.sink.tables[schema.unit].check_rows(settings.get("rows") or 0)
    inputs = [*database.files, *engine.other_inputs]
    saved = [model_destination(model_path, target.place, writing.overwrite)] if model_path else []
    for destination in saved:
        engine.check_reachable(destination.path)
        destination.check(inputs)
    target.check(inputs, {})  # before the rows are copied, which may take long
    extensions = {name: own.format.extension for name, own in database.sources.items()}
    as_json = functools.partial(to_json, extensions=extensions)

    with database.read(shared=engine.shared_folder) as sources:
        engine.check_reachable(*(own.infos[0].path for own in sources.values()))
        if schema.public:
            target.check(inputs, {own.name: sources[own.name] for own in schema.public})

        def build(pipeline: beam.Pipeline) -> None:
            tables: Any = {
                name: pipeline | f"Open{number}" >> OpenSource(source)
                for number, (name, source) in enumerate(sources.items())
            }
            synthetic = tables | synthesize
            synthetic.data | "WriteTables" >> CommitTables(target.sink, synthetic.ledger)
            for destination in saved:
                save = apply(save_model, as_json, destination, Workspace.of(pipeline))
                synthetic.model | "SaveModel" >> save

        return target.release(engine, build, *saved), target.name
