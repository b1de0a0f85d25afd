"""A table in one file, a folder or a glob, and the splits that it is read by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.base import Reader, Span
from dpbeam.formats.files import FileInfo, Files, InputFile, costless, explained
from dpbeam.formats.listing import Listing, copies_among
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.registry import Format, format_of


@dataclass(frozen=True)
class Split:
    """A piece of a file. It is small to pass around, and can be read any number of times."""

    reader: Reader
    part: Span | None
    share: float
    """About how much of the table it is, for showing progress."""

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with costless():
            yield from self.reader.read(self.part, columns)


@dataclass(frozen=True)
class Source:
    files: Files
    infos: tuple[FileInfo, ...]
    options: ReadOptions
    format: Format
    header: Header
    size: int
    listing: Listing | None = None
    """Of a folder or a glob."""

    @classmethod
    def open(cls, files: Files, pattern: str, options: ReadOptions) -> "Source":
        """Lists the files, and reads the header of the first."""
        with explained("read", pattern):
            if single := files.info(pattern):
                listing, infos = None, [single]
            else:
                listing = Listing.of(files, pattern)
                infos = listing.tables(options.format)
        if not infos:
            raise UserError(f"There is no file at {pattern}. Check the path.")
        if empty := [info for info in infos if not info.size]:
            raise UserError(
                f"{empty[0].path} is empty (0 bytes). A table needs at least a header. "
                "Export it again."
            )
        format = format_of(infos[0].path, options.format, "--format")
        for info in infos:
            if format_of(info.path, options.format, "--format").name != format.name:
                raise UserError(
                    f"{info.path} and {infos[0].path} are in different formats. Name one kind with "
                    "a glob such as 'folder/*.csv'."
                )
        size = sum(info.size for info in infos)
        source = cls(files, tuple(infos), options, format, Header(()), size, listing)
        source = replace(source, header=source._reader(infos[0]).header)
        if listing and not listing.release_of(infos[0].path):  # whose shards may well be alike
            with explained("read", pattern):
                source._check_no_copies()
        return source

    def _check_no_copies(self) -> None:
        """A writer's empty parts are alike, and do no harm."""
        for first, second, *_ in copies_among(self.files, self.infos):
            if any(map(len, self.reader(first).read(None, self.header.names[:1]))):
                raise UserError(
                    f"{second.path} is a copy of {first.path}, so its people would be read twice. "
                    "Remove one, or name the tables with a narrower glob."
                )

    def without_listing(self) -> "Source":
        """Enough for a worker to open any one file."""
        return replace(self, infos=self.infos[:1], listing=None)

    def _reader(self, info: FileInfo) -> Reader:
        reader, _ = self.format.classes(bool(self.options.proto_descriptors))
        return reader(InputFile(self.files, info), self.options)

    @costless()
    def reader(self, info: FileInfo) -> Reader:
        """Files may order their columns differently, but must have the same ones."""
        reader = self._reader(info)
        if set(reader.header.names) != set(self.header.names):
            # The other file's names are not shown: it may have no header, and start with a row.
            lacking = [name for name in self.header.names if name not in reader.header.names]
            how = f"lacks the column {lacking[0]!r} of" if lacking else "has more columns than"
            raise UserError(
                f"{info.path} {how} {self.infos[0].path}. Read only files of the same table."
            )
        return reader

    def splits(self, reader: Reader, probes: Sequence[Any]) -> list[Split]:
        parts = reader.parts(probes)
        return [
            Split(reader, part, reader.file.info.size / self.size / len(parts)) for part in parts
        ]

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """The whole table, in one process."""
        for info in self.infos:
            yield from Split(self.reader(info), None, 0).batches(columns)
