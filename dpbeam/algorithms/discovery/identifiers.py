"""Stops a job that protects single rows, if a column that may identify people repeats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dpbeam.algorithms.stage import Results, Stage, State, Statistics, Stop
from dpbeam.descriptors.identifiers import FEW_VALUES, MANY_ROWS, Suspect, repeats_message
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.value_counts import Labels, Repeats

_NAMED, _OTHERS = "repeats of each identifier", "repeats of what may be identifiers"
_SHARES = {_NAMED: 0.03, _OTHERS: 0.01}
"""Of a job. The first finds about as few repeats as a value needs rows to be released."""
_FALSE_ALARM = 1e-5


def _by_step(suspects: Sequence[Suspect]) -> dict[str, list[Suspect]]:
    steps = {step: [s for s in suspects if s.named == (step == _NAMED)] for step in _SHARES}
    return {step: own for step, own in steps.items() if own}


def identifiers_share(suspects: Sequence[Suspect]) -> float:
    """The share of a job's budget that the check needs."""
    return sum(_SHARES[step] for step in _by_step(suspects))


@dataclass(frozen=True)
class CheckIdentifiers(Stage):
    """An added or a replaced row moves a column's count of repeats by at most 1."""

    title = "Looking for people with several rows"

    suspects: Sequence[Suspect]
    takes_person_id: bool = True

    def statistics(self, state: State) -> Statistics:
        return {
            step: Repeats(
                dict(enumerate(Labels.where(s.field, s.identifying) for s in own)),
                None if step == _NAMED else MANY_ROWS,
            )
            for step, own in _by_step(self.suspects).items()
        }

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        for step, own in _by_step(self.suspects).items():
            share = _SHARES[step] / identifiers_share(self.suspects)
            noisy = curator.counts(step, exact[step], share)
            odds = math.log(len(own) / _FALSE_ALARM)
            sigmas = math.sqrt(2 * odds) if self.grant.rho else odds / math.sqrt(2)
            least = sigmas * noisy.sigma + (step == _OTHERS) * FEW_VALUES * MANY_ROWS
            if noisy.values.max() > least:
                name = own[noisy.values.argmax()].field.name
                raise Stop(repeats_message(name, takes_person_id=self.takes_person_id))
        return state
