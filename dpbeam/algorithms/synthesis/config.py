"""The options of a synthesis, as one value that every layer carries."""

from dataclasses import dataclass, field

from dpbeam.algorithms.formulas import FormulasLike
from dpbeam.algorithms.limits import check_rows
from dpbeam.algorithms.table.fitting import MechanismSettings
from dpbeam.descriptors.schema import Schema
from dpbeam.privacy.accountant import DEFAULT_DELTA, check_budget


@dataclass(frozen=True, kw_only=True)
class SynthesisConfig(MechanismSettings):
    """Each field is the argument of that name in `dpbeam.synthesize`."""

    epsilon: float
    delta: float = DEFAULT_DELTA
    schema: Schema = field(default_factory=Schema)
    columns: list[str] | None = None
    exclude: list[str] | None = None
    rows: int | None = None
    person_id: str | None = None
    max_rows_per_person: int | None = None
    order_by: str | None = None
    weight: str | None = None
    max_weight: float | None = None
    formula: FormulasLike = None
    find_rules: bool = True
    force: bool = False
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_budget(self.epsilon, self.delta)
        check_rows(self.rows)
