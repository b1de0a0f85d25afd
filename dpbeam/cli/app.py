"""The `dpbeam` command, and how it ends."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import Annotated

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
    sample,
    schema,
    study,
    synthesize,
    synthesize_tables,
)
from dpbeam.cli.options import WITH_BEAM_OPTIONS, option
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
for _command in _COMMANDS:
    app.command(context_settings=WITH_BEAM_OPTIONS)(_command)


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
        app(list(arguments), prog_name="dpbeam")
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
