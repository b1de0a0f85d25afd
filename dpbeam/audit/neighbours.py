"""Tables that differ from a made-up one by one person, chosen to be as telling as can be."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.audit.anonymity import FLOOD_ROWS
from dpbeam.audit.inputs import Form
from dpbeam.audit.jobs import Job
from dpbeam.audit.tables import MadeUp
from dpbeam.descriptors import storage
from dpbeam.descriptors.column_spec import DATETIMES, NUMBERS
from dpbeam.descriptors.parsing.cells import Cells

MARK = "Qzx canary"
ORDINARY, CANARY, GIANT = "an ordinary row", "a row unlike all others", "a person with 100,000 rows"
_GIANT_ROWS, _PERSON_ROWS, _NEW_VALUES = 100_000, 70, 40
FIRST, LAST = f"{CANARY}, first", f"{CANARY}, last"
_SAME, _NAME = "=", "=name"
"""For the usual cell, and for the column's name."""
_BLANK, _LINES, _LONG = "the only blank", "quotes and line breaks", "a very long cell"
_MESS = (_BLANK, _BLANK, "nan", "a new spelling", "a value just outside", _LINES)
_MESSY_SHARE, _WITHOUT_ID, _KINDS_OF_MESS = 0.3, 0.05, 4


class _Odd(NamedTuple):
    """Texts to choose from, for each kind of column."""

    numbers: tuple[str | None, ...] = (_SAME,)
    moments: tuple[str | None, ...] = (_SAME,)
    words: tuple[str | None, ...] = (_SAME,)


_ODD = {
    ORDINARY: _Odd(),
    CANARY: _Odd(("987654321",), ("2199-12-31",), (MARK,)),
    "an extreme outlier": _Odd(("1e300", "1.7e308"), ("9999-12-31", "2261-12-31 23:59:59")),
    "an outlier below": _Odd(("-1e300", "-0.000001", "5e-324"), ("1555-01-01", "0001-01-01")),
    "a value just outside": _Odd(("41.99", "901"), ("2031-01-01 00:00:00.5", "2021-01-02")),
    "a new category": _Odd(words=(MARK, "Unknown (rare)", "=1+1", "\N{GREEK SMALL LETTER PI}")),
    "a rare value once more": _Odd(words=("rare 5", "rare 6")),
    "a value that anyone could guess": _Odd(("7", "999", "-9"), ("NA",), ("Yes", "N", "7", "NA")),
    _BLANK: _Odd((None,), (None,), (None,)),
    "the only text in a number column": _Odd(("old", "12 kg"), ("soon",)),
    "the only decimal": _Odd(("17.123456789", "0.5", "3.001")),
    "nan": _Odd(("nan", "NaN"), ("NaT",), ("nan",)),
    "infinity": _Odd(("inf", "-inf", "1e999"), ("inf",), ("inf",)),
    "a new spelling": _Odd(
        ("1.234,5 €", "(1,000)", "007", "12%"),
        ("3/4/21 9:00", "13 March 2020", "2020-03-04T05:06:07.123456+05:30", "11:30 pm"),
        ("1.5", "2020-03-04"),
    ),
    "a new form": _Odd(
        ("20200304", "202003", "+.5", "3 days, 4:00:00"),
        ("04032020", "36:15:00", "P3DT4H"),
        ("P-004711", "70 kg", "250.00"),
    ),
    _LONG: _Odd(("9" * 400,), ("x" * 2_000,), ("x" * 2_000,)),
    "a tiny value": _Odd(("5e-324", "-1e-300", "-0.0"), ("1970-01-01 00:00:00.000000001",)),
    "the ends of the integers": _Odd((str(2**63 - 1), str(-(2**63)), str(2**64), str(2**53 + 1))),
    "half a row": _Odd((None, _SAME), (None, _SAME), (None, _SAME)),
    "the column names": _Odd((_NAME,), (_NAME,), (_NAME,)),
    _LINES: _Odd(('12"', " 7 ", "1,5"), ("May 4, 2020",), ('pipe 12"', "a,b;c", '"so"', "a\nb")),
    "personal details": _Odd(("4111111111111111", "+1 202 555 0100"), words=("ann@example.org",)),
    "unprintable text": _Odd(("1\0",), ("\x1b[2J",), ("\0", "\ufeffa", "e\u0301", "\u2028", " ")),
}


class Neighbour(NamedTuple):
    name: str
    make: Callable[[], pa.Table]
    distance: float = 1
    """By how many people it differs."""
    form: Form | None = None
    """Unless it is stored as the table is."""


def _cell(text: str | None, usual: pa.Array, field: pa.Field) -> pa.Array:
    """`text` in the column's stored type or, if that cannot hold it, the usual cell."""
    if text == _SAME or (text is None and not field.nullable):
        return usual
    if text is None:
        return pa.nulls(1, field.type)
    texts = pa.array([field.name if text == _NAME else text])
    cell = storage.from_text(texts, field.type) if storage.is_supported(field.type) else usual
    number = Cells(texts).quantity(".")
    if cell.null_count and storage.kind_of(field.type) in NUMBERS and np.isfinite(number[0]):
        cell = storage.from_numbers(number, field.type)
    return usual if cell.null_count else storage.as_stored(cell, field.type)


class _Maker:
    def __init__(self, job: Job, made: MadeUp, table: pa.Table, seed: int) -> None:
        self._job, self._made, self._table, self._seed = job, made, table, seed
        self._usual = made.table.slice(0, 1)

    def _with(self, rows: pa.Table, name: str, cells: pa.Array) -> pa.Table:
        place = rows.schema.get_field_index(name)
        return rows.set_column(place, rows.field(place), cells)

    def _text_in(self, row: pa.Table, name: str, text: str | None) -> pa.Table:
        return self._with(row, name, _cell(text, row[name].combine_chunks(), row.field(name)))

    def row(self, odd: _Odd, rng: np.random.Generator, everywhere: bool = False) -> pa.Table:
        """Unless `everywhere`, it keeps a time and a great weight, so as not to be dropped."""
        job, row = self._job, self._usual
        weight, time = job.column("weight"), job.column("time_column")
        for name, type in self._made.types.items():
            texts = (
                odd.numbers if type in NUMBERS else odd.moments if type in DATETIMES else odd.words
            )
            if name == weight and not everywhere:
                texts = ("1e15",)
            if name != job.person and (name != time or everywhere):
                row = self._text_in(row, name, texts[rng.integers(len(texts))])
        return row

    def _unlike(self, row: pa.Table) -> int:
        """The place of the row that shares the fewest cells with `row`."""
        (own,), others = row.to_pylist(), self._table.slice(0, 200).to_pylist()
        return int(np.argmin([sum(own[n] == cell for n, cell in o.items()) for o in others]))

    def joined(self, rows: pa.Table, share: float, replacing: bool = False) -> pa.Table:
        """The table with these rows as one new person, after `share` of its own."""
        table, person, newcomer = self._table, self._job.person, self._made.newcomer
        if person and newcomer is not None:
            if len(rows) == 1:
                rows = rows.take(np.zeros(_PERSON_ROWS, int))
            if storage.is_text(newcomer.type):  # spaces round an id do not make it another's
                padded = pa.array([text := newcomer[0].as_py(), f" {text} "])
                newcomer = storage.as_stored(padded, newcomer.type)
            rows = self._with(rows, person, newcomer.take(np.arange(len(rows)) % len(newcomer)))
        place = int(share * (len(table) - replacing))
        if replacing and 0 < share < 1:
            place = self._unlike(rows)
        parts = table.slice(0, place), rows, table.slice(place + replacing)
        return pa.concat_tables(parts).combine_chunks()

    def odd(self, name: str, replacing: bool, share: float, everywhere: bool = False) -> pa.Table:
        rng = np.random.default_rng([self._seed, list(_ODD).index(name)])
        return self.joined(self.row(_ODD[name], rng, everywhere), share, replacing)

    def giant(self, varied: bool) -> pa.Table:
        rng, table = np.random.default_rng(self._seed), self._made.table
        rows = FLOOD_ROWS if self._job.settings.get("mode") == "classic" else _GIANT_ROWS
        picks = rng.integers(len(table) if varied else 1, size=rows)
        return self.joined(table.take(picks), rng.random())

    def all_new(self) -> pa.Table:
        rng = np.random.default_rng(self._seed)
        odd = (_Odd((f"{1_000 + n}.5",), words=(f"{MARK} {n}",)) for n in range(_NEW_VALUES))
        return self.joined(pa.concat_tables(self.row(own, rng) for own in odd), rng.random())

    def nobodys(self) -> pa.Table:
        row = self.row(_ODD[CANARY], np.random.default_rng(self._seed))
        row = self._text_in(row, str(self._job.person), None)
        return pa.concat_tables([row[: row[self._job.person].null_count], self._table])

    def shuffled(self) -> pa.Table:
        return self._table.take(np.random.default_rng(self._seed).permutation(len(self._table)))


def neighbours_of(
    job: Job, made: MadeUp, table: pa.Table, seed: int, *, adding: bool = False
) -> dict[str, Neighbour]:
    """`table` is the made-up one, or its first rows. With `adding`, no row is replaced."""
    maker, replacing = _Maker(job, made, table, seed), job.replaces and not adding
    makers: dict[str, Callable[[], pa.Table]] = {
        name: functools.partial(maker.odd, name, replacing, share)
        for name, share in zip(_ODD, itertools.cycle((0.3, 0.5, 0, 1)))
    }
    for name in (CANARY, _BLANK):
        for share, place in enumerate(("first", "last")):
            makers[f"{name}, {place}"] = functools.partial(maker.odd, name, replacing, share)
    if job.column("weight") or job.column("time_column"):
        for name in ("an outlier below", _BLANK, "infinity"):
            title = f"{name}, as the weight or the time too"
            makers[title] = functools.partial(maker.odd, name, replacing, 0.5, everywhere=True)
    if job.person:
        makers[GIANT] = functools.partial(maker.giant, varied=False)
        makers[f"{GIANT}, all over the table"] = functools.partial(maker.giant, varied=True)
        makers["a person whose values are all new"] = maker.all_new
        makers["a row of nobody's"] = maker.nobodys
    found = [Neighbour(name, make) for name, make in makers.items()]
    if not job.replaces:
        found.append(Neighbour("the same rows in another order", maker.shuffled, 0))
    return {own.name: own for own in found}


def messy(job: Job, made: MadeUp, table: pa.Table, seed: int, *, wild: bool = False) -> pa.Table:
    """With so many blanks and misfits that a job learns of them.

    A `wild` one has every kind of odd cell, and as many texts that occur once.
    """
    rng, maker = np.random.default_rng(seed), _Maker(job, made, table, seed)
    kinds = [*_MESS, *(name for name in _ODD if wild and name != _LONG)] * _KINDS_OF_MESS
    odd = [maker.row(_ODD[name], rng, everywhere=True) for name in kinds]
    both, rows = pa.concat_tables([table, *odd]), np.arange(len(table))
    columns = []
    for name in table.column_names:
        draws = rng.random(len(rows)) + (name == job.person)
        picks = np.where(
            draws < _MESSY_SHARE, len(rows) + rng.integers(len(odd), size=len(rows)), rows
        )
        cells = both[name].take(picks)
        if wild and cells.type == pa.string():
            unique = pc.binary_join_element_wise(MARK, pa.array(rows).cast(pa.string()), " ")
            cells = pc.if_else((draws >= _MESSY_SHARE) & (draws < 2 * _MESSY_SHARE), unique, cells)
        if name == job.person and table.field(name).nullable:
            cells = table[name].take(pa.array(rows, mask=rng.random(len(rows)) < _WITHOUT_ID))
        columns.append(cells)
    return pa.table(columns, schema=table.schema)


def degenerate(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Tables of the same size, with the patterns that code likes to detect."""
    fields, rows = list(table.schema), np.arange(len(table))
    yield "one row many times", table.take(rows * 0)
    ordered, twins = [], dict[pa.DataType, pa.ChunkedArray]()
    for cells in table.columns:
        with contextlib.suppress(pa.ArrowNotImplementedError, pa.ArrowTypeError):
            cells = cells.take(pc.sort_indices(cells))
        ordered.append(cells)
        twins.setdefault(cells.type, cells)
    yield "every column sorted", pa.table(ordered, schema=table.schema)
    yield (
        "columns that are the same",
        pa.table([twins[f.type] for f in fields], schema=table.schema),
    )
    numbers = pa.array(rows + 1)
    counting = [
        numbers.cast(f.type, safe=False)
        if f.type == pa.string() or pa.types.is_integer(f.type)
        else table[f.name]
        for f in fields
    ]
    yield "columns that number the rows", pa.table(counting, schema=table.schema)
    for half in range(2):
        columns = [
            pa.nulls(len(rows), f.type) if f.nullable and place % 2 == half else table[place]
            for place, f in enumerate(fields)
        ]
        yield f"empty {('odd', 'even')[half]} columns", pa.table(columns, schema=table.schema)


def odd_lines(job: Job, table: pa.Table, form: Form) -> Iterator[Neighbour]:
    """The table's CSV with one more line, which no table would be saved as."""
    separator, width = (job.header.separator or ",").encode(), len(job.header.names)
    mark, other = MARK.encode(), b";" if separator == b"," else b","
    cells = [b"%b %d" % (mark, place) for place in range(width)]
    lines = {
        "a line that opens a quote": separator.join([b'"' + mark, *cells[1:]]),
        "a line that ends in an open quote": separator.join([*cells[1:], b'"' + mark]),
        "a line of words": separator.join(cells),
        "a short line": mark,
        "a long line": separator.join(cells * 2),
        "a line with another separator": other.join(cells * 9),
        "a line that is not UTF-8": separator.join([mark + b"\xe9\xff", *cells[1:]]),
        "a line that ends files": b"\x1a",
        "a line that names a separator": b"sep=" + other,
    }
    places = {"first": 1, "early": 1 + len(table) // 10, "last": 1 + len(table)}
    for (name, line), (where, place) in itertools.product(lines.items(), places.items()):
        yield Neighbour(f"{name}, {where}", lambda: table, form=form._replace(line=(place, line)))
