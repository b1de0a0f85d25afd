"""The stage that puts an ordered category's values in order, once all have been found."""

from dataclasses import dataclass

from dpbeam.algorithms.stage import Planning, State
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header


@dataclass(frozen=True)
class OrderLevels(Planning):
    header: Header

    def plan(self, state: State) -> State:
        descriptor = state[DatasetDescriptor]
        for own in (own for own in self.header.fields if own.levels):
            descriptor = descriptor.with_column(descriptor.by_name[own.name].in_order(own.levels))
        return state.plus(descriptor)
