"""The classes that a tie is counted in, and its table with the noise taken out. Post-processing."""

import math

import numpy as np

from dpbeam.algorithms.database.donors import Classes
from dpbeam.algorithms.database.inheriting import Lent
from dpbeam.algorithms.mechanisms.banding import banded
from dpbeam.algorithms.table.merging import Merge
from dpbeam.descriptors.columns.base import Column

_CELL_SIGMAS, _FEWEST, _MOST = 1.6, 2, 24
_RATIOS = np.array(
    [0, 0.1, 0.25, 0.45, 0.7, 0.85, 1, 1.15, 1.4, 1.8, 2.4, 3.2, 4.5, 6.5, 10, 16, 30]
)
_EM_ROUNDS, _SCATTER = 40, 0.12


def affordable_classes(rows: float, sigma: float) -> int:
    """As many as leave the average cell of a tie above the noise."""
    return int(np.clip(math.sqrt(max(rows, 0) / (_CELL_SIGMAS * sigma)), _FEWEST, _MOST))


def _grouped(shares: np.ndarray, positions: np.ndarray, count: int) -> np.ndarray:
    """Each code's class. One that no row has joins the largest."""
    used = np.flatnonzero(shares > 0)
    order, starts = banded(1e6 * shares[used], positions[used], count)
    ranks = np.argsort(order)
    classes = np.searchsorted(starts[1:], ranks, "right") if starts else ranks
    found = np.full(len(shares), np.bincount(classes, shares[used]).argmax())
    found[used] = classes
    return found


def own_classes(column: Column, part: int, merge: Merge, count: int) -> Classes:
    """Of a modelled attribute. They keep each compressed code whole."""
    firsts = np.array([members[0] for members in merge.members])
    is_run = np.array(
        [len(m) == 1 or m[-1] < column.attributes[part].ordered for m in merge.members]
    )
    positions = np.where(is_run, column.positions()[part][firsts], np.nan)
    shares = merge.counts.clip(1e-9) / merge.counts.clip(1e-9).sum()
    return Classes(column.attributes[part].name, _grouped(shares, positions, count)[merge.mapping])


def lent_classes(lent: Lent, part: int, count: int) -> Classes:
    """Where the source may have no row, a blank is a class of its own."""
    column, shares = lent.column, lent.shares[part].copy()
    shares[shares < 1e-7] = 0
    classes = _grouped(shares, column.positions()[part], count)
    for code, target in column.attributes[part].replaced.items():
        classes[code] = classes[code if target is None else target]
    if lent.source.kind != "ancestor":
        blank = column.codes_of_blank[part]
        classes[blank] = classes[blank] if shares[blank] else classes.max() + 1
    return Classes(column.attributes[part].name, classes)


def denoised(noisy: np.ndarray, sigma: float, independent: np.ndarray) -> np.ndarray:
    """Each cell's posterior mean. The prior on its ratio to independence is fitted to the table
    itself (Kiefer and Wolfowitz 1956), so a strong tie gets clean zeros, and a weak one fades."""
    means = (independent.ravel() + sigma / 50)[:, None] * _RATIOS
    scatter = (_SCATTER * means) ** 2
    gaps, variances = noisy.ravel()[:, None] - means, scatter + sigma**2
    logs = -(gaps**2 / variances + np.log(variances)) / 2
    likelihoods, prior = np.exp(logs - logs.max(axis=1, keepdims=True)), np.ones(len(_RATIOS))
    for _ in range(_EM_ROUNDS):
        posterior = likelihoods * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        prior = posterior.sum(axis=0) + 0.05
    estimates = (posterior * (means + gaps * scatter / variances)).sum(axis=1)
    return estimates.clip(0).reshape(noisy.shape)
