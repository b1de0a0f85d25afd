"""A folder of tables under one ledger, which appears whole or not at all."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

from dpbeam.descriptors.header import Header
from dpbeam.descriptors.unicode import nfc
from dpbeam.errors import UserError
from dpbeam.formats.files import Files, explained
from dpbeam.formats.listing import FOLDER_LEDGER
from dpbeam.formats.options import WriteOptions
from dpbeam.formats.registry import format_by_name
from dpbeam.formats.sink import SUCCESS, Destination, Part, Sink
from dpbeam.formats.source import Source

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. ]|[. ]$|^$')
_LONGEST_NAME = 200
_OUR_NAMES = (SUCCESS.casefold(), FOLDER_LEDGER)


def _check_names(names: Iterable[str]) -> None:
    """A release may be copied to any system, so the rules are those of all."""
    seen: dict[str, str] = {}
    for name in names:
        if (
            not isinstance(name, str)
            or _UNSAFE.search(name)
            or len(name.encode(errors="replace")) > _LONGEST_NAME
            or PureWindowsPath(name).is_reserved()
            or name.casefold() in _OUR_NAMES
        ):
            raise UserError(
                f"The table {name!r} cannot name a file. Rename it, or write a database."
            )
        if (other := seen.setdefault(nfc(name).casefold(), name)) != name:
            raise UserError(
                f"The tables {other!r} and {name!r} would be one file on some systems. Rename one."
            )


def table_paths(files: Files, folder: str, names: Iterable[str]) -> dict[str, str]:
    """Where these tables are in a folder, as a file or a folder each. One may be missing."""
    folder = folder.rstrip("/") + "/"
    with explained("read", folder):
        held = {info.path[len(folder) :] for info in files.under(folder, depth=1)}
    found: dict[str, set[str]] = {}
    for entry in held:
        first, slash, _ = entry.partition("/")
        if slash:
            found.setdefault(nfc(first), set()).add(first + slash)
        elif format := format_by_name(entry):
            name = entry.rsplit(".", 1 + bool(format.compression))[0]
            found.setdefault(nfc(name), set()).add(entry)
    paths = {name: sorted(found[name]) for name in names if name in found}
    for name, (one, *others) in paths.items():
        if others:
            raise UserError(f"{folder} holds {name!r} as {one} and as {others[0]}. Move one.")
    return {name: folder + entries[0] for name, entries in paths.items()}


@dataclass(frozen=True)
class FolderSink:
    destination: Destination
    tables: Mapping[str, Sink]
    """They stage their parts in the folder's own hidden folder, and never commit."""

    @classmethod
    def open(
        cls,
        files: Files,
        path: str,
        options: WriteOptions,
        like: Mapping[str, Source | Header],
        *,
        shards: bool = False,
        formats: Mapping[str, str] | None = None,
    ) -> "FolderSink":
        """Each table follows its input, or else its extension among `formats`, or else is a CSV."""
        if not path.endswith("/") and format_by_name(path):
            raise UserError(f"Several tables do not fit in {path}. Name a folder, such as out/.")
        if options.partition_by:
            raise UserError("--partition-by is for one table. For several, use --shards.")
        _check_names(like)
        place = Destination.at(files, path.rstrip("/") + "/", overwrite=options.overwrite)
        tables = {}
        for name, own in like.items():
            came_in = own.format.extension if isinstance(own, Source) else (formats or {}).get(name)
            chosen = replace(options, format=options.format or came_in or "csv")
            sink = Sink.open(files, f"{place.path}{name}/", chosen, own)
            whole = f"{place.path}{name}" + ("/" if shards else f".{sink.extension}")
            tables[name] = replace(sink, destination=replace(place, path=whole))
        folder = cls(replace(place, tables=tuple(like)), tables)
        for own in like.values():
            if isinstance(own, Source):
                folder.check_outside(own)
        return folder

    def check_outside(self, source: Source) -> None:
        for sink in self.tables.values():
            sink.check_outside(source)

    def commit(self, parts: Sequence[Sequence[Part]], ledger: str | None) -> None:
        """`parts` are each table's. Every file is finished before the first is moved."""
        tables = zip(self.tables.values(), parts, strict=True)
        moves = [move for sink, own in tables for move in sink.moves(own)]
        self.destination.publish_all(moves, ledger)
