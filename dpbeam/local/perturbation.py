"""`dpbeam.perturb`: randomises each record of a table in memory."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.perturbing import shuffling
from dpbeam.algorithms.perturbing.calibration import Calibration, Plan
from dpbeam.algorithms.perturbing.plan import plan_perturbation, select_columns
from dpbeam.algorithms.perturbing.record import RecordCalibration
from dpbeam.algorithms.perturbing.settings import PerturbationConfig, Perturbing
from dpbeam.algorithms.perturbing.source import SourceCalibration, SourcePlan
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema_files import SchemaLike
from dpbeam.local import frames
from dpbeam.local.stages import run_job
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomizers import RowStreams
from dpbeam.privacy.randomness import Key


class Perturbation(NamedTuple):
    data: Any
    """The perturbed rows, in random order, as the same kind of table as the input."""
    ledger: Ledger
    epsilons: dict[str, tuple[float, ...]]
    """Each column's ε, in each cluster."""


def _batches(cells: pa.Table, key: Key, part: str) -> Iterator[tuple[pa.RecordBatch, RowStreams]]:
    first = 0
    for batch in cells.to_batches(frames.BATCH_ROWS):
        yield batch, RowStreams(key, (part,), first, len(batch))
        first += len(batch)


def make_plan(
    config: PerturbationConfig, cells: pa.Table, table: Header, key: Key
) -> tuple[Plan, Ledger]:
    """The ledger covers the plan, and one release of each row by it."""
    header, label = select_columns(config, table)
    if config.calibration == "source":
        calibration: Calibration = SourceCalibration(header, label, config)
    else:
        job, spending = plan_perturbation(config, table)
        calibration = RecordCalibration(run_job(job, cells, key), label, config, spending)
    exact = None
    for batch, streams in _batches(cells, key, "table"):
        own = calibration.summarize(calibration.prepare(batch), streams)
        exact = calibration.merge([exact, own]) if exact else own
    return calibration.plan(exact, key)


def release(plan: Plan, cells: pa.Table, key: Key) -> pa.Table:
    """Every row, randomised and shuffled."""
    drawn = [
        shuffling.Lots(streams.words("order"), plan.randomize(plan.prepare(batch), streams))
        for batch, streams in _batches(cells, key, "table")
    ]
    count = shuffling.shard_count(len(cells), len(plan.schema))
    dealt, shards, first = dict(shuffling.deal(drawn, count)), [], 0
    for number in range(count):
        own = shuffling.in_order([dealt[number]] if number in dealt else [], plan.schema)
        shards.append(plan.decode(own, key, first, False))
        first += len(own)
    return pa.Table.from_batches(shards)


def randomize_in_place(plan: Plan, cells: pa.Table, key: Key) -> pa.Table:
    """Every row, randomised where it stands."""
    batches = [
        plan.decode(plan.randomize(plan.prepare(batch), streams), key, streams.first, False)
        for batch, streams in _batches(cells, key, "in place")
    ]
    nothing = plan.decode(shuffling.in_order([], plan.schema), key, 0, False)
    return pa.Table.from_batches(batches or [nothing])


def like(output: pa.Table, original: Any, plan: Plan) -> Any:
    """As `frames.like`, but the original's noise makes floats of integers."""
    if isinstance(plan, SourcePlan) and frames.is_frame(original):
        floats = {field.name for field in output.schema if field.type == pa.float64()}
        original = original.iloc[:0].astype({c: float for c in original if str(c) in floats})
    return frames.like(output, original)


def perturb(
    table: Any,
    *,
    label: str,
    epsilon: float,
    delta: float = Perturbing.delta,
    schema: SchemaLike = None,
    columns: list[str] | None = None,
    exclude: list[str] | None = None,
    mi_weight: float = Perturbing.mi_weight,
    correlation_threshold: float = Perturbing.correlation_threshold,
    noise_type: str = Perturbing.noise_type,
    favor: str = Perturbing.favor,
    calibration: str = Perturbing.calibration,
    learning_share: float = Perturbing.learning_share,
    seed: int | None = None,
) -> Perturbation:
    """Randomise every cell of a labelled pandas or Arrow table, and shuffle its rows.

    Args:
        table: One row for each person. Its column names, dtypes and length are taken as public.
        label: The column that a model is to predict. It is randomised too.
        epsilon, delta: The guarantee, for replacing one row. A row's presence is not hidden.
        schema: A path, or the same content as a dict. What it declares is public, and free.
        columns, exclude: The features to keep, or to leave out.
        mi_weight: How far mutual information with the label moves a feature's ε, from 0 to 1.
        correlation_threshold: Features with |r| above it form a group, and share alike.
        noise_type: For numbers and dates: "laplace", "gaussian" or "piecewise".
        favor: Which features get less noise: "unimportant", "important", or "none".
        calibration: "record", or "source" for the original's noise, which protects nobody.
        learning_share: The part of ε that buys ranges, values, mutual information, correlations
            and clusters. At 0 the schema must declare every column, and the guarantee is local.
        seed: For tests only. Whoever guesses it can remove the noise.
    """
    config, key = from_arguments(PerturbationConfig, locals()), Key.draw(seed)
    cells, header = frames.to_arrow(table)
    plan, ledger = make_plan(config, cells, header, key)
    if ledger.guarantee == "none":
        warnings.warn(ledger.warnings[0], stacklevel=2)
    return Perturbation(like(release(plan, cells, key), table, plan), ledger, plan.epsilons)
