"""Lets a job on one table read a database, and write to one."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import typer

from dpbeam.cli import options as o
from dpbeam.errors import UserError
from dpbeam.formats.sql import is_url

if TYPE_CHECKING:
    from dpbeam.formats.options import WriteOptions
    from dpbeam.formats.sql.writing import SqlSink
    from dpbeam.pipelines.engine import Engine
    from dpbeam.privacy.ledger import Ledger

_USUAL_TABLE = "synthetic"


def _table_name(context: typer.Context) -> str:
    given = context.params
    return given["output_table"] or given["table"] or _USUAL_TABLE


def _target(context: typer.Context, names: list[str], columns: list[str]) -> "SqlSink":
    from dpbeam.descriptors.header import Header
    from dpbeam.descriptors.relational.schema import Table
    from dpbeam.formats.sql.server import Server
    from dpbeam.formats.sql.writing import SqlSink

    tables = {name: Table(name=name, header=Header.of(columns)) for name in names}
    return SqlSink(Server(context.params["output"]), tables, context.params["overwrite"])


def committed_in_database(context: typer.Context) -> str | None:
    from dpbeam.algorithms.database.model import DatabaseModel
    from dpbeam.pipelines.inputs import read_model

    given = context.params
    if "tables" in given:
        names = [*o.database_of(context, given["tables"]).schema.tables]
    elif "model" in given and isinstance(model := read_model(given["model"]), DatabaseModel):
        names = [*model.schema.tables]
    else:
        names = [_table_name(context)]
    return _target(context, names, []).ledger()


def _columns(context: typer.Context) -> list[str]:
    """Those that the output will have, or nearly."""
    from dpbeam.pipelines.inputs import read_model

    given = context.params
    if "model" in given:
        return read_model(given["model"]).descriptor.names  # type: ignore[union-attr]
    if "quasi_identifiers" in given:
        return [given["sensitive"]]
    header = o.inputs_of(context, rows=False).open()[1].header
    return header.select(o.names_in(given.get("columns")), o.names_in(given["exclude"]) or ()).names


def release(
    context: typer.Context, engine: "Engine", run: Callable[[str, "WriteOptions"], "Ledger | None"]
) -> tuple["Ledger | None", str]:
    """`run` writes files. With the ledger comes the output's name, as it may be shown."""
    from dpbeam.pipelines.databases import check_no_bare_file

    given, writing = context.params, o.writing_of(context)
    if not is_url(output := given["output"]):
        check_no_bare_file(output)
        if given["output_table"]:
            raise UserError("--output-table is for a database. Give its URL as the output.")
        return run(output, writing), output
    from dpbeam.formats.sql.server import Server
    from dpbeam.pipelines.loading import Loading

    if writing.format or writing.separator or writing.encoding or writing.partition_by:
        raise UserError(
            "A database has no files. Leave out --partition-by and the --output options."
        )
    name, input = _table_name(context), given.get("input") or given["model"]
    target = _target(context, [name], _columns(context))
    if is_url(input) and Server(input).identity() == target.server.identity():
        if not (given["output_table"] or given["query"]) or name == given["table"]:
            raise UserError("The output is in the input's database. Name it with --output-table.")
        target = replace(target, shares_input=True)
    target.check({}, [] if is_url(input) else [input, *engine.other_inputs], None)
    engine.output_name = shown = f"{target.server.name} (table {name!r})"
    loading = Loading(target, engine)
    write = functools.partial(run, loading.path, replace(writing, format="parquet"))
    return loading.release(write, {name: loading.path}), shown
