"""`dpbeam cluster`."""

from typing import Annotated, Any

import typer

from dpbeam.cli import display
from dpbeam.cli import options as o

_STAGES = {"clustering": "finding the centroids and their sizes"}
_KCCM, _ALSO = "DP-KCCM", "Also write"


def _file(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help, rich_help_panel=_ALSO, show_default=False)


@o.taking(o.READING, o.WRITING, o.HISTORY)
def cluster(
    context: typer.Context,
    input: o.Input,
    output: o.Output,
    k: Annotated[str, typer.Option("--k", "-k", metavar="K", help="How many clusters, or auto.")],
    epsilon: o.Epsilon,
    delta: Annotated[
        float, typer.Option(help="Used only to learn bounds or values that the schema lacks.")
    ] = o.DEFAULT_DELTA,
    schema: o.SchemaFile = None,
    columns: o.Columns = None,
    exclude: o.Exclude = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="auto, coreset or kccm.")] = "auto",
    person_id: o.PersonId = None,
    max_rows_per_person: o.MaxRowsPerPerson = None,
    schedule: Annotated[
        str, typer.Option(metavar="NAME", help="rising or even.", rich_help_panel=_KCCM)
    ] = "rising",
    merge: Annotated[
        bool, typer.Option(help="Start with 3k clusters, and merge them.", rich_help_panel=_KCCM)
    ] = True,
    elbow: Annotated[
        str | None, _file("A table of rough centroids for each k. It is free.")
    ] = None,
    elbow_plot: Annotated[str | None, _file("The elbow curve, as .png, .svg or .pdf.")] = None,
    labels: Annotated[str | None, _file("The real rows with their clusters. NOT private.")] = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Find differentially private k-means centroids, each with a noisy size.

    Beam's own options, such as --runner, may follow.
    """
    from dpbeam.algorithms.kmeans.plan import Settings
    from dpbeam.evaluation.elbow_picture import elbow_painter
    from dpbeam.pipelines.cluster import Extras, Picture, cluster_files

    count: Any = int(k) if k.removeprefix("-").isdecimal() else k.lower()
    settings = Settings(
        k=count,
        epsilon=epsilon,
        delta=delta,
        method=method.lower(),
        schedule=schedule.lower(),
        merge=merge,
        person_id=person_id,
        max_rows_per_person=max_rows_per_person,
        seed=seed,
    )
    picture = None if elbow_plot is None else Picture(elbow_plot, elbow_painter(elbow_plot))
    extras, writing = Extras(elbow=elbow, elbow_plot=picture, labels=labels), o.writing_of(context)
    with display.progress_display(quiet) as progress:
        engine = o.engine_of(context, progress)
        ledger = cluster_files(o.inputs_of(context), output, engine, settings, extras, writing)
    display.summarize(ledger, output, quiet, _STAGES)
    if ledger and not quiet:
        if count == "auto":
            display.say(f"The elbow is at k = {ledger.parameters['k']}.")
        for path in filter(None, (elbow, elbow_plot)):
            display.say(f"Wrote {path}, under the same guarantee and at no further cost.")
    display.show_totals(engine.totals, quiet)
    if ledger and labels:
        display.tell(
            f"Warning: {labels} holds the real rows. It is not private: do not publish it."
        )
