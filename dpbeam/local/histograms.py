"""`dpbeam.histograms`: combined histograms of a table in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dpbeam.algorithms.census import add_sizes, count_sizes
from dpbeam.algorithms.histograms.budgeting import EPSILON, read_epsilons, split_budget
from dpbeam.algorithms.histograms.config import ConfigLike, load_config
from dpbeam.algorithms.histograms.counts import ExactHistograms
from dpbeam.algorithms.histograms.layout import Layout
from dpbeam.algorithms.histograms.measuring import measure_histograms
from dpbeam.algorithms.histograms.model import HistogramModel, draw_table
from dpbeam.algorithms.histograms.population import count_population, settle_cap
from dpbeam.algorithms.initialization import Initialization
from dpbeam.algorithms.sampling import check_rows
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.local import frames
from dpbeam.local.contributions import gather_people
from dpbeam.local.synthesis import initialize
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
    epsilons, declared = read_epsilons(epsilon), load_schema(schema)
    settings = load_config(config).overridden(person_id, max_rows_per_person)
    check_rows(rows)
    cells, header = frames.to_arrow(table)
    layout = Layout.of(settings, header, declared, exclude)
    accountant, runs, gathering = split_budget(settings, layout, declared, epsilons, delta, seed)
    key, batches = Key.draw(seed), cells.select(layout.header.names).to_batches(frames.BATCH_ROWS)

    parts, firsts, sizes, censuses = batches, batches, np.array([len(cells)]), []
    if gathering:
        gathered = gather_people(batches, gathering, runs[0].population, key)
        parts, firsts = gathered.people, gathered.rows(1)
        sizes = add_sizes([count_sizes(part) for part in parts])
        censuses.append((gathered.census, gathered.receipt))
    for run in runs[len(censuses) :]:
        grant = run.population.claim()
        censuses.append(count_population(sizes, run.sample_size, grant, accountant.terms, key))

    releases, receipts = [], []
    for run, (census, counting) in zip(runs, censuses, strict=True):
        settings_of_cap = run.sample_size, run.epsilon
        plan = Initialization.plan(layout.measured, run.schema, run.initialization)
        learnt, learning = initialize(plan, firsts, key)
        descriptor = layout.complete(learnt)
        counter = ExactHistograms(layout, descriptor, settle_cap(census, *settings_of_cap).cap)
        for part in parts:
            counter.add(part)
        release, measuring = measure_histograms(
            layout,
            descriptor,
            census,
            counter.counts(),
            *settings_of_cap,
            run.histograms.claim(),
            key,
        )
        releases.append(release)
        receipts += [counting, learning, measuring]

    ledger, model = close_ledger(accountant.terms, receipts), HistogramModel(releases)
    output = draw_table(model, rows, key)
    data = frames.like(output.select(layout.header.names), table)
    if len(runs) > 1 and isinstance(data, type(output)):
        data = output
    elif len(runs) > 1:
        data.insert(0, EPSILON, output[EPSILON].to_numpy())
    return Histograms(data, ledger, model)
