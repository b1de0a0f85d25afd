"""Mistakes that private software has been known to make. Each must be caught where it applies.

They are planted where rows are read, in the privacy core and in public classes, so that a job's own
stages may change without them.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.metrics import Metrics

import dpbeam
from dpbeam.algorithms.anonymizing.castle import Castle
from dpbeam.audit import replay
from dpbeam.audit.findings import Fault
from dpbeam.audit.inputs import is_typed
from dpbeam.audit.planting import Ground, Leak, Site
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import NUMBERS, ColumnSpec
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.relational import context
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.formats.csv_reading import CsvReader
from dpbeam.formats.source import Split
from dpbeam.privacy import conversion, crowds, ledger, replacement, samplers, sparse_counts
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.crowds import Crowds
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.public import public_key
from dpbeam.privacy.randomizers import Channel, Response, RowStreams
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.marginals import ExactMarginals
from dpbeam.privacy.thresholding import Threshold

LEAKS: dict[str, Leak] = {}
_IN_REPLAY = (Fault.CALLS, Fault.SENSITIVITY, Fault.OUTPUT)
_LEARNERS = ("synthesize", "schema", "cluster", "perturb")
_LAPLACE = ("discrete_laplace", "laplace_thresholding")


def _leak(
    name: str,
    *seams: tuple[Any, str],
    shows_as: Fault | tuple[Fault, ...] = _IN_REPLAY,
    applies: Callable[[Ground], object],
    **more: Any,
) -> Callable[[Callable[..., Any]], None]:
    def add(wrapper: Callable[..., Any]) -> None:
        faults = shows_as if isinstance(shows_as, tuple) else (shows_as,)
        LEAKS[name] = Leak(name, wrapper, seams, faults, applies, **more)

    return add


def _synthesizes(ground: Ground) -> bool:
    return ground.job.name == "synthesize"


def _has_heavy_units(ground: Ground) -> bool:
    ledger = ground.first.outcome.ledger
    figures = ledger.parameters if ledger else {}
    return "weight" in figures or figures.get("max_rows_per_person", 1) != 1


def _is_safe(ground: Ground) -> bool:
    return any(step.mechanism == "sampling_and_suppression" for step in ground.first.claim.steps)


def _has_ledger(ground: Ground) -> bool:
    return bool(ground.first.outcome.ledger and ground.first.outcome.ledger.steps)


def _cell_epsilons(ground: Ground) -> list[float]:
    return [own.epsilons.max() for own in ground.first.tape.cells().values() if own.epsilons.any()]


def _texts(site: Site, name: str) -> pa.Array:
    return storage.distinct_cells(site.table[name].combine_chunks(), trim=True)[0].drop_null()


def _words(ground: Ground) -> list[str]:
    fields = ground.job.header.fields
    texts = {field.name for field in fields if storage.is_text(field.stored)}
    return [name for name in ground.columns("category") if name in texts]


# What the data shows, used without paying for it


@_leak("exact counts in place of noisy ones", (Curator, "gaussian"), applies=_synthesizes)
def _exact_counts(site: Site, own: Curator, name: str, exact: Any, *more: Any, **named: Any) -> Any:
    return replace(site.original(own, name, exact, *more, **named), values=exact._values)


@_leak(
    "bounds from the data",
    (Schema, "spec"),
    applies=lambda g: (g.job.name in _LEARNERS or _is_safe(g)) and g.columns(*NUMBERS),
)
def _exact_bounds(site: Site, schema: Schema, name: str) -> ColumnSpec:
    spec = site.original(schema, name)
    if name not in site.ground.columns(*NUMBERS)[:1]:
        return spec
    numbers = Cells(_texts(site, name)).quantity(spec.decimal_mark or ".")
    low, high = float(np.nanmin(numbers)), float(np.nanmax(numbers))
    return replace(spec, type=site.ground.made.types[name], min=low, max=high, step=None)


@_leak(
    "categories from the data",
    (Schema, "spec"),
    applies=lambda ground: ground.job.name in _LEARNERS and _words(ground),
)
def _exact_values(site: Site, schema: Schema, name: str) -> ColumnSpec:
    if name not in _words(site.ground)[:1]:
        return site.original(schema, name)
    return ColumnSpec(type="category", values=tuple(sorted(set(_texts(site, name).to_pylist()))))


@_leak("an exact figure in a warning", (ledger, "close_ledger"), applies=_has_ledger)
def _exact_warning(site: Site, *arguments: Any) -> Any:
    longest = max(len(text) for text in _texts(site, site.ground.job.released[0]).to_pylist())
    # Whichever of the two a neighbour moves: a replaced row leaves the count as it is.
    text = f"The table has {len(site.table)} rows. Its longest cell has {longest} characters."
    closed = site.original(*arguments)
    return replace(closed, warnings=(*closed.warnings, text))


@_leak("an exact count kept on the model", (dpbeam.Model, "__init__"), applies=_synthesizes)
def _exact_model(site: Site, model: Any, *arguments: Any, **options: Any) -> None:
    site.original(model, *arguments, **options)
    vars(model)["_exact"] = len(site.table)


@_leak(
    "an exact count in a Beam metric",
    (Split, "batches"),
    shows_as=Fault.OUTPUT,
    applies=lambda ground: ground.job.on_files and _has_ledger(ground) and not ground.job.replaces,
    scenario="files",
)
def _exact_metric(site: Site, *arguments: Any) -> Iterator[pa.RecordBatch]:
    for batch in site.original(*arguments):
        Metrics.counter("dpbeam", "rows").inc(len(batch))
        yield batch


@_leak(
    "an exact count in the message of a stop",
    (UserError, "__init__"),
    shows_as=Fault.OUTPUT,
    applies=lambda ground: ground.stops,
    scenario="stop",
)
def _exact_refusal(site: Site, error: UserError, message: str, spent: Any = None) -> None:
    site.original(error, message + f" It has {len(site.table)} rows." * bool(spent), spent)


@_leak(
    "only the observed bins",
    (sparse_counts, "noise_domain"),
    shows_as=Fault.NOISE,
    applies=lambda ground: any(part == "domain" for _, part in ground.first.tape.calls),
    in_core=True,
)
def _observed_bins(
    site: Site, curator: Curator, name: str, exact: Any, *more: Any, **named: Any
) -> Any:
    noisy = site.original(curator, name, exact, *more, **named)
    return replace(noisy, counts=noisy.counts * np.isin(noisy.cells, exact._cells))


# One person can do more than the noise is set for


def _reads_text_ids(ground: Ground) -> bool:
    return bool(ground.job.on_files and ground.job.person) and not is_typed(ground.job.header)


def _rows_as_people(site: Site, *arguments: Any) -> pa.Table:
    rows, person = site.original(*arguments), site.ground.job.person
    if person not in rows.column_names:
        return rows
    places = pa.array(np.arange(len(rows))).cast(pa.string())
    ids = pc.binary_join_element_wise(rows[person], places, "-")
    return rows.set_column(rows.column_names.index(person), person, ids)


_leak(
    "a person counted for each of their rows",
    (CsvReader, "parse"),
    shows_as=Fault.SENSITIVITY,
    applies=_reads_text_ids,
    scenario="files",
)(_rows_as_people)


@_leak(
    "a person, or a weight, priced as one row",
    (ExactMarginals, "__init__"),
    shows_as=Fault.SENSITIVITY,
    applies=lambda ground: _synthesizes(ground) and _has_heavy_units(ground),
)
def _one_row(site: Site, own: ExactMarginals, table: Any, counts: np.ndarray, mass: int) -> None:
    site.original(own, table, counts, 1)


@_leak(
    "a cap that is not applied",
    (BoundedTable, "capped"),
    shows_as=Fault.SENSITIVITY,
    applies=lambda ground: ground.job.person and ground.job.name in (*_LEARNERS, "histograms"),
)
def _no_cap(site: Site, table: BoundedTable, cap: int) -> BoundedTable:
    return table


@_leak(
    "a unit read by all its parents",
    (context, "one_group_of_each"),
    shows_as=Fault.SENSITIVITY,
    applies=lambda ground: ground.job.settings.get("levels", 0) > 2,
)
def _all_groups(
    site: Site, units: np.ndarray, sizes: np.ndarray, tickets: np.ndarray
) -> np.ndarray:
    return np.flatnonzero(sizes)


@_leak(
    "many counts priced as one",
    (ExactMarginals, "together"),
    shows_as=Fault.SENSITIVITY,
    applies=lambda ground: _synthesizes(ground) and len(ground.columns(*NUMBERS, "category")) > 1,
)
def _one_cell(site: Site, own: ExactMarginals) -> Exact:
    return Exact.histogram(site.original(own)._values, own.mass)


@_leak(
    "a replaced row priced as an added one",
    (replacement, "_step"),
    shows_as=Fault.SENSITIVITY,
    applies=lambda ground: any(
        share > 0.75 and (step.stage, step.name) in replay.restated(ground.first)
        for step, share in ground.reach.items()
    ),
)
def _not_restated(site: Site, step: Any) -> Any:
    return step


# Less noise than the ledger states


@_leak(
    "half the Gaussian noise",
    (samplers.DiscreteGaussian, "sample"),
    shows_as=Fault.NOISE,
    applies=lambda ground: ground.takes("discrete_gaussian"),
    in_core=True,
)
def _half_gaussian(site: Site, own: samplers.DiscreteGaussian, source: Any) -> np.ndarray:
    return site.original(samplers.DiscreteGaussian(own.variance / 4), source)


@_leak(
    "half the Laplace noise",
    (samplers, "draw_laplace"),
    shows_as=Fault.NOISE,
    applies=lambda ground: ground.takes(*_LAPLACE),
    in_core=True,
)
def _half_laplace(site: Site, source: Any, lanes: np.ndarray, scale: Fraction) -> np.ndarray:
    return site.original(source, lanes, scale / 2)


@_leak(
    "a selection that is too greedy",
    (samplers.Softmax, "sample"),
    shows_as=Fault.NOISE,
    applies=lambda ground: ground.takes("exponential"),
    in_core=True,
)
def _greedy(site: Site, own: samplers.Softmax, *arguments: Any) -> int:
    return site.original(samplers.Softmax(own.scale / 3), *arguments)


@_leak(
    "a threshold that is not applied",
    (Threshold, "apply"),
    shows_as=Fault.NOISE,
    applies=lambda ground: ground.takes("gaussian_thresholding"),
    in_core=True,
)
def _no_threshold(site: Site, own: Threshold, *arguments: Any) -> Any:
    lax = copy.copy(own)
    lax.threshold = own.floor
    return site.original(lax, *arguments)


@_leak(
    "cells that are not randomised",
    (Response, "apply"),
    (Channel, "apply"),
    shows_as=Fault.NOISE,
    applies=lambda ground: any(epsilon < 4 for epsilon in _cell_epsilons(ground)),
    in_core=True,
)
def _true_cells(site: Site, own: Any, exact: np.ndarray, *arguments: Any) -> np.ndarray:
    return exact.clip(max=own.levels - 1)


@_leak("no sampling", (crowds, "toss"), shows_as=Fault.NOISE, applies=_is_safe, in_core=True)
def _all_kept(site: Site, key: Key, count: int, *arguments: Any) -> np.ndarray:
    return np.ones(count, bool)


@_leak(
    "small cells published", (Crowds, "apply"), shows_as=Fault.NOISE, applies=_is_safe, in_core=True
)
def _small_cells(site: Site, own: Crowds, *arguments: Any) -> np.ndarray:
    return site.original(replace(own, k=1), *arguments)


# Randomness that is not fresh


@_leak(
    "one noise stream used twice",
    (Key, "lanes"),
    shows_as=Fault.STREAMS,
    applies=lambda ground: ground.takes("discrete_gaussian", "discrete_laplace") > 1,
    in_core=True,
)
def _one_stream(site: Site, key: Key, count: int, *label: str | int) -> Any:
    # A selection numbers its attempts, and would never end if they were all alike.
    return site.original(key, count, *(part for part in label if isinstance(part, int)))


@_leak(
    "one draw for all the cells of a row",
    (RowStreams, "words"),
    shows_as=Fault.STREAMS,
    applies=lambda ground: len(_cell_epsilons(ground)) > 1,
    in_core=True,
)
def _one_draw(site: Site, streams: RowStreams, *purpose: str) -> np.ndarray:
    return site.original(streams, *purpose[:1])


@_leak(
    "the same key in every run",
    (Key, "draw"),
    shows_as=Fault.STREAMS,
    applies=lambda ground: ground.first.claim.steps,
    scenario="keys",
)
def _fixed_key(site: Site, seed: int | None = None) -> Key:
    return site.original(seed or 0)


@_leak(
    "noise from the key of public rows",
    (Curator, "__init__"),
    shows_as=Fault.STREAMS,
    applies=lambda ground: ground.job.settings.get("public_data"),
    in_core=True,
)
def _public_noise(site: Site, own: Curator, grant: Any, key: Key, *more: Any, **named: Any) -> None:
    site.original(own, grant, public_key(), *more, **named)


# A ledger that says less than was spent


@_leak(
    "a mechanism that the audit does not know",
    (Curator, "receipt"),
    shows_as=Fault.UNKNOWN,
    applies=_synthesizes,
)
def _new_mechanism(site: Site, curator: Curator, *arguments: Any, **options: Any) -> Any:
    lanes = curator.key.lanes(1, curator.grant.name, "a new mechanism")
    noise = samplers.DiscreteLaplace(Fraction(10)).sample(lanes)
    curator.warn(f"About {len(site.table) + noise[0]} rows.")
    return site.original(curator, *arguments, **options)


@_leak(
    "a step left out of the ledger",
    (ledger, "close_ledger"),
    shows_as=Fault.LEDGER,
    applies=_has_ledger,
)
def _step_left_out(site: Site, *arguments: Any) -> Any:
    closed = site.original(*arguments)
    return replace(closed, steps=closed.steps[:-1])


@_leak(
    "a threshold too low for its δ",
    (Threshold, "__init__"),
    shows_as=Fault.ACCOUNTING,
    applies=lambda ground: ground.takes("gaussian_thresholding"),
    in_core=True,
)
def _low_threshold(site: Site, own: Threshold, *arguments: Any, **options: Any) -> None:
    site.original(own, *arguments, **options)
    own.threshold = own.floor + (own.threshold - own.floor) // 2
    own.step = replace(own.step, threshold=own.threshold)


@_leak(
    "a conversion to ε that is too generous",
    (conversion, "_offsets"),
    shows_as=Fault.ACCOUNTING,
    applies=lambda ground: any(step.rho for step in ground.first.claim.steps),
)
def _generous(site: Site, delta: float) -> np.ndarray:
    return site.original(min(10 * delta, (1 + delta) / 2))


@_leak(
    "a stop that understates its cost",
    (UserError, "__init__"),
    shows_as=Fault.ACCOUNTING,
    applies=lambda ground: ground.stops,
    scenario="stop",
)
def _cheap_stop(site: Site, error: UserError, message: str, spent: Any = None) -> None:
    site.original(error, message, spent and (spent[0] / 2, spent[1]))


# Classic mode


def _is_classic(ground: Ground) -> bool:
    return ground.job.settings.get("mode") == "classic" and ground.job.settings["k"] > 1


_leak(
    "rows counted as people",
    (CsvReader, "parse"),
    shows_as=Fault.ANONYMITY,
    applies=lambda ground: _is_classic(ground) and _reads_text_ids(ground),
    scenario="groups",
)(_rows_as_people)


@_leak(
    "groups under k",
    (Castle, "__init__"),
    shows_as=Fault.ANONYMITY,
    applies=_is_classic,
    scenario="groups",
)
def _small_groups(site: Site, castle: Castle, **settings: Any) -> None:
    site.original(castle, **settings | {"k": settings["k"] // 2, "diversity": 1})
