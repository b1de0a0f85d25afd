"""Runs a planned job on rows that stand in for the private ones, and scores the result."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from dpbeam.algorithms.discovery.made_up import made_up_rows
from dpbeam.algorithms.synthesis.model import Model
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.descriptors import storage
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.schema_writing import template
from dpbeam.evaluation.files import compare_files
from dpbeam.local.synthesis import synthesize
from dpbeam.pipelines.engine import Engine
from dpbeam.pipelines.inputs import Inputs
from dpbeam.pipelines.synthesize import synthesize_files
from dpbeam.privacy.randomness import Key

_NO_NOISE = 1_000


def _write(batches: Iterable[pa.RecordBatch], path: str) -> None:
    first = next(batches := iter(batches))
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        writer.write(first)
        for batch in batches:
            writer.write(batch)


def _model_of_public(plan: SynthesisPlan, declared: Schema) -> Model:
    assert plan.public and plan.public_rows
    header = plan.header.select([*plan.public_rows.columns])
    rows = plan.public.aligned(header.fields)
    texts = [texts.take(at) for texts, at in (storage.distinct_cells(c, trim=True) for c in rows)]
    table = pa.table(texts, header.names)
    return synthesize(
        table, epsilon=_NO_NOISE, schema=declared.only(header), force=True, rows=1, seed=0
    ).model


def _drawn(model: Model, rows: int, seed: int) -> pa.Table:
    """As independent as a sample's. The rows of one draw match the model far more closely."""
    table = model._sampler.table(max(rows, 100_000), Key.draw(seed), as_text=True)
    return table.take(Key.draw(seed).generator("sample").integers(len(table), size=rows))


def _like_public(batches: Iterable[pa.RecordBatch], model: Model) -> Iterator[pa.RecordBatch]:
    """The columns that the public data lacks stay made up."""
    for seed, batch in enumerate(batches, 1):
        drawn = _drawn(model, len(batch), seed)
        columns = {name: drawn[name].combine_chunks() for name in drawn.column_names}
        yield pa.record_batch({n: columns.get(n, batch[n]) for n in batch.schema.names})


def rehearsed(plan: SynthesisPlan, rows: int, engine: Engine) -> dict[str, Any]:
    """The ledger and the errors. With public data, both tables are drawn from a model of that."""
    header, declared = plan.header, replace(plan.schema.only(plan.header), origin=None)
    config = replace(plan.config, schema=declared, columns=None, exclude=None, force=True)
    with tempfile.TemporaryDirectory() as folder:
        real, schema, public = (f"{folder}/{n}" for n in ("in.parquet", "s.yaml", "public.parquet"))
        batches: Iterable[pa.RecordBatch] = made_up_rows(header, plan.schema, rows)
        with open(schema, "w", encoding="utf-8") as file:
            file.write(template(header, header, declared))

        def run(name: str, public: str | None) -> dict[str, Any]:
            output = f"{folder}/{name}.parquet"
            ledger = synthesize_files(Inputs(path=real), output, engine, config, public_path=public)
            return {"ledger": ledger, "tvd": compare_files(real, output, schema)["tvd"]}

        if not plan.public_rows:
            _write(batches, real)
            return run("out", None)
        model = _model_of_public(plan, declared)
        _write(_like_public(batches, model), real)
        _write(_drawn(model, round(plan.public_rows.units), 0).to_batches(), public)
        return run("out", public) | {"tvd_without": run("without", None)["tvd"]}
