"""The stage that finds the static columns: those that never change within a person."""

from dataclasses import dataclass

from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.descriptors.header import Field
from dpbeam.privacy.bounding import TELLING_ROWS
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.marginals import Changes

_STRAY_SHARE, _STRAY_SIGMAS, _MOST_STRAYS = 0.02, 2.5, 0.25


class StaticColumns(frozenset[str]):
    """The names of the columns that are facts about a person."""


@dataclass(frozen=True)
class FindStaticColumns(Stage):
    title = "Learning about people"

    declared: frozenset[str]
    undeclared: tuple[Field, ...]

    def statistics(self, state: State) -> Statistics:
        changes = Changes(self.undeclared, max_rows=TELLING_ROWS)
        return {"changes": changes} if self.undeclared else {}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        static = set(self.declared)
        if exact:
            noisy = curator.counts("people in whom each column changes", exact["changes"], 1)
            several, *changing = noisy.values.tolist()
            strays = _STRAY_SHARE * several + _STRAY_SIGMAS * noisy.sigma
            if strays < _MOST_STRAYS * several:
                pairs = zip(self.undeclared, changing, strict=True)
                static |= {field.name for field, people in pairs if people < strays}
            else:
                curator.warn(
                    "Too few people have several rows to tell which columns never change. Declare "
                    "those with constant: true in a schema."
                )
        return state.plus(StaticColumns(static))
