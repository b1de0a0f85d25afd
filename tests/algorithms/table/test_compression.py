import numpy as np
import pyarrow as pa
import pytest

import dpbeam
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.table.compression import CompressDomains, PlanTable, TablePlans
from dpbeam.algorithms.table.merging import merge_codes
from dpbeam.descriptors.columns.base import Attribute
from dpbeam.descriptors.columns.category import CategoryColumn
from dpbeam.privacy.accountant import Grant
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.statistics.encoders import RowCodes
from tests.counting import one_ways

COLUMN = CategoryColumn(name="c", values=tuple("abcdef"), declared=True)


def compressed(counts):
    """Codes are a to f, blank, and anything else. The noise is about 10."""
    state = PlanTable().plan(State().plus(dpbeam.DatasetDescriptor((COLUMN,))))
    stage = CompressDomains(Grant("g", 0.005), feeds_model=False)
    curator = Curator(stage.grant, Key.draw(0))
    (table,) = stage.learn(state, {"": one_ways(np.array(counts))}, curator)[TablePlans]
    return table.compression, curator.receipt()


def expanded(compression, code):
    codes = compression.uncompress([np.full(1_000, code)], np.random.default_rng(0))
    return set(codes.codes["c"])


def test_rare_values_merge_and_come_back_as_themselves():
    compression, receipt = compressed([900, 500, 9, 9, 9, 9, 0, 0])
    assert compression.domain == {"c": 3}
    assert compression.lookups([0])[0][1][:6].tolist() == [0, 1, 2, 2, 2, 2]
    assert {2, 3, 4, 5} >= expanded(compression, 2) != set()
    assert compression.measurements[0].sigma == pytest.approx([10, 10, 20], rel=0.01)
    assert not receipt.warnings


def test_undeclared_cells_are_spread_over_the_values_with_a_warning():
    compression, receipt = compressed([900, 500, 0, 0, 0, 0, 300, 400])
    assert {0, 1} <= expanded(compression, compression.domain["c"] - 1) <= set(range(6))  # no blank
    assert "cells of 'c' are not among its values" in receipt.warnings[0]


@pytest.mark.parametrize(
    "cells", [pa.array(["a"]), pa.array([8], pa.int32()), pa.array([-1], pa.int32())]
)
def test_a_batch_that_is_not_encoded_is_refused(cells):
    with pytest.raises(dpbeam.UserError, match="EncodeColumns"):
        RowCodes([COLUMN], encoded=True)(BoundedTable(pa.record_batch({"c": cells})))


def test_pooled_amounts_give_no_blank_though_some_rows_are_spread():
    attribute = Attribute(name="x", size=4, replaced={3: None})
    merge = merge_codes(attribute, np.full(4, np.nan), np.array([400, 400, 200, 20]), 10, 4)
    assert [own.tolist() for own in merge.pooled(2).members] == [[0, 1], [2]]
