"""The public record of a release: what was promised, and every step that paid for it."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, NotRequired

import pydantic
from typing_extensions import TypedDict

from dpbeam.descriptors.documents import read_document
from dpbeam.descriptors.schema import Origin
from dpbeam.descriptors.stored_formats import from_fields, to_fields, write_document
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import ONE_ROW, Terms
from dpbeam.privacy.conversion import epsilon_of

_FORMAT, _VERSION = "dpbeam.ledger", 1
AS_PUBLIC = ", which was given as public data"
"""Ends the entry of `assumed_public` that names such an input."""
SEEDED = (
    "A seed was used: the guarantee is void for anyone who can guess the seed. Do not publish it."
)


class Retention(TypedDict):
    """What became of a column. Shares are of its cells, and noisy."""

    verdict: str
    share: float
    lost: float
    error: float
    """The standard deviation of `lost`."""


class RuleFacts(TypedDict):
    """One rule of a release. Shares are of the rows."""

    rule: str
    """As a schema would have it."""
    found: bool
    """False if it was declared."""
    exceptions: float
    """The share of the output that is left to break it."""
    breaking: float | None
    """The noisy share of the input that does. None if that was not counted."""
    error: float | None
    """The standard deviation of `breaking`."""
    table: NotRequired[str]
    """In a database, whose rule it is."""
    public: NotRequired[bool]
    """True if it was found in public data."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """One use of a mechanism. It is `rho`-zCDP or `epsilon`-DP, but for a chance of `delta`."""

    stage: str
    name: str
    mechanism: str
    sensitivity: int | float
    scale: float
    rho: float = 0.0
    epsilon: float = 0.0
    delta: float = 0.0
    threshold: int | None = None


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """What one stage spent, and what it has to tell. `key_tag` is never published."""

    stage: str
    key_tag: str
    steps: tuple[Step, ...] = ()
    warnings: tuple[str, ...] = ()
    assumed_public: tuple[str, ...] = ()
    inherited: Origin | None = None
    parameters: tuple[tuple[str, float | str | None], ...] = ()
    columns: tuple[tuple[str, Retention], ...] = ()
    rules: tuple[RuleFacts, ...] = ()
    across_rows: tuple[str, ...] = ()
    copied: tuple[str, ...] = ()


def check_one_key(tags: Iterable[str]) -> None:
    if len(set(tags)) > 1:
        raise UserError(
            "The runner recomputed part of this job under a second key, so nothing was released. "
            "Run it again."
        )


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """The guarantee of a release.

    `epsilon` and `delta` are the budget, not the sum of the steps. Steps are chosen adaptively,
    and what is proved of adaptive steps is that they stay within a budget fixed beforehand. If
    a schema or descriptor was learnt in another run, they include its cost, `inherited`. They
    are None where the guarantee is `k_anonymity` or `none`.
    """

    guarantee: str = "differential_privacy"
    epsilon: float | None
    delta: float | None
    unit: str = ONE_ROW
    statement: str = ""
    """What the guarantee means and leaves out, where the other fields do not tell it all."""
    parameters: dict[str, int | float | bool | str | None] = field(default_factory=dict)
    """Settings that the guarantee rests on, such as k or the cap on rows a person."""
    rho: float = 0.0
    pure_epsilon: float = 0.0
    threshold_delta: float = 0.0
    inherited: Origin | None = None
    seeded: bool
    assumed_public: tuple[str, ...]
    warnings: tuple[str, ...]
    columns: dict[str, Retention] = field(default_factory=dict, repr=False)
    rules: tuple[RuleFacts, ...] = field(default=(), repr=False)
    across_rows: tuple[str, ...] = field(default=(), repr=False)
    """What was found to hold along each person's history, and is kept."""
    copied: tuple[str, ...] = field(default=(), repr=False)
    """The marginals that came from public data, and were not measured."""
    steps: tuple[Step, ...] = field(repr=False)
    job: str | None = field(default=None, repr=False, compare=False)
    """A digest of the options of a job that may be retried."""
    key_tag: Annotated[str, pydantic.Field(exclude=True)] = field(
        default="", repr=False, compare=False
    )

    @property
    def _public_data(self) -> list[str]:
        own = (fact for fact in self.assumed_public if fact.endswith(AS_PUBLIC))
        return [fact.removesuffix(AS_PUBLIC) for fact in own]

    def shares(self) -> dict[str, float]:
        """The part of this run's budget that each stage spent."""
        own = (self.epsilon or 0) - (self.inherited.epsilon if self.inherited else 0)
        shares: dict[str, float] = {}
        for step in self.steps if own > 0 else ():
            concentrated = step.rho and step.rho / self.rho * (own - self.pure_epsilon)
            shares[step.stage] = shares.get(step.stage, 0) + (concentrated + step.epsilon) / own
        return shares

    def to_json(self) -> str:
        return write_document(_FORMAT, _VERSION, to_fields(self), indent=2, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> "Ledger":
        with read_document(text, _FORMAT, _VERSION) as fields:
            return from_fields(cls, fields)


def close_ledger(terms: Terms, receipts: Iterable[Receipt]) -> Ledger:
    """Add up the receipts, and refuse a release that they do not cover."""
    ordered = list(receipts)
    check_one_key(receipt.key_tag for receipt in ordered)
    steps = tuple(step for receipt in ordered for step in receipt.steps)
    if len({(step.stage, step.name) for step in steps}) < len(steps):
        raise RuntimeError("A step is in the ledger twice, so its noise was used twice.")
    rho = math.fsum(step.rho for step in steps)
    if (
        rho > terms.rho
        or math.fsum(step.delta for step in steps) > terms.threshold_delta
        or math.fsum(step.epsilon for step in steps) > terms.pure_epsilon
        or (
            rho
            and epsilon_of(rho, terms.delta - terms.threshold_delta)
            > terms.epsilon - terms.pure_epsilon
        )
    ):
        raise RuntimeError("The steps cost more than the budget, so nothing was released.")
    for receipt in ordered:
        terms.check_inherited(receipt.inherited)
    origin = Origin.total(receipt.inherited for receipt in ordered)
    if origin:
        terms = replace(
            terms,
            epsilon=terms.epsilon + origin.epsilon,
            delta=terms.delta + origin.delta,
            seeded=terms.seeded or origin.seeded,
        )
    warnings = [SEEDED] * terms.seeded + [text for r in ordered for text in r.warnings]
    public = ["the settings"] + [text for r in ordered for text in r.assumed_public]
    if origin and origin.public:
        public.append(f"the table {origin.public!r}, from which the schema was read")
        warnings.append(
            f"The schema was read without noise from {origin.public!r}. "
            "The guarantee holds only if "
            "that table is already public."
        )
    return Ledger(
        **{name: value for name, value in asdict(terms).items() if name != "person_id"},
        inherited=origin,
        columns=dict(pair for receipt in ordered for pair in receipt.columns),
        rules=tuple(rule for receipt in ordered for rule in receipt.rules),
        across_rows=tuple(fact for receipt in ordered for fact in receipt.across_rows),
        copied=tuple(title for receipt in ordered for title in receipt.copied),
        parameters=dict(pair for receipt in ordered for pair in receipt.parameters),
        steps=steps,
        warnings=tuple(dict.fromkeys(warnings)),
        assumed_public=tuple(dict.fromkeys(public)),
        key_tag=ordered[0].key_tag if ordered else "",
    )
