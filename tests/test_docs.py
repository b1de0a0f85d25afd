"""Runs every `sh`, `python` and `yaml` block of the README and the docs, and checks their links."""

import re
import shlex
from pathlib import Path

import pyarrow.csv
import pytest

from tests.made_up import panel, people, visits, write_people
from tests.shops import shop, write_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(text(p))], ids=lambda p: p.name)
def test_snippets(page, dpbeam_command):
    write_people("people.csv")
    pyarrow.csv.write_csv(people(2_000, seed=1), "census.csv")
    pyarrow.csv.write_csv(visits(1_500), "visits.csv")
    panel(2_000).to_csv("panel.csv", index=False)
    write_files("shop", shop())
    for language, code in BLOCK.findall(text(page)):
        if language == "python":
            exec(code, {})
            continue
        if named := re.match(r"# (\S+\.yaml)\n", code):  # a file for later snippets
            Path(named[1]).write_text(code)
            continue
        if language == "yaml":
            Path("schema.yaml").write_text(code)
            code = "dpbeam synthesize people.csv -o out.csv --epsilon 1 --schema schema.yaml"
        for line in code.splitlines():
            program, *arguments = shlex.split(line)
            ended = dpbeam_command(*arguments)
            assert (program, ended.code) == ("dpbeam", 0), ended.err


def test_links():
    links = [
        (page, *link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https://)([^)#]+)#?([^)]*)\)", text(page))
    ]
    assert len(links) > 15
    for page, target, anchor in links:
        assert (page.parent / target).exists(), (page.name, target)
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in text(page.parent / target).lower()


def test_the_source_files_that_are_named_exist():
    folders = ("dpbeam", "tests", "examples", "benchmarks")
    paths = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = {name for page in PAGES for name in re.findall(r"`([\w/]+\.py)`", text(page))}
    assert len(named) > 15
    assert [name for name in named if not any(p.endswith(f"/{name}") for p in paths)] == []
