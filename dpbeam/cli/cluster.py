"""`dpbeam cluster`."""

from typing import Annotated, Any

import typer

from dpbeam.cli import display
from dpbeam.cli import options as o
from dpbeam.cli.databases import release

_KCCM, _ALSO = "DP-KCCM", "Also write"


@o.taking(o.READING, o.WRITING, o.HISTORY, o.SQL_INPUT, o.SQL_OUTPUT, o.RETRIES)
def cluster(
    context: typer.Context,
    input: o.Input,
    output: o.Output,
    k: Annotated[str, o.option("K", "How many clusters, or auto.")],
    epsilon: o.Epsilon,
    delta: o.Delta = o.DEFAULT_DELTA,
    schema: o.SchemaFile = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    person_id: o.PersonId = None,
    max_rows_per_person: o.MaxRowsPerPerson = None,
    method: Annotated[str, o.choice("auto, coreset or kccm.")] = "auto",
    schedule: Annotated[str, o.choice("Each step's budget: rising or even.", _KCCM)] = "rising",
    merge: Annotated[
        bool, o.flag("--merge/--no-merge", "Start with 3k clusters, and merge them.", _KCCM)
    ] = True,
    elbow: Annotated[
        str | None, o.option("FILE", "Rough centroids for each k. They cost no budget.", _ALSO)
    ] = None,
    elbow_plot: Annotated[
        str | None, o.option("FILE", "Draw the elbow curve, as .png, .svg or .pdf.", _ALSO)
    ] = None,
    labels: Annotated[
        str | None, o.option("FILE", "The real rows with their clusters. NOT private.", _ALSO)
    ] = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Find differentially private k-means centroids, each with a noisy size.

    If the schema declares every column's range or values, δ is 0.

    Beam's own options, such as --runner, may follow.
    """
    from dpbeam.algorithms.kmeans.plan import ClusterConfig
    from dpbeam.evaluation.elbow_picture import elbow_painter
    from dpbeam.pipelines.cluster import Extras, Picture, cluster_files

    count: Any = int(k) if k.removeprefix("-").isdecimal() else k.lower()
    picture = None if elbow_plot is None else Picture(elbow_plot, elbow_painter(elbow_plot))
    extras = Extras(elbow=elbow, elbow_plot=picture, labels=labels)
    with display.progress_display(quiet) as progress:
        engine = o.engine_of(context, progress)
        config = o.config_of(context, ClusterConfig, k=count)
        ledger, output = release(
            context,
            engine,
            lambda path, writing: cluster_files(
                o.inputs_of(context), path, engine, config, extras, writing
            ),
        )
    display.summarize(ledger, output, quiet)
    if ledger and not quiet:
        if count == "auto":
            display.say(f"The elbow is at k = {ledger.parameters['k']}.")
        for path in filter(None, (elbow, elbow_plot)):
            display.say(f"Wrote {path}, under the same guarantee and at no further cost.")
    display.show_totals(engine.totals, quiet)
    if ledger and labels:
        display.warn(f"{labels} holds the real rows. It is not private: do not publish it.")
