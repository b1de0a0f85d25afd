"""Measures each attribute alone. It is the baseline that any other mechanism should beat."""

from dpbeam.algorithms.mechanisms.state import MechanismState


class Independent:
    max_order = 1
    count_error = 0.67

    def run(self, state: MechanismState) -> None:
        state.measure_once([], state.model.tree)


MECHANISM = Independent()
