"""The database that a job starts from: a TABLES.yaml with its files, or a SQLAlchemy URL."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from dpbeam.descriptors.header import Header
from dpbeam.descriptors.relational.declarations import Relations, beside, parse_relations
from dpbeam.descriptors.relational.exclusions import without
from dpbeam.descriptors.relational.schema import RelationalSchema
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.formats.files import explained
from dpbeam.formats.listing import copies_among
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.registry import format_by_name
from dpbeam.formats.source import Source
from dpbeam.formats.sql import is_url
from dpbeam.local.public_data import PublicInput, Rows, model_at, title_of
from dpbeam.pipelines.inputs import read_file, read_schema
from dpbeam.pipelines.scratch import scratch
from dpbeam.transforms.filesystems import locate

if TYPE_CHECKING:
    from dpbeam.formats.sql.reading import SqlTable
    from dpbeam.formats.sql.server import Server

_SQLITE_ENDINGS = (".db", ".sqlite", ".sqlite3")


def is_database(location: str) -> bool:
    """Whether a command that also takes one table was given several."""
    return is_url(location) or location.lower().endswith((".yaml", ".yml", *_SQLITE_ENDINGS))


def check_no_bare_file(location: str) -> None:
    if location.lower().endswith(_SQLITE_ENDINGS):
        raise UserError(f"A database is named by its URL. Write sqlite:///{location}")


@dataclass(frozen=True, kw_only=True)
class Database:
    """Its headers are read, and none of its rows. It may hold a password: keep it out of graphs."""

    name: str
    """Its path or URL, as it may be shown."""
    relations: Relations
    files: tuple[str, ...] = ()
    """Every file that it is read from. No output may replace one."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """Of tables in files."""
    server: "Server | None" = None
    reflected: "Mapping[str, SqlTable]" = field(default_factory=dict)

    @property
    def headers(self) -> dict[str, Header]:
        return {name: table.header for name, table in (self.sources or self.reflected).items()}

    @functools.cached_property
    def schema(self) -> RelationalSchema:
        return RelationalSchema.of(self.relations, self.headers)

    def without(self, names: Iterable[str]) -> "Database":
        kept = without(self.relations, self.headers, names)
        return replace(
            self,
            relations=kept,
            sources={name: own for name, own in self.sources.items() if name in kept.tables},
            reflected={name: own for name, own in self.reflected.items() if name in kept.tables},
        )

    @contextlib.contextmanager
    def read(
        self, names: Iterable[str] | None = None, shared: str | None = None
    ) -> Iterator[dict[str, Source]]:
        """These tables, or all. Each Source gives the same `batches` any number of times.

        A server's rows are copied to a temporary folder, which lies in `shared` if that is given.
        """
        names = list(self.headers if names is None else names)
        if self.server is None:
            yield {name: self.sources[name] for name in names}
            return
        from dpbeam.formats.sql.reading import snapshot

        with scratch(shared) as place:
            tables = {name: self.reflected[name] for name in names}
            yield snapshot(self.server, tables, place.files, place.staging)


def _on_server(url: str) -> Database:
    from dpbeam.formats.sql.reading import reflect
    from dpbeam.formats.sql.server import Server

    server = Server(url)
    with server.transaction() as connection:
        tables = reflect(connection)
    if not tables:
        raise UserError(f"{server.name} has no tables. Check the URL.")
    return Database(
        name=server.name,
        relations=Relations({name: table.spec for name, table in tables.items()}),
        files=(server.path,) if server.path else (),
        server=server,
        reflected=tables,
    )


def _check_apart(sources: Mapping[str, Source], relations: Relations) -> None:
    """A private file that is listed again as public would be released as it is."""
    owners: dict[str, str] = {}
    for name, source in sources.items():
        for info in source.infos:
            if (other := owners.setdefault(source.files.identity(info.path), name)) != name:
                raise UserError(
                    f"The tables {other!r} and {name!r} both read {info.path}. Give each table "
                    "files of its own."
                )
    public = [name for name in sources if relations.tables[name].public]
    for name, private in itertools.product(public, sources.keys() - {*public}):
        copied, kept = sources[name], sources[private]
        if type(copied.files) is type(kept.files):
            with explained("read", copied.infos[0].path):
                groups = list(copies_among(copied.files, copied.infos + kept.infos))
            if any({*group} & {*copied.infos} and {*group} & {*kept.infos} for group in groups):
                raise UserError(
                    f"The public table {name!r} holds a copy of a file of the private table "
                    f"{private!r}, and would be released as it is. Leave it out."
                )


def _in_files(
    path: str, reading: ReadOptions, unit: str | None, public_tables: Iterable[str] | None
) -> Database:
    def schema_at(schema_path: str) -> Schema:
        schemas.append(locate(schema_path)[1])
        return read_schema(schema_path)

    check_no_bare_file(path)
    if format_by_name(path) or path.endswith("/"):
        raise UserError(
            f"{path} is not a list of tables. Give a TABLES.yaml that names them and their keys, "
            "or a database's URL. See docs/databases.md."
        )
    schemas: list[str] = []
    files, sources = [locate(path)[1]], {}
    relations = parse_relations(read_file(path), path, schema_at).overridden(unit, public_tables)
    for name, spec in relations.tables.items():
        if spec.path is None or is_url(spec.path):
            raise UserError(f"In {path}, the table {name!r} needs a `path` to its file or files.")
        own = spec.path if spec.path.startswith("~/") else beside(path, spec.path)
        sources[name] = Source.open(*locate(own), reading)
        files += [info.path for info in sources[name].infos]
    _check_apart(sources, relations)
    return Database(name=path, relations=relations, files=(*files, *schemas), sources=sources)


def open_database(
    location: str,
    reading: ReadOptions | None = None,
    *,
    unit: str | None = None,
    public_tables: Iterable[str] | None = None,
    exclude: Iterable[str] | None = None,
) -> Database:
    """`location` is a TABLES.yaml on any of Beam's filesystems, or a URL."""
    if is_url(location):
        found = _on_server(location)
        found = replace(found, relations=found.relations.overridden(unit, public_tables))
    else:
        found = _in_files(location, reading or ReadOptions(), unit, public_tables)
    return found.without(exclude) if exclude else found


@contextlib.contextmanager
def public_database(
    location: str | None, private: Database, reading: ReadOptions
) -> Iterator[PublicInput | None]:
    """An earlier model, or another database, of which only the tables' names and rows are used."""
    if location is None:
        yield None
    elif not is_database(location):
        if not (model := model_at(location, locate)):
            raise UserError(
                f"{location} is no model. For a database, --public-data takes a TABLES.yaml, a "
                "URL, or a file from --save-model."
            )
        yield model
    else:
        found = open_database(location, reading)
        own = {os.path.realpath(path) for path in private.files} if private.server else set()
        if found.name == private.name or own & {*map(os.path.realpath, found.files)}:
            raise UserError(
                f"The public data, {found.name}, is the private input. It is used without noise, "
                "so that would void the guarantee. Give data that is public already."
            )
        with found.read(t.name for t in private.schema.private if t.name in found.headers) as read:
            tables = {name: Rows.of(source) for name, source in read.items()}
            yield PublicInput(title_of("database", found.name), tables, found.files)
