import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.made_up import write_people
from tests.runners import fetch, services

# The cloud clients must not go looking for a machine's credentials.
os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.runners)


@pytest.fixture(scope="session")
def offline():
    interfaces = [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]
    assert not interfaces, "Prism listens on every interface. Run these by `make test-runners`."


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """Large enough for several splits, with a quoted separator in many rows."""
    return write_people(tmp_path_factory.mktemp("table") / "in.csv", 300_000)


@pytest.fixture
def flink(offline, tmp_path_factory, request):
    """One for each test: an embedded cluster may not outlive a job whose workers vanish."""
    retries = getattr(request, "param", 0)
    with services.flink_server(tmp_path_factory.mktemp("flink"), retries) as address:
        yield ["--runner", "PortableRunner", "--job_endpoint", address, "--parallelism", 2]


@pytest.fixture(scope="session")
def prism(offline, tmp_path_factory):
    with services.prism_server(tmp_path_factory.mktemp("prism")) as address:
        yield ["--runner", "PortableRunner", "--job_endpoint", address]


@pytest.fixture
def launch(tmp_path):
    """Starts the installed command, away from the checkout."""

    def start(*arguments, env=None, python=fetch.WORKER_PYTHON):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return services.process([python, "-m", "dpbeam", *arguments], tmp_path, env, **pipes)

    return start


@pytest.fixture
def installed_command(launch):
    def command(*arguments, expect=0, **options):
        with launch(*arguments, **options) as child:
            _, errors = child.communicate(timeout=150)
        assert child.returncode == expect, errors
        return errors

    return command
