"""How a ledger is put in words, both in the terminal and on the release report."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dpbeam.privacy.ledger import RuleFacts

LARGEST_USEFUL_EPSILON = 10
NO_PROTECTION = "An ε this large gives next to no formal protection."
RETENTION = {
    "kept": "kept",
    "coarsened": "coarsened (in bins, or pooled as rare)",
    "lost": "lost (too rare, unreadable or replaced)",
    "distorted": "distorted (the rows stray from the noisy counts by this much)",
}
_ALIKE_SHOWN = 3
_NAME_OR_FIGURE = re.compile(r"""'[^']*'|"[^"]*"|[0-9][0-9,.]*""")
_OF_TABLE = re.compile(r"""([a-z ]+) in (['"].*['"])( of rows)?""")
_UNUSED = "unused"
_STAGES = {
    _UNUSED: "not used, though the guarantee counts it",
    "people": "counting people and their rows",
    "identifiers": "looking for people with several rows",
    "initialization": "learning the columns' types, ranges and values",
    "public data": "checking where the public data fits",
    "overlap": "checking that the public data holds other rows",
    "public rules": "checking the rules of the public data",
    "search": "looking again, for rarer values",
    "tails": "measuring the columns' tails",
    "moments": "measuring slopes",
    "compression": "counting each column's values",
    "model": "measuring how the columns go together",
    "static columns": "finding the columns that never change",
    "compression of persons": "counting people's own values",
    "compression of rows": "counting each column's values",
    "model of persons": "measuring how people's own facts go together",
    "model of rows": "measuring how the columns go together",
    "rules": "looking for rules",
    "rule checks": "counting the rows that break each rule, and learning its table",
    "correlation": "measuring how alike one person's rows are",
    "trends": "finding what holds along each person's rows",
    "steps": "measuring how each row follows from the last",
    "clipped marginals": "measuring those again, with each person clipped",
    "keys": "counting faulty keys",
    "shared keys": "counting faulty keys",
    "sizes": "counting each row's children",
    "references": "counting the references to public tables",
    "ties": "measuring the ties between tables, and among siblings",
    "facts": "choosing what a history depends on",
    "population": "counting the population",
    "histograms": "counting the combinations",
    "windows": "sampling people, and removing small cells",
    "clustering": "finding the centroids and their sizes",
    "statistics": "measuring mutual information, correlations and clusters",
    "cells": "randomising each row's cells",
    # Ledgers of version 1 may have these.
    "traits": "finding more values, and the columns that never change",
    "habits": "measuring how alike one person's rows are",
}


def with_unused(shares: Mapping[str, float]) -> dict[str, float]:
    """A ledger's `shares`, and what they leave if that would show."""
    rest = 1 - sum(shares.values())
    return {**shares, _UNUSED: rest} if shares and rest >= 0.005 else dict(shares)


def stage_in_words(stage: str) -> str:
    """With several releases in one run, a stage's name ends in its ε. In a database, it has its
    table's."""
    if found := _OF_TABLE.fullmatch(stage):
        return f"{stage_in_words(found[1])}, in {found[2]}"
    name, at, epsilon = stage.partition(" at ε")
    return _STAGES.get(name, name) + at + epsilon


def summed_up(shares: Mapping[str, float]) -> tuple[dict[str, float], dict[str, float]]:
    """A ledger's `shares` by what was done, in words; and by table, if it has several."""
    by_stage, by_table = defaultdict[str, float](float), defaultdict[str, float](float)
    for stage, share in with_unused(shares).items():
        found = _OF_TABLE.fullmatch(stage)
        by_stage[stage_in_words(found[1] if found else stage)] += share
        if found:
            by_table[found[2]] += share
    return dict(by_stage), dict(by_table)


def breaking(rule: "RuleFacts") -> str:
    """The noisy share of real rows that break it."""
    if rule["breaking"] is None or rule["error"] is None:
        return "not counted"
    return f"{rule['breaking']:.1%} ± {max(rule['error'], 0.001):.1%}"


def source_of(rule: "RuleFacts") -> str:
    return "from public data" if rule.get("public") else "found" if rule["found"] else "declared"


def odds(epsilon: float) -> str:
    """e^ε, rounded up, so that it never claims more than is proved."""
    places = 2 if epsilon >= 0.1 else 4
    return f"{math.ceil(math.exp(epsilon) * 10**places) / 10**places:,}"


def folded(warnings: Iterable[str]) -> Iterator[str]:
    """The warnings, with few of each kind. A wide table's, one a column, would bury the rest."""
    alike: dict[str, list[str]] = {}
    for text in warnings:
        alike.setdefault(_NAME_OR_FIGURE.sub("", text), []).append(text)
    for texts in alike.values():
        if len(texts) > _ALIKE_SHOWN + 1:
            rest = f"{len(texts) - _ALIKE_SHOWN:,} more warnings like that are in the ledger."
            texts = [*texts[:_ALIKE_SHOWN], rest]
        yield from texts
