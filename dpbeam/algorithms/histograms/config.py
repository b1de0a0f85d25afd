"""The config of the combined histograms, checked as far as it can be without the table."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from dpbeam.descriptors.documents import check_version, in_file, load_yaml, normalized, read_local
from dpbeam.errors import UserError, did_you_mean
from dpbeam.privacy.unit import MAX_CAP

VERSION = 1
MAX_BINS, MAX_VALUES = 10_000, 100_000
_LARGEST = 10**15
_KEYS = (
    *("version", "combo_dict", "num_dict", "domain", "person_id", "sample_size"),
    *("population_queries", "per_person", "links", "weights"),
)


@dataclass(frozen=True)
class Link:
    """Hands a combination's draws to the rows in the order of `by`'s mean, given `follows`."""

    follows: tuple[str, ...]
    by: str


@dataclass(frozen=True)
class Combination:
    name: str
    columns: tuple[str, ...]
    per_person: bool = False
    weight: float = 1.0
    link: Link | None = None


def _number(value: Any, what: str) -> Fraction:
    if value is None or str(value).lower() in ("", "null", "~", "nan"):
        raise UserError(f"{what} has a missing value. Give a number.")
    try:
        if abs(float(value)) < _LARGEST and not isinstance(value, bool):
            return Fraction(repr(float(value)))
    except (TypeError, ValueError, OverflowError):
        pass
    raise UserError(f"{what} has {value!r}. Give a number, of at most 15 digits.")


def _positive(value: Any, what: str) -> float:
    if not 1e-6 <= (number := _number(value, what)) <= 1e6:
        raise UserError(f"{what} is {value}. Give a number above 0, from 1e-6 to 1e6.")
    return float(number)


def _is_list(entry: Any) -> bool:
    return isinstance(entry, Iterable) and not isinstance(entry, str | bytes | Mapping)


def _section(entry: Any, what: str, example: str) -> dict[str, Any]:
    if entry is None or (isinstance(entry, str) and not entry):
        return {}
    if not isinstance(entry, Mapping):
        raise UserError(f"{what} must map names to entries, such as {example}.")
    return {str(name): value for name, value in entry.items()}


def _names(entry: Any, what: str) -> tuple[str, ...]:
    items = list(entry) if _is_list(entry) else [entry]
    if not items or not all(isinstance(item, str | int) and item != "" for item in items):
        raise UserError(f"{what} must be a list of one or more names, such as [a, b].")
    names = tuple(map(str, items))
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{what} has {twice[0]!r} twice. Name it once.")
    return names


def read_combo_dict(entry: Any) -> dict[str, tuple[str, ...]]:
    section = _section(entry, "combo_dict", "{cp: [company, payment]}")
    if not section:
        raise UserError(
            "combo_dict is missing or empty. Give one such as {cp: [company, payment]}."
        )
    return {name: _names(value, f"Combination {name!r}") for name, value in section.items()}


def _edges(name: str, entry: Any) -> tuple[Fraction, ...]:
    what = f"In num_dict, column {name!r}"
    too_many = UserError(f"{what} has over {MAX_BINS:,} bins. Make them wider.")
    if isinstance(entry, Mapping) and list(entry) == ["edges"] and _is_list(entry["edges"]):
        edges = tuple(_number(edge, what) for edge in entry["edges"])
        if len(edges) < 2 or any(a >= b for a, b in pairwise(edges)):
            raise UserError(f"{what} needs two or more edges, each above the one before.")
        if len(edges) > MAX_BINS:
            raise too_many
        return edges
    if not _is_list(entry) or len(entry := list(entry)) != 3:
        raise UserError(f"{what} needs three numbers: [top_value, increment, max_range].")
    top, step, largest = (_number(value, what) for value in entry)
    if min(top, step, largest) <= 0:
        raise UserError(f"{what} has a negative value or 0. All three must be above 0.")
    if step > top:
        raise UserError(f"{what} has an increment above its top_value. The top_value comes first.")
    if largest < top:
        raise UserError(f"{what} has a max_range below its top_value. Raise the max_range.")
    if top / step > MAX_BINS:
        raise too_many
    return (*(step * k for k in range(math.ceil(top / step))), top, largest)


def read_num_dict(entry: Any) -> dict[str, tuple[Fraction, ...]]:
    """Each column's bins, by their upper ends. The last two ends may be equal."""
    section = _section(entry, "num_dict", "{fare: [50, 5, 100]}")
    return {name: _edges(name, value) for name, value in section.items()}


def _values(name: str, entry: Any) -> tuple[str, ...]:
    what = f"In domain, column {name!r}"
    if isinstance(entry, Mapping) and set(entry) == {"min", "max"}:
        low, high = (_number(entry[end], what) for end in ("min", "max"))
        entry = range(math.ceil(low), math.floor(high) + 1)
    if not _is_list(entry):
        raise UserError(f"{what} needs a list of values, or a range such as {{min: 0, max: 20}}.")
    values = entry if isinstance(entry, range) else list(entry)
    if not 1 <= len(values) <= MAX_VALUES:
        raise UserError(f"{what} has {len(values):,} values. Give from 1 to {MAX_VALUES:,}.")
    if any(v is None or v == "" or _is_list(v) or isinstance(v, Mapping) for v in values):
        raise UserError(f"{what} has a missing or nested value. List plain values.")
    texts = (str(v).lower() if isinstance(v, bool | np.bool_) else str(v) for v in values)
    return tuple(dict.fromkeys(texts))


def read_domain(entry: Any) -> dict[str, tuple[str, ...]]:
    section = _section(entry, "domain", "{sex: [F, M], shift: {min: 0, max: 20}}")
    return {name: _values(name, value) for name, value in section.items()}


def read_sample_size(value: Any) -> int:
    size = _number(value, "sample_size")
    if size.denominator != 1 or not 1 <= size <= MAX_CAP:
        raise UserError(f"sample_size is {value}. Give a whole number from 1 to {MAX_CAP:,}.")
    return int(size)


def _sample_sizes(entry: Any) -> tuple[tuple[float, int], ...]:
    if entry is None:
        return ()
    by_epsilon = entry if isinstance(entry, Mapping) else {0: entry}
    starts = (float(_number(start, "sample_size")) for start in by_epsilon)
    return tuple(sorted(zip(starts, map(read_sample_size, by_epsilon.values()), strict=True)))


def _link(name: str, entry: Any) -> Link:
    what = f"The link of {name!r}"
    if not (isinstance(entry, Mapping) and set(entry) == {"follows", "by"}):
        raise UserError(
            f"{what} needs two keys, as in {{follows: [pickup, dropoff], by: seconds}}."
        )
    by, *more = _names(entry["by"], f"{what}, under `by`,")
    if more:
        raise UserError(f"{what} ranks by several columns. Choose one.")
    return Link(_names(entry["follows"], f"{what}, under `follows`,"), by)


def _check_order(combinations: Iterable[Combination]) -> None:
    drawn: set[str] = set()
    for combination in combinations:
        name, link = combination.name, combination.link
        new = [column for column in combination.columns if column not in drawn]
        if not new:
            raise UserError(
                f"Every column of combination {name!r} is in one that is drawn before it, so it "
                "would draw nothing. Remove it, or put it first."
            )
        if link and link.by not in new:
            raise UserError(
                f"The link of {name!r} ranks by {link.by!r}, which that combination does not draw. "
                f"Choose one of {', '.join(map(repr, new))}."
            )
        if late := [column for column in (link.follows if link else ()) if column not in drawn]:
            raise UserError(
                f"The link of {name!r} follows {late[0]!r}, which is not drawn before it. Put that "
                f"column in an earlier{' per_person' * combination.per_person} combination."
            )
        drawn.update(new)


def _combinations(document: Mapping[str, Any]) -> tuple[Combination, ...]:
    """In the order of drawing: those of a person first."""
    columns = read_combo_dict(document.get("combo_dict"))
    personal = _names(document["per_person"], "per_person") if document.get("per_person") else ()
    weights = _section(document.get("weights"), "weights", "{route: 2}")
    links = _section(document.get("links"), "links", "{fare: {follows: [pickup], by: seconds}}")
    for key, names in {"per_person": personal, "weights": weights, "links": links}.items():
        if unknown := [name for name in names if name not in columns]:
            hint = did_you_mean(unknown[0], columns) or " Give the name of a combination."
            raise UserError(f"{key} names {unknown[0]!r}, which is not in combo_dict.{hint}")
    combinations = tuple(
        Combination(
            name,
            columns[name],
            name in personal,
            _positive(weights.get(name, 1), f"The weight of {name!r}"),
            _link(name, links[name]) if name in links else None,
        )
        for name in sorted(columns, key=lambda name: name not in personal)
    )
    _check_order(combinations)
    return combinations


@dataclass(frozen=True, kw_only=True)
class Config:
    combinations: tuple[Combination, ...]
    edges: Mapping[str, tuple[Fraction, ...]]
    domain: Mapping[str, tuple[str, ...]]
    person_id: str | None
    sample_sizes: tuple[tuple[float, int], ...]
    """Each size, after the ε from which it holds."""
    population_queries: float

    @classmethod
    def from_dict(cls, document: Any) -> "Config":
        if not isinstance(document, Mapping):
            raise UserError("A config needs a section such as `combo_dict: {cp: [company, pay]}`.")
        check_version("config", document.get("version", VERSION), VERSION)
        if unknown := [str(key) for key in document if key not in _KEYS]:
            hint = did_you_mean(unknown[0], _KEYS) or f" It takes {', '.join(_KEYS)}."
            raise UserError(f"The config has an unknown key {unknown[0]!r}.{hint}")
        person = document.get("person_id")
        if person is not None and not (isinstance(person, str | int) and person != ""):
            raise UserError("person_id must be the name of one column.")
        config = cls(
            combinations=_combinations(document),
            edges=read_num_dict(document.get("num_dict")),
            domain=read_domain(document.get("domain")),
            person_id=None if person is None else str(person),
            sample_sizes=_sample_sizes(document.get("sample_size")),
            population_queries=_positive(
                document.get("population_queries", 1), "population_queries"
            ),
        )
        if both := [name for name in config.edges if name in config.domain]:
            raise UserError(f"Column {both[0]!r} is in both num_dict and domain. Keep one.")
        return config

    def sample_size(self, epsilon: float) -> int | None:
        sizes = [size for start, size in self.sample_sizes if start <= epsilon]
        if self.sample_sizes and not sizes:
            raise UserError(f"sample_size has no entry for ε = {epsilon:g}. Start its table at 0.")
        return sizes[-1] if sizes else None

    def overridden(self, person_id: str | None, max_rows_per_person: int | None) -> "Config":
        config = self if person_id is None else replace(self, person_id=person_id)
        if max_rows_per_person is None:
            return config
        return replace(config, sample_sizes=_sample_sizes(max_rows_per_person))


ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]


def parse_config(content: bytes, name: str) -> Config:
    """YAML, or JSON."""
    with in_file(name, "config"):
        return Config.from_dict(load_yaml(content))


def load_config(source: ConfigLike) -> Config:
    """From a local file's path, or from the same content as a dict."""
    if isinstance(source, Config):
        return source
    if not isinstance(source, str | os.PathLike):
        return Config.from_dict(normalized(source))
    return parse_config(read_local(source, "config"), os.fspath(source))


LINK_WEIGHT = 0.25
"""Of its combination's weight, and on top of it."""


def total_weight(combinations: Sequence[Combination]) -> float:
    """The first per_person combination has a link too, to the number of rows a person."""
    linked = [c for c in combinations if c.link or (c.per_person and c is combinations[0])]
    return sum(c.weight for c in combinations) + LINK_WEIGHT * sum(c.weight for c in linked)
