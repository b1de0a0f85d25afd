"""The quick ways to find a bin agree with the plain one."""

import numpy as np
import pytest

from dpbeam.descriptors.columns.binning import Binning


@pytest.mark.parametrize(
    "edges", [(-7.0, -3.0, 0.0, 1.0, 40.0), (0.0, 2.5, 9.0), (0.0, 1e9), (4.0,)]
)
def test_many_values_fall_in_the_same_bins_as_few(edges):
    values = np.random.default_rng(0).integers(-40, 200, 20_000) / 4
    values[:4] = np.nan, np.inf, -np.inf, 1e300
    expected = np.searchsorted(edges[1:], values, side="right")
    assert (Binning(edges=edges).bin_of(values) == expected).all()
