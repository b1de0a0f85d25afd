"""The evaluation report of a database. It is exact, and so is not private."""

from collections.abc import Mapping

from dpbeam.evaluation.findings import Json
from dpbeam.reports import database_scores as words
from dpbeam.reports.evaluation import figure_tables, preamble
from dpbeam.reports.figures import Figures, fixed
from dpbeam.reports.markup import Content, section, tag, tiles
from dpbeam.reports.page import page


def _headline(scores: Json) -> Content:
    tables = scores["tables"].values()
    orphans = sum(key["orphans"]["synthetic"] for own in tables for key in own["references"])
    repeats = sum(own["repeated_keys"]["synthetic"] for own in tables if own["repeated_keys"])
    return tiles(
        (f"{len(tables):,}", "private tables"),
        (f"{sum(own['rows']['synthetic'] for own in tables):,}", "synthetic rows"),
        (f"{orphans:,}", "synthetic orphans"),
        (f"{repeats:,}", "repeated synthetic keys"),
    )


def _pairs(title: str, lead: str, scores: Json, which: str) -> Content:
    links = (own for own in (*scores["links"], *scores["siblings"]) if own["ties"])
    tables = figure_tables(
        Figures(words.link_name(own), words.PAIR_HEADS, words.pair_lines(own, which))
        for own in links
    )
    return section(title, tag("p.lead", lead), tables) if tables else None


def _columns(scores: Json) -> Content:
    tables = (
        Figures(
            name,
            ["column", "TVD"],
            [[column, fixed(tvd)] for column, tvd in sorted(own.items(), key=lambda c: -c[1])],
        )
        for name, table in scores["tables"].items()
        if (own := table["columns"])
    )
    return section("Each column, the furthest first", figure_tables(tables))


def database_evaluation_page(scores: Json, paths: Mapping[str, str]) -> str:
    note = words.sampling_note(scores)
    return page(
        "Evaluation report",
        preamble(paths),
        _headline(scores),
        section(
            "How close the databases are",
            tag("p.lead", words.KEY),
            tag("p.note", note) if note else None,
            tag("div.wide", figure_tables(words.database_tables(scores))),
        ),
        _pairs("The strongest ties", "The pairs that random keys harm most.", scores, "strongest"),
        _pairs("The worst pairs", "Those furthest above their sampling floor.", scores, "worst"),
        _columns(scores),
        private=False,
    )
