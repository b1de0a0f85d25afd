import math
import random

import numpy as np
import pandas as pd
import pytest

from dpbeam import privacyhistos as privacy
from dpbeam.algorithms.histograms.digits.histograms import sample_codes
from dpbeam.errors import UserError
from dpbeam.privacy.randomness import Key

COMBOS = {
    "spd": ["shift_c", "pca_c", "dca_c"],
    "cp": ["company_c", "payment_c"],
    "fare": ["fare_n", "tips_n", "seconds_n", "miles_n"],
}
BINS = {
    "fare_n": [50, 5, 100],
    "tips_n": [20, 2, 50],
    "seconds_n": [5000, 100, 10000],
    "miles_n": [20, 2, 50],
}
TRIPS = pd.DataFrame(
    [[1004636, 0, 27, 76, 0, 1, 44, 14, 1440, 0], [2, 20, 3, 8, 77, 0, 51, 20, 99_999, 1]],
    columns=["taxi_id_i", "shift_c", "company_c", "pca_c", "dca_c", "payment_c", *BINS],
)


def histo(df, *settings, **keywords):
    bins, weights = privacy.create_private_histo(df, "h", *settings, **{"seed": 1} | keywords)
    assert sum(weights) == pytest.approx(1)
    return dict(zip(bins, weights, strict=True))


def crowd(*counts):
    codes = np.repeat(np.arange(len(counts)), counts)
    return pd.DataFrame({"id_i": np.arange(len(codes)), "h": codes})


def test_worked_values():
    before = TRIPS.copy()
    assert privacy.check_input(TRIPS, COMBOS, BINS) == 1
    df, num_decode, col_decode = privacy.pre_process(TRIPS, COMBOS, BINS)
    assert TRIPS.equals(before)
    assert df.iloc[0].to_dict() == {
        "taxi_id_i": 1004636,
        "spd": 1007600,
        "cp": 1271,
        "fare": 19172510,
    }
    assert num_decode["fare_n"] == {10 + k: 5.0 * k for k in range(11)} | {21: math.inf}
    assert col_decode["shift_c"] == ["spd", 1, 3]
    assert col_decode["payment_c"] == ["cp", 3, 4]
    assert col_decode["fare_n"] == ["fare", 0, 2]
    decoded = [privacy.col_decoder(BINS, num_decode, col_decode, 1130808, c) for c in COMBOS["spd"]]
    assert decoded == [13, 8, 8]


def test_the_basic_tables_bins(public_data, capsys):
    table = pd.read_csv(public_data("privacyhistos/ground_truth_test.csv"))
    privacy.histo_test(privacy.preprocess(table, COMBOS, BINS)[0], COMBOS)
    assert capsys.readouterr().out.splitlines() == [
        f"number of bins in {text}" for text in ("spd 198", "cp 3", "fare 90")
    ]


@pytest.mark.parametrize(
    ("code", "values"), [(10, [0]), (11, range(1, 6)), (20, range(46, 51)), (21, range(51, 101))]
)
def test_a_number_is_drawn_from_its_own_bin(code, values):
    random.seed(0)
    _, *decoders = privacy.preprocess(TRIPS, COMBOS, BINS)
    value = code * 10**6 + 101010
    assert {privacy.col_decoder(BINS, *decoders, value, "fare_n") for _ in range(600)} == set(
        values
    )
    with pytest.raises(UserError, match="no code of 'fare'"):
        privacy.col_decoder(BINS, *decoders, 1271, "miles_n")


def test_mixed_combinations_and_over_ninety_bins():
    bins = BINS | {"fare_n": [200, 1, 300]}
    df, *decoders = privacy.preprocess(TRIPS, {"h": ["fare_n", "pca_c"]}, bins)
    assert df.h.tolist() == [105476, 106108]
    assert [privacy.col_decoder(bins, *decoders, 106108, c) for c in ("fare_n", "pca_c")] == [51, 8]


@pytest.mark.parametrize(
    ("table", "combos", "bins", "message"),
    [
        (TRIPS.drop(columns="taxi_id_i"), COMBOS, BINS, "No column ends in _i"),
        (TRIPS.assign(car_i=1), COMBOS, BINS, "'taxi_id_i' and 'car_i' both end in _i"),
        (TRIPS.assign(note=1), COMBOS, BINS, "'note' has no suffix"),
        (TRIPS.assign(pca_c=[1, -7654]), COMBOS, BINS, "'pca_c' has negative values"),
        (TRIPS.assign(tips_n=[1, None]), COMBOS, BINS, "'tips_n' has missing values"),
        (
            TRIPS.assign(tips_n=[1, 7654.5]),
            COMBOS,
            BINS,
            "'tips_n' has values that are not integers",
        ),
        (TRIPS.assign(pca_c="x7654"), COMBOS, BINS, "'pca_c' has values that are not integers"),
        (TRIPS, COMBOS, {}, "'miles_n' is a number without bins"),
        (TRIPS, COMBOS, BINS | {"tips_n": [2, 0.5, 5]}, "'tips_n' must have whole numbers"),
        (TRIPS, {"h": ["pca"]}, BINS, "Did you mean 'pca_c'"),
        (TRIPS.assign(pca_c=10**14), COMBOS, BINS, "'spd' is too large to code"),
    ],
)
def test_bad_input(table, combos, bins, message, capsys):
    assert privacy.check_input(table, combos, bins) == 0
    shown = capsys.readouterr().err
    assert message in shown
    assert "7654" not in shown
    with pytest.raises(UserError, match=message):
        privacy.preprocess(table, combos, bins)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", [0, 1])
def test_by_default_one_persons_bin_stays_private(sample):
    df = pd.concat([crowd(3_000, 1_000), pd.DataFrame({"id_i": -1, "h": [7] * 5_000})])
    assert histo(df, sample, 3, 11, 10) == pytest.approx({0: 0.75, 1: 0.25}, abs=0.005)
    assert histo(df, sample, 3, 3, 1_000, domain=range(9))[7] == pytest.approx(3 / 4_003)


def test_an_empty_release_is_an_error():
    for df in (crowd(2, 1), crowd(0)):
        with pytest.raises(UserError, match=r"No bin of 'h' is left.*Pass domain"):
            histo(df, 1, 3, 11, 10)


def test_observed_bins_warn():
    with pytest.warns(UserWarning, match="not differentially private"):
        assert list(histo(crowd(50, 1), 1, 3, 11, 10, observed_bins=True)) == [0, 1]


@pytest.mark.parametrize("bins", [{}, {"domain": range(800)}])
def test_the_noise_has_the_scale_of_sensitivity_over_epsilon(bins):
    weights = np.array(list(histo(crowd(*[130] * 800), 1, 2, 9, 3, **bins).values()))
    assert (weights * 130 * 800).std() == pytest.approx(3 * math.sqrt(2), rel=0.12)


def test_a_domain_by_column():
    domain = {"payment_c": [0, 1, 12]}
    table, combos = (
        TRIPS.loc[[0] * 300].assign(taxi_id_i=range(300)),
        {"h": ["payment_c", "tips_n"]},
    )
    with pytest.raises(UserError, match="same domain to preprocess"):
        histo(privacy.preprocess(table, combos, BINS)[0], 1, 1, 1, 1, domain=domain)
    df = privacy.preprocess(table, combos, BINS, domain=domain)[0]
    weights = histo(df, 1, 1, 1, 1, domain=domain)
    assert list(weights) == [10_000 + 100 * p + t for p in (0, 1, 12) for t in range(10, 22)]
    assert weights[10117] > 0.95
    with pytest.warns(UserWarning, match="mostly noise"):
        assert np.count_nonzero(list(histo(df[:1], 1, 1, 9, 1, domain=domain).values())) > 9


def test_one_persons_wide_value_does_not_show_unannounced():
    table = pd.DataFrame({"id_i": range(501), "b_c": [7] * 500 + [100]})
    usual, widened = (privacy.preprocess(t, {"h": ["b_c"]}, {})[0] for t in (table[:500], table))
    for domain in ({"b_c": range(10)}, range(10, 20)):
        assert histo(usual, 1, 1, 1, 1, domain=domain)[17] > 0.95
        with pytest.raises(UserError, match="to preprocess"):
            histo(widened, 1, 1, 1, 1, domain=domain)
    with pytest.warns(UserWarning, match="how many digits the largest value of 'b_c'"):
        histo(widened, 1, 1, 1, 1)


def test_one_more_person_changes_nobody_elses_sample():
    ids, codes = pd.Series(np.arange(3_010) // 10), np.arange(3_010)
    more, fewer = (set(sample_codes(ids[n:], codes[n:], 2, Key.draw(1))) for n in (0, 10))
    assert (len(more - fewer), len(fewer - more)) == (2, 0)


def test_a_domain_too_large_to_list():
    table = TRIPS.loc[[0] * 300].assign(taxi_id_i=range(300))
    domain = dict.fromkeys(COMBOS["spd"], range(10_000))
    df = privacy.preprocess(table, {"h": COMBOS["spd"]}, BINS, domain=domain)[0]
    assert histo(df, 1, 1, 1, 1, domain=domain)[1_0000_0076_0000] > 0.9


@pytest.mark.parametrize(
    ("settings", "keywords", "message"),
    [
        ((1, 3, 2, 1), {}, "sensitivity is 2"),
        ((3, 3, 9, 1), {}, "sample is 3"),
        ((1, 0, 9, 1), {}, "sample_size is 0"),
        ((1, 3, 9, 0), {}, "epsilon must be"),
        ((1, 3, 9, 1), {"delta": 0}, "delta must"),
        ((1, 3, 9, 1), {"delta": 1e-6, "domain": [1]}, "Give one of"),
        ((1, 3, 9, 1), {"domain": []}, "list the combined codes"),
        ((1, 3, 9, 1), {"domain": {"a_c": [1]}}, "frame from preprocess"),
    ],
)
def test_bad_settings(settings, keywords, message):
    with pytest.raises(UserError, match=message):
        histo(crowd(5), *settings, **keywords)


@pytest.mark.parametrize("x", [0, 0.3])
def test_laplace_mechanism_noises_even_zero(x):
    draws = [privacy.laplaceMechanism(x, 12, 2, seed=seed) for seed in range(800)]
    assert type(draws[0]) is type(x)
    assert np.abs(np.array(draws) - x).mean() == pytest.approx(6, rel=0.12)
