"""`dpbeam synthesize`."""

import re
from typing import Annotated

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o
from dpbeam.cli.databases import release


def _weighted(text: str) -> tuple[tuple[str, ...], float]:
    found = re.fullmatch(r"(.*)=\s*(-?[0-9]*\.?[0-9]+)\s*", text)
    return tuple(o.names_in(found[1] if found else text) or ()), float(found[2]) if found else 1.0


@o.taking(o.READING, o.WRITING, o.HISTORY, o.SQL_INPUT, o.SQL_OUTPUT, o.RETRIES)
def synthesize(
    context: typer.Context,
    input: o.Input,
    output: o.Output,
    epsilon: o.Epsilon,
    delta: o.Delta = o.DEFAULT_DELTA,
    schema: o.SchemaFile = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    person_id: o.PersonId = None,
    max_rows_per_person: o.MaxRowsPerPerson = None,
    order_by: Annotated[
        str | None, o.option("COL", "Each person's rows are a history, in this column's order.")
    ] = None,
    weight: Annotated[
        str | None, o.option("COL", "Count each row by its survey weight here.")
    ] = None,
    max_weight: Annotated[float | None, o.option("W", "A public cap on those weights.")] = None,
    rows: o.Rows = None,
    public_data: o.PublicData = None,
    save_model: o.SaveModel = None,
    find_rules: o.FindRules = True,
    force: o.Force = False,
    mechanism: o.Mechanism = "aim",
    target: Annotated[str | None, o.option("COL", "Spend most on this column's marginals.")] = None,
    marginal: Annotated[
        list[str] | None,
        o.option("A,B[=W]", "Spend most on this marginal, with a weight. Repeatable."),
    ] = None,
    formula: Annotated[
        list[str] | None, o.option('"Y ~ A + B"', "Spend more on this regression. Repeatable.")
    ] = None,
    estimator: o.Estimator = "auto",
    max_model_cells: o.MaxModelCells = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Make a differentially private synthetic copy of a table.

    Beam's own options, such as --runner, may follow.
    """
    from dpbeam.algorithms.synthesis.config import SynthesisConfig
    from dpbeam.pipelines.synthesize import synthesize_files

    with display.progress_display(quiet) as progress:
        engine = o.engine_of(context, progress)
        config = o.config_of(
            context, SynthesisConfig, marginals=dict(map(_weighted, marginal or ()))
        )
        ledger, output = release(
            context,
            engine,
            lambda path, writing: synthesize_files(
                o.inputs_of(context), path, engine, config, writing, save_model, public_data
            ),
        )
    display.summarize(ledger, output, quiet)
    results.record(model=save_model)
    if ledger and save_model and not quiet:
        display.say(f"Saved the model as {save_model}. `dpbeam sample` draws more rows, for free.")
    display.show_totals(engine.totals, quiet)
