"""The stage that finds what holds across a person's rows. Each person has one vote a question."""

import functools
import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.discovery.contributions import Contributions
from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.discovery.static_columns import StaticColumns
from dpbeam.algorithms.sequences.model import Advancing
from dpbeam.algorithms.sequences.planning import is_rich, step_of
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.descriptors.clipping import FULL
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.functions import DAY
from dpbeam.descriptors.header import Field
from dpbeam.descriptors.schema import Schema
from dpbeam.descriptors.sequences import votes
from dpbeam.descriptors.sequences.histories import NONE
from dpbeam.descriptors.sequences.terms import ONE
from dpbeam.descriptors.sequences.timeline import GAPS, codes_in_order
from dpbeam.privacy.bounding import MAX_RUN
from dpbeam.privacy.curator import SHAVE, Curator
from dpbeam.privacy.statistics.base import Statistic
from dpbeam.privacy.statistics.sequences import ClippedSteps, Ordering

_MOST_ROWS, _MOST_QUESTIONS, _MOST_CARRIES = 600_000, 200, 12
_OF_DATES = (1 / (365.25 * DAY), 1 / (30.4375 * DAY), 1 / (7 * DAY), 1 / DAY)
_SURE_SIGMAS, _NONE_SIGMAS, _STRAYS = 5, 2.5, 0.02
_ADVANCES, _ENDS, _CARRIES, _REGULAR, _ALIKE = 0.8, 0.9, 0.3, 0.95, 0.6
_GAP_CLASSES, _LEAST_CLASS, _MOST_SHOWN = 3, 0.12, 6


@dataclass(frozen=True)
class Trends:
    """What holds across the rows of nearly every person, by noisy counts."""

    order: str
    is_unique: bool
    """Whether no person has a time twice."""
    is_regular: bool
    """Whether every gap is one step."""
    cuts: tuple[float, ...]
    """Between short and longer gaps."""
    advancing: dict[str, Advancing] = field(default_factory=dict)
    directions: dict[str, int] = field(default_factory=dict)
    ends: tuple[str, ...] = ()
    carries: tuple[votes.Carries, ...] = ()
    spells: tuple[str, ...] = ()

    def held(self, columns: Mapping[str, Column]) -> set[str]:
        """The columns that are drawn along a whole history, so that no rule may work them out."""
        return {
            self.order,
            *self.spells,
            *(name for name in self.directions if is_rich(columns[name])),
        }


def reading(state: State, order: str, person: Field, columns: Collection[Column]) -> Ordering:
    """A long table's steps are counted in a sample of its people."""
    rate = min(_MOST_ROWS / max(state[Contributions].rows, 1), 1)
    return Ordering(state[DatasetDescriptor].by_name[order], list(columns), person, rate=rate)


def public_steps(public: PublicRows, statistic: Statistic, state: State) -> np.ndarray:
    """What public histories would give, if there were as many as the private ones that are read."""
    assert isinstance(statistic, ClippedSteps)
    whole = replace(statistic, ordering=replace(statistic.ordering, rate=1.0))
    people = statistic.ordering.rate * state[Contributions].people
    return public.table.opened(public.result(whole)) * (people / len(public.table.held))


def has_times(column: Column) -> bool:
    return bool(column.binned.binning) if column.binned else bool(codes_in_order(column))


def _on_order(column: Column) -> Iterator[str]:
    texts = [column.values[code] for code in codes_in_order(column)] if column.values else []
    stems = {re.sub(r"[-+.\d]+", "", text) for text in texts}
    if len(stems) > 1 and not column.attributes[0].ordered:
        shown = ", ".join(map(repr, texts[:_MOST_SHOWN])) + " and so on" * (
            len(texts) > _MOST_SHOWN
        )
        yield (
            f"The values of {column.name!r} were put in order by their texts: {shown}. If that is "
            "wrong, declare its values in a schema, in their order."
        )


def _may_end(column: Column, order: Column) -> bool:
    one, other = column.binned, order.binned
    if not (one and other and one.binning) or (one.seconds, one.period) != (
        other.seconds,
        other.period,
    ):
        return False
    if one.seconds:  # a table has few dates, and an end may lie days past a range of one day
        return True
    middles = [np.average(own.pieces[0], weights=own.pieces[2] + 1e-9) for own in (one, other)]
    return bool(abs(middles[0] - middles[1]) < (other.pieces[1][-1] - other.pieces[0][0]) / 4)


def _carries(columns: Collection[Column]) -> Iterator[votes.Carries]:
    """Between lists that share most of their values."""
    lists = [own for own in columns if own.is_list and len(own.attributes) == 1]
    for column, source in itertools.permutations(lists, 2):
        labels = pa.array(source.labels(), pa.string())
        codes = column.encode(labels)[0]
        codes = np.where(column.has_value(codes) & labels.is_valid().to_numpy(False), codes, NONE)
        most = max(len(own.labels()) - own.labels().count(None) for own in (column, source))
        if most > 2 and (codes != NONE).sum() >= _ALIKE * most:
            yield votes.Carries(column.name, source.name, codes)


def _cuts(counts: np.ndarray, sigma: float, step: float) -> tuple[float, ...]:
    """Classes of gaps with like shares."""
    shares = np.cumsum(counts * (counts > _NONE_SIGMAS * sigma))
    shares = shares / max(shares[-1], 1e-9)
    able = np.flatnonzero((shares > _LEAST_CLASS) & (shares < 1 - _LEAST_CLASS))
    wanted = np.arange(1, _GAP_CLASSES) / _GAP_CLASSES if len(able) else ()
    cells = sorted({able[np.abs(shares[able] - share).argmin()] for share in wanted})
    return tuple(float((GAPS[cell + 1] - 0.5) * step) for cell in cells)


def _is_mostly(sigma: float, yes: float, no: float, share: float) -> bool:
    return yes > _SURE_SIGMAS * sigma and yes > share * (yes + no - _NONE_SIGMAS * sigma / 2)


@dataclass(frozen=True)
class FindTrends(Stage):
    title = "Reading each person's rows in order"

    order: str
    person: Field
    schema: Schema

    def _changing(self, state: State) -> list[Column]:
        columns, static = state[DatasetDescriptor].columns, state[StaticColumns]
        own = (c for c in columns if c.attributes and c.name not in (self.order, *static))
        return [column for column in own if not column.attributes[0].alone]

    def _questions(self, state: State) -> list[votes.Question]:
        descriptor, columns = state[DatasetDescriptor], self._changing(state)
        order, ruled = (
            descriptor.by_name[self.order],
            {n for r in descriptor.rules for n in r.columns},
        )
        questions: list[votes.Question] = [votes.Repeats(), votes.GapLength(step_of(order))]
        ending = (c for c in columns if _may_end(c, order) and "`" not in c.name + order.name)
        questions += [votes.Ends(column.name) for column in ending]
        # A declared rule must be free to change its columns.
        columns = [own for own in columns if own.name not in ruled]
        questions += itertools.islice(_carries(columns), _MOST_CARRIES)
        rates = () if not order.binned else _OF_DATES if order.seconds else (1.0,)
        for column in (own for own in columns if own.has_amounts):
            if len(column.attributes) == 1:
                questions.append(votes.Direction(column.name))
            if (binned := column.binned) and binned.is_number and len(binned.binning) > 2:
                questions.append(votes.Advance(column.name, step_of(column), rates))
        return questions[:_MOST_QUESTIONS]

    def statistics(self, state: State) -> Statistics:
        order = state[DatasetDescriptor].by_name[self.order]
        if not has_times(order):
            return {}
        ordering = reading(state, self.order, self.person, [order, *self._changing(state)])
        radius = math.ceil(ONE * math.sqrt(len(questions := self._questions(state))) * 1.001)
        return {"votes": ClippedSteps(ordering, votes.Votes(questions), radius, max_rows=MAX_RUN)}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not exact:
            curator.warn(
                f"No value of {self.order!r} was common enough to find, so the rows are in no "
                "order. Declare its type and range in a schema, or raise epsilon."
            )
            return state
        questions, order = self._questions(state), state[DatasetDescriptor].by_name[self.order]
        curator.warn(*_on_order(order))
        noisy = curator.gaussian("votes on histories", exact["votes"], self.grant.rho * SHAVE)
        stops = np.cumsum([own.size for own in questions])
        values, errors = noisy.values / FULL / ONE, noisy.sigmas / FULL / ONE
        if (public := state.get(PublicRows)) and public.has_groups and public.tells_of(order):
            theirs = public_steps(public, self.statistics(state)["votes"], state)
            values, errors = public.pooled(values, errors, theirs / FULL / ONE, stops)
        ties, gaps, *answers = np.split(values, stops[:-1])
        of_ties, of_gaps, *sigmas = (own.mean() for own in np.split(errors, stops[:-1]))

        advancing, directions, carries = {}, {}, []
        ends, spells = list[str](), list[str]()
        ruled = {rule.target for rule in state[DatasetDescriptor].rules}
        for question, counts, sigma in zip(questions[2:], answers, sigmas, strict=True):
            is_mostly = functools.partial(_is_mostly, sigma)
            match question:
                case votes.Ends(name) if is_mostly(counts[1:].sum(), counts[0], _ENDS):
                    is_next = is_mostly(counts[2], counts[:2].sum(), _REGULAR) and name not in ruled
                    (spells if is_next else ends).append(name)
                case votes.Carries() if is_mostly(counts[1], counts[0], _CARRIES):
                    carries.append((counts[1] / counts.clip(0).sum(), question))
                case votes.Direction(name):
                    best = int(counts[:2].argmax())
                    others = counts.sum() - counts[best] - _NONE_SIGMAS * sigma
                    if counts[best] > _SURE_SIGMAS * sigma and others < _STRAYS * counts[best]:
                        directions[name] = 1 - 2 * best
                case votes.Advance(name, _, rates):
                    best, most = int(counts[:-1].argmax()), self.schema.spec(name).max
                    if is_mostly(counts[best], counts.sum() - counts[best], _ADVANCES):
                        advancing[name] = Advancing((*rates, 1.0)[best], best < len(rates), most)
        chosen: list[votes.Carries] = []
        for _, own in sorted(carries, key=lambda pair: -pair[0]):
            taken = {name for other in chosen for name in (other.column, other.source)}
            chosen += [own] * taken.isdisjoint([own.column, own.source])
        is_unique = bool(ties[1] < _NONE_SIGMAS * of_ties + _STRAYS / 4 * ties.sum())
        trends = Trends(
            self.order,
            is_unique,
            is_unique and _is_mostly(of_gaps, gaps[1], ties.sum() - gaps[1], _REGULAR),
            _cuts(gaps, of_gaps, step_of(order)),
            {name: own for name, own in advancing.items() if name not in spells},
            {n: own for n, own in directions.items() if n not in (*advancing, *spells)},
            tuple(ends),
            tuple(chosen),
            tuple(spells),
        )
        return state.plus(trends)
