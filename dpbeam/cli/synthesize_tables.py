"""`dpbeam synthesize-tables`."""

from typing import Annotated

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o

_SETTINGS = (
    *("epsilon", "delta", "rows", "find_rules", "force", "seed"),
    *("mechanism", "estimator", "max_model_cells"),
)


@o.taking(o.READING, o.WRITING, o.HISTORY, o.RETRIES)
def synthesize_tables(
    context: typer.Context,
    tables: Annotated[
        str, o.argument("TABLES", "A TABLES.yaml, or a database's URL such as sqlite:///people.db.")
    ],
    output: Annotated[str, o.output("OUTPUT", "A folder, or a database's URL.")],
    epsilon: o.Epsilon,
    delta: o.Delta = o.DEFAULT_DELTA,
    unit: o.Unit = None,
    public_table: o.PublicTables = None,
    exclude: Annotated[
        str | None, o.option("A,B", "Leave these out. Each is TABLE or TABLE.COLUMN.")
    ] = None,
    rows: Annotated[
        int | None, o.option("N", "How many rows the unit table gets. Default: a noisy count.")
    ] = None,
    public_data: o.PublicData = None,
    save_model: o.SaveModel = None,
    find_rules: o.FindRules = True,
    force: o.Force = False,
    mechanism: o.Mechanism = "aim",
    estimator: o.Estimator = "auto",
    max_model_cells: o.MaxModelCells = None,
    shards: o.Shards = False,
    seed: o.Seed = None,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Make a differentially private synthetic copy of a database, under one ε.

    Beam's own options, such as --runner, may follow.
    """
    from dpbeam.pipelines.databases import public_database
    from dpbeam.pipelines.synthesize_tables import synthesize_database

    writing = o.writing_of(context)
    with display.progress_display(quiet) as progress:
        engine = o.engine_of(context, progress)
        database = o.database_of(context, tables)
        settings = {name: context.params[name] for name in _SETTINGS}
        with public_database(public_data, database, o.reading_of(context)) as public:
            settings["public_data"] = public
            engine.other_inputs += public.paths if public else ()
            ledger, name = synthesize_database(
                database, output, engine, settings, writing, shards=shards, model_path=save_model
            )
    display.summarize(ledger, name, quiet)
    results.record(model=save_model)
    if ledger and save_model and not quiet:
        display.say(f"Saved the model as {save_model}. `dpbeam sample` draws more rows, for free.")
    display.show_totals(engine.totals, quiet)
