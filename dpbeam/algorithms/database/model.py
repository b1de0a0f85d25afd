"""The model that a database's synthesis returns."""

import math
import os
import re
from collections.abc import Mapping
from types import MappingProxyType

import pyarrow as pa

from dpbeam.algorithms.database import model_files
from dpbeam.algorithms.database.passes import Database
from dpbeam.algorithms.database.sampling import DatabaseSampler
from dpbeam.algorithms.limits import MAX_ROWS_IN_MEMORY, check_rows
from dpbeam.algorithms.stage import State
from dpbeam.algorithms.synthesis import model as of_one_table
from dpbeam.descriptors.documents import read_local
from dpbeam.descriptors.relational.schema import RelationalSchema
from dpbeam.descriptors.stored_formats import save_text
from dpbeam.errors import UserError
from dpbeam.privacy.ledger import Ledger
from dpbeam.privacy.randomness import Key

_NONE: Mapping[str, str] = MappingProxyType({})


class DatabaseModel:
    """What a synthesis of related tables learnt, and a copy of the public ones.

    It is as safe to publish as the rows, and nothing that it does costs budget.
    """

    def __init__(
        self, sampler: DatabaseSampler, ledger: Ledger, extensions: Mapping[str, str] = _NONE
    ) -> None:
        self._sampler, self._ledger, self._extensions = sampler, ledger, dict(extensions)

    @property
    def _key_tag(self) -> str:
        return self._ledger.key_tag

    @property
    def schema(self) -> RelationalSchema:
        """The tables, with their columns and keys."""
        return self._sampler.schema

    @property
    def ledger(self) -> Ledger:
        return self._ledger

    @property
    def extensions(self) -> Mapping[str, str]:
        """Of the files that the tables were read from."""
        return self._extensions

    @property
    def rows(self) -> int:
        """The noisy count of the rows of the unit's table."""
        return self._sampler.units

    def sample(self, rows: int | None = None, *, seed: int | None = None) -> dict[str, pa.Table]:
        """Draw so many rows of the unit's table, with all that hangs from them."""
        check_rows(rows, most_units_in_memory(self._sampler))
        return self._sampler.whole(rows, Key.draw(seed))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file."""
        save_text(path, to_json(self), overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "DatabaseModel":
        return _from_json(read_local(path, "model"), os.fspath(path))


def most_units_in_memory(sampler: DatabaseSampler) -> int:
    return math.floor(MAX_ROWS_IN_MEMORY / max(sampler.mean_rows.values()))


def model_of(state: State, ledger: Ledger) -> DatabaseModel:
    """From the state after the last stage."""
    return DatabaseModel(DatabaseSampler.of(state[Database]), ledger)


def to_json(model: DatabaseModel, extensions: Mapping[str, str] = _NONE) -> str:
    contents = model_files.Contents(model._sampler, model.ledger, extensions or model.extensions)
    return model_files.to_json(contents)


def _from_json(content: bytes, name: str) -> DatabaseModel:
    try:
        return DatabaseModel(*model_files.from_json(content))
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def is_model(start: bytes) -> bool:
    """Whether a file that starts so holds a model of either kind."""
    return bool(re.match(rb'\s*{\s*"format":\s*"dpbeam\.[a-z_]*model"', start))


def read_any(content: bytes, name: str) -> of_one_table.Model | DatabaseModel:
    """A model file of either kind."""
    is_database = f'"{model_files.FORMAT}"'.encode() in content[:200]
    return (_from_json if is_database else of_one_table.from_json)(content, name)
