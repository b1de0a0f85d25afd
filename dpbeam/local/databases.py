"""`dpbeam.synthesize_tables`: a synthesis of related tables in memory."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dpbeam.algorithms.database.config import DatabaseConfig
from dpbeam.algorithms.database.model import DatabaseModel, model_of
from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.plan import DatabasePlan
from dpbeam.algorithms.database.public import PublicTable
from dpbeam.algorithms.database.public_data import with_public_rows
from dpbeam.algorithms.limits import MAX_ROWS_IN_MEMORY, check_rows
from dpbeam.algorithms.stage import State
from dpbeam.descriptors.relational.declarations import RelationsLike
from dpbeam.errors import UserError
from dpbeam.local import frames
from dpbeam.local.public_data import PublicLike
from dpbeam.local.public_database import open_public_tables, with_public_tables
from dpbeam.local.public_source import check_not_its_source
from dpbeam.local.stages import buckets_in_memory, run_passes
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.joining import by_unit, join
from dpbeam.privacy.ledger import Ledger, close_ledger
from dpbeam.privacy.randomness import Key


class TablesSynthesis(NamedTuple):
    data: dict[str, Any]
    """Each synthetic table, of the same kind as its input. A public one is a copy."""
    ledger: Ledger
    model: DatabaseModel


def synthesize_tables(
    tables: Mapping[str, Any],
    *,
    relations: RelationsLike,
    epsilon: float,
    delta: float = DEFAULT_DELTA,
    unit: str | None = None,
    public_tables: Iterable[str] | None = None,
    rows: int | None = None,
    mechanism: str = "aim",
    estimator: str = "auto",
    max_model_cells: int | None = None,
    public_data: PublicLike = None,
    find_rules: bool = True,
    force: bool = False,
    seed: int | None = None,
) -> TablesSynthesis:
    """Make an (ε, δ)-differentially private synthetic copy of related pandas or Arrow tables.

    Args:
        tables: By name. Their names, column names and dtypes are taken as public.
        relations: Their keys: the path of a TABLES.yaml, or the same content as a dict.
        epsilon, delta: The guarantee, for adding or removing one row of the unit's table, with
            all the rows that hang from it.
        unit: That table. The default is the one that all the private tables hang from.
        public_tables: More tables to copy as they are, beside those that `relations` calls public.
        rows: How many of the unit's table to draw. The default is a noisy count of the input's.
        public_data: Some of the same tables that are public already, as a dict of them or of their
            paths; or an earlier DatabaseModel, or its path.

    The other arguments are as in `dpbeam.synthesize`.
    """
    config, key = DatabaseConfig.of(locals()), Key.draw(seed)
    check_rows(rows, MAX_ROWS_IN_MEMORY)
    if not isinstance(tables, Mapping):
        raise UserError("Pass the tables as a dict from each one's name to its rows.")
    converted = {name: frames.to_arrow(own, python_types=True) for name, own in tables.items()}
    plan = DatabasePlan(config, {name: header for name, (_, header) in converted.items()})
    cells = {name: own for name, (own, _) in converted.items()}
    plan = with_public_tables(plan, open_public_tables(public_data), cells)
    job, schema, specs = plan.job(), plan.schema, config.relations.tables
    for table in schema.private:
        check_not_its_source(specs[table.name].schema, cells[table.name])
    public = {
        own.name: PublicTable.of(schema, own, specs[own.name].schema, cells[own.name].to_batches())
        for own in schema.public
    }
    count = buckets_in_memory(sum(own.nbytes for own in cells.values()))
    public_rows = {name: own.rows for name, own in public.items()}
    buckets: list[BoundedTable] = [
        join(schema, own, public_rows, job.orders, key) for own in by_unit(schema, cells, count)
    ]
    database = with_public_rows(Database(schema, public), plan)
    state = run_passes(job.passes, buckets, State().plus(database), key)
    ledger = close_ledger(job.accountant.terms, state.receipts)
    model = model_of(state, ledger)
    drawn, samplers = model._sampler.whole(rows, key, "if objects"), model._sampler.tables.items()
    learnt = {name: own.sampler.descriptor.columns for name, own in samplers if own.sampler}
    data = {
        name: frames.like(drawn[name], own, learnt.get(name, ())) for name, own in tables.items()
    }
    for name in (name for name in public if frames.is_frame(tables[name])):
        data[name] = tables[name][data[name].columns].reset_index(drop=True).copy()
    return TablesSynthesis(data, ledger, model)
