"""What became of a stream's rows in classic mode."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass


@dataclass(frozen=True, kw_only=True)
class Measures:
    """What became of the rows. These figures are exact, so they are for the steward alone.

    Each row that came is published, sampled out, suppressed, malformed or still waiting.
    """

    rows: int = 0
    published: int = 0
    sampled_out: int = 0
    suppressed: int = 0
    outside_group: int = 0
    """Of those suppressed: rows of a live stream that lay outside their person's group."""
    malformed: int = 0
    """Records that could not be parsed, and rows without a person's id."""
    waiting: int = 0
    unreadable_cells: int = 0
    """Of quasi-identifiers: text that is not a number or date, and was taken for a blank."""
    groups: int = 0
    information_loss: float = 0.0
    """The mean of (max - min)/range, over published rows and quasi-identifiers."""
    mean_delay: float = 0.0
    """How many later rows entered the clusters before a row was published."""
    max_delay: int = 0

    @property
    def share_suppressed(self) -> float:
        return self.suppressed / max(self.rows, 1)

    @classmethod
    def total(cls, parts: Iterable["Measures"]) -> "Measures":
        each = [asdict(part) for part in parts]
        fields = {name: sum(part[name] for part in each) for name in asdict(cls())}
        for mean in ("information_loss", "mean_delay"):
            weighted = sum(part[mean] * part["published"] for part in each)
            fields[mean] = weighted / max(fields["published"], 1)
        return cls(**fields | {"max_delay": max((part["max_delay"] for part in each), default=0)})
