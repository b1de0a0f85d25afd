"""A database's address, and transactions on it. Only this module holds a password."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import sqlalchemy as sa

from dpbeam.errors import UserError
from dpbeam.formats.files import NOTHING_SPENT, LocalFiles

_EXAMPLES = "Write it as in sqlite:///people.db or postgresql://user:password@host/name."
_DRIVERS = {
    "psycopg": "'dpbeam[postgres]'",
    "psycopg2": "psycopg2-binary",
    "MySQLdb": "mysqlclient",
}
_SNAPSHOTS = {
    "postgresql": "REPEATABLE READ",
    "mysql": "REPEATABLE READ",
    "mariadb": "REPEATABLE READ",
}
_LOCK_SECONDS = 30


def _parsed(text: str) -> sa.URL:
    """No message quotes the text, since a password that is not understood cannot be hidden."""
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise UserError(f"The database's URL cannot be read. {_EXAMPLES}") from None
    if url.password is not None and text.count("@") > 1:
        raise UserError("The database's URL has more than one @. In a password, write it as %40.")
    name = url.drivername.lower()
    return url.set(drivername="postgresql" if name == "postgres" else name)


def _sqlite_path(url: sa.URL) -> str:
    path = url.database or ""
    path = path.removeprefix("file:") if "uri" in url.query else path
    if url.host or path in ("", ":memory:") or url.drivername not in ("sqlite", "sqlite+pysqlite"):
        raise UserError(
            "A SQLite URL names a file, after three slashes: sqlite:///people.db, or "
            "sqlite:////data/people.db for an absolute path."
        )
    return os.path.abspath(os.path.expanduser(path))


def _decode(cell: bytes) -> str:
    return cell.decode(errors="backslashreplace")


class Server:
    """Making one touches no database."""

    def __init__(self, url: str) -> None:
        self._url = _parsed(url)
        self.dialect = self._url.get_backend_name()
        self.path = _sqlite_path(self._url) if self.dialect == "sqlite" else None
        self.name = self._url.set(query={}).render_as_string(hide_password=True)
        """The URL as it may be shown. Its query may hold a password too."""
        if self.path:
            self.name = f"sqlite:///{self._url.database}"

    def __repr__(self) -> str:
        return f"Server({self.name!r})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A database's URL may hold a password, so it must stay out of a pipeline.")

    def libpq_url(self) -> str:
        """With its password."""
        return self._url.set(drivername="postgresql").render_as_string(hide_password=False)

    def reason(self, error: Exception) -> str:
        """The driver's own words. Not for an error in reading rows, where they may quote a cell."""
        text = str(getattr(error, "orig", None) or error)
        hidden = [self._url.password] + [
            value
            for name, values in self._url.normalized_query.items()
            if any(word in name.lower() for word in ("pass", "pwd", "secret", "token", "connect"))
            for value in values
        ]
        for secret in filter(None, hidden):
            text = text.replace(secret, "***")
        return (text.strip().splitlines() or [type(error).__name__])[0].rstrip(".")

    def _open_file(self, writing: bool) -> sqlite3.Connection:
        uri = f"{Path(str(self.path)).as_uri()}?mode={'rwc' if writing else 'ro'}"
        # Left to itself, the driver begins no transaction for a SELECT or a CREATE.
        connection = sqlite3.connect(uri, _LOCK_SECONDS, uri=True, isolation_level=None)
        connection.text_factory = _decode
        return connection

    def _engine(self, writing: bool) -> sa.Engine:
        common = {"poolclass": sa.NullPool, "hide_parameters": True}
        if self.path:
            if not (writing or os.path.isfile(self.path)):
                raise UserError(f"There is no database at {self.path}. Check the path.")
            return sa.create_engine("sqlite://", creator=lambda: self._open_file(writing), **common)
        if not writing:
            common["isolation_level"] = _SNAPSHOTS.get(self.dialect, "SERIALIZABLE")
        try:
            engine = sa.create_engine(self._url, **common)
        except sa.exc.NoSuchModuleError:
            scheme = self._url.drivername
            raise UserError(
                f"Beam has no filesystem for {scheme}://, and SQLAlchemy knows no database "
                f"{scheme}:// here. Check the URL, or install the dialect. {_EXAMPLES}"
            ) from None
        except ImportError as error:
            module = error.name or self._url.get_driver_name()
            raise UserError(
                f"{self.name} needs the driver {module}. "
                f"Run: pip install {_DRIVERS.get(module, module)}"
            ) from None
        except (sa.exc.SQLAlchemyError, ValueError, TypeError) as error:
            raise UserError(f"Cannot use {self.name}: {self.reason(error)}. {_EXAMPLES}") from None
        if engine.dialect.is_async:
            raise UserError(f"{self.name} names an async driver. Leave out the + and its name.")
        return engine

    @contextlib.contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[sa.Connection]:
        """All that it reads is one snapshot. It is rolled back, unless the caller commits."""
        engine = self._engine(writing)
        try:
            connection = engine.connect()
        except (sa.exc.SQLAlchemyError, OSError, TypeError, ValueError) as error:
            remedy = (
                "Check the path and its permissions."
                if self.path
                else "Check that it is running, and the URL's host, port, name and password."
            )
            message = f"Cannot connect to {self.name}: {self.reason(error)}. {remedy}"
            raise UserError(message, NOTHING_SPENT) from None
        try:
            with connection:
                if self.path:
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
                elif self.dialect == "postgresql" and not writing:
                    connection.exec_driver_sql("SET TRANSACTION READ ONLY")
                yield connection
        except sa.exc.SQLAlchemyError as error:
            raise UserError(
                f"Cannot {'write' if writing else 'read'} {self.name}: {self.reason(error)}. "
                "Check the connection, the database, and your rights on it."
            ) from None

    def identity(self) -> tuple[object, ...]:
        """The same for every URL of one database."""
        if self.path:
            return (LocalFiles().identity(self.path),)
        if self.dialect != "postgresql":
            return self.dialect, self._url.host, self._url.port, self._url.database
        with self.transaction() as connection:
            asked = "SELECT pg_postmaster_start_time(), current_database(), current_schema()"
            return tuple(connection.exec_driver_sql(asked).one())
