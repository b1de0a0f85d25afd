"""`dpbeam.histograms`: combined histograms of a table in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.histograms.config import ConfigLike
from dpbeam.algorithms.histograms.model import EPSILON, HistogramModel, draw_table
from dpbeam.algorithms.histograms.plan import HistogramsConfig, plan_histograms
from dpbeam.algorithms.limits import MAX_ROWS_IN_MEMORY, check_rows
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.local import frames
from dpbeam.local.stages import run_job
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.ledger import Ledger, close_ledger
from dpbeam.privacy.randomness import Key


class Histograms(NamedTuple):
    data: Any
    """The synthetic table, of the same kind as the input."""
    ledger: Ledger
    model: HistogramModel


def histograms(
    table: Any,
    config: ConfigLike,
    *,
    epsilon: float | Sequence[float],
    delta: float = DEFAULT_DELTA,
    schema: SchemaLike = None,
    exclude: list[str] | None = None,
    person_id: str | None = None,
    max_rows_per_person: int | None = None,
    rows: int | None = None,
    seed: int | None = None,
) -> Histograms:
    """Make a private synthetic copy of a pandas or Arrow table, from histograms that you choose.

    Args:
        table: Its column names and dtypes are taken as public.
        config: A path, or the same content as a dict: `combo_dict`, `num_dict` and the rest.
        epsilon: One, or several. Each gives a release of its own, marked in a column `epsilon`,
            and the ledger has their total.
        delta: Spent only on columns that are not declared in full.
        schema: A path, or the same content as a dict. What it declares is public, and free.
        exclude: Columns to leave out.
        person_id, max_rows_per_person: These replace the config's `person_id` and `sample_size`.
        rows: How many to draw for each ε. The default is a noisy count of the input's.
        seed: For tests only. Whoever guesses it can remove the noise.
    """
    settings, key = from_arguments(HistogramsConfig, locals()), Key.draw(seed)
    check_rows(rows, MAX_ROWS_IN_MEMORY)
    cells, header = frames.to_arrow(table)
    job = plan_histograms(settings, header)
    state = run_job(job, cells, key)
    ledger, model = close_ledger(job.accountant.terms, state.receipts), state[HistogramModel]
    output = draw_table(model, rows, key)
    if frames.is_frame(table):
        data = frames.like(output.select(job.header.names), table)
        if output.num_columns > len(job.header.names):
            data.insert(0, EPSILON, output[EPSILON].to_numpy())
    else:
        data = frames.as_kind_of(output, table)
    return Histograms(data, ledger, model)
