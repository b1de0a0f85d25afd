"""Noises the combined histograms, under one grant of pure ε.

Each column's own counts come first. They tell which cells of a combination are likely, and they
place the rows whose cells are lost in the noise.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from dpbeam.algorithms.discovery.contributions import Contributions
from dpbeam.algorithms.histograms.config import LINK_WEIGHT, total_weight
from dpbeam.algorithms.histograms.denoising import back_off, standing_out, standing_out_by_stratum
from dpbeam.algorithms.histograms.layout import Layout
from dpbeam.algorithms.histograms.margins import SURE_SCALES, Margin, likeliest, margin_of, scale_of
from dpbeam.algorithms.histograms.model import ELSEWHERE, Histogram, Ranking
from dpbeam.algorithms.histograms.shapes import SIZE, Shape, axes_of, shapes_of, size_codes
from dpbeam.algorithms.stage import Results
from dpbeam.descriptors.columns.base import Attribute
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.drawing import Chooser
from dpbeam.privacy.curator import SHAVE, Curator, Noisy
from dpbeam.privacy.sparse_counts import noise_domain
from dpbeam.privacy.statistics.sparse_marginals import Axes, Codes, ExactCells, counts_at

_MARGINS_SHARE, _MARGINS_ERROR = (0.2, 0.5), 0.02
"""The columns' own counts get the share that brings their L1 error down to this, within limits."""
_LISTED = (1 << 10, 1 << 18)
_TRIAL_ROWS = (20_000, 400_000)
_RANK_STEPS = 32
_RANK_VARIANCE = 0.15
"""How far cells' mean ranks, from -1 to 1, are expected to vary before any is measured."""
_MOSTLY_NOISE = 0.5


class Measuring:
    """Noises one release's histograms. `exact` has each table of each combination, by place."""

    def __init__(
        self,
        layout: Layout,
        descriptor: DatasetDescriptor,
        sizes: Contributions,
        exact: Results,
        curator: Curator,
    ) -> None:
        self._shapes, self._axes = shapes_of(layout, descriptor), axes_of(descriptor)
        self._attributes = {attribute.name: attribute for attribute in descriptor.attributes}
        self._cap, self._exact, self._curator = sizes.cap, exact, curator
        self._roots = sum(map(math.sqrt, descriptor.domain.values()))
        bands = np.arange(self._axes.sizes[SIZE])
        people = np.bincount(size_codes(sizes.sizes), sizes.weights, len(bands))
        self._margins = {SIZE: Margin(bands, people / max(people.sum(), 1), bands)}
        self._totals: dict[bool, float] = {}
        """The noisy number of people (True) and of sampled rows (False)."""

    def _cells(self, place: int, part: int) -> ExactCells:
        return self._exact[f"{place}.{part}"]

    def _measure_margins(self, epsilon: float, extra: dict[str, float]) -> None:
        """`epsilon` is shared by the root of each attribute's size. Some have `extra`."""
        levels = {shape.combination.per_person for shape in self._shapes}
        unit = epsilon / (self._roots + len(levels))
        for per_person in sorted(levels):
            noisy = {}
            for place, shape in enumerate(self._shapes):
                if shape.combination.per_person == per_person:
                    cells = self._cells(place, 0)
                    for name in shape.drawn:
                        share = unit * math.sqrt(self._axes.sizes[name]) + extra.get(name, 0)
                        own = cells.marginal([name])
                        noisy[name] = self._curator.laplace(f"values of {name!r}", own, share)
            what = "people" if per_person else "sampled rows"
            whole = self._curator.laplace(what, cells.marginal([]), unit)
            sums = [whole, *noisy.values()]
            weights = [1 / (len(n.values) * n.sigma**2) for n in sums]
            total = max(float(np.average([n.values.sum() for n in sums], weights=weights)), 1)
            self._totals[per_person] = total
            for name, measured in noisy.items():
                self._margins[name] = margin_of(self._attributes[name], measured, total)
                self._warn_of_misfits(self._attributes[name], measured, total)

    def _warn_of_misfits(self, attribute: Attribute, noisy: Noisy, total: float) -> None:
        for code, note in attribute.notes.items():
            if noisy.values[code] > max(SURE_SCALES * scale_of(noisy), 0.005 * total):
                self._curator.warn(
                    f"In column {attribute.name!r}, about {min(noisy.values[code] / total, 1):.0%} "
                    f"of cells {note}."
                )

    def _measure_cells(self, place: int, epsilon: float) -> tuple[Codes, np.ndarray]:
        """The cells of a combination that stand out from the noise, with their counts."""
        combination = self._shapes[place].combination
        margins = {name: self._margins[name] for name in self._shapes[place].tables[0]}
        axes = Axes({name: len(margin.codes) for name, margin in margins.items()})
        # Over the open codes. A row with a closed one is not counted.
        exact = self._cells(place, 0).recoded(axes, {n: m.place_of for n, m in margins.items()})
        affordable = self._totals[combination.per_person] * epsilon / exact.mass
        shares = (margin.shares for margin in margins.values())
        listed, logs = likeliest(shares, int(np.clip(8 * affordable, *_LISTED)))
        name = f"combination {combination.name!r}"
        noisy = noise_domain(self._curator, name, exact, epsilon, listed=listed)
        likely, keep = np.isin(noisy.cells, listed), np.zeros(len(noisy.cells), bool)
        keep[likely] = standing_out_by_stratum(noisy.counts[likely], noisy.scale, np.floor(logs))
        keep[~likely] = standing_out(noisy.counts[~likely], noisy.scale, axes.size - len(listed))
        codes = axes.unpack(noisy.cells[keep])
        return {n: margins[n].codes[c] for n, c in codes.items()}, noisy.counts[keep]

    def _measure_ranking(self, place: int, epsilon: float) -> Ranking:
        """Measures a link: a row splits a fixed mass between two counts of its cell, by rank."""
        shape = self._shapes[place]
        combination, follows = shape.combination, self._axes.only(shape.follows)
        assert shape.by
        by = self._margins[shape.by]
        ranks = np.cumsum(by.shares) - by.shares / 2
        steps = np.rint(ranks * _RANK_STEPS).astype(np.int64)
        margins = {name: self._margins[name] for name in shape.follows}
        lookups = {name: np.append(m.codes, -1)[m.place_of] for name, m in margins.items()}
        axes = Axes(follows.sizes | {shape.by: len(by.codes)})
        exact = self._cells(place, 1).recoded(axes, lookups | {shape.by: by.place_of})
        noisy = self._curator.laplace(
            f"{'rows a person, by' if shape.by == SIZE else 'link of'} {combination.name!r}",
            exact.split(shape.follows, shape.by, steps, _RANK_STEPS),
            epsilon,
        )
        up, down = noisy.values.astype(float)
        mass = (up + down).clip(0)
        lean = (up - down) * mass / (mass**2 + 2 * noisy.sigma**2 / _RANK_VARIANCE)
        return Ranking(follows, shape.by, ndtri((0.5 + lean / 2).clip(0.005, 0.995)))

    def _histogram(self, shape: Shape, kept: Codes, counts: np.ndarray, trial: Codes) -> Histogram:
        """`trial` holds rows drawn from the combinations before, to size each group."""
        combination, given = shape.combination, self._axes.only(shape.given)
        total = self._totals[combination.per_person]
        groups, group_of = np.unique(given.pack(kept, len(counts)), return_inverse=True)
        rows = len(trial[shape.given[0]]) if shape.given else 1
        drawn = np.unique(given.pack(trial, rows), return_counts=True)
        expected = counts_at(drawn, groups) * total / rows
        wanted = {
            name: np.bincount(margin.codes, margin.shares * total, self._axes.sizes[name])
            for name, margin in self._margins.items()
            if name in shape.drawn
        }
        above, heights, floor = back_off(kept, counts, group_of, expected, wanted)
        if len(shape.tables[0]) > 1 and (lost := 1 - counts.sum() / total) > _MOSTLY_NOISE:
            self._curator.warn(
                f"In combination {combination.name!r}, about {lost:.0%} of rows are in cells too "
                "thin to tell from noise, so their columns were drawn one by one. Combine fewer "
                "columns, widen the bins, or raise epsilon."
            )
        ends = np.append(np.cumsum(np.bincount(group_of)), len(counts))
        weights = np.insert(above, ends, np.append(heights, 1))
        return Histogram(
            per_person=combination.per_person,
            given=given,
            groups=groups,
            chooser=Chooser(weights, np.diff(ends, prepend=0) + 1),
            options={n: np.insert(kept[n].astype(np.int32), ends, ELSEWHERE) for n in shape.drawn},
            floor=floor,
        )

    def histograms(self, rows: int) -> tuple[Histogram, ...]:
        """A histogram for each combination. `rows` is about how many were sampled."""
        epsilon = self._curator.grant.epsilon * SHAVE
        error = self._roots**2 * self._cap / (epsilon * max(rows, 1) * len(self._attributes))
        margins = epsilon * float(np.clip(error / _MARGINS_ERROR, *_MARGINS_SHARE))
        unit = (epsilon - margins) / total_weight([shape.combination for shape in self._shapes])
        alone = {
            shape.drawn[0]: unit * shape.combination.weight
            for shape in self._shapes
            if len(shape.tables[0]) == 1
        }
        self._measure_margins(margins, alone)

        histograms, trial = [], Codes()
        trial_rows, rng = int(np.clip(4 * rows, *_TRIAL_ROWS)), self._curator.key.generator("trial")
        for place, shape in enumerate(self._shapes):
            none, share = np.zeros(0, np.int64), unit * shape.combination.weight
            if len(shape.tables[0]) == 1:
                kept, counts = {shape.drawn[0]: none}, none
            else:
                kept, counts = self._measure_cells(place, share)
            histogram = self._histogram(shape, kept, counts, trial)
            if shape.by:
                ranking = self._measure_ranking(place, share * LINK_WEIGHT)
                role = "sizing" if shape.by == SIZE else "ranking"
                histogram = replace(histogram, **{role: ranking})  # type: ignore[arg-type]
            if any(later.given for later in self._shapes[place + 1 :]):
                trial |= histogram.draw(trial, trial_rows, rng)
            histograms.append(histogram)
        return tuple(histograms)
