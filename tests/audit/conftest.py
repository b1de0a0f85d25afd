import functools

import pytest
import typer

from dpbeam.audit import catalogue
from dpbeam.audit.checks import Audit, Effort
from dpbeam.cli import audit
from dpbeam.cli.app import app


@pytest.fixture
def parse(tmp_path):
    """Of a command line, with the built-in tables in `tmp_path`."""
    catalogue.write_inputs(tmp_path)
    root = typer.main.get_command(app).make_context("dpbeam", ["audit"])
    return functools.partial(audit.parse, root, folder=tmp_path)


@pytest.fixture
def audit_of(parse, tmp_path):
    """From the name of a case, or from a command line."""

    def start(line, trials=0, thorough=False):
        job = catalogue.job_of(catalogue.CASES.get(line) or catalogue.Case(line), parse, tmp_path)
        return Audit(job, Effort(thorough, trials), seed=0)

    return start
