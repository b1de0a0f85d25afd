"""An output that appears whole or not at all: one file, or a folder of shards.

Workers write parts into a hidden folder beside the output. The commit puts the ledger in place,
then the data. Each step can be run again after a failure part-way.
"""

import posixpath
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.base import Writer
from dpbeam.formats.files import Files, explained
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.registry import format_of
from dpbeam.formats.source import Source

SUCCESS = "_SUCCESS"
_FOLDER_LEDGER = "_privacy.json"
_OUR_FILES = re.compile(rf"part-\d{{5,}}-of-\d{{5,}}\.[a-z.]+|{SUCCESS}|{_FOLDER_LEDGER}")
_FILLER = b"\n"
"""Beam cannot write an empty file to S3."""
_STAGING = ".dpbeam-tmp-"


def ledger_path_of(path: str) -> str:
    return path + (_FOLDER_LEDGER if path.endswith("/") else ".privacy.json")


class Part(NamedTuple):
    path: str
    rows: int
    schema: pa.Schema


@dataclass(frozen=True)
class Destination:
    """A path to write to, and the hidden folder beside it."""

    files: Files
    path: str
    staging: str
    overwrite: bool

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

    def check(self, inputs: Iterable[str]) -> None:
        """Refuse, before any work, a place that would lose something or cannot be written."""
        files = self.files
        with explained("write", self.path):
            mine = {files.identity(self.path), files.identity(self.ledger_path)}
            inside = files.identity(self.path).rstrip("/") + "/"
            for path in inputs:
                if files.identity(path) in mine or files.identity(path).startswith(inside):
                    raise UserError(
                        f"The output {self.path} would overwrite the input {path}. "
                        "Choose another path."
                    )
            held = [
                info.path[len(self.path) :] for info in files.under(self.path.rstrip("/") + "/")
            ]
            if held and not self.is_folder:
                raise UserError(
                    f"{self.path} is a folder. Name a file, or end the path in / for shards."
                )
            if self.is_folder and files.info(self.path.rstrip("/")):
                raise UserError(
                    f"{self.path.rstrip('/')} is a file. "
                    "Remove the final /, or choose another path."
                )
            if others := [name for name in held if not _OUR_FILES.fullmatch(name)]:
                raise UserError(
                    f"The folder {self.path} holds other files, such as {others[0]}. "
                    "Choose an empty or new one."
                )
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
        path = f"{self.staging}/pledge"
        with explained("write", self.path):
            if self._read(path) not in (None, key_tag.encode()):
                raise UserError(
                    f"The runner restarted the job after it had begun to publish {self.path}. A "
                    "second draw of noise was refused. If that output is there, it is valid."
                )
            self._put(path, key_tag.encode())

    def put_ledger(self, ledger: str | None) -> None:
        self._put(self.ledger_path, None if ledger is None else ledger.encode())

    def publish(self, staged: str, ledger: str | None) -> None:
        """Put one staged file in place, after its ledger."""
        with explained("write", self.path):
            earlier = self._read(self.ledger_path)
            self.put_ledger(ledger)
            try:
                self.files.rename(staged, self.path)
            except OSError:
                self._put(self.ledger_path, earlier)
                raise

    def discard(self) -> None:
        self.files.remove(self.staging)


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
        return cls(destination, writer(options, format.compression, labels), format.extension)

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

    def commit(self, parts: Sequence[Part], ledger: str | None) -> None:
        place, files = self.destination, self.destination.files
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
            place.publish(self._join(parts[0].schema, self._contents(parts)), ledger)
            return
        targets = [
            f"{place.path}part-{n:05}-of-{len(parts):05}.{self.extension}"
            for n in range(len(parts))
        ]
        marker, wanted = place.stage([_FILLER]), set(targets)
        with explained("write", place.path):
            files.remove(place.path + SUCCESS)
            place.put_ledger(ledger)
            for info in files.under(place.path):
                name = info.path[len(place.path) :]
                if (
                    name.startswith("part-")
                    and _OUR_FILES.fullmatch(name)
                    and info.path not in wanted
                ):
                    files.remove(info.path)
            for part, target in zip(parts, targets, strict=True):
                # An earlier attempt at this commit may have moved it already.
                if files.info(part.path) or not files.info(target):
                    files.rename(part.path, target)
            files.rename(marker, place.path + SUCCESS)
