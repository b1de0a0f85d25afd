"""`dpbeam plan`."""

import functools
import json
import tempfile
import textwrap
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpbeam.cli import display
from dpbeam.cli import options as o
from dpbeam.errors import UserError

if TYPE_CHECKING:
    from dpbeam.algorithms.synthesis.forecast import Forecast, Remedy
    from dpbeam.algorithms.synthesis.plan import SynthesisPlan

_KNOWN = {
    "declared": ("Declared in full", "A rarer value comes out, but unrelated to other columns."),
    "range": ("Declared as a range", "A rarer bin is pooled with others."),
    "unknown": ("Not declared", "A rarer value is lost."),
}
_ACTIONS = {
    "declare": "Declare values or ranges for",
    "drop": "Keep half of the columns, say without",
    "double epsilon": "Double epsilon, which weakens the guarantee",
}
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
    display.say(f"Expect a value's count to be off by about {rows(forecast.error)}.")


def _show(forecast: "Forecast", remedies: "list[Remedy]") -> None:
    _show_columns(forecast)
    display.say("What would help most:")
    for action, names, changed in remedies:
        shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
        more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
        _paragraph(
            f"{_ACTIONS[action]}{' ' * bool(names)}{shown}{more}: groups from "
            f"{_amount(changed.worst, forecast)}, off by {changed.error:,.0f}.",
            "  ",
        )


def _rehearse(context: typer.Context, planned: "SynthesisPlan", quiet: bool) -> dict[str, Any]:
    import pyarrow.parquet

    from dpbeam.algorithms.discovery.made_up import made_up_rows
    from dpbeam.descriptors.schema_writing import template
    from dpbeam.evaluation.files import compare_files
    from dpbeam.pipelines.inputs import Inputs
    from dpbeam.pipelines.synthesize import synthesize_files

    header, declared = planned.header, replace(planned.schema.only(planned.header), origin=None)
    with tempfile.TemporaryDirectory() as folder, display.progress_display(quiet) as progress:
        real, synthetic, schema = (f"{folder}/{n}" for n in ("in.parquet", "out.parquet", "s.yaml"))
        batches = made_up_rows(header, planned.schema, context.params["rows"])
        first = next(batches)
        with pyarrow.parquet.ParquetWriter(real, first.schema) as writer:
            writer.write(first)
            for batch in batches:
                writer.write(batch)
        with open(schema, "w", encoding="utf-8") as file:
            file.write(template(header, header, declared))
        config = replace(planned.config, schema=declared, columns=None, exclude=None, force=True)
        ledger = synthesize_files(
            Inputs(path=real), synthetic, o.engine_of(context, progress), config
        )
        assert ledger is not None
        scores = compare_files(real, synthetic, schema)
    return {"ledger": ledger, "tvd": scores["tvd"]}


def _document(forecast: "Forecast") -> dict[str, Any]:
    return asdict(forecast) | {"columns": [column._asdict() for column in forecast.columns]}


def _plan_database(context: typer.Context) -> None:
    from dpbeam.algorithms.database.config import DatabaseConfig
    from dpbeam.algorithms.database.forecast import forecast_tables
    from dpbeam.algorithms.database.plan import DatabasePlan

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
    schema, found = planned.schema, forecast_tables(planned, given["rows"])
    if given["as_json"]:
        tables = {
            name: {"share": share, **(_document(own) if own else {})}
            for name, (share, own) in found.items()
        }
        public = [own.name for own in schema.public]
        print(json.dumps({"unit": schema.unit, "public": public, "tables": tables}, indent=2))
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


@o.taking(o.READING)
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
    unit: o.Unit = None,
    public_table: o.PublicTables = None,
    rehearse: Annotated[
        bool, o.flag("--rehearse", "Also run the whole job, on made-up rows.")
    ] = False,
    as_json: o.Json = False,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """See what a synthesis would keep. It reads only the header, and costs no budget.

    INPUT may also be a TABLES.yaml or a database's URL. --rows then counts the unit's rows.
    """
    from dpbeam.algorithms.limits import MAX_ROWS, MAX_ROWS_IN_MEMORY, check_at_most
    from dpbeam.algorithms.synthesis.config import SynthesisConfig
    from dpbeam.algorithms.synthesis.forecast import forecast, remedies
    from dpbeam.algorithms.synthesis.plan import SynthesisPlan
    from dpbeam.pipelines.databases import is_database

    if rows < 1:
        raise UserError("--rows must be 1 or more. A rough, public figure will do.")
    check_at_most("--rows", rows, MAX_ROWS_IN_MEMORY if rehearse else MAX_ROWS)
    o.engine_of(context)
    if is_database(input):
        _plan_database(context)
        return
    if unit or public_table:
        raise UserError("--unit and --public-table are for a TABLES.yaml or a database's URL.")
    _, source = o.inputs_of(context).open()
    planned = SynthesisPlan(o.config_of(context, SynthesisConfig), source.header)
    expected, helps = forecast(planned, rows), remedies(planned, rows)
    rehearsal = _rehearse(context, planned, quiet) if rehearse else None
    if as_json:
        document = _document(expected)
        document["remedies"] = [
            {"action": action, "columns": names, "smallest": changed.worst, "error": changed.error}
            for action, names, changed in helps
        ]
        if rehearsal:
            document["rehearsal"] = {
                "tvd": rehearsal["tvd"],
                "columns": rehearsal["ledger"].columns,
            }
        print(json.dumps(document, indent=2))
        return
    _show(expected, helps)
    if rehearsal:
        display.say(
            "\nRehearsed on made-up rows, whose values fall off as 1/rank. Yours will differ."
        )
        display.show_retention(rehearsal["ledger"])
        errors = (
            f"{order} {tvd:.3f}" for order, tvd in rehearsal["tvd"].items() if tvd is not None
        )
        display.say(f"Mean total variation distance: {', '.join(errors)}.")
    display.say("No budget was spent.")
