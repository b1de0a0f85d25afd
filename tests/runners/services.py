"""Starts the servers that the engines' tests need, and stops each with all its children."""

import contextlib
import os
import signal
import socket
import subprocess
import time

from tests.runners import fetch


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def process(command, folder, env=None, **options):
    with subprocess.Popen(
        [str(part) for part in command],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "", **(env or {})},
        start_new_session=True,
        # A shell's background job ignores SIGINT, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    ) as child:
        try:
            yield child
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


@contextlib.contextmanager
def server(command, folder, env=None):
    """`command` makes the command line from a port. Yields the address."""
    port = free_port()
    with (
        open(folder / f"server-{port}.log", "wb") as log,
        process(command(port), folder, env, stdout=log, stderr=log),
    ):
        wait_for(lambda: _listening(port), f"the server that logs to {log.name}")
        yield f"localhost:{port}"


@contextlib.contextmanager
def worker_pool(folder, env=None):
    """Workers in processes of their own, which can import only the installed wheel."""
    module = "apache_beam.runners.worker.worker_pool_main"
    # The pool starts each worker as plain `python`.
    env = {"PATH": f"{fetch.WORKER_PYTHON.parent}{os.pathsep}{os.environ['PATH']}", **(env or {})}
    with server(
        lambda port: [fetch.WORKER_PYTHON, "-m", module, "--service_port", port], folder, env
    ) as address:
        yield ["--environment_type", "EXTERNAL", "--environment_config", address]


def flink_settings(folder):
    """The environment under which Flink starts quickly, and keeps its files in `folder`."""
    folder.mkdir(exist_ok=True)
    return {"JAVA_TOOL_OPTIONS": f"-Djava.io.tmpdir={folder} -Xmx2g -XX:TieredStopAtLevel=1"}


def flink_server(folder, retries=0):
    strategy = (
        f"fixed-delay\nrestart-strategy.fixed-delay.attempts: {retries}" if retries else "none"
    )
    # Until a dead worker has left Beam's cache, a retry would be sent to it again.
    delay = "restart-strategy.fixed-delay.delay: 8 s"
    (folder / "flink-conf.yaml").write_text(f"restart-strategy.type: {strategy}\n{delay}\n")
    ports = ["--artifact-port", 0, "--expansion-port", 0, "--job-host", "localhost", "--job-port"]
    command = [
        "java",
        "-jar",
        fetch.FLINK_JAR,
        "--flink-master",
        "[local]",
        "--flink-conf-dir",
        folder,
        *ports,
    ]
    return server(lambda port: [*command, port], folder, flink_settings(folder / "flink"))


def prism_server(folder):
    return server(lambda port: [fetch.PRISM, "-serve_http=false", "-job_port", port], folder)
