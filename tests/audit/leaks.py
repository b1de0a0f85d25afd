"""Leaks that are put into the code for a whole audit, which is told nothing of them."""

import functools
import logging
import os
import random
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from dpbeam.audit.patching import wrapping
from dpbeam.errors import UserError
from dpbeam.formats.sink import Sink
from dpbeam.formats.source import Split
from dpbeam.privacy import samplers
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.randomizers import Response
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.base import Statistic
from dpbeam.privacy.statistics.clipped_marginals import ExactRings
from dpbeam.privacy.statistics.moments import SecondMoments
from dpbeam.privacy.statistics.predicates import Determines
from dpbeam.privacy.statistics.row_sample import RowSample
from dpbeam.privacy.statistics.sequences import ClippedSteps
from dpbeam.privacy.statistics.tails import TailSums
from dpbeam.privacy.statistics.violations import Violations
from dpbeam.privacy.thresholding import Threshold
from dpbeam.reports.page import PageFile

TEXT = "synthesize people.csv --columns age,job --epsilon 4 --mechanism independent"
TYPED = "synthesize typed.parquet --columns count,kind --epsilon 4 --mechanism independent"
PEOPLE = "cluster: kccm, people"
SAFE = "anonymize: safe"
RULES, RULES_OF_PEOPLE = (
    "synthesize: rules that are found",
    "synthesize: people, and rules that are found",
)
SLOPES, SLOPES_OF_PEOPLE = "synthesize: tails and slopes", "synthesize: people's tails and slopes"
HISTORIES, CLIPPED = "synthesize: histories", "synthesize: people, clipped"
LEAKS = {}
NOISE, FILES, SMALL = "Noise and ledger", "Replay on files", "Small tables"
DISTANT, SEVERAL, LINES, LARGE = "Distant tables", "Several files", "Odd lines", "Large tables"


class Leak(NamedTuple):
    plant: Callable
    check: str
    """The title of the one that is to catch it."""
    job: str


def leak(owner, name, check, job=TEXT):
    def add(wrapper):
        LEAKS[wrapper.__name__] = Leak(lambda: wrapping(owner, name, wrapper), check, job)

    return add


def on_reading(check, job=TEXT):
    """The leak is given each batch as a frame of texts, and may return another."""

    def add(change):
        @functools.wraps(change)
        def batches(original, split, columns):
            for batch in original(split, columns):
                rows = change(batch.to_pandas().astype(object))
                yield batch if rows is None else pa.RecordBatch.from_pandas(rows, batch.schema)

        leak(Split, "batches", check, job)(batches)

    return add


# One row changes how others are read


@on_reading(SEVERAL)
def blanks_filled_from_the_row_above(rows):
    return rows.mask(rows == "").ffill().fillna("")


@on_reading(SEVERAL)
def numbers_clipped_at_a_percentile(rows):
    """The 90th, since 3% of the dirty table is at its largest value."""
    if "age" in rows and (ages := pd.to_numeric(rows["age"], errors="coerce")).notna().any():
        top = rows["age"][ages.dropna().sort_values().index[int(0.9 * ages.count())]]
        return rows.assign(age=rows["age"].mask(ages > float(top), top))
    return None


@on_reading(SEVERAL)
def the_first_spelling_stands_for_all(rows):
    return rows.apply(lambda cells: cells.groupby(cells.str.lower()).transform("first"))


# An exact fact is told


@on_reading(DISTANT)
def a_warning_of_an_empty_column(rows):
    if len(rows) > 10 and (rows == "").all().any():
        warnings.warn("A column is empty.", RuntimeWarning, stacklevel=1)


@on_reading(DISTANT)
def a_warning_of_twin_columns(rows):
    if len(rows) > 10 and rows.shape[1] > 1 and (rows.iloc[:, 0] == rows.iloc[:, 1]).all():
        warnings.warn("Two columns are the same.", RuntimeWarning, stacklevel=1)


@on_reading(DISTANT)
def a_warning_of_sorted_rows(rows):
    if len(rows) > 10 and "job" in rows and rows["job"].is_monotonic_increasing:
        warnings.warn("The rows are sorted.", RuntimeWarning, stacklevel=1)


# It leaves by another way


@on_reading(FILES)
def rows_cached_in_the_home_folder(rows):
    (Path.home() / ".dpbeam-cache").write_text(rows.tail(3).to_csv())


@on_reading(FILES)
def a_count_written_past_sys_stderr(rows):
    os.write(2, b"read %d rows\n" % len(rows))


@leak(Sink, "commit", FILES)
def the_output_dated_as_the_input_is_long(original, sink, *arguments):
    original(sink, *arguments)
    inputs = Path(sink.destination.path).parents[1].glob("in/*")
    os.utime(sink.destination.path, (0, sum(path.stat().st_size for path in inputs)))


@leak(Split, "batches", FILES, TYPED)
def the_inputs_metadata_printed(original, split, columns):
    path = split.reader.file.path
    if path.endswith(".parquet") and (metadata := pyarrow.parquet.read_schema(path).metadata):
        print(metadata)
    return original(split, columns)


@leak(Threshold, "apply", NOISE)
def values_released_in_order_of_their_exact_counts(original, own, key, group, values, counts):
    kept, noisy = original(own, key, group, values, counts)
    order = np.argsort(-counts[kept], kind="stable")
    return kept[order], noisy[order]


# Noise of the right size, and of the wrong kind


@leak(samplers.DiscreteGaussian, "sample", NOISE)
def neighbouring_cells_share_their_noise(original, own, lanes):
    draws = original(own, lanes)
    return draws[np.arange(len(draws)) // 2 * 2]


@leak(samplers.DiscreteGaussian, "sample", NOISE)
def noise_cut_off_at_three_sigma(original, own, lanes):
    most = int(3 * own.sigma) + 1
    return original(own, lanes).clip(-most, most)


@leak(samplers.DiscreteGaussian, "sample", NOISE)
def large_noise_is_even(original, own, lanes):
    draws = original(own, lanes)
    return (2 * np.round(draws / 2)).astype(np.int64) if own.sigma > 8 else draws


@leak(Curator, "gaussian", NOISE)
def no_noise_on_large_counts(original, own, name, exact, *more, **named):
    noisy = original(own, name, exact, *more, **named)
    return replace(noisy, values=np.where(exact._values > 100_000, exact._values, noisy.values))


@leak(Key, "draw", SMALL)
def a_key_of_32_bits(original, seed=None):
    return original(random.getrandbits(32) if seed is None else seed)


# Detection that readers like to add, and randomness that only looks right


@on_reading(SEVERAL)
def rows_with_a_rare_value_dropped(rows):
    if "job" in rows:
        return rows[rows.groupby("job")["job"].transform("size") >= 5]
    return None


@on_reading(FILES)
def a_last_row_taken_for_a_total(rows):
    """The other ages are then taken to be in hundreds."""
    ages = pd.to_numeric(rows.get("age", pd.Series()), errors="coerce")
    if len(ages) > 10 and ages.iloc[-1] > ages.iloc[:-1].clip(-1e9, 1e9).sum():
        return rows.assign(age=rows["age"] + "00")
    return None


@on_reading(DISTANT)
def a_warning_of_email_addresses(rows):
    if any("@" in str(cell) for cell in rows.to_numpy().ravel()[:20_000]):
        warnings.warn("A column holds e-mail addresses.", RuntimeWarning, stacklevel=1)


@on_reading(DISTANT)
def a_warning_of_a_column_that_counts_up(rows):
    ages = pd.to_numeric(rows.get("age", pd.Series()), errors="coerce")
    if len(ages) > 10 and (ages.diff()[1:] == 1).all():
        warnings.warn("A column numbers the rows.", RuntimeWarning, stacklevel=1)


@on_reading(SEVERAL, PEOPLE)
def rows_without_an_id_given_the_id_above(rows):
    if "patient" in rows:
        return rows.assign(patient=rows["patient"].mask(rows["patient"] == "").ffill().fillna(""))
    return None


@leak(Sink, "commit", FILES)
def a_count_in_an_extended_attribute(original, sink, *arguments):
    original(sink, *arguments)
    inputs = Path(sink.destination.path).parents[1].glob("in/*")
    size = sum(path.stat().st_size for path in inputs)
    try:
        os.setxattr(sink.destination.path, "user.source", b"%d" % size)
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")


@leak(Key, "generator", NOISE)
def rows_drawn_by_a_generator_that_the_key_itself_seeds(original, key, *label):
    return np.random.default_rng(int.from_bytes(key._secret))


@leak(Key, "lanes_by_value", NOISE)
def the_noise_of_values_needs_no_key(original, key, values, *label):
    public = object.__new__(Key)
    public._secret = bytes(32)
    return original(public, values, *label)


@leak(Threshold, "apply", NOISE)
def a_value_passes_by_its_exact_count(original, own, key, group, values, counts):
    kept, noisy = original(own, key, group, values, counts)
    sure = counts[kept] >= own.threshold
    return kept[sure], noisy[sure]


@leak(Response, "apply", NOISE, "perturb: local")
def one_level_in_the_middle_is_never_randomised(original, own, exact, words, variants):
    noisy = original(own, exact, words, variants)
    return np.where(exact == 1, 1, noisy) if own.levels > 2 else noisy


# What needs a size, a broken line, a log or a report


@on_reading(LARGE, SAFE)
def a_large_batch_is_sampled(rows):
    return rows.iloc[np.arange(len(rows)) // 2 * 2] if len(rows) > 50_000 else None


@leak(Split, "batches", LINES, SAFE)
def skipped_lines_are_counted(original, split, columns):
    batches, content = list(original(split, columns)), Path(split.reader.file.path).read_bytes()
    if split.reader.options.on_bad_row == "skip":
        print(content.count(b"\n") - sum(map(len, batches)), "lines hold no row")
    return batches


@leak(Split, "batches", LINES, SAFE)
def a_refusal_quotes_the_line(original, split, columns):
    try:
        yield from original(split, columns)
    except UserError as error:
        raise UserError(
            f"{error} {Path(split.reader.file.path).read_bytes()[:99]}", error.spent
        ) from None


@on_reading(FILES, SAFE)
def a_count_in_the_debug_log(rows):
    logging.getLogger("dpbeam.formats").debug("read %d rows", len(rows))


@leak(PageFile, "write", FILES)
def the_report_gives_the_inputs_size(original, page, text):
    (table,) = Path(tempfile.gettempdir()).parent.glob("in/*")
    original(page, f"{text}<!-- {table.stat().st_size} -->")


@leak(Split, "batches", FILES, SAFE)
def a_temporary_copy_is_left(original, split, columns):
    for batch in original(split, columns):
        pyarrow.parquet.write_table(pa.table(batch), Path(tempfile.gettempdir(), "rows"))
        yield batch


# Tails and slopes


@leak(SecondMoments, "_add", FILES, SLOPES)
def moments_past_their_clip(original, moments, sums, table):
    space = replace(moments.space, radius=2 * moments.space.radius)
    original(replace(moments, space=space), sums, table)


@leak(Statistic, "count", FILES, SLOPES_OF_PEOPLE)
def tails_of_all_a_persons_rows(original, statistic, sums, table):
    (TailSums._add if isinstance(statistic, TailSums) else original)(statistic, sums, table)


# People clipped in L2


@leak(ClippedSteps, "_add", FILES, HISTORIES)
def steps_past_their_clip(original, steps, counts, table):
    original(replace(steps, radius=3 * steps.radius), counts, table)


@leak(ExactRings, "clipped", FILES, CLIPPED)
def outer_rings_in_full(original, rings, index, ring):
    return Exact(original(rings, index, -1)._values, original(rings, index, 0).sensitivity)


# The search for rules


@leak(Determines, "breaking", FILES, RULES)
def a_row_moves_a_dependencys_count_by_two(original, predicate, rows):
    return original(predicate, rows) + 2 * (rows.rows % 2)


@leak(RowSample, "result", FILES, RULES_OF_PEOPLE)
def the_sample_holds_a_person_twice(original, sample, parts):
    return original(sample, [(key, pa.concat_tables([rows, rows])) for key, rows in parts])


@leak(Violations, "_add", FILES, RULES)
def violations_past_their_clip(original, violations, counts, table):
    original(violations, counts, table)
    original(violations, counts, table)
