import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.make_taxi import chunks
from dpbeam.errors import UserError
from dpbeam.evaluation.nist.rules import METRICS
from dpbeam.evaluation.nist.scores import NistScorer, score_tables

SPRINT2, SPRINT3 = METRICS


def table(metric, rows, **columns):
    """Every column that is not given holds 1."""
    return pd.DataFrame(dict.fromkeys(METRICS[metric].columns, 1) | columns, index=range(rows))


def sprint3(real, synthetic):
    return score_tables(SPRINT3, real, synthetic)


def test_sprint3_by_hand():
    real = table(SPRINT3, 4, dropoff_community_area=[1, 1, 2, 2])
    synthetic = table(SPRINT3, 4, dropoff_community_area=[1, 1, 1, 2])
    scores = sprint3(real, synthetic)
    # The shares differ by 1/4 + 1/4, in the 7 of the 28 pairs that hold the dropoff.
    assert scores["k_marginal"] == pytest.approx(1000 * (1 - 7 / 28 * 0.5 / 2))
    assert scores["pickup_dropoff"] == pytest.approx(750)
    assert scores["conjunction"] == 1000
    assert scores["score"] == pytest.approx((937.5 + 750 + 1000) / 3)


def test_a_group_that_one_side_lacks_scores_nothing():
    scores = sprint3(table(SPRINT3, 2, shift=[0, 1]), table(SPRINT3, 2, shift=[1, 2]))
    assert scores["k_marginal"] == pytest.approx(1000 / 3)


@pytest.mark.parametrize(
    ("metric", "column", "a", "b", "same"),
    [
        (SPRINT3, "fare", 10, 19, True),
        (SPRINT3, "fare", 9, 10, False),
        (SPRINT3, "fare", -1, 0, False),
        (SPRINT3, "fare", 90, 9_000, True),
        (SPRINT3, "fare", 9_000, None, False),
        (SPRINT3, "trip_seconds", 1_799, 1_800, False),
        (SPRINT3, "trip_seconds", 1_800, 50_000, True),
        (SPRINT3, "company_id", 8, "08.0", True),
        (SPRINT2, "AGE", 0, 20, True),
        (SPRINT2, "AGE", 20, 21, False),
        (SPRINT2, "AGE", 100, 101, False),
        (SPRINT2, "INCTOT", -5, 0, True),
        (SPRINT2, "INCTOT", 100_001, 900_000, True),
        (SPRINT2, "DEPARTS", 746, 800, True),
        (SPRINT2, "DEPARTS", 800, 801, False),
    ],
)
def test_bins(metric, column, a, b, same):
    pairs = METRICS[metric].pairs
    holding = sum(column in pair for pair in pairs) / len(pairs)
    scores = score_tables(metric, *(table(metric, 1, **{column: [cell]}) for cell in (a, b)))
    assert holding > 0
    assert scores["k_marginal"] == pytest.approx(1000 if same else 1000 * (1 - holding))


def test_conjunction_by_hand():
    # Every archetype has 100 trips, and a tolerance of 5 to 50. So 96 and 105 are always like it,
    # and 49 and 151 never.
    real = table(SPRINT3, 200, taxi_id=np.repeat([7, 8], 100))
    ids = np.repeat([1, 2, 3, 4, 5], [96, 105, 100, 49, 151])
    assert sprint3(real, table(SPRINT3, len(ids), taxi_id=ids))["conjunction"] == pytest.approx(600)


@pytest.mark.parametrize(("extra", "score"), [(249, 1000), (250, 500)])
def test_sprint2_punishes_a_miscounted_group(extra, score):
    real = table(SPRINT2, 2, PUMA=["17-1", "39-1"])
    synthetic = table(SPRINT2, 2 + extra, PUMA=["17-1"] + ["39-1"] * (1 + extra))
    assert score_tables(SPRINT2, real, synthetic)["score"] == score


def plain_sprint3(real, synthetic):
    rules = METRICS[SPRINT3]
    both = pd.concat([real.assign(side=0), synthetic.assign(side=1)])
    for name, edges in rules.edges.items():
        both[name] = pd.cut(both[name], [-np.inf, *edges, np.inf], right=False, labels=False)

    def distance(groups, pair):
        counts = both.groupby([*groups, *pair, "side"]).size().unstack(fill_value=0)
        shares = counts / counts.groupby(groups).transform("sum")
        return (shares[0] - shares[1]).abs().groupby(groups).sum(min_count=1).fillna(2).mean()

    both["all"] = 0
    counts = [
        pd.concat([pd.crosstab(t.taxi_id, t[c]).add_prefix(c) for c in rules.groups], axis=1)
        for t in (real, synthetic)
    ]
    a, b = counts[0].to_numpy(), counts[1].reindex(columns=counts[0].columns, fill_value=0)
    rng, gaps = np.random.RandomState(123456), []
    for _ in range(50):
        taxi, slack = a[rng.randint(0, len(a))], rng.randint(5, 51, a.shape[1])
        shares = [(abs(side - taxi) <= slack).all(axis=1).mean() for side in (a, b.to_numpy())]
        gaps.append(abs(shares[0] - shares[1]))
    return {
        "k_marginal": 1000 - 500 * np.mean([distance(list(rules.groups), p) for p in rules.pairs]),
        "pickup_dropoff": 1000 - 500 * distance(["all"], rules.route),
        "conjunction": 1000 - 1000 * np.mean(gaps),
    }


def test_against_pandas(monkeypatch):
    monkeypatch.setattr("dpbeam.evaluation.nist.scores._CELLS_AT_ONCE", 2_000)
    monkeypatch.setattr("dpbeam.evaluation.nist.scores._BATCH_ROWS", 1_000)
    taxis = next(chunks(9_000, 0)).to_pandas().query("shift < 6")
    real = taxis[taxis.taxi_id % 2 == 0]
    synthetic = taxis[taxis.taxi_id % 2 == 1].sample(frac=1, random_state=0)
    scorer = NistScorer(SPRINT3, real)
    assert scorer.score(real)["score"] == 1000
    scores, expected = scorer.score(synthetic), plain_sprint3(real, synthetic)
    assert {part: scores[part] for part in expected} == pytest.approx(expected)
    assert max(expected.values()) < 999


def test_unused_dictionary_values_are_no_taxis():
    real = pa.table(table(SPRINT3, 100))
    ids = pa.DictionaryArray.from_arrays([1] * 100, [5, 6, 7])
    real = real.set_column(real.column_names.index("taxi_id"), "taxi_id", ids)
    assert sprint3(real, table(SPRINT3, 1))["conjunction"] == 0


@pytest.mark.parametrize(
    ("synthetic", "message"),
    [
        (table(SPRINT3, 1).rename(columns={"fare": "Fare"}), "column 'fare'.*Did you mean 'Fare'"),
        (table(SPRINT3, 0), "has no rows"),
        (table(SPRINT3, 1, tips="secret"), "column 'tips' holds text"),
        (table(SPRINT3, 1_001, shift=range(1_001)), "'shift' has over 1,000 values"),
    ],
)
def test_refusals(synthetic, message):
    with pytest.raises(UserError, match=message) as refusal:
        sprint3(table(SPRINT3, 1), synthetic)
    assert "secret" not in str(refusal.value)


def test_command_scores_each_epsilon_of_a_submission(dpbeam_command):
    table(SPRINT3, 1).to_parquet("real.parquet")
    table(SPRINT3, 2, epsilon=[1.0, 10.0], dropoff_community_area=[2, 1]).to_csv("out.csv")
    command = "evaluate", "real.parquet", "out.csv", "--metric"
    scores = json.loads(dpbeam_command(*command, SPRINT3, "--json").out)
    assert scores["pickup_dropoff"] == 500
    assert scores["by_epsilon"]["10"]["score"] == 1000
    assert "583.3 at ε = 1," in dpbeam_command(*command, SPRINT3).out
    assert "Did you mean 'nist-sprint3'" in dpbeam_command(*command, "sprint3").err
