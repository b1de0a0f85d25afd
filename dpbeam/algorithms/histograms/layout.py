"""A config fitted to a table's header: who a person is, and how each column becomes codes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.histograms.config import Combination, Config
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import NUMBERS, ColumnSpec
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.columns.binning import Binning, Lattice
from dpbeam.descriptors.columns.identifier import IdColumn
from dpbeam.descriptors.columns.number import NumberColumn
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Field, Header, assumed_mark
from dpbeam.descriptors.parsing.numbers import MAX_DECIMALS, NumberSpelling, decimals_needed
from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError

SUFFIXES = ("_c", "_n", "_i", "_x")
MAX_CELLS = 2**62


def suffix_problems(
    names: Sequence[str],
    combinations: Mapping[str, Sequence[str]],
    binned: Sequence[str],
    person_id: str | None = None,
) -> Iterator[str]:
    """What breaks the rules of a table whose column names tell their roles."""
    ids = [name for name in names if name.endswith("_i")]
    if not (ids or person_id):
        yield "No column ends in _i. Exactly one must: the one that tells whose each row is."
    if len(ids) > 1 and not person_id:
        yield f"Columns {ids[0]!r} and {ids[1]!r} both end in _i. Exactly one may: rename the rest."
    for name in names:
        if not name.endswith(SUFFIXES) and name != person_id:
            yield (
                f"Column {name!r} has no suffix. End its name in _c (category), _n (number), _i "
                "(individual) or _x (in no combination), or leave it out."
            )
        elif name in binned and not name.endswith(("_n", "_x")):
            yield f"Column {name!r} is in num_dict, but is not a number. End its name in _n."
    for combination, columns in combinations.items():
        for name in columns:
            if name.endswith(("_i", "_x")):
                yield (
                    f"Combination {combination!r} has {name!r}, but only _c and _n columns may be "
                    "combined. Take it out, or rename it."
                )
            elif name.endswith("_n") and name not in binned:
                yield (
                    f"Column {name!r} is a number without bins. Add it to num_dict, as "
                    "[top_value, increment, max_range]."
                )


def check_size(combination: str, sizes: Mapping[str, int], most: int = MAX_CELLS) -> None:
    if (cells := math.prod(sizes.values())) > most:
        raise UserError(
            f"{combination} is too large to code: it has about 10^{math.log10(cells):.0f} cells, "
            f"and the limit is {most:.1e}. Split it, starting with its largest column, "
            f"{max(sizes, key=sizes.__getitem__)!r}."
        )


def _spelling(profile: ColumnProfile, ends: np.ndarray, separator: str | None) -> NumberSpelling:
    """Whole numbers, unless the bins, the schema or the stored type say otherwise."""
    spec, needed = profile.spec, int(decimals_needed(ends).max())
    decimals = None if spec.type == "float" or needed > MAX_DECIMALS else needed
    spelling = NumberSpelling(decimals=decimals, decimal_mark=assumed_mark(separator))
    declared = {field.name: getattr(spec, field.name) for field in fields(spelling)}
    return replace(spelling, **{name: v for name, v in declared.items() if v is not None})


def _number_column(
    field: Field, spec: ColumnSpec, edges: Sequence[Fraction], separator: str | None
) -> NumberColumn:
    """A column of num_dict. Bins are closed on the right, and the first is its upper end alone."""
    profile = ColumnProfile.about(field, spec, is_number=True)
    if profile.spec.type not in (None, *NUMBERS):
        raise UserError(
            f"Column {field.name!r} is in num_dict, but its type is {profile.spec.type}. Take it "
            "out of num_dict, or declare it as a number."
        )
    ends = np.unique(np.array(edges, float))
    spelling = _spelling(profile, ends, separator)
    lattice = Lattice(None if spelling.decimals is None else Fraction(1, 10**spelling.decimals))
    highs = lattice.at_most(ends)
    lows = np.append(highs[0], lattice.above(ends[:-1]))
    if (lows > highs).any():
        raise UserError(
            f"In num_dict, column {field.name!r} has a bin too narrow to hold a value with "
            f"{spelling.decimals} decimals. Make the bins wider."
        )
    binning = Binning(
        step=lattice.step,
        edges=(float(lows[0]), *np.nextafter(ends[:-1], np.inf).tolist()),
        pieces=tuple(zip(lows.tolist(), highs.tolist(), [1.0] * len(ends), strict=True)),
        minimum=float(lows[0]),
        maximum=float(ends[-1]),
    )
    return NumberColumn(
        name=field.name,
        stored=field.stored,
        nullable=profile.spec.nullable,
        missing=spec.missing,
        markers=tuple(dict.fromkeys(spec.missing + spec.markers)),
        spelling=spelling,
        binning=binning,
    )


def _id_column(field: Field) -> IdColumn:
    """A column of new ids, in the stored type if that can number any crowd."""
    stored: Any = field.stored and storage.value_type(field.stored)
    if not (storage.is_text(stored) or (pa.types.is_integer(stored) and stored.bit_width >= 32)):
        stored = pa.int64()
    return IdColumn(name=field.name, stored=stored, nullable=False)


def _category_spec(name: str, spec: ColumnSpec, config: Config, suffixed: bool) -> ColumnSpec:
    if name in config.domain:
        kind = "boolean" if spec.type == "boolean" else "category"
        kept = {"nullable": spec.nullable, "missing": spec.missing, "unknown": spec.unknown}
        return ColumnSpec(type=kind, values=config.domain[name], **kept)  # type: ignore[arg-type]
    if suffixed and name.endswith("_c") and spec.type in (None, "category"):
        # The cells are codes, so a rare one must not come out as a word.
        return replace(spec, type="category", unknown=spec.unknown or "redistribute")
    return spec


def _find_person(config: Config, names: list[str], suffixed: bool) -> str | None:
    person = config.person_id
    if suffixed:
        columns = {c.name: c.columns for c in config.combinations}
        if problem := next(suffix_problems(names, columns, list(config.edges), person), None):
            raise UserError(problem)
        person = person or next(name for name in names if name.endswith("_i"))
    if person is None and (config.sample_sizes or config.combinations[0].per_person):
        raise UserError(
            f"{'sample_size' if config.sample_sizes else 'per_person'} needs to know who a person "
            "is. Name that column as person_id, or remove the key if each row is a person."
        )
    return person


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The role of each column in the histograms. All of it is public."""

    header: Header
    """The columns of the output."""
    person: str | None
    combinations: tuple[Combination, ...]
    fixed: Mapping[str, Column]
    """The columns that the config settles."""
    schema: Schema
    """For learning the other columns. Those of `fixed` stand in it as ids, which cost nothing."""
    left_out: tuple[str, ...]

    @classmethod
    def of(
        cls, config: Config, table: Header, schema: Schema, exclude: list[str] | None = None
    ) -> "Layout":
        table.check_names(list(config.edges), "num_dict")
        table.check_names(list(config.domain), "domain")
        if config.person_id is not None:
            config = replace(config, person_id=table.resolve(config.person_id, "person_id"))
        # Columns that will be left out need not be of a type that can be modelled.
        untyped = replace(table, fields=tuple(Field(name) for name in table.names))
        names = schema.select(untyped, None, exclude).names
        combined = [name for combination in config.combinations for name in combination.columns]
        suffixed = any(
            all(name.endswith(SUFFIXES) for name in some)
            and any(name.endswith(("_c", "_n", "_i")) for name in some)
            for some in (names, combined)
        )
        for combination in config.combinations:
            table.check_names(combination.columns, f"Combination {combination.name!r}")
        person = _find_person(config, names, suffixed)
        for name in combined:
            if name == person or name not in names or schema.spec(name).type == "id":
                raise UserError(
                    f"Column {name!r} is {'an id' if name in names else 'excluded'}, so it cannot "
                    "be in a combination. Take it out of combo_dict."
                )
        ids = [name for name in names if schema.spec(name).type == "id" or name == person]
        alone = [name for name in names if suffixed and name.endswith("_x") and name not in ids]
        if taken := {combination.name for combination in config.combinations} & set(alone):
            raise UserError(f"Combination {min(taken)!r} has the name of a column. Rename it.")
        header = table.select([*combined, *alone, *ids, *filter(None, [person])])
        fixed: dict[str, Column] = {}
        specs = {}
        for field in header.fields:
            name, spec = field.name, schema.spec(field.name)
            if name == person or name in ids:
                fixed[name] = _id_column(field)
            elif name in config.edges:
                fixed[name] = _number_column(field, spec, config.edges[name], header.separator)
                specs[name] = ColumnSpec(type="id")
            else:
                specs[name] = _category_spec(name, spec, config, suffixed)
        layout = cls(
            header=header,
            person=person,
            combinations=(*config.combinations, *(Combination(name, (name,)) for name in alone)),
            fixed=fixed,
            schema=Schema(specs, schema.origin),
            left_out=tuple(name for name in names if name not in header.names),
        )
        layout._check_declared_sizes()
        return layout

    def _check_declared_sizes(self) -> None:
        def size(name: str) -> int:
            if name in self.fixed:
                return self.fixed[name].attributes[0].size
            return len(self.schema.spec(name).values or ()) + 1

        for combination in self.combinations:
            sizes = {name: size(name) for name in combination.columns}
            check_size(f"Combination {combination.name!r}", sizes)

    @property
    def measured(self) -> Header:
        """The columns that are in a histogram."""
        return self.schema.only(self.header).select(self.header, list(self.schema.columns))

    def complete(self, learnt: DatasetDescriptor) -> DatasetDescriptor:
        """The descriptor of the output, from the one that was learnt with `schema`."""
        columns = {column.name: column for column in learnt.columns} | dict(self.fixed)
        return replace(learnt, columns=tuple(columns[name] for name in self.header.names))
