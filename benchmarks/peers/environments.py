"""An environment for each peer, made from its file of pinned versions."""

import os
import subprocess
import sys
import venv
from pathlib import Path

PEERS = ("dpmm", "opendp", "smartnoise")
TOOLS = Path(os.environ.get("DPBEAM_TOOLS", Path.home() / ".cache" / "dpbeam-tools"))
_HERE = Path(__file__).parent


def pins(peer: str) -> Path:
    return _HERE / f"constraints-{peer}.txt"


def command(peer: str) -> list[object]:
    """What runs a job. The environment is made first, unless it has these pins already."""
    folder = TOOLS / "peers" / peer
    python, stamp, wanted = folder / "bin" / "python", folder / "installed", pins(peer).read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {peer} in {folder}", flush=True)
        venv.create(folder, clear=True, symlinks=True)
        # The pins are complete but for PyTorch, which only smartnoise's GANs import.
        install = ["install", "--quiet", "--no-deps", "--requirement", str(pins(peer))]
        subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
        stamp.write_text(wanted)
    return [python, "-I", _HERE / f"run_{peer}.py"]
