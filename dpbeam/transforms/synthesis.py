"""A whole synthesis as one transform."""

from collections.abc import Iterator
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.formulas import FormulasLike
from dpbeam.algorithms.mechanisms.workload import MarginalsLike
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.model import Model, model_of
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.local.public_data import PublicLike, open_public, with_public_data
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.sampling import SampleRows
from dpbeam.transforms.stages import RunStages, ledger_of
from dpbeam.transforms.tables import TableSchema, facts_of
from dpbeam.transforms.wiring import Composite, apply


def _model(state: State, header: Header, ledger: Ledger) -> Iterator[Model]:
    yield model_of(state, ledger, header)


class Synthesized(NamedTuple):
    data: beam.PCollection
    ledger: beam.PCollection
    model: beam.PCollection


class Synthesize(Composite):
    """A table in; synthetic Arrow batches, one Ledger and one Model out.

    The table is the splits from OpenTable, which is fastest, or a PCollection of Arrow batches,
    dicts or schema rows. Batches and dicts need `table_schema`: an Arrow schema, or a list of
    names. `as_text` is as in SampleRows, and the other arguments as in `dpbeam.synthesize`.

    Each row must be one person's, and depend on that person alone.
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
        target: str | None = None,
        marginals: MarginalsLike = None,
        formula: FormulasLike = None,
        person_id: str | None = None,
        max_rows_per_person: int | None = None,
        order_by: str | None = None,
        weight: str | None = None,
        max_weight: float | None = None,
        public_data: PublicLike = None,
        find_rules: bool = True,
        force: bool = False,
        seed: int | None = None,
        table_schema: TableSchema = None,
        as_text: AsText = False,
    ) -> None:
        super().__init__()
        self._config = from_arguments(SynthesisConfig, locals())
        self._table_schema, self._as_text, self._public = table_schema, as_text, public_data

    def expand(self, table: beam.PCollection) -> Synthesized:
        facts = facts_of(table, self._table_schema)
        plan, public = (
            SynthesisPlan(self._config, facts.header),
            open_public(self._public, locate, facts.source),
        )
        job = with_public_data(plan, public, facts.source).job()
        state = table | RunStages(job, facts)
        ledger = ledger_of(state, job)
        model = state | "Model" >> apply(_model, job.header, AsSingleton(ledger))
        data = model | SampleRows(job.accountant, rows=self._config.rows, as_text=self._as_text)
        return Synthesized(data, ledger, model)
