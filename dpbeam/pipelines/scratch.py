"""A temporary folder that both the workers and this process can use."""

import contextlib
import tempfile
from collections.abc import Iterator

from dpbeam.formats.sink import Destination
from dpbeam.transforms.filesystems import locate


@contextlib.contextmanager
def scratch(shared: str | None) -> Iterator[Destination]:
    """Use its `staging`. That lies in `shared`, or else where only this user can read."""
    with tempfile.TemporaryDirectory() as own:
        place = Destination.at(*locate(f"{(shared or own).rstrip('/')}/scratch"))
        try:
            yield place
        finally:
            with contextlib.suppress(OSError):
                place.discard()
