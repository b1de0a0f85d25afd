"""The `dpbeam` command, and how it ends."""

import atexit
import functools
import gc
import inspect
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

import dpbeam
from dpbeam.cli import (
    analyze,
    anonymize,
    audit,
    cluster,
    demo,
    display,
    evaluate,
    histograms,
    perturb,
    plan,
    report,
    results,
    sample,
    schema,
    study,
    synthesize,
    synthesize_tables,
)
from dpbeam.cli.job_files import BEAM_OPTIONS, read_job, use_job
from dpbeam.cli.options import RUNNING_PANEL, WITH_BEAM_OPTIONS, Json, option, taking
from dpbeam.cli.retries import run_once
from dpbeam.cli.tuning import tune_process
from dpbeam.errors import JobFailed, UserError
from dpbeam.formats.sql import without_passwords

_REPORT_CHARACTERS = 1_500

app = typer.Typer(
    help="Release sensitive tables safely, with differential privacy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold rows
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = (
    plan.plan,
    schema.schema,
    synthesize.synthesize,
    synthesize_tables.synthesize_tables,
    sample.sample,
    report.report,
    analyze.analyze,
    evaluate.evaluate,
    histograms.histograms,
    anonymize.anonymize,
    cluster.cluster,
    perturb.perturb,
    study.study,
    audit.audit,
    demo.demo,
)
_JOB_HELP = "A YAML file with this command's options. The command line wins."
_JOB = Annotated[
    str | None, option("FILE", _JOB_HELP, RUNNING_PANEL, "--job", callback=use_job, is_eager=True)
]


def _for_schedulers(command: Callable[..., None]) -> Callable[..., None]:
    """With --job and --json, and safe to retry if it takes --run-id."""
    own = inspect.signature(command).parameters
    name = "job_file" if "job" in own else "job"  # the audit's JOB is the command that it checks

    @functools.wraps(command)
    def run(context: typer.Context, **given: Any) -> None:
        context.args[:0] = context.meta.pop(BEAM_OPTIONS, [])
        work = functools.partial(command, context=context, **given)
        with results.gathered(str(context.info_name), as_json=context.params["as_json"]):
            run_once(context, work) if "run_id" in own else work()

    return taking({name: (_JOB, None), "as_json": (Json, False)})(run)


for _command in _COMMANDS:
    app.command(context_settings=WITH_BEAM_OPTIONS)(_for_schedulers(_command))


def _with_command(arguments: list[str]) -> list[str]:
    """`dpbeam --job FILE` runs the command that the file names."""
    if len(arguments) < 2 or arguments[0] != "--job":
        return arguments
    if not isinstance(command := read_job(arguments[1]).get("command"), str):
        raise UserError(f"{arguments[1]} names no command. Add one, as in `command: synthesize`.")
    return [command, *arguments]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dpbeam {dpbeam.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        option("", "Show the version.", None, "--version", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def run(arguments: Sequence[str]) -> int:
    """The exit code: 0, 2 for a mistake of the user's, 130 if interrupted, 1 for anything else."""
    try:
        with results.from_the_start(arguments):
            app(_with_command(list(arguments)), prog_name="dpbeam")
    except SystemExit as end:
        if end.code == 130:
            display.tell("Interrupted.")
        return int(end.code or 0)
    except UserError as error:
        display.tell(f"Error: {without_passwords(str(error))}")
        return 2
    except JobFailed as error:
        if os.environ.get("DPBEAM_DEBUG"):
            traceback.print_exc()
        lines = str(error).splitlines()
        causes = [line for line in lines if line[:1].strip() and "Traceback" not in line]
        report = "\n".join(dict.fromkeys(causes or lines))[-_REPORT_CHARACTERS:]
        display.tell(f"Error: the job failed: {report}\nSet DPBEAM_DEBUG=1 for the runner's logs.")
        return 1
    return 0


def main() -> None:
    # Beam logs each failure with a traceback, before it reaches us as an error to explain.
    logging.basicConfig(level=logging.INFO)
    if not os.environ.get("DPBEAM_DEBUG"):
        logging.disable(logging.CRITICAL)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    tune_process()
    code = run(sys.argv[1:])
    if code and threading.active_count() > 1:
        # An abandoned thread may be inside Arrow, where an orderly shutdown can wait for ever.
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(code)
    gc.freeze()  # or shutting down would go over it all again
    sys.exit(code)
