"""A column whose cells come from a list."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.descriptors import storage
from dpbeam.descriptors.caching import cached_apart
from dpbeam.descriptors.columns.base import (
    MAX_VALUES,
    MISSING_MARKERS,
    AsText,
    Attribute,
    Column,
)
from dpbeam.descriptors.id_forms import IdForm
from dpbeam.descriptors.parsing.cells import NUMERALS, Cells
from dpbeam.descriptors.parsing.numbers import EXACT_DIGITS
from dpbeam.errors import did_you_mean

if TYPE_CHECKING:
    from dpbeam.descriptors.evidence import Evidence
    from dpbeam.descriptors.profile import ColumnProfile

UNKNOWN, PLACEHOLDER = "Unknown (rare)", "[text]"
_CODE_LENGTH, _NEARLY_ALL = 1, 0.95
_BOOLEANS = ({"true", "false"}, {"yes", "no"}, {"y", "n"}, {"t", "f"})
_NUMERAL = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,15})?")


def _label_beside(values: Iterable[str]) -> str:
    """What undiscovered values are called: never the same as a real one."""
    label, taken = UNKNOWN, {value.casefold() for value in values}
    while label.casefold() in taken:
        label += "*"
    return label


def _commonest_spellings(by_count: Sequence[str]) -> list[str]:
    """Of texts that differ only in case, the first stands for the rest."""
    return list({value.lower(): value for value in reversed(by_count)}.values())


def place_in(texts: pa.Array, values: pa.Array | list[str] | tuple[str, ...]) -> np.ndarray:
    """Each text's index in `values`, or -1."""
    return pc.index_in(texts, pa.array(values, pa.string())).fill_null(-1).to_numpy().copy()


@dataclass(frozen=True, kw_only=True)
class CategoryColumn(Column):
    """Codes: each of `values`, then blank (unless ruled out), then anything else."""

    kind = "category"
    types = MappingProxyType(
        {
            "category": frozenset({"values", "ordered", "parents", "pattern", "start"}),
            "boolean": frozenset({"values"}),
            "text": frozenset[str](),
        }
    )

    values: tuple[str, ...] = ()
    declared: bool = False
    """Whether the schema gave the values. If so, `1.0` also matches a declared `1`."""
    ignore_case: bool = False
    unknown: str | None = None
    """What other cells come out as. None spreads their rows over `values`; "" is a blank."""
    ids: IdForm | None = None
    """If set, other cells come out as new ids of this form."""
    ordered: int = 0
    """So many of `values`, from the first, are in order."""
    parents: tuple[tuple[str, str], ...] = ()
    """Values, each with the one that it comes out as if it is rare."""
    is_free_text: bool = False

    @classmethod
    def needs_values(cls, profile: "ColumnProfile") -> bool:
        return profile.spec.type != "text" and profile.spec.values is None

    @classmethod
    def infer(cls, evidence: "Evidence", **common: Any) -> "CategoryColumn":
        spec = evidence.spec
        if spec.type == "text":
            return cls(**common, unknown=PLACEHOLDER, is_free_text=True)
        listed = spec.values or sorted(evidence.values, key=lambda text: -evidence.values[text])
        folded = {value.lower() for value in listed if value not in spec.missing}
        answers = {value for value in folded if value not in MISSING_MARKERS}
        boolean = spec.type == "boolean" or any(answers and answers <= pair for pair in _BOOLEANS)
        if boolean and not spec.values:
            listed = _commonest_spellings(listed)
        family = [name for pair in spec.parents for name in pair]
        values = tuple(dict.fromkeys([*(spec.values or sorted(listed)), *family, *spec.missing]))
        column = cls(
            **common,
            values=values,
            declared=bool(spec.values),
            ignore_case=boolean,
            ordered=len(spec.values or ()) if spec.ordered else 0,
            parents=spec.parents,
        )
        if ids := evidence.declared_id_form():
            return replace(column, ids=ids)
        if spec.unknown is not None:
            return replace(column, unknown=evidence.profile.unknown_label)
        if 2 * evidence.rows("code") > evidence.filled:
            return replace(column, ids=evidence.id_form())
        # Among codes, or yes and no, a label would pass for a new answer and spoil the type.
        is_coded = listed and (boolean or all(len(value) <= _CODE_LENGTH for value in listed))
        is_coded = is_coded or (listed and evidence.rows(*NUMERALS) > _NEARLY_ALL * evidence.filled)
        if spec.values or not evidence.is_spelt or is_coded or storage.is_ordered(column.stored):
            return column
        return replace(column, unknown=_label_beside(values))

    def _entry(self) -> dict[str, Any]:
        ids = (self.ids.entry() or {"start": 1}) if self.ids else {}
        if not self.values:
            return {"type": "text" if self.is_free_text else "category", **ids}
        entry: dict[str, Any] = {"type": "boolean" if self.ignore_case and not ids else "category"}
        entry |= {"values": list(self.values), **ids}
        if self.unknown is not None:
            entry["unknown"] = self.unknown or "blank"
        if self.ordered:
            entry["ordered"] = True
        for child, parent in self.parents:
            entry.setdefault("parents", {}).setdefault(parent, []).append(child)
        return entry

    @property
    def is_list(self) -> bool:
        return True

    def with_values(self, found: Mapping[str, float]) -> "CategoryColumn":
        texts = list(found)
        if self.ignore_case:
            texts = _commonest_spellings(texts)
        values = (*self.values, *sorted(texts[: MAX_VALUES - len(self.values)]))
        unknown = _label_beside(values) if self.unknown == UNKNOWN else self.unknown
        return replace(self, values=values, unknown=unknown)

    def in_order(self, levels: Sequence[str]) -> "CategoryColumn":
        if self.declared:
            return self
        ranks = {text: rank for rank, text in enumerate(levels)}
        values = tuple(sorted(self.values, key=lambda text: ranks.get(text, len(ranks))))
        return replace(self, values=values, ordered=len(values))

    @property
    def makes_ids(self) -> bool:
        return self.ids is not None

    def positions(self) -> list[np.ndarray]:
        """Numerals lie by their value. That order may mean nothing: it only suggests which codes
        are alike, and noisy counts decide."""
        positions = np.full(self.other + 1, np.nan)
        positions[: self.ordered] = np.arange(self.ordered)
        for code, value in enumerate(() if self.ordered else self.values):
            if _NUMERAL.fullmatch(value) and value not in self.missing:
                positions[code] = float(value)
        return [positions]

    @cached_apart
    def _amounts(self) -> np.ndarray:
        """The number that each spells or, if the values are ordered, its rank."""
        texts = [None if value in self.missing else value for value in self.values]
        amounts = Cells(pa.array([*texts, None, None], pa.string())).quantity(".")
        if self.ordered and np.isnan(amounts).all():
            ranks = [rank for rank in range(self.ordered) if texts[rank] is not None]
            amounts = amounts.copy()
            amounts[ranks] = ranks
        return amounts

    @property
    def has_amounts(self) -> bool:
        return not np.isnan(self._amounts).all()

    def amounts_of(self, codes: np.ndarray) -> np.ndarray:
        return self._amounts[codes]

    def _codes_of(self, texts: Sequence[str | None]) -> np.ndarray:
        return replace(self, declared=True).encode(pa.array(texts, pa.string()))[0]

    def _meanings(self, texts: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        return np.setdiff1d(self._codes_of(texts), self.other), np.zeros(0)

    def given(self, texts: Sequence[str | None]) -> tuple[np.ndarray, Column]:
        chances = np.zeros(self.other + 1)
        for text, code in zip(texts, self._codes_of(texts), strict=True):
            if code == self.other and (not text or text != self.unknown):
                raise self.lacks(text, did_you_mean(text or "", self.values))
            chances[code] = 1
        chances[self.other] += self.unknown == "" and None in texts
        return chances, self

    @property
    def other(self) -> int:
        return len(self.values) + (self.nullable is not False)

    @property
    def blank(self) -> int:
        return len(self.values)

    def labels(self) -> list[str | None]:
        return [*self.values, *[None] * (self.nullable is not False), self.unknown or None]

    @property
    def _can_be_null(self) -> bool:
        return super()._can_be_null or self.unknown == "" or not (self.values or self.ids)

    @property
    def _most_values(self) -> float:
        return super()._most_values if self.ids else len(self.values) + 1

    @cached_apart
    def attributes(self) -> list[Attribute]:
        other = self.other
        missing = {i for i, value in enumerate(self.values) if value in self.missing}
        doubtful = missing | (set() if self.ids and not self.values else {other})
        if self.nullable is None:
            doubtful.add(len(self.values))
        parents = {self.values.index(a): self.values.index(b) for a, b in self.parents}
        doubtful |= set(parents.values())
        spread = self.unknown is None and not self.ids
        note = "are not among its values, and were spread over them"
        return [
            Attribute(
                name=self.name,
                size=other + 1,
                doubtful=frozenset(doubtful),
                replaced={other: None} if spread else {},
                notes={other: note} if spread else {},
                lost=frozenset({other}),
                absent=frozenset([*missing, *range(self.blank, other)]),
                ordered=self.ordered,
                parents=parents,
                alone=self.is_free_text,
            )
        ]

    def decode(
        self, codes: list[np.ndarray], rows: range, rng: np.random.Generator, as_text: AsText
    ) -> pa.Array:
        cells = super().decode(codes, rows, rng, as_text)
        if not (self.ordered and pa.types.is_dictionary(cells.type)) or self.ids:
            return cells
        order = storage.from_text(pa.array(self.labels(), pa.string()), cells.type.value_type)
        order = order.drop_null().unique().cast(cells.type.value_type)
        places = pc.index_in(cells.dictionary_decode(), order).cast(cells.type.index_type)
        return pa.DictionaryArray.from_arrays(places, order, ordered=cells.type.ordered)

    def encode(self, cells: pa.Array) -> list[np.ndarray]:
        texts, places = self._distinct(cells)
        codes = place_in(texts, self.values)
        if self.ignore_case:
            loose = place_in(pc.utf8_lower(texts), [value.lower() for value in self.values])
            codes = np.where(codes < 0, loose, codes)
        is_number = self.declared or storage.kind_of(self.stored) == "float"
        if is_number and (unmatched := np.flatnonzero(codes < 0)).size:
            codes[unmatched] = self._match_as_numbers(texts.take(unmatched))
        codes[codes < 0] = self.other
        codes[texts.is_null().to_numpy(zero_copy_only=False)] = len(self.values)
        return [codes.take(places)]

    def _match_as_numbers(self, texts: pa.Array) -> np.ndarray:
        def exact(cells: pa.Array) -> pa.Array:
            numbers = Cells(cells).quantity(".")
            return pa.array(numbers, mask=~(np.abs(numbers) < 10.0**EXACT_DIGITS))

        known = exact(pa.array(self.values, pa.string()))
        return pc.index_in(exact(texts), known, skip_nulls=True).fill_null(-1).to_numpy()

    @property
    def _natural_type(self) -> pa.DataType:
        values = {value.lower() for value in self.values if value not in self.missing}
        if values and not self.ids and values <= {"true", "false"}:
            return pa.bool_()
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values)
        if self.ids:
            return self.ids.natural_type if whole else pa.string()
        return pa.int64() if values and whole and not self.unknown else pa.string()

    def _decode(
        self, codes: list[np.ndarray], rows: range, rng: np.random.Generator, type: pa.DataType
    ) -> pa.Array:
        cells = storage.from_text(pa.array(self.labels(), pa.string()), type).take(codes[0])
        if not self.ids:
            return cells
        other = codes[0] == self.other
        ids = self.ids.cells(rows.start + rows.step * np.flatnonzero(other), self.name, cells.type)
        return pc.replace_with_mask(cells, other, ids.cast(cells.type))
