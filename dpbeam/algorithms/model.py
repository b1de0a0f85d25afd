"""The model that a synthesis returns, and what can be asked of it."""

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dpbeam.algorithms import model_files
from dpbeam.algorithms.conditioning import Where, conditioned, with_column
from dpbeam.algorithms.fit import Fit
from dpbeam.algorithms.marginals import estimate_total
from dpbeam.algorithms.population import Population
from dpbeam.algorithms.rule_keeping import Keeper
from dpbeam.algorithms.sampling import SHARD_ROWS, check_rows, draw_table
from dpbeam.descriptors.column import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.rules import Derived, FixedBy
from dpbeam.errors import UserError
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomness import Key

_MAX_MARGINAL_CELLS = 10_000_000


class Model:
    """What a synthesis learnt. It holds nothing exact, and is as safe to publish as the rows.

    Nothing that it does costs budget.
    """

    def __init__(
        self,
        fit: Fit,
        population: Population | None = None,
        ledger: Ledger | None = None,
        header: Header | None = None,
        given: tuple[str, ...] = (),
        share: float = 1.0,
    ) -> None:
        self._fit, self._population, self._ledger, self._header = fit, population, ledger, header
        self._given, self._share = given, share

    def __reduce__(self) -> tuple:
        return Model, (*self._parts, self._given, self._share)

    @property
    def _parts(self) -> model_files.Parts:
        return model_files.Parts(self._fit, self._population, self._ledger, self._header)

    @property
    def descriptor(self) -> DatasetDescriptor:
        return (self._population or self._fit.compression).descriptor

    @property
    def ledger(self) -> Ledger | None:
        """What the model cost. None if it comes straight from FitModel."""
        return self._ledger

    @property
    def rows(self) -> int:
        """The noisy count of the input's rows."""
        whole = (
            self._population.rows if self._population else estimate_total(self._fit.measurements)
        )
        return max(0, round(whole * self._share))

    @functools.cached_property
    def _keepers(self) -> list[Keeper]:
        """For rows and then, if there are any, for people."""
        descriptor, population = self.descriptor, self._population
        sample = functools.partial(self._fit.draft, SHARD_ROWS)
        if not population:
            return [Keeper(descriptor, descriptor.rules, self._given, sample)]
        own = [rule for rule in descriptor.rules if set(rule.columns) <= set(population.constant)]
        rest = [rule for rule in descriptor.rules if rule not in own]
        return [
            Keeper(descriptor, rest, population.constant, sample),
            Keeper(descriptor, own, self._given, sample),
        ]

    def _column(self, name: str, where: str) -> Column:
        name = Header.of(self.descriptor.names).resolve(name, where)
        return self.descriptor.columns[self.descriptor.names.index(name)]

    def _given_that(self, where: Where | None) -> "Model":
        model = self
        for name, wanted in (where or {}).items():
            column, population = model._column(name, "--where"), model._population
            for rule in model.descriptor.rules:
                if isinstance(rule, Derived | FixedBy) and rule.target == column.name:
                    raise UserError(
                        f"{column.name!r} is set by the rule {rule.text!r}. Give values for the "
                        "columns that it follows."
                    )
            if population and not (column.name in population.constant and population.persons):
                raise UserError(
                    f"This model draws whole people, and {column.name!r} is not a fact about one. "
                    f"Choose among {list(population.constant)}, or filter the rows afterwards."
                )
            fit = model._fit
            if population and population.persons:
                persons, column, chance = conditioned(population.persons, column, wanted)
                descriptor = with_column(population.descriptor, column)
                before = population.mean_size
                population = replace(population, persons=persons, descriptor=descriptor)
                chance *= population.mean_size / before
            else:
                fit, _, chance = conditioned(fit, column, wanted)
            given, share = (*model._given, column.name), model._share * chance
            model = Model(fit, population, model._ledger, model._header, given, share)
        return model

    def sample(
        self, rows: int | None = None, *, where: Where | None = None, seed: int | None = None
    ) -> pa.Table:
        """Draw rows. `where`, such as {"sex": "F"}, conditions the model on those values."""
        check_rows(rows)
        return draw_table(self._given_that(where), rows, Key.draw(seed))

    def marginal(self, columns: str | Sequence[str], *, where: Where | None = None) -> pa.Table:
        """The expected `rows` for each combination of these columns, without sampling.

        Each column holds texts: a value, a bin as `low to high`, or null for a blank. The schema's
        rules are not applied.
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
        population = model._population
        counts = (
            population.row_marginal(model._fit, names) if population else model._fit.marginal(names)
        )
        counts *= model.rows / counts.sum()
        cells = np.nonzero(counts > 1e-12 * counts.sum())
        labels = [
            pa.array(c.labels(), pa.string()).take(codes)
            for c, codes in zip(chosen, cells, strict=True)
        ]
        return pa.table([*labels, counts[cells]], [*names, "rows" + "_" * ("rows" in names)])

    def save(self, path: str | os.PathLike[str], ledger: Ledger | None = None) -> None:
        """Write one file. `ledger` is for a model from FitModel, which has none of its own."""
        target = Path(path)
        staged = target.with_name(f".dpbeam-tmp-{os.urandom(8).hex()}")
        try:
            staged.write_text(to_json(self, ledger), encoding="ascii")
            staged.replace(target)
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}. Check the path.") from None
        finally:
            staged.unlink(missing_ok=True)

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
        from dpbeam.algorithms import mbi_bridge

        fit = self._fit
        return mbi_bridge.to_markov_random_field(fit.graph, list(fit.compression.domain))


def released(model: Model, ledger: Ledger, header: Header) -> Model:
    return Model(model._fit, model._population, ledger, header)


def to_json(model: Model, ledger: Ledger | None = None) -> str:
    if not (ledger := model.ledger or ledger):
        raise UserError("A model is saved with its ledger. Pass the one from BuildLedger.")
    if len({ledger.key_tag, model._fit.compression.key_tag} - {""}) > 1:
        raise UserError("That ledger is another run's. Pass the one from this model's pipeline.")
    return model_files.to_json(model._parts._replace(ledger=ledger))


def from_json(content: bytes, name: str) -> Model:
    try:
        return Model(*model_files.from_json(content))
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
