"""CASTLE (Cao, Carminati, Ferrari and Tan 2011): k-anonymous clusters over a stream of tuples.

Each tuple's fate rests on the one before, so this is plain Python, and knows nothing of columns.
"""

import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from dpbeam.algorithms.anonymizing.boxes import Box, Point, Space
from dpbeam.algorithms.anonymizing.cutting import Splitter

MAX_OUTLIERS = 0.01
"""The share of clustered tuples that may be suppressed although they could have been published."""
_OUTLYING = 2
_REUSABLE = 32
_REFIT_UP_TO = 64


class Cluster:
    """Tuples that wait to be published, oldest first, and the box around them."""

    __slots__ = ("box", "points")

    def __init__(self, box: Box, points: list[Point]) -> None:
        self.box, self.points = box, points


class Group(NamedTuple):
    """What is published in place of the quasi-identifiers: the box, and sample values from it."""

    box: Box
    numbers: list[float]
    words: list[str]


class Release(NamedTuple):
    """Tuples that left together under one group, when the latest had the position `now`."""

    group: Group
    points: list[Point]
    now: int
    word_loss: float
    """The loss of its words, against those that had been seen by then."""


def _decrement(counts: dict[Any, int], key: Hashable) -> None:
    if counts[key] > 1:
        counts[key] -= 1
    else:
        del counts[key]


def _box_fields(box: Box) -> list[Any]:
    kinds = [sorted(kind) if isinstance(kind, frozenset) else kind for kind in box.kinds]
    return [box.low, box.high, kinds]


class Castle:
    """The clusters of one stream. It takes tuples by `insert`, and appends to `released`.

    `domains` generalise the words, and `below(n)` draws a whole number under n.

    With `one_group`, all of a person's tuples share a group, since the sensitive values of several
    could be intersected. Only the first is clustered. Those that come while it waits follow it, and
    widen its group. Later ones join that group if it covers them, and are otherwise suppressed.

    `sorted_people` promises that each person's tuples come together. They then count as one towards
    `delta`, and nobody need be remembered.
    """

    def __init__(
        self,
        *,
        k: int,
        delta: int,
        beta: int,
        mu: int,
        diversity: int,
        domains: Sequence[Any],
        below: Callable[[int], int],
        one_group: bool,
        sorted_people: bool,
    ) -> None:
        self._one_group, self._sorted_people = one_group, one_group and sorted_people
        self._k, self._delta, self._beta = k, delta, beta
        self._values_needed = diversity if diversity > 1 else 0
        self.domains, self._below = domains, below
        self._space = Space(domains)
        self._splitter = Splitter(self._space, k, self._values_needed)
        self.count = self.suppressed = self.outliers = self.outside_group = 0
        self.open: list[Cluster] = []
        self.reusable: deque[Group] = deque(maxlen=_REUSABLE)
        self.losses: deque[float] = deque(maxlen=mu)
        self.released: list[Release] = []
        self.waiting: dict[int, Cluster] = {}
        self._followers: dict[Hashable, list[Point]] = {}
        """Each waiting person's tuples, from the first, if there is to be one group."""
        self.assignments: dict[Hashable, tuple[Group, Sequence[float]]] = {}
        """Each published person's group, and the exact numbers of their first tuple."""
        self._tau = 0.0
        self._people: dict[Hashable, int] = {}
        self._values: dict[str, int] = {}

    def insert(
        self,
        person: Hashable,
        value: str | None,
        numbers: Sequence[float],
        words: Sequence[str],
        exact: Sequence[float],
        row: int,
        scales: Sequence[float],
    ) -> None:
        """Add a tuple, and settle the one that came `delta` before it."""
        point = Point(self.count, person, value, numbers, words, exact, row)
        self._space.scales = scales
        if words:
            for domain, word in zip(self.domains, words, strict=True):
                domain.see(word)
        if person in self.assignments:
            self._join_own_group(point)
        elif not self._sorted_people:
            self._admit(point)
            self.count += 1
            self._settle_due()
        elif person in self._followers:
            self._admit(point._replace(position=self.count - 1))
        else:
            self._settle_due()  # only now is the last person known to be whole
            self._admit(point)
            self.count += 1

    def _settle_due(self) -> None:
        if due := self.waiting.get(self.count - 1 - self._delta):
            self._expire(due, draining=False)

    def _join_own_group(self, point: Point) -> None:
        """Noise may have moved the group off the person, so their first numbers count as inside."""
        group, first = self.assignments[point.person]
        numbers = [
            low if x == own else x
            for x, own, low in zip(point.exact, first, group.box.low, strict=True)
        ]
        if self._covering(point._replace(numbers=numbers), [group]):
            self._release(group, [point], point.position)
        else:
            self.suppressed += 1
            self.outside_group += 1

    def _admit(self, point: Point) -> None:
        if own := self._followers.get(point.person):
            # Fresh noise on the same numbers would only widen the group.
            own.append(
                point._replace(numbers=own[0].numbers) if point.exact == own[0].exact else point
            )
            return
        if self._one_group:
            self._followers[point.person] = [point]
        cluster = self._best_cluster(point)
        if cluster is None:
            kinds = [domain.lift(point.words[axis]) for axis, domain in enumerate(self.domains)]
            cluster = Cluster(Box(list(point.numbers), list(point.numbers), kinds), [point])
            self.open.append(cluster)
        else:
            self._space.enlarge(cluster.box, point)
            cluster.points.append(point)
        self._enter(point, cluster)

    def held(self) -> list[Point]:
        """Every tuple that waits."""
        lists = self._followers.values() if self._one_group else (c.points for c in self.open)
        return [point for points in lists for point in points]

    def _with_followers(self, points: list[Point]) -> list[Point]:
        """Tuples that are leaving, with their people's later ones, which it then forgets."""
        if not self._one_group:
            return points
        return [own for point in points for own in self._followers.pop(point.person)]

    def _release(self, group: Group, points: list[Point], now: int) -> None:
        loss = sum(d.loss(kind) for d, kind in zip(self.domains, group.box.kinds, strict=True))
        self.released.append(Release(group, points, now, loss))
        if self._one_group and not self._sorted_people:
            for point in sorted(points):
                self.assignments.setdefault(point.person, (group, point.exact))

    def oldest(self) -> int | None:
        return min((cluster.points[0].position for cluster in self.open), default=None)

    def drain(self, before: int, *, quiet: bool = True) -> None:
        """Settle each tuple at a position under `before`. If `quiet`, expect no more of them."""
        if before >= self.count and self._shortfall() <= 0:
            # When all must go, cutting them up together beats serving the oldest first.
            rest = [point for cluster in self.open[1:] for point in cluster.points]
            self._publish(self.open[0], self._take(rest), draining=True)
        while (position := self.oldest()) is not None and position < before:
            self._expire(self.waiting[position], draining=quiet)

    def _enter(self, point: Point, cluster: Cluster) -> None:
        self.waiting[point.position] = cluster
        self._people[point.person] = self._people.get(point.person, 0) + 1
        if self._values_needed and point.value is not None:
            self._values[point.value] = self._values.get(point.value, 0) + 1

    def _forget(self, point: Point) -> None:
        del self.waiting[point.position]
        _decrement(self._people, point.person)
        if self._values_needed and point.value is not None:
            _decrement(self._values, point.value)

    def _best_cluster(self, point: Point) -> Cluster | None:
        """The smallest of the clusters that grow least and stay under τ. None opens a new one."""
        if not self.open:
            return None
        growths = self._space.enlargements([(cluster.box, point) for cluster in self.open])
        least = min(growths)
        nearest = [self.open[growths.index(least)]]
        if growths.count(least) > 1:
            nearest = [c for c, growth in zip(self.open, growths, strict=True) if growth == least]
            nearest.sort(key=lambda cluster: len(cluster.points))
        for cluster in nearest:
            if self._space.loss(cluster.box) + least <= self._tau:
                return cluster
        return nearest[0] if len(self.open) >= self._beta else None

    def _shortfall(self) -> int:
        """How many more tuples, at the least, the waiting ones need to make a group."""
        return max(self._k - len(self._people), self._values_needed - len(self._values))

    def _covering(self, point: Point, groups: Iterable[Group]) -> list[Group]:
        if len(self._followers.get(point.person, ())) > 1:
            return []  # tuples that left by themselves would be seen to be one person's
        for axis, x in enumerate(point.numbers):
            groups = [g for g in groups if g.box.low[axis] <= x <= g.box.high[axis]]
        for axis, (domain, word) in enumerate(zip(self.domains, point.words, strict=True)):
            own = domain.lift(word)
            groups = [g for g in groups if domain.join(g.box.kinds[axis], own) == g.box.kinds[axis]]
        return list(groups)

    def _expire(self, cluster: Cluster, draining: bool) -> None:
        """Publish or suppress the cluster's oldest tuple."""
        point, shortfall = cluster.points[0], self._shortfall()
        # If it left alone, the last few of a stream would be one short of a group.
        needed = draining and shortfall == 0
        if shortfall <= 0 and self._splitter.is_anonymous(cluster.points):
            self._publish(cluster, [], draining)
        elif not needed and (groups := self._covering(point, self.reusable)):
            # Taking the tightest would show that the tuple lies outside all tighter ones.
            group = groups[self._below(len(groups))]
            self._release(group, self._with_followers(self._take([point])), self.count - 1)
        elif shortfall > 0:
            self.suppressed += len(self._with_followers(self._take([point])))
        elif self._is_outlier(cluster, gathered := self._gather(cluster)) and not needed:
            self.suppressed += len(self._with_followers(self._take([point])))
            self.outliers += 1
        else:
            self._publish(cluster, self._take(gathered), draining)

    def _is_outlier(self, cluster: Cluster, gathered: list[Point]) -> bool:
        """Whether most clusters are larger, and its group would lose far more than is usual."""
        size = len(cluster.points)
        return (
            self.outliers + 1 <= MAX_OUTLIERS * self.count
            and 2 * sum(len(other.points) > size for other in self.open) > len(self.open)
            and self._space.loss(self._space.box_of(cluster.points + gathered))
            > _OUTLYING * self._tau
            > 0
        )

    def _take(self, points: list[Point]) -> list[Point]:
        """Take tuples out of their clusters."""
        shrunk = []
        for point in points:
            cluster = self.waiting[point.position]
            cluster.points.remove(point)
            self._forget(point)
            if cluster not in shrunk:
                shrunk.append(cluster)
        for cluster in shrunk:
            if not cluster.points:
                self.open.remove(cluster)
            elif len(cluster.points) <= _REFIT_UP_TO:
                cluster.box = self._space.box_of(cluster.points)
        return points

    def _gather(self, cluster: Cluster) -> list[Point]:
        """The nearest tuples of other clusters that give this one k people and l values.

        The paper merges whole clusters. Their far sides widen the group for nothing.
        """
        people = {point.person for point in cluster.points}
        values = {point.value for point in cluster.points} | {None}
        others = [point for other in self.open if other is not cluster for point in other.points]
        growths = self._space.enlargements([(cluster.box, point) for point in others])
        gathered = []
        for _, point in sorted(zip(growths, others, strict=True)):
            lacks_people, lacks_values = len(people) < self._k, len(values) <= self._values_needed
            if not (lacks_people or lacks_values):
                break
            if (lacks_people and point.person not in people) or (
                lacks_values and point.value not in values
            ):
                people.add(point.person)
                values.add(point.value)
                gathered.append(point)
        return gathered

    def _stranded(self, draining: bool) -> list[Point]:
        """Takes out the tuples that would fall due before a group could form around them."""
        taken: list[Point] = []
        if self._shortfall() <= 0:
            return taken
        for point in sorted(point for cluster in self.open for point in cluster.points):
            coming = 0 if draining else point.position + self._delta + 1 - self.count
            if coming > self._shortfall():  # one to spare, as a person may come twice
                break
            if not self._covering(point, self.reusable):
                taken += self._take([point])
        return taken

    def _publish(self, cluster: Cluster, gathered: list[Point], draining: bool) -> None:
        self.open.remove(cluster)
        for point in cluster.points:
            self._forget(point)
        below = self._below
        for firsts in self._splitter.split(cluster.points + gathered + self._stranded(draining)):
            part = self._with_followers(firsts)
            box, size = self._space.box_of(part), len(part)
            group = Group(
                box,
                [part[below(size)].numbers[axis] for axis in range(len(box.low))],
                [part[below(size)].words[axis] for axis in range(len(box.kinds))],
            )
            # Their order must not tell who came first, or who lies at which end of the range.
            for last in range(size - 1, 0, -1):
                other = below(last + 1)
                part[last], part[other] = part[other], part[last]
            self._release(group, part, self.count - 1)
            self.losses.append(loss := self._space.loss(box))
            self._tau = sum(self.losses) / len(self.losses)
            if loss <= self._tau:
                self.reusable.append(group)

    def to_dict(self) -> dict[str, Any]:
        """Everything but `released` and `assignments`, as JSON can hold it."""
        return {
            "counts": [self.count, self.suppressed, self.outliers, self.outside_group],
            "scales": self._space.scales,
            "losses": list(self.losses),
            "known": [sorted(domain.known) for domain in self.domains],
            "open": [[_box_fields(cluster.box), cluster.points] for cluster in self.open],
            "followers": [point for own in self._followers.values() for point in own[1:]],
            "reusable": [[_box_fields(g.box), g.numbers, g.words] for g in self.reusable],
        }

    def assignments_after(self, count: int) -> list[Any]:
        """All but the first so many of `assignments`, as JSON can hold them. None ever changes."""
        latest = itertools.islice(reversed(self.assignments.items()), len(self.assignments) - count)
        return [[who, first, _box_fields(g.box), g.numbers, g.words] for who, (g, first) in latest]

    def restore(self, fields: dict[str, Any], assignments: Iterable[Any]) -> None:
        def box(low: list[float], high: list[float], kinds: list[Any]) -> Box:
            return Box(low, high, [d.load(k) for d, k in zip(self.domains, kinds, strict=True)])

        def loaded(saved: list[Any]) -> Point:
            return (point := Point(*saved))._replace(exact=tuple(point.exact))

        self.count, self.suppressed, self.outliers, self.outside_group = fields["counts"]
        self._space.scales = fields["scales"]
        self.losses.extend(fields["losses"])
        self._tau = sum(self.losses) / max(len(self.losses), 1)
        for domain, known in zip(self.domains, fields["known"], strict=True):
            domain.known.update(known)
        self.reusable.extend(Group(box(*bounds), *spc) for bounds, *spc in fields["reusable"])
        for who, first, bounds, *spc in assignments:
            self.assignments[who] = Group(box(*bounds), *spc), first
        for bounds, points in fields["open"]:
            self.open.append(Cluster(box(*bounds), list(map(loaded, points))))
            for point in self.open[-1].points:
                self._enter(point, self.open[-1])
                if self._one_group:
                    self._followers[point.person] = [point]
        for point in map(loaded, fields["followers"]):
            self._admit(point)
