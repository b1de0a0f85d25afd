import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dpbeam
from dpbeam.algorithms.discovery import public_partitions
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema_files import parse_schema
from dpbeam.privacy.curator import Noisy
from dpbeam.privacy.randomness import Key
from tests.made_up import synthesize_text

RNG = np.random.default_rng(0)


def synthesize(table, columns=None, epsilon=3, **settings):
    settings = {
        "mechanism": "independent",
        "seed": 0,
        "schema": columns and {"columns": columns},
        **settings,
    }
    return dpbeam.synthesize(table, epsilon=epsilon, **settings)


def cells(counts):
    return pd.Series([value for value, count in counts.items() for _ in range(count)], dtype=object)


def test_a_guessable_value_is_found_with_fewer_rows_than_any_other():
    rare = {"Disagree": 130, "Hm, I differ": 130}
    frame = pd.DataFrame({f"q{n}": cells({"Agree": 2_700, **rare}) for n in range(10)})
    result = synthesize(frame, epsilon=1.5)
    found = [value for column in result.model.descriptor.columns for value in column.values]
    assert found.count("Hm, I differ") <= 3 < 9 <= found.count("Disagree")
    assert any("round 2" in step.name for step in result.ledger.steps)


def test_noise_alone_finds_nothing_but_would_at_a_wrong_scale():
    def alarms(scale):
        noise = np.random.default_rng(0).normal(
            0, 50 * scale, (200, 20, len(public_partitions.TEXTS))
        )
        return sum(
            public_partitions.PublicPartitions(Noisy(table, 50)).found().any() for table in noise
        )

    assert alarms(1) <= 2 < 50 < alarms(1.4)


def test_a_large_table_hands_the_budget_for_guesses_on_to_the_model():
    frame = pd.DataFrame({"a": cells({"yes": 40_000, "no": 40_000})})
    shares = synthesize(frame).ledger.shares()
    assert shares["initialization"] < 0.3
    assert shares["model"] > 0.6
    assert sum(shares.values()) == pytest.approx(1, abs=1e-3)


def test_codes_come_back_as_themselves_and_quantities_do_not():
    size = 20_000
    codes = RNG.choice([10, 20, 30, 99], size)
    frame = pd.DataFrame(
        {
            "code": np.where(RNG.random(size) < 0.03, RNG.integers(200, 900, size), codes),
            "gain": np.where(RNG.random(size) < 0.95, 0, RNG.integers(200, 900, size)),
            "trade": np.where(
                codes < 99, RNG.choice([770, 7_861, 8_680], size), RNG.integers(9_999, size=size)
            ),
        }
    )
    assert synthesize(frame[["trade"]].add_suffix("_price")).data.nunique().item() > 100
    data, ledger, _ = synthesize(frame)
    assert "'trade' look like codes" in str(ledger.warnings)
    assert set(data["code"]) == {10, 20, 30, 99}
    assert set(data["trade"]) == {770, 7_861, 8_680}
    assert data["gain"].nunique() > 100
    assert {name: (f["verdict"], f["share"]) for name, f in ledger.columns.items()} == {
        "code": ("lost", pytest.approx(0.03, abs=0.006)),
        "gain": ("coarsened", pytest.approx(0.05, abs=0.006)),
        "trade": ("lost", pytest.approx(0.25, abs=0.01)),
    }


@pytest.mark.parametrize(
    ("unknown", "code", "word"),
    [
        (None, set(), {"Unknown (rare)"}),
        ("redistribute", set(), set()),
        ("blank", {""}, {""}),
        ("-1", {"-1"}, {"-1"}),
    ],
)
def test_what_undiscovered_values_become(unknown, code, word):
    columns = {
        "code": [*"12" * 2_000, *map(str, range(500, 600))],
        "word": [*["Unknown", "Sure"] * 2_000, *(f"w{n}" for n in range(100))],
    }
    drawn, result = synthesize_text(columns, schema=unknown and {"unknown": unknown})
    assert (set(drawn["code"]), set(drawn["word"])) == (
        {"1", "2"} | code,
        {"Unknown", "Sure"} | word,
    )
    assert result.model.sample(10).schema.types == [pa.int64(), pa.string()]


def test_special_values_steps_and_hhmm():
    size = 5_000
    frame = pd.DataFrame(
        {
            "gas": np.where(RNG.random(size) < 0.2, -200.0, RNG.uniform(0, 9, size).round(1)),
            "hours": RNG.integers(0, 40, size) * 5,
            "wake": RNG.integers(5, 9, size) * 100 + RNG.integers(60, size=size),
        }
    )
    columns = {
        "gas": {"type": "float", "min": 0, "max": 10, "special": [-200]},
        "hours": {"type": "integer", "step": 5},
        "wake": {"type": "time", "format": "hhmm"},
    }
    for table in (frame, frame.astype(str).astype(object)):
        data, _, model = synthesize(table, columns)
        data = data.astype(float)
        assert (data["gas"] == -200).mean() == pytest.approx(0.2, abs=0.03)
        assert data["gas"][data["gas"] != -200].between(0, 10).all()
        assert (data["hours"] % 5 == 0).all()
        assert (data["wake"] % 100 < 60).all()
        assert data["wake"].median() == pytest.approx(frame["wake"].median(), abs=60)
        assert dpbeam.DatasetDescriptor.from_json(model.descriptor.to_json()) == model.descriptor


def test_rare_values_join_their_neighbours_or_their_parent():
    grades = ["awful", "bad", "fine", "good", "superb"]
    frame = pd.DataFrame(
        {
            "grade": cells(dict(zip(grades, [15, 15, 2_940, 15, 15], strict=True))),
            "race": cells({"White": 2_680, "Thai": 200, **{f"r{n}": 12 for n in range(10)}}),
        }
    )
    columns = {
        "grade": {"values": "grades", "ordered": True},
        "race": {"type": "category", "parents": {"Asian": ["Thai", *(f"r{n}" for n in range(10))]}},
    }
    data, ledger, model = synthesize(
        frame, epsilon=0.7, schema={"lists": {"grades": grades}, "columns": columns}
    )
    low, _, middle, high, _ = mapping = (
        model._sampler.root.model.compression.merges["grade"].mapping[:5].tolist()
    )
    assert mapping == [low, low, middle, high, high]
    assert low != high
    assert data["race"].value_counts().index[:3].tolist() == ["White", "Thai", "Asian"]
    assert data["race"].nunique() <= 4
    assert ledger.columns["race"]["verdict"] == "coarsened"


def test_ids_are_fresh_text_is_a_placeholder_and_neither_is_modelled():
    blank = RNG.random(6_000) < 0.3
    table = pa.table(
        {
            "id": pa.array(np.arange(6_000), pa.int16()),
            "note": pa.array(["hi"] * 6_000, mask=blank),
            "x": blank,
        }
    )
    data, ledger, _ = synthesize(table, {"id": "id", "note": "text"}, mechanism="mst")
    assert (data["id"].type, len(data["id"].unique())) == (pa.int16(), len(data))
    assert data["note"].drop_null().unique().to_pylist() == ["[text]"]
    assert data["note"].null_count / len(data) == pytest.approx(0.3, abs=0.03)
    assert not any("×" in step.name for step in ledger.steps)
    repeating = table.set_column(0, "id", pa.array(np.arange(6_000) // 3))
    with pytest.raises(dpbeam.UserError, match="--person-id 'id'"):
        synthesize(repeating, {"id": "id", "note": "text"})


def test_weights_shape_the_output_under_their_cap():
    frame = pd.DataFrame(
        {"town": cells({"no": 6_000, "yes": 2_000}), "w": [10] * 6_000 + [90] * 1_999 + [1e9]}
    )
    data, ledger, _ = synthesize(frame, weight="w", max_weight=100)
    assert (list(data), len(data)) == (["town"], pytest.approx(8_000, abs=150))
    assert (data["town"] == "yes").mean() == pytest.approx(0.75, abs=0.02)
    assert ledger.parameters["noisy_weight_of_a_row"] == pytest.approx(30, rel=0.05)
    assert {
        step.sensitivity for step in ledger.steps if step.stage not in ("initialization", "search")
    } == {1_024}
    with pytest.raises(dpbeam.UserError, match="public cap"):
        synthesize(frame, weight="w")


@pytest.mark.parametrize(
    "settings",
    [{}, {"schema": dict.fromkeys("abcdefghij", 2)}, {"person_id": "a"}],
    ids=["no schema", "declared", "people"],
)
def test_a_hopeless_run_stops_having_spent_little(settings):
    frame = pd.DataFrame(dict.fromkeys("abcdefghij", [0, 1] * 10))
    with pytest.raises(dpbeam.UserError, match="--force") as stop:
        synthesize(frame, epsilon=0.5, **settings)
    assert 0 < stop.value.spent[0] < 0.12
    assert synthesize(frame, epsilon=0.5, force=True, **settings).ledger.warnings


def test_columns_by_position_or_glob():
    header = Header.of(["id", "Q1, part a", "Q1, part b", "3", "x*", "xy"])
    chosen = {
        "2-3": "Q1, part a|Q1, part b",
        "q1*b": "Q1, part b",
        "3": "3",
        "#3": "Q1, part b",
        "x*": "x*",
    }
    assert {text: "|".join(header.select([text]).names) for text in chosen} == chosen
    for text, words in (("9", "from 1 to 6"), ("z*", "no such column"), ("Q*", "fits 2")):
        with pytest.raises(dpbeam.UserError, match=words):
            header.resolve(text, "--target")


def test_a_codebook_in_either_layout():
    long = "Variable;Type;Code;Label;Min;Max\n"
    long += "sex;;1;Male;;\n;;2;Female;;\nage;numeric;-9;Refused;0;99\nextra;id;;;;\n"
    wide = "name,type,values,min,max,missing\n"
    wide += 'sex,,"1=Male; 2=Female",,,\nage,numeric,,0,99,-9\nextra,id\n'
    first, second = (parse_schema(text.encode("utf-8-sig"), "book.csv") for text in (long, wide))
    assert first == second
    assert (first.spec("sex").values, first.spec("age").special) == (("1", "2"), ("-9",))
    assert first.select(Header.of(["age", "sex"])).names == ["age", "sex"]
    for text, words in (
        (b"a,b\n1,2\n", "heading `variable`"),
        (b"variable,code\n", "no column"),
        (b"variable,code\nsex,1\nSEX,2\n", "Spell them alike"),
    ):
        with pytest.raises(dpbeam.UserError, match=words):
            parse_schema(text, "book.csv")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"values": "agre"}, "Did you mean 'agree'"),
        ({"type": "integer", "step": 0.5}, "more decimals"),
        ({"type": "integer", "step": 10, "min": 1, "max": 9}, "no multiple"),
        ({"type": "float", "special": ["N"]}, "list of numbers"),
        ({"type": "category", "ordered": True}, "no values"),
        ({"type": "category", "parents": {"a": ["b"], "b": ["c"]}}, "share no value"),
    ],
)
def test_bad_declarations(entry, words):
    with pytest.raises(dpbeam.UserError, match=words):
        dpbeam.load_schema({"lists": {"agree": [1, 2]}, "columns": {"a": entry}})


def test_the_census_excerpt_keeps_to_its_codes(public_data):
    real = pd.read_csv(
        public_data("nist_acs/national2019.csv.gz"), dtype=object, keep_default_na=False
    )

    def drawn(result):
        return result.model._sampler.table(None, Key.draw(0), as_text=True).to_pandas()

    path = public_data("nist_acs/data_dictionary.json")
    data = drawn(synthesize(real.sample(3_000, random_state=0), epsilon=1, schema=path))
    coded = ["INDP"]
    for name, entry in json.loads(path.read_text()).items():
        values = entry.get("values", dict.fromkeys(real[name]))
        others = data[name][~data[name].isin(list(values))].astype(float)
        assert others.between(values.get("min", 1), values.get("max", 0)).all(), name
        coded += [name] * ("min" not in values)

    result = synthesize(real, epsilon=1)
    data, races = drawn(result), real["RAC1P"].value_counts(normalize=True)
    assert set(races.index[races >= 0.01]) <= set(data["RAC1P"])
    for name in coded:
        assert set(data[name]) <= set(real[name]), name
        fate, lost = result.ledger.columns[name], (~real[name].isin(set(data[name]))).mean()
        assert fate["lost"] == pytest.approx(lost, abs=4 * fate["error"]), name
