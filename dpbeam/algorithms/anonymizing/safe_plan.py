"""Safe mode: each window's people are counted on a public grid, sampled, and thresholded.

The steps are `entries`, `ExactWindowCounts`, `release` and `rows`. Only `release` sees exact
counts and the key together, and `rows` sees nothing but what `release` lets out.
"""

import datetime
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpbeam.algorithms.anonymizing.roles import Roles, check_titles, hash_people
from dpbeam.algorithms.anonymizing.safe_counts import COUNTS, first_of_each, summed
from dpbeam.algorithms.anonymizing.safe_grid import Categories, dimension_of
from dpbeam.algorithms.anonymizing.settings import AnonymizationConfig, Safe
from dpbeam.descriptors import storage
from dpbeam.descriptors.axes import SECONDS_A_DAY, instants_of
from dpbeam.descriptors.columns.base import AsText
from dpbeam.descriptors.parsing.dates import FIRST_DAY, LAST_DAY
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Accountant, Terms, one_person
from dpbeam.privacy.crowds import Crowds
from dpbeam.privacy.hashing import scramble
from dpbeam.privacy.ledger import Ledger, Receipt, close_ledger
from dpbeam.privacy.randomness import Key

OUTPUT_ROWS = 1 << 16
_STAGE = "windows"
_MAX_CELLS = 2**62


class SafePlan:
    """Safe mode's grid, threshold and ledger.

    All of it is public: it follows from the settings, the schema and the header.
    """

    def __init__(self, config: AnonymizationConfig, as_text: AsText = False) -> None:
        """The config's roles are bound to a table."""
        roles, method, who = config.roles, config.method, one_person(config.roles.person_id)
        assert isinstance(method, Safe)
        self.roles, self.method, self.as_text = roles, method, as_text
        self.shards, self.seed = config.shards, config.seed
        self.grid = [dimension_of(roles, name) for name in roles.released]
        if math.prod(map(len, self.grid)) > _MAX_CELLS:
            raise UserError("The grid has too many cells to fill. Use fewer columns or bins.")
        self.accountant = Accountant(
            method.epsilon,
            method.delta,
            seed=config.seed,
            pure_share=1,
            person_id=roles.person_id,
            unit=who.replace(", added or", " in one window, added or") if method.window else who,
        )
        grant = self.accountant.allot(_STAGE, 1, delta_share=1, pure=True).claim()
        self.crowds = Crowds.calibrate(grant, method.big_beta)
        self._ledger = _ledger(roles, method, self.crowds, self.accountant)
        self.titles = self.empty().schema.names
        check_titles(self.titles)

    def ledger(self, *, published: bool = True, key_tag: str = "") -> Ledger:
        """Whether anything was published can be read off the output, so it costs nothing."""
        nothing = (
            f"Nothing was published: no cell kept {self.crowds.k} people after sampling. A cell "
            f"needs about {round(self.crowds.k / self.crowds.rate):,} in one window. Use fewer "
            "columns or bins, or a longer window, and check that the rows' times fall in it."
        )
        warnings = self._ledger.warnings + (nothing,) * (not published)
        return replace(self._ledger, warnings=warnings, key_tag=key_tag)

    def in_all_windows(self) -> Terms:
        """What a person may have lost by the end, for a budget that is kept across runs."""
        windows = self.method.max_windows if self.method.window else 1
        if windows is None:
            raise UserError("A budget file needs the whole cost beforehand. Add --max-windows.")
        terms, unit = self.accountant.terms, one_person(self.roles.person_id)
        return replace(
            terms, epsilon=windows * terms.epsilon, delta=windows * terms.delta, unit=unit
        )

    def start_of(self, window: int | np.ndarray) -> int | np.ndarray:
        return (self.method.start or 0) + window * (self.method.window or 0)

    def window_at(self, second: float) -> int:
        return math.floor((second - (self.method.start or 0)) / (self.method.window or math.inf))

    def entries(self, batch: pa.RecordBatch, times: np.ndarray | float = 0.0) -> pa.Table:
        """Each row's window and cell, from that row alone. `times` stand in for a time column.

        Rows without a person or a time are dropped, and so are those outside the windows.
        """
        roles, method, rows = self.roles, self.method, len(batch)
        if roles.time_column:
            format = roles.schema.spec(roles.time_column).format
            times = instants_of(storage.column_of(batch, roles.time_column), format)
        times = np.broadcast_to(times if method.window else 0.0, rows)
        windows = np.floor((times - (method.start or 0)) / (method.window or 1))
        margin = method.window or 0  # so that both ends of a window can be written as dates
        kept = times >= FIRST_DAY * SECONDS_A_DAY + margin
        kept &= times < LAST_DAY * SECONDS_A_DAY - margin
        kept &= windows < (method.max_windows or math.inf)
        if method.start is not None:
            kept &= windows >= 0
        cells = np.zeros(rows, np.int64)
        for name, dimension in zip(roles.released, self.grid, strict=True):
            cells = cells * len(dimension) + dimension.encode(storage.column_of(batch, name))
        people = roles.people(batch)
        if people is not None:
            kept &= people.is_valid().to_numpy(zero_copy_only=False)
        windows, cells = windows[kept].astype(np.int64), cells[kept]
        if people is None:
            return summed([pa.table([windows, cells, np.ones(len(cells), np.int64)], COUNTS)])
        # The choice among a person's rows need not be secret. It must rest on those rows alone.
        people = people.filter(kept)
        when = scramble(times[kept].astype(float).view(np.uint64))
        ranks = scramble(scramble(hash_people(people) + when) + cells.view(np.uint64))
        table = pa.table({"window": windows, "cell": cells, "person": people, "rank": ranks})
        return first_of_each([table])

    def release(self, exact: pa.Table, key: Key) -> pa.Table:
        """The sampled counts that reach k. `exact` has the whole count of each of its cells."""
        exact = exact.filter(pc.field("people") >= self.crowds.k)
        windows, cells, people = (column.to_numpy() for column in exact.columns)
        kept = np.zeros(len(exact), np.int64)
        for rows in np.split(np.arange(len(exact)), np.flatnonzero(np.diff(windows)) + 1):
            if len(rows):
                window = int(self.start_of(windows[rows[0]]))
                kept[rows] = self.crowds.apply(key, window, cells[rows].tolist(), people[rows])
        return pa.table([windows, cells, kept], COUNTS).filter(kept > 0)

    def pieces(self, released: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The released counts in order, cut so that each piece makes one batch of rows."""
        counts = summed(released)
        ends = np.cumsum(people := counts["people"].to_numpy())
        for start in range(0, int(people.sum()), OUTPUT_ROWS):
            stop = start + OUTPUT_ROWS
            part = slice(np.searchsorted(ends, start, "right"), np.searchsorted(ends, stop) + 1)
            sizes = ends[part].clip(max=stop) - (ends[part] - people[part]).clip(min=start)
            piece = counts.take(np.arange(part.start, part.start + len(sizes)))
            yield piece.set_column(2, "people", pa.array(sizes))

    def rows(self, piece: pa.Table) -> pa.RecordBatch:
        """A row for each person counted. Rows of one cell are identical, and so have no order."""
        windows, cells, people = (column.to_numpy() for column in piece.columns)
        columns = []
        for name, dimension in reversed(list(zip(self.roles.released, self.grid, strict=True))):
            cells, codes = np.divmod(cells, len(dimension))
            low, high = (labels.take(codes) for labels in dimension.labels(self.as_text))
            single = isinstance(dimension, Categories) and name in self.roles.carried
            columns += [(name, low)] if single else [(f"max{name}", high), (f"min{name}", low)]
        if self.method.window:
            for title, shift in (("windowEnd", 1), ("windowStart", 0)):
                at = pa.array(self.start_of(windows + shift), pa.timestamp("s"))
                if self.as_text:
                    columns.append((title, pc.strftime(at, "%Y-%m-%dT%H:%M:%SZ")))
                else:
                    columns.append((title, at.cast(pa.timestamp("us", "UTC"))))
        titles, arrays = zip(*reversed(columns), strict=True)
        batch = pa.record_batch(list(arrays), list(titles))
        return batch.take(np.repeat(np.arange(len(piece)), people))

    def empty(self) -> pa.RecordBatch:
        return self.rows(COUNTS.empty_table())


def _ledger(roles: Roles, method: Safe, crowds: Crowds, accountant: Accountant) -> Ledger:
    origin = roles.schema.origin
    windows = method.max_windows if method.window else 1
    epsilon, delta = (
        windows and windows * own + earlier
        for own, earlier in (
            (method.epsilon, origin.epsilon if origin else 0),
            (method.delta, origin.delta if origin else 0),
        )
    )
    statement = (
        f"{'A row' if roles.person_id is None else 'One row of each person'} is kept in secret "
        f"with probability {float(crowds.rate):g}, and is published only as a cell of the public "
        f"grid, if that cell keeps {crowds.k} or more."
    )
    public = [*roles.columns.assumed_public, "the schema's grid"]
    warnings = []
    if method.window:
        public.append("when each window closes, which must not depend on anyone's rows")
    if method.window and windows:
        statement += (
            f" Windows add up: someone in all {windows:,} has ε = {epsilon:g}, δ = {delta:g}."
        )
    elif method.window:
        statement += " Windows add up: someone in n of them has n times this ε and δ."
        warnings.append(
            "The total ε of someone who keeps appearing has no bound. Set one with --max-windows."
        )
    start = None
    if method.start is not None:
        start = datetime.datetime.fromtimestamp(method.start, datetime.UTC).isoformat()
    parameters = {
        "k": crowds.k,
        "big_beta": float(crowds.rate),
        "window_seconds": method.window,
        "start": start,
        "max_windows": windows and int(windows),
        "total_epsilon": epsilon and float(epsilon),
        "total_delta": delta and float(delta),
    }
    receipt = Receipt(
        stage=_STAGE,
        key_tag="",
        steps=(crowds.step,),
        warnings=tuple(warnings),
        assumed_public=tuple(public),
        inherited=origin,
        parameters=tuple(parameters.items()),
    )
    return replace(close_ledger(accountant.terms, [receipt]), statement=statement)
