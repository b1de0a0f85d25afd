"""A release on its way into a database.

The workers write a temporary folder, and this process loads that. So they need no URL.
"""

import contextlib
import functools
import posixpath
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow.parquet as pq

from dpbeam.descriptors.header import Header
from dpbeam.errors import UserError
from dpbeam.formats.files import explained
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.sink import Destination
from dpbeam.formats.source import Source
from dpbeam.formats.sql.writing import Rows, SqlSink
from dpbeam.pipelines.engine import Engine
from dpbeam.privacy.ledger import Ledger
from dpbeam.transforms.filesystems import locate


class Loading:
    def __init__(self, target: SqlSink, engine: Engine) -> None:
        """If an earlier try of this job made its release but could not load it, that is used."""
        self._target, self._engine = target, engine
        files, folder = locate(engine.shared_folder or tempfile.gettempdir())
        place = Destination.at(files, f"{folder.rstrip('/')}/release")
        earlier = engine.history and engine.history.earlier_try()
        kept = (earlier and earlier.folder) or ""
        self._kept = kept and Destination.at(*locate(kept)).committed()
        self.path = kept if self._kept else f"{place.staging}/tables/"
        """Of the folder that the job is to write."""
        self._files = locate(self.path)[0]

    def _rows(self, folder: str) -> Rows:
        infos = [own for own in self._files.under(folder) if own.path.endswith(".parquet")]
        source = replace(Source.open(self._files, infos[0].path, ReadOptions()), infos=(*infos,))
        with explained("read", infos[0].path), self._files.open(infos[0].path) as stream:
            schema = pq.read_schema(stream)
        return Rows(schema, functools.partial(source.batches, schema.names))

    def _load(self, folders: Mapping[str, str], ledger: Ledger) -> None:
        tables, target = {name: self._rows(own) for name, own in folders.items()}, self._target
        # Only now are a job's columns known, if it was not a synthesis of tables.
        named = {
            name: replace(own, header=Header.of(tables[name].schema.names))
            for name, own in target.tables.items()
            if own.header.names != tables[name].schema.names
        }
        text = replace(ledger, job=self._engine.tag).to_json()
        replace(target, tables={**target.tables, **named}).commit(tables, text)

    def _discard(self) -> None:
        with contextlib.suppress(OSError):
            self._files.remove(posixpath.dirname(self.path.rstrip("/")))

    def release(
        self, run: Callable[[], Ledger | None], folders: Mapping[str, str]
    ) -> Ledger | None:
        """`run` writes the folder, in which each table has one of `folders`."""
        try:
            ledger = Ledger.from_json(self._kept) if self._kept else run()
        except BaseException:
            self._discard()
            raise
        try:
            if ledger:
                self._load(folders, ledger)
        except UserError as error:  # a release cannot be made again
            names = (f"{own[len(self.path) :] or './'} is {n!r}" for n, own in folders.items())
            again = " Run the same job again to load it, at no further cost."
            raise UserError(
                f"{error} The release was kept as Parquet in {self.path} ({', '.join(names)})."
                + again * bool(self._engine.history)
            ) from None
        self._discard()
        return ledger
