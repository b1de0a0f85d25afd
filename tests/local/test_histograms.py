import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from dpbeam.errors import UserError
from dpbeam.local.histograms import histograms
from dpbeam.privacy.conversion import epsilon_of
from tests.made_up import people, visits

STORED = Path(__file__).parents[1] / "stored" / "histograms_config_v1.yaml"
CONFIG = yaml.safe_load(STORED.read_text())
VISITS = visits().to_pandas()


@pytest.fixture(scope="module")
def release():
    return histograms(VISITS, STORED, epsilon=8, seed=1)


def test_people_come_back(release):
    data = release.data
    assert data.dtypes.equals(VISITS.dtypes)
    assert not set(data.patient) & set(VISITS.patient)
    assert data.groupby("patient")[["sex", "plan", "born"]].nunique().max().max() == 1
    real, synthetic = (table.groupby("patient").size() for table in (VISITS, data))
    assert len(synthetic) == pytest.approx(len(real), rel=0.03)
    assert (synthetic > 15).mean() == pytest.approx((real > 15).mean(), abs=0.02)


def test_the_number_of_rows_follows_the_first_per_person_combination(release):
    shares = [(table.plan == "chronic").mean() for table in (VISITS, release.data)]
    assert shares[1] == pytest.approx(shares[0], abs=0.06)


def test_a_chosen_cap_is_the_one_in_the_ledger():
    ledger = histograms(VISITS, CONFIG | {"sample_size": None}, epsilon=8, seed=1).ledger
    (step,) = (step for step in ledger.steps if step.name == "combination 'bill'")
    assert 15 < step.sensitivity == ledger.parameters["max_rows_per_person"] < 30


def test_a_shared_column_links(release):
    midwife = (release.data.seen_by == "midwife").groupby(release.data.sex).mean()
    assert midwife.tolist() == pytest.approx([0.4, 0], abs=0.04)


def test_a_rank_links(release):
    def ratio(data):
        medians = data.groupby("plan").cost.median()
        return medians["chronic"] / medians["basic"]

    assert ratio(release.data) > 2
    assert ratio(histograms(VISITS, CONFIG | {"links": {}}, epsilon=8, seed=1).data) < 1.2


def test_all_declared_is_pure(release):
    ledger = release.ledger
    assert (ledger.epsilon, ledger.delta, ledger.rho) == (8, 0, 0)
    assert sum(step.epsilon for step in ledger.steps) == pytest.approx(8, rel=1e-3)
    assert "'patient'" in ledger.unit
    sensitivity = {step.name: step.sensitivity for step in ledger.steps}
    assert (sensitivity["combination 'patient'"], sensitivity["combination 'visit'"]) == (1, 8)


def test_a_model_draws_exactly_the_rows_asked_for(release, monkeypatch):
    monkeypatch.setattr("dpbeam.algorithms.synthesis.sampling._SHARD_ROWS", 300)
    data = release.model.sample(1_001, seed=1).to_pandas()
    assert len(data) == 1_001
    assert data.groupby("patient").born.nunique().max() == 1
    assert len(release.model.sample(0)) == 0


def test_each_epsilon_stands_by_itself():
    config = CONFIG | {"domain": {"sex": ["F", "M"]}}
    data, ledger, _ = histograms(VISITS, config, epsilon=[10, 1], delta=1e-6, seed=1)
    assert list(data) == ["epsilon", *VISITS]
    assert data.epsilon.value_counts().tolist() == pytest.approx([len(VISITS)] * 2, rel=0.15)
    assert (ledger.epsilon, ledger.delta) == (11, 1e-6)
    for epsilon, cap in [(1, 4), (10, 8)]:
        steps = [step for step in ledger.steps if step.stage.endswith(f"ε = {epsilon}")]
        spent = sum(s.epsilon for s in steps) + epsilon_of(sum(s.rho for s in steps), 1e-6 / 4)
        assert 0.9 * epsilon < spent <= epsilon
        assert sum(step.delta for step in steps) <= 1e-6 / 4
        assert {s.sensitivity for s in steps if s.name == "combination 'bill'"} == {cap}


def test_a_unique_value_is_not_published():
    odd = VISITS[:200].assign(patient="new", clinic="secret")
    data, ledger, _ = histograms(
        pd.concat([VISITS, odd]), CONFIG | {"domain": {}}, epsilon=8, seed=1
    )
    assert set(data.clinic) == set("ABCDEFGH")
    assert "secret" not in ledger.to_json()


def test_a_vast_sparse_domain_keeps_its_common_cells():
    rng = np.random.default_rng(0)
    cells = rng.integers(300, size=(20, 6))
    table = pd.DataFrame(cells[rng.integers(20, size=20_000)], columns=list("abcdef"))
    config = {"combo_dict": {"all": list(table)}, "domain": dict.fromkeys(table, range(300))}
    data = histograms(table, config, epsilon=1, seed=1).data
    assert len(data.merge(table.drop_duplicates())) > 0.95 * len(table)


def test_thin_cells_fall_back_on_each_columns_counts():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.binomial(19, 0.3, (5_000, 8)), columns=list("abcdefgh"))
    config = {"combo_dict": {"all": list(table)}, "domain": dict.fromkeys(table, range(20))}
    data, ledger, _ = histograms(table, config, epsilon=2, seed=1)
    assert data.mean().tolist() == pytest.approx([5.7] * 8, abs=0.4)
    assert any("'all'" in text and "too thin" in text for text in ledger.warnings)


def test_a_plain_table_with_a_schema():
    table = people(8_000)
    moments = [datetime.datetime(2024, 1, 1 + i % 28, 9) for i in range(8_000)]
    table = table.append_column("seen", pa.array(moments)).append_column(
        "tags", pa.array([[1]] * 8_000)
    )
    config = {
        "combo_dict": {"work": ["job", "pay"], "start": ["job", "since"], "seen": ["seen"]},
        "num_dict": {"pay": [300, 20, 400]},
    }
    schema = {"columns": {"pay": {"type": "float", "decimals": 2}, "age": "drop"}}
    data, ledger, _ = histograms(table, config, epsilon=20, schema=schema, seed=1)
    assert data.schema == table.select(["job", "pay", "since", "seen"]).schema
    data = data.to_pandas()
    assert data.pay.equals(data.pay.round(2))
    assert data.since.isna().groupby(data.job == "none").mean().tolist() == pytest.approx(
        [0, 1], abs=0.05
    )
    assert set(data.seen.dt.hour) == {9}
    assert any("no combination: 'member', 'tags'" in text for text in ledger.warnings)


def test_cells_that_do_not_fit_are_counted_with_noise_and_crash_nothing():
    fares = pd.Series(["7"] * 3_000 + ["-3"] * 1_000 + ["oops"] * 500 + [None] * 500, dtype=object)
    config = {"combo_dict": {"f": ["fare"]}, "num_dict": {"fare": [10, 5, 20]}}
    data, ledger, _ = histograms(pd.DataFrame({"fare": fares}), config, epsilon=5, seed=1)
    assert set(data.fare.value_counts(dropna=False).loc[lambda n: n > 9].index) == {
        0,
        *range(6, 11),
        None,
    }
    assert "20% of cells lie below" in ledger.to_json()
    assert "10% of cells could not be read" in ledger.to_json()


@pytest.mark.parametrize("changes", [{}, {"domain": {}}, {"sample_size": None}])
@pytest.mark.parametrize("rows", [0, 1])
def test_a_table_of_next_to_nothing_runs(changes, rows):
    assert list(histograms(VISITS[:rows], CONFIG | changes, epsilon=1, seed=1).data) == list(VISITS)


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"epsilon": [1, 1.0]}, "given twice"),
        ({}, {"epsilon": []}, "epsilon must be"),
        ({"sample_size": None}, {"epsilon": [1, 2]}, "need a sample_size"),
        ({"sample_size": {5: 3}}, {}, "no entry for ε = 1"),
        ({"domain": {}}, {"delta": 0}, "With delta 0"),
        ({}, {"exclude": ["cost"]}, "'cost' is excluded"),
        ({}, {"person_id": "Clinic"}, "'clinic' is an id"),
    ],
)
def test_refusals(changes, settings, message):
    with pytest.raises(UserError, match=message):
        histograms(VISITS, CONFIG | changes, **{"epsilon": 1} | settings)
