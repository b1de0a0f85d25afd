"""What may fix the noise of a scikit-learn estimator: `seed`, and never `random_state`."""

import warnings
from typing import Any

import numpy as np

from dpbeam.errors import UserError


def seed_of(estimator: Any) -> int | None:
    """`random_state=42` is a habit, and noise that anyone can draw again protects nobody."""
    if not isinstance(estimator.seed, int | np.integer | None):
        raise UserError("seed must be a whole number, for tests, or None for secret noise.")
    if estimator.seed is None and estimator.random_state is not None:
        warnings.warn(
            "random_state is ignored: the noise must stay secret, so each fit differs. For a test "
            "on rows that are not private, pass seed.",
            stacklevel=3,
        )
    return None if estimator.seed is None else int(estimator.seed)
