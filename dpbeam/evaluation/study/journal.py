"""Each finished piece of work, in a file named by a hash of all that it depends on."""

import hashlib
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dpbeam
from dpbeam.formats.files import explained


def write_whole(path: Path, content: bytes) -> None:
    """Writes a local file, which appears whole or not at all."""
    staged = path.with_name(f".{uuid.uuid4().hex}")
    with explained("write", str(path)):
        try:
            staged.write_bytes(content)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


@dataclass(frozen=True)
class Journal:
    """A cache of results. Another release of dpbeam finds nothing in it. It may be deleted."""

    folder: Path

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(repr((dpbeam.__version__, key)).encode()).hexdigest()
        return self.folder / f"{digest[:32]}.json"

    def find(self, key: object) -> Any:
        try:
            return json.loads(self._path(key).read_bytes())
        except (OSError, ValueError):
            return None

    def once(self, key: object, work: Callable[[], Any]) -> Any:
        if (found := self.find(key)) is None:
            found = work()
            write_whole(self._path(key), json.dumps(found).encode())
        return found
