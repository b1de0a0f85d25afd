"""The stage that checks drawn rows against the noisy counts, before any column is called kept."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dpbeam.algorithms.stage import PostProcessing, Results, State
from dpbeam.algorithms.synthesis.sampling import Sampler
from dpbeam.algorithms.table.compression import Compression, TablePlans
from dpbeam.algorithms.table.merging import PRESENT_SIGMAS, Merge
from dpbeam.algorithms.table.retention import Retentions
from dpbeam.descriptors.draft import Draft
from dpbeam.errors import UserError
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.ledger import Retention

_EXPLAINED_SIGMAS, _NOTABLE_SHARE, _SURELY_DRAWN = 3, 0.01, 10


def distortion(merge: Merge, codes: np.ndarray, weights: np.ndarray) -> float:
    """The total variation distance of these rows from the noisy counts, or 0 if chance explains it.

    A value that surely occurs and is in no row always counts.
    """
    merge = merge.apart or merge
    total, size = max(merge.counts.sum(), 1), len(merge.counts)
    # Rows of a code that is spread over others are expected there.
    shares, variances = (
        np.bincount(merge.mapping, merge.spread(own, 0), size)
        for own in (merge.counts / total, np.square(merge.sigmas / total))
    )
    drawn, rows = np.bincount(merge.mapping[codes], weights, size) / weights.sum(), len(codes)
    gaps, doubts = np.abs(drawn - shares), np.sqrt(variances + shares.clip(0) / rows)
    is_sure = (shares > PRESENT_SIGMAS * np.sqrt(variances)) & (shares * rows > _SURELY_DRAWN)
    is_off = (gaps - _EXPLAINED_SIGMAS * doubts).clip(0).sum() / 2 > _NOTABLE_SHARE / 2
    return float(gaps.sum() / 2) if is_off or (is_sure & (drawn == 0)).any() else 0.0


def checked_verdicts(
    verdicts: Mapping[str, Retention],
    names: Iterable[str],
    compression: Compression,
    draft: Draft,
    weights: np.ndarray,
) -> dict[str, Retention]:
    """With each of these columns called distorted, if it is so in the draft."""
    checked = dict(verdicts)
    for name in (n for n in names if n in verdicts and verdicts[n]["verdict"] != "lost"):
        if share := distortion(compression.merges[name], draft.codes[name], weights):
            checked[name] = {**verdicts[name], "verdict": "distorted", "share": round(share, 4)}
    return checked


@dataclass(frozen=True)
class CheckRows(PostProcessing):
    """It draws the very rows of the output's first shard. This is post-processing.

    If the output has none, the verdicts are of the rows that the model would give.
    """

    rows: int | None = None

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        sampler, verdicts = Sampler.of(state), dict(state.get(Retentions) or {})
        shard = next(sampler.shards(self.rows or (None if sampler.rows else 1)))
        try:
            drawn = sampler.drafts(shard, sampler.generator(shard, curator.key))
        except UserError:  # drawing the output fails too, and says why once the model is saved
            return state
        tables = zip(sampler.root.nodes[::-1], state[TablePlans][::-1], drawn[::-1], strict=False)
        for node, table, (draft, sizes) in tables:
            rows = draft, table.capped_weights(draft.rows, sizes)
            verdicts = checked_verdicts(verdicts, node.columns, node.model.compression, *rows)
        curator.report(columns=tuple(verdicts.items()))
        return state
