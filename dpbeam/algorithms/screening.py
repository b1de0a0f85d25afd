"""Stops a run that cannot give anything useful, after one cheap noisy count."""

import math
from dataclasses import dataclass, replace

from dpbeam.algorithms.verdicts import about
from dpbeam.descriptors.weighting import Weighting
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Grant, Terms
from dpbeam.privacy.curator import SHAVE, Curator

_TYPICAL_SHARE = 0.1
_DECLARED_SIGMAS, _UNDECLARED_SIGMAS = 3.0, 5.6
"""Below so many rows, even a value with half of them cannot be counted, or cannot be found."""


def least_rows(terms: Terms, columns: int, undeclared: int) -> int:
    sigmas = _DECLARED_SIGMAS + (_UNDECLARED_SIGMAS - _DECLARED_SIGMAS) * undeclared / columns
    return round(sigmas * math.sqrt(columns / (2 * _TYPICAL_SHARE * terms.rho)))


@dataclass(frozen=True, kw_only=True)
class Screening:
    """What a whole job asks of its stages, beyond what each does when it stands alone."""

    terms: Terms
    least_rows: int
    """0 never stops."""
    weighting: Weighting | None = None
    model_rho: float = 0.0
    """The model's own allotment. 0 if no model of rows follows."""
    spare: Grant | None = None
    """What the last stage did not need. It is the next one's."""
    searched: frozenset[str] = frozenset()
    """The columns whose values get a second search."""

    def after(self, curator: Curator) -> "Screening":
        """For the next stage, with all that `curator` has left."""
        if not self.model_rho:
            return self
        return replace(self, spare=curator.hand_over("spare", curator.remaining * SHAVE))

    def check(self, noisy_rows: int, rho: float) -> None:
        """`rho` bought `noisy_rows`. Nothing else leaves a job that stops here."""
        if not self.least_rows or noisy_rows >= self.least_rows:
            return
        spent, delta = self.terms.cost_of_stopping(rho)
        unit = "people" if self.terms.person_id else "rows"
        raise UserError(
            f"The table is too small for this budget: a noisy count gives roughly "
            f"{about(noisy_rows)} {unit}, and these settings need {about(self.least_rows)}. "
            f"Nothing was written, and only ε = {spent:.2g} (at δ = {delta:g}) was spent. "
            "Declare columns in a schema, keep fewer, or raise epsilon: "
            "`dpbeam plan` compares those for free. "
            "--force goes on regardless.",
            spent=(spent, delta),
        )
