import hashlib
import html
import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dpbeam
from dpbeam.algorithms.synthesis.model import from_json
from dpbeam.descriptors.schema import Origin
from dpbeam.formats.files import LocalFiles
from dpbeam.reports import pairs
from dpbeam.reports.markup import percent, visible
from dpbeam.reports.page import PageFile
from dpbeam.reports.release import _guarantee, release_page
from dpbeam.reports.release_columns import cards
from tests.made_up import people, visits


def words(page):
    body = page[page.index("<body>") :]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def read(pages, kind):
    return (pages.folder / f"{kind}.html").read_text(encoding="utf-8")


def test_the_release_report_tells_what_the_ledger_does(pages):
    text, path = words(read(pages, "release")), pages.folder / "model.json"
    model = dpbeam.Model.load(path)
    assert "As safe to publish as the rows." in text
    assert "differential privacy at ε = 8 and δ = 1e-09, for one row" in text
    assert "Column names" in text
    assert f"{model.rows:,} rows, by a noisy count" in text
    assert hashlib.sha256(path.read_bytes()).hexdigest() in text
    for share in model.ledger.shares().values():
        assert percent(share) in text
    # MST measures a tree over the columns that vary in the model. One that a rule sets may not.
    varying = sum(size > 1 for size in model._sampler.root.model.compression.domain.values())
    assert read(pages, "release").count('class="edge"') == varying - 1 >= 4
    assert text.count(" found ") > len(model.ledger.rules) > 0


def test_only_the_evaluation_report_holds_a_rare_value_and_it_says_so(pages):
    assert "only one has this" not in read(pages, "release")
    page = read(pages, "evaluation")
    assert "only one has this" in page
    assert "<title>NOT PRIVATE" in page
    assert words(page).startswith("Evaluation report Not private. Do not publish.")
    assert "They are no true hold-out: the synthesizer saw them" in words(page)
    assert "No hold-out was given, and the synthesizer saw every real row" in words(page)


@pytest.mark.parametrize("kind", ["release", "evaluation"])
def test_a_page_needs_nothing_from_elsewhere(pages, kind):
    page = read(pages, kind)
    markup = re.sub(r'aria-label="[^"]*"', "", page)
    assert not re.search(r"<(script|link|img|iframe)|<[^>]* (src|href|on\w+)=", markup)
    assert not re.search(r"url\(|@import|https?:", page)
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", page)


@pytest.mark.parametrize(
    ("epsilon", "expected"),
    [
        (1, ["2.72 times", "73.2%"]),
        (0.001, ["1.0011 times", "50.1%"]),
        (8, ["all but sure"]),
        (1e6, ["next to no"]),
    ],
)
def test_the_plain_words_round_against_the_release(pages, epsilon, expected):
    ledger = dpbeam.Model.load(pages.folder / "model.json").ledger
    text = "".join(_guarantee(ledger, epsilon, 1e-9, "person").itertext())
    assert all(part in text for part in expected)


def test_a_schema_that_no_budget_paid_for_is_not_called_safe(pages):
    model = from_json((pages.folder / "model.json").read_bytes(), "model.json")
    model._ledger = replace(model.ledger, inherited=Origin(epsilon=0, delta=0, public="old.csv"))
    text = words(release_page(model, ""))
    assert "Publish only if 'old.csv' is already public" in text and "safe to publish" not in text


def test_a_seeded_model_of_people():
    table = visits(1_500)
    settings = {"epsilon": 10, "mechanism": "mst", "estimator": "numpy", "seed": 0}
    model = dpbeam.synthesize(table, person_id="patient", max_rows_per_person=4, **settings).model
    page = release_page(model, "")
    text = words(page)
    assert "Made with a seed. Do not publish." in text
    assert "As safe to publish" not in text
    assert "<title>NOT PRIVATE" in page
    assert "At most 4 rows of each person were used" in text
    assert "A person with several rows is protected less" not in text
    assert "Ids are numbered afresh: patient" in text
    assert "rows for each patient people" in text
    frame = table.to_pandas()
    women = frame[frame.sex == "F"].patient.nunique()
    low, high = re.search(r"F: [\d,]+ people in the model; (\d+) to (\d+)", text).groups()
    assert int(low) <= women <= int(high) < women + 60
    capped = frame.groupby("patient").size().clip(upper=4).sum()
    drawn = re.findall(r"(?:doctor|nurse|midwife): ([\d,]+) capped rows", text)
    assert sum(int(n.replace(",", "")) for n in drawn) == pytest.approx(capped, rel=0.05)


def test_a_bars_area_is_its_count(pages):
    fit = dpbeam.Model.load(pages.folder / "model.json")._sampler.root.model
    pay = list(cards(fit, "rows"))[4]
    bars = [r for r in pay.iter("rect") if r.get("class") == "model"]
    widths, heights = ([float(bar.get(side)) for bar in bars] for side in ("width", "height"))
    areas, counts = np.multiply(widths, heights), fit.marginal([pages.names[4]])[: len(bars)]
    assert max(widths) > 3 * min(widths)
    assert areas / areas.sum() == pytest.approx(counts / counts.sum(), rel=0.15, abs=0.002)


def test_a_wide_table_shows_its_leading_pairs():
    names = [f"c{n}" for n in range(90)]
    errors = dict.fromkeys(itertools.combinations(range(90), 2), 0.01) | {(70, 89): 0.9}
    del errors[0, 1]
    for picture in (pairs.heat_map(names, errors), pairs.graph(names, errors)):
        assert "c70 × c89: 0.900" in [title.text for title in picture.iter("title")]
        assert len({t.text for t in picture.iter("text")} & set(names)) == pairs.MAX_NAMES


def test_ordinary_writing_is_left_alone_and_the_invisible_is_shown():
    for text in ("Köln", "می\u200cشود", "हिन्दी", "a\u00a0b", "👩\u200d🔬"):
        assert visible(text) == text
    assert visible("a\tb\x00\u202e\ud800") == "a\\tb\\x00\\u202e\\ud800"


def test_a_failed_write_keeps_the_earlier_page(tmp_path, monkeypatch):
    path = tmp_path / "page.html"
    path.write_text("earlier")
    page = PageFile(str(path), [])

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(LocalFiles, "rename", full)
    with pytest.raises(dpbeam.UserError, match="Free some space"):
        page.write("later")
    assert [p.read_text() for p in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.html", "-o", "model.html"], "would overwrite the input"),
        (["model.html", "-o", "page.pdf"], "Name it like report.html"),
        (["cut.json", "-o", "page.html"], "cut.json"),
        (["absent.json", "-o", "page.html"], "Cannot read absent.json"),
    ],
)
def test_refusals(pages, dpbeam_command, arguments, message):
    content = (pages.folder / "model.json").read_bytes()
    files = {"model.html": content, "cut.json": content[:900]}
    for name, held in files.items():
        Path(name).write_bytes(held)
    code, _, errors = dpbeam_command("report", *arguments)
    assert code == 2
    assert message in errors
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == files


def rows_under(page, heading):
    body = page[page.index(heading) :].split("</table>")[0]
    return [words(f"<body>{row}") for row in re.findall("<tr>(.*?)</tr>", body, re.DOTALL)]


def test_the_release_report_gives_each_verdict_and_each_rule():
    table = people(4_000).select(["age", "job", "pay", "member"])
    towns = [f"town {row}" if row % 2 else "Leeds" for row in range(len(table))]
    ranges = {name: {"type": "integer", "min": 0, "max": 99} for name in ("age", "left")}
    left = np.where(np.arange(len(table)) < 1_000, 0, 99)  # a quarter break the rule
    table = table.append_column("town", [towns]).append_column("left", [left])
    schema = {"columns": ranges, "rules": ["age <= left"]}
    model = dpbeam.synthesize(table, epsilon=10, schema=schema, mechanism="mst", seed=0).model
    page, fates = release_page(model, ""), model.ledger.columns

    rows = rows_under(page, "What became of each column")[1:]
    assert len(rows) == len(fates) == 6
    town = fates["town"]
    assert town["share"] == pytest.approx(0.5, abs=0.05)
    assert rows[0].startswith("left distorted") and rows[0].endswith("25.0%")
    assert rows[1] == (
        f"town lost (too rare, unreadable or replaced) {percent(town['share'])} "
        f"±{town['error']:.2%}"
    )
    assert any(row.startswith("pay coarsened") for row in rows)
    assert f"job kept {percent(fates['job']['share'])}" in rows

    declared, *found = rows_under(page, "Real rows that break it")
    assert re.fullmatch(r"age <= left declared 2[45]\.\d% ± 0\.\d% all", declared)
    assert len(found) == len(model.ledger.rules) - 1
