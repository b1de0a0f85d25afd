"""`dpbeam.synthesize`: the five stages, one after another, on a table in memory."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from dpbeam.algorithms.budgeting import split_budget
from dpbeam.algorithms.compression import columns_of, compress_domain, one_way_table
from dpbeam.algorithms.fitting import Fitting
from dpbeam.algorithms.initialization import Initialization, learn_descriptor
from dpbeam.algorithms.marginals import ExactCounter
from dpbeam.algorithms.sampling import Model, check_rows, draw_table
from dpbeam.algorithms.survey import ExactSurveys
from dpbeam.algorithms.tally import select_from
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.local import frames
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.ledger import Ledger, Receipt, close_ledger
from dpbeam.privacy.randomness import Key

_BATCH_ROWS = 1 << 17


class Synthesis(NamedTuple):
    data: Any
    """The synthetic table, of the same kind as the input."""
    ledger: Ledger
    model: Model


def initialize(
    plan: Initialization, batches: Iterable[pa.RecordBatch], key: Key
) -> tuple[DatasetDescriptor, Receipt]:
    surveys = ExactSurveys(plan.questions)
    for batch in batches if plan.reads_data else ():
        surveys.add(batch)
    selections = select_from(surveys.take_tally(), plan.thresholds(), key)
    return learn_descriptor(plan, surveys.rows, dict(surveys.profiles()), selections, key)


def synthesize(
    table: Any,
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
) -> Synthesis:
    """Make an (ε, δ)-differentially private synthetic copy of a pandas or Arrow table.

    Args:
        table: One row for each person. Its column names and dtypes are taken as public.
        epsilon, delta: The guarantee, for adding or removing one row.
        schema: A path, or the same content as a dict. What it declares is public, and free.
        columns, exclude: The columns to keep, or to leave out.
        mechanism: "aim", "mst", "swift" or "independent".
        estimator: "auto", "mbi" or "numpy".
        max_model_cells: A larger model keeps more detail when the budget allows, and is slower.
        rows: How many to draw. The default is a noisy count of the input's.
        seed: For tests only. Whoever guesses it can remove the noise.
    """
    fitting = Fitting(mechanism=mechanism, estimator=estimator, max_model_cells=max_model_cells)
    check_rows(rows)
    cells, header = frames.to_arrow(table)
    declared = load_schema(schema)
    header = declared.select(header, columns, exclude)
    budget = split_budget(header, declared, mechanism, epsilon, delta, seed)
    key = Key.draw(seed)
    batches = cells.select(header.names).to_batches(_BATCH_ROWS)

    plan = Initialization.plan(header, declared, budget.initialization)
    descriptor, learning = initialize(plan, batches, key)
    counter = ExactCounter(one_way_table(descriptor))
    codes = [descriptor.encode(batch) for batch in batches]
    for batch in codes:
        counter.add(columns_of(batch, descriptor.domain))
    compression, merging = compress_domain(
        descriptor, counter.counts(), budget.compression.claim(), key
    )
    counter = ExactCounter(fitting.candidates(compression))
    for batch in codes:
        counter.add(compression.compress(batch))
    model, measuring = fitting.fit(compression, counter.counts(), budget.model.claim(), key)

    ledger = close_ledger(budget.accountant.terms, [learning, merging, measuring])
    return Synthesis(frames.like(draw_table(model, rows, key), table), ledger, model)
