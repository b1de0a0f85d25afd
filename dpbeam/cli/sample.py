"""`dpbeam sample`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from dpbeam.cli import display
from dpbeam.cli import options as o
from dpbeam.cli.databases import release
from dpbeam.errors import UserError


def _conditions(given: list[str], names: list[str]) -> dict[str, list[str]]:
    """A name may hold `=` itself, so the longest one that fits is taken."""
    where: dict[str, list[str]] = {}
    for text in given:
        if "=" not in text:
            raise UserError(f"--where takes COL=VALUE, not {text!r}. Try --where sex=F.")
        fitting = [name for name in names if text.startswith(f"{name}=")]
        name = max(fitting, key=len, default=text.split("=")[0])
        folded = (known for known in names if known.casefold() == name.strip().casefold())
        column = name if fitting else next(folded, name)
        where.setdefault(column, []).append(text[len(name) + 1 :])
    return where


@o.taking(o.WRITING, o.PROTOBUF_OUTPUT, o.SQL_OUTPUT, o.RETRIES)
def sample(
    context: typer.Context,
    model: o.ModelFile,
    output: o.Output,
    rows: o.Rows = None,
    where: Annotated[
        list[str] | None,
        o.option("COL=VALUE", "Draw only such rows. Repeatable, also for one column."),
    ] = None,
    shards: o.Shards = False,
    seed: Annotated[
        int | None, o.option("N", "Draw the same rows again. It is safe here.", o.RUNNING_PANEL)
    ] = None,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Draw rows from a saved model. It costs no budget.

    For a database, OUTPUT is a folder or a URL, and --rows counts those of the unit table.

    Beam's own options, such as --runner, may follow.
    """
    from dpbeam.algorithms.database.model import DatabaseModel
    from dpbeam.pipelines.inputs import read_model
    from dpbeam.pipelines.sample import sample_database, sample_files

    writing = replace(o.writing_of(context), **o.protobuf_of(context))
    with display.progress_display(quiet) as progress:
        engine = o.engine_of(context, progress)
        saved = read_model(model)
        job = model, output, engine, writing
        if isinstance(saved, DatabaseModel):
            if context.params["table"] or context.params["output_table"]:
                raise UserError("A database's tables keep their names. Leave out the table's.")
            if where:
                raise UserError(
                    "--where is for a model of one table. Draw the whole database, with more "
                    "--rows if need be, and select from it."
                )
            ledger, output = sample_database(saved, *job, rows=rows, shards=shards, seed=seed)
        elif shards:
            raise UserError("--shards is for a database. For one table, end the output in /.")
        else:
            conditions = _conditions(where, saved.descriptor.names) if where else None
            how: dict[str, Any] = {"rows": rows, "where": conditions, "seed": seed}
            ledger, output = release(
                context,
                engine,
                lambda path, own: sample_files(
                    saved, model, path, engine, replace(own, **o.protobuf_of(context)), **how
                ),
            )
    display.summarize(ledger, output, quiet)
    if ledger and not quiet:
        display.say("That budget was spent when the model was made. This sample cost nothing more.")
