import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dpbeam.algorithms.mechanisms.banding import banded
from dpbeam.descriptors.columns.category import CategoryColumn


def test_numerals_lie_by_value_and_words_nowhere():
    column = CategoryColumn(name="c", values=("10", "9", "N", "-1.5"), nullable=False)
    (positions,) = column.positions()
    np.testing.assert_array_equal(positions, [10, 9, np.nan, -1.5, np.nan])


def test_a_spike_has_a_band_to_itself_and_the_rest_weigh_alike():
    counts = np.array([*[10.0] * 20, 900, *[10.0] * 20])
    order, starts = banded(counts, np.arange(41.0), 5)
    assert order.tolist() == list(range(41))
    assert starts == (0, 10, 20, 21, 31)


def test_of_codes_in_no_order_the_largest_stay_apart():
    order, starts = banded(np.arange(20.0), np.full(20, np.nan), 4)
    assert order[:4].tolist() == [19, 18, 17, 16]
    assert starts == (0, 1, 2, 3, 4)


@given(
    st.lists(
        st.tuples(st.floats(-50, 1e6), st.none() | st.integers(0, 9)), min_size=1, max_size=60
    ),
    st.integers(4, 12),
)
def test_bands_hold_every_code_once_and_are_fewer(codes, bands):
    counts, positions = np.array(codes, float).T
    order, starts = banded(counts, positions, bands)
    assert sorted(order) == list(range(len(codes)))
    assert not starts or (starts[0] == 0 and (np.diff([*starts, len(codes)]) > 0).all())
    assert len(starts) < len(codes)
