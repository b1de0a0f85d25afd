"""Noises the combined histograms, under one grant of pure ε.

Each column's own counts come first. They tell which cells of a combination are likely, and they
place the rows whose cells are lost in the noise.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from dpbeam.algorithms.census import Census
from dpbeam.algorithms.denoising import back_off, standing_out, standing_out_by_stratum
from dpbeam.algorithms.histograms.budgeting import LINK_WEIGHT, total_weight
from dpbeam.algorithms.histograms.counts import (
    SIZE,
    Axes,
    Codes,
    Counts,
    Shape,
    axes_of,
    merge_cells,
    shapes_of,
    size_codes,
    tally,
)
from dpbeam.algorithms.histograms.layout import Layout
from dpbeam.algorithms.histograms.margins import SURE_SCALES, Margin, likeliest, margin_of, scale_of
from dpbeam.algorithms.histograms.model import ELSEWHERE, Histogram, Ranking, Release
from dpbeam.algorithms.histograms.population import settle_cap
from dpbeam.descriptors.column import Attribute
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.drawing import Chooser
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import SHAVE, Curator, Noisy
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.sparse_counts import ExactCells, noise_domain

_MARGINS_SHARE, _MARGINS_ERROR = (0.2, 0.5), 0.02
"""The columns' own counts get the share that brings their L1 error down to this, within limits."""
_LISTED = (1 << 10, 1 << 18)
_TRIAL_ROWS = (20_000, 400_000)
_RANK_STEPS = 32
_RANK_VARIANCE = 0.15
"""How far cells' mean ranks, from -1 to 1, are expected to vary before any is measured."""
_MOSTLY_NOISE = 0.5


class _Measuring:
    def __init__(
        self,
        layout: Layout,
        descriptor: DatasetDescriptor,
        census: Census,
        exact: Counts,
        curator: Curator,
    ) -> None:
        self._shapes, self._axes = shapes_of(layout, descriptor), axes_of(descriptor)
        self._attributes = {attribute.name: attribute for attribute in descriptor.attributes}
        self._cap, self._exact, self._curator = census.cap, exact, curator
        self._roots = sum(map(math.sqrt, descriptor.domain.values()))
        bands = np.arange(self._axes.sizes[SIZE])
        people = np.bincount(size_codes(census.sizes), census.weights, len(bands))
        self._margins = {SIZE: Margin(bands, people / max(people.sum(), 1), bands)}
        self._totals: dict[bool, float] = {}
        """The noisy number of people (True) and of sampled rows (False)."""

    def _sensitivity(self, per_person: bool) -> int:
        return 1 if per_person else self._cap

    def _exact_codes(self, place: int, part: int) -> tuple[Codes, np.ndarray]:
        exact = self._exact.get((place, part)) or merge_cells([])
        return self._axes.only(self._shapes[place].tables[part]).unpack(exact.cells), exact.counts

    def _exact_open(self, place: int, part: int) -> tuple[Axes, ExactCells]:
        """Over the open codes. A row with a closed one is not counted."""
        codes, counts = self._exact_codes(place, part)
        names = self._shapes[place].tables[part]
        axes = Axes({name: len(self._margins[name].codes) for name in names})
        codes = {name: self._margins[name].place_of[column] for name, column in codes.items()}
        fits = np.logical_and.reduce([column >= 0 for column in codes.values()])
        return axes, tally(axes.pack(codes, len(counts))[fits], counts[fits])

    def _measure_margins(self, epsilon: float, extra: dict[str, float]) -> None:
        """`epsilon` is shared by the root of each attribute's size. Some have `extra`."""
        levels = {shape.combination.per_person for shape in self._shapes}
        unit = epsilon / (self._roots + len(levels))
        for per_person in sorted(levels):
            sensitivity, noisy = self._sensitivity(per_person), {}
            for place, shape in enumerate(self._shapes):
                if shape.combination.per_person != per_person:
                    continue
                codes, counts = self._exact_codes(place, 0)
                for name in shape.drawn:
                    size = self._axes.sizes[name]
                    noisy[name] = self._curator.laplace(
                        f"values of {name!r}",
                        np.bincount(codes[name], counts, size).astype(np.int64),
                        unit * math.sqrt(size) + extra.get(name, 0),
                        sensitivity=sensitivity,
                    )
            what = "people" if per_person else "sampled rows"
            whole = self._curator.laplace(
                what, np.array([counts.sum()]), unit, sensitivity=sensitivity
            )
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
        sensitivity = self._sensitivity(combination.per_person)
        axes, exact = self._exact_open(place, 0)
        affordable = self._totals[combination.per_person] * epsilon / sensitivity
        shares = (self._margins[name].shares for name in axes.sizes)
        listed, logs = likeliest(shares, int(np.clip(8 * affordable, *_LISTED)))
        noisy = noise_domain(
            self._curator,
            f"combination {combination.name!r}",
            exact,
            epsilon,
            size=axes.size,
            listed=listed,
            sensitivity=sensitivity,
        )
        likely, keep = np.isin(noisy.cells, listed), np.zeros(len(noisy.cells), bool)
        keep[likely] = standing_out_by_stratum(noisy.counts[likely], noisy.scale, np.floor(logs))
        keep[~likely] = standing_out(noisy.counts[~likely], noisy.scale, axes.size - len(listed))
        codes = axes.unpack(noisy.cells[keep])
        return {n: self._margins[n].codes[c] for n, c in codes.items()}, noisy.counts[keep]

    def _measure_ranking(self, place: int, epsilon: float) -> Ranking:
        """A row splits a fixed mass between two counts of its cell, by its rank."""
        shape = self._shapes[place]
        combination, follows = shape.combination, self._axes.only(shape.follows)
        assert shape.by
        by = self._margins[shape.by]
        ranks = np.cumsum(by.shares) - by.shares / 2
        steps = np.rint(ranks * _RANK_STEPS).astype(np.int64).clip(0, _RANK_STEPS)
        axes, exact = self._exact_open(place, 1)
        codes = axes.unpack(exact.cells)
        cells = follows.pack(
            {n: self._margins[n].codes[codes[n]] for n in shape.follows}, len(exact.cells)
        )
        high = steps[codes[shape.by]]
        sums = [
            np.bincount(cells, exact.counts * s, follows.size) for s in (high, _RANK_STEPS - high)
        ]
        noisy = self._curator.laplace(
            f"{'rows a person, by' if shape.by == SIZE else 'link of'} {combination.name!r}",
            np.array(sums).astype(np.int64),
            epsilon,
            sensitivity=_RANK_STEPS * self._sensitivity(combination.per_person),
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
        expected = tally(given.pack(trial, rows)).at(groups) * total / rows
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
        """`rows` is about how many were sampled."""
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


def measure_histograms(
    layout: Layout,
    descriptor: DatasetDescriptor,
    census: Census,
    exact: Counts,
    sample_size: int | None,
    epsilon: float,
    grant: Grant,
    key: Key,
) -> tuple[Release, Receipt]:
    """`exact` was counted under the cap that `settle_cap` gives. `epsilon` is the whole run's."""
    curator, census = Curator(grant, key), settle_cap(census, sample_size, epsilon)
    histograms = _Measuring(layout, descriptor, census, exact, curator).histograms(census.kept)
    if layout.left_out:
        curator.warn(
            f"Left out, being in no combination: {', '.join(map(repr, layout.left_out))}. "
            "To keep a column, add it to combo_dict. To silence this, exclude it."
        )
    if layout.has_rules:
        curator.warn(
            "The histograms do not apply the schema's rules, so some rows may break them. "
            "`dpbeam synthesize` does apply them."
        )
    release = Release(
        epsilon=epsilon,
        descriptor=descriptor,
        person=layout.person,
        census=census,
        histograms=histograms,
        key_tag=key.tag,
    )
    chosen = tuple(census.figures.items()) if layout.person and not sample_size else ()
    return release, replace(curator.receipt(order=2), parameters=chosen)
