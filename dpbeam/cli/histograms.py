"""`dpbeam histograms`."""

from typing import Annotated

import typer

from dpbeam.cli import display
from dpbeam.cli import options as o
from dpbeam.cli.databases import release


@o.taking(o.READING, o.WRITING, o.HISTORY, o.SQL_INPUT, o.SQL_OUTPUT, o.RETRIES)
def histograms(
    context: typer.Context,
    input: o.Input,
    output: o.Output,
    config: Annotated[str, o.option("FILE", "YAML or JSON, with combo_dict and num_dict.")],
    epsilon: Annotated[
        list[str], o.option("E", "The privacy budget ε. Several, as in 1,10, give a release each.")
    ],
    delta: o.Delta = o.DEFAULT_DELTA,
    schema: o.SchemaFile = None,
    exclude: o.Exclude = None,
    person_id: o.PersonId = None,
    max_rows_per_person: o.MaxRowsPerPerson = None,
    rows: o.Rows = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Make a differentially private synthetic table, from combinations of columns that you choose.

    --person-id and --max-rows-per-person replace the config's person_id and sample_size.

    Beam's own options, such as --runner, may follow.
    """
    from dpbeam.algorithms.histograms.config import parse_config
    from dpbeam.algorithms.histograms.plan import HistogramsConfig
    from dpbeam.pipelines.histograms import histograms_of_files
    from dpbeam.pipelines.inputs import read_file

    epsilons = o.epsilons_in("--epsilon", ",".join(epsilon))
    with display.progress_display(quiet) as progress:
        engine = o.engine_of(context, progress)
        parsed = parse_config(read_file(config), config)
        settings = o.config_of(context, HistogramsConfig, config=parsed, epsilon=epsilons)
        ledger, output = release(
            context,
            engine,
            lambda path, writing: histograms_of_files(
                o.inputs_of(context), path, engine, settings, config, writing
            ),
        )
    display.summarize(ledger, output, quiet)
    display.show_totals(engine.totals, quiet)
