"""CASTLEGUARD on Arrow batches: sample, add noise, cluster, and write the groups as rows.

How a stream is cut into batches changes nothing that comes out.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.anonymizing import checkpoint
from dpbeam.algorithms.anonymizing.boxes import BLANK
from dpbeam.algorithms.anonymizing.castle import Castle, Release
from dpbeam.algorithms.anonymizing.classic_noise import TAPE, Noise, Tape
from dpbeam.algorithms.anonymizing.classic_plan import ClassicPlan
from dpbeam.algorithms.anonymizing.diversity import sensitive_values
from dpbeam.algorithms.anonymizing.measures import Measures
from dpbeam.descriptors.axes import Quantity, Words, texts_of
from dpbeam.descriptors.documents import read_document
from dpbeam.descriptors.hierarchy import Sets
from dpbeam.descriptors.stored_formats import from_fields, to_fields
from dpbeam.errors import UserError
from dpbeam.privacy.crowds import rate_of, toss
from dpbeam.privacy.randomness import Key

_STEP_ROWS = 8_192


def _by_row(columns: list[list[Any]], rows: int) -> Iterable[tuple[Any, ...]]:
    return zip(*columns, strict=True) if columns else [()] * rows


class ClassicStream:
    """One shard's anonymiser. It holds at most `max_delay` rows or, of a stored table, people.

    On a live stream, it also remembers the group of each person that it has published.
    `watch` is called with each step's releases.
    """

    def __init__(
        self,
        plan: ClassicPlan,
        key: Key,
        shard: int = 0,
        watch: Callable[[list[Release]], None] | None = None,
    ) -> None:
        self.plan, self._key, self._shard, self._watch = plan, key, shard, watch
        self.castle: Castle | None = None
        self._cursor = checkpoint.Cursor()
        self._uniform: list[float] = []
        self._held = pa.RecordBatch.from_pylist([], plan.input_schema)
        self._carried = self._held.select(plan.roles.carried)
        self._carried_rows = np.zeros(0, np.int64)
        rate = rate_of(plan.method.big_beta)
        self._coins = Tape(lambda n: toss(key, TAPE, rate, "castle", "sampling", shard, n))

    def _below(self, bound: int) -> int:
        block, place = divmod(self._cursor.choices, TAPE)
        if not (place and self._uniform):
            rng = self._key.generator("castle", self._shard, block)
            self._uniform = rng.random(TAPE).tolist()
        self._cursor.choices += 1
        return int(self._uniform[place] * bound)

    def _start(self, first: pa.RecordBatch) -> Castle:
        """Nothing can leave before `max_delay` rows have come, so those set types and ranges."""
        if not self.plan.axes:
            self.plan = self.plan.settled([first])
        axes, method = self.plan.axes, self.plan.method
        self._quantities = [axis for axis in axes if isinstance(axis, Quantity)]
        self._words = [axis for axis in axes if isinstance(axis, Words)]
        self._noise = Noise(self._quantities, method, self._key, self._shard)
        self._spans, self._other_loss = np.zeros(len(self._quantities)), 0.0
        if len(first):
            self._noise.observe(self._numbers(first))
        self.castle = Castle(
            k=method.k,
            delta=method.max_delay,
            beta=method.beta,
            mu=method.mu,
            diversity=method.l,
            domains=[axis.hierarchy or Sets(axis.values or ()) for axis in self._words],
            below=self._below,
            one_group=self.plan.one_group,
            sorted_people=self.plan.stored,
        )
        return self.castle

    def _numbers(self, batch: pa.RecordBatch) -> np.ndarray:
        columns = [axis.read(batch[axis.name]) for axis in self._quantities]
        return np.array(columns, float).reshape(-1, len(batch)).T

    def _sensitive(self, batch: pa.RecordBatch) -> list[str | None]:
        roles = self.plan.roles
        if self.plan.method.l == 1:
            return [None] * len(batch)
        cells = batch[roles.sensitive]
        if self.plan.original:
            return texts_of(cells, roles.schema.spec(roles.sensitive).missing).to_pylist()
        return sensitive_values(roles, cells)

    def _insert(self, castle: Castle, batch: pa.RecordBatch, people: pa.Array | None) -> None:
        roles, method = self.plan.roles, self.plan.method
        values = exact = self._numbers(batch)
        for axis, blank in zip(self._quantities, np.isnan(values).T, strict=True):
            if blank.any():
                texts = texts_of(batch[axis.name].filter(blank), axis.missing, markers=True)
                self._cursor.counts.unreadable_cells += len(texts) - texts.null_count
        lows, spans, decimals = self._noise.observe(values)
        if method.noise and self._quantities:
            values = self._noise.added_to(self._cursor.entered, values, lows, spans, decimals)
        scales = 1 / np.where(spans > 1e-100, spans, 1)
        rows = len(batch)
        entering = range(self._cursor.entered, self._cursor.entered + rows)
        words = [axis.read(batch[axis.name]).fill_null("").to_pylist() for axis in self._words]
        arguments = (
            entering if people is None else people.to_pylist(),
            self._sensitive(batch),
            _by_row(np.where(np.isnan(values), BLANK, values).T.tolist(), rows),
            _by_row(words, rows),
            _by_row(np.where(np.isnan(exact), BLANK, exact).T.tolist(), rows),
            entering,
            _by_row(scales.T.tolist(), rows),
        )
        self._carried = pa.concat_batches([self._carried, batch.select(roles.carried)])
        self._carried_rows = np.append(self._carried_rows, entering)
        self._cursor.entered += rows
        for row in zip(*arguments, strict=True):
            castle.insert(*row)

    def _admitted(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.Array | None]:
        """The batch and its people, less the rows without a person and those sampled out."""
        counts, method = self._cursor.counts, self.plan.method
        tossed = counts.rows - counts.malformed
        counts.rows += len(batch)
        people = self.plan.roles.people(batch)
        if people is not None and people.null_count:
            counts.malformed += people.null_count
            batch, people = batch.filter(people.is_valid()), people.drop_null()
        if method.noise and method.big_beta < 1:
            kept = self._coins.read(tossed, len(batch))
            counts.sampled_out += int((~kept).sum())
            batch, people = batch.filter(kept), None if people is None else people.filter(kept)
        return batch, people

    @property
    def _position(self) -> int:
        return self.castle.count if self.castle else len(self._held)

    def add(
        self, batch: pa.RecordBatch | None, now: float | None = None, malformed: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """The rows that these make due, in batches that are never empty. Iterate to the end.

        `now` is when they came, for `expire`. `malformed` records came too, and are only counted.
        """
        self.skip(malformed)
        if batch is None:
            return
        batch, delay = self.plan.conformed(batch), self.plan.method.max_delay
        for start in range(0, len(batch), _STEP_ROWS):
            rows, people = self._admitted(batch.slice(start, _STEP_ROWS))
            if self.castle is None:
                self._held = pa.concat_batches([self._held, rows])
                if len(self._held) > delay:
                    self.started()
            elif len(rows):
                self._insert(self.castle, rows, people)
            yield from self._output()
        arrivals = self._cursor.arrivals
        if now is not None and (not arrivals or arrivals[-1][1] < self._position):
            arrivals.append((now, self._position))
            self.waiting_since()

    @property
    def room(self) -> int:
        """How many more rows can come before any is due."""
        oldest = self.castle.oldest() if self.castle else 0
        return self.plan.method.max_delay - (0 if oldest is None else self._position - oldest)

    def skip(self, records: int) -> None:
        """Count records that could not be parsed."""
        self._cursor.counts.rows += records
        self._cursor.counts.malformed += records

    def started(self) -> Castle:
        """The clusters. If there are none yet, the rows that are held start them."""
        if self.castle:
            return self.castle
        held, self._held = self._held, pa.RecordBatch.from_pylist([], self._held.schema)
        castle = self._start(held.slice(0, self.plan.method.max_delay))
        if len(held):
            self._insert(castle, held, self.plan.roles.people(held))
        return castle

    def waiting_since(self) -> float | None:
        """When the oldest row that still waits came."""
        oldest, arrivals = self.castle.oldest() if self.castle else 0, self._cursor.arrivals
        arrivals[:] = [(at, end) for at, end in arrivals if oldest is not None and end > oldest]
        return arrivals[0][0] if arrivals else None

    def expire(self, came_by: float) -> Iterator[pa.RecordBatch]:
        """Settle the rows that came by then, as the stream has gone quiet."""
        if due := [position for at, position in self._cursor.arrivals if at <= came_by]:
            self.started().drain(max(due))
            yield from self._output()

    def cycle(self) -> Iterator[pa.RecordBatch]:
        """Settle the oldest row now."""
        if self._position:
            castle = self.started()
            castle.drain((castle.oldest() or 0) + 1, quiet=False)
            yield from self._output()

    def flush(self) -> Iterator[pa.RecordBatch]:
        """Settle every row. More may follow."""
        if self._position:
            castle = self.started()
            castle.drain(castle.count)
            yield from self._output()

    def _output(self) -> Iterator[pa.RecordBatch]:
        castle = self.castle
        if castle is None:
            return
        released, castle.released = castle.released, []
        carried, rows = self._carried, self._carried_rows
        waits = np.isin(rows, [point.row for point in castle.held()])
        self._carried, self._carried_rows = carried.filter(waits), rows[waits]
        if not released:
            return
        if self._watch:
            self._watch(released)
        sizes = np.array([len(release.points) for release in released])
        positions = np.array([p.position for release in released for p in release.points])
        delays = np.repeat([release.now for release in released], sizes) - positions
        counts = self._cursor.counts
        counts.published += len(positions)
        counts.groups += int((sizes >= self.plan.method.k).sum())
        counts.delays += int(delays.sum())
        counts.max_delay = max(counts.max_delay, int(delays.max()))
        columns = dict(self._generalised(castle, released, sizes))
        group_of = pa.array(np.repeat(np.arange(len(released)), sizes))
        cells = [
            c.take(group_of) for name in self.plan.roles.quasi_identifiers for c in columns[name]
        ]
        leaving = [point.row for release in released for point in release.points]
        cells += self.plan.carried_cells(carried.take(np.searchsorted(rows, leaving)))
        yield pa.record_batch(cells, self.plan.titles)

    def _generalised(
        self, castle: Castle, released: list[Release], sizes: np.ndarray
    ) -> Iterator[tuple[str, list[pa.Array]]]:
        """Each quasi-identifier's min, spc and max, for each release. Adds up their loss."""
        groups = [release.group for release in released]
        numbers = np.array([(g.box.low, g.numbers, g.box.high) for g in groups])
        for place, axis in enumerate(self._quantities):
            values = numbers[:, :, place].T.copy()
            blank = values[2] == BLANK
            self._spans[place] += sizes[~blank] @ (values[2] - values[0])[~blank]
            self._other_loss += float(sizes[blank & (values[0] != BLANK)].sum())
            values[:, blank] = np.nan
            cells = axis.write(values.ravel(), self.plan.as_text)
            yield axis.name, [cells.slice(n * len(groups), len(groups)) for n in range(3)]
        self._other_loss += float(sizes @ [release.word_loss for release in released])
        for place, (words, domain) in enumerate(zip(self._words, castle.domains, strict=True)):
            kinds = [group.box.kinds[place] for group in groups]
            labels = pa.array([domain.label(kind) or None for kind in kinds], pa.string())
            samples = pa.array([group.words[place] or None for group in groups], pa.string())
            # A member's own value would undo what the ancestor hides.
            hidden = words.hierarchy and not self.plan.original
            yield words.name, [labels, labels if hidden else samples, labels]

    @property
    def measures(self) -> Measures:
        counts, castle, loss = dict(vars(self._cursor.counts)), self.castle, 0.0
        published = max(self._cursor.counts.published, 1)
        if castle:
            spans = np.nan_to_num(self._noise.high - self._noise.low)
            shares = np.minimum(self._spans / np.where(spans > 0, spans, 1), published)
            loss = float(shares.sum() + self._other_loss) / published / len(self.plan.axes)
        return Measures(
            mean_delay=counts.pop("delays") / published,
            suppressed=castle.suppressed if castle else 0,
            outside_group=castle.outside_group if castle else 0,
            waiting=len(castle.held()) if castle else len(self._held),
            information_loss=loss,
            **counts,
        )

    @property
    def people_published(self) -> int:
        """How many people's groups it remembers."""
        return len(self.castle.assignments) if self.castle else 0

    def assignments_json(self, after: int) -> str:
        """The groups of the people who were published after the first so many."""
        return json.dumps(self.castle.assignments_after(after) if self.castle else [])

    def to_json(self) -> str:
        """The state, for a checkpoint. It holds raw rows, but not the key.

        So that it stays small, the caller keeps each `assignments_json` apart, for `from_json`.
        """
        fields = to_fields(self._cursor) | {
            "format": checkpoint.FORMAT,
            "version": checkpoint.VERSION,
            "settings": self.plan.fingerprint,
            "held": checkpoint.packed(self._held),
            "carried": checkpoint.packed(self._carried),
            "carried_rows": self._carried_rows.tolist(),
            "castle": self.castle and self.castle.to_dict(),
            "people_published": self.people_published,
            "homes": [],
        }
        if self.castle:
            arrays = (self._noise.low, self._noise.high, self._noise.decimals, self._spans)
            fields |= {"axes": [array.tolist() for array in arrays], "loss": self._other_loss}
        return json.dumps(fields)  # the range of a column that has only been blank is NaN

    @classmethod
    def from_json(
        cls, text: str, plan: ClassicPlan, key: Key, shard: int = 0, assignments: Iterable[str] = ()
    ) -> "ClassicStream":
        stream = cls(plan, key, shard)
        with read_document(text, checkpoint.FORMAT, checkpoint.VERSION) as fields:
            if fields["settings"] != plan.fingerprint:
                raise UserError(
                    "This checkpoint was made with other settings or columns. Restore those, or "
                    "start the job afresh."
                )
            stream._carried = checkpoint.unpacked(fields["carried"], stream._carried.schema)
            if "entered" not in fields:
                checkpoint.upgrade(fields, stream._sensitive(stream._carried), plan.one_group)
            if fields["castle"]:
                apart = (one for part in assignments for one in json.loads(part))
                stream._start(stream._held).restore(fields["castle"], [*fields["homes"], *apart])
                noise, arrays = stream._noise, map(np.array, fields["axes"])
                noise.low, noise.high, noise.decimals, stream._spans = arrays
                stream._other_loss = fields["loss"]
            cursor = {name: fields[name] for name in vars(stream._cursor)}  # none may be absent
            stream._cursor = from_fields(checkpoint.Cursor, cursor)
            stream._held = checkpoint.unpacked(fields["held"], stream._held.schema)
            stream._carried_rows = np.array(fields["carried_rows"], np.int64)
            if stream.people_published != fields["people_published"]:
                raise ValueError("it lacks the groups of some people")
        return stream
