"""Compares two databases: each private table, its keys, and each link."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping

from dpbeam.descriptors.profile import ColumnProfile
from dpbeam.descriptors.relational.declarations import Relations, TableSpec
from dpbeam.descriptors.relational.schema import Table
from dpbeam.errors import UserError
from dpbeam.evaluation.blocks import Block
from dpbeam.evaluation.database.coding import CodedTable, choose_bins, ends_of, key_of, keys_of
from dpbeam.evaluation.database.links import Links
from dpbeam.evaluation.database.units import UnitSample
from dpbeam.evaluation.distances import REAL, SYNTHETIC, cliques_of, score_all
from dpbeam.evaluation.files import as_written
from dpbeam.evaluation.findings import Json, means_of
from dpbeam.formats.folder_sink import table_paths
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.source import Source
from dpbeam.pipelines.databases import Database, is_database, open_database
from dpbeam.transforms.filesystems import locate
from dpbeam.transforms.local_runner import Progress

_ORDERS = (1, 2)


def _open_synthetic(location: str, real: Database, reading: ReadOptions) -> Database:
    if is_database(location):
        return open_database(location, reading)
    files, folder = locate(location)
    paths = table_paths(files, folder, real.headers)
    sources = {name: Source.open(files, path, reading) for name, path in paths.items()}
    return Database(
        name=location,
        relations=Relations(dict.fromkeys(sources, TableSpec())),
        files=tuple(info.path for source in sources.values() for info in source.infos),
        sources=sources,
    )


def _pointers(table: Table) -> list[str]:
    return [name for own in table.to_public for name in own.columns]


def _marginals(tables: Mapping[str, CodedTable]) -> Json:
    def blocks() -> Iterator[tuple[str, Block]]:
        return (
            (role, Block(c.fine[own.plain])) for role, own in tables.items() for c in own.chunks()
        )

    real, scores = tables[REAL], []
    bins = [real.bins[line].fine for line in real.plain]
    if bins and tables[SYNTHETIC].rows:
        cliques = [own for order in _ORDERS for own in cliques_of(len(bins), order)]
        scores = score_all([own.size for own in bins], cliques, real.rows, blocks)
    return {
        "rows": {role: own.rows for role, own in tables.items()},
        "tvd": means_of(scores, "tvd", _ORDERS),
        "baselines": {
            "sampling_floor": means_of(scores, "floor", _ORDERS),
            "independent_columns": means_of(scores, "independent", _ORDERS),
        },
        "columns": {bins[s.clique[0]].name: s.tvd for s in scores if len(s.clique) == 1},
    }


class DatabaseComparison:
    """Building one reads the headers, and refuses what cannot be compared."""

    def __init__(self, real: Database, synthetic: str, reading: ReadOptions) -> None:
        self._real, self._schema = real, real.schema
        self._drawn = drawn = _open_synthetic(synthetic, self._real, as_written(reading))
        self.names = {REAL: self._real.name, SYNTHETIC: drawn.name}
        self.files = [*self._real.files, *drawn.files]
        for name, table in self._schema.tables.items():
            if header := drawn.headers.get(name):
                for column in (n for own in keys_of(table, self._schema) for n in own.names):
                    if column not in header.names:
                        raise UserError(
                            f"In {drawn.name}, the table {name!r} lacks {column!r}, which is part "
                            "of a key. Give it that column."
                        )
            elif not table.public:
                raise UserError(
                    f"{drawn.name} has no table {name!r}. Name the folder or the database that "
                    "synthesize-tables wrote."
                )

    def _profiles(self, table: Table) -> list[ColumnProfile]:
        """Of the columns that both sides have, but for ids and private keys."""
        header = self._drawn.headers.get(table.name, table.header)
        declared = self._real.relations.tables[table.name].schema
        profiles = [
            ColumnProfile.about(own, declared.spec(own.name))
            for own in (*table.modelled, *map(table.field, _pointers(table)))
            if own.name in header.names
            and declared.spec(own.name).type != "id"
            and not (table.public and (own.name,) == table.key)
        ]
        if profiles:
            header.select([profile.field.name for profile in profiles])
        return profiles

    def _code(
        self, stack: contextlib.ExitStack, progress: Progress
    ) -> dict[str, dict[str, CodedTable]]:
        """By role and name. A public table that the synthetic side lacks is the real one."""
        schema = self._schema
        coded: dict[str, dict[str, CodedTable]] = {REAL: {}, SYNTHETIC: {}}
        given = [name for name in schema.tables if name in self._drawn.headers]
        with self._real.read() as real, self._drawn.read(given) as drawn:
            for name, table in schema.tables.items():
                progress("Reading the tables", 0)
                bins = choose_bins(real[name], self._profiles(table))
                for role, source in ((REAL, real[name]), (SYNTHETIC, drawn.get(name, real[name]))):
                    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                    coded[role][name] = CodedTable(
                        keys_of(table, schema), _pointers(table), bins, file
                    )
                    coded[role][name].fill(source)
                progress("Reading the tables", 1 / len(schema.tables))
        return coded

    def _keys(self, table: Table, coded: Mapping[str, Mapping[str, CodedTable]]) -> Json:
        name, references = table.name, []
        for own in table.references:
            mine, theirs = ends_of(own, self._schema)
            orphans = {r: t[own.table].orphans(theirs, t[name], mine) for r, t in coded.items()}
            blank = {role: tables[name].blanks(mine) for role, tables in coded.items()}
            references.append(
                {
                    "columns": list(own.columns),
                    "table": own.table,
                    "orphans": orphans,
                    "blank": blank,
                }
            )
        repeats = {r: t[name].repeats(key_of(table)) for r, t in coded.items() if table.key}
        return {"key": list(table.key), "repeated_keys": repeats or None, "references": references}

    def run(self, progress: Progress = lambda stage, done: None) -> Json:
        """The scores, as `dpbeam evaluate --json` prints them."""
        schema, tables = self._schema, {}
        links: list[Json] = []
        siblings: list[Json] = []
        with contextlib.ExitStack() as stack:
            coded = self._code(stack, progress)
            if not coded[REAL][schema.unit].rows:
                raise UserError(f"{schema.unit!r} has no rows, so there is nothing to compare.")
            samples = {role: UnitSample(schema, own) for role, own in coded.items()}
            across = Links(schema, coded[REAL], samples)
            for table in schema.private:
                progress("Comparing the tables", 0)
                both = {role: own[table.name] for role, own in coded.items()}
                tables[table.name] = _marginals(both) | self._keys(table, coded)
                links += across.links(table)
                siblings += across.siblings(table)
                progress("Comparing the tables", 1 / len(schema.private))
        return {
            "private": False,
            "unit": schema.unit,
            "tables": tables,
            "sampled_units": {role: sample.share for role, sample in samples.items()},
            "links": links,
            "siblings": siblings,
        }
