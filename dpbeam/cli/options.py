"""The options that commands share."""

import csv
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from dpbeam.algorithms import mechanisms
from dpbeam.cli.display import no_progress
from dpbeam.errors import UserError, did_you_mean
from dpbeam.formats.sql import is_url

if TYPE_CHECKING:
    from dpbeam.formats.options import ReadOptions, WriteOptions
    from dpbeam.pipelines.databases import Database
    from dpbeam.pipelines.engine import Engine
    from dpbeam.pipelines.history import History
    from dpbeam.pipelines.inputs import Inputs
    from dpbeam.transforms.local_runner import Progress

T = TypeVar("T")
WITH_BEAM_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True}
DEFAULT_DELTA = 1e-9


def option(metavar: str, help: str, panel: str | None = None, *spellings: str, **more: Any) -> Any:
    """If its default is None, `help` says what that comes to."""
    return typer.Option(*spellings, metavar=metavar, help=help, rich_help_panel=panel, **more)


def choice(help: str, panel: str | None = None, *spellings: str) -> Any:
    """One of a few names, in any letter case. Whatever takes the name checks it."""
    return option("NAME", help, panel, *spellings, callback=_lowered)


def _lowered(value: str | None) -> str | None:
    return value and value.lower()


def flag(spellings: str, help: str, panel: str | None = None) -> Any:
    return option("", help, panel, *spellings.split())


def output(metavar: str, help: str) -> Any:
    return option(metavar, help, None, "--output", "-o")


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


READING_PANEL, WRITING_PANEL, RUNNING_PANEL = "Reading", "Writing", "Running"
_ACROSS = "A budget across runs"

Input = Annotated[
    str,
    argument(
        "INPUT", "A file, folder or quoted glob (local, s3:// or gs://), or a database's URL."
    ),
]
ModelFile = Annotated[str, argument("MODEL", "A file from --save-model.")]
Output = Annotated[
    str, output("OUTPUT", "A file, a folder of shards if it ends in /, or a database's URL.")
]
Epsilon = Annotated[float, option("E", "The privacy budget ε. Smaller is more private.")]
Delta = Annotated[float, option("D", "The δ of (ε, δ). Keep it well under 1/rows.")]
SchemaFile = Annotated[
    str | None, option("FILE", "Public facts about columns. They cost no budget.")
]
Columns = Annotated[
    str | None, option("A,B", "Keep only these: names, positions such as 3-7, or globs.")
]
Exclude = Annotated[str | None, option("A,B", "Leave these columns out.")]
Rows = Annotated[int | None, option("N", "How many rows to draw. Default: a noisy count.")]
Mechanism = Annotated[str, choice(f"One of {', '.join(mechanisms.NAMES)}.")]
FindRules = Annotated[
    bool,
    typer.Option("--find-rules/--no-find-rules", help="Look for rules that the rows keep."),
]
Force = Annotated[
    bool, flag("--force", "Go on even if a noisy count shows the table is too small.")
]
Json = Annotated[bool, flag("--json", "Print the result as one JSON object.")]
PersonId = Annotated[
    str | None,
    option("COL", "Rows with one value here are one person. Default: each row is a person."),
]
MaxRowsPerPerson = Annotated[
    int | None, option("M", "Use at most so many rows of each. Default: chosen privately.")
]
PublicData = Annotated[
    str | None,
    option("INPUT", "Like data that is public already, or an earlier model. It costs no budget."),
]
SaveModel = Annotated[str | None, option("FILE", "Keep the model, for sample and report.")]
Estimator = Annotated[str, choice("auto, mbi or numpy.")]
MaxModelCells = Annotated[int | None, option("N", "A larger model keeps more, and is slower.")]
Unit = Annotated[
    str | None,
    option("TABLE", "One of its rows, with all that hangs from it, is what is protected."),
]
PublicTables = Annotated[
    list[str] | None, option("NAME", "A table about nobody, which is copied as it is. Repeatable.")
]
Shards = Annotated[
    bool, flag("--shards", "Write each table of a database as a folder of shards.", WRITING_PANEL)
]
Seed = Annotated[
    int | None,
    option("N", "For tests only: whoever guesses it can remove the noise.", RUNNING_PANEL),
]
Workers = Annotated[
    int | None, option("N", "How many to run at once. Default: one for each core.", RUNNING_PANEL)
]
Quiet = Annotated[bool, flag("--quiet -q", "Show only warnings and errors.", RUNNING_PANEL)]

Group = Mapping[str, tuple[Any, Any]]
"""Options by name, each with its annotation and default."""


def _group(panel: str, **options: tuple[type, str, str]) -> Group:
    """From each option's type, metavar and help. They all default to None."""
    return {
        name: (Annotated[kind | None, option(metavar, help, panel)], None)
        for name, (kind, metavar, help) in options.items()
    }


def _protobuf(panel: str) -> Group:
    return _group(
        panel,
        proto_descriptors=(str, "FILE", "A descriptor set, for Protobuf in or out."),
        proto_message=(str, "NAME", "The message's full name, if the set has several."),
    )


def on_bad_row(default: str) -> Group:
    help = "What a malformed row does: error or skip."
    return {"on_bad_row": (Annotated[str, choice(help, READING_PANEL)], default)}


READING: Group = {
    **_group(
        READING_PANEL,
        format=(str, "EXT", "The input's format, if its name does not tell."),
        separator=(str, "CHAR", "One character, or tab, comma, semicolon or pipe."),
        encoding=(str, "NAME", "Needed unless it is UTF-8, or has a byte order mark."),
        skip_rows=(int, "N", "Lines above the header."),
        header_rows=(int, "N", "Lines of the header: 0, 1, or more to join."),
        names=(str, "A,B", "Column names to use in place of the file's."),
        sheet=(str, "NAME", "Which sheet of a workbook."),
        table_version=(int, "N", "Of a Delta table. Default: the latest."),
    ),
    "quotes": (
        Annotated[
            str | None,
            choice(
                "standard trusts each quoted line break; none reads quotes as text.", READING_PANEL
            ),
        ],
        None,
    ),
    **on_bad_row("error"),
    **_protobuf(READING_PANEL),
}
_OVERWRITE_HELP = "Replace an earlier output, and its ledger."
OVERWRITE: Group = {
    "overwrite": (Annotated[bool, flag("--overwrite", _OVERWRITE_HELP, WRITING_PANEL)], False)
}
WRITING: Group = {
    **_group(
        WRITING_PANEL,
        output_format=(str, "EXT", "Default: by its name or, for a folder, the input's."),
        output_separator=(str, "CHAR", "Default: the input's."),
        output_encoding=(str, "NAME", "For Excel, utf-8-sig. Default: UTF-8."),
        partition_by=(str, "A,B", "Give a folder a subfolder for each value, such as year=2024/."),
    ),
    "escape_formulas": (
        Annotated[
            bool,
            flag(
                "--escape-formulas/--no-escape-formulas",
                "Put ' before CSV text that a spreadsheet would run.",
                WRITING_PANEL,
            ),
        ],
        True,
    ),
    **OVERWRITE,
}
PROTOBUF_OUTPUT = _protobuf(WRITING_PANEL)
"""For a command that reads no table."""
_DATABASE = "A database"
SQL_INPUT = _group(
    _DATABASE,
    table=(str, "NAME", "The table or view, where a database's URL stands for the input."),
    query=(str, "SQL", "A SELECT, in place of --table. Each of its rows must be one person's."),
)
SQL_OUTPUT = _group(
    _DATABASE,
    table=(str, "NAME", "The table, where a database's URL stands for the input or the output."),
    output_table=(str, "NAME", "The output's table. Default: --table, or else synthetic."),
)
RETRIES = _group(
    RUNNING_PANEL, run_id=(str, "ID", "Runs with one id and the same options release only once.")
)
JOB = "dpbeam.job"
"""The key, in a context's `meta`, of the digest of a job that may be retried."""
HISTORY = _group(
    _ACROSS,
    budget_file=(str, "FILE", "Adds up the releases made from one dataset."),
    max_epsilon=(float, "E", "Cap that file's total ε, from now on."),
    max_delta=(float, "D", "Cap that file's total δ, from now on."),
    cohort=(str, "NAME", "Whom this release is about. You declare that nobody is in two cohorts."),
)


def taking(*groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds groups of options to a command, which gets them by `reading_of` and `writing_of`."""
    added = {name: option for group in groups for name, option in group.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapped(**given: Any) -> None:
            command(**{name: value for name, value in given.items() if name not in added})

        own = inspect.signature(command)
        more = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=value)
            for name, (kind, value) in added.items()
        ]
        wrapped.__signature__ = own.replace(parameters=[*own.parameters.values(), *more])  # type: ignore[attr-defined]
        wrapped.__annotations__ = command.__annotations__ | {p.name: p.annotation for p in more}
        return wrapped

    return decorate


def database_of(
    context: typer.Context, location: str, reading: "ReadOptions | None" = None
) -> "Database":
    from dpbeam.pipelines.databases import open_database

    given = context.params
    return open_database(
        location,
        reading or reading_of(context),
        unit=given["unit"],
        public_tables=given["public_table"],
        exclude=names_in(given["exclude"]),
    )


def names_in(text: str | None) -> list[str] | None:
    """A name that holds a comma goes in double quotes."""
    return (
        None
        if text is None
        else next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    )


def protobuf_of(context: typer.Context) -> dict[str, Any]:
    from dpbeam.pipelines.inputs import read_file

    descriptors = context.params["proto_descriptors"]
    return {
        "proto_descriptors": read_file(descriptors) if descriptors else None,
        "proto_message": context.params["proto_message"],
    }


def reading_of(context: typer.Context) -> "ReadOptions":
    from dpbeam.formats.options import ReadOptions

    given = {name: context.params[name] for name in READING} | protobuf_of(context)
    given["names"] = tuple(names_in(given["names"]) or ()) or None
    return ReadOptions(**given)


def writing_of(context: typer.Context) -> "WriteOptions":
    from dpbeam.formats.options import WriteOptions

    given = {name.removeprefix("output_"): context.params[name] for name in WRITING}
    given["partition_by"] = names_in(given["partition_by"]) or ()
    return WriteOptions(**given)


def epsilons_in(name: str, text: str) -> list[float]:
    try:
        epsilons = [float(part) for part in text.split(",")]
    except ValueError:
        epsilons = []
    if not epsilons or (0 in epsilons and len(epsilons) > 1):  # 0,5 may mean a half
        raise UserError(f"{name} is {text!r}. Give a number such as 0.5, or several such as 1,10.")
    return epsilons


def path_of(
    context: typer.Context,
    location: str,
    table: str | None,
    query: str | None,
    *,
    rows: bool = True,
) -> str:
    """A database's table or query is copied to a file, which goes when the command ends."""
    from dpbeam.pipelines.databases import check_no_bare_file

    if not is_url(location):
        check_no_bare_file(location)
        return location
    from dpbeam.pipelines.sql_inputs import copied

    if context.params["format"] or context.params["table_version"] is not None:
        raise UserError("A database has no files. Leave out --format and --table-version.")
    shared = engine_of(context).shared_folder
    return context.with_resource(copied(location, table, query, shared, rows=rows))


def input_of(context: typer.Context, *, rows: bool = True) -> str:
    """Without `rows`, only its header will be read."""
    given = context.params
    is_for_output = given["table"] and is_url(given.get("output") or "") and not given["query"]
    if (given["table"] or given["query"]) and not (is_url(given["input"]) or is_for_output):
        raise UserError(
            "--table and --query are for a database. Give its URL, such as sqlite:///people.db."
        )
    return path_of(context, given["input"], given["table"], given["query"], rows=rows)


def inputs_of(context: typer.Context, *, rows: bool = True) -> "Inputs":
    from dpbeam.pipelines.inputs import Inputs

    given = context.params
    return Inputs(
        path=input_of(context, rows=rows),
        reading=reading_of(context),
        schema_path=given.get("schema"),
    )


def config_of(context: typer.Context, config: type[T], /, **arguments: Any) -> T:
    """Each field is the option of its name, unless it is among the `arguments`."""
    from dpbeam.algorithms.config import from_arguments
    from dpbeam.pipelines.inputs import read_schema

    given = context.params
    lists = {name: names_in(given.get(name)) for name in ("columns", "exclude")}
    return from_arguments(
        config, given | lists | {"schema": read_schema(given["schema"])} | arguments
    )


def _option_names(context: typer.Context) -> list[str]:
    return [name for parameter in context.command.params for name in parameter.opts]


def _history_of(context: typer.Context) -> "History | None":
    from dpbeam.pipelines.history import History, digest_of
    from dpbeam.pipelines.inputs import read_file, read_schema

    path, *caps, cohort = (context.params.get(name) for name in HISTORY)
    if path is None:
        if caps != [None, None]:
            raise UserError("A cap is kept in a budget file. Name one with --budget-file.")
        if cohort is not None:
            raise UserError("A cohort is kept in a budget file. Name one with --budget-file.")
        return None
    schema = context.params.get("schema")
    origin = read_schema(schema).origin
    learnt = (digest_of(read_file(str(schema))), origin) if origin and origin.epsilon else None
    return History(
        path=str(path),
        max_epsilon=caps[0],
        max_delta=caps[1],
        cohort=cohort,
        schema=learnt,
        job=context.meta.get(JOB),
    )


def _database_file(context: typer.Context) -> str | None:
    if not is_url(input := context.params.get("input") or ""):
        return None
    from dpbeam.formats.sql.server import Server

    return Server(input).path


def engine_of(context: typer.Context, progress: "Progress" = no_progress) -> "Engine":
    """It refuses mistyped options and sets up the filesystems, so each command makes one first."""
    from dpbeam.pipelines.engine import Engine

    # The parser lets Beam's options through, and so takes a mistyped one for an argument.
    for parameter in context.command.params:
        word = context.params.get(str(parameter.name))
        if parameter.param_type_name == "argument" and str(word).startswith("--"):
            hint = did_you_mean(str(word), _option_names(context))
            hint = hint or f" Put {parameter.metavar} before Beam's options."
            raise UserError(f"{word} is not an option of this command.{hint}")
    given = context.params
    return Engine(
        context.args,
        workers=context.params.get("workers"),
        progress=progress,
        own_options=_option_names(context),
        history=_history_of(context),
        other_inputs=[*filter(None, (given.get("proto_descriptors"), _database_file(context)))],
        tag=context.meta.get(JOB) if given.get("job") or given.get("run_id") else None,
    )
