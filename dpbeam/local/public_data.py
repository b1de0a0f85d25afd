"""Opens what was given as public data, and reads a sample of it that fits in memory."""

import math
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.database.model import DatabaseModel, is_model, read_any
from dpbeam.algorithms.discovery.public_data import PublicData, namesake_in
from dpbeam.algorithms.synthesis.model import Model
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.algorithms.synthesis.sampling import Sampler
from dpbeam.descriptors import storage
from dpbeam.descriptors.header import Field, Header
from dpbeam.errors import UserError
from dpbeam.formats.files import NOTHING_SPENT, Files, LocalFiles, explained
from dpbeam.formats.listing import copies_among
from dpbeam.formats.options import ReadOptions
from dpbeam.formats.registry import format_by_name
from dpbeam.formats.source import Source
from dpbeam.local import frames
from dpbeam.local.public_source import starts_alike
from dpbeam.privacy.bounding import plain_columns
from dpbeam.privacy.hashing import hash_texts
from dpbeam.privacy.keys import Keys
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.public import public_key

PublicLike: TypeAlias = Any
"""A pandas or Arrow table, a Model, the path of either, or None."""
Locate: TypeAlias = Callable[[str], tuple[Files, str]]
_MOST_ROWS, _MOST_CELLS, _LEAST_DRAWN = 200_000, 4_000_000, 50_000
_START_BYTES, _USUAL_SHARE = 200, 0.05


class Rows(NamedTuple):
    """A table, in files or in memory."""

    header: Header
    content: Source | pa.Table

    @classmethod
    def of(cls, table: Any) -> "Rows":
        if isinstance(table, Source):
            return cls(table.header, table)
        cells, header = frames.to_arrow(table)
        return cls(header, cells)

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        own = self.content
        parts = own.batches(names) if isinstance(own, Source) else own.to_batches(frames.BATCH_ROWS)
        return (plain_columns(batch, names) for batch in parts)


class PublicInput(NamedTuple):
    """It has been opened, and no row has been read."""

    title: str
    content: Any
    """Rows, a model, or a dict of Rows by the names of a database's tables."""
    paths: tuple[str, ...] = ()


def local_path(path: str) -> tuple[Files, str]:
    return LocalFiles(), os.path.expanduser(path)


def title_of(noun: str, path: str) -> str:
    """A ledger is published, so it names no folder above."""
    return f"the {noun} {posixpath.basename(path.partition('?')[0].rstrip('/')) or path!r}"


def model_at(path: str, locate: Locate) -> PublicInput | None:
    files, located = locate(path)
    with explained("read", path):
        if not files.info(located):
            return None
        with files.open(located) as stream:
            if not is_model(start := stream.read(_START_BYTES)):
                return None
            model = read_any(start + stream.read(), path)
    return PublicInput(title_of("model", path), model, (located,))


def open_public(
    given: PublicLike, locate: Locate = local_path, like: Source | None = None
) -> PublicInput | None:
    """Files are read with the options of the private ones, `like`, if they have that format."""
    if given is None or isinstance(given, PublicInput):
        return given
    if isinstance(given, Model | DatabaseModel):
        return PublicInput("an earlier model", given)
    if not isinstance(given, str | os.PathLike):
        return PublicInput("a table in memory", Rows.of(given))
    path = os.fspath(given)
    if model := model_at(path, locate):
        return model
    named, reading = format_by_name(path), ReadOptions()
    if like and (named is None or named.name == like.format.name):
        reading = replace(like.options, format=None) if named else like.options
    source = Source.open(*locate(path), reading)
    return PublicInput(
        title_of("table", path), Rows.of(source), tuple(i.path for i in source.infos)
    )


def check_apart(
    public: Rows, private: Source | pa.Table | None, header: Header, title: str
) -> None:
    """None stands for rows that cannot be seen beforehand. The job counts shared rows too."""
    theirs, how = public.content, ""
    if isinstance(theirs, Source) and isinstance(private, Source):
        files, own = private.files, {private.files.identity(info.path) for info in private.infos}
        if shared := [i.path for i in theirs.infos if theirs.files.identity(i.path) in own]:
            how = f"both read {shared[0]}"
        elif type(theirs.files) is type(files):
            with explained("read", theirs.infos[0].path):
                groups = [set(group) for group in copies_among(files, theirs.infos + private.infos)]
            if any(group & {*theirs.infos} and group & {*private.infos} for group in groups):
                how = "a file of one is a copy of the other's"
    names = shared_header(public.header, header.names).names
    names = [name for name in names if name in header.names]
    if how or (names and private is not None and starts_alike(theirs, private, names)):
        raise UserError(
            f"The public data, {title}, is the private input or a part of it: "
            f"{how or 'they start with the same rows'}. It is used without noise, so that would "
            "void the guarantee. Give data that is public already, or an earlier release's model.",
            NOTHING_SPENT,
        )


def most_rows(columns: int) -> int:
    return min(_MOST_ROWS, _MOST_CELLS // max(columns, 1))


def tickets_of(keys: Keys) -> np.ndarray:
    """From 0 to 1, and the same for rows with one key."""
    return (hash_texts(keys.texts.fill_null(""), salt=2) >> np.uint64(11))[keys.places] / 2**53


def lowest(
    batches: Iterable[tuple[pa.RecordBatch, np.ndarray]], most: int
) -> tuple[pa.Table, np.ndarray, float]:
    """About so many rows, of those with the lowest tickets; their tickets; and the limit on those.

    Rows that share a ticket stay together, and a ticket of 1 is never kept.
    """
    held: list[tuple[pa.RecordBatch, np.ndarray]] = []
    limit, rows = 1.0, 0

    def under(batch: pa.RecordBatch, tickets: np.ndarray) -> tuple[pa.RecordBatch, np.ndarray]:
        return batch.filter(tickets < limit), tickets[tickets < limit]

    for batch, tickets in batches:
        held.append(under(batch, tickets))
        if (rows := rows + len(held[-1][1])) > 2 * most:
            limit = _limit(held, most)
            held = [under(*own) for own in held]
            held = [own for own in held[:-1] if len(own[1])] + held[-1:]
            rows = sum(len(own) for _, own in held)
    if not held:
        return pa.table({}), np.zeros(0), limit
    limit = _limit(held, most) if rows > most else limit
    parts, numbers = zip(*(under(*own) for own in held), strict=True)
    table = pa.concat_tables(map(pa.table, parts), promote_options="permissive")
    return table.combine_chunks(), np.concatenate(numbers), limit


def _limit(held: Sequence[tuple[pa.RecordBatch, np.ndarray]], most: int) -> float:
    tickets = np.concatenate([own for _, own in held])
    return float(np.nextafter(np.partition(tickets, most - 1)[most - 1], 1))


def shared_header(public: Header, names: Iterable[str]) -> Header:
    """The public columns that stand for these, and that can be read."""
    found = {namesake_in(public, name) for name in names}
    able = (own for own in public.fields if own.stored is None or storage.is_supported(own.stored))
    return replace(public, fields=tuple(own for own in able if own in found))


def worth_of(sampler: Sampler) -> float:
    """The size of a sample that errs as much as this model does, for a value of a usual share."""
    model = sampler.root.nodes[-1].model
    rows, merges = max(model.graph.total, 1), model.compression.merges.values()
    noise = np.median([np.median(merge.sigmas) for merge in merges]) / rows
    units = sampler.rows / math.prod(sampler.mean_sizes)
    return float(1 / (1 / max(units, 1) + noise**2 / _USUAL_SHARE))


def on_earlier(title: str, ledger: Ledger | None) -> tuple[str, ...]:
    if not (ledger and ledger.epsilon is not None):
        return (f"This ledger leaves out what {title} cost. Publish its own ledger beside it.",)
    seeded = " It was made with a seed, so that guarantee is void." * ledger.seeded
    return (
        f"This release builds on {title}, which cost ε = {ledger.epsilon:g} and δ = "
        f"{ledger.delta:g}. That is not counted here, and adds to it for anyone in both.{seeded}",
    )


def _drawn(model: Model, title: str) -> PublicData:
    """Many more rows than it stands for, so that they add little error of their own."""
    sampler, names = model._sampler, model.descriptor.names
    count = min(max(4 * model.rows, _LEAST_DRAWN), most_rows(len(names)))
    rows = sampler.table(count, public_key(), as_text=True)
    fields = tuple(Field(column.name, column.stored) for column in model.descriptor.columns)
    return PublicData(
        title=title,
        header=Header(fields, model._header.separator if model._header else None),
        rows=rows,
        units=worth_of(sampler),
        is_drawn=True,
        warnings=on_earlier(title, model.ledger),
    )


def with_public_data(
    plan: SynthesisPlan, public: PublicInput | None, private: Source | pa.Table | None
) -> SynthesisPlan:
    if public is None:
        return plan
    title, content, unit = public.title, public.content, plan.unit
    if isinstance(content, Model):
        return replace(plan, public=_drawn(content, title))
    if not isinstance(content, Rows):
        raise UserError(
            f"The public data, {title}, is of a whole database. Give one table, or its model."
        )
    check_apart(content, private, plan.header, title)
    weights = [unit.weighting.field.name] if unit.weighting else []
    header = shared_header(content.header, [f.name for f in unit.columns(plan.header)] + weights)
    if not header.fields:
        raise UserError(
            f"The public data, {title}, shares no column with this table. It has "
            f"{content.header.names[:5]}, and this has {plan.header.names[:5]}. Rename its columns."
        )
    person, rng = unit.person and namesake_in(header, unit.person.name), np.random.default_rng(0)
    ticketed = (
        (own, tickets_of(Keys.of(own, [person.name])) if person else rng.random(len(own)))
        for own in content.batches(header.names)
    )
    rows, _, _ = lowest(ticketed, most_rows(len(header.fields)))
    if not len(rows):
        raise UserError(f"The public data, {title}, has no rows. Leave it out, or give another.")
    return replace(plan, public=PublicData(title=title, header=header, rows=rows))
