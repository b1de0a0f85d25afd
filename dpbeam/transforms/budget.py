"""The key of a run, and the ledger that its receipts add up to."""

import weakref
from collections.abc import Iterator, Sequence

import apache_beam as beam

from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Accountant, Terms
from dpbeam.privacy.ledger import Ledger, Receipt, close_ledger
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.wiring import Composite, apply

_SERVING: "weakref.WeakSet[Accountant]" = weakref.WeakSet()


def _draw(_: bytes, seed: int | None) -> Iterator[Key]:
    yield Key.draw(seed)


def draw_key(pipeline: beam.Pipeline, seed: int | None) -> beam.PCollection:
    """A worker draws it, and a shuffle fixes it against retries."""
    start = pipeline | "StartKey" >> beam.Impulse()
    return start | "DrawKey" >> apply(_draw, seed) | "FixKey" >> beam.Reshuffle()


def _keys(pipeline: beam.Pipeline) -> dict[Accountant, beam.PCollection]:
    return vars(pipeline).setdefault("dpbeam_keys", {})


def terms_of(pipeline: beam.Pipeline) -> list[Terms]:
    """Of each accountant that spends in a pipeline."""
    return [accountant.terms for accountant in _keys(pipeline)]


def key_of(pipeline: beam.Pipeline, accountant: Accountant) -> beam.PCollection:
    """The accountant's one key."""
    keys = _keys(pipeline)
    if accountant not in keys:
        if accountant in _SERVING:
            raise UserError(
                "This accountant already serves another pipeline. Make one for each release."
            )
        _SERVING.add(accountant)
        keys[accountant] = draw_key(pipeline, accountant.seed)
    return keys[accountant]


def _close(
    key: Key, terms: Terms, stages: frozenset[str], *given: Sequence[Receipt]
) -> Iterator[Ledger]:
    receipts = [receipt for own in given for receipt in own]
    if missing := stages - {receipt.stage for receipt in receipts}:
        raise UserError(
            f"The ledger lacks the receipt of {min(missing)!r}. "
            "Pass every stage's receipt to BuildLedger."
        )
    yield close_ledger(terms, [*receipts, Receipt(stage="", key_tag=key.tag)])


class BuildLedger(Composite):
    """A list of every stage's `receipt` in; one Ledger out, or a failure if they do not add up."""

    def __init__(self, accountant: Accountant) -> None:
        super().__init__()
        self._accountant = accountant

    def _extract_input_pvalues(self, receipts: Sequence[beam.PCollection]) -> tuple[tuple, tuple]:
        # As in Flatten. Beam would take a list for elements to make a PCollection of.
        return tuple(receipts), tuple(receipts)

    def expand(self, receipts: Sequence[beam.PCollection]) -> beam.PCollection:
        accountant = self._accountant
        key, stages = key_of(receipts[0].pipeline, accountant), accountant.close()
        sides = map(beam.pvalue.AsSingleton, receipts)
        return key | "Close" >> apply(_close, accountant.terms, stages, *sides)
