"""Every hard neighbour, and the cases that drive each sensitivity to its very limit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import dpbeam
from dpbeam.audit import replay
from dpbeam.audit.jobs import Job
from dpbeam.audit.neighbours import CANARY, GIANT, MARK, neighbours_of
from dpbeam.audit.tape import id_of
from dpbeam.descriptors.header import Header
from tests.made_up import people, visits

STORED = Path(__file__).parents[1] / "stored"


def reach(first, tables):
    """How far each step's input moves. Nothing may be found on the way."""
    assert not list(replay.check_recording(first))
    most = {}
    for name, table in tables.items():
        second = first.replay(table)
        assert not list(replay.compare(first, second)), name
        for step, share in replay.moves(first, second).items():
            most[step] = max(share, most.get(step, 0))
    return most


def hard(audit, wanted=""):
    found = neighbours_of(audit.job, audit.made, audit.made.table, seed=1)
    return {name: own.make() for name, own in found.items() if wanted in name}


def recorded(function, table, name="", **settings):
    job = Job.of_call(function, Header.of(table.schema), name, **settings)
    return replay.record(job, job.in_memory, table, seed=1, probing=False)


def with_rows(table, rows):
    return pa.concat_tables([table, pa.Table.from_pylist(rows, table.schema)])


def test_the_neighbours_are_hard(audit_of):
    audit = audit_of("synthesize people.csv --epsilon 8 --mechanism independent")
    table, tables = audit.made.table, hard(audit)
    usual = {tuple(row.values()) for row in table.to_pylist()}
    new = {
        n: [r for r in t.to_pylist() if tuple(r.values()) not in usual] for n, t in tables.items()
    }
    ends = (("first", 0), ("last", -1))
    assert not any(column.null_count for column in table.columns)
    assert all(text.isdecimal() for text in table["age"].to_pylist())
    assert set(new["the only blank"][0].values()) == {None}
    assert "." in new["the only decimal"][0]["age"]
    assert float(new["an extreme outlier"][0]["pay"]) >= 1e300
    assert new["a row unlike all others"][0]["job"] == MARK
    assert [tables[f"{CANARY}, {end}"]["job"][at].as_py() for end, at in ends] == [MARK, MARK]
    assert {len(own) - len(table) for own in tables.values()} == {0, 1}
    assert hard(audit) == tables


def test_synthesis_with_every_hard_neighbour(audit_of):
    audit = audit_of("synthesize people.csv --epsilon 8 --mechanism mst")
    most = reach(audit.first, hard(audit))
    assert set(most) == set(audit.first.outcome.ledger.steps)
    assert all(share > 0.5 for step, share in most.items() if step.threshold)
    assert {step.mechanism for step, share in most.items() if share == pytest.approx(1)} == {
        *("discrete_gaussian", "gaussian_thresholding", "exponential")
    }


@pytest.mark.parametrize("mechanism", ["aim", "swift", "independent"])
def test_each_mechanism_with_a_new_spelling(audit_of, mechanism):
    audit = audit_of(f"synthesize people.csv --columns 1-4 --epsilon 4 --mechanism {mechanism}")
    most = reach(audit.first, hard(audit, "a new spelling"))
    assert set(most) == set(audit.first.outcome.ledger.steps)
    assert max(most.values()) == pytest.approx(1)


def test_a_heavy_weight_reaches_the_limit_and_an_odd_one_stays_within(audit_of):
    audit = audit_of("synthesize: weights")
    most = reach(audit.first, hard(audit, "weight") | hard(audit, "ordinary"))
    weighted = [share for step, share in most.items() if step.sensitivity >= 1_024]
    assert len(weighted) > 2 and max(weighted) == pytest.approx(1)


@pytest.mark.parametrize("cap", ["", "--max-rows-per-person 1", "--max-rows-per-person 3"])
def test_a_person_reaches_the_cap_and_no_further(audit_of, cap):
    job = "synthesize visits.csv --epsilon 8 --mechanism mst --person-id patient --exclude day"
    audit = audit_of(f"{job} {cap}")
    tables = hard(audit, "a person")
    assert len(tables[GIANT]) == len(audit.made.table) + 100_000
    most = reach(audit.first, tables)
    assert max(most.values()) == pytest.approx(1)
    assert max(s for step, s in most.items() if step.stage == "model of rows") == pytest.approx(1)
    assert any(s > 0.2 for step, s in most.items() if step.threshold and step.stage == "search")


def test_a_replaced_row_with_every_hard_neighbour(audit_of):
    audit = audit_of("perturb people.csv --columns 1-5 --label member --epsilon 40")
    most = reach(audit.first, hard(audit))
    assert {step.stage for step, share in most.items() if share > 0.99} == {
        *("initialization", "statistics")
    }
    assert len(audit.first.tape.cells()) == 5 and replay.restated(audit.first)


@pytest.mark.parametrize("person", [False, True], ids=["row", "person"])
@pytest.mark.parametrize(("width", "method"), [(2, "auto"), (12, "auto"), (2, "kccm")])
def test_clustering_a_table_with_blanks(width, method, person):
    rng, names = np.random.default_rng(0), [f"x{place}" for place in range(width)]
    points = rng.choice([20, 50, 80], (3_000, 1)) + rng.normal(0, 4, (3_000, width))
    points[::6, 0] = np.nan
    table = pa.table([*points.T, ["a"] * 3_000, np.arange(3_000) // 2], [*names, "kind", "who"])
    declared = dict.fromkeys(names, {"type": "float", "min": 0, "max": 100})  # noqa: RUF024
    declared["kind"] = {"type": "category", "values": ["a", "b"]}
    declared |= {} if person else {"who": "category"}
    settings = {"person_id": "who", "max_rows_per_person": 3} if person else {"exclude": ["who"]}
    settings |= {"k": 3, "epsilon": 8, "method": method, "schema": {"columns": declared}}
    first = recorded(dpbeam.cluster, table, **settings)
    for value, kind in ((1e300, "b"), (np.nan, "new"), (-5, None)):
        row = {**dict.fromkeys(names, value), "x1": 0, "kind": kind, "who": -1}
        most = reach(first, {kind: with_rows(table, [row] * (50 if person else 1))})
        assert list(most) == list(first.outcome.ledger.steps)
        assert max(most.values()) == 1


def test_one_person_moves_every_histogram_by_just_its_sensitivity():
    table = visits()
    first = recorded(
        dpbeam.histograms, table, config=STORED / "histograms_config_v1.yaml", epsilon=1
    )
    rows = [row | {"patient": "new"} for row in table[:900].to_pylist()]
    most = reach(first, {"everywhere": with_rows(table, rows)})
    assert len(most) == 15
    assert set(most.values()) == {1}


@pytest.mark.parametrize("repeats", [False, True], ids=["going on", "stopping"])
@pytest.mark.parametrize(
    ("function", "settings"),
    [
        (dpbeam.synthesize, {"mechanism": "independent"}),
        (dpbeam.cluster, {"k": 2}),
        (dpbeam.histograms, {"config": {"combo_dict": {"one": ["job"]}}}),
        (dpbeam.perturb, {"label": "job"}),
    ],
    ids=["synthesize", "cluster", "histograms", "perturb"],
)
def test_a_row_moves_each_count_of_repeated_ids_by_one(function, settings, repeats):
    who = np.arange(3_000) // (10 if repeats else 1) + 1
    table = people(3_000).select(["age", "job"]).append_column("patient_id", pa.array(who))
    table = table.append_column("c", pa.array([f"u{n}@example.org" for n in who]))
    first = recorded(function, table, epsilon=8, exclude=["patient_id", "c"], **settings)
    assert bool(first.outcome.refusal) == repeats
    again = {
        **table[:1].to_pylist()[0],
        "patient_id": 9_999 if repeats and first.job.replaces else 1,
    }
    most = reach(first, {"": with_rows(table[:-1] if first.job.replaces else table, [again])})
    checks = [share for step, share in most.items() if step.stage == "identifiers"]
    assert checks == pytest.approx([1] if repeats else [1, 1])


def test_a_fitted_kmeans_holds_nothing_exact():
    def fit(table, epsilon, seed):
        return dpbeam.KMeans(2, epsilon=epsilon, bounds=(0, 300), seed=seed).fit(table.to_pandas())

    table = people(1_000).select(["age", "pay"])
    most = reach(recorded(fit, table, epsilon=2), {"": with_rows(table, [{"age": 7, "pay": 1e9}])})
    assert max(most.values()) == 1


def test_the_anonymizer_publishes_nothing_but_its_randomised_cells():
    def resample(table, epsilon, seed):
        frame, own = table.to_pandas(), dpbeam.MIAdaptiveDPAnonymizer(epsilon, seed=seed)
        X, y = own.fit_resample(frame[["age", "job"]], frame["member"])
        return dpbeam.Perturbation(pd.concat([X, y], axis=1), own.ledger_, vars(own))

    table = people(1_500).select(["age", "job", "member"])
    first = recorded(resample, table, "perturb", epsilon=30)
    most = reach(first, {"": with_rows(table[:-1], [{"age": 900, "job": "spy", "member": False}])})
    assert {id_of(step) for step in most} >= set(replay.restated(first)) != set()


def test_a_table_is_made_up_for_every_stored_type(audit_of, tmp_path):
    types = [pa.binary(8), pa.decimal128(6, 2), pa.time32("ms"), pa.uint8(), pa.duration("s")]
    fields = [pa.field(f"c{place}", type, nullable=False) for place, type in enumerate(types)]
    stored = pa.schema([*fields, ("nested", pa.list_(pa.int8())), ("none", pa.null())])
    pyarrow.parquet.write_table(stored.empty_table(), tmp_path / "odd.parquet")
    (tmp_path / "learnt.yaml").write_text("columns: {}\norigin: {epsilon: 1, delta: 0.001}\n")
    job = "odd.parquet --exclude nested --epsilon 8 --delta 1e-15 --schema learnt.yaml"
    audit = audit_of(f"{job} --mechanism independent")
    assert audit.made.table.schema == pyarrow.parquet.read_schema(tmp_path / "odd.parquet")
    assert audit.first.claim[:2] == (8, 1e-15)
    tables = hard(audit, "an outlier below") | hard(audit, "the only blank")
    assert max(reach(audit.first, tables).values()) == pytest.approx(1)


def test_a_blank_row_of_a_file_replaces_one_row_and_two_are_too_many(audit_of):
    audit = audit_of("perturb people.csv --columns 1-2 --label job --epsilon 30")
    first = replay.record(audit.job, audit.job.on_files, audit.made.table, seed=0, probing=False)
    (one,) = hard(audit, "the only blank, first").values()
    assert not list(replay.compare(first, first.replay(one)))
    two = first.replay(pa.concat_tables([one[:-1], one[:1]]))
    assert "the true cells of 2 rows changed" in {own.text for own in replay.compare(first, two)}
