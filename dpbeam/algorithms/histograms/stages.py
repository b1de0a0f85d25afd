"""The stages of the combined histograms: the cap, and then the noisy counts."""

from dataclasses import dataclass, replace

import numpy as np

from dpbeam.algorithms.discovery.contributions import Contributions, kept_by_cap
from dpbeam.algorithms.discovery.size_check import NoisyRows
from dpbeam.algorithms.histograms.layout import Layout
from dpbeam.algorithms.histograms.measuring import Measuring
from dpbeam.algorithms.histograms.model import HistogramModel, Release
from dpbeam.algorithms.histograms.shapes import counts_of, shapes_of
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.privacy.bounding import MAX_CHOSEN_CAP
from dpbeam.privacy.curator import Curator

_TYPICAL_CELLS = 200


def _cap(sizes: Contributions, epsilon: float) -> int:
    """Weighs noise against the rows dropped.

    The usual choice is for methods that make up for those rows, which this one does not.
    """
    kept = kept_by_cap(sizes.weights)[:MAX_CHOSEN_CAP]
    noise = np.sqrt(_TYPICAL_CELLS * sizes.sizes[: len(kept)] / (epsilon * kept))
    return 1 + int(np.argmin(noise - kept / sizes.rows / 2))


@dataclass(frozen=True)
class MeasureHistograms(Stage):
    """Adds one release to the model."""

    title = "Counting the combinations"

    layout: Layout
    sample_size: int | None
    epsilon: float
    """Of the whole release."""

    def _cap(self, state: State) -> int:
        if not self.layout.person:
            return 1
        return self.sample_size or _cap(state[Contributions], self.epsilon)

    def statistics(self, state: State) -> Statistics:
        descriptor, cap = self.layout.complete(state[DatasetDescriptor]), self._cap(state)
        return {
            f"{place}.{part}": counts_of(
                names, descriptor, 1 if shape.combination.per_person else cap
            )
            for place, shape in enumerate(shapes_of(self.layout, descriptor))
            for part, names in enumerate(shape.tables)
        }

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        layout, descriptor = self.layout, self.layout.complete(state[DatasetDescriptor])
        sizes = state.get(Contributions) or Contributions(1, np.array([float(state[NoisyRows])]))
        sizes = replace(sizes, cap=self._cap(state))
        histograms = Measuring(layout, descriptor, sizes, exact, curator).histograms(sizes.kept)
        if layout.left_out:
            curator.warn(
                f"Left out, being in no combination: {', '.join(map(repr, layout.left_out))}. "
                "To keep a column, add it to combo_dict. To silence this, exclude it."
            )
        if layout.person and not self.sample_size:
            curator.report(parameters=tuple(sizes.figures.items()))
        release = Release(
            epsilon=self.epsilon,
            descriptor=descriptor,
            person=layout.person,
            sizes=sizes,
            histograms=histograms,
        )
        earlier = state[HistogramModel]._releases if HistogramModel in state.values else ()
        return state.plus(HistogramModel([*earlier, release]))
