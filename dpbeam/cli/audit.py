"""`dpbeam audit`."""

import csv
import io
import posixpath
import tempfile
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o
from dpbeam.errors import UserError, did_you_mean
from dpbeam.formats.sql import is_url

if TYPE_CHECKING:
    from dpbeam.audit.findings import Result
    from dpbeam.audit.jobs import Job

_TRIALS, _QUICK_TRIALS, _LEAST_TRIALS = 200, 60, 20
_MOST_ROWS = 2_000
_FINDINGS_SHOWN = 5
_TURNED_OFF = (
    *("format", "encoding", "skip_rows", "names", "sheet", "quotes", "separator", "header_rows"),
    *o.HISTORY,
    *("labels", "ledger", "plot", "display", "history", "watch", "max_wait", "lateness"),
)
"""How to read the user's own file, what is kept across runs, and what claims no guarantee."""
_REDIRECTED = {"elbow": "elbow.csv", "elbow_plot": "elbow.png"}
_PLAIN: dict[str, Any] = dict.fromkeys(o.WRITING) | {
    "output": "table.parquet",
    "escape_formulas": False,
}


_OF_PLACES = ("table", "query", "output_table", "table_version", "partition_by", "job", "run_id")
"""Options that say where a job's rows are, and play no part in its guarantee."""


def _spelled(value: Any, like: Any) -> Any:
    """A setting as the parser would have given it."""
    if isinstance(value, list):
        csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
        return line.getvalue()
    return [str(value)] if isinstance(like, list | tuple) else value


def _stand_in(
    given: dict[str, Any], input: str, folder: str, changes: dict[str, Any]
) -> dict[str, Any]:
    """The job's parameters, with all that it reads and writes in the audit's own folder."""
    own = given | (_PLAIN if changes.get("plain") else {})
    name = posixpath.basename(own["output"].rstrip("/"))
    extension = "".join(Path(name).suffixes[-2:]) or ".csv" * (own["output"] == "-")
    own |= dict.fromkeys(_TURNED_OFF) | {
        "input": input,
        "output": f"{folder}/output{'/' if own['output'].endswith('/') else extension}",
        "save_model": f"{folder}/model.json",
        "rows": own.get("rows") and min(own["rows"], _MOST_ROWS),
        "quiet": False,
    }
    own |= {key: f"{folder}/{name}" for key, name in _REDIRECTED.items() if given.get(key)}
    own |= {key: _spelled(value, given.get(key)) for key, value in changes.items()}
    return {key: own[key] for key in given}


def _of_database(context: Any) -> "Job":
    from dpbeam.audit.databases import job_of_database
    from dpbeam.pipelines.databases import public_database

    given = context.params
    database = o.database_of(context, given["tables"])
    names = ("epsilon", "delta", "mechanism", "find_rules", "force")
    with public_database(given["public_data"], database, o.reading_of(context)) as public:
        return job_of_database(database, {name: given[name] for name in names}, public)


def parse(root: Any, words: Sequence[str], folder: Path) -> "Job":
    """By the command's own parser. `root` is the context of `dpbeam` itself."""
    from dpbeam.audit.catalogue import STAND_IN
    from dpbeam.audit.jobs import COMMANDS, Command, Job

    name, *arguments = words
    if name not in COMMANDS:
        if root.command.get_command(root, name) or (
            name.isidentifier() and not Path(name).exists()
        ):
            hint = did_you_mean(name, COMMANDS) or f" Choose from {', '.join(COMMANDS)}."
            raise UserError(f"{name!r} is no job that can be audited.{hint}")
        name, arguments = "synthesize", list(words)
    command = root.command.get_command(root, name)
    defaults = {
        "input": str(folder / STAND_IN),
        "output": "schema.yaml" if name == "schema" else "-",
    }
    context = command.make_context(name, arguments, parent=root, default_map=defaults)
    given = dict(context.params)
    o.engine_of(context)  # checks the options, and sets up filesystems
    if name == "synthesize-tables":
        return _of_database(context)
    if given["input"] == "-":
        raise UserError("The audit reads no stream. Name a file that holds the stream's header.")
    header = o.inputs_of(context, rows=False).open()[1].header
    context.close()
    if is_url(given["input"]):  # the made-up rows are in files
        given |= {"input": "table.parquet"}
    given |= dict.fromkeys(given.keys() & _OF_PLACES) | {"as_json": False}
    context.args = []  # only the local runner keeps the job in this process, where it is watched

    def run(input: str, outputs: str, **changes: Any) -> str:
        context.params = _stand_in(given, input, outputs, changes)
        with context:
            command.invoke(context)
        if changes.get("report") and (model := context.params.get("save_model")):
            report = root.command.get_command(root, "report")
            arguments = [model, "-o", f"{outputs}/report.html"]
            with report.make_context("report", arguments, parent=root) as own:
                report.invoke(own)
        return context.params["output"]

    return Job.of_command(Command(name, header, run), folder)


def _show(checked: "Iterable[Result]", quiet: bool) -> int:
    """Prints each result as it comes, and counts the findings."""
    count = 0
    for title, summary, findings in checked:
        count += len(findings)
        if quiet and not findings:
            continue
        lines = [f"{'FAIL' if findings else 'ok':4}  {title:17} {summary}"]
        lines += [f"{'':24}- {finding}" for finding in findings[:_FINDINGS_SHOWN]]
        lines += [f"{'':24}- and {len(findings) - _FINDINGS_SHOWN} more"] * (
            len(findings) > _FINDINGS_SHOWN
        )
        for line in lines:
            display.say(textwrap.fill(line, 100, subsequent_indent=" " * 26))
    return count


def audit(
    context: typer.Context,
    job: Annotated[
        list[str] | None,
        o.argument("JOB", "A command with its input and options. Default: every job."),
    ] = None,
    quick: Annotated[bool, o.flag("--quick", "Fewer neighbours, budgets, runs and leaks.")] = False,
    trials: Annotated[
        int | None,
        o.option(
            "N", f"Runs on each table, for the empirical bound. Default: {_TRIALS}; 0 skips it."
        ),
    ] = None,
    seed: Annotated[int, o.option("N", "Chooses the made-up table and the noise.")] = 0,
    quiet: Annotated[bool, o.flag("--quiet -q", "Show only the checks that fail.")] = False,
) -> None:
    """Check a job's guarantee against its code, on a made-up table. It exits 1 on a finding.

    It reads only the header of INPUT, writes nothing, and spends no budget. For example:

    dpbeam audit synthesize people.csv --epsilon 1 --person-id patient --quick
    """
    if trials and trials < _LEAST_TRIALS:
        raise UserError(f"--trials must be 0, or {_LEAST_TRIALS} or more: fewer can show nothing.")
    if seed < 0:
        raise UserError("--seed must be 0 or more.")

    from dpbeam.audit import catalogue
    from dpbeam.audit.checks import Audit, Effort

    effort = Effort(not quick, (_QUICK_TRIALS if quick else _TRIALS) if trials is None else trials)
    with tempfile.TemporaryDirectory() as path:
        catalogue.write_inputs(folder := Path(path))

        def parsed(words: Sequence[str]) -> "Job":
            return parse(context.find_root(), words, folder)

        if job:
            count = _show(Audit(parsed(job), effort, seed).results(), quiet)
        else:
            count = 0
            for name, case in catalogue.CASES.items():
                if case.quick or not quick:
                    display.say(name)
                    count += _show(catalogue.audit_case(case, parsed, folder, effort, seed), quiet)
    results.record(findings=count)
    if count:
        display.say(f"{count:,} finding{'s' * (count != 1)}. Do not rely on this guarantee.")
        raise typer.Exit(1)
    if not quiet:
        display.say("No finding. No row was read, and no budget was spent.")
