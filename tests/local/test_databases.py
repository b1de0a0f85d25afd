"""`dpbeam.synthesize_tables`, on tables whose ties are known."""

import gc
import json
import tracemalloc
from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import dpbeam
from benchmarks import related
from dpbeam import transforms
from tests.made_up import HOSPITAL, hospital

STORED = Path(__file__).parents[1] / "stored"
REAL, TABLES = hospital(), HOSPITAL["tables"]


def synthesize(tables=REAL, epsilon=6, changes=None, **settings):
    relations = {"tables": {n: TABLES.get(n, {}) | (changes or {}).get(n, {}) for n in tables}}
    return dpbeam.synthesize_tables(
        tables, relations=relations, epsilon=epsilon, seed=1, **settings
    )


def some(*names):
    tables = {name: REAL[name].drop(columns=["card"], errors="ignore") for name in names}
    return tables | {"wards": REAL["wards"]}


ALONE = {"stays": {"references": TABLES["stays"]["references"][:1]}}


@pytest.fixture(scope="module")
def made():
    return synthesize()


def check_keys(tables):
    for name, spec in ((n, TABLES[n]) for n in tables):
        assert not tables[name].duplicated(spec["key"]).any()
        assert tables[name][spec["key"]].notna().all(axis=None)
        for own in (own for own in spec.get("references", ()) if own["table"] in tables):
            given = tables[name][own["columns"]].dropna()
            keys = tables[own["table"]][TABLES[own["table"]]["key"]]
            assert {*given.itertuples(False, None)} <= {*keys.itertuples(False, None)}


def sizes(tables, parent, child):
    key = TABLES[parent]["key"][0]
    return tables[parent][key].map(tables[child][key].value_counts()).fillna(0).astype(int)


def test_keys_are_new_unique_and_never_orphaned(made):
    check_keys(made.data)
    assert not {*made.data["patients"].patient} & {*REAL["patients"].patient}
    assert not {*made.data["stays"].stay} & {*REAL["stays"].stay}
    assert {*made.data["cards"].card} == {1, 2}


def test_each_table_comes_back_in_its_own_form(made):
    for name, real in REAL.items():
        assert made.data[name].dtypes.to_dict() == real.dtypes.to_dict()
        assert len(made.data[name]) == pytest.approx(len(real), rel=0.08)
    assert made.data["drugs"].equals(REAL["drugs"])


@pytest.mark.parametrize(
    "link",
    [("patients", "stays"), ("patients", "policies"), ("patients", "cards"), ("stays", "doses")],
)
def test_the_sizes_of_groups_are_kept(made, link):
    real, synthetic = (sizes(own, *link).value_counts(normalize=True) for own in (REAL, made.data))
    assert real.sub(synthetic, fill_value=0).abs().sum() / 2 < 0.04


def test_a_size_goes_with_the_parents_columns(made):
    patients, stays = made.data["patients"], sizes(made.data, "patients", "stays")
    assert stays.groupby(patients.age >= 55).mean().tolist() == pytest.approx([0.6, 2.5], abs=0.25)
    assert (patients.cards_held == sizes(made.data, "patients", "cards")).all()


def test_a_grandchild_goes_with_its_grandparent(made):
    rows = made.data["doses"].merge(made.data["stays"]).merge(made.data["patients"])
    assert ((rows["size"] == "half") == (rows.age >= 55)).mean() > 0.9


def test_two_child_tables_agree(made):
    rows = made.data["cards"].merge(made.data["policies"])
    assert ((rows.colour == "yellow") == (rows.plan == "gold")).mean() > 0.9


def test_siblings_are_alike(made):
    diets = made.data["stays"].groupby("patient").diet.agg(["nunique", "size"])
    assert (diets["nunique"][diets["size"] > 1] == 1).mean() > 0.8


def test_a_public_row_suits_the_row_and_its_parent(made):
    rows = made.data["doses"].merge(made.data["drugs"]).merge(made.data["stays"], on="stay")
    assert (rows.unit_x == rows.unit_y).mean() > 0.99
    assert ((rows.form == "drip") == (rows.route == "vein")).mean() > 0.95
    patients = made.data["patients"].dropna()
    assert ((patients.home_ward == "B") == (patients.age < 55)).mean() > 0.9


def test_blank_references_stay_blank(made):
    assert made.data["patients"].home_ward.isna().mean() == pytest.approx(0.2, abs=0.03)
    assert made.data["stays"].card.isna().mean() == pytest.approx(1 / 3, abs=0.07)


def test_a_childs_date_follows_its_parents(made):
    rows = made.data["stays"].merge(made.data["patients"])
    days = (rows.start - rows.joined).dt.days
    assert days.min() >= 0
    assert days.median() == pytest.approx(20, abs=4)
    assert any(r["table"] == "stays" and "patients.joined" in r["rule"] for r in made.ledger.rules)


def test_one_ledger_covers_all_tables(made):
    ledger = made.ledger
    assert ledger.unit == "one row of 'patients' with all that hangs from it, added or removed"
    assert 0.9 < sum(ledger.shares().values()) <= 1
    assert "the whole table 'drugs', which is copied as it is" in ledger.assumed_public
    assert ledger.columns["doses.route"]["verdict"] == "kept"
    assert dpbeam.Ledger.from_json(ledger.to_json()) == ledger


@pytest.mark.parametrize("rows", [0, 1, 3, 150_000])
def test_a_saved_model_draws_any_number_of_units(made, tmp_path, rows):
    made.model.save(tmp_path / "model.json")
    drawn = dpbeam.DatabaseModel.load(tmp_path / "model.json").sample(rows, seed=2)
    assert len(drawn["patients"]) == rows
    assert {n: t.schema for n, t in drawn.items()} == {
        n: t.schema for n, t in made.model.sample(10).items()
    }
    if rows > 3:  # in several shards
        assert drawn["stays"]["stay"].num_chunks > 1
        check_keys({name: table.to_pandas() for name, table in drawn.items()})
    else:
        assert drawn == made.model.sample(rows, seed=2)


def test_a_shards_arrays_are_freed_without_the_cycle_collector(made):
    """The command seldom runs it, so they would pile up from shard to shard."""
    made.model.sample(5_000)
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        made.model.sample(5_000)
        assert tracemalloc.get_traced_memory()[0] < 500_000
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_stored_model_still_opens(tmp_path):
    path = STORED / "database_model_v1.json"
    tables = {n: t.to_pandas() for n, t in dpbeam.DatabaseModel.load(path).sample(500).items()}
    check_keys(tables)
    assert len(tables["doses"]) > 300
    (tmp_path / "m.json").write_text(json.dumps(json.loads(path.read_text()) | {"units": 1}))
    with pytest.raises(dpbeam.UserError, match="damaged"):
        dpbeam.DatabaseModel.load(tmp_path / "m.json")


def test_a_child_may_be_a_history():
    tables = some("patients", "stays", "doses", "drugs")
    stays = tables["stays"].sort_values(["patient", "start"])
    young = stays.patient.map(REAL["patients"].set_index("patient").age) < 55
    tables["stays"] = stays.assign(nth=stays.groupby("patient").cumcount() + 1, young=young)
    data = synthesize(tables, changes={"stays": ALONE["stays"] | {"order_by": "nth"}}).data
    check_keys(data)
    rows = data["stays"].merge(data["patients"])
    assert (rows.nth == rows.groupby("patient").cumcount() + 1).mean() > 0.99
    assert (rows.young == (rows.age < 55)).mean() > 0.85
    assert (rows.start >= rows.joined).mean() > 0.99


@pytest.mark.parametrize("ordered", [False, True])
def test_a_real_database_keeps_its_ties_and_its_scores(ordered, public_data):
    public_data("oulad")
    real = related.load("oulad")
    made = related.synthesize("oulad", real, ordered, epsilon=1, seed=0)
    figures = related.measure("oulad", real, made)
    assert figures["students to enrolments: ties"] < 0.45
    assert figures["enrolments to submissions: ties"] < 0.35
    assert figures["enrolments to submissions: sizes"] < 0.04
    assert figures["own course"] > 0.98
    scores = (pd.to_numeric(own["submissions"].score).mean() for own in (real, made))
    assert next(scores) == pytest.approx(next(scores), abs=2.5)


def test_a_ratio_across_a_key_is_found_and_no_rule_that_no_row_tests():
    rng, ids = np.random.default_rng(0), np.arange(8_000)
    rate, idle = rng.lognormal(3, 0.5, len(ids)).round(2), rng.random(len(ids)) < 0.4
    why = np.where(idle, rng.integers(10, 90, size=len(ids)), np.nan)
    staff, workers = pd.DataFrame({"id": ids, "rate": rate, "why": why}), ids[~idle].repeat(2)
    shifts = {"pay": (8 * rate[workers]).round(2), "miles": rng.integers(10, 90, size=len(workers))}
    reference = {"columns": ["id"], "table": "staff"}
    data, ledger, _ = dpbeam.synthesize_tables(
        {"staff": staff, "shifts": pd.DataFrame({"id": workers, **shifts})},
        relations={"tables": {"staff": {"key": "id"}, "shifts": {"references": [reference]}}},
        epsilon=3,
        seed=1,
    )
    rows = data["shifts"].merge(data["staff"])
    assert np.isclose(rows.pay, 8 * rows.rate, atol=0.006).mean() > 0.99
    assert [own["rule"] for own in ledger.rules if "staff.why" in own["rule"]] == []


@pytest.mark.parametrize("seed", range(2))
def test_an_order_across_a_key_does_not_displace_a_closer_one_within_the_row(seed):
    rng, ids = np.random.default_rng(seed), np.arange(8_000)
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=len(ids)), "D")
    placed = joined + pd.to_timedelta(rng.exponential(200, len(ids)).round(), "D")
    sent = placed + pd.to_timedelta(rng.integers(1, 6, size=len(ids)), "D")
    columns = {"people": {"joined": joined}, "orders": {"placed": placed, "sent": sent}}
    reference = {"columns": ["id"], "table": "people"}
    data = dpbeam.synthesize_tables(
        {name: pd.DataFrame({"id": ids, **own}) for name, own in columns.items()},
        relations={"tables": {"people": {"key": "id"}, "orders": {"references": [reference]}}},
        epsilon=2,
        seed=seed,
    ).data
    rows = data["orders"].merge(data["people"])
    assert (rows.sent - rows.placed).dt.days.between(1, 7).mean() > 0.98
    assert (rows.placed >= rows.joined).mean() > 0.98


def test_a_history_may_have_no_rows():
    tables = some("patients", "stays") | {"stays": some("stays")["stays"][:0]}
    changes = {"stays": ALONE["stays"] | {"order_by": "start"}}
    data = synthesize(tables, changes=changes, mechanism="mst").data
    assert len(data["stays"]) < 0.02 * len(data["patients"])


def test_a_time_in_a_key_stays_a_time():
    years = REAL["cards"].assign(year=2000 + REAL["cards"].card.astype(int)).drop(columns="card")
    spec = {"key": ["patient", "year"], "references": TABLES["cards"]["references"]}
    data = synthesize(some("patients") | {"years": years}, changes={"years": spec}).data["years"]
    assert not data.duplicated(["patient", "year"]).any()
    assert data.year.isin([2001, 2002]).mean() > 0.99


def test_tables_of_nothing_but_keys():
    tables = some("patients", "stays", "doses", "drugs")
    tables |= {
        n: tables[n][c]
        for n, c in {"stays": ["stay", "patient"], "doses": ["stay", "drug"]}.items()
    }
    tables["patients"] = tables["patients"][["patient", "home_ward"]]
    data = synthesize(tables, changes=ALONE).data
    check_keys(data)
    assert len(data["doses"]) == pytest.approx(len(REAL["doses"]), rel=0.1)
    halves = (data["doses"].drug >= 106).groupby(data["doses"].stay).nunique()
    assert (halves == 1).mean() > 0.85


def test_a_declared_cap_holds():
    changes = {"stays": ALONE["stays"] | {"max_rows_per_parent": 2}}
    data = synthesize(some("patients", "stays"), changes=changes, find_rules=False).data
    assert sizes(data, "patients", "stays").max() == 2


def test_faulty_keys_get_a_warning_each():
    tables = some("patients", "stays", "doses", "drugs")
    stays, doses = tables["stays"].astype({"patient": "Int64"}), tables["doses"].copy()
    stays.loc[:700, "patient"], stays.loc[701:1_400, "patient"] = pd.NA, np.arange(700)
    stays.loc[1_500:3_500, "stay"] = stays.stay[4_000:6_001].to_numpy()
    doses.loc[::5, "drug"] = 999
    twice = pd.concat([tables["patients"], tables["patients"][:600]])
    made = synthesize(tables | {"patients": twice, "stays": stays, "doses": doses}, changes=ALONE)
    check_keys(made.data)
    told = " ".join(made.ledger.warnings)
    for text in (
        "have a blank in",
        "no row of 'patients'",
        "keys twice",
        "another unit's",
        "'drugs'",
    ):
        assert text in told
    assert len(made.data["patients"]) == pytest.approx(len(REAL["patients"]), rel=0.03)


@pytest.mark.parametrize("empty", [["doses"], ["stays", "doses"], ["wards"], list(REAL)[3:]])
def test_a_table_may_have_no_rows(empty):
    tables = {name: own[:0] if name in empty else own[:3_000] for name, own in REAL.items()}
    if "drugs" in empty:
        del tables["doses"]
    check_keys(synthesize(tables, 2, mechanism="mst", rows=200).data)


def test_too_few_units_stop_the_job_early():
    with pytest.raises(dpbeam.UserError, match="too small") as error:
        synthesize({name: own[:12] for name, own in REAL.items()}, 0.5)
    assert error.value.spent[0] < 0.1


def test_a_schema_that_was_learnt_from_one_table_is_refused():
    schema = {"columns": {"age": "integer"}, "origin": {"epsilon": 1, "delta": 0}}
    with pytest.raises(dpbeam.UserError, match="schema of 'patients' was learnt"):
        synthesize(changes={"patients": {"schema": schema}})


def test_beam_gives_the_same_rows(tmp_path):
    tables = {
        name: pa.table(own).replace_schema_metadata() for name, own in hospital(2_000).items()
    }
    settings = {"relations": HOSPITAL, "epsilon": 4, "mechanism": "mst", "seed": 3}
    with beam.Pipeline(runner=transforms.LocalRunner(3)) as pipeline:
        given = {}
        for name, own in tables.items():
            pyarrow.parquet.write_table(own, tmp_path / f"{name}.parquet", row_group_size=700)
            given[name] = pipeline | name >> transforms.OpenTable(tmp_path / f"{name}.parquet")
        made = given | transforms.SynthesizeTables(**settings)
        options = transforms.WriteOptions(format="parquet")
        made.data | transforms.WriteTables(f"{tmp_path}/out/", options, ledger=made.ledger)
    for name, table in dpbeam.synthesize_tables(tables, **settings).data.items():
        assert pd.read_parquet(tmp_path / "out" / f"{name}.parquet").equals(table.to_pandas())
