"""A folder that tables keep appearing in, as one endless stream of rows."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from dpbeam.errors import UserError
from dpbeam.formats import streams
from dpbeam.formats.feeds import (
    CHUNK_BYTES,
    TICK_SECONDS,
    Arrival,
    Lines,
    in_utf8,
    is_text,
    open_source,
    read_files,
)
from dpbeam.formats.files import FileInfo, Files, InputFile, explained
from dpbeam.formats.listing import CHANCE_BYTES, Listing, digest_of
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.registry import format_by_name, format_of
from dpbeam.formats.source import Source

_POLL_SECONDS = 0.5


class _Table(NamedTuple):
    source: Source
    arrivals: Callable[[list[str]], Iterator[Arrival]]


class WatchedFolder:
    """Each table in a folder, once, after it has stopped growing. Making one waits for the first.

    A file that cannot be read is passed over, with a word to `warn`. With `keys`, which are as in
    `open_source`, text is read as by `Lines`, so that no record can have its file passed over.
    """

    def __init__(
        self,
        files: Files,
        path: str,
        options: ReadOptions,
        warn: Callable[[str], None],
        keys: tuple[str, ...] = (),
    ) -> None:
        self._files, self._path, self._options = files, path.rstrip("/") + "/", options
        self._warn, self._keys, self._by_line = warn, keys, bool(keys)
        self._listed: dict[str, FileInfo] = {}
        self._taken: dict[str, FileInfo] = {}
        """Kept for good: a file that one listing lacks may be back in the next."""
        self._read_as: dict[str | bytes, str] = {}
        """The path that each file was read under, by its identity and by its content."""
        self._unreachable = False
        self._ready: list[FileInfo] = []
        self._polled = -_POLL_SECONDS
        while (first := self._next()) is None:
            time.sleep(TICK_SECONDS)
        self._first, self.source = first, first.source
        self._keys = tuple(first.source.header.names)  # a later file's records may lack one

    def _list(self) -> Listing | None:
        """Once the stream has begun, a listing that fails is tried again at the next poll."""
        try:
            with explained("read", self._path):
                listing = Listing(self._files, self._path)
        except UserError as error:
            if not self._taken:
                raise
            if not self._unreachable:
                self._warn(f"{error} It is still watched.")
            listing = None
        self._unreachable, self._polled = listing is None, time.monotonic()
        return listing

    def _poll(self) -> None:
        if not (listing := self._list()):
            return
        chosen = self._options.format
        listed = {i.path: i for i in listing.infos if i.size and (chosen or format_by_name(i.path))}
        new = [
            i for path, i in listed.items() if self._listed.get(path) == i != self._taken.get(path)
        ]
        listing.check_no_lake(new, chosen)
        for info in new:
            if info.path in self._taken:
                self._warn(
                    f"{info.path} changed after it was read, and is not read again. Give each file "
                    "a new name. Write it with a dot in front, and rename it when it is whole."
                )
            elif listing.release_of(info.path) not in (None, self._path):
                self._warn(f"{info.path} is a dpbeam release, and was passed over.")
            else:
                self._ready.append(info)
            self._taken[info.path] = info
        self._listed = listed

    def _marks(self, info: FileInfo) -> list[str | bytes]:
        """What a file is known by again, after it is moved, linked or copied."""
        with explained("read", info.path):
            marks: list[str | bytes] = [self._files.identity(info.path)]
            marks += [digest_of(self._files, info)] if info.size > CHANCE_BYTES else []
        if earlier := next(filter(None, map(self._read_as.get, marks)), None):
            raise UserError(f"{info.path} was read before, as {earlier}.")
        return marks

    def _open(self, info: FileInfo) -> _Table:
        options = self._options
        format = format_of(info.path, options.format, "--format")
        if self._by_line and format.name not in ("csv", "tsv", "jsonl", "parquet"):
            raise UserError(f"{info.path}: safe mode watches CSV, TSV, JSON Lines and Parquet.")
        if not (self._by_line and is_text(format._replace(compression=None))):
            source = open_source(self._files, info.path, options, self._keys)
            return _Table(source, functools.partial(read_files, source))
        file = InputFile(self._files, info)
        chunks = streams.chunks(file, streams.compression_of(file), CHUNK_BYTES)
        options = replace(options, format=format.name)
        lines = Lines(in_utf8(chunks, options.encoding), info.path, options, self._keys)
        return _Table(lines.source, lines.arrivals)

    def _next(self) -> _Table | None:
        if not self._ready and time.monotonic() - self._polled >= _POLL_SECONDS:
            self._poll()
        while self._ready:
            info = self._ready.pop(0)
            try:
                marks, table = self._marks(info), self._open(info)
                self._read_as |= dict.fromkeys(marks, info.path)
                return table
            except UserError as error:
                self._warn(f"A file was passed over. {error}")
        return None

    def arrivals(self, columns: list[str]) -> Iterator[Arrival]:
        expected = {field.name: field.stored for field in self.source.header.fields}
        table: _Table | None = self._first
        while True:
            if table is None:
                time.sleep(TICK_SECONDS)
                yield Arrival()
            else:
                stored = {field.name: field.stored for field in table.source.header.fields}
                try:
                    if odd := [n for n in columns if stored.get(n, "absent") != expected[n]]:
                        raise UserError(
                            f"{table.source.infos[0].path} lacks {odd[0]!r}, or stores it as "
                            "another type than the first file did."
                        )
                    yield from table.arrivals(columns)
                except UserError as error:
                    self._warn(f"A file, or the rest of it, was passed over. {error}")
            table = self._next()
