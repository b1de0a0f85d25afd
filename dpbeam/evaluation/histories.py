"""How alike people's histories are: their lengths, their gaps, and how values follow each other."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.errors import UserError
from dpbeam.evaluation.copies import row_hashes
from dpbeam.evaluation.distances import HOLDOUT, REAL, SYNTHETIC, distance
from dpbeam.evaluation.findings import Json
from dpbeam.evaluation.person_samples import LENGTH, PERSON, TIME
from dpbeam.evaluation.plan import Request
from dpbeam.privacy.hashing import firsts, ranks_in_runs, scramble

_CENTILES = {"p10": 0.1, "median": 0.5, "p90": 0.9, "p99": 0.99}
_LISTED, _QUANTILES_ALONE, _QUANTILES_IN_RUNS = 20, 20, 5
_LAGS, _LEAST_PAIRS, _LARGEST = 5, 30, 1e100
_GAP_DIGITS = 13


@dataclass(frozen=True)
class _Histories:
    """Some people's rows, in order. Cells are as in `person_samples`."""

    rows: pa.Table
    people: np.ndarray
    lengths: np.ndarray

    @functools.cached_property
    def _ranks(self) -> np.ndarray:
        return ranks_in_runs(firsts(self.rows[PERSON].to_numpy()))

    def runs(self, name: str, *lags: int) -> list[np.ndarray]:
        """The cells so many rows back, from each row that has them all."""
        cells, ends = self.rows[name].to_numpy(), np.flatnonzero(self._ranks >= max(lags))
        return [cells[ends - lag] for lag in lags]

    def half(self, which: int) -> "_Histories":
        """By the hash's lowest bit, as the highest ones chose the sample."""
        chosen = self.people % 2 == which
        rows = self.rows.filter(self.rows[PERSON].to_numpy() % 2 == which)
        return _Histories(rows, self.people[chosen], self.lengths[chosen])


def _in_order(sample: pa.Table) -> _Histories:
    people, lengths = sample[PERSON].to_numpy(), sample[LENGTH].to_numpy()
    starts = np.flatnonzero(firsts(people))
    rows = sample.drop_columns(LENGTH)
    if TIME in rows.column_names:
        times, held = rows[TIME].to_numpy(), np.diff(starts, append=len(people))
        # Which rows a person kept at the time where they were cut depends on the splits.
        ends = np.where(held < lengths[starts], times[starts + held - 1], np.inf)
        rows = rows.filter(times < np.repeat(ends, held))
        # Ties are shuffled. Equal rows are numbered, or their hashes would put them side by side.
        hashes = row_hashes(column.to_numpy().view(np.uint64) for column in rows.columns)
        order = np.argsort(hashes)
        hashes[order] += ranks_in_runs(firsts(hashes[order])).astype(np.uint64)
        keys = scramble(hashes), rows[TIME].to_numpy(), rows[PERSON].to_numpy()
        rows = rows.take(np.lexsort(keys))
    return _Histories(rows, people[starts], lengths[starts])


def _ranked(samples: Mapping[str, pa.Table]) -> Mapping[str, pa.Table]:
    """Times that are texts become their ranks, so that a gap is a count of waves."""
    if TIME not in samples[REAL].column_names or samples[REAL][TIME].type == pa.float64():
        return samples
    waves = pa.concat_tables(samples.values())[TIME].unique().sort()
    return {
        role: own.drop_columns(TIME).append_column(
            TIME, pc.index_in(own[TIME], waves).cast(pa.float64())
        )
        for role, own in samples.items()
    }


class _States:
    """A few classes of cell, taken from the real ones: the commonest values, or quantiles."""

    def __init__(self, real: np.ndarray, quantiles: int) -> None:
        values, counts = np.unique(real, return_counts=True)
        amounts = values.view(float)
        is_amount, self._cuts = ~np.isnan(amounts), np.zeros(0)
        if is_amount.sum() > _LISTED:
            shares, weights = np.arange(1, quantiles) / quantiles, counts[is_amount]
            cuts = np.quantile(amounts[is_amount], shares, weights=weights, method="inverted_cdf")
            self._cuts = np.unique(cuts)
            # A value that fills a quantile by itself would hide its neighbours.
            apart = ~is_amount | (counts * quantiles >= weights.sum())
            values, counts = values[apart], counts[apart]
        self._listed = pa.array(values[np.argsort(-counts, kind="stable")[:_LISTED]])
        self._size = len(self._listed) + len(self._cuts) + 2

    def _codes(self, cells: np.ndarray) -> np.ndarray:
        amounts = cells.view(float)
        codes = np.where(np.isnan(amounts), 0, 1 + np.searchsorted(self._cuts, amounts))
        places = pc.index_in(cells, self._listed).fill_null(-1).to_numpy()
        return np.where(places < 0, len(self._listed) + codes, places)

    def count(self, *columns: np.ndarray) -> np.ndarray:
        shape = (self._size,) * len(columns)
        cells = np.ravel_multi_index([self._codes(column) for column in columns], shape)
        return np.bincount(cells, minlength=math.prod(shape))


def _tvd(first: np.ndarray, second: np.ndarray) -> float | None:
    return distance(first, second, int(second.sum())) if first.any() and second.any() else None


def _difference(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else abs(first - second)


@dataclass(frozen=True)
class _Comparison:
    real: _Histories
    synthetic: _Histories
    baseline: tuple[_Histories, _Histories]

    def tvd(self, cells: Callable[[_Histories], list[np.ndarray]], states: _States) -> Json:
        counts = [states.count(*cells(own)) for own in (self.real, self.synthetic, *self.baseline)]
        return {"error": _tvd(*counts[:2]), "baseline": _tvd(*counts[2:])}

    def tvd_of_amounts(self, amounts: Callable[[_Histories], np.ndarray]) -> Json:
        def cells(own: _Histories) -> list[np.ndarray]:
            return [amounts(own).astype(float).view(np.uint64)]

        return self.tvd(cells, _States(cells(self.real)[0], _QUANTILES_ALONE))

    def figure(self, of: Callable[[_Histories], float | None]) -> Json:
        real, drawn, *others = map(of, (self.real, self.synthetic, *self.baseline))
        errors = {"error": _difference(real, drawn), "baseline": _difference(*others)}
        return {REAL: real, SYNTHETIC: drawn} | errors


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _centile(share: float, own: _Histories) -> float | None:
    return int(np.quantile(own.lengths, share, method="inverted_cdf")) if len(own.people) else None


def _unchanged(name: str, own: _Histories) -> float | None:
    return _mean(np.equal(*own.runs(name, 1, 0)))


def _autocorrelation(name: str, lag: int, own: _Histories) -> float | None:
    """A column that is constant counts as having none."""
    pairs = np.array(own.runs(name, lag, 0)).view(float)
    pairs = pairs[:, (np.abs(pairs) < _LARGEST).all(axis=0)]
    if pairs.shape[1] < _LEAST_PAIRS:
        return None
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(pairs - pairs[:, :1])[0, 1]))


def _lengths(both: _Comparison) -> Json:
    return {
        "tvd": both.tvd_of_amounts(lambda own: own.lengths),
        "mean": both.figure(lambda own: _mean(own.lengths)),
        **{key: both.figure(functools.partial(_centile, p)) for key, p in _CENTILES.items()},
    }


def _gaps(both: _Comparison) -> Json:
    # Equal gaps between floats differ in their last digits.
    times = np.abs(both.real.rows[TIME].to_numpy())
    scale = np.quantile(times, 0.9) if len(times) else 0
    decimals = _GAP_DIGITS - math.ceil(math.log10(max(scale, 1)))
    return {
        "tvd": both.tvd_of_amounts(lambda own: np.subtract(*own.runs(TIME, 0, 1)).round(decimals)),
        "repeated": both.figure(functools.partial(_unchanged, TIME)),
    }


def _column(both: _Comparison, name: str, is_number: bool) -> Json | None:
    """None if it never changes within a person, in either table."""
    unchanged = both.figure(functools.partial(_unchanged, name))
    if {unchanged[REAL], unchanged[SYNTHETIC]} <= {1, None}:
        return None
    states = _States(both.real.rows[name].to_numpy(), _QUANTILES_IN_RUNS)
    found: Json = {
        "pairs": both.tvd(lambda own: own.runs(name, 1, 0), states),
        "triples": both.tvd(lambda own: own.runs(name, 2, 1, 0), states),
        "unchanged": unchanged,
    }
    if is_number:
        by_lag = (
            {"lag": lag} | both.figure(functools.partial(_autocorrelation, name, lag))
            for lag in range(1, _LAGS + 1)
        )
        found["autocorrelation"] = [own for own in by_lag if own[REAL] is not None]
    return found


def compare_histories(
    samples: Mapping[str, pa.Table], request: Request, numbers: Collection[str]
) -> Json:
    """Each figure has the synthetic table's `error`, and other real people's as its `baseline`."""
    if lacking := [path for role, path in request.paths.items() if role not in samples]:
        needed = " and ".join(map(repr, request.history_keys))
        raise UserError(
            f"No row of {lacking[0]} has a usable {needed}, so it has no histories. Name other "
            "columns, or declare their types with --schema."
        )
    tables = {role: _in_order(sample) for role, sample in _ranked(samples).items()}
    real = tables[REAL]
    baseline = (real, tables[HOLDOUT]) if HOLDOUT in tables else (real.half(0), real.half(1))
    both = _Comparison(real, tables[SYNTHETIC], baseline)
    found: Json = {
        "person_id": request.unit.person_id,
        "order_by": request.order and request.order.field.name,
        "people": {role: len(tables[role].people) for role in request.paths},
        "rows": {role: int(tables[role].lengths.sum()) for role in request.paths},
        "baseline_is": HOLDOUT if HOLDOUT in tables else "halves",
        "lengths": _lengths(both),
    }
    if request.order:
        columns = {name: _column(both, name, name in numbers) for name in request.followed}
        found |= {"gaps": _gaps(both), "columns": {n: own for n, own in columns.items() if own}}
    return found
