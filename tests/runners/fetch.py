"""Fetches the engines, and installs a fresh wheel in an environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PRISM_VERSION = "2.78.0"
FLINK_VERSION, FLINK_BEAM_VERSION = "1.20", "2.77.0"
"""The job server and the SDK must match. This is also the oldest Beam that dpbeam supports."""

CHECKOUT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("DPBEAM_TOOLS", Path.home() / ".cache" / "dpbeam-tools"))
PRISM = TOOLS / f"prism-{PRISM_VERSION}" / "prism"
FLINK_JAR = TOOLS / f"flink-{FLINK_VERSION}-{FLINK_BEAM_VERSION}" / "job-server.jar"
WORKER_PYTHON = TOOLS / f"beam-{FLINK_BEAM_VERSION}" / "bin" / "python"
WHEELS = TOOLS / "wheels"
_OPENED = ("lang", "util", "util.concurrent", "util.concurrent.atomic", "nio", "net", "io", "time")


def run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


def pip_install(python, *arguments):
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments, cwd=TOOLS)


def fetch_prism():
    if not PRISM.exists():
        module = f"github.com/apache/beam/sdks/v2/go/cmd/prism@v{PRISM_VERSION}"
        run("go", "install", module, env={**os.environ, "GOBIN": str(PRISM.parent)}, cwd=TOOLS)


def fetch_flink():
    """A jar that starts the job server from the runner's library jars."""
    if FLINK_JAR.exists():
        return
    libraries = FLINK_JAR.parent / "lib"
    libraries.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("pom.xml"), FLINK_JAR.parent)
    versions = f"-Dflink.version={FLINK_VERSION}", f"-Dbeam.version={FLINK_BEAM_VERSION}"
    run(
        "mvn",
        "-q",
        "-B",
        "dependency:copy-dependencies",
        *versions,
        "-DoutputDirectory=lib",
        cwd=FLINK_JAR.parent,
    )
    # Beam's jars come first, since it overrides some of Flink's classes.
    fields = {
        "Manifest-Version": "1.0",
        "Main-Class": "org.apache.beam.runners.flink.FlinkJobServerDriver",
        "Class-Path": " ".join(
            f"lib/{n}"
            for n in sorted(os.listdir(libraries), key=lambda n: (not n.startswith("beam"), n))
        ),
        "Add-Opens": " ".join(f"java.base/java.{package}" for package in _OPENED),
    }
    lines = (f"{name}: {value}" for name, value in fields.items())
    manifest = "".join(
        "\n ".join(line[i : i + 70] for i in range(0, len(line), 70)) + "\n" for line in lines
    )
    with zipfile.ZipFile(FLINK_JAR, "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", manifest)


def install_wheel():
    shutil.rmtree(WHEELS, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        # By way of the source archive, as Dataflow's --setup_file builds it.
        run(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT, capture_output=True)
        shutil.copytree(folder, WHEELS)
    if not WORKER_PYTHON.exists():
        run(sys.executable, "-m", "venv", WORKER_PYTHON.parents[1])
    pins = (CHECKOUT / "constraints.txt").read_text().split()
    arrays = [pin for pin in pins if pin.startswith(("numpy==", "pyarrow=="))]
    pip_install(WORKER_PYTHON, wheel(), f"apache-beam[aws,gcp]=={FLINK_BEAM_VERSION}", *arrays)
    pip_install(WORKER_PYTHON, "--force-reinstall", "--no-deps", wheel())


def wheel():
    return next(WHEELS.glob("*.whl"))


if __name__ == "__main__":
    TOOLS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(step) for step in (fetch_prism, fetch_flink, install_wheel)]:
            job.result()
