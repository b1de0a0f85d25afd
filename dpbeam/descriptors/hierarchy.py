"""How categories are generalised: to the set of them, or to their ancestor in a hierarchy."""

import csv
import io
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from dpbeam.descriptors.documents import in_file, read_local
from dpbeam.descriptors.unicode import decode, nfc
from dpbeam.errors import UserError

ANYTHING = "*"
_MOST_COUNTED = 256
Ancestry: TypeAlias = tuple[str, ...]
"""A node of a hierarchy, as the labels from the top down to it."""


class Sets:
    """A group's generalisation is the set of its values. A blank is the value ""."""

    def __init__(self, declared: Iterable[str] = ()) -> None:
        self.known = set(declared)

    def see(self, value: str) -> None:
        """Widen the domain that loss is measured against. It is capped, as a stream has no end."""
        if len(self.known) < _MOST_COUNTED:
            self.known.add(value)

    def lift(self, value: str) -> frozenset[str]:
        return frozenset((value,))

    def join(self, one: frozenset[str], other: frozenset[str]) -> frozenset[str]:
        return one if other <= one else one | other

    def loss(self, values: frozenset[str]) -> float:
        return min((len(values) - 1) / max(len(self.known) - 1, 1), 1.0)

    def rank(self, value: str) -> str:
        return value

    def label(self, values: frozenset[str]) -> str:
        return "|".join(v.replace("\\", "\\\\").replace("|", "\\|") for v in sorted(values))

    def load(self, stored: list[str]) -> frozenset[str]:
        return frozenset(stored)


class Hierarchy:
    """A group's generalisation is its values' nearest common ancestor.

    A blank, or a value that is not listed, has only the root above it.
    """

    def __init__(self, ancestors: Mapping[str, Sequence[str]]) -> None:
        """`ancestors` gives each value's, the nearest first."""
        self.paths: dict[str, Ancestry] = {}
        for value, above in ancestors.items():
            labels = [above] if isinstance(above, str) else above
            kept = [nfc(str(label)) for label in labels if label not in ("", ANYTHING)]
            self.paths[nfc(str(value))] = (*reversed(kept), nfc(str(value)))
        if not self.paths:
            raise UserError("A hierarchy is empty. Give each value, then its ancestors.")
        leaves = Counter(path[:n] for path in self.paths.values() for n in range(len(path) + 1))
        self._losses = {node: (n - 1) / max(len(self.paths) - 1, 1) for node, n in leaves.items()}
        self.known: set[str] = set()

    def see(self, value: str) -> None:
        pass

    def lift(self, value: str) -> Ancestry:
        return self.paths.get(value, ())

    rank = lift

    def join(self, one: Ancestry, other: Ancestry) -> Ancestry:
        while other[: len(one)] != one:
            one = one[:-1]
        return one

    def loss(self, node: Ancestry) -> float:
        return self._losses[node]

    def label(self, node: Ancestry) -> str:
        return node[-1] if node else ANYTHING

    def load(self, stored: list[str]) -> Ancestry:
        return tuple(stored)


HierarchyLike: TypeAlias = Hierarchy | Mapping[str, Sequence[str]] | str | os.PathLike[str]


def parse_hierarchy(content: bytes, name: str) -> Hierarchy:
    """A line for each value: the value, then its ancestors. There is no header."""
    ancestors: dict[str, list[str]] = {}
    with in_file(name, "hierarchy"):
        text = decode(content)
    try:
        lines = [line for line in text.splitlines() if line.strip()]
        separator = next((s for s in ";\t," if all(s in line for line in lines)), ",")
        records = csv.reader(io.StringIO(text, newline=None), delimiter=separator, strict=True)
        for cells in records:
            value, *above = [nfc(cell.strip()) for cell in cells] or [""]
            if value and ancestors.setdefault(value, above) != above:
                raise UserError(
                    f"{name}, line {records.line_num}: this value has other ancestors on an "
                    "earlier line. List each value once."
                )
    except csv.Error:
        raise UserError(f"{name} is not a CSV file. Check its quotes.") from None
    if not any(ancestors.values()):
        raise UserError(
            f"{name} holds no hierarchy. Write a line for each value, with its ancestors after "
            "it, as in nurse,health,*"
        )
    return Hierarchy(ancestors)


def load_hierarchy(source: HierarchyLike) -> Hierarchy:
    if isinstance(source, Hierarchy):
        return source
    if isinstance(source, Mapping):
        return Hierarchy(source)
    return parse_hierarchy(read_local(source, "hierarchy"), os.fspath(source))
