from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.descriptors.header import Field
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.statistics.value_counts import WEIGHT, Labels, Repeats, SetUnion, ValueCounts
from tests.counting import KEY, merged_parts, result_of

GRANT = Grant("s", 0.5, 0.01)
LABELS = {0: Labels.where(Field("x", pa.string()), lambda cells: ~cells.blank)}
COUNTS = ValueCounts(LABELS, GRANT, "t")


def batch_of(texts):
    return pa.record_batch({"x": pa.array(texts, pa.string())})


def selected(batches, buckets):
    exact = result_of(COUNTS, [batch_of(texts * 3) for texts in batches], buckets)
    released = exact.release(Curator(GRANT, KEY))[0]
    return list(released.items()), exact._counts_of(0, released).tolist(), exact.distinct(0)._values


@given(
    st.lists(st.lists(st.text("ab", max_size=2) | st.text("abc", min_size=7)), max_size=6),
    st.integers(2, 9),
)
def test_selection_does_not_depend_on_batches_or_buckets(batches, buckets):
    texts = [text for batch in batches for text in batch]
    released, exact, distinct = selected(batches, buckets)
    assert (released, exact, distinct) == selected([texts], 1)
    assert distinct == len(set(texts))
    assert exact == [3 * Counter(texts)[text] for text, _ in released]


def test_ids_spread_evenly():
    for pattern in ("{}", "https://example.org/a/long/shared/prefix/{}/and/a/shared/end"):
        parts = merged_parts(COUNTS, [batch_of([pattern.format(n) for n in range(32_000)])], 16)
        assert max(map(len, parts.values())) < 2_300


def test_repeats_are_counted_across_batches_and_up_to_a_most():
    batches = [batch_of(["a", "b", None, None]), batch_of(["a"] * 9 + ["b", "c"])]
    counts = [result_of(Repeats(LABELS, most), batches, 3)._values[0] for most in (None, 4)]
    assert counts == [10, 5]


@pytest.mark.parametrize("lacked", range(6))
def test_a_row_backs_only_what_is_counted_and_its_weights_have_a_fixed_norm(lacked):
    labels = {i: Labels.where(Field(str(i)), lambda cells: ~cells.blank) for i in range(5)}
    row = pa.record_batch({str(i): pa.array(["new" * (i < lacked)]) for i in range(5)})
    parts = merged_parts(SetUnion(labels, GRANT, "t", across_columns=True), [row]).values()
    weights = [count for part in parts for count in part["count"].to_pylist()]
    assert len(weights) == lacked
    assert 0.9 * WEIGHT * bool(lacked) <= np.linalg.norm(weights) <= WEIGHT
