from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.algorithms import tally
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.thresholding import Threshold

THRESHOLDS = {tally.VALUES: Threshold("s", "t", rho=0.5, delta=0.01, groups=1)}


def tally_of(texts, count=1):
    counts = np.full(len(texts), count)
    return tally.make_tally([(0, tally.VALUES, pa.array(texts, pa.string()), counts)])


def selected(batches, buckets):
    mergers = [tally.TallyMerger() for _ in range(buckets)]
    for texts in batches:
        for bucket, part in tally.split_tally(tally_of(texts, 3), buckets):
            mergers[bucket].add(part)
    parts = [tally.select_from(merger.total(), THRESHOLDS, Key.draw(0)) for merger in mergers]
    return tally.ExactSelection.merge(s for part in parts for s in part.values())


@given(
    st.lists(st.lists(st.text("ab", max_size=2) | st.text(min_size=7, max_size=150)), max_size=6),
    st.integers(2, 9),
)
def test_selection_does_not_depend_on_batches_or_buckets(batches, buckets):
    texts = [text for batch in batches for text in batch]
    selection = selected(batches, buckets)
    assert selection == selected([texts], 1)
    assert selection.distinct == len(set(texts))
    assert selection.exact == tuple(3 * Counter(texts)[text] for text in selection.texts)


def test_ids_spread_evenly():
    for pattern in ("{}", "https://example.org/a/long/shared/prefix/{}/and/a/shared/end"):
        parts = tally.split_tally(tally_of([pattern.format(n) for n in range(32_000)]), 16)
        assert max(len(part) for _, part in parts) < 2_300
