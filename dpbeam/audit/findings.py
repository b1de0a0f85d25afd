"""What an audit has to tell."""

import enum
from typing import NamedTuple


class Fault(enum.Enum):
    CALLS = "different calls"
    SENSITIVITY = "sensitivity exceeded"
    OUTPUT = "different output"
    LEDGER = "ledger does not match"
    NOISE = "wrong noise"
    STREAMS = "randomness reused"
    UNKNOWN = "unknown mechanism"
    ACCOUNTING = "cost understated"
    BOUND = "bound above the claim"
    ANONYMITY = "group too small"
    CRASH = "crash"
    UNPROTECTED = "no guarantee"
    BLIND = "audit is blind"


class Finding(NamedTuple):
    fault: Fault
    text: str

    def __str__(self) -> str:
        return f"{self.fault.value}: {self.text}"


class Result(NamedTuple):
    """One check: what was done, and what is wrong."""

    title: str
    summary: str
    findings: tuple[Finding, ...] = ()
