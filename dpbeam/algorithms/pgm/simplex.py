"""Noisy counts made non-negative. Clipping alone would inflate empty cells."""

import numpy as np


def onto_simplex(values: np.ndarray, total: float = 1.0) -> np.ndarray:
    """The nearest vectors, along the last axis, that are not negative and add up to `total`."""
    ranked = -np.sort(-values, axis=-1)
    cuts = (ranked.cumsum(axis=-1) - total) / np.arange(1, values.shape[-1] + 1)
    return (values - cuts.max(axis=-1, keepdims=True)).clip(0)
