"""What every column of a descriptor has: integer codes for its cells, and cells for its codes."""

import abc
import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
import pyarrow as pa
import pydantic

from dpbeam.descriptors import storage
from dpbeam.descriptors.caching import cached_apart
from dpbeam.errors import UserError

if TYPE_CHECKING:
    from dpbeam.descriptors.columns.binned import BinnedColumn
    from dpbeam.descriptors.columns.binning import Binning
    from dpbeam.descriptors.evidence import Evidence
    from dpbeam.descriptors.parsing.cells import Shape
    from dpbeam.descriptors.profile import ColumnProfile

T = TypeVar("T")
AsText = bool | Literal["unless plain", "if objects"]
"""Whether untyped columns come out as they were spelled. JSON keeps all but its plain values so,
and pandas those whose cells are to be made into Python objects again."""

MAX_VALUE_BYTES = 1_024
"""A longer text is never a category."""
MAX_VALUES, MAX_LISTED = 10_000, 128
"""The most values that a category keeps, and that a list of numbers keeps apart."""
MISSING_MARKERS = frozenset(
    {"na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "(null)", "none", "nil"}
    | {"missing", "?", "-", "--", ".", "..", "\\n"}
)
"""The usual ways to write that a number or date is missing, in lower case."""


def vote(ballots: Iterable[tuple[T, int]], default: T) -> T:
    totals: Counter[T] = Counter()
    for choice, count in ballots:
        totals[choice] += count
    return totals.most_common(1)[0][0] if totals else default


def is_in(values: np.ndarray, few: np.ndarray) -> np.ndarray:
    """As `np.isin`, which is slow to see that one comparison would do."""
    return values == few[0] if len(few) == 1 else np.isin(values, few)


@dataclass(frozen=True, kw_only=True)
class Attribute:
    """One integer column of the encoded table."""

    name: str
    size: int
    doubtful: frozenset[int] = frozenset()
    """Codes kept in case some row needs them. They come out only if a noisy count shows rows."""
    replaced: dict[int, int | None] = field(default_factory=dict)
    """Codes that never come out, and the code that takes their rows. None spreads them."""
    notes: dict[int, str] = field(default_factory=dict)
    """What to tell the steward of the cells with a code, if there are many."""
    lost: frozenset[int] = frozenset()
    """Codes whose cells do not come out as anything like themselves."""
    coarse: frozenset[int] = frozenset()
    """Codes that stand for several values."""
    absent: frozenset[int] = frozenset()
    """Codes that mean no value, so rows that are spread do not go to them."""
    ordered: int = 0
    """So many codes, from 0, are in order. A rare one merges only with its neighbours."""
    parents: dict[int, int] = field(default_factory=dict)
    """For some codes, the one to come out as if they are rare."""
    alone: bool = False
    """Whether it is drawn apart from every other attribute."""


StoredType = Annotated[
    Any,
    pydantic.PlainValidator(
        lambda own: storage.type_from_name(own) if own and not isinstance(own, pa.DataType) else own
    ),
    pydantic.PlainSerializer(lambda stored: None if stored is None else str(stored)),
]


@functools.lru_cache(maxsize=4_096)
def _meanings(column: "Column", texts: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    return column._meanings(texts)


@dataclass(frozen=True, kw_only=True)
class Column(abc.ABC):
    """A type of column. Other code asks these methods, and never which class it has."""

    kind: ClassVar[str]
    """Its name in a stored descriptor."""
    types: ClassVar[Mapping[str, frozenset[str]]]
    """The types of a schema that it stands for, each with the keys that it takes."""

    name: str
    stored: StoredType = None
    """The Arrow type in the input, if that has any."""
    nullable: bool | None = None
    """None if nobody knows yet whether cells are blank."""
    missing: tuple[str, ...] = ()
    """Texts that the schema declares to mean a missing value."""
    python_type: str | None = None
    """The commonest one, if its cells were Python objects."""

    @classmethod
    def needs_shapes(cls, profile: "ColumnProfile") -> bool:
        """Whether its spelling is still to be learnt."""
        return False

    @classmethod
    def wants_shapes(cls, profile: "ColumnProfile") -> bool:
        """Whether they are worth counting too, in a job that has anything else to discover."""
        return False

    @classmethod
    def needs_values(cls, profile: "ColumnProfile") -> bool:
        """Whether its common values are to be looked for."""
        return False

    @classmethod
    def possible_readings(cls, profile: "ColumnProfile") -> tuple[str, ...]:
        """The ways of reading a cell as a quantity that it may turn out to need."""
        return ()

    @classmethod
    def shapes_like(cls, evidence: "Evidence") -> set["Shape"]:
        """Those of a column's cells that are quantities of this type."""
        return set()

    @classmethod
    def infer(cls, evidence: "Evidence", **common: Any) -> "Column":
        """The column that was declared or is in evidence. Any bins are still to be filled in."""
        return cls(**common)

    def entry(self) -> dict[str, Any]:
        """What a schema would declare of it."""
        missing = {"missing": list(self.missing)} if self.missing else {}
        nullable = {} if self.nullable is None else {"nullable": self.nullable}
        return {**self._entry(), **missing, **nullable}

    @abc.abstractmethod
    def _entry(self) -> dict[str, Any]: ...

    @property
    def binned(self) -> "BinnedColumn | None":
        """Itself, if its cells are quantities."""
        return None

    @property
    def binnings(self) -> tuple["Binning", ...]:
        """Of each attribute, if its cells are quantities."""
        return ()

    @property
    def is_integer(self) -> bool:
        return False

    @property
    def ignore_case(self) -> bool:
        return False

    @property
    def seconds(self) -> int | None:
        """If it is a date or a time, how many a rule counts as 1: a day's for a date alone."""
        return None

    @property
    def is_list(self) -> bool:
        """Whether only the values of a list come out, to which `with_values` can add."""
        return False

    def with_values(self, found: Mapping[str, float]) -> "Column":
        """With more values, given with their noisy counts, the commonest first."""
        return self

    def in_order(self, levels: Sequence[str]) -> "Column":
        """With its values in the order that they have among these."""
        return self

    @property
    def makes_ids(self) -> bool:
        """Whether the cells that are not among its values come out as new ids."""
        return False

    @property
    def missing_texts(self) -> list[str | None]:
        """All that stands for a missing value in it."""
        return [*[None] * self._can_be_null, *self.missing]

    def positions(self) -> list[np.ndarray]:
        """For each attribute, where each code lies on a line, or NaN."""
        return [np.full(attribute.size, np.nan) for attribute in self.attributes]

    @property
    def has_amounts(self) -> bool:
        """Whether a rule's arithmetic can read any of its cells."""
        return self.binned is not None

    def amounts_of(self, codes: np.ndarray) -> np.ndarray:
        """What a rule's arithmetic makes of these codes, if the column is not binned."""
        raise NotImplementedError

    def _meanings(self, texts: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The codes and the amounts that these values stand for."""
        raise NotImplementedError

    def is_among(
        self, texts: tuple[str, ...], codes: np.ndarray, amounts: np.ndarray | None
    ) -> np.ndarray:
        """Which of these cells have one of the values `texts`."""
        own_codes, own_amounts = _meanings(self, texts)
        found = is_in(codes, own_codes)
        return found if amounts is None else found | is_in(amounts, own_amounts)

    @cached_apart
    def codes_of_blank(self) -> list[int]:
        """What a blank cell gets in each attribute, even if none is expected."""
        return [int(codes[0]) for codes in self.encode(pa.nulls(1, pa.string()))]

    @cached_apart
    def blank_codes(self) -> np.ndarray:
        """Of a blank, and of the texts that are declared to mean one."""
        return self.encode(pa.array([None, *self.missing], pa.string()))[0][
            self.nullable is False :
        ]

    def has_value(self, codes: np.ndarray) -> np.ndarray:
        """Which cells are neither blank nor unknown."""
        return (codes < self.blank) | (codes > self.blank + (self.nullable is not False))

    def given(self, texts: Sequence[str | None]) -> tuple[np.ndarray, "Column"]:
        """Each code's chance to be one of `texts`, and a column that draws just those."""
        raise UserError(f"{self.name!r} is an id, which is not modelled. Choose another column.")

    def lacks(self, text: str | None, hint: str = "") -> UserError:
        return UserError(
            f"The model has no rows in which {self.name!r} is "
            f"{'blank' if text is None else repr(text)}."
            + (hint or " Choose a value that its samples hold.")
        )

    @property
    @abc.abstractmethod
    def attributes(self) -> list[Attribute]: ...

    @abc.abstractmethod
    def encode(self, cells: pa.Array) -> list[np.ndarray]:
        """A code for each cell, for each attribute. No cell is refused."""

    @abc.abstractmethod
    def _decode(
        self, codes: list[np.ndarray], rows: range, rng: np.random.Generator, type: pa.DataType
    ) -> pa.Array:
        """Cells of `type`, or of any string type if that is one."""

    @property
    @abc.abstractmethod
    def _natural_type(self) -> pa.DataType:
        """The type that suits a column read from untyped text."""

    @property
    def values(self) -> tuple[str, ...] | None:
        """The list that its cells come from, if it is a category."""
        return None

    @property
    def blank(self) -> int:
        """The code of a blank cell."""
        raise NotImplementedError

    def labels(self) -> list[str | None]:
        """What each code of the first attribute stands for."""
        return []

    @property
    def _can_be_null(self) -> bool:
        return self.nullable is not False

    @property
    def _is_plain(self) -> bool:
        """Whether `_natural_type` loses nothing of how the cells were spelled."""
        return True

    @property
    def _most_values(self) -> float:
        """How many distinct cells may come out."""
        return math.inf

    def output_field(self, as_text: AsText) -> pa.Field:
        if self.stored is not None:
            return pa.field(
                self.name, storage.with_room(self.stored, self._most_values), self._can_be_null
            )
        kept = {"unless plain": self._is_plain, "if objects": not self.python_type}
        typed = kept[as_text] if isinstance(as_text, str) else not as_text
        return pa.field(self.name, self._natural_type if typed else pa.string())

    def decode(
        self, codes: list[np.ndarray], rows: range, rng: np.random.Generator, as_text: AsText
    ) -> pa.Array:
        output = self.output_field(as_text).type
        values = self._decode(codes, rows, rng, storage.value_type(output))
        return storage.as_stored(values, output)

    def _distinct(self, cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
        return storage.distinct_cells(cells, trim=self.stored is None)
