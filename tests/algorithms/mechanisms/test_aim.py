import numpy as np
import pyarrow as pa
import pytest

import dpbeam
from dpbeam.algorithms.mechanisms.aim import _topping_up


def test_topping_up_spends_all_and_evens_out_what_it_can():
    costs, spent = np.array([1.0, 1.0, 2.0]), np.array([5.0, 0.0, 1.0])
    assert _topping_up(costs, spent, 5.0) == pytest.approx([0, 2, 3])
    assert _topping_up(costs, spent, 18.0) == pytest.approx([1, 6, 11])


def test_a_trend_too_faint_for_single_values_is_kept_in_bands():
    rng = np.random.default_rng(0)
    a = rng.integers(100, size=30_000)
    b = (a + rng.normal(0, 25, len(a))).clip(0, 99).astype(int)
    declared = {"type": "category", "values": list(range(100))}
    table, schema = pa.table({"a": a, "b": b}), {"columns": {"a": declared, "b": declared}}
    result = dpbeam.synthesize(table, epsilon=0.5, schema=schema, seed=1)
    assert any("in bands" in step.name for step in result.ledger.steps)
    drawn = np.corrcoef(result.data["a"], result.data["b"])[0, 1]
    assert drawn == pytest.approx(np.corrcoef(a, b)[0, 1], abs=0.06)


def test_three_columns_that_are_independent_in_pairs_are_measured_together():
    a, b = np.random.default_rng(0).integers(2, size=(2, 20_000))
    drawn = dpbeam.synthesize(pa.table({"a": a, "b": b, "c": a ^ b}), epsilon=1, seed=1).data
    a, b, c = (column.to_numpy() for column in drawn.columns)
    assert (a ^ b == c).mean() > 0.98
