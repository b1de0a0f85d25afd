"""The evaluation report. It shows the real table without noise, so it is not private."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dpbeam.evaluation.distances import HOLDOUT, REAL, SYNTHETIC
from dpbeam.evaluation.findings import Json
from dpbeam.evaluation.prediction import MAX_CLASSES
from dpbeam.reports import pairs
from dpbeam.reports.bars import MAX_LISTED, Bar, card
from dpbeam.reports.drawing import legend, meter
from dpbeam.reports.figures import Figures, side_by_side
from dpbeam.reports.histories import history_tables, scope
from dpbeam.reports.markup import Content, joined, name, percent, section, table, tag, tiles
from dpbeam.reports.page import page

_ORDERS = {"1-way": "One column", "2-way": "Two columns", "3-way": "Three columns"}
_ROLES = {REAL: "Real", SYNTHETIC: "Synthetic", HOLDOUT: "Hold-out"}
_CLASSES = {
    "values": "",
    "quarters": ", as the quarter of the real rows that it falls in,",
    "commonest": f", as one of its {MAX_CLASSES - 1} commonest values or the rest,",
}
_LEAST_METER = 0.2
_COPIES = {
    "exact": "A real row, in every column",
    "exact_of_unique_row": "A real row that has no twin in the real table",
    "same_bins": "A real row, bin for bin: a near copy",
}


def _figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.4f}"


def _term(word: str, meaning: str) -> Content:
    return tag("li", tag("b", word), " ", meaning)


def _weighting(scores: Json) -> Content:
    if not (weight := scores.get("weight")):
        return None
    which = "Rows" if SYNTHETIC in weight["totals"] else "Real rows, but not synthetic ones,"
    return tag(
        "p",
        f"{which} count by their weight in ",
        name(weight["column"]),
        ", in the errors, the pictures, the groups' sizes and the learners. Copies count by rows.",
    )


def _summary(scores: Json, draws: int) -> Content:
    baselines, rows = scores["baselines"], scores["rows"]
    shown = {"#Synthetic": scores["tvd"], "#Sampling floor": baselines["sampling_floor"]}
    shown["#Independent columns"] = baselines["independent_columns"]
    if HOLDOUT in baselines:
        shown["#Hold-out"] = baselines[HOLDOUT]
    lines = [
        [words, f"{scores['marginals'][order]:,}", *(_figure(s[order]) for s in shown.values())]
        for order, words in _ORDERS.items()
        if scores["marginals"][order]
    ]
    return section(
        "How close the tables are",
        tag(
            "p.lead",
            "A marginal counts the rows by one, two or three columns. Its error is the total "
            "variation distance: the share of synthetic rows that would have to move for it to "
            "match the real one. 0 is identical, and 1 is disjoint. These are the means.",
        ),
        table(["Marginals of", "#Scored", *shown], lines),
        tag(
            "ul.note",
            _term(
                "The sampling floor",
                f"is the expected error of {draws:,} rows drawn at random from the real "
                "table itself. An error near it is as small as chance makes it.",
            ),
            _term(
                "Independent columns",
                "is the error of getting each column exactly right and keeping nothing of how they "
                "go together. It has no sampling error of its own.",
            ),
            _term("The hold-out", f"is {rows[HOLDOUT]:,} other real rows, scored in the same way.")
            if HOLDOUT in rows
            else None,
        ),
    )


def _column(picture: Json, findings: Json) -> Content:
    scores, totals = findings["scores"], findings["totals"]

    def bar(text: str, is_ours: bool, real: float, drawn: float) -> Bar:
        shares = real / totals[REAL], drawn / totals[SYNTHETIC]
        told = f"real {percent(shares[0])}, synthetic {percent(shares[1])}"
        return Bar(text, is_ours, shares[0], told, overlay=shares[1])

    listed: Sequence[Any] = picture["listed"]
    if len(listed) > MAX_LISTED:
        values = sorted((b for b in listed if not b[1]), key=lambda b: -bar(*b).reach)
        kept, rest = values[: MAX_LISTED - 3], values[MAX_LISTED - 3 :]
        pooled = [f"{len(rest)} more values", True, *(sum(b[i] for b in rest) for i in (2, 3))]
        listed = [*kept, *[pooled] * bool(rest), *(b for b in listed if b[1])]
    return card(
        picture["name"],
        f"error {_figure(scores['columns'][picture['name']])}",
        [bar(*each) for each in picture["ordered"]],
        picture["ticks"],
        [bar(*each) for each in listed],
        "real",
        lambda share: percent(share).replace(".00%", "%").replace(".0%", "%"),
    )


def _columns(findings: Json) -> Content:
    return section(
        "Each column",
        tag(
            "p.lead",
            "Shares of the rows. A number or date with few values has a bar for each. ",
            tag("i", "Any other value"),
            " is one that the real table lacks or holds rarely, such as the Unknown that dpbeam "
            "writes for rare values.",
        ),
        legend(("real", "real"), ("synthetic", "synthetic")),
        tag("div.cards", (_column(p, findings) for p in findings["pictures"])),
    )


def _pairs(findings: Json) -> Content:
    names = list(findings["scores"]["columns"])
    errors = {(first, second): error for first, second, error in findings["pairs"]}
    if not errors:
        return None
    cut = f" Of {len(names):,} columns, these {pairs.MAX_NAMES} have the worst pairs."
    return section(
        "Each pair of columns",
        tag(
            "p.lead",
            "The error of each 2-way marginal. Darker is worse. A dark row and column point to one "
            "column, and a lone dark cell to a link that was lost.",
            cut * (len(names) > pairs.MAX_NAMES),
        ),
        pairs.heat_map(names, errors),
    )


def _worst(findings: Json) -> Content:
    lines = [
        [
            joined(map(name, worst["columns"]), " × "),
            *(_figure(worst[figure]) for figure in ("tvd", "floor", "independent")),
            joined((tag("i", t) if is_ours else name(t) for t, is_ours in worst["cell"]), " × "),
            *map(percent, worst["shares"]),
        ]
        for worst in findings["worst"]
        if worst["tvd"] > worst["floor"]
    ]
    heads = ["Columns", "#Error", "#Floor", "#Independent", "Furthest cell", "#Real", "#Synthetic"]
    return section(
        "The worst marginals",
        tag("p.lead", "Of each size, those whose error is furthest above their sampling floor."),
        table(heads, lines) if lines else tag("p", "No marginal is above its floor."),
    )


def _group_table(column: str, groups: list[Json]) -> Content:
    lost = sum(not group["rows"][SYNTHETIC] for group in groups)
    worst = max(_LEAST_METER, *(group["tvd"] or 0 for group in groups))
    lines: list[list[Content]] = [
        [
            name(group["group"]),
            *(f"{group['rows'][role]:,.0f}" for role in (REAL, SYNTHETIC)),
            _figure(group["tvd"]),
            meter((group["tvd"] or 0) / worst),
            _figure(group["sampling_floor"]),
            name(group["furthest_column"] or ""),
        ]
        for group in groups
    ]
    heads = ["Group", "#Real rows", "#Synthetic rows", "#Error", "", "#Floor", "Furthest column"]
    return [
        tag("h3", "By ", name(column)),
        tag("p.lead", tag("b", f"Groups with no synthetic row: {lost:,}.")) if lost else None,
        table(heads, lines),
    ]


def _groups(scores: Json) -> Content:
    if "groups" not in scores:
        return None
    return section(
        "Within groups",
        tag(
            "p.lead",
            "Noise weighs most on small groups, and a mean over the table hides that. A group's "
            "error is the mean over the other columns, one at a time, among its rows alone. The "
            "smallest come first.",
        ),
        (_group_table(column, groups) for column, groups in scores["groups"].items()),
    )


def _prediction(scores: Json) -> Content:
    if not (found := scores.get("prediction")):
        return None
    metrics = {"#Accuracy": "accuracy", "#Balanced accuracy": "balanced_accuracy"}
    metrics |= {"#AUC": "auc"} if found["commonest_class"]["auc"] is not None else {}
    trained = found["trained_on"]
    learners = {f"Trained on {t['rows']:,} {role} rows": t for role, t in trained.items()}
    learners["Always the commonest answer"] = found["commonest_class"]
    lines = [[text, *(f"{m[k]:.3f}" for k in metrics.values())] for text, m in learners.items()]
    test = (
        "rows of the hold-out."
        if found["tested_on"] == HOLDOUT
        else "real rows that it was not trained on. They are no true hold-out: the synthesizer saw "
        "them, which can flatter the synthetic rows. For a clean test, give --holdout."
    )
    return section(
        "Train on synthetic, test on real",
        tag(
            "p.lead",
            "Boosted trees predict ",
            name(found["target"]),
            f"{_CLASSES[found['classes']]} from the other columns' bins. Each learner is tested on "
            f"{found['test_rows']:,} {test}",
        ),
        table(["Learner", *metrics], lines),
    )


def _copies(scores: Json) -> Content:
    if not (found := scores.get("copies")):
        return None
    if found["baseline_is"] == HOLDOUT:
        head = "#Hold-out rows"
        baseline = "The baseline is the hold-out, taken on trust as rows the synthesizer never saw."
    else:
        head = "#Real rows, each left out"
        baseline = (
            "No hold-out was given, and the synthesizer saw every real row. So the baseline "
            "matches each real row against all the others. That estimates how often a new row "
            "would match by chance, but overstates it if records are repeated or people have "
            "several rows. For a true hold-out, set rows aside before the synthesis, and give "
            "--holdout."
        )
    shares = found[SYNTHETIC], found["baseline"]
    lines = [[text, *(percent(own[key]) for own in shares)] for key, text in _COPIES.items()]
    return section(
        "Copied rows",
        tag("p.lead", "Where rows have few possible values, some match by chance. ", baseline),
        table(["Rows that equal", "#Synthetic rows", head], lines),
        tag(
            "p.note",
            "A share well above the baseline suggests copying. One below it proves nothing about "
            "privacy: that rests on the release's guarantee. A column of ids hides every copy, so "
            "leave it out with --exclude.",
        ),
    )


def _realism(scores: Json) -> Content:
    if not (possible := scores.get("possible_rows")):
        return None
    lines: list[list[Content]] = [
        [name(own["rule"]), percent(own[SYNTHETIC]), percent(own[REAL])]
        for own in possible["breaking"]
    ]
    auc = [] if scores["auc"] is None else [(f"{scores['auc']:.3f}", "AUC of a classifier")]
    return section(
        "Whether the rows could be real",
        tag(
            "p.lead",
            "A row is possible if it keeps the schema's rules, and those that a sample of the real "
            "table keeps. The AUC is of boosted trees that try to tell real rows from synthetic "
            "ones: 0.5 is chance, and 1 is never wrong.",
        ),
        tiles(
            *((percent(possible[r]), f"of {r} rows are possible") for r in (SYNTHETIC, REAL)), *auc
        ),
        table(["Rule", "#Synthetic rows that break it", "#Real rows"], lines) if lines else None,
    )


def _opening(scores: Json) -> Content:
    if not scores.get("worst"):
        return None
    items = (tag("li", tag("bdi", text)) for text in scores["worst"])
    return section("The worst that a researcher would meet", tag("ol", items))


def figure_tables(tables: Iterable[Figures]) -> list[Content]:
    return [
        [
            tag("h3", name(title)),
            table(
                [heads[0].capitalize(), *(f"#{head[0].upper()}{head[1:]}" for head in heads[1:])],
                ([name(first), *figures] for first, *figures in lines),
            ),
        ]
        for title, heads, lines in tables
    ]


def _quantities(scores: Json) -> Content:
    parts = figure_tables(side_by_side(scores))
    return section("Means, tails and slopes", parts) if parts else None


def _histories(scores: Json) -> Content:
    if not (found := scores.get("histories")):
        return None
    steps: Content = " --order-by COL adds how their rows follow each other."
    if found["order_by"] is not None:
        steps = [
            " A step goes from one of their rows to the next, in the order of ",
            name(found["order_by"]),
            ". Pairs and triples are of a column's values in consecutive rows, and unchanged is "
            "the share of steps that keep its value.",
        ]
    return section(
        "People's histories",
        tag(
            "p.lead",
            "A person is the rows with one value of ",
            name(found["person_id"]),
            ".",
            steps,
            " TVD is the total variation distance: 0 is identical, and 1 is disjoint.",
        ),
        tag("p.note", " ".join(scope(found))),
        figure_tables(history_tables(found)),
    )


def _not_asked(scores: Json) -> Content:
    options = {
        "groups": "--by COL adds the error within each group.",
        "formulas": "--formula adds a regression, fitted to both tables.",
        "prediction": "--target COL adds a test of training on synthetic rows.",
    }
    hints = [text for key, text in options.items() if key not in scores]
    return tag("p.note", " ".join(hints)) if hints else None


def preamble(paths: Mapping[str, str]) -> Content:
    return [
        tag(
            "p.banner.danger",
            tag("b", "Not private. Do not publish."),
            " This page shows the real table's values and counts without noise. Guard it as you "
            "guard that table. Choosing among releases by it spends budget that no ledger records.",
        ),
        tag("p.note", joined(([f"{_ROLES[role]}: ", name(p)] for role, p in paths.items()), " · ")),
    ]


def evaluation_page(findings: Json, paths: Mapping[str, str]) -> str:
    scores = findings["scores"]
    order = "2-way" if scores["marginals"]["2-way"] else "1-way"
    return page(
        "Evaluation report",
        preamble(paths),
        tiles(
            *((f"{scores['rows'][role]:,}", f"{role} rows") for role in (REAL, SYNTHETIC)),
            (f"{len(scores['columns']):,}", "columns scored"),
            (_figure(scores["tvd"][order]), f"mean {order} error"),
        ),
        _opening(scores),
        _weighting(scores),
        _summary(scores, findings["draws"]),
        _realism(scores),
        _quantities(scores),
        _histories(scores),
        _columns(findings),
        _pairs(findings),
        _worst(findings),
        _groups(scores),
        _prediction(scores),
        _copies(scores),
        _not_asked(scores),
        private=False,
    )
