"""The main job, from a wheel and from a git URL, in new environments outside the checkout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.made_up import read_csv, write_people
from tests.runners import fetch


def find_python(version):
    managed = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(
        f"versions/{version}.*/bin/python"
    )
    for python in filter(None, [shutil.which(f"python{version}"), *managed]):
        if subprocess.run([python, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return python
    if shutil.which("micromamba"):
        prefix = fetch.TOOLS / f"python-{version}"
        if not prefix.exists():
            fetch.run(
                "micromamba",
                "create",
                "-qy",
                "-p",
                prefix,
                "-c",
                "conda-forge",
                f"python={version}",
            )
        return prefix / "bin" / "python"
    reason = f"Python {version} is not installed"
    return pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_main_job_runs(version, installed_command, tmp_path):
    fetch.run(find_python(version), "-m", "venv", tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    write_people(tmp_path / "in.csv")
    for number, source in enumerate(
        [[fetch.wheel()], ["--force-reinstall", "--no-deps", f"git+{fetch.CHECKOUT.as_uri()}"]]
    ):
        fetch.pip_install(python, *source)
        fetch.run(python.with_name("dpbeam"), "--version", stdout=subprocess.DEVNULL)
        installed_command(
            "synthesize", "in.csv", "-o", f"{number}.csv", "--epsilon", 5, python=python
        )
        assert "nurse, night" in read_csv(tmp_path / f"{number}.csv")["job"]
    shutil.rmtree(tmp_path / "env")
