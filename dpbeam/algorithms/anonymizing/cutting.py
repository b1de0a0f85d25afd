"""Whether tuples are k-anonymous and l-diverse, and how a large cluster of them is split."""

import math
from collections.abc import Sequence
from typing import Any

from dpbeam.algorithms.anonymizing.boxes import Point, Space

_CUTS_TRIED = 3


class Splitter:
    """CASTLE's split step. `values_needed` is l, or 0 if the sensitive values do not matter."""

    def __init__(self, space: Space, k: int, values_needed: int) -> None:
        self._space, self._k, self._values_needed = space, k, values_needed

    def is_anonymous(self, points: Sequence[Point], times: int = 1) -> bool:
        """Whether these are k people, not merely k tuples, with l sensitive values."""
        return (
            len(points) >= times * self._k
            and len({point.person for point in points}) >= times * self._k
            and (
                not self._values_needed
                or len({point.value for point in points} - {None}) >= self._values_needed
            )
        )

    def split(self, points: list[Point]) -> list[list[Point]]:
        """Cut in two, again and again, while both sides are anonymous."""
        whole, parts = [points], []
        while whole:
            points = whole.pop()
            if self.is_anonymous(points, times=2) and (halves := self._best_cut(points)):
                whole += halves
            else:
                parts.append(points)
        return parts

    def _sweep(self, points: list[Point]) -> list[float]:
        """For each n, the first n tuples' loss added up; infinite unless they are anonymous."""
        box, costs = self._space.box_of(points[:1]), [math.inf]
        people, values = set(), set()
        for size, point in enumerate(points, 1):
            self._space.enlarge(box, point)
            people.add(point.person)
            if point.value is not None:
                values.add(point.value)
            enough = len(people) >= self._k and len(values) >= self._values_needed
            costs.append(size * self._space.loss(box) if enough else math.inf)
        return costs

    def _best_cut(self, points: list[Point]) -> list[list[Point]]:
        size = len(points)
        least, halves = math.inf, []
        for order in self._orders(points):
            left, right = self._sweep(order), self._sweep(order[::-1])
            # Cuts that shave off a sliver would take quadratic time on a large cluster.
            for cut in range(size // 8, size - size // 8):
                if (cost := left[cut] + right[size - cut]) < least:
                    least, halves = cost, [order[:cut], order[cut:]]
        return halves

    def _orders(self, points: list[Point]) -> list[list[Point]]:
        """The points, sorted along each of the axes on which they spread most."""
        box, orders = self._space.box_of(points), []
        for axis, scale in enumerate(self._space.scales):
            keys: list[Any] = [point.numbers[axis] for point in points]
            orders.append(((box.high[axis] - box.low[axis]) * scale, keys))
        for axis, domain in enumerate(self._space.domains):
            keys = [domain.rank(point.words[axis]) for point in points]
            orders.append((domain.loss(box.kinds[axis]), keys))
        widest = sorted(orders, key=lambda order: -order[0])[:_CUTS_TRIED]
        return [
            [point for _, point in sorted(zip(keys, points, strict=True))]
            for spread, keys in widest
            if spread
        ]
