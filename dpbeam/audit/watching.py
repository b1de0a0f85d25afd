"""Overhears the ways out of a process that a job's own outputs do not take."""

import contextlib
import functools
import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

PACKAGE = str(Path(__file__).parents[1])
_watches: list[set[Path]] = []


@contextlib.contextmanager
def logs() -> Iterator[list[str]]:
    """What the package logs at any level, which a cluster would keep."""
    lines: list[str] = []

    def handle(logger: logging.Logger, record: logging.LogRecord) -> None:
        if record.name.startswith("dpbeam") or record.pathname.startswith(PACKAGE):
            lines.append(record.getMessage())

    with mock.patch.multiple(logging.Logger, handle=handle, isEnabledFor=lambda *_: True):
        yield lines


@contextlib.contextmanager
def descriptors() -> Iterator[bytearray]:
    """What goes to standard output and error without passing `sys`, once the block has ended."""
    content, kept = bytearray(), {number: os.dup(number) for number in (1, 2)}
    sys.stdout.flush()
    with tempfile.TemporaryFile() as file:
        try:
            for number in kept:
                os.dup2(file.fileno(), number)
            yield content
        finally:
            for number, own in kept.items():
                os.dup2(own, number)
                os.close(own)
            file.seek(0)
            content += file.read()


def _note_write(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event != "open" or isinstance(arguments[0], int):
        return
    if arguments[2] & (os.O_WRONLY | os.O_RDWR):
        # What a library caches while it is imported tells nothing of the table.
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        if not any(file.startswith("<frozen importlib") for file in files):
            _watches[-1].add(Path(os.fsdecode(arguments[0])).absolute())


@functools.cache
def _listen() -> None:
    """Once, since such a hook cannot be removed."""
    sys.addaudithook(_note_write)


@contextlib.contextmanager
def writes() -> Iterator[set[Path]]:
    """The paths that Python opens for writing, wherever they are."""
    _listen()
    _watches.append(paths := set[Path]())
    try:
        yield paths
    finally:
        _watches.pop()
