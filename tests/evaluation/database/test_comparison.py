import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from dpbeam.errors import UserError
from dpbeam.evaluation.database import coding, units
from dpbeam.evaluation.database.comparison import DatabaseComparison
from dpbeam.formats.options import ReadOptions
from dpbeam.pipelines.databases import open_database
from dpbeam.reports.database_scores import link_name, sampling_note
from tests.shops import shop, write_files, write_sqlite

REAL = shop(1_000)


def with_column(tables, name, column, cells):
    table = tables[name]
    place = table.column_names.index(column)
    return tables | {name: table.set_column(place, column, pa.array(cells))}


def compared(tmp_path, synthetic, real=REAL):
    write_files(tmp_path / "drawn", synthetic)
    database = open_database(write_files(tmp_path / "real", real))
    scores = DatabaseComparison(database, f"{tmp_path}/drawn", ReadOptions()).run()
    return scores, {link_name(own): own for own in scores["links"] + scores["siblings"]}


def test_a_copy_is_perfect_and_random_keys_are_not(tmp_path):
    scores, links = compared(tmp_path, REAL)
    assert [*scores["tables"]["items"]["columns"].items()] == [("size", 0)]
    assert list(links) == [
        "customers > orders",
        "customers > cards",
        "orders > items",
        "customers >> items",
        "products > items (product)",
        "orders with products (product)",
        "orders with each other",
        "orders with cards",
        "items with each other",
    ]
    for link in links.values():
        assert link["ties"]["share"] == 0 and link["ties"]["worst"][0]["random_keys"] > 0.2
        assert not link["sizes"] or link["sizes"]["tvd"] == 0
    assert links["customers > cards"]["sizes"]["random_keys"] == pytest.approx(1 - 1 / np.e, 0.1)
    agreement = links["orders with each other"]["agreement"]["shop"]
    assert agreement["real"] == agreement["synthetic"] == 1
    assert sampling_note(scores) is None


def test_shuffled_keys_score_as_the_baseline_does(tmp_path):
    keys = np.random.default_rng(1).permutation(REAL["orders"]["customer"].to_numpy())
    _, links = compared(tmp_path, with_column(REAL, "orders", "customer", keys))
    for name in ("customers > orders", "customers >> items"):
        assert links[name]["ties"]["share"] == pytest.approx(1, abs=0.2)
    assert links["customers > orders"]["sizes"]["tvd"] == 0
    assert links["orders > items"]["ties"]["share"] == 0
    assert links["orders with each other"]["agreement"]["shop"]["synthetic"] < 0.7


def test_sizes_count_parents_with_no_children(tmp_path):
    _, links = compared(tmp_path, REAL | {"cards": REAL["cards"].slice(250)})
    sizes = links["customers > cards"]["sizes"]
    assert (sizes["tvd"], sizes["mean"]) == (0.25, {"real": 1, "synthetic": 0.75})


def test_keys_are_counted_exactly_where_links_are_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr(coding, "_KEYS_HELD", 300)
    monkeypatch.setattr(units, "_MOST_ROWS", 2_000)
    keys = [1, 2, 3, None, *REAL["cards"]["customer"].to_pylist()[4:]]
    drawn = with_column(REAL, "cards", "customer", keys)
    drawn["customers"] = pa.concat_tables([REAL["customers"], REAL["customers"].slice(0, 7)])
    scores, links = compared(tmp_path, drawn)
    (reference,) = scores["tables"]["cards"]["references"]
    assert reference["orphans"] == {"real": 0, "synthetic": 3}
    assert reference["blank"] == {"real": 0, "synthetic": 1}
    assert scores["tables"]["customers"]["repeated_keys"] == {"real": 0, "synthetic": 7}
    assert 0.25 < scores["sampled_units"]["real"] < 0.35 and "whole units" in sampling_note(scores)
    assert links["customers >> items"]["sizes"]["mean"]["real"] == pytest.approx(2.5, abs=0.4)
    assert links["customers >> items"]["sizes"]["tvd"] < 0.02


@pytest.mark.parametrize("empty", ["real", "synthetic"])
def test_a_table_may_have_no_rows(tmp_path, empty):
    sides = {"real": REAL, "synthetic": REAL, empty: REAL | {"orders": REAL["orders"].slice(0, 0)}}
    scores, links = compared(tmp_path, **sides)
    assert scores["tables"]["items"]["references"][0]["orphans"][empty] == len(REAL["items"])
    assert links["customers > orders"]["ties"] is None
    assert links["customers > orders"]["sizes"]["tvd"] == 1


def test_a_missing_table_or_key_is_refused(tmp_path):
    with pytest.raises(UserError, match="has no table 'cards'"):
        compared(tmp_path, {name: own for name, own in REAL.items() if name != "cards"})
    with pytest.raises(UserError, match="'cards' lacks 'customer'"):
        compared(tmp_path, REAL | {"cards": REAL["cards"].select(["bank"])})


def test_the_command_compares_a_database_with_files(dpbeam_command):
    url, marked = write_sqlite("real.db", REAL), '<img src="x">'
    write_files(marked, {name: own for name, own in REAL.items() if name != "products"})
    command = "evaluate", url, marked, "--public-table", "products"
    scores = json.loads(dpbeam_command(*command, "--json").out)
    assert scores["private"] is False
    assert {own["ties"]["share"] for own in scores["links"]} == {0}
    ended = dpbeam_command(*command, "-o", "page.html")
    assert "customers >> items" in ended.out and "not private" in ended.out
    page = Path("page.html").read_text(encoding="utf-8")
    assert "NOT PRIVATE" in page and "customers.town × orders.shop" in page and "<img" not in page
    assert "--by is for one table" in dpbeam_command(*command, "--by", "town").err
    assert "is one table" in dpbeam_command("evaluate", "a.csv", "b.csv", "--unit", "x").err
