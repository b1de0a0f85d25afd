"""The options of a database's synthesis, as one value that every layer carries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dpbeam.algorithms.config import from_arguments
from dpbeam.algorithms.limits import check_rows
from dpbeam.algorithms.table.fitting import MechanismSettings
from dpbeam.descriptors.relational.declarations import Relations, load_relations
from dpbeam.privacy.accountant import DEFAULT_DELTA, check_budget


@dataclass(frozen=True, kw_only=True)
class DatabaseConfig(MechanismSettings):
    """Each field is the argument of that name in `dpbeam.synthesize_tables`."""

    relations: Relations
    epsilon: float
    delta: float = DEFAULT_DELTA
    rows: int | None = None
    find_rules: bool = True
    force: bool = False
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_budget(self.epsilon, self.delta)
        check_rows(self.rows)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "DatabaseConfig":
        relations = load_relations(arguments["relations"])
        relations = relations.overridden(arguments["unit"], arguments["public_tables"])
        return from_arguments(cls, {**arguments, "relations": relations})
