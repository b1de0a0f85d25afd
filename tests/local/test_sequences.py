"""Each person's rows as a history, with `order_by`."""

import numpy as np
import pandas as pd
import pytest

import dpbeam
from dpbeam.errors import UserError
from tests.made_up import panel


def synthesize(frame, order_by, epsilon=5, **settings):
    settings = {
        "person_id": "person",
        "mechanism": "mst",
        "find_rules": False,
        "seed": 0,
    } | settings
    return dpbeam.synthesize(frame, epsilon=epsilon, order_by=order_by, **settings)


def before(frame, name, lag=1):
    return frame.groupby("person", sort=False)[name].shift(lag)


def histories(lengths):
    owners = np.repeat(np.arange(len(lengths)), lengths)
    rows = pd.DataFrame({"person": owners})
    return rows.assign(step=rows.groupby("person").cumcount() + 1)


@pytest.fixture(scope="module")
def release():
    return synthesize(panel(), "year")


@pytest.fixture(scope="module")
def real():
    return panel().sort_values(["person", "year"])


def test_rows_are_together_in_order_and_in_real_waves(release, real):
    data = release.data
    assert data.person.is_monotonic_increasing
    assert ((data.year - before(data, "year")).dropna() > 0).all()
    shares = [own.year.value_counts(normalize=True) for own in (real, data)]
    assert set(data.year) == set(real.year) and (shares[0] - shares[1]).abs().max() < 0.02
    gaps = [(own.year - before(own, "year")).value_counts(normalize=True) for own in (real, data)]
    assert gaps[0].sub(gaps[1], fill_value=0).abs().sum() / 2 < 0.06


def test_facts_across_rows_are_found_and_kept(release):
    data, last = release.data, before(release.data, "status")
    steps = data.groupby("person")[["age", "year"]].diff().dropna()
    assert (steps.age == steps.year).all()
    assert not ((last == "married") & (data.status == "single")).any()
    assert not (last == "dead").any() and (data.status == "dead").mean() > 0.03
    assert set(release.ledger.across_rows) == {
        "no person has one 'year' twice",
        "'age' advances with 'year'",
        "'status' never goes from married to single",
        "a history ends once 'status' is dead",
    }


@pytest.mark.parametrize("lag", [1, 4])
def test_a_persons_level_lasts(release, real, lag):
    real_one, drawn = (own.pay.corr(before(own, "pay", lag)) for own in (real, release.data))
    assert drawn == pytest.approx(real_one, abs=0.08) and real_one > 0.5


def test_each_column_keeps_its_own_distribution(release, real):
    data = release.data
    assert data[["age", "pay"]].mean().to_list() == pytest.approx(
        real[["age", "pay"]].mean(), rel=0.03
    )
    assert data.pay.isna().mean() == pytest.approx(0.1, abs=0.02)
    assert (
        data.status.value_counts(normalize=True) - real.status.value_counts(normalize=True)
    ).abs().max() < 0.03


def test_a_saved_model_draws_the_same_histories(release, tmp_path):
    release.model.save(tmp_path / "model.json")
    loaded = dpbeam.Model.load(tmp_path / "model.json")
    for rows in 1, 3_000:
        assert loaded.sample(rows, seed=1) == release.model.sample(rows, seed=1)
    women = loaded.sample(2_000, where={"sex": "F"}, seed=0).to_pandas()
    assert set(women.sex) == {"F"} and ((women.year - before(women, "year")).dropna() > 0).all()
    told = loaded.marginal("status").to_pandas().set_index("status").rows
    assert (told / told.sum() - release.data.status.value_counts(normalize=True)).abs().max() < 0.02


def test_the_order_of_the_input_does_not_matter(release, real):
    assert synthesize(real, "year").data.equals(release.data)


def test_a_walk_keeps_its_steps_and_its_returns():
    rng = np.random.default_rng(0)
    rows = histories(rng.integers(1, 12, 12_000))
    pages = rng.integers(6, size=len(rows))
    for step in range(2, 12):
        now = np.flatnonzero(rows.step == step)
        goes_back = (rng.random(len(now)) < 0.5) & (step > 2)
        pages[now] = np.where(
            goes_back, pages[now - 2], (pages[now - 1] + rng.integers(1, 3, len(now))) % 6
        )
    real = rows.assign(page=np.array(list("uvwxyz"))[pages])
    data = synthesize(real, "step", epsilon=1).data
    assert (data.step == data.groupby("person").cumcount() + 1).all()
    pairs = [pd.crosstab(before(own, "page"), own.page, normalize=True) for own in (real, data)]
    assert (pairs[0] - pairs[1]).abs().sum().sum() / 2 < 0.06
    returns = [(own.page == before(own, "page", 2))[own.step > 2].mean() for own in (real, data)]
    assert returns[1] == pytest.approx(returns[0], abs=0.04)


def test_a_trip_starts_when_and_where_the_last_one_ended():
    rng = np.random.default_rng(0)
    rows = histories(rng.integers(2, 9, 5_000))
    lasting, idle = (rng.integers(n, 90, len(rows)) for n in (5, 0))
    ends = (
        pd.Series(lasting + idle).groupby(rows.person).cumsum()
        + rng.integers(40_000, size=5_000)[rows.person]
    )
    rows["start"], rows["end"] = (
        pd.Timestamp("2024-03-01") + pd.to_timedelta(own, "min") for own in (ends - lasting, ends)
    )
    rows["to"] = rng.choice(["home", "work", "shop", "school"], len(rows))
    rows["origin"] = before(rows, "to").fillna("home")
    data = synthesize(rows.drop(columns="step"), "start", find_rules=True).data
    later = data[before(data, "end").notna()]
    assert (later.start >= before(data, "end").dropna()).all() and (
        data.end > data.start
    ).mean() > 0.99
    assert (later.origin == before(data, "to").dropna()).mean() > 0.98
    assert (data.end - data.start).mean().total_seconds() / 60 == pytest.approx(47, rel=0.15)


def test_a_counter_and_a_running_total_go_on_along_text_waves():
    rng = np.random.default_rng(0)
    rows = histories(rng.integers(1, 12, 5_000))
    rows["visit"] = rows.step + rng.integers(40, size=5_000)[rows.person]
    rows["total"] = pd.Series(rng.lognormal(3, 1, len(rows))).groupby(rows.person).cumsum().round(2)
    rows["step"] = "wave " + rows.step.astype(str)
    data = synthesize(rows, "step").data
    assert (
        data.step == "wave " + (data.groupby("person").cumcount() + 1).astype(str)
    ).mean() > 0.97
    steps = data.groupby("person")[["visit", "total"]].diff().dropna()
    assert (steps.visit == 1).all() and (steps.total >= 0).all()
    assert steps.total.mean() == pytest.approx(33, rel=0.3)


def test_ties_are_kept_and_blank_times_are_not():
    rng = np.random.default_rng(0)
    rows = histories(rng.integers(2, 7, 5_000)).drop(columns="step")
    rows["day"] = np.where(rng.random(len(rows)) < 0.1, np.nan, rng.integers(1, 9, len(rows)))
    data, ledger, _ = synthesize(rows, "day")
    assert data.day.notna().all() and not ledger.across_rows
    assert ((data.day - before(data, "day")).dropna() >= 0).all()
    ties = [own.dropna().duplicated().mean() for own in (rows, data)]
    assert ties[1] == pytest.approx(ties[0], abs=0.05)


def test_declared_rules_hold_in_histories():
    rng = np.random.default_rng(0)
    rows = histories(rng.integers(1, 7, 4_000)).drop(columns="step")
    rows["day"] = pd.bdate_range("2024-01-01", periods=200)[rng.integers(200, size=len(rows))].date
    rows["low"] = rng.integers(50, size=len(rows))
    rows["high"] = rows.low + rng.integers(30, size=len(rows))
    data = synthesize(rows, "day", schema={"rules": ["weekday(day) <= 5", "low <= high"]}).data
    assert (pd.to_datetime(data.day).dt.dayofweek < 5).all() and (data.low <= data.high).all()


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"person_id": None}, "Name that column with --person-id"),
        ({"order_by": "person"}, "is the person's id"),
        ({"order_by": "yaer"}, "year"),
        ({"exclude": ["year"]}, "Keep it"),
        ({"schema": {"rules": ["year = age + pay"]}}, "times are drawn first"),
    ],
)
def test_what_cannot_order_a_history_is_refused(settings, remedy):
    with pytest.raises(UserError, match=remedy):
        synthesize(panel(10), **{"order_by": "year"} | settings)


@pytest.mark.parametrize("rows", [0, 1, 300])
def test_a_table_with_next_to_no_steps_runs(rows):
    real = panel(300).drop_duplicates("person")[:rows]
    assert list(synthesize(real, "year", force=True).data) == list(real)


def test_spells_follow_on_and_none_comes_after_a_final_one():
    real = panel().sort_values(["person", "year"])[["person", "year", "status"]]
    real["until"] = before(real, "year", -1).fillna(real.year + 1).astype(int)
    data = synthesize(real, "year", find_rules=True).data
    assert (before(data, "until").dropna() == data.year[before(data, "until").notna()]).all()
    assert not (before(data, "status") == "dead").any()


def test_a_row_that_is_drawn_again_keeps_to_its_neighbours():
    real = panel().assign(low=lambda rows: rows.pay.fillna(0) // 2)
    data = synthesize(real, "year", schema={"rules": ["low * pay <= 600000"]}).data
    last = before(data, "status")
    assert not ((last == "dead") | (last == "married") & (data.status == "single")).any()


@pytest.mark.parametrize("hours", [[0], [9, 10, 11, 15]])
def test_timestamps_keep_to_their_times_of_day(hours):
    rng = np.random.default_rng(0)
    rows = histories(rng.integers(1, 7, 4_000)).drop(columns="step")
    after = 24 * rng.integers(400, size=len(rows)) + rng.choice(hours, len(rows))
    rows["at"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(after, "h")
    data = synthesize(rows, "at").data
    assert data["at"].dt.hour.isin(hours).mean() > 0.995 and not data["at"].dt.minute.any()


def test_waves_are_in_their_declared_order_and_none_comes_twice():
    waves = ["baseline", "month three", "year one", "exit"]
    rows = histories(np.random.default_rng(0).integers(1, 5, 4_000))
    rows["step"] = np.array(waves)[rows.step - 1]
    data = synthesize(
        rows,
        "step",
        schema={"columns": {"step": {"type": "category", "values": waves}}},
        rows=9_999,
    ).data
    assert (data.step == np.array(waves)[data.groupby("person").cumcount()]).all()
    assert any("'baseline', 'exit'" in text for text in synthesize(rows, "step").ledger.warnings)


def test_rows_with_no_time_do_not_stretch_the_range():
    rows = histories(np.random.default_rng(0).integers(2, 9, 4_000))
    data, ledger, _ = synthesize(rows.assign(step=rows.step.where(rows.step < 3)), "step")
    assert set(data.step) == {1, 2} and any("have no 'step'" in text for text in ledger.warnings)


def test_trips_within_one_day_do_not_overlap():
    rng = np.random.default_rng(0)
    rows = histories(rng.integers(2, 7, 3_000))
    start = pd.Timestamp("2023-01-10") + pd.to_timedelta(
        180 * rows.pop("step") + rng.integers(100, size=len(rows)), "min"
    )
    rows["start"], rows["end"] = (
        start,
        start + pd.to_timedelta(rng.integers(5, 80, len(rows)), "min"),
    )
    week = {"type": "datetime", "min": "2023-01-01", "max": "2023-01-11"}
    day = week | {"min": "2023-01-10"}
    data = synthesize(rows, "start", schema={"columns": {"start": week, "end": day}}).data
    assert ((data.start - before(data, "end")).dropna() >= pd.Timedelta(0)).mean() > 0.995


@pytest.mark.parametrize("seed", range(6))
def test_histories_keep_to_the_one_day_that_has_rows(seed):
    rng = np.random.default_rng(0)
    rows = histories(rng.integers(2, 5, 1_500)).drop(columns="step")
    day = pd.Timestamp("2022-03-01")
    rows["at"] = day + pd.to_timedelta(15 * rng.integers(96, size=len(rows)), "min")
    assert set(synthesize(rows, "at", epsilon=2, seed=seed).data["at"].dt.normalize()) == {day}


@pytest.mark.parametrize("type", [int, str])
def test_nanoseconds_since_1970_are_times(type):
    rng, start, month = np.random.default_rng(0), 17 * 10**17, 30 * 86_400 * 10**9
    rows = histories(np.full(4_000, 4)).drop(columns="step")
    rows["at"] = (start + rng.integers(month, size=len(rows))).astype(type)
    data, ledger, _ = synthesize(rows, "at")
    times = (data["at"].astype(int) - start) / month
    assert times.between(-0.05, 1.05).all() and not any("'at'" in text for text in ledger.warnings)
    gaps = times.groupby(data.person).diff().dropna()
    assert (gaps > 0).all() and gaps.mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_rare_large_amounts_keep_their_correlation_from_row_to_row(seed, tmp_path):
    """One cost is rare and lasts. The other has a lasting level, which rare bills swamp."""
    rng = np.random.default_rng(0)
    real = histories(np.full(8_000, 4))
    levels = rng.normal(size=(3, 8_000))[:, real.person]
    drifts = 0.3 * rng.normal(size=(2, len(real)))
    bills = (rng.random(len(real)) < 0.03) * rng.exponential(300, len(real))
    real["drugs"] = ((levels[0] > 1.3) * np.exp(4 + levels[1] + drifts[0])).round(2)
    real["care"] = (np.exp(3 + 0.5 * (levels[2] + drifts[1])) + bills).round(2)
    release = synthesize(real, "step", seed=seed)
    for name in "drugs", "care":
        wanted, drawn = (own[name].corr(before(own, name)) for own in (real, release.data))
        assert drawn == pytest.approx(wanted, abs=0.12)
    assert (release.data.drugs > 0).mean() == pytest.approx(0.1, abs=0.04)
    release.model.save(tmp_path / "model.json")
    loaded = dpbeam.Model.load(tmp_path / "model.json")
    assert loaded.sample(5_000, seed=1) == release.model.sample(5_000, seed=1)
