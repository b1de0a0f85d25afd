"""The rules for a table that PrivacyHistos' functions take, and for the domains of its columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from dpbeam.algorithms.histograms.config import read_combo_dict, read_domain, read_num_dict
from dpbeam.algorithms.histograms.digits.codes import Digits, lay_out
from dpbeam.algorithms.histograms.layout import suffix_problems
from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError

_EXACT = 2**53


def names_of(frame: Any) -> list[str]:
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    return Header.of([str(name) for name in frame.columns]).names


def _value_problem(name: str, cells: pd.Series) -> str | None:
    if cells.isna().any():
        return f"Column {name!r} has missing values. Give them a code of their own, such as 0."
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(cells.cat.categories.dtype)
    if len(cells) and not (
        cells.dtype.kind in "iub"
        or (cells.dtype.kind == "f" and cells.abs().max() < _EXACT and (cells % 1 == 0).all())
    ):
        return f"Column {name!r} has values that are not integers. Code or round them."
    if (cells < 0).any():
        return f"Column {name!r} has negative values. Recode them as 0 or more."
    return None


def read_codes(domain: Any) -> dict[str, np.ndarray]:
    """Each column's declared values, in order."""
    codes = {}
    for name, values in read_domain(domain).items():
        if not all(value.isdecimal() and int(value) < _EXACT for value in values):
            raise UserError(f"In domain, column {name!r} must list integers of 0 or more.")
        codes[name] = np.unique([int(value) for value in values])
    return codes


@dataclass(frozen=True)
class DigitTable:
    frame: pd.DataFrame
    combinations: Mapping[str, tuple[str, ...]]
    edges: Mapping[str, tuple[Fraction, ...]]
    domain: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, frame: Any, combo_dict: Any, num_dict: Any, domain: Any = None) -> "DigitTable":
        header = Header.of(names_of(frame))
        table = cls(frame, read_combo_dict(combo_dict), read_num_dict(num_dict), read_codes(domain))
        for name, columns in table.combinations.items():
            header.check_names(columns, f"Combination {name!r}")
        header.check_names(list(table.edges), "num_dict")
        header.check_names(list(table.domain), "domain")
        if problems := list(dict.fromkeys(table._problems(header.names))):
            raise UserError("\n".join(problems))
        return table

    def _problems(self, names: list[str]) -> Iterator[str]:
        yield from suffix_problems(names, self.combinations, list(self.edges))
        for place, name in enumerate(names):
            cells = self.frame.iloc[:, place]
            if problem := _value_problem(name, cells):
                yield problem
            elif name in self.domain and not cells.isin(self.domain[name]).all():
                yield f"Column {name!r} has values outside its domain. Add them, or drop them."
        for name in self.combinations:
            if name.endswith("_i") or (name in names and name.endswith("_x")):
                yield f"Combination {name!r} is named like an _i or _x column. Rename it."
        for name, edges in self.edges.items():
            if any(edge.denominator != 1 or edge < 0 for edge in edges):
                yield f"In num_dict, column {name!r} must have whole numbers, none negative."

    def layouts(self) -> dict[str, list[Digits]]:
        def largest(name: str) -> int:
            values = self.domain.get(name, self.frame[name].to_numpy())
            return int(values.max()) if len(values) else 0

        bins = {name: len(edges) for name, edges in self.edges.items()}
        layouts = {}
        for name, columns in self.combinations.items():
            layout = lay_out(name, columns, bins, {c: largest(c) for c in columns if c not in bins})
            layouts[name] = [
                d._replace(declared=d.column in bins or d.column in self.domain) for d in layout
            ]
        return layouts
