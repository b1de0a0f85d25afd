"""A PostgreSQL server of Debian's, on loopback, for tests and benchmarks."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "hunter2-secret"


def programs():
    """The folder that holds them, or None."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(own).parent for own in found if own), None)


@contextlib.contextmanager
def server():
    """Yields its URL, but for the name of a database."""
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port, user = probe.getsockname()[1], "nobody" if os.geteuid() == 0 else None
        probe.close()
        Path(folder, "password").write_text(PASSWORD)
        if user:  # it will not run as root
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs() / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "steward", "--pwfile", "password", "-A", "md5", "-E", "UTF8", "-N")
        options = f"-p {port} -h 127.0.0.1 -k '' -F"
        run("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        try:
            yield f"postgresql://steward:{PASSWORD}@127.0.0.1:{port}/"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
