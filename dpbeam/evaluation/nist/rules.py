"""What sprints 2 and 3 of NIST's Differential Privacy Temporal Map Challenge measured.

The random choices repeat those of the contest's scorer: NumPy's legacy generator, at its seed.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dpbeam.errors import check_choice

CONTEST_SEED = 123_456
_PAIRS_DRAWN = 50


@dataclass(frozen=True, kw_only=True)
class Rules:
    name: str
    groups: tuple[str, str]
    pairs: tuple[tuple[str, str], ...]
    edges: Mapping[str, Sequence[int]]
    """Of the number columns. The first and last bins are open."""
    closed: Literal["left", "right"]
    miscount: int | None = None
    """A group whose row count is off by this many scores nothing."""
    route: tuple[str, str] | None = None
    person: str | None = None

    @property
    def columns(self) -> list[str]:
        named = [*self.groups, *itertools.chain(*self.pairs), *(self.route or ())]
        return list(dict.fromkeys([*named, self.person] if self.person else named))


def _sprint2() -> Rules:
    clock = [100 * hour + minute for hour in range(24) for minute in range(0, 60, 15)]
    incomes = ["INCTOT", "INCWAGE", "INCWELFR", "INCINVST", "INCEARN"]
    edges: dict[str, Sequence[int]] = {"AGE": range(20, 101, 5), "DEPARTS": clock, "ARRIVES": clock}
    edges |= dict.fromkeys(incomes, range(0, 100_001, 5_000))
    edges |= dict.fromkeys(["POVERTY", "HHWT", "PERWT"], range(0, 501, 20))
    categories = (
        "GQ SEX MARST RACE HISPAN CITIZEN SPEAKENG HCOVANY HCOVPRIV HINSEMP HINSCAID HINSCARE EDUC "
        "EMPSTAT EMPSTATD LABFORCE WRKLSTWK ABSENT LOOKING AVAILBLE WRKRECAL WORKEDYR"
    )
    names, rng = sorted([*categories.split(), *edges]), np.random.RandomState(CONTEST_SEED)
    drawn = (rng.choice(len(names), 2, replace=False) for _ in range(_PAIRS_DRAWN))
    return Rules(
        name="nist-sprint2",
        groups=("PUMA", "YEAR"),
        pairs=tuple((names[a], names[b]) for a, b in drawn),
        edges=edges,
        closed="right",
        miscount=250,
    )


def _sprint3() -> Rules:
    edges = dict.fromkeys(["fare", "tips", "trip_total", "trip_miles"], range(0, 91, 10))
    edges["trip_seconds"] = range(0, 1_801, 200)
    names = ["company_id", "dropoff_community_area", "payment_type", *edges]
    return Rules(
        name="nist-sprint3",
        groups=("shift", "pickup_community_area"),
        pairs=tuple(itertools.combinations(names, 2)),
        edges=edges,
        closed="left",
        route=("pickup_community_area", "dropoff_community_area"),
        person="taxi_id",
    )


METRICS = {rules.name: rules for rules in (_sprint2(), _sprint3())}


def rules_of(metric: str) -> Rules:
    check_choice("metric", metric, METRICS)
    return METRICS[metric]
