"""A labelled table in memory, and its folds."""

import hashlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dpbeam.descriptors.column_spec import ColumnSpec
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError

FOLDS = 3
_DECIMALS = 9


def _spec_of(cells: pd.Series) -> ColumnSpec:
    filled, nullable = cells.dropna(), bool(cells.isna().any())
    if cells.dtype != float:
        return ColumnSpec(type="category", values=tuple(sorted(set(filled))), nullable=nullable)
    decimals = next((n for n in range(_DECIMALS) if filled.round(n).equals(filled)), None)
    return ColumnSpec(
        type="integer" if decimals == 0 else "float",
        min=float(filled.min()),
        max=float(filled.max()),
        decimals=decimals,
        nullable=nullable,
    )


@dataclass(frozen=True, repr=False)
class Dataset:
    """A labelled table. Each column holds floats or text, and the label text with no blank."""

    name: str
    frame: pd.DataFrame = field(compare=False)
    label: str
    schema: Schema = field(compare=False)
    """What every method may take as public."""
    fingerprint: str = field(init=False)
    """A hash of the rows and the schema, which stands for them in caches."""

    def __post_init__(self) -> None:
        rows = pd.util.hash_pandas_object(self.frame, index=False).to_numpy().tobytes()
        columns = repr((list(self.frame), self.label, self.schema)).encode()
        object.__setattr__(self, "fingerprint", hashlib.sha256(columns + rows).hexdigest())

    @classmethod
    def of(
        cls,
        name: str,
        frame: pd.DataFrame,
        label: str,
        schema: Schema | None = None,
        max_rows: int | None = None,
        seed: int = 0,
    ) -> "Dataset":
        """Without `schema`, each column's type and its range or values are taken as public."""
        sizes = frame[label].value_counts()
        if len(sizes) < 2:
            raise UserError(
                f"The label {label!r} has {'one class' if len(sizes) else 'no value'}, so there is "
                "nothing to predict. Choose another with --label."
            )
        if small := int((sizes < FOLDS).sum()):
            raise UserError(
                f"Of the {len(sizes):,} classes of the label {label!r}, {small:,} have fewer rows "
                f"than the {FOLDS} folds. Merge or remove those, or choose another label."
            )
        frame = frame.sample(frac=1, random_state=seed)
        if max_rows is not None and len(frame) > max_rows:
            quota = frame[label].map((sizes * max_rows / len(frame)).round().clip(lower=FOLDS))
            frame = frame[frame.groupby(label).cumcount() < quota]
        frame = frame.reset_index(drop=True).dropna(axis=1, how="all")
        if len(frame.columns) < 2:
            raise UserError(f"Every column but the label {label!r} is blank. Check the table.")
        if schema is None:
            schema = Schema({name: _spec_of(frame[name]) for name in frame})
        return cls(name, frame, label, schema)

    @property
    def features(self) -> list[str]:
        return [name for name in self.frame if name != self.label]

    def schema_of(self, features: list[str]) -> Schema:
        kept = {*features, self.label}
        specs = {name: spec for name, spec in self.schema.columns.items() if name in kept}
        return Schema(specs, self.schema.origin)

    def fold(self, number: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Rows to train on, and rows to score on. The frame is shuffled, so these are too."""
        by_class = np.argsort(pd.factorize(self.frame[self.label])[0], kind="stable")
        scored = np.isin(np.arange(len(self.frame)), by_class[number::FOLDS])
        return self.frame[~scored], self.frame[scored]
