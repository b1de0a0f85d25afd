"""`dpbeam schema`."""

from typing import Annotated

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o
from dpbeam.errors import UserError
from dpbeam.formats.sql import without_passwords


@o.taking(o.READING, o.OVERWRITE, o.HISTORY, o.SQL_INPUT, o.RETRIES)
def schema(
    context: typer.Context,
    input: o.Input,
    output: Annotated[str, o.output("FILE", "The YAML file to write.")],
    epsilon: Annotated[
        float | None, o.option("E", "The privacy budget ε, to learn the schema from the rows.")
    ] = None,
    delta: o.Delta = o.DEFAULT_DELTA,
    public: Annotated[
        bool, o.flag("--public", "Read it without noise, from a table that is public.")
    ] = False,
    schema: o.SchemaFile = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    person_id: o.PersonId = None,
    find_rules: o.FindRules = True,
    force: o.Force = False,
    seed: o.Seed = None,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Write a schema to edit: a free template, one learnt with --epsilon, or a --public one.

    Beam's own options, such as --runner, may follow.
    """
    from dpbeam.algorithms.synthesis.config import SynthesisConfig
    from dpbeam.formats.sink import Destination
    from dpbeam.pipelines.schema import learn_schema, write_template
    from dpbeam.transforms.filesystems import locate

    if public and epsilon is not None:
        raise UserError("--public reads a public table for free. Give it or --epsilon, not both.")
    for name in ("person_id", "max_epsilon", "max_delta") if epsilon is None else ():
        if context.params[name] is not None:
            raise UserError(
                f"--{name.replace('_', '-')} does nothing unless the schema is learnt. Add "
                "--epsilon, or leave it out."
            )
    overwrite = context.params["overwrite"]
    with display.progress_display(quiet) as progress:
        engine = o.engine_of(context, progress)
        inputs = o.inputs_of(context, rows=public or epsilon is not None)
        if epsilon is None:
            chosen = o.names_in(columns), o.names_in(exclude)
            Destination.at(*locate(output), overwrite=True).check(engine.other_inputs)
            write_template(inputs, output, *chosen, public=public, overwrite=overwrite)
            results.record(output=output)
        else:
            config = o.config_of(context, SynthesisConfig)
            ledger = learn_schema(inputs, output, engine, config, overwrite=overwrite)
    if epsilon is not None:
        display.summarize(ledger, output, quiet)
        display.show_totals(engine.totals, quiet)
    elif public:
        display.warn(
            f"{output} holds exact values and ranges from {without_passwords(input)}. Use it only "
            "if that table is already public. Each ledger that uses it will say so, and a job on "
            "that same table is refused."
        )
    elif not quiet:
        display.say(f"Wrote the template {output}. It comes from the header, and cost nothing.")
