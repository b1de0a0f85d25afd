"""`dpbeam.synthesize`: a synthesis of a table in memory."""

from typing import Any, NamedTuple

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.formulas import FormulasLike
from dpbeam.algorithms.limits import MAX_ROWS_IN_MEMORY, check_rows
from dpbeam.algorithms.mechanisms.workload import MarginalsLike
from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.model import Model, model_of
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.local import frames
from dpbeam.local.public_data import PublicLike, open_public, with_public_data
from dpbeam.local.stages import run_job
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.ledger import Ledger, close_ledger
from dpbeam.privacy.randomness import Key


class Synthesis(NamedTuple):
    data: Any
    """The synthetic table, of the same kind as the input."""
    ledger: Ledger
    model: Model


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
) -> Synthesis:
    """Make an (ε, δ)-differentially private synthetic copy of a pandas or Arrow table.

    Args:
        table: Its column names and dtypes are taken as public.
        epsilon, delta: The guarantee, for adding or removing one person.
        schema: A path, or the same content as a dict. What it declares is public, and free.
        columns, exclude: The columns to keep, or to leave out.
        mechanism: "aim", "mst", "swift" or "independent".
        estimator: "auto", "mbi" or "numpy".
        max_model_cells: A larger model keeps more detail when the budget allows, and is slower.
        rows: How many to draw. The default is a noisy count of the input's.
        target: A column whose marginals matter most.
        marginals: Lists of columns that matter most, or a dict from such tuples to weights.
        formula: A regression such as "y ~ a + b", or several, whose slopes matter most.
        person_id: The column that tells whose row it is. Without it, each row is a person.
        max_rows_per_person: The cap on rows used. The default is chosen privately.
        order_by: The time, date, wave or position that makes each person's rows a history.
        weight, max_weight: A column of survey weights, and their public cap.
        public_data: A table that is public already, or an earlier Model, or the path of either.
        find_rules: Whether to look for rules that the rows keep, and keep them too.
        force: Go on even if a noisy count shows that the table is too small.
        seed: For tests only. Whoever guesses it can remove the noise.
    """
    config, key = from_arguments(SynthesisConfig, locals()), Key.draw(seed)
    check_rows(rows, MAX_ROWS_IN_MEMORY)
    cells, header = frames.to_arrow(table, python_types=True)
    plan = with_public_data(SynthesisPlan(config, header), open_public(public_data), cells)
    job = plan.job()
    state = run_job(job, cells, key)
    ledger = close_ledger(job.accountant.terms, state.receipts)
    model = model_of(state, ledger, job.header)
    drawn = model._sampler.table(rows, key, "if objects")
    return Synthesis(frames.like(drawn, table, model.descriptor.columns), ledger, model)
