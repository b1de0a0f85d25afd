import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from dpbeam.cli.app import run

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("DPBEAM_EXAMPLES", 60)),
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

DATA = Path(os.environ.get("DPBEAM_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def public_data():
    """Finds a public table. They are not part of the project."""

    def find(name):
        path = DATA / name
        if not path.exists():
            reason = f"{name} is not in {DATA}; set DPBEAM_DATA to the folder of public tables"
            pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
        return path

    return find


class Ended(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def dpbeam_command(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        code = run([str(argument) for argument in arguments])
        return Ended(code, *capsys.readouterr())

    return command
