"""`dpbeam evaluate`."""

import textwrap
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o
from dpbeam.errors import UserError, check_choice
from dpbeam.formats.sql import is_url
from dpbeam.reports.database_scores import KEY, database_tables, sampling_note
from dpbeam.reports.figures import Figures, side_by_side
from dpbeam.reports.histories import history_tables, scope

if TYPE_CHECKING:
    from dpbeam.evaluation.files import EvaluationConfig
    from dpbeam.pipelines.engine import Engine

_NOTABLE, _MOST_LINES = 0.001, 20
_NIST_PARTS = {
    "k_marginal": "k-marginal",
    "pickup_dropoff": "pickup and dropoff",
    "conjunction": "higher-order conjunction",
}


_SYNTHETIC_TABLE = {"output_table": o.SQL_OUTPUT["output_table"]}


def _show_nist(scores: dict[str, Any]) -> None:
    display.say(f"{scores['metric']}: {scores['score']:.1f} of 1000")
    for part, name in _NIST_PARTS.items():
        if part in scores:
            display.say(f"  {scores[part]:6.1f}  {name}")
    if runs := scores.get("by_epsilon"):
        each = ", ".join(f"{run['score']:.1f} at ε = {name}" for name, run in runs.items())
        display.say(f"These are means over the runs: {each}.")


def _show_realism(possible: dict[str, Any], auc: float | None) -> None:
    count = len(rules := possible["breaking"])
    if rules:
        display.say(
            f"Possible rows: {possible['synthetic']:.1%} keep the real table's {count} "
            f"rule{'s' * (count != 1)}, as {possible['real']:.1%} of real rows do."
        )
    else:
        display.say("Possible rows: no rule was found in the real table.")
    for own in (own for own in rules[:3] if own["synthetic"] > own["real"] + _NOTABLE):
        display.say(f"  {own['synthetic']:6.1%} break {own['rule']}")
    if auc is None:
        display.say("Install dpbeam[sklearn] to see how well a classifier tells the tables apart.")
    else:
        display.say(
            f"A classifier tells the tables apart with an AUC of {auc:.3f} (0.5 is chance)."
        )


def _show_table(title: str, heads: list[str], lines: list[list[str]]) -> None:
    widths = [max(map(len, cells)) for cells in zip(heads, *lines, strict=True)]
    display.say(title)
    for name, *figures in heads, *lines:
        cells = (cell.rjust(width) for cell, width in zip(figures, widths[1:], strict=True))
        display.say("  ".join(["", name.ljust(widths[0]), *cells]).rstrip())


def _show_figures(tables: Iterable[Figures]) -> None:
    for title, heads, lines in tables:
        more = f" (the first {_MOST_LINES}; --json has all)" * (len(lines) > _MOST_LINES)
        _show_table(f"{title}{more}:", heads, lines[:_MOST_LINES])


def _show_distances(scores: dict[str, Any]) -> None:
    if weight := scores.get("weight"):
        display.say(f"Weighted by {weight['column']!r}: {', '.join(weight['totals'])}.")
    display.say("Mean total variation distance (0 is identical, 1 is disjoint):")
    shown = {"synthetic": scores["tvd"], **scores["baselines"]}
    display.say(" " * 7 + "".join(f"  {head.replace('_', ' ')}" for head in shown) + "  marginals")
    for order, count in scores["marginals"].items():
        if count:
            figures = "".join(f"  {tvds[order]:{len(head)}.4f}" for head, tvds in shown.items())
            display.say(f"  {order}{figures}  {count:9,}")
    worst = sorted(scores["columns"].items(), key=lambda item: -item[1])[:3]
    display.say("Furthest columns: " + ", ".join(f"{name!r} {tvd:.3f}" for name, tvd in worst))
    if found := scores.get("possible_rows"):
        _show_realism(found, scores["auc"])
    _show_figures(side_by_side(scores))
    if found := scores.get("histories"):
        for line in scope(found):
            display.say(line)
        _show_figures(history_tables(found))
    for column, groups in scores.get("groups", {}).items():
        lost = sum(not group["rows"]["synthetic"] for group in groups)
        held = sum(group["rows"]["real"] > 0 for group in groups)
        line = f"By {column!r}: {lost:,} of {held:,} groups have no synthetic row."
        if scored := [group for group in groups if group["tvd"] is not None]:
            worst = max(scored, key=lambda group: group["tvd"])
            line += f" The furthest is {worst['group']!r}, at {worst['tvd']:.3f}."
        display.say(line)
    if found := scores.get("prediction"):
        trained = found["trained_on"]
        display.say(
            f"Accuracy on {found['target']!r}: {trained['synthetic']['accuracy']:.3f} trained on "
            f"synthetic rows, {trained['real']['accuracy']:.3f} on real ones, "
            f"{found['commonest_class']['accuracy']:.3f} by the commonest answer."
        )
        if found["tested_on"] != "holdout":
            display.say("  The synthesizer saw the test rows. For a clean test, give --holdout.")
    if found := scores.get("copies"):
        baseline = "hold-out rows do"
        if found["baseline_is"] != "holdout":
            baseline = "real rows equal another"
        display.say(
            f"Copies: {found['synthetic']['exact']:.2%} of synthetic rows equal a real row, and "
            f"{found['baseline']['exact']:.2%} of {baseline}."
        )


def show_scores(scores: dict[str, Any]) -> None:
    if worst := scores.get("worst"):
        display.say("The worst that a researcher would meet:")
        for number, text in enumerate(worst, 1):
            display.say(f"  {number}. {text}")
    display.say("Rows: {real:,} real, {synthetic:,} synthetic.".format_map(scores["rows"]))
    show = _show_nist if "metric" in scores else _show_distances
    show(scores)
    display.say(display.NOT_PRIVATE)


_TVD_ONLY = (
    "schema",
    "output",
    "holdout",
    "by",
    "target",
    "formula",
    "weight",
    "person_id",
    "order_by",
    "columns",
    "exclude",
)


def _nist_scores(context: typer.Context, metric: str, real: str, synthetic: str) -> dict[str, Any]:
    from dpbeam.evaluation.nist.files import score_files
    from dpbeam.evaluation.nist.rules import METRICS

    check_choice("metric", metric, ["tvd", *METRICS])
    if given := [name for name in _TVD_ONLY if context.params[name]]:
        raise UserError(
            "The NIST scores fix their own columns and bins, and have no report. "
            f"Leave out --{given[0].replace('_', '-')}."
        )
    o.engine_of(context)
    return score_files(metric, real, synthetic, o.reading_of(context))


def compare(
    engine: "Engine", config: "EvaluationConfig", output: str | None, schema_path: str | None = None
) -> dict[str, Any]:
    """The scores. With `output`, the report is written too."""
    from dpbeam.evaluation.files import Comparison
    from dpbeam.reports.evaluation import evaluation_page
    from dpbeam.reports.page import PageFile
    from dpbeam.transforms.filesystems import locate

    comparison = Comparison(config)
    inputs = comparison.files + engine.other_inputs
    inputs += [locate(schema_path)[1]] if schema_path else []
    page = None if output is None else PageFile(output, inputs)
    findings = comparison.run(engine)
    if page:
        page.write(evaluation_page(findings, comparison.request.paths))
    return findings["scores"]


def _show_database(scores: dict[str, Any]) -> None:
    _show_figures(database_tables(scores))
    for text in filter(None, [KEY, sampling_note(scores)]):
        display.say(textwrap.fill(text, 100))
    display.say(display.NOT_PRIVATE)


def _database_scores(context: typer.Context, real: str, synthetic: str) -> dict[str, Any]:
    from dpbeam.evaluation.database.comparison import DatabaseComparison
    from dpbeam.reports.database_evaluation import database_evaluation_page
    from dpbeam.reports.page import PageFile

    given = context.params
    refused = [name for name in _TVD_ONLY if given[name] and name not in ("output", "exclude")]
    for name in refused + ["metric"] * (given["metric"] != "tvd"):
        raise UserError(
            f"--{name.replace('_', '-')} is for one table. Leave it out, or evaluate that table's "
            "two files."
        )
    with display.progress_display(given["quiet"]) as progress:
        engine = o.engine_of(context)
        reading = replace(o.reading_of(context), unescape_formulas=True)
        comparison = DatabaseComparison(o.database_of(context, real, reading), synthetic, reading)
        inputs = comparison.files + engine.other_inputs
        page = None if given["output"] is None else PageFile(given["output"], inputs)
        scores = comparison.run(progress)
    if page:
        page.write(database_evaluation_page(scores, comparison.names))
    return scores


@o.taking(o.READING, o.SQL_INPUT, _SYNTHETIC_TABLE)
def evaluate(
    context: typer.Context,
    real: Annotated[str, o.argument("REAL", "The real table, TABLES.yaml or database's URL.")],
    synthetic: Annotated[
        str, o.argument("SYNTHETIC", "The table, folder of tables or database to score.")
    ],
    output: Annotated[
        str | None, o.output("PAGE.html", "Also write a report. NOT private.")
    ] = None,
    schema: Annotated[
        str | None, o.option("FILE", "Public facts about columns. They settle the types.")
    ] = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    by: Annotated[
        list[str] | None, o.option("COL", "Score within each value of this column. Repeatable.")
    ] = None,
    target: Annotated[
        str | None, o.option("COL", "Train on synthetic rows to predict this in real ones.")
    ] = None,
    formula: Annotated[
        list[str] | None, o.option('"Y ~ A + B"', "Fit this to both tables. Repeatable.")
    ] = None,
    holdout: Annotated[
        str | None, o.option("FILE", "Real rows that the synthesizer never saw.")
    ] = None,
    weight: Annotated[
        str | None, o.option("COL", "Count each row by its survey weight here.")
    ] = None,
    person_id: Annotated[
        str | None, o.option("COL", "Rows with one value here are one person. Scores their counts.")
    ] = None,
    order_by: Annotated[
        str | None, o.option("COL", "Puts a person's rows in order, to score their histories.")
    ] = None,
    unit: o.Unit = None,
    public_table: o.PublicTables = None,
    metric: Annotated[str, o.choice("tvd, nist-sprint2 or nist-sprint3.")] = "tvd",
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Score a synthetic table or database against the real one. The scores are not private.

    The reading options describe REAL and the hold-out.

    Beam's own options, such as --runner, may follow.
    """
    from dpbeam.pipelines.databases import is_database

    show, given = show_scores, context.params
    if (
        given["table"]
        or given["query"]
        or given["output_table"]
        or (is_url(synthetic) and not is_database(real))
    ):
        o.engine_of(context)
        real = given["real"] = o.path_of(context, real, given["table"], given["query"])
        name = given["output_table"] or given["table"]
        synthetic = given["synthetic"] = o.path_of(context, synthetic, name, None)
    if is_database(real):
        scores, show = _database_scores(context, real, synthetic), _show_database
    elif unit or public_table or is_database(synthetic):
        raise UserError(
            f"{real} is one table. To score a database, give its TABLES.yaml or its URL as REAL."
        )
    elif metric == "tvd":
        from dpbeam.evaluation.files import EvaluationConfig

        with display.progress_display(quiet) as progress:
            engine, reading = o.engine_of(context, progress), o.reading_of(context)
            config = o.config_of(
                context, EvaluationConfig, reading=reading, copies=bool(output), realism=True
            )
            scores = compare(engine, config, output, schema)
    else:
        scores = _nist_scores(context, metric, real, synthetic)
    if given["as_json"]:
        results.record(**scores)
    elif not (quiet and output):
        show(scores)
    if output and not quiet:
        display.tell(f"Wrote {output}. It is not private: guard it as you guard the real table.")
