"""The stage that selects and measures a table's ties: to its context, and among siblings.

As in AIM, each round picks those that trial rows get most wrong, measures them roughly, and fits
the rows again. The rest of the budget then goes to the same ties.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpbeam.algorithms.database.candidates import OWN, Axis, Candidates, are_namesakes, coded_alike
from dpbeam.algorithms.database.classes import denoised
from dpbeam.algorithms.database.donors import ANY, Aim, Choice, Classes, Step
from dpbeam.algorithms.database.inheriting import Facts
from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.tables import Match, RelatedTable, Ties
from dpbeam.algorithms.database.trials import drawn_above
from dpbeam.algorithms.discovery.public_data import PublicRows
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.mechanisms.aim import noisy_cells
from dpbeam.algorithms.mechanisms.state import MEAN_ABSOLUTE_NORMAL
from dpbeam.algorithms.pgm.measurements import pooled
from dpbeam.algorithms.pgm.priors import Expected, posteriors
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.algorithms.table.public_counts import known_attributes
from dpbeam.descriptors.relational.schema import Table
from dpbeam.privacy.curator import SHAVE, Curator, Noisy
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.hashing import firsts, ranks_in_runs
from dpbeam.privacy.public import PublicCurator, PublicUnits
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.databases import Agreements
from dpbeam.privacy.statistics.encoders import partners
from dpbeam.privacy.statistics.marginals import SHARES, ExactMarginals, Marginals

_ROUNDS, _PICKS, _MOST_STEPS = 4, (1, 5), 10
_SELECTION_SHARE, _ROUGH_SHARE, _MATCH_SHARE, _USUAL_TIES = (0.05, 0.3), 0.3, 0.06, 10
_TELLING_ERROR, _NAMESAKE_SCALES, _PRICE, _STOPPING = 0.15, 3, 0.35, 0.8
_TRIAL_UNITS, _TRIAL_ROWS = (4_000, 30_000), 60_000
_ALWAYS, _OFTEN = 0.03, 0.3
_STRENGTHS = (-1.0, -0.5, 0.0, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.999)
_MOST_FACTS, _SURE, _COPIES = 4, 2, 4


def _title(axis: Axis) -> str:
    return repr(axis.classes.name.replace("\x1f", " ")) + " finely" * axis.is_fine


class _Trial:
    """Units that are drawn down to one table, of which they have the rows that would be counted."""

    def __init__(self, state: State, candidates: Candidates, rng: np.random.Generator) -> None:
        database, table = state[Database], candidates.table
        self._table, self._candidates, self._own = table, candidates, RelatedTable.of(state)
        real = int(database.states.get(database.schema.unit, state)[NoisyRows])
        units = int(np.clip(min(2 * real, _TRIAL_ROWS * real / candidates.rows), *_TRIAL_UNITS))
        self.drawing = drawing = drawn_above(database, table, units, rng)
        most = None if table.order_by else max(candidates.cap, 2)
        drawing.open(table, self._own, most, as_counted=True)
        parents = drawing.slots(table).parents
        is_first = firsts(parents)
        self.counted = np.flatnonzero(ranks_in_runs(is_first) < candidates.cap)
        sizes = np.diff(np.flatnonzero(is_first), append=len(parents))
        self.partners = partners(sizes, max(candidates.cap, 2))
        self.classes: dict[int, np.ndarray] = {}
        """Of each axis, in every slot."""
        self._pool = None
        if len(parents) and table.order_by:
            drawing.draw_columns(table, self._own)
        elif len(parents) and self._own.sampler:
            self._pool = drawing.row_pool(table, self._own, _MOST_STEPS)
        self._read(None, drawing.slots(table).codes)
        if table.order_by:
            self._read(OWN, drawing.slots(table).codes)

    def _read(self, alias: str | None, codes: Callable[[str], np.ndarray]) -> None:
        for place, axis in enumerate(self._candidates.axes if len(self.counted) else ()):
            if axis.alias == alias:
                self.classes[place] = axis.classes.of(codes)

    def agreement(self, classes: np.ndarray) -> float:
        one, other = self.partners
        return float(np.count_nonzero(classes[one] == classes[other]) / max(len(one), 1))

    def fitted(self, ties: Ties, steps: Callable[[str, Choice], tuple[Step, ...]]) -> Ties:
        """Draws the rows again. `steps` fits those of one choice, and takes them."""
        drawing, table, references = self.drawing, self._table, []
        for own in ties.references:
            choice, rows = drawing.public_choice(table, own)
            references.append(replace(own, steps=steps(own.alias, choice)))
            drawing.refer(own, choice, rows)
            self._read(own.alias, drawing.slots(table).codes)
        if not (pool := self._pool):
            return Ties(tuple(references))
        choice = drawing.row_choice(table, self._own, pool)
        ties, donors = Ties(tuple(references), steps(OWN, choice)), choice.donors()
        self._read(OWN, lambda name: pool.pool.codes(name)[donors])
        return ties


class _PublicTies(NamedTuple):
    exact: Results
    """As many rows as the private ones have."""
    able: np.ndarray
    """Which candidates they tell of."""
    units: float


class _Picker:
    """The candidates are the pairs, and then the axes that siblings may agree in."""

    def __init__(
        self, candidates: Candidates, trial: _Trial, exact: Results, curator: Curator
    ) -> None:
        self._candidates, self._trial, self._exact, self._curator = (
            candidates,
            trial,
            exact,
            curator,
        )
        self._pairs = candidates.pairs()
        self._layout = candidates.layout(self._pairs)
        siblings = candidates.among_siblings
        self._settles = np.array([*(own for _, own in self._pairs), *siblings], int)
        self._cells = np.append(self._layout.cells, np.full(len(siblings), 2))
        self.measured: dict[int, Noisy] = {}
        """In the order in which they were picked."""
        self._costs = self._cells * 1.0
        """How many cells of each hold more than noise."""
        self._noisy: dict[int, Noisy] = {}
        self._public: _PublicTies | None = None

    def _exact_of(self, pick: int, exact: Results) -> Exact:
        pairs = len(self._pairs)
        return exact["pairs"][pick] if pick < pairs else exact["siblings"][pick - pairs]

    def lean_on(self, public: PublicRows, statistics: Statistics) -> None:
        """From now on, public rows can be copied, and noisy ties are pooled with theirs."""
        candidates, results = self._candidates, {}
        times = candidates.rows / public.table.held.clip(max=candidates.cap).sum()
        for name in statistics.keys() & {"pairs", "siblings"}:
            own = public.result(statistics[name])
            counts = np.rint(times * public.table.opened(own.together())).astype(np.int64)
            results[name] = ExactMarginals(own.table, counts, own.mass)
        names = known_attributes(public, candidates.encoder)
        known = [axis.classes.name in names for axis in candidates.axes]
        able = [known[one] and known[other] for one, other in self._pairs]
        able += [known[place] for place in candidates.among_siblings]
        self._public = _PublicTies(results, np.array(able), public.worth(candidates.cap))

    def _expected(self, pick: int) -> Expected | None:
        if not (self._public and self._public.able[pick]):
            return None
        counts = PublicUnits.opened(self._exact_of(pick, self._public.exact))
        return Expected(1.0 * counts, self._public.units)

    def copy(self) -> bool:
        """Picks among the public ties, and takes them as they are. Whether there were any."""
        assert self._public
        (exact, able, units), rows = self._public, self._candidates.rows
        scores = self._scores(0.0, exact, 0.0, max(rows / units, self._candidates.cap))
        picks = self._chosen("", scores, _COPIES, 1.0, PublicCurator(_COPIES), able)
        for pick in picks:
            expected = self._expected(pick)
            assert expected
            sigma = rows / math.sqrt(units * self._cells[pick])
            self.measured[pick] = Noisy(expected.counts, sigma)
        return bool(picks)

    def _scores(self, scale: float, exact: Results, sigma: float, clumping: float) -> Exact:
        """The L1 error of each one's shares in the trial, less what noise and chance would leave.

        An error in the context's own shares is left out, as no tie could mend it. Chance moves up
        to `clumping` rows of `exact` at once.
        """
        trial, candidates, errors, expected = self._trial, self._candidates, [], []
        times = candidates.rows / len(trial.counted)
        if self._pairs:
            classes = [trial.classes[place][trial.counted] for place in range(len(candidates.axes))]
            expected.append(times * self._layout.count(classes))
            errors.append(exact["pairs"].conditional_errors(expected[-1]))
        if siblings := candidates.among_siblings:
            shares = np.array([trial.agreement(trial.classes[place]) for place in siblings])
            expected.append(times * len(trial.partners[0]) * np.ravel([1 - shares, shares], "F"))
            errors.append(exact["siblings"].conditional_errors(expected[-1]))
        counts, starts = np.concatenate(expected), np.cumsum(self._cells) - self._cells
        self._costs = np.add.reduceat(noisy_cells(counts, candidates.sigma), starts)
        chance = np.add.reduceat(np.sqrt(counts), starts) * math.sqrt(
            (1 + candidates.cap) / 2 * (clumping / candidates.cap + times)
        )
        floors = MEAN_ABSOLUTE_NORMAL * np.hypot(_PRICE * sigma * self._costs, chance)
        floors = floors.clip(candidates.least_error * np.add.reduceat(counts, starts))
        alike = [are_namesakes(*map(candidates.axes.__getitem__, pair)) for pair in self._pairs]
        floors[: len(alike)] -= _NAMESAKE_SCALES * scale * np.array(alike)
        floors += _STOPPING * scale * math.log(len(floors))
        return Exact.concatenate(errors) - np.rint(SHARES * floors).astype(np.int64)

    def pick(self, name: str, count: int, rho: float) -> list[int]:
        cap, sigma = self._candidates.cap, self._candidates.sigma
        scores = self._scores(2 * cap / math.sqrt(2 * rho), self._exact, sigma, cap)
        return self._chosen(name, scores, count, rho, self._curator, np.ones(len(scores), bool))

    def _chosen(
        self, name: str, scores: Exact, count: int, rho: float, curator: Curator, able: np.ndarray
    ) -> list[int]:
        """No two settle one axis, since the second might only repeat the first."""
        chosen = list[int]()
        for number in range(1, count + 1):
            taken = self._settles[[*self.measured, *chosen]]
            is_open = able & ~np.isin(self._settles, self._settles[chosen])
            is_open[[*self.measured]] = False
            if len({*taken}) >= _MOST_STEPS:
                is_open &= np.isin(self._settles, taken)
            offered = np.flatnonzero(is_open)
            place = curator.select(f"{name}.{number}", scores[offered].with_zero(), rho)
            if place == len(offered):
                break
            chosen.append(int(offered[place]))
        return chosen

    def measure(self, picks: list[int], rho: float, when: str) -> None:
        """These shares leave the least L1 noise."""
        axes, costs = self._candidates.axes, self._costs[picks] ** (2 / 3)
        for pick, part in zip(picks, rho * SHAVE * costs / costs.sum(), strict=True):
            if pick < len(self._pairs):
                name = " × ".join(_title(axes[place]) for place in self._pairs[pick])
            else:
                name = f"{_title(axes[self._settles[pick]])} among siblings"
            noisy = self._curator.gaussian(
                f"tie{when}: {name}", self._exact_of(pick, self._exact), part
            )
            if earlier := self._noisy.get(pick):
                values, sigma = pooled((earlier.values, earlier.sigma), (noisy.values, noisy.sigma))
                noisy = Noisy(values, float(sigma))
            self.measured[pick] = self._noisy[pick] = noisy
            if expected := self._expected(pick):
                (own,) = posteriors([(noisy.values, noisy.sigma, expected)])
                self.measured[pick] = Noisy(own.values, float(np.sqrt(np.mean(own.sigmas**2))))

    def _table(self, pick: int) -> tuple[Classes, np.ndarray]:
        (given, own), noisy = self._pairs[pick], self.measured[pick]
        values, axes = noisy.values, self._candidates.axes
        margins = []
        for place, measured in (given, values.sum(axis=1)), (own, values.sum(axis=0)):
            classes, doubt = (
                self._trial.classes[place][self._trial.counted],
                values.size / len(measured),
            )
            drawn = (
                np.bincount(classes, minlength=len(measured)) / len(classes) * self._candidates.rows
            )
            mean, _ = pooled(
                (measured, noisy.sigma * doubt**0.5), (drawn, noisy.sigma + drawn / 10)
            )
            margins.append(mean.clip(0) + 1e-9)
        independent = np.outer(*margins) / math.sqrt(margins[0].sum() * margins[1].sum())
        return axes[given].classes, denoised(values, noisy.sigma, independent)

    def _tuning(self, noisy: Noisy) -> Callable[[Callable[[float], np.ndarray]], float]:
        pairs = max(noisy.values.sum(), noisy.sigma)
        wanted, doubt = noisy.values[1] / pairs, noisy.sigma / pairs

        def tune(draw: Callable[[float], np.ndarray]) -> float:
            shares = np.maximum.accumulate([self._trial.agreement(draw(own)) for own in _STRENGTHS])
            gap = wanted - shares[_STRENGTHS.index(0.0)]
            aim = wanted - gap * min(doubt**2 / (gap**2 + 1e-12), 1)
            strength = round(float(np.interp(aim, shares, _STRENGTHS)), 3)
            return strength if abs(gap) > doubt else 0.0

        return tune

    def _strength(self, pick: int) -> float:
        """Its total variation distance from independence, or half that among siblings."""
        if pick >= len(self._pairs):
            shares = self._candidates.axes[self._settles[pick]].shares
            counts = self.measured[pick].values.clip(0)
            return abs(counts[1] / max(counts.sum(), 1) - np.square(shares).sum()) / 3
        shares = (table := self._table(pick)[1]) / max(table.sum(), 1e-9)
        return np.abs(shares - np.outer(shares.sum(axis=1), shares.sum(axis=0))).sum() / 2

    def _aim(self, picks: list[int]) -> Aim:
        tables = [self.measured[pick] for pick in picks if pick < len(self._pairs)]
        agreeing = (self.measured[pick] for pick in picks if pick >= len(self._pairs))

        def shares(drawn: np.ndarray) -> np.ndarray:
            """They move toward the tables' own, as far as noise cannot explain the gap."""
            totals = (
                (own.values.sum(axis=0), own.sigma * len(own.values) ** 0.5) for own in tables
            )
            counts, sigma = pooled(*totals)
            rows = self._candidates.rows
            gaps = (counts - counts.sum() * drawn) / rows
            noise = _SURE * (len(gaps) * (sigma / rows) ** 2 + self._candidates.cap / rows)
            moved = (drawn + gaps * max(1 - noise / max(gaps @ gaps, 1e-12), 0)).clip(drawn / 4)
            return moved / moved.sum()

        ties = [self._table(pick) for pick in picks if pick < len(self._pairs)]
        return Aim(ties, shares, next(map(self._tuning, agreeing), None))

    def steps(self, alias: str, choice: Choice) -> tuple[Step, ...]:
        """The strongest come first, while there are most donors to choose from."""
        axes, steps = self._candidates.axes, list[Step]()
        ranked = sorted(self.measured, key=lambda pick: -self._strength(pick))
        for own in dict.fromkeys(self._settles[ranked].tolist()):
            if axes[own].alias == alias:
                aim = self._aim([pick for pick in ranked[::-1] if self._settles[pick] == own])
                earlier = [step.own for step in steps]
                steps.append(choice.fit(axes[own].classes, aim, earlier, self._trial.counted))
        return tuple(steps)


@dataclass(frozen=True)
class MeasureTies(Stage):
    """A unit has at most its cap of rows in each table of counts, and as many pairs of siblings."""

    title = "Measuring the ties between tables"

    table: Table

    def _candidates(self, state: State) -> Candidates:
        return Candidates(state, self.table, 0.7 * self.grant.rho / _USUAL_TIES)

    def statistics(self, state: State) -> Statistics:
        candidates, statistics = self._candidates(state), {}
        if pairs := candidates.pairs():
            statistics["pairs"] = candidates.of_pairs(pairs)
        if candidates.among_siblings:
            statistics["siblings"] = candidates.of_siblings()
        if alike := [coded_alike(*pair) for pair in candidates.namesakes()]:
            table = MarginalTable.one_ways([3] * len(alike))
            statistics["matches"] = Marginals(table, Agreements(alike), max_rows=candidates.cap)
        return statistics

    def _with_matches(
        self, state: State, ties: Ties, candidates: Candidates, exact: Results, curator: Curator
    ) -> Ties:
        rho = _MATCH_SHARE * curator.remaining
        noisy = curator.gaussian(
            "rows that agree with a public row", exact["matches"].together(), rho
        )
        matches: dict[str, list[Match]] = {own.alias: [] for own in ties.references}
        for (given, own), (_, differ, agree) in zip(
            candidates.namesakes(), noisy.values.reshape(-1, 3), strict=True
        ):
            column, rows = coded_alike(given, own)[1], max(differ + agree, 4 * noisy.sigma)
            (codes,) = column.encode(state[Database].public[own.source.table].rows[own.bare_name])
            chance = float(np.square(given.shares[0]).sum())
            share = min((agree / rows - chance) / max(1 - chance, 0.1), 1.0)
            share = (
                1.0 if differ < _ALWAYS * rows + 2 * noisy.sigma < agree / 2 else round(share, 3)
            )
            if share > max(_OFTEN, 4 * noisy.sigma / rows):
                offered = np.where(column.has_value(codes), codes, ANY)
                matches[own.source.alias].append(Match(given.column.name, offered, share))
        return Ties(
            tuple(
                replace(own, matches=tuple(sorted(matches[own.alias], key=lambda m: -m.share)))
                for own in ties.references
            )
        )

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        candidates, ties = self._candidates(state), RelatedTable.of(state).ties
        if "matches" in exact:
            ties = self._with_matches(state, ties, candidates, exact, curator)
        if not exact.keys() - {"matches"}:
            return state.plus(ties)
        trial = _Trial(state, candidates, curator.key.generator(self.grant.name, "trial"))
        if not len(trial.counted):
            return state.plus(ties)
        picker, pot = _Picker(candidates, trial, exact, curator), curator.remaining * SHAVE
        units, offered = candidates.rows / candidates.cap, len(candidates.pairs()) + 2
        sharp = (math.log(offered) / (_TELLING_ERROR * units)) ** 2 / 2
        count = int(np.clip(_SELECTION_SHARE[1] * pot / sharp / _ROUNDS + 1, *_PICKS))
        rho = (
            float(np.clip(sharp * count * _ROUNDS / pot, *_SELECTION_SHARE)) * pot / count / _ROUNDS
        )
        trial.fitted(ties, picker.steps)
        if public := state.get(PublicRows):
            picker.lean_on(public, self.statistics(state))
            for _ in range(_ROUNDS):
                if picker.copy():
                    trial.fitted(ties, picker.steps)
        for number in range(1, _ROUNDS + 1):
            if picks := picker.pick(f"selection {number}", count, rho):
                picker.measure(picks, _ROUGH_SHARE * pot * len(picks) / count / _ROUNDS, "")
                trial.fitted(ties, picker.steps)
        if picker.measured:
            picker.measure([*picker.measured], curator.remaining, ", again")
        return state.plus(trial.fitted(ties, picker.steps))


@dataclass(frozen=True)
class ChooseFacts(Stage):
    """Picks the columns of the context that a history depends on most. Its model measures how."""

    title = "Measuring the ties between tables"

    table: Table

    def statistics(self, state: State) -> Statistics:
        candidates = Candidates(state, self.table, self.grant.rho)
        pairs = candidates.pairs(facts=True)
        return {"pairs": candidates.of_pairs(pairs)} if pairs else {}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not exact:
            return state
        candidates, rho = Candidates(state, self.table, self.grant.rho), curator.remaining * SHAVE
        pairs, layout = candidates.pairs(facts=True), exact["pairs"].table
        shares = [axis.shares for axis in candidates.axes]
        tables = (np.outer(shares[one], shares[other]).ravel() for one, other in layout.cliques)
        expected = candidates.rows * np.concatenate([*tables])
        chance = layout.sum_each(np.sqrt(candidates.cap * expected))
        floors = MEAN_ABSOLUTE_NORMAL * np.hypot(candidates.sigma * layout.cells, chance)
        scores = exact["pairs"].errors(expected) - np.rint(floors).astype(np.int64)
        names = np.array(
            [candidates.axes[given].classes.name.partition("\x1f")[0] for given, _ in pairs]
        )
        facts: list[str] = []
        for number in range(1, _MOST_FACTS + 1):
            offered = np.flatnonzero(~np.isin(names, facts))
            place = curator.select(f"fact {number}", scores[offered].with_zero(), rho / _MOST_FACTS)
            if place == len(offered):
                break
            facts.append(str(names[offered[place]]))
        return state.plus(Facts(facts))
