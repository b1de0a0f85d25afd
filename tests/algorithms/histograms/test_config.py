import pyarrow as pa
import pytest

from dpbeam.algorithms.histograms.config import load_config, parse_config
from dpbeam.algorithms.histograms.layout import Layout
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError

NAMES = ["id_i", "a_c", "b_c", "fare_n"]
GOOD = {"combo_dict": {"ab": ["a_c", "b_c"], "f": ["fare_n"]}, "num_dict": {"fare_n": [50, 5, 100]}}


def lay_out(names=NAMES, **changes):
    return Layout.of(load_config(GOOD | changes), Header.of(names), Schema())


def fare(*entry):
    return {"num_dict": {"fare_n": list(entry)}}


def link(follows, by):
    return {"links": {"f": {"follows": follows, "by": by}}}


WIDE = [f"w{place}_c" for place in range(7)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"names": NAMES[1:]}, "No column ends in _i"),
        ({"names": [*NAMES, "car_i"]}, "'id_i' and 'car_i' both end in _i"),
        ({"names": [*NAMES, "note"]}, "'note' has no suffix"),
        ({"num_dict": {}}, "'fare_n' is a number without bins"),
        (fare(50, -5, 100), "'fare_n' has a negative value"),
        (fare(50, None, 100), "'fare_n' has a missing value"),
        (fare(50, 5), "'fare_n' needs three numbers"),
        (fare(5, 50, 100), "'fare_n' has an increment above"),
        (fare(50, 5, 20), "'fare_n' has a max_range below"),
        (fare(50, "five", 100), "'fare_n' has 'five'"),
        (fare(1e9, 1, 1e9), "'fare_n' has over 10,000 bins"),
        ({"num_dict": {"fare_n": {"edges": [3, 3]}}}, "each above the one before"),
        ({"num_dict": GOOD["num_dict"] | {"a_c": [5, 1, 9]}}, "'a_c' is in num_dict, but"),
        ({"domain": {"fare_n": [1]}}, "both num_dict and domain"),
        ({"domain": {"a_c": {"min": 0, "max": 1e12}}}, "'a_c' has 1,000,000,000,001 values"),
        ({"combo_dict": {"x": ["a_c", "fair_n"]}}, "'fair_n'.*Did you mean 'fare_n'"),
        ({"combo_dict": {"x": ["a_c", "a_c"]}}, "'a_c' twice"),
        ({"combo_dict": {"x": ["a_c", "id_i"]}}, "'id_i', but only _c and _n"),
        ({"combo_dict": {"x": ["a_c", "b_c"], "y": ["b_c"]}}, "'y'.*would draw nothing"),
        ({"combo_dict": {}}, "combo_dict is missing"),
        (link(["a_c"], "b_c"), "ranks by 'b_c'"),
        (link(["fare_n"], "fare_n"), "follows 'fare_n', which is not drawn before"),
        (link(["a_c"], "fare_n") | {"per_person": ["f"]}, "earlier per_person combination"),
        ({"weights": {"abb": 1}}, "Did you mean 'ab'"),
        ({"sample_size": 2.5}, "sample_size is 2.5"),
        ({"population_queries": 0}, "population_queries is 0"),
        ({"samplesize": 3}, "Did you mean 'sample_size'"),
        ({"version": 2}, "format version 2"),
        (
            {
                "names": NAMES + WIDE,
                "combo_dict": {"wide": WIDE},
                "domain": dict.fromkeys(WIDE, range(999)) | {"w3_c": range(2_000)},
            },
            "'wide' is too large to code.*'w3_c'",
        ),
        (
            {"names": ["a"], "combo_dict": {"x": ["a"]}, "num_dict": {}, "sample_size": 3},
            "sample_size needs to know who a person is",
        ),
    ],
)
def test_refusals_name_the_column_and_the_rule(changes, message):
    with pytest.raises(UserError, match=message):
        lay_out(**changes)


def test_suffixes_give_the_roles():
    layout = lay_out([*NAMES, "year_x", "spare_c"])
    assert layout.person == "id_i"
    assert [c.columns for c in layout.combinations][-1] == ("year_x",)
    assert layout.left_out == ("spare_c",)


def test_a_plain_name_may_end_like_a_suffix():
    layout = lay_out(["pos_x", "pos_y", "ref_i"], combo_dict={"p": ["pos_x", "pos_y"]}, num_dict={})
    assert layout.person is None


def test_bins_are_closed_on_the_right():
    column = lay_out().fixed["fare_n"]
    (codes,) = column.encode(pa.array(["0", "0.5", "5", "5.01", "44", "50", "51", "100"]))
    assert codes.tolist() == [0, 1, 1, 2, 9, 10, 11, 11]
    assert [piece[:2] for piece in column.binning.pieces[-2:]] == [(46, 50), (51, 100)]
    (codes,) = lay_out(**fare(1, 0.1, 1)).fixed["fare_n"].encode(pa.array(["0.3", "0.31"]))
    assert codes.tolist() == [3, 4]


def test_files_keep_values_as_typed():
    config = parse_config(b"combo_dict: {x: [a]}\ndomain: {a: [NO, 010]}", "c.yaml")
    assert config.domain == {"a": ("NO", "010")}
    assert parse_config(b'{\n\t"combo_dict": {"x": ["a"]}}', "c.json").combinations[0].name == "x"
    with pytest.raises(UserError, match=r"c.yaml, line 2.*there twice"):
        parse_config(b"combo_dict: {x: [a]}\ncombo_dict: {}", "c.yaml")
