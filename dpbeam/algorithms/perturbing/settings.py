"""The settings of a perturbation."""

import numbers
from dataclasses import dataclass, field

from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError, check_choice
from dpbeam.privacy.accountant import DEFAULT_DELTA, check_budget

_CHOICES = {
    "noise_type": ("laplace", "gaussian", "piecewise"),
    "favor": ("unimportant", "important", "none"),
    "calibration": ("record", "source"),
}
_LEAST_SHARE = 0.01


@dataclass(frozen=True, kw_only=True)
class Perturbing:
    """See `dpbeam.perturb`."""

    epsilon: float = 1.0
    delta: float = DEFAULT_DELTA
    mi_weight: float = 0.8
    correlation_threshold: float = 0.7
    noise_type: str = "laplace"
    favor: str = "unimportant"
    calibration: str = "record"
    learning_share: float = 0.2

    def __post_init__(self) -> None:
        check_budget(
            self.epsilon, self.delta if self.delta or self.learning_share else DEFAULT_DELTA
        )
        for name in ("mi_weight", "correlation_threshold"):
            value = getattr(self, name)
            if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
                raise UserError(
                    f"{name} must be a number from 0 to 1, not {value!r}. "
                    f"The default is {getattr(Perturbing, name)}."
                )
        share = self.learning_share
        in_range = isinstance(share, numbers.Real) and _LEAST_SHARE <= share <= 1 - _LEAST_SHARE
        if not (in_range or share == 0):
            raise UserError(
                f"learning_share must be 0, or from {_LEAST_SHARE} to {1 - _LEAST_SHARE}, not "
                f"{share!r}. The default is {Perturbing.learning_share}."
            )
        for name, choices in _CHOICES.items():
            check_choice(name.replace("_", " "), getattr(self, name), choices)
        if (self.calibration, self.noise_type) == ("source", "piecewise"):
            raise UserError(
                "The original has no piecewise noise. Choose laplace or gaussian, or the record "
                "calibration."
            )


@dataclass(frozen=True, kw_only=True)
class PerturbationConfig(Perturbing):
    """Each field is the argument of that name in `dpbeam.perturb`."""

    label: str
    schema: Schema = field(default_factory=Schema)
    columns: list[str] | None = None
    exclude: list[str] | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.schema.warn_of_rules("perturb")
