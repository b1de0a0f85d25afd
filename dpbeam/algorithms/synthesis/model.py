"""The model that a synthesis returns, and what can be asked of it."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms.limits import MAX_ROWS_IN_MEMORY, check_rows
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.synthesis import model_files
from dpbeam.algorithms.synthesis.sampling import Sampler
from dpbeam.algorithms.table.conditioning import (
    Where,
    as_test,
    check_possible,
    conditioned,
    texts_of,
)
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.stored_formats import save_text
from dpbeam.errors import UserError
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomness import Key

_MAX_MARGINAL_CELLS = 10_000_000


class Model:
    """What a synthesis learnt. It holds nothing exact, and is as safe to publish as the rows.

    Nothing that it does costs budget.
    """

    def __init__(
        self, sampler: Sampler, ledger: Ledger | None = None, header: Header | None = None
    ) -> None:
        self._sampler, self._ledger, self._header = sampler, ledger, header

    def __reduce__(self) -> tuple:
        return Model, (replace(self._sampler), self._ledger, self._header)

    @property
    def _key_tag(self) -> str:
        return self._sampler.root.nodes[-1].model.compression.key_tag

    @property
    def descriptor(self) -> DatasetDescriptor:
        return self._sampler.descriptor

    @property
    def ledger(self) -> Ledger | None:
        """What the model cost. None if it comes straight from FitModel."""
        return self._ledger

    @property
    def rows(self) -> int:
        """The noisy count of the input's rows."""
        return self._sampler.rows

    def _column(self, name: str, where: str) -> Column:
        name = Header.of(self.descriptor.names).resolve(name, where)
        return self.descriptor.columns[self.descriptor.names.index(name)]

    def _given_that(self, where: Where | None) -> "Model":
        if not where:
            return self
        sampler = self._sampler
        named = ((self._column(name, "--where"), wanted) for name, wanted in where.items())
        conditions = {column.name: texts_of(column, wanted) for column, wanted in named}
        check_possible(sampler.descriptor, conditions)
        tests = []
        for name, texts in conditions.items():
            root, column = sampler.root, sampler.descriptor.by_name[name]
            if name not in root.columns:
                facts = [own for own in root.columns if own in sampler.descriptor.domain]
                raise UserError(
                    f"This model draws whole people, and {name!r} is not a fact about one. "
                    + (f"Choose among {facts}, or filter" if facts else "Filter")
                    + " the rows afterwards."
                )
            if name in sampler.descriptor.setters:
                tests.append(as_test(column, texts))
                continue
            model, column, chance = conditioned(root.model, column, texts)
            descriptor = sampler.descriptor.with_column(column)
            after = replace(sampler, descriptor=descriptor, root=replace(root, model=model))
            chance *= math.prod(after.mean_sizes) / math.prod(sampler.mean_sizes)
            sampler = replace(after, share=sampler.share * chance)
        return Model(sampler.meeting(tests) if tests else sampler, self._ledger, self._header)

    def sample(
        self, rows: int | None = None, *, where: Where | None = None, seed: int | None = None
    ) -> pa.Table:
        """Draw rows. `where`, such as {"sex": "F"}, conditions the model on those values."""
        check_rows(rows, MAX_ROWS_IN_MEMORY)
        return self._given_that(where)._sampler.table(rows, Key.draw(seed))

    def marginal(self, columns: str | Sequence[str], *, where: Where | None = None) -> pa.Table:
        """The expected `rows` for each combination of these columns.

        Each column holds texts: a value, a bin as `low to high`, or null for a blank. It is exact,
        unless a rule or the slopes move one of the columns: then it is counted in a large sample.
        """
        model = self._given_that(where)
        chosen = [
            model._column(n, "The marginal")
            for n in ([columns] if isinstance(columns, str) else columns)
        ]
        names = [column.name for column in chosen]
        if not names or len(set(names)) < len(names) or not all(c.attributes for c in chosen):
            raise UserError("A marginal needs one or more different columns, none of them an id.")
        if math.prod(column.attributes[0].size for column in chosen) > _MAX_MARGINAL_CELLS:
            raise UserError("That marginal has too many cells. Ask for fewer columns.")
        counts = model._sampler.marginal(names)
        counts *= model.rows / counts.sum()
        cells = np.nonzero(counts > 1e-12 * counts.sum())
        labels = [
            pa.array(c.labels(), pa.string()).take(codes)
            for c, codes in zip(chosen, cells, strict=True)
        ]
        return pa.table([*labels, counts[cells]], [*names, "rows" + "_" * ("rows" in names)])

    def save(
        self, path: str | os.PathLike[str], ledger: Ledger | None = None, *, overwrite: bool = False
    ) -> None:
        """Write one file. `ledger` is for a model from FitModel, which has none of its own."""
        save_text(path, to_json(self, ledger), overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        try:
            return from_json(Path(path).read_bytes(), os.fspath(path))
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None

    def to_mbi(self) -> Any:
        """The model of rows as an `mbi.MarkovRandomField`, over the compressed codes.

        A column that was measured in bands has a second attribute, `NAME in bands`, tied to it.
        """
        from dpbeam.algorithms.pgm import mbi_bridge

        rows = self._sampler.root.nodes[-1].model
        return mbi_bridge.to_markov_random_field(rows.graph, list(rows.compression.domain))


def model_of(state: State, ledger: Ledger | None = None, header: Header | None = None) -> Model:
    """From the state after the last stage."""
    return Model(Sampler.of(state), ledger, header and header.published())


def to_json(model: Model, ledger: Ledger | None = None) -> str:
    if not (ledger := model.ledger or ledger):
        raise UserError("A model is saved with its ledger. Pass the one from BuildLedger.")
    if len({ledger.key_tag, model._key_tag} - {""}) > 1:
        raise UserError("That ledger is another run's. Pass the one from this model's pipeline.")
    return model_files.to_json(model._sampler, ledger, model._header)


def from_json(content: bytes, name: str) -> Model:
    try:
        return Model(*model_files.from_json(content))
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
