"""`dpbeam plan`."""

import functools
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o
from dpbeam.errors import UserError

if TYPE_CHECKING:
    from dpbeam.algorithms.synthesis.forecast import Forecast, Remedy

_KNOWN = {
    "declared": ("Declared in full", "A rarer value comes out, but unrelated to other columns."),
    "range": ("Declared as a range", "A rarer bin is pooled with others."),
    "public": ("In the public data", "A rarer value comes out, but unrelated to other columns."),
    "unknown": ("Not declared", "A rarer value is lost."),
}
_ACTIONS = {
    "declare": "Declare values or ranges for",
    "drop": "Keep half of the columns, say without",
    "double epsilon": "Double epsilon, which weakens the guarantee",
}
_ERRORS = {"tvd": "Mean total variation distance", "tvd_without": "Without the public data"}
_NAMES_SHOWN = 6


def _paragraph(text: str, indent: str = "") -> None:
    display.say(textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent + "  "))


def _amount(count: float, forecast: "Forecast", things: str = "rows") -> str:
    return f"{count:,.0f} {things} ({count / forecast.rows:.1%})"


def _show_columns(forecast: "Forecast", things: str = "rows") -> None:
    rows = functools.partial(_amount, forecast=forecast, things=things)
    if forecast.rows < forecast.least_rows:
        _paragraph(
            f"This run would stop: these settings need about {forecast.least_rows:,} {things}.\n"
        )
    display.say("The smallest group that will survive:")
    for known, (title, outcome) in _KNOWN.items():
        if columns := [column for column in forecast.columns if column.known == known]:
            guessable = columns[0].smallest_guessable
            easier = guessable and f", or {rows(guessable)} for yes, no and small whole numbers"
            _paragraph(f"{title}: {', '.join(repr(column.name) for column in columns)}", "  ")
            _paragraph(f"{rows(columns[0].smallest or 0)}{easier or ''}. {outcome}", "    ")
    if replaced := [repr(c.name) for c in forecast.columns if c.known == "replaced"]:
        _paragraph(f"Replaced by fresh ids or a placeholder: {', '.join(replaced)}", "  ")
    if public := forecast.public:
        _paragraph(
            f"The public data is worth a sample of {public.units:,} {things}. If its people are "
            f"like yours, expect a count in its columns to be off by about {rows(public.error)}. A "
            f"value that it lacks needs {rows(public.new_value)} to be found."
        )
    start = "Otherwise, expect" if public else "Expect"
    display.say(f"{start} a value's count to be off by about {rows(forecast.error)}.")


def _show(forecast: "Forecast", remedies: "list[Remedy]") -> None:
    _show_columns(forecast)
    if remedies:
        display.say("What would help most:")
    for action, names, changed in remedies:
        shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
        more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
        _paragraph(
            f"{_ACTIONS[action]}{' ' * bool(names)}{shown}{more}: groups from "
            f"{_amount(changed.worst, forecast)}, off by {changed.error:,.0f}.",
            "  ",
        )


def _document(forecast: "Forecast") -> dict[str, Any]:
    return asdict(forecast) | {"columns": [column._asdict() for column in forecast.columns]}


def _plan_database(context: typer.Context) -> None:
    from dpbeam.algorithms.database.config import DatabaseConfig
    from dpbeam.algorithms.database.forecast import forecast_tables
    from dpbeam.algorithms.database.plan import DatabasePlan
    from dpbeam.local.public_database import with_public_tables
    from dpbeam.pipelines.databases import public_database

    given = context.params
    for name in (name for name in ("schema", "columns", "rehearse") if given[name]):
        raise UserError(
            f"--{name} is for one table. Leave it out: a TABLES.yaml gives each its own `schema`, "
            "and --exclude takes TABLE.COLUMN."
        )
    database = o.database_of(context, given["input"])
    settings = {name: given[name] for name in ("epsilon", "delta", "mechanism")}
    planned = DatabasePlan(
        DatabaseConfig(relations=database.relations, **settings), database.headers
    )
    with public_database(given["public_data"], database, o.reading_of(context)) as opened:
        planned = with_public_tables(planned, opened, dict.fromkeys(database.headers))
    schema, found = planned.schema, forecast_tables(planned, given["rows"])
    if given["as_json"]:
        tables = {
            name: {"share": share, **(_document(own) if own else {})}
            for name, (share, own) in found.items()
        }
        public = [own.name for own in schema.public]
        results.record(unit=schema.unit, public=public, tables=tables)
        return
    _paragraph(
        f"A unit is one row of {schema.unit!r}, with all that hangs from it. In each table, a unit "
        "has the weight of one row, and these figures take every unit to have some."
    )
    for table in schema.public:
        display.say(f"{table.name!r} is public, and will be copied as it is.")
    for table in schema.private:
        share, own = found[table.name]
        under = f", under {table.parent.table!r}," if table.parent else ""
        display.say(f"\n{table.name!r}{under} gets {share:.0%} of the budget.")
        if own:
            _show_columns(own, "units")
    display.say("\nNo budget was spent.")


@o.taking(o.READING, o.SQL_INPUT)
def plan(
    context: typer.Context,
    input: o.Input,
    rows: Annotated[int, o.option("N", "Roughly how many rows the table has. A public figure.")],
    epsilon: o.Epsilon,
    delta: o.Delta = o.DEFAULT_DELTA,
    schema: o.SchemaFile = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    mechanism: o.Mechanism = "aim",
    public_data: o.PublicData = None,
    unit: o.Unit = None,
    public_table: o.PublicTables = None,
    rehearse: Annotated[
        bool, o.flag("--rehearse", "Also run the whole job, on made-up rows.")
    ] = False,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """See what a synthesis would keep. It reads only the header, and costs no budget.

    With --public-data it reads that, and forecasts from it.

    INPUT may also be a TABLES.yaml or a database's URL. --rows then counts the unit's rows.
    """
    from dpbeam.algorithms.limits import MAX_ROWS, MAX_ROWS_IN_MEMORY, check_at_most
    from dpbeam.algorithms.synthesis.config import SynthesisConfig
    from dpbeam.algorithms.synthesis.forecast import forecast, remedies
    from dpbeam.algorithms.synthesis.plan import SynthesisPlan
    from dpbeam.evaluation.rehearsal import rehearsed
    from dpbeam.local.public_data import open_public, with_public_data
    from dpbeam.pipelines.databases import is_database
    from dpbeam.transforms.filesystems import locate

    if rows < 1:
        raise UserError("--rows must be 1 or more. A rough, public figure will do.")
    check_at_most("--rows", rows, MAX_ROWS_IN_MEMORY if rehearse else MAX_ROWS)
    o.engine_of(context)
    if is_database(input) and not (context.params["table"] or context.params["query"]):
        _plan_database(context)
        return
    if unit or public_table:
        raise UserError("--unit and --public-table are for a TABLES.yaml or a database's URL.")
    _, source = o.inputs_of(context, rows=False).open()
    planned = SynthesisPlan(o.config_of(context, SynthesisConfig), source.header)
    planned = with_public_data(planned, open_public(public_data, locate, source), None)
    for warning in planned.public_rows.warnings if planned.public_rows else ():
        display.warn(warning)
    expected, helps = forecast(planned, rows), remedies(planned, rows)
    rehearsal = None
    if rehearse:
        with display.progress_display(quiet) as progress:
            rehearsal = rehearsed(planned, rows, o.engine_of(context, progress))
    if context.params["as_json"]:
        document = _document(expected)
        document["remedies"] = [
            {"action": action, "columns": names, "smallest": changed.worst, "error": changed.error}
            for action, names, changed in helps
        ]
        if rehearsal:
            errors = {key: rehearsal[key] for key in _ERRORS if key in rehearsal}
            document["rehearsal"] = errors | {"columns": rehearsal["ledger"].columns}
        results.record(**document)
        return
    _show(expected, helps)
    if rehearsal:
        rows_of = (
            "rows like the public ones"
            if public_data
            else "made-up rows, whose values fall off as 1/rank"
        )
        display.say(f"\nRehearsed on {rows_of}. Yours will differ.")
        display.show_retention(rehearsal["ledger"])
        for key, title in _ERRORS.items():
            if shown := [
                f"{n} {d:.3f}" for n, d in rehearsal.get(key, {}).items() if d is not None
            ]:
                display.say(f"{title}: {', '.join(shown)}.")
    display.say("No budget was spent.")
