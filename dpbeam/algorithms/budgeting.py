"""How a whole synthesis divides its budget. The split follows the header and schema alone."""

from typing import NamedTuple

from dpbeam.algorithms.fitting import MECHANISMS
from dpbeam.algorithms.initialization import budget_needs
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Schema
from dpbeam.privacy.accountant import Accountant, Allotment


class SynthesisBudget(NamedTuple):
    accountant: Accountant
    initialization: Allotment
    compression: Allotment
    model: Allotment


def split_budget(
    header: Header, schema: Schema, mechanism: str, epsilon: float, delta: float, seed: int | None
) -> SynthesisBudget:
    share, thresholding = budget_needs(header, schema)
    accountant = Accountant(epsilon, delta, seed=seed, thresholding=thresholding)
    one_way = (1 - share) * MECHANISMS[mechanism].one_way_share
    return SynthesisBudget(
        accountant,
        accountant.allot("initialization", share, delta_share=1),
        accountant.allot("compression", one_way),
        accountant.allot("model", 1 - share - one_way),
    )
