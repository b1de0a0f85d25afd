"""The side-by-side runs that are done: a small file for each, so that a stopped grid resumes."""

import functools
import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import dpbeam
from benchmarks.peers.environments import pins
from benchmarks.timing import Cost

OURS = "dpbeam"
DONE, FAILED = "done", "failed"


@functools.cache
def version_of(tool: str) -> str:
    """A digest of our source, or of a peer's pinned versions."""
    files = sorted(Path(dpbeam.__file__).parent.rglob("*.py")) if tool == OURS else [pins(tool)]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()[:12]


class Cell(NamedTuple):
    table: str
    epsilon: float
    tool: str
    mechanism: str


@dataclass(frozen=True, kw_only=True)
class Run:
    status: str
    """`DONE`, `FAILED`, or what ran out: time or memory."""
    cost: Cost
    cap: float
    errors: list[float] | None = None
    scored_by: str | None = None
    """The version of ours that found `errors`."""


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, cell: Cell, number: int, suffix: str) -> Path:
        folder = self._folder / f"{cell.tool}-{version_of(cell.tool)}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{cell.table}-{cell.epsilon:g}-{cell.mechanism}-{number}{suffix}"

    def get(self, cell: Cell, number: int) -> Run | None:
        if not (path := self.path(cell, number, ".json")).exists():
            return None
        fields = json.loads(path.read_text())
        return Run(**fields | {"cost": Cost(*fields["cost"])})

    def runs(self, cell: Cell) -> list[Run]:
        found: list[Run] = []
        while run := self.get(cell, len(found)):
            found.append(run)
        return found

    def put(self, cell: Cell, number: int, run: Run) -> None:
        draft = self.path(cell, number, ".draft")
        draft.write_text(json.dumps(asdict(run)))
        draft.replace(self.path(cell, number, ".json"))

    def restore(self, cell: Cell, number: int, earlier: Run | None) -> None:
        if earlier:
            self.put(cell, number, earlier)
        else:
            self.path(cell, number, ".json").unlink()
