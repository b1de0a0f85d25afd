import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dpbeam
from tests.made_up import people, share, synthesize_text

MECHANISMS = ["aim", "mst", "swift", "independent"]


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_each_mechanism_keeps_what_it_should_and_spends_its_budget(mechanism):
    real = people(8_000).to_pandas()
    data, ledger, model = dpbeam.synthesize(real, epsilon=3, mechanism=mechanism, seed=0)
    assert list(data.dtypes.items()) == list(real.dtypes.items())
    assert len(data) == model.rows == pytest.approx(len(real), abs=150)
    assert set(data.job) == set(real.job)
    assert data.pay.median() == pytest.approx(real.pay.median(), rel=0.05)
    nurses = data.member[data.job == "nurse, night"].mean()
    assert nurses == pytest.approx(
        real.member.mean() if mechanism == "independent" else 0.9, abs=0.05
    )
    assert 0.9 * ledger.rho < sum(step.rho for step in ledger.steps) <= ledger.rho
    assert (ledger.epsilon, ledger.delta, ledger.seeded) == (3, 1e-9, True)


def test_unseeded_runs_differ_and_the_row_count_is_noisy():
    runs = [dpbeam.synthesize(people(), epsilon=1, mechanism="independent") for _ in range(8)]
    assert len({len(run.data) for run in runs}) > 1
    assert runs[0].data.slice(0, 100) != runs[1].data.slice(0, 100)
    assert not runs[0].ledger.seeded


def test_rows_and_further_samples():
    result = dpbeam.synthesize(
        people(), epsilon=5, mechanism="mst", rows=17, columns=["pay", "age"]
    )
    assert (len(result.data), result.data.column_names) == (17, ["age", "pay"])
    assert (
        result.model.sample(0).schema == result.model.sample(450_000).schema == result.data.schema
    )
    assert (
        result.model.sample(9, seed=1) == result.model.sample(9, seed=1) != result.model.sample(9)
    )


@pytest.mark.parametrize(("rows", "least", "most"), [(3_000, 0.1, 0.13), (100_000, 0, 0.02)])
def test_a_number_among_declared_columns_gets_the_budget_that_its_table_needs(rows, least, most):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(["x", "y"], rows) for name in "abcdefghi"})
    columns = {name: {"type": "category", "values": ["x", "y"]} for name in frame}
    frame["pay"] = rng.lognormal(8, 1, rows)
    columns["pay"] = {"type": "float", "min": 0, "max": 1e6}
    steps = dpbeam.synthesize(
        frame, epsilon=1, schema={"columns": columns}, mechanism="independent", seed=0
    ).ledger.steps
    spent = sum(step.rho for step in steps if step.name.startswith("quantiles"))
    assert least < spent / sum(step.rho for step in steps) < most


def test_a_full_schema_is_free_and_its_values_are_the_only_ones():
    schema = {
        "columns": {
            "sex": {"type": "category", "values": ["F", "M", "X"]},
            "n": {"type": "integer", "min": 1, "max": 5},
        }
    }
    table = pa.table({"sex": ["F", "M", "?", "M"] * 500, "n": [1, 2, 9, 2] * 500})
    data, ledger, _ = dpbeam.synthesize(table, epsilon=5, schema=schema, seed=0)
    assert {step.stage for step in ledger.steps} == {
        "population",
        "compression",
        "rules",
        "rule checks",
        "model",
    }
    assert ledger.threshold_delta == 0
    assert {"F", "M"} <= set(data["sex"].to_pylist()) <= {"F", "M", "X"}
    assert share(data["n"].to_pylist(), 5) == pytest.approx(0.25, abs=0.02)
    assert any("cells of 'n' lie above" in warning for warning in ledger.warnings)


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize(
    "columns",
    [
        {"a": [], "b": []},
        {"shift": ["1", "2"] * 500},
        {"count": [None] * 999, "same": ["7"] * 999},
        {"a": ["x"]},
    ],
    ids=["no rows", "one column", "empty and constant", "one row"],
)
def test_degenerate_tables_run(columns, mechanism):
    out, result = synthesize_text(columns, epsilon=5, mechanism=mechanism)
    assert list(out) == list(columns)
    for name, cells in columns.items():
        if len(cells) > 1:
            assert set(out[name]) == {cell or "" for cell in cells}
        else:
            assert set(out[name]) <= {"", "Unknown (rare)"}
            assert any(
                "too small for this budget" in w and "schema" in w for w in result.ledger.warnings
            )


def test_typed_columns_with_no_rows_keep_their_types():
    result = dpbeam.synthesize(people().slice(0, 0), epsilon=1, rows=5, seed=0)
    assert result.data.schema.types == people().schema.types
    assert any(
        "No range could be learnt for 'age'" in warning for warning in result.ledger.warnings
    )


def test_identifiers_are_named_and_never_copied():
    rows = range(5_000)
    columns = {
        "email": [f"p{n}@x.org" for n in rows],
        "key": [str(10**6 + 7 * n) for n in rows],
        "pay": [str(n % 900) for n in rows],
    }
    out, result = synthesize_text(columns, epsilon=3)
    assert not {*out["email"], *out["key"]} & {*columns["email"], *columns["key"]}
    named = [
        name
        for name in columns
        if any(
            f"{name!r} is unique, so it was taken for an id" in w for w in result.ledger.warnings
        )
    ]
    assert named == ["email", "key"]


def test_rare_values_become_unknown_and_other_never_shows():
    cities = ["Oslo"] * 2_000 + ["Rome"] * 1_500 + [f"hamlet {n // 2}" for n in range(500)]
    out, _ = synthesize_text({"city": cities}, epsilon=1)
    assert set(out["city"]) == {"Oslo", "Rome", "Unknown (rare)"}
    assert share(out["city"], "Unknown (rare)") == pytest.approx(0.125, abs=0.02)


def test_declared_ids_and_text_never_come_out():
    schema = {"columns": {"id": "id", "note": "text", "x": "drop"}}
    columns = {
        "id": [f"9{n}" for n in range(2_000)],
        "note": ["secret", None] * 1_000,
        "x": ["1"] * 2_000,
    }
    out, _ = synthesize_text(columns, schema=schema, rows=100)
    assert out.keys() == {"id", "note"}
    assert out["id"] == [str(n) for n in range(1, 101)]
    assert (share(out["note"], "[text]"), share(out["note"], "")) == (0.5, 0.5)


def test_a_frame_keeps_its_dtypes_and_labels_but_not_its_categories_or_index():
    rows = 3_000
    frame = pd.DataFrame(
        {
            0: pd.array([1, None, 3] * 1_000, "Int16"),
            "c": pd.Categorical(["a", "b"] * 1_499 + ["rare", "a"], ["a", "b", "rare", "unused"]),
            "t": pd.date_range("2024-01-01", periods=rows, freq="h", tz="Europe/Oslo"),
            "f": np.float32([0.1, 0.5, math.nan] * 1_000),
            "mixed": [1, "N", 2] * 1_000,
            "wait": pd.to_timedelta([1, 2, 3] * 1_000, "m"),
        },
        index=[f"patient {n}" for n in range(rows)],
    )
    data = dpbeam.synthesize(frame, epsilon=20, mechanism="mst", seed=0).data
    assert list(data.columns) == list(frame.columns)
    assert list(map(str, data.dtypes)) == list(map(str, frame.dtypes))
    assert list(data.c.cat.categories) == ["a", "b"]
    assert isinstance(data.index, pd.RangeIndex)
    assert set(data.f.dropna()) == set(frame.f.dropna())
    assert set(data.wait) == set(frame.wait)
    assert set(data.mixed) == {1, 2, "N"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mechanism": "gan"}, "Choose from aim"),
        ({"estimator": "x"}, "Choose from auto"),
        ({"rows": -1}, "rows must be"),
        ({"exclude": people().column_names}, "No column is left"),
        ({"columns": ["age"], "schema": {"columns": {"age": "id"}}}, "nothing to model"),
        ({"schema": "absent.yaml"}, "Cannot read the schema"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(dpbeam.UserError, match=message):
        dpbeam.synthesize(people(10), epsilon=1, **settings)


def test_a_narrow_dictionary_widens_rather_than_overflow():
    codes = np.random.default_rng(0).integers(0, 120, 3_000) * 1_000
    table = pa.table(pd.DataFrame({"c": pd.Categorical(codes)}))
    out = dpbeam.synthesize(table, epsilon=1, seed=0).data["c"]
    assert (out.type, len(out.unique()) > 128) == (pa.dictionary(pa.int32(), pa.int64()), True)


def test_half_a_surrogate_pair_is_only_a_cell():
    out, _ = synthesize_text({"a": ["Zo\udce9"] * 500})
    assert set(out["a"]) == {"Zo?"}


def test_it_starts_neither_beam_nor_jax():
    program = (
        "import sys, dpbeam, pyarrow as pa; dpbeam.synthesize(pa.table({'a': [1] * 9}), "
        "epsilon=1, force=True);"
        "print([name for name in ('apache_beam', 'jax') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
