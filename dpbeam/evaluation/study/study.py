"""What a study is asked to do."""

import hashlib
from dataclasses import dataclass, field, replace

from dpbeam.algorithms.mechanisms.state import mechanism_named
from dpbeam.algorithms.perturbing.settings import Perturbing
from dpbeam.errors import UserError

_LEAST_ROWS = 30
QUICK = {
    "n_trials": 2,
    "max_rows": 5_000,
    "max_train_rows": 400,
    "mechanism": "mst",
    "epsilons": (10.0,),
}


@dataclass(frozen=True, kw_only=True)
class Study:
    """The settings of `dpbeam study`."""

    noise: Perturbing = field(default_factory=Perturbing)
    n_trials: int = 20
    max_rows: int | None = None
    """A sample of the table. The methods see no more."""
    max_train_rows: int | None = None
    """Of each fold, once it is protected: the most that a tuned model is fitted or scored on."""
    epsilons: tuple[float, ...] = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
    mechanism: str = "aim"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.n_trials < 1:
            raise UserError(f"--n-trials must be 1 or more, not {self.n_trials}.")
        for name in ("max_rows", "max_train_rows"):
            if (rows := getattr(self, name)) is not None and rows < _LEAST_ROWS:
                raise UserError(
                    f"--{name.replace('_', '-')} must be {_LEAST_ROWS} or more, not {rows}."
                )
        if not 0 <= self.seed < 2**32:
            raise UserError(f"--seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        mechanism_named(self.mechanism)
        for epsilon in self.epsilons:
            replace(self.noise, epsilon=epsilon)

    @property
    def curve(self) -> list[float]:
        return sorted({*self.epsilons, self.noise.epsilon})

    def seed_for(self, *label: object) -> int:
        """The seed of a piece of work, the same if it is resumed or done by another worker."""
        return int.from_bytes(hashlib.sha256(repr((self.seed, label)).encode()).digest()[:4])
