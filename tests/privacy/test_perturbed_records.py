"""What `record` promises of the cells, the ledger and the order. The audit replays the rest."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import dpbeam
from dpbeam.algorithms.perturbing import shuffling
from dpbeam.algorithms.perturbing.settings import PerturbationConfig
from dpbeam.descriptors.header import Header
from dpbeam.local import perturbation
from dpbeam.privacy.conversion import epsilon_of
from dpbeam.privacy.randomizers import RowStreams
from dpbeam.privacy.randomness import Key
from tests.made_up import people

COPIES = 300_000
SCHEMA = {
    "columns": {name: {"type": "integer", "min": 0, "max": 2} for name in "abc"}
    | {"label": {"type": "category", "values": [0, 1]}}
}


def graded(rows=20_000):
    rng = np.random.default_rng(0)
    label = rng.integers(0, 2, rows)
    features = {
        name: rng.binomial(2, 0.5 + (label - 0.5) * tie)
        for name, tie in zip("abc", (0.8, 0.4, 0.1), strict=True)
    }
    return pa.table(features | {"label": label})


def plan_for(table, **settings):
    schema = dpbeam.load_schema(SCHEMA)
    config = PerturbationConfig(label="label", schema=schema, seed=1, **settings)
    return perturbation.make_plan(config, table, Header.of(table.schema), Key.draw(1))


def measured_epsilon(plan):
    """A lower bound on the log likelihood ratio of two opposite records, wrong 1 time in 10^9."""
    counts = []
    for seed, record in enumerate([(0, 0, 0, 0), (2, 2, 2, 1)]):
        copies = pa.table([np.full(COPIES, cell) for cell in record], ["a", "b", "c", "label"])
        output = perturbation.randomize_in_place(plan, copies, Key.draw(seed))
        cells = [np.rint(column.to_numpy()).clip(0, 2).astype(int) for column in output.columns]
        counts.append(np.bincount(np.ravel_multi_index(cells, (3, 3, 3, 2)), minlength=54))
    counts, doubt = np.array(counts), 1e-9 / (4 * 54)
    least = np.nan_to_num(stats.beta.ppf(doubt, counts, COPIES - counts + 1))
    most = np.nan_to_num(stats.beta.isf(doubt, counts + 1, COPIES - counts), nan=1)
    return math.log((least / most[::-1]).max())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"noise_type": "gaussian", "favor": "important"},
        {"noise_type": "piecewise", "correlation_threshold": 0.2},
        {"learning_share": 0},
    ],
    ids=str,
)
def test_opposite_records_are_within_the_likelihood_ratio(settings):
    plan, ledger = plan_for(graded(), epsilon=2.0, **settings)
    # The lower limit shows that the measurement would notice a little too much.
    assert 0.8 * ledger.pure_epsilon < measured_epsilon(plan) <= ledger.pure_epsilon <= 2.0


def test_the_same_measurement_catches_the_source():
    plan, ledger = plan_for(graded(), epsilon=2.0, calibration="source")
    assert measured_epsilon(plan) > 4 * 2.0
    assert (ledger.guarantee, ledger.epsilon, ledger.steps) == ("none", None, ())
    # Nor is it only the label, which gets no noise. Each feature gives its value away.
    lows = pa.table({name: np.zeros(10_000, int) for name in ("a", "b", "c", "label")})
    output = perturbation.randomize_in_place(plan, lows, Key.draw(0))
    assert max(np.abs(output[name]).max() for name in "abc") < 0.5


def test_a_rows_cluster_follows_its_released_cells_and_not_its_true_ones():
    plan, _ = plan_for(graded(), epsilon=12.0, favor="important", mi_weight=1.0)
    anchors = [p for p, cell in enumerate(plan.cells) if cell.distances is not None]
    (anchor,), other = anchors, 1 - anchors[0] % 2
    assert np.ptp(plan.cells[other].epsilons) > 0.1
    outputs = []
    for seed, true in enumerate((0, 2)):
        cells = [np.full(COPIES, true * (place == anchor)) for place in range(4)]
        output = perturbation.randomize_in_place(
            plan, pa.table(cells, [*"abc", "label"]), Key.draw(seed)
        )
        outputs.append(pd.crosstab(output[anchor].to_numpy(), output[other].to_numpy()).to_numpy())
    for released in range(3):
        assert stats.chi2_contingency([own[released] for own in outputs]).pvalue > 1e-6
    assert stats.chi2_contingency(outputs[0] + outputs[1]).pvalue < 1e-6


def test_no_digit_of_a_number_survives():
    rng = np.random.default_rng(0)
    schema = {"columns": {"x": {"type": "float", "min": 0, "max": 32}, "y": {"type": "boolean"}}}
    middles, labels = rng.integers(0, 32, 500) + 0.5, rng.random(500) < 0.5
    outputs = [
        dpbeam.perturb(
            pa.table({"x": middles + rng.uniform(-0.4, 0.4, 500), "y": labels}),
            label="y",
            epsilon=1e6,
            schema=schema,
            learning_share=0,
            seed=1,
        ).data
        for _ in range(2)
    ]
    assert outputs[0].equals(outputs[1])
    assert sorted(np.floor(outputs[0]["x"]) + 0.5) == sorted(middles)


def test_the_ledger_adds_up():
    ledger = dpbeam.perturb(people(), label="member", epsilon=9, delta=1e-7, seed=1).ledger
    assert (ledger.guarantee, ledger.unit) == ("differential_privacy", "one row, replaced")
    assert "presence is not hidden" in ledger.statement
    assert "the number of rows" in ledger.assumed_public
    rho, pure, delta = (
        sum(getattr(s, f) for s in ledger.steps) for f in ("rho", "epsilon", "delta")
    )
    assert 0 < delta <= 1e-7 / 2
    assert 8.9 < epsilon_of(rho, 1e-7 / 2) + pure <= 9
    assert dpbeam.Ledger.from_json(ledger.to_json()) == ledger


def test_it_is_local_only_when_nothing_is_learnt():
    local = dpbeam.perturb(
        graded(50), label="label", epsilon=1, schema=SCHEMA, learning_share=0, delta=0
    )
    assert (local.ledger.guarantee, local.ledger.delta) == ("local_differential_privacy", 0)
    central = dpbeam.perturb(graded(50), label="label", epsilon=1, schema=SCHEMA).ledger
    assert (central.guarantee, central.delta) == ("differential_privacy", 1e-9)


@pytest.mark.parametrize("share", [0, 0.2])
def test_a_learnt_schema_costs_double(share):
    def ledger(epsilon):
        schema = SCHEMA | {"origin": {"epsilon": epsilon, "delta": 1e-9}}
        return dpbeam.perturb(
            graded(50), label="label", epsilon=1, schema=schema, learning_share=share
        ).ledger

    found = ledger(0.5)
    assert (found.guarantee, found.epsilon) == ("differential_privacy", 2.0)
    assert found.delta == pytest.approx(1e-9 * (bool(share) + 1 + math.exp(0.5)), rel=1e-9, abs=0)
    with pytest.raises(dpbeam.UserError, match="proves nothing for a replaced row"):
        ledger(30)


def test_every_order_is_as_likely_as_any_other():
    cells, seen = pa.record_batch({"row": [0, 1, 2, 3]}), []
    for seed in range(2_400):
        lots = shuffling.Lots(RowStreams(Key.draw(seed), ("t",), 0, 4).words("order"), cells)
        shards = [shuffling.in_order([own], cells.schema) for _, own in shuffling.deal([lots], 3)]
        seen.append(str([row for shard in shards for row in shard["row"].to_pylist()]))
    counts = pd.Series(seen).value_counts()
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > 1e-6
