"""Whether synthetic rows could be real: the rules that they break, and a classifier's AUC."""

import functools
import importlib.util
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.synthesis.config import SynthesisConfig
from dpbeam.algorithms.synthesis.plan import SynthesisPlan
from dpbeam.descriptors import storage
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.draft import Draft
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import Suspect
from dpbeam.descriptors.parsing.cells import Cells
from dpbeam.descriptors.rule_checking import breaks
from dpbeam.descriptors.schema import Schema
from dpbeam.evaluation.distances import REAL, SYNTHETIC
from dpbeam.evaluation.prediction import boosted_trees
from dpbeam.local.stages import run_job
from dpbeam.privacy.randomness import Key

_EPSILON = 300
"""So large that the search has next to no noise."""
LEAST_ROWS, _TEST_SHARE = 200, 0.3


class _ForOwnEyes(SynthesisPlan):
    """Nothing is released, so it does not matter whether people repeat."""

    @functools.cached_property
    def suspects(self) -> list[Suspect]:
        return []


def _learn(table: pa.Table, header: Header, schema: Schema) -> DatasetDescriptor:
    schema = replace(schema.only(header), origin=None)
    config = SynthesisConfig(epsilon=_EPSILON, schema=schema, force=True)
    return run_job(_ForOwnEyes(config, header, models=False).job(), table, Key.draw(0))[
        DatasetDescriptor
    ]


def _read(descriptor: DatasetDescriptor, table: pa.Table) -> Draft:
    """A typed table spells its numbers in its own way, whatever the real one does."""
    (batch,) = table.to_batches()
    draft = Draft.read(descriptor.columns, batch)
    for name in draft.amounts:
        column, cells = draft.columns[name].binned, batch.column(name)
        if column and column.is_number and not (column.period or storage.is_text(cells.type)):
            texts, places = storage.distinct_cells(cells, trim=False)
            amounts = column.read_whole(Cells(texts), typed=True)[places]
            is_marker = column.is_special(draft.codes[name]) & column.has_value(draft.codes[name])
            if len(column.binning) and storage.is_text(column.stored):
                rows = np.flatnonzero(np.isfinite(amounts) & ~is_marker)
                draft.set_amounts(name, rows, amounts[rows])
    return draft


def _possible(descriptor: DatasetDescriptor, drafts: Mapping[str, Draft]) -> dict[str, Any]:
    rules = [rule for rule in descriptor.rules if rule.text not in descriptor.exceptions]
    broken = {
        role: np.array(
            [breaks(r, draft, descriptor.lookups.get(r.text), as_recorded=True) for r in rules]
        ).reshape(len(rules), draft.rows)
        for role, draft in drafts.items()
    }
    each: list[dict[str, Any]] = [
        {"rule": rule.text, **{role: float(own[place].mean()) for role, own in broken.items()}}
        for place, rule in enumerate(rules)
    ]
    shares = {role: float(1 - own.any(axis=0).mean()) for role, own in broken.items()}
    return shares | {"breaking": sorted(each, key=lambda own: own[REAL] - own[SYNTHETIC])}


def _auc(drafts: Mapping[str, Draft]) -> float | None:
    """On as many rows of each table. None without scikit-learn."""
    if not importlib.util.find_spec("sklearn"):
        return None
    from sklearn.metrics import roc_auc_score

    rows = min(draft.rows for draft in drafts.values())
    features = []
    for own in drafts.values():
        # A cell with no amount stands below all others, apart by its code.
        values = (own.amounts.get(name, own.codes[name]) for name in own.columns)
        marked = (
            np.where(np.isnan(v), -1e30 * (1 + own.codes[n]), v)
            for n, v in zip(own.columns, values, strict=True)
        )
        features.append(np.column_stack([*marked])[:rows].clip(-1e36, 1e36))
    cells, labels = np.stack(features, axis=1).reshape(2 * rows, -1), np.tile([0, 1], rows)
    cut = 2 * round(_TEST_SHARE * rows)
    chances = boosted_trees(cells[cut:], labels[cut:], cells[:cut], max_iter=100)
    return float(roc_auc_score(labels[:cut], chances[:, 1]))


def read_samples(
    samples: Mapping[str, pa.Table], header: Header, schema: Schema
) -> tuple[DatasetDescriptor, dict[str, Draft]]:
    """By the real sample's types. Its rules are the schema's, and those that it keeps."""
    descriptor = _learn(samples[REAL].select(header.names), header, schema)
    return descriptor, {r: _read(descriptor, samples[r]).fixed() for r in (REAL, SYNTHETIC)}


def realism(descriptor: DatasetDescriptor, drafts: Mapping[str, Draft]) -> dict[str, Any]:
    """The rows are in random order."""
    return {"possible_rows": _possible(descriptor, drafts), "auc": _auc(drafts)}
