"""The five stages as one transform."""

from dataclasses import asdict
from typing import NamedTuple

import apache_beam as beam

from dpbeam.algorithms.budgeting import split_budget
from dpbeam.algorithms.fitting import Fitting
from dpbeam.algorithms.sampling import check_rows
from dpbeam.descriptors.column import AsText
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.privacy.accountant import DEFAULT_DELTA, check_budget
from dpbeam.transforms.budget import BuildLedger
from dpbeam.transforms.initialization import LearnDescriptor
from dpbeam.transforms.modelling import CompressDomain, EncodeColumns, FitModel
from dpbeam.transforms.sampling import SampleRows
from dpbeam.transforms.tables import TableSchema, facts_of
from dpbeam.transforms.wiring import Composite


class Synthesized(NamedTuple):
    data: beam.PCollection
    ledger: beam.PCollection
    model: beam.PCollection


class Synthesize(Composite):
    """A table in; synthetic Arrow batches, one Ledger and one Model out.

    The table is the splits from OpenTable, which is fastest, or a PCollection of Arrow batches,
    dicts or schema rows. Batches and dicts need `table_schema`: an Arrow schema, or a list of
    names. `as_text` is as in SampleRows, and the other arguments as in `dpbeam.synthesize`.

    Each element must be one person's row, and depend on that person alone.
    """

    def __init__(
        self,
        *,
        epsilon: float,
        delta: float = DEFAULT_DELTA,
        schema: SchemaLike = None,
        columns: list[str] | None = None,
        exclude: list[str] | None = None,
        mechanism: str = "aim",
        estimator: str = "auto",
        max_model_cells: int | None = None,
        rows: int | None = None,
        seed: int | None = None,
        table_schema: TableSchema = None,
        as_text: AsText = False,
    ) -> None:
        super().__init__()
        check_budget(epsilon, delta)
        check_rows(rows)
        self._terms = epsilon, delta, seed
        self._schema, self._columns, self._exclude = load_schema(schema), columns, exclude
        self._fitting = Fitting(
            mechanism=mechanism, estimator=estimator, max_model_cells=max_model_cells
        )
        self._rows, self._table_schema, self._as_text = rows, table_schema, as_text

    def expand(self, table: beam.PCollection) -> Synthesized:
        facts = facts_of(table, self._table_schema)
        header = self._schema.select(facts.header, self._columns, self._exclude)
        budget = split_budget(header, self._schema, self._fitting.mechanism, *self._terms)
        learnt = table | LearnDescriptor(
            budget.initialization,
            schema=self._schema,
            columns=header.names,
            table_schema=self._table_schema,
        )
        # Splits are encoded inside each counting step. Anything else must be held, so hold it
        # small.
        codes = table if facts.is_splits else table | EncodeColumns(learnt.descriptor)
        compressed = codes | CompressDomain(budget.compression, learnt.descriptor)
        fitted = codes | FitModel(budget.model, compressed.compression, **asdict(self._fitting))
        ledger = [learnt.receipt, compressed.receipt, fitted.receipt] | BuildLedger(
            budget.accountant
        )
        data = fitted.model | SampleRows(budget.accountant, rows=self._rows, as_text=self._as_text)
        return Synthesized(data, ledger, fitted.model)
