"""A table in one file, a folder or a glob, and the splits that it is read by."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from dpbeam.descriptors.header import Field, Header
from dpbeam.errors import UserError
from dpbeam.formats.base import Reader, Span
from dpbeam.formats.delta import read_version
from dpbeam.formats.drift import ConformingReader, unified
from dpbeam.formats.files import FileInfo, Files, InputFile, costless, explained
from dpbeam.formats.listing import Listing, copies_among
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.partitions import values_in
from dpbeam.formats.registry import Format, format_of

_OPENING_THREADS, _CHANCE_ROWS = 8, 20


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
    partitions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    """By a file's path, the values of the columns that it does not hold itself."""

    @classmethod
    def open(cls, files: Files, pattern: str, options: ReadOptions) -> "Source":
        """Lists the files, and reads the header of the first, or of each if they are Parquet."""
        with explained("read", pattern):
            if single := files.info(pattern):
                listing, infos = None, [single]
            else:
                listing = Listing.of(files, pattern)
                if listing.is_delta:
                    return cls._of_delta(files, listing, options)
                infos = listing.tables(options.format)
        if options.table_version is not None:
            raise UserError(f"--table-version is for a Delta table, which {pattern} is not.")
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
        below = ((i.path, i.path[len(listing.folder) :]) for i in infos) if listing else ()
        partitions = {path: own for path, name in below if (own := values_in(name))}
        source = cls(files, tuple(infos), options, format, Header(()), size, listing, partitions)
        source = replace(source, header=source._whole_header())
        if listing and not listing.release_of(infos[0].path):  # whose shards may well be alike
            with explained("read", pattern):
                source._check_no_copies()
        return source

    @classmethod
    def _of_delta(cls, files: Files, listing: Listing, options: ReadOptions) -> "Source":
        """Its files never change, so every pass reads this one version."""
        header, partitions = read_version(files, listing.folder, options.table_version)
        infos = tuple(info for info in listing.held if info.path in partitions)
        if lacking := partitions.keys() - {info.path for info in infos}:
            raise UserError(
                f"The Delta table's file {min(lacking)} is missing, as after a vacuum. Read a "
                "later version, or restore the file."
            )
        size, format = sum(info.size for info in infos), Format("parquet", None)
        return cls(files, infos, options, format, header, size, listing, partitions)

    def _whole_header(self) -> Header:
        if self._may_drift and len(self.infos) > 1:
            with ThreadPoolExecutor(_OPENING_THREADS) as pool:
                headers = pool.map(lambda info: self._reader(info).header, self.infos)
                header = unified(dict(zip((i.path for i in self.infos), headers, strict=True)))
        else:
            header = self._reader(self.infos[0]).header
        names = dict.fromkeys(name for own in self.partitions.values() for name in own)
        added = (Field(name) for name in names if name not in header.names)
        return replace(header, fields=(*header.fields, *added))

    @property
    def _may_drift(self) -> bool:
        return self.format.name == "parquet"

    def _check_no_copies(self) -> None:
        """A writer's empty parts are alike, and do no harm. So may two tiny partitions be."""
        for first, second, *_ in copies_among(self.files, self.infos):
            is_apart = self.partitions.get(first.path) != self.partitions.get(second.path)
            counts = itertools.accumulate(
                map(len, self.reader(first).read(None, self.header.names[:1]))
            )
            if any(rows > _CHANCE_ROWS * is_apart for rows in counts):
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
        """Files may order their columns differently. Only Parquet files may have other ones."""
        reader, values = self._reader(info), self.partitions.get(info.path, {})
        names = {*reader.header.names, *values}
        if names != set(self.header.names) and not self._may_drift:
            # The other file's names are not shown: it may have no header, and start with a row.
            lacking = [name for name in self.header.names if name not in names]
            how = f"lacks the column {lacking[0]!r} of" if lacking else "has more columns than"
            raise UserError(
                f"{info.path} {how} {self.infos[0].path}. Read only files of the same table."
            )
        own, whole = ({f.name: f.stored for f in h.fields} for h in (reader.header, self.header))
        is_whole = own == whole if self._may_drift else own.keys() == whole.keys()
        return reader if is_whole else ConformingReader(reader, self.header, values)

    def splits(self, reader: Reader, probes: Sequence[Any]) -> list[Split]:
        parts = reader.parts(probes)
        return [
            Split(reader, part, reader.file.info.size / self.size / len(parts)) for part in parts
        ]

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """The whole table, in one process."""
        for info in self.infos:
            yield from Split(self.reader(info), None, 0).batches(columns)
