"""What became of each column, from its noisy counts: kept, coarsened or lost."""

import numpy as np

from dpbeam.algorithms.table.merging import LIKELY_SIGMAS, Merge
from dpbeam.descriptors.columns.base import Attribute
from dpbeam.privacy.ledger import Retention

REPLACED: Retention = {"verdict": "lost", "share": 1.0, "lost": 1.0, "error": 0.0}
"""Of an id."""
_CLEAR_SIGMAS, _NOTABLE_SHARE = 2.5, 0.002


class Retentions(dict[str, Retention]):
    """By column, before any row is drawn."""


def retention_of(
    attribute: Attribute, counts: np.ndarray, sigma: float, rows: float, merge: Merge
) -> Retention:
    rows, mapping = max(rows, 1.0), merge.mapping
    spread = frozenset(
        code
        for code in attribute.doubtful - {*attribute.parents.values(), *attribute.replaced}
        if code not in merge.members[mapping[code]] and len(merge.members[mapping[code]]) > 1
        if counts[code] > LIKELY_SIGMAS * sigma
    )
    usual = [
        c for c in range(attribute.size) if c not in attribute.doubtful | {*attribute.replaced}
    ]
    sharing = np.bincount(mapping[usual], minlength=mapping.max() + 1)
    merged = {code for code in usual if sharing[mapping[code]] > 1}
    merged |= {
        code for code, parent in attribute.parents.items() if mapping[code] == mapping[parent]
    }

    def share(codes: frozenset[int]) -> tuple[float, bool]:
        total = float(counts[sorted(codes)].sum())
        clear = total > max(_CLEAR_SIGMAS * sigma * len(codes) ** 0.5, _NOTABLE_SHARE * rows)
        return round(min(max(total / rows, 0.0), 1.0), 4), clear

    # Being merged or binned is certain, however few the rows. Being clamped may be noise.
    certain = (attribute.coarse - {*attribute.replaced}) | merged
    (lost, is_lost), (coarse, is_coarse) = share(attribute.lost), share(attribute.coarse | merged)
    if spread:
        lost, is_lost = share(attribute.lost | spread)[0], is_lost or share(spread)[1]
    if is_lost or not usual:
        verdict, part = "lost", lost
    elif is_coarse or certain:
        verdict, part = "coarsened", coarse
    else:
        verdict, part = "kept", round(1 - lost, 4)
    return {"verdict": verdict, "share": part, "lost": lost, "error": round(sigma / rows, 4)}
