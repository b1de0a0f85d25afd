"""Puts each mechanism of `dpbeam.privacy` on a tape, whoever calls it and from whichever thread.

All noise comes from the key. So a mechanism that is not listed here shows itself by using the key.
"""

import contextlib
import hashlib
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms import stage
from dpbeam.audit import probes
from dpbeam.audit.findings import Fault, Finding
from dpbeam.audit.patching import wrapping
from dpbeam.audit.tape import Cells, Limits, Tape, id_of, title_of
from dpbeam.privacy import sparse_counts
from dpbeam.privacy.bounding import BoundedTable
from dpbeam.privacy.crowds import Crowds
from dpbeam.privacy.curator import Curator, Noisy
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.hashing import hash_texts, scramble
from dpbeam.privacy.ledger import Step
from dpbeam.privacy.public import PUBLIC_SECRET
from dpbeam.privacy.randomizers import Channel, Response, RowStreams
from dpbeam.privacy.randomness import Key, Lanes
from dpbeam.privacy.sparse_counts import NoisyCells
from dpbeam.privacy.statistics.sparse_marginals import Axes, ExactCells, Sparse
from dpbeam.privacy.thresholding import Threshold

_HARMLESS_USES = ("tag", "post-processing")
_CANDIDATES_ASKED = 16
_SELECTIONS_PROBED = 2
_IN_JOB, _IN_MECHANISM, _IN_PROBE = range(3)

Original = Callable[..., Any]


class _Where(threading.local):
    now = _IN_JOB
    derived = False


def _fresh(curator: Curator) -> Curator:
    return Curator(curator.grant, curator.key)


def _counter(exact: ExactCells) -> Counter:
    return Counter(dict(zip(exact._cells.tolist(), exact._counts.tolist(), strict=True)))


def _over(floor: int, cells: list, counts: np.ndarray) -> dict:
    """Under a floor nothing is drawn, and a caller may leave the cell out.

    δ pays for reaching it.
    """
    return dict(zip(cells, (counts - floor + 1).clip(0).tolist(), strict=True))


class _Hooks:
    def __init__(self, tape: Tape, probing: bool) -> None:
        self._tape, self._probing, self._where = tape, probing, _Where()
        self._probed: dict[Hashable, object] = {}
        self._selections = 0
        self._laws: set[str] = set()

    def _at(self, where: int, function: Original, *arguments: Any, **options: Any) -> Any:
        earlier, self._where.now = self._where.now, max(where, self._where.now)
        try:
            return function(*arguments, **options)
        finally:
            self._where.now = earlier

    def _run(self, original: Original, *arguments: Any, **options: Any) -> Any:
        return self._at(_IN_MECHANISM, original, *arguments, **options)

    def _probe(self, title: str, once: Hashable, probe: Original, *arguments: Any) -> None:
        if self._probing and once not in self._probed:
            self._probed[once] = arguments  # held, so that no other object gets the same id
            if wrong := self._at(_IN_PROBE, probe, *arguments):
                self._tape.findings.append(Finding(Fault.NOISE, f"{title}: {wrong}"))

    def _probe_step(self, step: Step, probe: Original, *arguments: Any) -> None:
        self._probe(title_of(id_of(step)), (id_of(step), probe), probe, *arguments, step)

    def _step(self, curator: Curator, name: str) -> Step:
        if (curator.grant.name, name) not in self._tape.charged:
            raise RuntimeError(f"Noise was drawn for {name!r}, and nothing was charged.")
        return self._tape.charged[curator.grant.name, name]

    def charge(self, original: Original, curator: Curator, step: Step) -> None:
        original(curator, step)
        self._tape.charged[id_of(step)] = step

    def dense(
        self, original: Original, curator: Curator, name: str, exact: Any, *more: Any, **named: Any
    ) -> Noisy:
        def again(longer: np.ndarray) -> Noisy:
            return original(_fresh(curator), name, Exact(longer, exact.sensitivity), *more, **named)

        answer = self._run(original, curator, name, exact, *more, **named)
        step = self._step(curator, name)
        deep = step.mechanism not in self._laws
        self._probe_step(step, probes.dense, again, exact._values, answer, deep)
        self._laws.add(step.mechanism)
        return self._tape.exchange(step, None, exact._values, answer, exact.shape)

    def select(
        self, original: Original, curator: Curator, name: str, exact: Any, *more: Any, **named: Any
    ) -> int:
        def again(attempt: int, scores: np.ndarray) -> int:
            options = {key: value for key, value in named.items() if key != "allowed"}
            sealed = Exact(scores, exact.sensitivity)
            return original(_fresh(curator), f"{name} {attempt}", sealed, *more, **options)

        answer = self._run(original, curator, name, exact, *more, **named)
        step = self._step(curator, name)
        self._selections += 1
        if self._selections <= _SELECTIONS_PROBED:
            self._probe_step(step, probes.selection, again)
        asked = np.linspace(0, len(exact) - 1, _CANDIDATES_ASKED).astype(int).tolist()
        allowed = tuple(map(named["allowed"], asked)) if "allowed" in named else ()
        return self._tape.exchange(step, None, exact._values, answer, (len(exact), allowed))

    def domain(
        self, original: Original, curator: Curator, name: str, exact: Any, *more: Any, **named: Any
    ) -> NoisyCells:
        def again(sparse: Sparse, size: int, listed: np.ndarray) -> NoisyCells:
            cells = ExactCells(Axes({"probe": size}), sparse, exact.mass)
            return original(_fresh(curator), name, cells, *more, listed=listed)

        answer = self._run(original, curator, name, exact, *more, **named)
        step = self._step(curator, name)
        self._probe_step(step, probes.domain, again)
        public = exact.axes.size, hashlib.sha256(named["listed"].tobytes()).digest()
        return self._tape.exchange(step, "domain", _counter(exact), answer, public)

    def occupied(
        self, original: Original, curator: Curator, name: str, exact: Any, *more: Any, **named: Any
    ) -> NoisyCells:
        def again(sparse: Sparse) -> NoisyCells:
            cells = ExactCells(exact.axes, sparse, exact.mass)
            return original(_fresh(curator), name, cells, *more, **named)

        answer = self._run(original, curator, name, exact, *more, **named)
        step = self._step(curator, name)
        self._probe_step(step, probes.occupied, again)
        return self._tape.exchange(step, None, _counter(exact), answer, ())

    def new_threshold(self, original: Original, own: Threshold, *more: Any, **named: Any) -> None:
        original(own, *more, **named)
        given = inspect.signature(original).bind(own, *more, **named)
        given.apply_defaults()
        limits = {name: given.arguments[name] for name in ("groups", "weight", "values")}
        self._tape.limits[id_of(own.step)] = Limits(**limits, floor=own.floor)

    def threshold(
        self, original: Original, own: Threshold, key: Key, group: str, values: Any, counts: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        def again(texts: pa.Array, exact: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return original(own, key, group, texts, exact)

        kept, noisy = self._run(again, values, counts)
        self._probe_step(own.step, probes.threshold, again)
        texts = values.to_pylist()
        released = {texts[place]: n for place, n in zip(kept, noisy.tolist(), strict=True)}
        exact = _over(own.floor, texts, counts)
        released = self._tape.exchange_some(own.step, (group, "values"), exact, released)
        kept = np.flatnonzero([text in released for text in texts])
        return kept, np.array([released[texts[place]] for place in kept], np.int64)

    def listed(
        self, original: Original, own: Threshold, key: Key, group: str, exact: np.ndarray
    ) -> np.ndarray:
        def again(other: str) -> np.ndarray:
            return original(own, key, other, np.zeros_like(exact))

        answer = self._run(original, own, key, group, exact)
        self._probe_step(own.step, probes.listed, again, len(exact))
        return self._tape.exchange(own.step, (group, "listed"), exact, answer, own.listed)

    def crowds(
        self, original: Original, own: Crowds, key: Key, window: int, cells: Any, exact: Any
    ) -> np.ndarray:
        def again(people: np.ndarray) -> np.ndarray:
            return original(own, key, window, range(len(people)), people)

        kept = self._run(original, own, key, window, cells, exact)
        self._probe_step(own.step, probes.crowds, again)
        released = dict(zip(cells, kept.tolist(), strict=True))
        released = self._tape.exchange_some(own.step, window, _over(own.k, cells, exact), released)
        return np.array([released.get(cell, 0) for cell in cells], np.int64)

    def words(self, original: Original, streams: RowStreams, *purpose: str) -> np.ndarray:
        words = self._run(original, streams, *purpose)
        self._tape.words[id(words)] = (streams.part, purpose), streams.first, words
        return words

    def randomize(
        self, original: Original, own: Any, exact: np.ndarray, words: np.ndarray, variants: Any
    ) -> np.ndarray:
        answers = original(own, exact, words, variants)
        # With any other words it is post-processing, and a replay shows whatever leaks through.
        if id(words) not in self._tape.words:
            return answers
        stream, first, _ = self._tape.words[id(words)]
        self._probe(
            f"the randomiser of {stream[1][-1]!r}", id(own), probes.randomizer, original, own
        )
        variants = np.broadcast_to(variants, len(exact)).copy()
        cells = Cells(exact.astype(np.int64), variants, np.take(own.epsilons, variants), answers)
        return self._tape.exchange_rows(stream, first, cells)

    def count(self, original: Original, counter: stage.Counter, table: BoundedTable) -> None:
        """Noisy bins can hide a cell that was misread. So the cells themselves are noted."""
        for field in counter.fields:
            cells, counts = table.distinct(field).cells, table.distinct(field).counts
            hashes = scramble(hash_texts(cells.texts.fill_null("")))
            self._tape.note_cells(field.name, int((hashes * counts.astype(np.uint64)).sum()))
        original(counter, table)

    def new_key(self, original: Original, key: Key, secret: bytes) -> None:
        original(key, secret)
        if secret != PUBLIC_SECRET:
            self._tape.keys.add(secret)

    def derive(self, original: Original, key: Key, *label: str | int) -> bytes:
        if self._where.now == _IN_JOB and label[0] not in _HARMLESS_USES:
            text = f"the key gave noise for {label[1:3]} outside every mechanism that is known"
            self._tape.findings.append(Finding(Fault.UNKNOWN, text))
        is_public_work = key._secret == PUBLIC_SECRET and self._where.now == _IN_JOB
        if key._secret not in self._tape.keys and not is_public_work:
            self._tape.findings.append(
                Finding(Fault.STREAMS, "a key was used that was never drawn")
            )
        self._where.derived = True
        return original(key, *label)

    def generator(self, original: Original, key: Key, *label: str | int) -> np.random.Generator:
        self._where.derived = False
        generator = original(key, *label)
        if not self._where.derived:
            text = "the fast generator's seed is no one-way function of the key"
            self._tape.findings.append(Finding(Fault.STREAMS, text))
        return generator

    def new_lanes(self, original: Original, lanes: Lanes, secret: bytes, ids: np.ndarray) -> None:
        original(lanes, secret, ids)
        self._tape.lanes.setdefault(secret, []).append(ids)

    def unless_probing(self, hook: Original) -> Original:
        def wrapper(original: Original, *arguments: Any, **options: Any) -> Any:
            if self._where.now == _IN_PROBE:
                return original(*arguments, **options)
            return hook(original, *arguments, **options)

        return wrapper


@contextlib.contextmanager
def taping(tape: Tape, *, probing: bool) -> Iterator[None]:
    """With `probing`, each mechanism's noise is tested too."""
    hooks = _Hooks(tape, probing)
    seams: list[tuple[object, str, Original]] = [
        (stage.Counter, "count", hooks.count),
        (Curator, "charge", hooks.charge),
        (Curator, "gaussian", hooks.dense),
        (Curator, "laplace", hooks.dense),
        (Curator, "select", hooks.select),
        (sparse_counts, "noise_domain", hooks.domain),
        (sparse_counts, "noise_occupied", hooks.occupied),
        (Threshold, "__init__", hooks.new_threshold),
        (Threshold, "apply", hooks.threshold),
        (Threshold, "count_listed", hooks.listed),
        (Crowds, "apply", hooks.crowds),
        (RowStreams, "words", hooks.words),
        (Channel, "apply", hooks.randomize),
        (Response, "apply", hooks.randomize),
        (Key, "__init__", hooks.new_key),
        (Key, "_derive", hooks.derive),
        (Key, "generator", hooks.generator),
        (Lanes, "__init__", hooks.new_lanes),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, hook in seams:
            stack.enter_context(wrapping(owner, name, hooks.unless_probing(hook)))
        yield
