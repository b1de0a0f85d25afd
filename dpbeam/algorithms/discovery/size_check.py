"""A noisy count of the rows, which stops a run that cannot give anything useful."""

import math
from dataclasses import dataclass

from dpbeam.algorithms.discovery.diagnostics import about
from dpbeam.algorithms.stage import Results, Stage, State, Statistics, Stop
from dpbeam.privacy.accountant import Terms
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.marginals import RowCount

_TYPICAL_SHARE = 0.1
_DECLARED_SIGMAS, _UNDECLARED_SIGMAS = 3.0, 5.6
"""Below so many rows, even a value with half of them cannot be counted, or cannot be found."""


def least_rows(terms: Terms, columns: int, undeclared: int) -> int:
    sigmas = _DECLARED_SIGMAS + (_UNDECLARED_SIGMAS - _DECLARED_SIGMAS) * undeclared / columns
    return round(sigmas * math.sqrt(columns / (2 * _TYPICAL_SHARE * terms.rho)))


def check_size(noisy: int, least: int, units: str) -> None:
    if noisy < least:
        raise Stop(
            f"The table is too small for this budget: a noisy count gives roughly {about(noisy)} "
            f"{units}, and these settings need {about(least)}. Declare columns in a schema, keep "
            "fewer, or raise epsilon: `dpbeam plan` compares those for free. "
            "--force goes on regardless."
        )


class NoisyRows(int):
    """About how many units the table has."""


@dataclass(frozen=True)
class CountRows(Stage):
    title = "Counting the rows"

    least: int = 0
    """It stops the job at a noisy count under this."""

    def statistics(self, state: State) -> Statistics:
        return {"rows": RowCount()}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        rows = max(0, int(curator.counts("row count", exact["rows"], 1).values[0]))
        check_size(rows, self.least, "rows")
        return state.plus(NoisyRows(rows))
