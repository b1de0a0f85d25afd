"""Sample, uncompress and decode, in parallel shards."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, AsSingleton
from apache_beam.utils.shared import Shared

from dpbeam.algorithms.limits import check_rows
from dpbeam.algorithms.synthesis.model import Model
from dpbeam.algorithms.synthesis.sampling import (
    Shard,
)
from dpbeam.algorithms.table.conditioning import Where
from dpbeam.descriptors.columns.base import AsText
from dpbeam.privacy.accountant import Accountant
from dpbeam.privacy.ledger import check_one_key
from dpbeam.privacy.randomness import Key
from dpbeam.transforms.budget import draw_key, key_of
from dpbeam.transforms.drawn import batches_of
from dpbeam.transforms.local_runner import Workspace
from dpbeam.transforms.wiring import Composite, Reshuffle, apply


class Drawn(NamedTuple):
    """A batch with its place in the output, and the key that the commit must find everywhere."""

    shard: Shard
    key_tag: str
    batch: pa.RecordBatch


def _given(model: Model, where: Where) -> Iterator[Model]:
    yield model._given_that(where)


def _plan(model: Model, rows: int | None) -> Iterator[Shard]:
    return model._sampler.shards(rows)


class _Draw:
    """The model is fetched once for each worker process, and shared by its threads."""

    def __init__(self, as_text: AsText, workspace: Workspace, same_run: bool) -> None:
        self._same_run = same_run
        self._as_text, self._workspace, self._shared = as_text, workspace, Shared()

    def __call__(self, shard: Shard, models: Iterable[Model], key: Key) -> Iterator[Drawn]:
        # Shared holds it weakly, so this keeps it alive between shards.
        self._model = self._shared.acquire(lambda: next(iter(models)), tag=key.tag)
        if self._same_run:
            check_one_key([key.tag, self._model._key_tag])
        self._workspace.advance("Drawing rows", 0)
        # The ledger vouches for the key that the model was fitted under.
        tag = self._model._key_tag or key.tag
        yield Drawn(shard, tag, self._model._sampler.draw(shard, key, self._as_text))
        self._workspace.advance("Drawing rows", 1 / shard.of)


class SampleRows(Composite):
    """A Model in; Arrow batches of synthetic rows out. It costs no budget.

    `rows` defaults to the noisy row count. Columns read from a CSV get the types that were learnt
    or, with `as_text`, are strings spelled as in the input. `where` is as in `Model.sample`. Pass
    the accountant if this pipeline fitted the model; without it, `seed` applies.
    """

    def __init__(
        self,
        accountant: Accountant | None = None,
        *,
        rows: int | None = None,
        where: Where | None = None,
        as_text: AsText = False,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        check_rows(rows)
        self._accountant, self._rows, self._as_text = accountant, rows, as_text
        self._where, self._seed = where, seed

    def expand(self, model: beam.PCollection) -> beam.PCollection:
        if accountant := self._accountant:
            key = key_of(model.pipeline, accountant)
        else:
            key = draw_key(model.pipeline, self._seed)
        if self._where:
            model = model | "Condition" >> apply(_given, self._where)
        drawn = (
            model
            | "PlanShards" >> apply(_plan, self._rows)
            | "SpreadShards" >> Reshuffle()
            | "Draw"
            >> apply(
                _Draw(self._as_text, Workspace.of(model.pipeline), bool(accountant)),
                AsIter(model),
                AsSingleton(key),
            )
        )
        return batches_of(drawn)
