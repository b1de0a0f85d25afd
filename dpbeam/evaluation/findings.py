"""The counts, put in words and figures: plain JSON, which any runner can send home."""

import base64
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpbeam.evaluation.bins import ColumnBins, Label
from dpbeam.evaluation.blocks import Block
from dpbeam.evaluation.copies import BINS, VALUES
from dpbeam.evaluation.distances import (
    HOLDOUT,
    ORDERS,
    REAL,
    SYNTHETIC,
    Score,
    Size,
    distance,
    sampling_floor,
    worst_of,
)
from dpbeam.evaluation.plan import Plan, Request
from dpbeam.privacy.statistics.contingency import Clique

Json = dict[str, Any]
_LISTED_FOR_BARS = 8
"""A quantity with no more values than this is drawn as a list."""


def means_of(scores: Sequence[Score], figure: str, orders: Sequence[int] = ORDERS) -> Json:
    by_order = {k: [getattr(s, figure) for s in scores if len(s.clique) == k] for k in orders}
    return {f"{k}-way": float(np.mean(found)) if found else None for k, found in by_order.items()}


def _picture(bins: ColumnBins, counts: np.ndarray, histograms: np.ndarray) -> Json:
    """Each bar is a label, whether it is ours, and its real and synthetic rows."""
    labels = bins.labels()
    split = bins.ordered if bins.ordered > _LISTED_FOR_BARS or len(bins.edges) else 0
    bars = [(*label, *pair) for label, pair in zip(labels, counts.T.tolist(), strict=True)]
    ordered, listed, ticks = bars[:split], bars[split:], [label.text for label in labels[:split]]
    if len(bins.edges):
        ticks = [bins.spell(edge) for edge in bins.edges.tolist()]
        below, *inside, above = histograms.T.tolist()
        spans = [f"{low} to under {high}" for low, high in itertools.pairwise(ticks)]
        ordered = [(span, False, *rows) for span, rows in zip(spans, inside, strict=True)]
        tails = [(f"< {ticks[0]}", True, *below), (f"≥ {ticks[-1]}", True, *above)]
        listed = tails + listed
    return {
        "name": bins.name,
        "ordered": ordered,
        "ticks": ticks,
        "listed": [bar for bar in listed if any(bar[2:])],
    }


def _groups(plan: Plan, by: int, scores: Mapping[Clique, Score], size: Size) -> list[Json]:
    """Within each value of `by`: the mean TVD of the other columns, one at a time."""
    tables = {}
    for axis, bins in enumerate(plan.bins):
        if axis != by:
            counts = np.array(scores[min(axis, by), max(axis, by)].counts)
            tables[bins.name] = counts if by < axis else counts.transpose(0, 2, 1)
    groups = []
    sizes = np.array(scores[by,].counts).T.tolist()
    for code, (label, (real, drawn)) in enumerate(zip(plan.bins[by].labels(), sizes, strict=True)):
        if not real and not drawn:
            continue
        group: Json = {
            "group": f"({label.text})" if label.is_ours else label.text,
            "rows": {REAL: real, SYNTHETIC: drawn},
        } | dict.fromkeys(("tvd", "sampling_floor", "furthest_column"))
        if real and drawn:
            errors = {name: distance(t[0, code], t[1, code], drawn) for name, t in tables.items()}
            floors = {
                name: sampling_floor(t[0, code], size.draws(drawn)) for name, t in tables.items()
            }
            group["tvd"] = float(np.mean(list(errors.values())))
            group["sampling_floor"] = float(np.mean(list(floors.values())))
            group["furthest_column"] = max(errors, key=lambda name: errors[name] - floors[name])
        groups.append(group)
    return sorted(groups, key=lambda group: group["rows"][REAL])


def _copies(matches: Counter[tuple[str, str, str]], rows: Mapping[str, int]) -> Json:
    def shares(role: str) -> Json:
        return {
            "exact": matches[VALUES, role, "any"] / rows[role],
            "exact_of_unique_row": matches[VALUES, role, "one"] / rows[role],
            "same_bins": matches[BINS, role, "any"] / rows[role],
        }

    return {
        SYNTHETIC: shares(SYNTHETIC),
        "baseline": shares(HOLDOUT if HOLDOUT in rows else REAL),
        "baseline_is": HOLDOUT if HOLDOUT in rows else "leave_one_out",
    }


def _worst(plan: Plan, score: Score) -> Json:
    assert score.gap
    columns = [plan.bins[axis] for axis in score.clique]
    cell: list[Label] = [c.labels()[code] for c, code in zip(columns, score.gap.codes, strict=True)]
    return {
        "columns": [column.name for column in columns],
        "tvd": score.tvd,
        "floor": score.floor,
        "independent": score.independent,
        "cell": cell,
        "shares": [score.gap.real, score.gap.synthetic],
    }


def findings_of(
    plan: Plan,
    sizes: Mapping[str, Size],
    scores: Sequence[Score],
    histograms: Mapping[str, list[np.ndarray]],
    matches: Counter[tuple[str, str, str]],
    samples: Mapping[str, Block],
) -> Json:
    """Under "scores" is what `dpbeam evaluate --json` prints. The rest is for the report."""
    by_clique, request = {score.clique: score for score in scores}, plan.request
    rows = {role: sizes[role].rows for role in request.paths}
    averaged = [by_clique[clique] for clique in plan.averaged]
    public: Json = {
        "private": False,
        "rows": rows,
        "tvd": means_of(averaged, "tvd"),
        "marginals": {f"{k}-way": sum(len(s.clique) == k for s in averaged) for k in ORDERS},
        "columns": {bins.name: by_clique[axis,].tvd for axis, bins in enumerate(plan.bins)},
        "baselines": {
            "sampling_floor": means_of(averaged, "floor"),
            "independent_columns": means_of(averaged, "independent"),
        },
    }
    if HOLDOUT in rows:
        public["baselines"][HOLDOUT] = means_of(averaged, "holdout")
    if request.weight is not None:
        totals = {role: sizes[role].weight for role in request.weighted}
        public["weight"] = {"column": request.weight, "totals": totals}
    if request.by:
        public["groups"] = {
            plan.bins[by].name: _groups(plan, by, by_clique, sizes[SYNTHETIC]) for by in request.by
        }
    if request.copies:
        public["copies"] = _copies(matches, rows)
    return {
        "scores": public,
        "totals": {role: size.weight for role, size in sizes.items()},
        "draws": sizes[SYNTHETIC].draws(sizes[SYNTHETIC].weight),
        "pictures": [
            _picture(
                bins,
                np.array(by_clique[axis,].counts),
                np.array([histograms[role][axis] for role in (REAL, SYNTHETIC)]),
            )
            for axis, bins in enumerate(plan.bins)
        ],
        "pairs": [(*score.clique, score.tvd) for score in averaged if len(score.clique) == 2],
        "worst": [_worst(plan, score) for k in ORDERS for score in worst_of(scores, k)],
        "ordered": [bins.ordered for bins in plan.bins],
        "numbers": [bins.name for bins in plan.bins if bins.is_number],
        "samples": {role: base64.b64encode(c.to_bytes()).decode() for role, c in samples.items()},
    }


def samples_in(findings: Json, request: Request) -> dict[str, Block]:
    samples = findings["samples"].items()
    return {role: request.block_of(role, base64.b64decode(text)) for role, text in samples}
