"""The stage that finds the static columns: those that never change within a person."""

from dataclasses import dataclass

from dpbeam.algorithms.discovery.public_data import PublicRows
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

    def _public_shares(self, state: State) -> dict[str, float]:
        """Of the public units with several rows, those in which each column changes."""
        if not ((public := state.get(PublicRows)) and public.has_groups):
            return {}
        several, *changing = public.table.opened(public.result(self.statistics(state)["changes"]))
        shares = zip(self.undeclared, changing, strict=True)
        told = several * _STRAY_SHARE >= 1
        return {own.name: n / several for own, n in shares if told and own.name in public.columns}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        static = set(self.declared)
        if exact:
            noisy = curator.counts("people in whom each column changes", exact["changes"], 1)
            several, *changing = noisy.values.tolist()
            strays = _STRAY_SHARE * several + _STRAY_SIGMAS * noisy.sigma
            is_clear, theirs = strays < _MOST_STRAYS * several, self._public_shares(state)
            for field, people in zip(self.undeclared, changing, strict=True):
                share, is_static = theirs.get(field.name), is_clear
                if share is not None:  # it decides, unless the noisy count is clearly lower
                    is_lower = people < share * several - _STRAY_SIGMAS * noisy.sigma
                    is_static = share <= _STRAY_SHARE or (is_clear and is_lower)
                static |= {field.name} if is_static and people < strays else set()
            if not is_clear and len(theirs) < len(self.undeclared):
                curator.warn(
                    "Too few people have several rows to tell which columns never change. Declare "
                    "those with constant: true in a schema."
                )
        return state.plus(StaticColumns(static))
