"""`dpbeam anonymize`."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpbeam.cli import display as terminal
from dpbeam.cli import options as o
from dpbeam.cli import results
from dpbeam.cli.databases import release
from dpbeam.errors import UserError
from dpbeam.formats.sql import is_url

if TYPE_CHECKING:
    from dpbeam.algorithms.anonymizing.measures import Measures
    from dpbeam.formats.options import WriteOptions
    from dpbeam.pipelines.anonymize.job import Job, Outcome
    from dpbeam.privacy.ledger import Ledger

_CLASSIC, _SAFE, _LIVE = "Classic mode", "Safe mode", "Live streams"
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _classic(help: str, metavar: str = "N") -> Any:
    return o.option(metavar, help, _CLASSIC)


class _Stop:
    """Notes the first interrupt, for the job to end in order. A second one ends it at once."""

    asked = False

    def _note(self, *_: object) -> None:
        if self.asked:
            raise KeyboardInterrupt
        self.asked = True

    @contextlib.contextmanager
    def __call__(self) -> Iterator[Callable[[], bool]]:
        mine = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, self._note) for number in mine}
        try:
            yield lambda: self.asked
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _hierarchy_files(pairs: list[str] | None) -> dict[str, str]:
    files = {}
    for pair in pairs or ():
        name, _, path = pair.partition("=")
        if not (name and path) or name in files:
            raise UserError(f"--hierarchy takes COL=FILE, once for a column, not {pair!r}.")
        files[name] = path
    return files


def _say_measures(measures: "Measures") -> None:
    counts = {
        "published": measures.published,
        "sampled out": measures.sampled_out,
        "suppressed": measures.suppressed,
        "malformed": measures.malformed,
    }
    shown = (f"{n:,} {what} ({n / measures.rows:.1%})" for what, n in counts.items() if n)
    terminal.say(f"\nOf {measures.rows:,} rows: {', '.join(shown) or 'none published'}.")
    if measures.published:
        terminal.say(
            f"{measures.groups:,} groups, with an information loss of "
            f"{measures.information_loss:.3f} (0 keeps every value, and 1 none).\n"
            f"A row waited for {measures.mean_delay:.1f} later rows on average, and at most "
            f"{measures.max_delay:,}."
        )
    terminal.say("These counts are exact. They are not in the ledger, and not for publication.")


def _report(job: "Job", outcome: "Outcome", quiet: bool, told: Container[str]) -> None:
    ledger, measures = outcome.ledger, outcome.measures
    if ledger:
        ledger = replace(ledger, warnings=tuple(w for w in ledger.warnings if w not in told))
    if measures and measures.malformed:
        terminal.warn(
            f"{measures.malformed:,} malformed records, or rows without a person's id, "
            "were left out."
        )
    if measures and measures.outside_group:
        terminal.warn(
            f"{measures.outside_group:,} rows were suppressed, as they lay outside the group that "
            "their person was first published in. If each row has a sensitive value of its own, "
            "such as a trip's fare, --many-groups keeps them."
        )
    if measures and measures.unreadable_cells:
        terminal.warn(
            f"{measures.unreadable_cells:,} cells of quasi-identifiers could not be read "
            "as numbers or dates, and count as blank. If they are categories, say so in a schema."
        )
    if job.output != "-" or ledger is None:
        terminal.summarize(ledger, job.output, quiet)
    else:
        terminal.summarize(ledger, job.output, quiet=True)
        for line in () if quiet else terminal.explain(ledger):
            terminal.say(line)
    results.record(measures=measures and vars(measures))
    if measures and not quiet:
        _say_measures(measures)
    terminal.show_totals(outcome.totals, quiet)


@o.taking(
    o.READING, o.on_bad_row("skip"), o.WRITING, o.HISTORY, o.SQL_INPUT, o.SQL_OUTPUT, o.RETRIES
)
def anonymize(
    context: typer.Context,
    input: Annotated[
        str, o.argument("INPUT", "A file, a folder, a quoted glob, or - for standard input.")
    ],
    quasi_identifiers: Annotated[str, o.option("A,B", "The columns to generalise.")],
    sensitive: Annotated[str, o.option("COL", "The column that the recipient needs to study.")],
    output: Annotated[
        str | None,
        o.output("OUTPUT", "A file, a folder if it ends in /, or - for standard output."),
    ] = None,
    person_id: o.PersonId = None,
    keep: Annotated[
        str | None, o.option("A,B", "More columns to publish. All others are dropped.")
    ] = None,
    schema: Annotated[
        str | None, o.option("FILE", "Public facts about columns. Safe mode needs their grid.")
    ] = None,
    hierarchy: Annotated[
        list[str] | None,
        o.option("COL=FILE", "A category's values and their ancestors. Repeatable."),
    ] = None,
    mode: Annotated[
        str | None, o.choice("Required: safe (differentially private) or classic (k-anonymous).")
    ] = None,
    big_beta: Annotated[
        float | None, o.option("P", "The chance of keeping a row. Default: 1; chosen if safe.")
    ] = None,
    k: Annotated[int | None, _classic("The least people in a group. Default: 5.", "K")] = None,
    max_delay: Annotated[
        int | None, _classic("How many rows one may wait for: CASTLE's delta. Default: 10.")
    ] = None,
    beta: Annotated[int | None, _classic("The most open clusters. Default: 5.")] = None,
    mu: Annotated[int | None, _classic("How many groups set the usual loss. Default: 5.")] = None,
    l: Annotated[  # noqa: E741
        int | None, _classic("The least sensitive values in a group. Default: 1.")
    ] = None,
    phi: Annotated[
        float | None, _classic("Noise has the scale range/phi. Default: 100 ln 2.", "X")
    ] = None,
    no_noise: Annotated[
        bool,
        o.flag(
            "--no-noise --disable-dp",
            "Add no noise, and do not sample. The second name is CASTLEGUARD's: with noise too, "
            "classic mode is not differentially private.",
            _CLASSIC,
        ),
    ] = False,
    many_groups: Annotated[
        bool | None,
        o.flag(
            "--many-groups",
            "Let a person be in several groups. Only for a sensitive value that is each row's own.",
            _CLASSIC,
        ),
    ] = None,
    sample_size: Annotated[int | None, _classic("Use so many random rows of the input.")] = None,
    shards: Annotated[
        int | None, _classic("Share a file's people among so many workers. Default: 1.")
    ] = None,
    display: Annotated[
        bool, o.flag("--display", "Draw the clusters: to a file, if there is no screen.", _CLASSIC)
    ] = False,
    history: Annotated[bool, o.flag("--history", "Draw the published rows too.", _CLASSIC)] = False,
    plot: Annotated[
        str | None, _classic("Draw the clusters, as .png, .svg or .pdf.", "FILE")
    ] = None,
    epsilon: Annotated[
        float | None, o.option("E", "The privacy budget ε, for one person in one window.", _SAFE)
    ] = None,
    delta: Annotated[float | None, o.option("D", "The δ of (ε, δ). Default: 1e-9.", _SAFE)] = None,
    window: Annotated[
        str | None, o.option("TIME", "Such as 15m or 1d. Default: one for all the input.", _SAFE)
    ] = None,
    time_column: Annotated[
        str | None, o.option("COL", "Each row's time. Default: when it arrives.", _SAFE)
    ] = None,
    start: Annotated[
        str | None, o.option("WHEN", "Of the first window, such as 2024-01-31T08:00Z.", _SAFE)
    ] = None,
    max_windows: Annotated[
        int | None, o.option("N", "Publish only so many. It bounds the total ε.", _SAFE)
    ] = None,
    watch: Annotated[
        bool, o.flag("--watch", "Read each file that appears in the folder INPUT.", _LIVE)
    ] = False,
    max_wait: Annotated[
        str | None, o.option("TIME", "Classic: the longest that a row waits. Default: 60s.", _LIVE)
    ] = None,
    lateness: Annotated[
        str | None, o.option("TIME", "Safe: close each window so long after its end.", _LIVE)
    ] = None,
    ledger: Annotated[
        str | None, o.option("FILE", "Where the ledger of standard output goes.", _LIVE)
    ] = None,
    seed: o.Seed = None,
    workers: o.Workers = None,
    quiet: o.Quiet = False,
) -> None:
    """Generalise each row of a stream among at least k people, soon after it arrives.

    Classic mode gives k-anonymity. Only --mode safe is differentially private.

    Beam's own options, such as --runner, may follow, unless the stream is live.
    """
    from dpbeam.algorithms.anonymizing.settings import check_count, config_from
    from dpbeam.descriptors.hierarchy import parse_hierarchy
    from dpbeam.evaluation import castle_picture
    from dpbeam.pipelines.anonymize.graph import anonymize_on_beam
    from dpbeam.pipelines.anonymize.in_process import anonymize_here
    from dpbeam.pipelines.anonymize.job import Job, Outcome, start_of_this_window
    from dpbeam.pipelines.inputs import read_file, read_schema

    budget = (engine := o.engine_of(context)).history
    if budget and mode == "classic":
        raise UserError("Classic mode has no ε to add to a budget file. Use --mode safe.")
    live = watch or input == "-"
    if context.params["as_json"] and output in (None, "-"):
        raise UserError("--json needs standard output for its result. Name a file with -o.")
    if live and is_url(output or ""):
        raise UserError("A stream has no end, so it cannot be one transaction. Write a folder.")
    if output is None and input != "-":
        raise UserError("Name the output with -o: a file, a folder, or - for standard output.")
    if live and window and max_windows and not (start or time_column):
        start = start_of_this_window(window)
    check_count("--sample-size", 1 if sample_size is None else sample_size)
    files = _hierarchy_files(hierarchy)
    parsed = {
        "quasi_identifiers": o.names_in(quasi_identifiers),
        "keep": o.names_in(keep),
        "schema": read_schema(schema),
        "hierarchies": {name: parse_hierarchy(read_file(p), p) for name, p in files.items()},
        "noise": False if no_noise else None,
        "many_groups": many_groups or None,
        "start": start,
        "shards": 1 if shards is None else shards,
    }
    others = schema, context.params["budget_file"], *engine.other_inputs
    job = Job(
        **vars(config_from(context.params | parsed)),
        input=input,
        output=output or "-",
        reading=o.reading_of(context),
        writing=o.writing_of(context),
        other_inputs=(*filter(None, others), *files.values()),
        ledger_path=ledger,
        plot_path=plot,
        watch=watch,
        sample_size=sample_size,
        display=display or plot is not None,
        history=history,
        has_runner_options=any(a.split("=")[0] == "--runner" for a in context.args),
    )
    if job.display:
        castle_picture.check_can_show(plot)
    elif history:
        terminal.warn("--history only adds to the picture. Pass --display to see it.")

    if watch and not quiet:
        terminal.tell(f"Watching {input} for tables. Ctrl-C ends the stream.")
    told: deque[str] = deque(maxlen=100)

    def warn(text: str) -> None:
        told.append(text)
        terminal.warn(text)

    stop, silent = _Stop(), contextlib.nullcontext(terminal.no_progress)
    # Clustering makes many small objects, and each full collection would walk all of Beam's too.
    gc.freeze()
    outcome = Outcome(None)

    def run(path: str, writing: "WriteOptions") -> "Ledger | None":
        nonlocal outcome
        own = replace(job, input=o.input_of(context), output=path, writing=writing)
        if own.runs_on_beam:
            outcome = anonymize_on_beam(own, engine)
        else:
            outcome = anonymize_here(
                own, history=budget, progress=progress, warn=warn, stopping=stop
            )
        return outcome.ledger

    try:
        with silent if live or job.output == "-" else terminal.progress_display(quiet) as progress:
            engine = o.engine_of(context, progress)
            context.params["output"] = job.output
            written, name = release(context, engine, run)
            job, outcome = replace(job, output=name), outcome._replace(ledger=written)
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would complain again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    finally:
        gc.unfreeze()
    with contextlib.redirect_stdout(sys.stderr if job.output == "-" else sys.stdout):
        _report(job, outcome, quiet, told)
        path = outcome.scene and castle_picture.show_scene(outcome.scene, plot)
        if path and not quiet:
            terminal.say(f"Drew the clusters in {path}. It shows single rows: do not publish it.")
    if stop.asked:
        raise KeyboardInterrupt
