"""Whose ledger a PCollection's elements fall under, as the pipeline's graph tells it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import apache_beam as beam
from apache_beam.pipeline import AppliedPTransform

from dpbeam.errors import UserError
from dpbeam.transforms.budget import BuildLedger
from dpbeam.transforms.databases import SampleTables
from dpbeam.transforms.sampling import SampleRows
from dpbeam.transforms.wiring import Composite

_JOBS_PUBLISH = ("data", "ledger", "model", "epsilons")
_STAGES_PUBLISH = ("descriptor", "categories", "quantiles", "cap", "model", "receipt")
"""Every other output, such as BoundContributions' `data`, is as private as the table."""


def _steps_of(pcollection: beam.PCollection) -> list[AppliedPTransform]:
    """The step that makes it, and the composites that hold that step, from the outermost in."""
    steps = [pcollection.producer]
    while steps[0].parent:
        steps.insert(0, steps[0].parent)
    return steps


def _inputs_of(step: AppliedPTransform) -> Iterator[beam.pvalue.PValue]:
    yield from step.inputs
    yield from (side.pvalue for side in step.side_inputs)


@dataclass
class Lineage:
    """What a PCollection is made from, through main and side inputs alike."""

    ledgers: set[beam.PCollection] = field(default_factory=set)
    """Of the jobs whose results it is made from."""
    receipts: set[beam.PCollection] = field(default_factory=set)
    """Of the stages whose results it is made from."""
    models: set[beam.PCollection] = field(default_factory=set)
    """Models from outside the pipeline that rows were drawn from. Each holds its ledger."""
    drawn: list[beam.PCollection] = field(default_factory=list)
    """The numbered shards that its rows began as."""
    unknown: str | None = None
    """A step whose elements no ledger covers, such as one that reads the real table."""

    @classmethod
    def of(cls, *pcollections: beam.PCollection) -> "Lineage":
        lineage, waiting, seen = cls(), [*dict.fromkeys(pcollections)], {*pcollections}
        while waiting:
            inputs = [i for i in dict.fromkeys(lineage._visit(waiting.pop())) if i not in seen]
            waiting += inputs
            seen.update(inputs)
        return lineage

    def _visit(self, pcollection: beam.PCollection) -> list[beam.PCollection]:
        """Notes where it comes from, or gives the PCollections that will tell."""
        steps = _steps_of(pcollection)
        if drawn := getattr(pcollection, "dpbeam_drawn", None):
            self.drawn.append(drawn)
        for step in steps:
            names = [name for name, output in step.outputs.items() if output is pcollection]
            if not (names and isinstance(step.transform, Composite)):
                continue
            if isinstance(step.transform, BuildLedger):
                self.ledgers.add(pcollection)
            # Beam names each table of a dict `data.NAME`.
            elif "ledger" in step.outputs and str(names[0]).split(".")[0] in _JOBS_PUBLISH:
                self.ledgers.add(step.outputs["ledger"])
            elif "receipt" in step.outputs and names[0] in _STAGES_PUBLISH:
                self.receipts.add(step.outputs["receipt"])
            elif isinstance(step.transform, SampleRows | SampleTables):
                if not Lineage.of(step.inputs[0]).unknown:
                    return [step.inputs[0]]
                self.models.add(step.inputs[0])
            else:
                self.unknown = step.full_label
            return []
        inputs = [i for i in _inputs_of(steps[-1]) if isinstance(i, beam.PCollection)]
        # A global combine starts a branch of its own, for its default value.
        if not (inputs or any(isinstance(s.transform, beam.CombineGlobally) for s in steps)):
            self.unknown = steps[1].full_label
        return inputs

    def only_ledger(self) -> beam.PCollection | None:
        """The ledger of the one job that it is made from, if that is all it is made from."""
        alone = len(self.ledgers) == 1 and not (self.unknown or self.receipts or self.models)
        return next(iter(self.ledgers)) if alone else None

    def check_under(self, ledger: beam.PCollection) -> None:
        """What a model from outside holds is known only when the job runs, and is checked then."""
        if self.unknown:
            raise UserError(
                f"These rows are made in part from {self.unknown!r}, which no ledger covers. Write "
                "a job's `data`, or what your steps make of that alone. Pass a public table to a "
                "step as a plain argument."
            )
        if len(self.ledgers) + len(self.models) > 1 or (self.models and self.receipts):
            raise UserError(
                "These rows are made from several releases, and no one ledger covers them. Write "
                "each release under its own."
            )
        steps = _steps_of(ledger)
        closed = (s.inputs for s in steps if isinstance(s.transform, BuildLedger))
        if self.ledgers - {ledger} or self.receipts.difference(*closed):
            raise UserError(
                "That is not these rows' own ledger. Pass the `ledger` of the job that made them, "
                "or BuildLedger's output for their stages, with no step in between."
            )
