"""An output that appears whole or not at all: one file, or a folder of shards.

Workers write parts into a hidden folder beside the output. The commit takes away any earlier rows,
puts the ledger in place, and then the data. So wherever it stops, no rows stand beside another
release's ledger, and it can be run again.
"""

import contextlib
import itertools
import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.base import Writer
from dpbeam.formats.files import NOTHING_SPENT, Files, explained
from dpbeam.formats.listing import FOLDER_LEDGER, LEDGER_ENDING, SHARD
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.partitions import PARTITION, partitioned
from dpbeam.formats.registry import format_by_name, format_of
from dpbeam.formats.source import Source

SUCCESS = "_SUCCESS"
_FILLER = b"\n"
"""Beam cannot write an empty file to S3."""
_STAGING = ".dpbeam-tmp-"


def ledger_path_of(path: str) -> str:
    return path + (FOLDER_LEDGER if path.endswith("/") else LEDGER_ENDING)


class Part(NamedTuple):
    path: str
    rows: int
    schema: pa.Schema
    partitions: tuple[tuple[str, str], ...] = ()
    """If its rows are in several files, each one's folder in the output, and its path."""


@dataclass(frozen=True)
class Destination:
    """A path to write to, and the hidden folder beside it."""

    files: Files
    path: str
    staging: str
    overwrite: bool
    tables: tuple[str, ...] = ()
    """For a folder of tables, their names."""

    @classmethod
    def at(cls, files: Files, path: str, *, overwrite: bool = False) -> "Destination":
        parent = posixpath.dirname(path.rstrip("/"))
        return cls(files, path, posixpath.join(parent, _STAGING + uuid.uuid4().hex), overwrite)

    @property
    def is_folder(self) -> bool:
        return self.path.endswith("/")

    @property
    def ledger_path(self) -> str:
        return ledger_path_of(self.path)

    def _is_rows(self, name: str) -> bool:
        """Whether a release to this folder, in any format, could have a file of that name."""
        folder, last = posixpath.split(name)
        if SHARD.fullmatch(last):
            return folder in ("", *self.tables) or all(map(PARTITION.fullmatch, folder.split("/")))
        format = None if folder else format_by_name(last)
        return bool(format and name in (f"{own}.{format.extension}" for own in self.tables))

    def _held(self) -> list[str]:
        """The files that writing here would replace: `_SUCCESS` first, and the ledger last."""
        files, ledger = self.files, self.ledger_path
        if not self.is_folder:
            return [path for path in (self.path, ledger) if files.info(path)]
        held = [info.path for info in files.under(self.path)]
        for name in (path[len(self.path) :] for path in held):
            if not (self._is_rows(name) or name in (SUCCESS, FOLDER_LEDGER)):
                raise UserError(
                    f"The folder {self.path} holds other files, such as {name}. "
                    "Choose an empty or new one.",
                    NOTHING_SPENT,
                )
        return sorted(held, key=lambda path: (path == ledger, path != self.path + SUCCESS))

    def _replaceable(self) -> list[str]:
        if (held := self._held()) and not self.overwrite:
            raise UserError(
                f"{self.path if self.is_folder else held[0]} exists. A release cannot be made "
                "again, and its ledger records what was spent. Choose another path, or replace it "
                "with --overwrite (in Python, WriteOptions(overwrite=True)).",
                NOTHING_SPENT,
            )
        return held

    def check(self, inputs: Iterable[str]) -> None:
        """Refuse, before any work, a place that would lose something or cannot be written."""
        files, bare = self.files, self.path.rstrip("/")
        with explained("write", self.path):
            inside = [info.path for info in files.under(bare)]
            mine = {files.identity(path) for path in (self.path, self.ledger_path, *inside)}
            for path in inputs:
                if files.identity(path) in mine:
                    raise UserError(
                        f"The output {self.path} would overwrite the input {path}. "
                        "Choose another path."
                    )
            if not self.is_folder and (inside or (os.path.exists(bare) and not files.info(bare))):
                raise UserError(
                    f"{self.path} is a folder, a pipe or a device. Name a file, or end the path "
                    "in / for shards."
                )
            if self.is_folder and files.info(bare):
                raise UserError(f"{bare} is a file. Remove the final /, or choose another path.")
            if files.info(posixpath.join(posixpath.dirname(bare), FOLDER_LEDGER)):
                raise UserError(
                    f"{self.path} is inside a folder of shards, and would stand under that "
                    "release's ledger. Choose a path outside it."
                )
            self._replaceable()
            self.stage([_FILLER])
            self.discard()

    def fresh_path(self) -> str:
        """Each attempt has its own, so a slow twin of a retried worker spoils nothing."""
        return f"{self.staging}/{uuid.uuid4().hex}"

    def stage(self, chunks: Iterable[bytes]) -> str:
        path = self.fresh_path()
        with explained("write", self.path), self.files.create(path) as out:
            out.writelines(chunks)
        return path

    def _read(self, path: str) -> bytes | None:
        if not self.files.info(path):
            return None
        with self.files.open(path) as stream:
            return stream.read()

    def _put(self, path: str, content: bytes | None) -> None:
        if content is None:
            self.files.remove(path)
        else:
            self.files.rename(self.stage([content]), path)

    def pledge(self, key_tag: str) -> None:
        """Call before publishing. A runner may restart a whole job, and that draws a new key."""
        path, pledge = f"{self.staging}/pledge", key_tag.encode() + _FILLER
        with explained("write", self.path):
            if self._read(path) not in (None, pledge):
                raise UserError(
                    f"The runner restarted the job after it had begun to publish {self.path}. A "
                    "second draw of noise was refused. If that output is there, it is valid."
                )
            self._put(path, pledge)

    def committed(self) -> str | None:
        """The ledger of the release that is here, if that is whole."""
        with explained("read", self.path):
            is_whole = self.files.info(self.path + SUCCESS * self.is_folder)
            ledger = self._read(self.ledger_path) if is_whole else None
        return ledger.decode(errors="replace") if ledger else None

    def put_ledger(self, ledger: str | None) -> None:
        self._put(self.ledger_path, None if ledger is None else ledger.encode())

    def has_begun(self, ledger: str | None) -> bool:
        """Whether what is at the path comes from an earlier attempt of this job."""
        begun = self.files.info(f"{self.staging}/begun")
        return bool(begun) and self._read(self.ledger_path) == (ledger and ledger.encode())

    def begin(self, ledger: str | None) -> None:
        """Take away an earlier release, if that is allowed, and put this one's ledger in place."""
        for path in (held := self._replaceable()):
            if path == self.path:  # kept until the end, in case the new file cannot be moved in
                self.files.rename(path, f"{self.staging}/earlier")
            elif path != self.ledger_path:
                self.files.remove(path)
        below = (path[len(self.path) :].split("/") for path in held)
        for name in {*self.tables, *(names[0] for names in below if names[1:])}:  # now empty
            self.files.remove(self.path + name)
        self._put(f"{self.staging}/begun", _FILLER)
        self.put_ledger(ledger)

    def _restore(self, ledger: bytes | None) -> None:
        if self.files.info(f"{self.staging}/begun"):
            self.files.remove(self.path)
            self._put(self.ledger_path, ledger)
            self.files.remove(f"{self.staging}/begun")
        if self.files.info(f"{self.staging}/earlier"):
            self.files.rename(f"{self.staging}/earlier", self.path)

    def publish(self, staged: str, ledger: str | None) -> None:
        """Put one staged file in place, after its ledger. A failure leaves what was there."""
        with explained("write", self.path):
            if self.has_begun(ledger):
                self.files.rename(staged, self.path)
                return
            self.files.remove(f"{self.staging}/begun")
            earlier = self._read(self.ledger_path)
            try:
                self.begin(ledger)
                self.files.rename(staged, self.path)
            except BaseException:
                with contextlib.suppress(OSError):
                    self._restore(earlier)
                raise

    def publish_all(self, moves: Sequence[tuple[str, str]], ledger: str | None) -> None:
        """Move staged files into a folder: after its ledger, and before `_SUCCESS`."""
        files, marker = self.files, self.stage([_FILLER])
        with explained("write", self.path):
            begun = self.has_begun(ledger)
            moved = {info.path for info in files.under(self.path)} if begun else set()
            staged = {info.path for info in files.under(self.staging)}
            if not all(path in staged or target in moved for path, target in moves):
                raise UserError(
                    f"A part of {self.path} is missing from {self.staging}, so nothing was "
                    "released. Check that every worker sees the same files, and run again."
                )
            if not begun:
                self.begin(ledger)
            for path, target in moves:
                if path in staged:
                    files.rename(path, target)
            files.rename(marker, self.path + SUCCESS)

    def discard(self) -> None:
        self.files.remove(self.staging)


def check_apart(destinations: Sequence[Destination]) -> None:
    """Refuse outputs of one job that are one file, in any letter case, or lie in each other."""

    def spelled(files: Files, path: str) -> str:
        folder, name = posixpath.split(path)
        return posixpath.join(files.identity(folder), name, "").casefold()

    for one, other in itertools.permutations(destinations, 2):
        for mine, its in itertools.product(
            (one.path, one.ledger_path), (other.path, other.ledger_path)
        ):
            if spelled(one.files, mine).startswith(spelled(other.files, its)):
                raise UserError(f"Two outputs would be written to {its}. Give each its own path.")


@dataclass(frozen=True)
class Sink:
    destination: Destination
    writer: Writer
    extension: str

    @classmethod
    def open(
        cls, files: Files, path: str, options: WriteOptions, like: Source | Header | None = None
    ) -> "Sink":
        """`like` is the input, or only its header.

        The output follows its format and separator unless told otherwise.
        """
        destination = Destination.at(files, path, overwrite=options.overwrite)
        source = like if isinstance(like, Source) else None
        header = like.header if isinstance(like, Source) else like or Header(())
        inherited = source.format.extension if source else "csv" if header.separator else "parquet"
        chosen = options.format or (inherited if destination.is_folder else None)
        format = format_of(path, chosen, "--output-format")
        if options.partition_by and not destination.is_folder:
            raise UserError("--partition-by writes a folder. End the output in /, as in out/.")
        labels = tuple((f.name, f.label) for f in header.fields if f.label is not None)
        if format.name == (source.format.name if source else "csv") == "csv":
            options = replace(options, separator=options.separator or header.separator)
        if source and not options.proto_descriptors:
            options = replace(
                options,
                proto_descriptors=source.options.proto_descriptors,
                proto_message=source.options.proto_message,
            )
        _, writer = format.classes(bool(options.proto_descriptors))
        sink = cls(destination, writer(options, format.compression, labels), format.extension)
        if source and "/" in path:  # as standard output has no folder
            sink.check_outside(source)
        return sink

    def _partition_columns(self, names: Sequence[str]) -> list[str]:
        chosen = Header.of(names).resolve_all(self.writer.options.partition_by, "--partition-by")
        if chosen and {*chosen} >= {*names}:
            raise UserError("--partition-by leaves the files no column. Name fewer.")
        return list(dict.fromkeys(chosen))

    def check_columns(self, names: Sequence[str]) -> None:
        """Refuse, before any budget is spent, those that cannot be written."""
        in_folders = self._partition_columns(names) if self.writer.options.partition_by else ()
        self.writer.check([name for name in names if name not in in_folders])

    def _shard_path(self, number: int, of: int, folder: str = "") -> str:
        return f"{self.destination.path}{folder}part-{number:05}-of-{of:05}.{self.extension}"

    def check_outside(self, source: Source) -> None:
        place = self.destination
        first = self._shard_path(0, 1) if place.is_folder else place.path
        if source.listing and source.listing.would_hold(first):
            raise UserError(
                f"The output {place.path} would overwrite the input or lie in it, and the next run "
                "would read it as more people. Write it elsewhere."
            )

    def check_rows(self, rows: int) -> None:
        limit = self.writer.max_rows
        if limit is not None and rows > limit and not self.destination.is_folder:
            raise UserError(
                f"A .{self.extension} file holds at most {limit:,} rows. Write CSV or Parquet, ask "
                "for fewer with --rows, or end the path in / for a folder of files."
            )

    def _join(self, schema: pa.Schema, parts: Iterable[bytes]) -> str:
        place = self.destination
        path = place.fresh_path()
        with explained("write", place.path), place.files.create(path) as out:
            self.writer.join(schema, parts, out)
        return path

    def write_part(self, batch: pa.RecordBatch) -> Part:
        batch = batch.replace_schema_metadata(None)
        if self.writer.options.partition_by and len(batch):
            groups = partitioned(batch, self._partition_columns(batch.schema.names))
            files = (
                (name, self._join(own.schema, [self.writer.encode(own)])) for name, own in groups
            )
            own = tuple(files)
            return Part(own[0][1], len(batch), batch.schema, own)
        encoded = [self.writer.encode(batch)]
        place = self.destination
        path = (
            self._join(batch.schema, encoded)
            if place.is_folder
            else place.stage([_FILLER, *encoded])
        )
        return Part(path, len(batch), batch.schema)

    def _contents(self, parts: Sequence[Part]) -> Iterator[bytes]:
        for part in parts:
            with self.destination.files.open(part.path) as stream:
                stream.read(len(_FILLER))
                yield stream.read()

    def moves(self, parts: Sequence[Part]) -> list[tuple[str, str]]:
        """Each file of the output, finished and staged, with the path that it is to have."""
        place = self.destination
        if not parts:
            raise UserError(
                f"There is no batch to write to {place.path}. Pass at least an empty one."
            )
        if any(part.schema != parts[0].schema for part in parts):
            raise UserError(
                f"The batches for {place.path} differ in columns or types. Cast them to one schema."
            )
        self.check_rows(sum(part.rows for part in parts))
        if not place.is_folder:
            return [(self._join(parts[0].schema, self._contents(parts)), place.path)]
        # An empty part has every column, and so cannot lie among partitions.
        parts = [part for part in parts if part.partitions] or parts
        return [
            (path, self._shard_path(number, len(parts), folder))
            for number, part in enumerate(parts)
            for folder, path in part.partitions or [("", part.path)]
        ]

    def commit(self, parts: Sequence[Part], ledger: str | None) -> None:
        moves = self.moves(parts)
        if self.destination.is_folder:
            self.destination.publish_all(moves, ledger)
        else:
            self.destination.publish(moves[0][0], ledger)
