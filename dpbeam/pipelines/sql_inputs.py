"""One table or query of a database, copied to a temporary file that any job can read."""

import contextlib
from collections.abc import Iterator

from dpbeam.errors import UserError
from dpbeam.formats.sql.reading import batches, copy_to, table_named, table_of_query
from dpbeam.formats.sql.server import Server
from dpbeam.pipelines.scratch import scratch


@contextlib.contextmanager
def copied(
    url: str, table: str | None, query: str | None, shared: str | None, *, rows: bool = True
) -> Iterator[str]:
    """The file's path. Without `rows` it has only the header, and no row is read."""
    if table and query:
        raise UserError("Give --table or --query, not both. --output-table names the output.")
    server = Server(url)
    with scratch(shared if rows else None) as place:
        path = f"{place.staging}/table.parquet"
        with server.transaction() as connection:
            if query:
                own, name = table_of_query(connection, query, server), "the query"
            else:
                own, name = table_named(connection, table, server.name), "the table"
            read = batches(server, connection, name, own) if rows else ()
            copy_to(place.files, path, own.header, read)
        yield path
