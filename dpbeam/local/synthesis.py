"""`dpbeam.synthesize`: the five stages, one after another, on a table in memory."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.budgeting import Subject
from dpbeam.algorithms.compression import columns_of, compress_domain, one_way_table
from dpbeam.algorithms.fitting import Fitting
from dpbeam.algorithms.focus import Marginals
from dpbeam.algorithms.initialization import Initialization, learn_descriptor
from dpbeam.algorithms.marginals import ExactCounter
from dpbeam.algorithms.model import Model, released
from dpbeam.algorithms.person_fitting import Portrait, Study, portray
from dpbeam.algorithms.rare_values import Search
from dpbeam.algorithms.rule_checking import Breaches
from dpbeam.algorithms.sampling import check_rows, draw_table
from dpbeam.algorithms.survey import ExactSurveys
from dpbeam.algorithms.tally import TallyMerger, select_from
from dpbeam.algorithms.traits import Traits
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.schema_files import SchemaLike, load_schema
from dpbeam.descriptors.weighting import weights_of
from dpbeam.local import frames
from dpbeam.local.contributions import Gathered, gather_people
from dpbeam.privacy.accountant import DEFAULT_DELTA, Allotment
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


def _search(
    search: Search, batches: list[pa.RecordBatch], key: Key
) -> tuple[DatasetDescriptor, Receipt]:
    tallies = TallyMerger()
    for batch in batches if search.columns else ():
        tallies.add(search.count(batch))
    return search.learn(select_from(tallies.total(), search.thresholds(), key), key)


def _breaches(
    descriptor: DatasetDescriptor,
    batches: list[pa.RecordBatch],
    cap: int,
    budget: dict[str, Allotment],
    key: Key,
) -> list[Receipt]:
    if "rules" not in budget:
        return []
    breaches = Breaches(descriptor)
    counts = np.zeros(breaches.length, np.int64)
    for batch in batches:
        breaches.count(batch, counts)
    return [breaches.report(counts, budget["rules"].claim().over(cap), key)]


def _fit_rows(
    batches: list[pa.RecordBatch],
    plan: Initialization,
    fitting: Fitting,
    budget: dict[str, Allotment],
    key: Key,
) -> tuple[Model, list[Receipt]]:
    descriptor, learning = initialize(plan, batches, key)
    receipts = [learning]
    if "search" in budget:
        descriptor, searching = _search(Search(descriptor, budget["search"].claim()), batches, key)
        receipts.append(searching)
    counter = ExactCounter(one_way_table(descriptor))
    codes = [descriptor.encode(batch) for batch in batches]
    for batch in codes:
        counter.add(columns_of(batch, descriptor.domain), weights_of(batch))
    compression, merging = compress_domain(
        descriptor, counter.counts(), budget["compression"].claim(), key
    )
    counter = ExactCounter(fitting.candidates(compression))
    for batch in codes:
        counter.add(compression.compress(batch), weights_of(batch))
    fit, measuring = fitting.fit(compression, counter.counts(), budget["model"].claim(), key)
    broken = _breaches(descriptor, batches, 1, budget, key)
    return Model(fit), [*receipts, merging, measuring, *broken]


def _fit_people(
    gathered: Gathered,
    plan: Initialization,
    fitting: Fitting,
    budget: dict[str, Allotment],
    key: Key,
) -> tuple[Model, list[Receipt]]:
    def counted(by: Portrait | Study) -> np.ndarray:
        counts = np.zeros(by.length, np.int64)
        for people in gathered.people:
            by.count(people, counts)
        return counts

    descriptor, learning = initialize(plan, gathered.rows(1), key)
    traits = Traits(descriptor, plan.schema, str(plan.terms.person_id), budget["traits"].claim())
    tallies, changes = TallyMerger(), []
    for tally, changing in map(traits.count, gathered.people):
        tallies.add(tally)
        changes.append(changing)
    selections = select_from(tallies.total(), traits.thresholds(), key)
    portrait, portraying = portray(
        traits, sum(changes), selections, gathered.census, fitting.mechanism, key
    )
    study, merging = portrait.compress(counted(portrait), fitting, key)
    model, measuring = study.fit(counted(study), key)
    broken = _breaches(model.descriptor, gathered.rows(), gathered.census.cap, budget, key)
    return model, [gathered.receipt, learning, portraying, merging, measuring, *broken]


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
    marginals: Marginals = None,
    person_id: str | None = None,
    max_rows_per_person: int | None = None,
    weight: str | None = None,
    max_weight: float | None = None,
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
        person_id: The column that tells whose row it is. Without it, each row is a person.
        max_rows_per_person: The cap on rows used. The default is chosen privately.
        weight, max_weight: A column of survey weights, and their public cap.
        force: Go on even if a noisy count shows that the table is too small.
        seed: For tests only. Whoever guesses it can remove the noise.
    """
    fitting = Fitting(mechanism=mechanism, estimator=estimator, max_model_cells=max_model_cells)
    check_rows(rows)
    cells, header = frames.to_arrow(table)
    choice = columns, exclude, person_id, max_rows_per_person, weight, max_weight
    subject = Subject.of(header, load_schema(schema), *choice)
    fitting = replace(fitting, focus=subject.focus(target, marginals))
    accountant, budget = subject.budget(mechanism, epsilon, delta, seed)
    key = Key.draw(seed)
    batches = cells.select(subject.names_read).to_batches(_BATCH_ROWS)
    screening = subject.screening(budget, force=force)
    gathering, learning = subject.gathering, budget["initialization"]
    plan = Initialization.plan(
        subject.header, subject.schema, learning, None if gathering else screening
    )
    if gathering:
        gathered = gather_people(batches, gathering, budget["people"], key, screening)
        model, receipts = _fit_people(gathered, plan, fitting, budget, key)
    else:
        model, receipts = _fit_rows(batches, plan, fitting, budget, key)
    ledger = close_ledger(accountant.terms, receipts)
    model = released(model, ledger, subject.header)
    return Synthesis(frames.like(draw_table(model, rows, key), table), ledger, model)
