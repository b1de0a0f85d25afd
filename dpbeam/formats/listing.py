"""Which files a folder or a glob stands for. A person who is read twice gets twice the ε."""

import collections
import contextlib
import fnmatch
import hashlib
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePath

from dpbeam.errors import UserError
from dpbeam.formats.delta import LOG
from dpbeam.formats.files import FileInfo, Files, is_within
from dpbeam.formats.partitions import PARTITION
from dpbeam.formats.registry import format_by_name

LEDGER_ENDING, FOLDER_LEDGER = ".privacy.json", "_privacy.json"
SHARD = re.compile(r"part-(\d{5,}-of-\d{5,}|\d{9})\.[a-z.]+")
CHANCE_BYTES = 1 << 10
"""Files up to this size may be alike by chance, and so are never taken for copies."""
_HEAD_BYTES = 1 << 16
_HIDDEN = (".", "_", "~$")
_LAKES = {
    "a Delta": (LOG, ".*"),
    "a Hudi": (".hoodie/", ".*"),
    "an Iceberg": ("metadata/", r"(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?"),
}
"""The folder that holds each format's log, and the names of the files in it."""


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """As in a shell, a wildcard never stands for the start of a hidden name."""
    if not (names and patterns):
        return not (names or patterns)
    hidden = names[0].startswith(_HIDDEN) and not (names[1:] and PARTITION.fullmatch(names[0]))
    if patterns[0] == "**":
        return _matches(names, patterns[1:]) or (not hidden and _matches(names[1:], patterns))
    return (
        (not hidden or patterns[0].startswith(_HIDDEN))
        and fnmatch.fnmatchcase(names[0], patterns[0])
        and _matches(names[1:], patterns[1:])
    )


class Listing:
    """A folder or a glob, and what was there when this was made."""

    def __init__(self, files: Files, path: str, glob: str = "**/*") -> None:
        """`glob` is relative to the folder `path`."""
        self._files, self.folder, self._glob = files, path.rstrip("/") + "/", glob.split("/")
        # One folder more than the glob reaches, since a lake's log lies there.
        depth = None if "**" in self._glob else len(self._glob)
        listed = files.under(self.folder, re.split(r"[*?[]", glob)[0], depth)
        self.held, self._paths = listed, {info.path for info in listed}
        self.infos = [info for info in listed if self._holds(info.path[len(self.folder) :])]

    @classmethod
    def of(cls, files: Files, pattern: str) -> "Listing":
        listing, fixed = cls(files, pattern), re.split(r"[*?[]", pattern)[0]
        if listing.infos or fixed == pattern:
            return listing
        folder = fixed[: fixed.rfind("/") + 1]
        glob = re.sub(r"(/|\*\*)$", lambda end: end[0].rstrip("/") + "/*", pattern[len(folder) :])
        if any("**" in name and name != "**" for name in glob.split("/")):
            raise UserError(f"In {pattern}, ** must stand alone. Write it as in 'folder/**/*.csv'.")
        return cls(files, folder or "./", glob)

    @property
    def is_delta(self) -> bool:
        """Whether it is the whole folder of a Delta table."""
        log = self.folder + LOG
        return self._glob == ["**", "*"] and any(path.startswith(log) for path in self._paths)

    def _holds(self, name: str) -> bool:
        return not name.endswith((LEDGER_ENDING, ".crc")) and _matches(name.split("/"), self._glob)

    def would_hold(self, path: str) -> bool:
        """Whether a file written at `path` would be listed from then on."""
        files, (folder, name) = self._files, posixpath.split(path)
        if not is_within(files, folder, self.folder):
            return False
        below = PurePath(files.identity(folder), name).relative_to(files.identity(self.folder))
        return self._holds(below.as_posix())

    def release_of(self, path: str) -> str | None:
        """The file or folder of the dpbeam release that `path` belongs to, if any."""
        folder, name = posixpath.split(path)
        while SHARD.fullmatch(name) and PARTITION.fullmatch(posixpath.basename(folder)):
            if f"{folder}/{FOLDER_LEDGER}" in self._paths:
                break
            folder = posixpath.dirname(folder)
        beside, above = (f"{own}/{FOLDER_LEDGER}" for own in (folder, posixpath.dirname(folder)))
        if SHARD.fullmatch(name) and not self._paths.isdisjoint([beside, above]):
            return folder + "/"
        return None if self._paths.isdisjoint([path + LEDGER_ENDING, beside]) else path

    def _logs_above(self) -> Iterator[str]:
        """A glob, or one partition's folder, need not reach the log."""
        names = self.folder.split("/")
        for end in range(3 if "://" in self.folder else 1, len(names)):
            for log, _ in _LAKES.values():
                with contextlib.suppress(OSError):  # rights may end at the table's own prefix
                    found = self._files.under("/".join([*names[:end], log]), depth=0)
                    yield from (info.path for info in found)

    def check_no_lake(self, infos: Iterable[FileInfo], chosen: str | None) -> None:
        formats = (
            (info.path, format_by_name(f".{chosen}" if chosen else info.path)) for info in infos
        )
        parquet = [path for path, format in formats if format and format.name == "parquet"]
        paths = [*self._paths, *self._logs_above()] if parquet else []
        for kind, (log, name) in _LAKES.items():
            entry = re.compile(f"(.*/){re.escape(log)}{name}")
            for table in {found[1] for found in map(entry.fullmatch, paths) if found}:
                if any(path.startswith(table) for path in parquet):
                    remedy = "Export its current rows to Parquet in another folder, and read those."
                    raise UserError(
                        f"{table} is {kind} table. Its files keep deleted and rewritten rows, "
                        "which would be read as more people. "
                        + ("Name that folder itself, with no glob." if log == LOG else remedy)
                    )

    def tables(self, chosen: str | None) -> list[FileInfo]:
        """Each file under one of its names. `chosen` is the format, if names do not tell it."""
        self.check_no_lake(self.infos, chosen)
        releases = {self.release_of(info.path) for info in self.infos}
        if len(releases) > 1:
            raise UserError(
                f"{min(filter(None, releases))} is a dpbeam release, and lies among other tables. "
                "Its rows would be read as more people. Move it with its ledger, or name the "
                "tables with a narrower glob."
            )
        strays = [info for info in self.infos if not (chosen or format_by_name(info.path))]
        if 0 < len(strays) < len(self.infos):
            raise UserError(
                f"{self.folder} holds {strays[0].path}, which is not a table. Move it, or name "
                "the tables with a glob such as 'folder/*.csv'."
            )
        return sorted({self._files.identity(i.path): i for i in reversed(self.infos)}.values())


def digest_of(files: Files, info: FileInfo, whole: bool = True) -> bytes:
    """Of a file's content, or of its start."""
    digest = hashlib.sha256()
    with files.open(info.path) as stream:
        digest.update(stream.read(_HEAD_BYTES))
        while whole and (chunk := stream.read(_HEAD_BYTES)):
            digest.update(chunk)
    return digest.digest()


def copies_among(files: Files, infos: Collection[FileInfo]) -> Iterator[list[FileInfo]]:
    """Groups of files with one content, and files that lie beside their compressed form."""
    by_path = {info.path: info for info in infos}
    for info in infos:
        stem, ending = posixpath.splitext(info.path)
        if ending in (".gz", ".zst", ".zstd") and stem in by_path:
            yield [by_path[stem], info]
    groups = [[info for info in infos if info.size > CHANCE_BYTES]]
    for key in (
        lambda info: info.size,
        lambda info: (info.size, digest_of(files, info, whole=False)),
        lambda info: digest_of(files, info),
    ):
        alike = collections.defaultdict(list)
        for info in (info for group in groups for info in group):
            alike[key(info)].append(info)
        groups = [group for group in alike.values() if len(group) > 1]
    yield from groups
