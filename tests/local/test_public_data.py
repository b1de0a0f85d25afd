"""Synthesis beside a public table, or an earlier model."""

import itertools

import numpy as np
import pandas as pd
import pytest

import dpbeam
from dpbeam import UserError
from tests.made_up import HOSPITAL, hospital, panel, people, visits, wages

JOBS = ["clerk", "nurse, night", 'the "boss"', "none"]


def survey(rows, seed, turned=0):
    """Each answer follows the one before. `turned` makes it follow in another way."""
    rng = np.random.default_rng(seed)
    answers = [rng.choice(6, rows, p=np.arange(6, 0, -1) / 21)]
    for _ in range(5):
        follows = rng.random(rows) < 0.6
        answers.append(np.where(follows, (answers[-1] + turned) % 6, rng.integers(6, size=rows)))
    return pd.DataFrame({f"q{n}": np.array(list("abcdef"))[own] for n, own in enumerate(answers)})


def distance(real, made, columns):
    shares = (own.value_counts(list(columns), normalize=True) for own in (real, made))
    return pd.Series.sub(*shares, fill_value=0).abs().sum() / 2


def two_way(real, made, columns=None):
    pairs = itertools.combinations(columns or real.columns, 2)
    return np.mean([distance(real, made, pair) for pair in pairs])


def made(table, epsilon, **settings):
    return dpbeam.synthesize(table, epsilon=epsilon, seed=1, **settings)


@pytest.fixture(scope="module")
def real():
    return survey(20_000, 0)


@pytest.fixture(scope="module")
def helped(real):
    return made(real, 0.1, public_data=survey(1_500, 1))


def test_a_small_budget_beats_both_the_public_table_and_itself_alone(real, helped):
    error = two_way(real, helped.data)
    assert error < two_way(real, survey(1_500, 1))
    assert error < 0.6 * two_way(real, made(real, 0.1, force=True).data)


def test_the_ledger_names_the_input_and_what_was_copied_and_stays_in_budget(helped):
    ledger = helped.ledger
    assert "a table in memory, which was given as public data" in ledger.assumed_public
    measured = [step.name.partition(": ")[2] for step in ledger.steps]
    assert ledger.copied and not {*ledger.copied} & {*measured}
    assert (ledger.epsilon, "none" in {step.mechanism for step in ledger.steps}) == (0.1, False)
    assert sum(ledger.shares().values()) <= 1 + 1e-9


def test_a_public_table_with_other_ties_is_not_believed(real):
    biased = survey(20_000, 1, turned=2)
    result = made(real, 1, public_data=biased)
    assert two_way(real, biased) > 0.2
    assert two_way(real, result.data) < 1.3 * two_way(real, made(real, 1).data)


def test_it_may_lack_columns_have_others_and_spell_names_in_another_case(real):
    public = survey(3_000, 1)[["q2", "q1", "q0"]].rename(columns=str.upper).assign(other=1)
    result = made(real, 0.3, public_data=public)
    assert list(result.data) == list(real)
    assert two_way(real, result.data, ["q0", "q1", "q2"]) < 0.04
    assert distance(real, result.data, ["q4", "q5"]) < 0.15


def test_values_of_the_private_table_alone_are_found_and_those_of_the_public_one_are_not_made(real):
    public = survey(3_000, 1).replace({"q0": {"c": "gone"}})
    table = made(real, 1, public_data=public).data
    assert (table.q0 == "c").mean() == pytest.approx((real.q0 == "c").mean(), abs=0.01)
    assert (table.q0 == "gone").mean() < 0.005


def test_a_table_too_small_to_learn_its_columns_takes_types_and_values():
    real = people(1_500).to_pandas(date_as_object=False)
    with pytest.raises(UserError, match="too small"):
        made(real, 0.1)
    result = made(real, 0.1, public_data=people(2_000, 1).to_pandas(date_as_object=False))
    table = result.data
    assert (dict(table.dtypes), set(table.job)) == (dict(real.dtypes), set(JOBS))
    assert table.age.between(18, 79).all()
    assert (table.since.isna() == (table.job == "none")).mean() > 0.99
    assert any("mostly follows the public data" in text for text in result.ledger.warnings)


def bills(rows, seed, *, adds_up=True):
    net, tax, other = np.random.default_rng(seed).integers(1, [900, 90, 90], (rows, 3)).T
    return pd.DataFrame({"net": net, "tax": tax, "total": net + (tax if adds_up else other)})


@pytest.mark.parametrize("adds_up", [True, False])
def test_a_public_rule_is_kept_only_if_it_holds_here_too(adds_up):
    result = made(bills(20_000, 0, adds_up=adds_up), 0.3, public_data=bills(2_000, 1))
    table, public = result.data, [own for own in result.ledger.rules if own.get("public")]
    assert (table.net + table.tax == table.total).mean() == pytest.approx(int(adds_up), abs=0.05)
    assert any(" = " in own["rule"] for own in public) == adds_up


def test_slopes_are_right_at_a_small_budget():
    rows = wages(24_000)
    real, public = rows[:20_000], rows[20_000:]

    def slopes(table):
        columns = [table.age, table.school, table.union == "yes", np.ones(len(table))]
        return np.linalg.lstsq(np.array(columns, float).T, np.log(table.wage), rcond=None)[0][:3]

    assert slopes(made(real, 0.2, public_data=public).data) == pytest.approx(slopes(real), rel=0.25)


def test_a_type_that_disagrees_is_named_and_that_column_is_learnt():
    real = people(20_000).to_pandas()[["age", "job", "member"]]
    public = people(2_000, 1).to_pandas().assign(age=lambda t: np.where(t.age > 40, "old", "young"))
    result = made(real, 1, public_data=public)
    (warning,) = [text for text in result.ledger.warnings if "disagree" in text]
    assert "'age'" in warning and "category in the public data" in warning
    assert result.data.age.mean() == pytest.approx(real.age.mean(), abs=1)


def test_no_id_or_free_text_of_the_public_table_is_copied(real):
    def with_people(table, letter):
        numbers = pd.Series(range(len(table))).astype(str)
        return table[["q0", "q1"]].assign(email=letter + numbers + "@b.org", note=letter + numbers)

    result = made(with_people(real, "x"), 1, public_data=with_people(survey(500, 1), "public"))
    assert "public1" not in result.data.to_csv() + result.model.descriptor.to_json()


def test_a_declared_schema_wins_over_the_public_values(real):
    spec = {"type": "category", "values": list("abcdefg")}
    schema, public = {"columns": dict.fromkeys(real, spec)}, survey(3_000, 1).replace("f", "z")
    table = made(real, 0.3, schema=schema, public_data=public).data
    assert {*table.to_numpy().ravel()} <= {*"abcdefg"}
    assert two_way(real, table) < 0.06


@pytest.mark.parametrize("has_weights", [True, False])
def test_weights_count_in_the_public_rows_if_they_have_them(real, has_weights):
    def weighted(table):
        return table.assign(w=np.where(table.q0 == "a", 3.0, 1.0))

    public = weighted(survey(3_000, 1)) if has_weights else survey(3_000, 1)
    table = made(weighted(real), 0.5, weight="w", max_weight=3, public_data=public).data
    share = np.average(real.q0 == "a", weights=weighted(real).w)
    assert (table.q0 == "a").mean() == pytest.approx(share, abs=0.025)


def test_an_earlier_model_is_a_prior_and_its_cost_is_stated(real, tmp_path):
    made(survey(20_000, 1), 2).model.save(tmp_path / "last.json")
    result = made(real, 0.1, public_data=tmp_path / "last.json")
    assert two_way(real, result.data) < 0.04
    assert "builds on the model 'last.json', which cost ε = 2" in " ".join(result.ledger.warnings)
    assert str(tmp_path) not in result.ledger.to_json()


def test_people_keep_their_constant_columns_and_their_numbers_of_rows():
    real = visits(3_000).to_pandas()
    table = made(real, 0.3, person_id="patient", public_data=visits(800, 1)).data
    own = table.groupby("patient")
    assert own[["sex", "born", "plan"]].nunique().max().max() == 1
    sizes = own.size().groupby(own.plan.first()).mean()
    assert sizes["chronic"] > 3 * sizes["basic"]
    assert ((table.seen_by == "midwife") & (table.sex == "M")).mean() < 0.002


def test_histories_take_their_course_from_public_ones():
    settings = {"person_id": "person", "order_by": "year", "public_data": panel(1_500, 1)}
    table = made(panel(3_000), 1, **settings).data.sort_values(["person", "year"])
    steps = table.groupby("person")[["age", "year"]].diff().dropna()
    assert (steps.age == steps.year).mean() > 0.97
    before = table.groupby("person").status.shift()
    assert (table.status[before == "married"] == "single").sum() == 0


def test_a_database_takes_ties_across_tables_from_a_public_one():
    tables = dpbeam.synthesize_tables(
        hospital(3_000), relations=HOSPITAL, epsilon=1, seed=1, public_data=hospital(1_500, 1)
    ).data
    doses = (
        tables["doses"].merge(tables["stays"], on="stay").merge(tables["patients"], on="patient")
    )
    assert len(doses) == len(tables["doses"]) > 0
    assert ((doses.age >= 60) == (doses["size"] == "half")).mean() > 0.85


@pytest.mark.parametrize(
    ("public", "words"),
    [
        (lambda real: real, "is the private input"),
        (lambda real: real[:500], "is the private input"),
        (lambda real: real[:0], "has no rows"),
        (lambda real: real.add_prefix("x"), "shares no column"),
        (lambda real: real.assign(**dict.fromkeys(real)), "no values for any column"),
    ],
)
def test_public_data_that_cannot_be_used_is_refused_at_no_cost(public, words):
    real = people(2_000).to_pandas()
    with pytest.raises(UserError, match=words) as error:
        made(real, 1, public_data=public(real))
    assert not any(error.value.spent or ())


def test_a_shuffled_sample_of_the_private_rows_is_found_by_a_noisy_count():
    real = people(20_000).to_pandas()
    with pytest.raises(UserError, match="shares most of its rows") as error:
        made(real, 1, public_data=real.sample(5_000, random_state=0))
    assert 0 < error.value.spent[0] < 0.5


@pytest.mark.parametrize(
    ("names", "words"),
    [(["stays"], "but not 'patients'"), (["wards"], "no rows for any private table")],
)
def test_a_public_database_needs_its_units(names, words):
    public = {name: hospital(300, 1)[name] for name in names}
    with pytest.raises(UserError, match=words):
        dpbeam.synthesize_tables(hospital(300), relations=HOSPITAL, epsilon=1, public_data=public)


def test_adult_at_a_small_budget_beats_its_public_tenth(public_data):
    rows = pd.read_csv(public_data("adult/adult.csv.gz"), dtype=object, keep_default_na=False)
    rows = rows.sample(frac=1, random_state=0)
    real, public = rows[:32_384], rows[32_384:35_622]
    table, words = made(real, 0.1, public_data=public).data, rows.columns[rows.nunique() <= 100]
    assert two_way(real, table, [*words]) < two_way(real, public, [*words])
    assert ((table.relationship == "Husband") & (table.sex == "Female")).mean() < 0.001
