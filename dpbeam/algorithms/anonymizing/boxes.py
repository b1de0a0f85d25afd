"""CASTLE's geometry: tuples, the boxes that generalise them, and what a box loses.

A box's *loss* is the sum, over the quasi-identifiers, of the share of the range that it spans.
"""

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

BLANK = 1e300
"""Stands for a missing number. Blanks together lose nothing; mixed with numbers, they lose all."""


class Point(NamedTuple):
    """One of CASTLE's tuples. Its quasi-identifiers are `numbers` and `words`."""

    position: int
    person: Hashable
    value: str | None
    """The sensitive value. None does not count towards l."""
    numbers: Sequence[float]
    words: Sequence[str]
    exact: Sequence[float]
    """The numbers without noise."""
    row: int
    """Which of the caller's rows it is. Several may have one position."""


class Box:
    """A range for each number, and a generalisation for each word."""

    __slots__ = ("high", "kinds", "low")

    def __init__(self, low: list[float], high: list[float], kinds: list[Any]) -> None:
        self.low, self.high, self.kinds = low, high, kinds


class Space:
    """The quasi-identifiers' space, in which boxes are measured. `domains` generalise the words."""

    def __init__(self, domains: Sequence[Any]) -> None:
        self.domains = domains
        self.scales: Sequence[float] = ()
        """One over the range of each number. They change as the stream shows more."""

    def box_of(self, points: Sequence[Point]) -> Box:
        axes = list(zip(*[point.numbers for point in points], strict=True))
        kinds = [
            functools.reduce(domain.join, [domain.lift(point.words[axis]) for point in points])
            for axis, domain in enumerate(self.domains)
        ]
        return Box(list(map(min, axes)), list(map(max, axes)), kinds)

    def enlarge(self, box: Box, point: Point) -> None:
        low, high = box.low, box.high
        for axis, x in enumerate(point.numbers):
            if x < low[axis]:
                low[axis] = x
            elif x > high[axis]:
                high[axis] = x
        if point.words:
            box.kinds = [
                domain.join(kind, domain.lift(word))
                for domain, kind, word in zip(self.domains, box.kinds, point.words, strict=True)
            ]

    def loss(self, box: Box) -> float:
        loss, low, high = 0.0, box.low, box.high
        for axis, scale in enumerate(self.scales):
            share = (high[axis] - low[axis]) * scale
            loss += share if share < 1 else 1
        if box.kinds:
            for domain, kind in zip(self.domains, box.kinds, strict=True):
                loss += domain.loss(kind)
        return loss

    def enlargements(self, pairs: Iterable[tuple[Box, Point]]) -> list[float]:
        """How much each box's loss would grow if it took the point."""
        scales, domains, growths = self.scales, self.domains, []
        axes = range(len(scales))
        for box, point in pairs:
            growth, numbers = 0.0, point.numbers
            for axis in axes:
                x, low, high = numbers[axis], box.low[axis], box.high[axis]
                gap = low - x if x < low else x - high
                if gap > 0 and (room := 1 - (high - low) * scales[axis]) > 0:
                    gap *= scales[axis]
                    growth += gap if gap < room else room
            if domains:
                for domain, kind, word in zip(domains, box.kinds, point.words, strict=True):
                    if (joined := domain.join(kind, domain.lift(word))) is not kind:
                        growth += domain.loss(joined) - domain.loss(kind)
            growths.append(growth)
        return growths
