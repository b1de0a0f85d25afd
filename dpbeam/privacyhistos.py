"""The functions of Jim King's PrivacyHistos, with the same signatures and a sound mechanism.

`check_input`, `preprocess` and `histo_test` are for the steward's eyes: what they print and return
is exact. Only `create_private_histo` and `laplaceMechanism` protect anyone, and they keep no
ledger. `dpbeam.histograms` does the whole job, and keeps one.
"""

import math
import numbers
import random
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from dpbeam.algorithms.histograms.config import read_combo_dict, read_num_dict, read_sample_size
from dpbeam.algorithms.histograms.digits.codes import (
    FIRST_BIN,
    Digits,
    bin_codes,
    join_digits,
    upper_ends,
)
from dpbeam.algorithms.histograms.digits.histograms import (
    Domain,
    Weighted,
    histogram_of,
    sample_codes,
    weigh_domain,
)
from dpbeam.algorithms.histograms.digits.tables import DigitTable, names_of
from dpbeam.algorithms.histograms.layout import suffix_problems
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError, did_you_mean
from dpbeam.privacy.accountant import DEFAULT_DELTA, Grant, check_budget
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.sparse_counts import noise_occupied

__all__ = [
    "check_input",
    "col_decoder",
    "create_private_histo",
    "histo_test",
    "laplaceMechanism",
    "pre_process",
    "preprocess",
]

_LAYOUTS = "dpbeam.digits"
_STEPS_A_SENSITIVITY = 256

ComboDict = Mapping[str, Sequence[str]]
NumDict = Mapping[str, Sequence[int]]


def check_input(ground_truth: pd.DataFrame, combo_dict: ComboDict, num_dict: NumDict) -> int:
    """1 if all is well. Otherwise 0, after printing each column and the rule that it breaks."""
    try:
        DigitTable.of(ground_truth, combo_dict, num_dict).layouts()
    except UserError as error:
        print(error, file=sys.stderr)
        return 0
    return 1


def preprocess(
    ground_truth: pd.DataFrame,
    combo_dict: ComboDict,
    num_dict: NumDict,
    *,
    domain: Mapping[str, Iterable[int]] | None = None,
) -> tuple[pd.DataFrame, dict[str, dict[int, float]], dict[str, list]]:
    """The `_i` and `_x` columns with a column for each combination; `num_decode`; `col_decode`.

    A category gets as many digits as its largest value has in `domain` or, failing that, in the
    table. In that case the width is exact, and every code shows it. `ground_truth` is not changed.
    """
    table = DigitTable.of(ground_truth, combo_dict, num_dict, domain)
    layouts = table.layouts()
    df = ground_truth[[name for name in ground_truth if name.endswith(("_i", "_x"))]].copy()
    col_decode: dict[str, list] = {}
    for name, layout in layouts.items():
        parts = {}
        for column, start, end, bins, _ in layout:
            cells = ground_truth[column].to_numpy()
            parts[column] = bin_codes(cells, table.edges[column]) if bins else cells
            # A shared column is decoded from the first combination that has it.
            col_decode.setdefault(column, [name, start, end])
        df[name] = join_digits(layout, parts)
    df.attrs[_LAYOUTS] = {name: list(map(list, layout)) for name, layout in layouts.items()}
    num_decode = {
        name: dict(enumerate(upper_ends(edges), FIRST_BIN)) for name, edges in table.edges.items()
    }
    return df, num_decode, col_decode


pre_process = preprocess


def histo_test(df: pd.DataFrame, combo_dict: ComboDict) -> None:
    """Print the exact number of occupied bins in each combined column."""
    names = list(read_combo_dict(combo_dict))
    Header.of(names_of(df)).check_names(names, "combo_dict")
    for name in names:
        print(f"number of bins in {name} {df[name].nunique()}")


def _check_sensitivity(sensitivity: Any, least: float, why: str) -> None:
    if not (isinstance(sensitivity, numbers.Real) and least <= float(sensitivity) < math.inf):
        raise UserError(f"sensitivity is {sensitivity!r}. It must be {why}.")


def _sampled(df: pd.DataFrame, column: str, size: int, key: Key) -> np.ndarray:
    names = names_of(df)
    Header.of(names).check_names([column], "column")
    ids = [name for name in names if name.endswith("_i")]
    if problem := next(suffix_problems(ids, {}, []), None):
        raise UserError(problem)
    if column == ids[0] or df[column].dtype.kind not in "iu":
        raise UserError(f"Column {column!r} does not hold combined codes. Name a combination.")
    rows = df[[ids[0], column]].dropna()
    return sample_codes(rows[ids[0]], rows[column].to_numpy(np.int64), size, key)


def create_private_histo(
    df: pd.DataFrame,
    column: str,
    sample: int,
    sample_size: int,
    sensitivity: float,
    epsilon: float,
    *,
    domain: Mapping[str, Iterable[int]] | Iterable[int] | None = None,
    delta: float | None = None,
    observed_bins: bool = False,
    seed: int | None = None,
) -> tuple[list[int], list[float]]:
    """The bins of a combined column, and noisy weights that add up to 1.

    The noise has the scale sensitivity/epsilon. So one call costs each person
    epsilon * sample_size/sensitivity, and `delta`.

    Args:
        sample: 0 or 1. Either way, at most `sample_size` random rows of each person are counted.
        domain: Each `_c` column's possible values, or a list of the possible codes. Every cell
            gets noise, and δ is 0. Rows outside it are not counted.
        delta: Without `domain`, only bins whose noisy count passes a threshold come out.
            The default is 1e-9. Unless `preprocess` had a domain, it is the decoded values that are
            private, and not the length of the codes. A warning says so.
        observed_bins: Return every bin that the table has, as the original does. NOT private.
        seed: For tests only. Whoever guesses it can remove the noise.
    """
    check_budget(
        epsilon, DEFAULT_DELTA if delta is None or (delta == 0 and domain is not None) else delta
    )
    size = read_sample_size(sample_size)
    _check_sensitivity(
        sensitivity, size, "(number of histograms * sample_size) + population queries"
    )
    if sample not in (0, 1):
        raise UserError(
            f"sample is {sample!r}. Give 0 or 1, and the number of rows as sample_size."
        )
    if (domain is not None) + bool(delta) + bool(observed_bins) > 1:
        raise UserError("Give one of domain, delta and observed_bins. Each chooses the bins.")
    key, cost, delta = Key.draw(seed), float(epsilon * size / sensitivity), delta or DEFAULT_DELTA
    codes = _sampled(df, column, size, key)
    curator = Curator(Grant(column, 0.0, delta, cost), key)
    layout = [Digits(*digits) for digits in df.attrs.get(_LAYOUTS, {}).get(column, ())]
    remedy = "Combine fewer columns, widen the bins, or raise epsilon."

    if domain is None and not observed_bins:
        noisy = noise_occupied(curator, "histogram", histogram_of(codes, size), cost, delta)
        result = Weighted(noisy.cells, noisy.counts)
        remedy = f"A bin needs about {noisy.threshold:,} sampled rows. Pass domain. Or: {remedy}"
    elif observed_bins:
        warnings.warn(
            f"The bins of {column!r} are the values in the table, so one person's can be "
            "published. This is not differentially private.",
            stacklevel=2,
        )
        bins = np.unique(df[column].dropna().to_numpy(np.int64))
        noised = curator.laplace("histogram", histogram_of(codes, size).at(bins), cost)
        result = Weighted(bins, noised.values.clip(0))
    else:
        result = weigh_domain(codes, size, Domain.of(domain, layout or None), curator)

    if not result.weights.any():
        raise UserError(f"No bin of {column!r} is left after the noise. {remedy}")
    exposed = [digits.column for digits in layout if not digits.declared]
    if exposed and domain is None and not observed_bins:
        warnings.warn(
            f"The length of the codes of {column!r} shows how many digits the largest value of "
            f"{exposed[0]!r} has. Publish decoded values only, or pass a domain to preprocess.",
            stacklevel=2,
        )
    if not result.stands_out:
        warnings.warn(f"The weights of {column!r} are mostly noise. {remedy}", stacklevel=2)
    return result.codes.tolist(), (result.weights / result.weights.sum()).tolist()


def col_decoder(
    num_dict: NumDict,
    num_decode: Mapping[str, Mapping[int, float]],
    col_decode: Mapping[str, Sequence],
    value: int,
    column: str,
) -> int:
    """One column's value from a combined code. A number is drawn from its bin, by `random`."""
    if column not in col_decode:
        hint = did_you_mean(str(column), col_decode) or " Name a column of combo_dict."
        raise UserError(f"col_decode has no column {column!r}.{hint}")
    combination, start, end = col_decode[column]
    text = str(value).removesuffix(".0")
    ends = num_decode.get(column)
    if not (text.isdecimal() and len(text) >= end and (not ends or int(text[start:end]) in ends)):
        raise UserError(f"That value is no code of {combination!r}, which holds {column!r}.")
    code = int(text[start:end])
    if not ends:
        return code
    if code == FIRST_BIN:
        return int(ends[code])
    high = ends[code]
    if high == math.inf:
        high = float(read_num_dict({column: num_dict[column]})[column][-1])
    return random.randint(min(int(ends[code - 1]) + 1, int(high)), int(high))


def laplaceMechanism(x: float, m: float, e: float, *, seed: int | None = None) -> float:
    """`x` plus discrete Laplace noise of scale m/e. It is e-DP if a person moves `x` by at most m.

    An int gives an int. A float is first rounded down to a multiple of m/256.
    """
    check_budget(e)
    _check_sensitivity(m, sys.float_info.min, "a number above 0")
    if not (isinstance(x, numbers.Integral) or (isinstance(x, numbers.Real) and math.isfinite(x))):
        raise UserError(f"laplaceMechanism takes one finite number, not this {type(x).__name__}.")
    curator = Curator(Grant("query", 0.0, epsilon=float(e)), Key.draw(seed))

    def noised(exact: int, sensitivity: int) -> int:
        held = Exact.histogram(np.array([min(max(exact, -(2**62)), 2**62)]), sensitivity)
        return int(curator.laplace("value", held, float(e)).values[0])

    if isinstance(x, numbers.Integral):
        return noised(int(x), math.ceil(m))
    step = Fraction(float(m)) / _STEPS_A_SENSITIVITY
    return float(noised(Fraction(float(x)) // step, _STEPS_A_SENSITIVITY) * step)
