"""How a perturbation divides its budget. The split follows the header and schema alone."""

import dataclasses
from typing import NamedTuple

from dpbeam.algorithms import binning
from dpbeam.algorithms.initialization import budget_needs
from dpbeam.algorithms.perturbing.settings import Perturbing
from dpbeam.algorithms.quantiles import Pieces, Range
from dpbeam.algorithms.survey import DEFAULT_BINS, Question, questions_for
from dpbeam.algorithms.type_inference import Evidence
from dpbeam.descriptors.binned_columns import BinnedColumn, MomentColumn
from dpbeam.descriptors.column import Column
from dpbeam.descriptors.column_spec import MOMENTS, NUMBERS
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.scale import Scale
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Accountant, Allotment, Grant, Terms
from dpbeam.privacy.ledger import Receipt
from dpbeam.privacy.randomness import Key
from dpbeam.privacy.replacement import ONE_ROW_REPLACED, RHO_FACTOR, origin_when_replacing

_UNREAD = ("id", "text")
_COLUMNS_SHARE_OVER_SYNTHESIS = 2.5
_HOURS, _LAST_HOUR = 24, 24 - 1e-9


class Spending(NamedTuple):
    """What travels to the worker that makes the plan."""

    terms: Terms
    statistics: Grant | None
    cells: Grant


class PerturbationBudget(NamedTuple):
    accountant: Accountant
    initialization: Allotment | None
    """None if the columns are not learnt."""
    spending: Spending


def select_columns(
    header: Header,
    schema: Schema,
    label: str,
    columns: list[str] | None,
    exclude: list[str] | None,
    settings: Perturbing,
) -> tuple[Header, str]:
    """The columns to release, and the label's name. `columns` need not list the label."""
    label = header.resolve(str(label), "The label")
    columns = [columns] if isinstance(columns, str) else columns
    chosen = schema.select(header, None if columns is None else [*columns, label], exclude)
    read = [name for name in chosen.names if schema.spec(name).type not in _UNREAD]
    if label not in read:
        raise UserError(
            f"The label {label!r} is left out, or declared as an id or as text. Keep it, or "
            "choose another label."
        )
    if len(read) < 2:
        raise UserError(f"There is no feature beside the label {label!r}. Keep at least one.")
    return (chosen.select(read) if settings.calibration == "source" else chosen), label


def _even_scale(scale: Scale, low: float, high: float, bins: int) -> Scale:
    return binning.make_scale(Pieces.empty(), Range(scale.lattice, low, high), bins)


def _declared_column(question: Question, separator: str | None) -> Column:
    spec = question.spec
    if spec.type in (*NUMBERS, *MOMENTS):
        lacking = "" if question.bounded else "min and max"
    elif spec.type is None:
        lacking = "type, and its range or values"
    else:
        lacking = "" if spec.values or spec.type in _UNREAD else "values"
    if lacking:
        raise UserError(
            f"With a learning share of 0 nothing is learnt, so the schema must give column "
            f"{question.field.name!r} its {lacking}. Declare them, or raise the share."
        )
    column = Evidence(question, {}, {}, separator, lambda text: None).column()
    if isinstance(column, BinnedColumn):
        assert spec.min is not None and spec.max is not None
        scale = _even_scale(column.scale, spec.min, spec.max, spec.bins or DEFAULT_BINS)
        column = dataclasses.replace(column, scale=scale)
    if isinstance(column, MomentColumn) and column.clock is not None:
        column = dataclasses.replace(column, clock=_even_scale(column.clock, 0, _LAST_HOUR, _HOURS))
    return column


def declared_descriptor(header: Header, schema: Schema) -> DatasetDescriptor:
    """From the schema alone, with bins of equal width."""
    questions = questions_for(header, schema)
    return DatasetDescriptor(tuple(_declared_column(q, header.separator) for q in questions))


def declared_receipt(header: Header, schema: Schema, key: Key) -> Receipt:
    declared = (f"the schema's declarations for {header.names}",) * (not schema.origin)
    return Receipt(
        stage="initialization",
        key_tag=key.tag,
        assumed_public=header.assumed_public + declared,
        inherited=schema.origin,
    )


def split_budget(
    header: Header, schema: Schema, settings: Perturbing, seed: int | None
) -> PerturbationBudget:
    """The learning share of ε, and all of δ, are for zCDP. The rest is pure ε, for the cells."""
    if schema.origin:
        origin_when_replacing(schema.origin)  # refuses before any work
    needed, thresholding = budget_needs(header, schema)
    learns = settings.learning_share > 0
    accountant = Accountant(
        settings.epsilon,
        settings.delta,
        seed=seed,
        thresholding=thresholding and learns,
        pure_share=1 - settings.learning_share,
        unit=ONE_ROW_REPLACED,
    )
    initialization = statistics = None
    if learns:
        share = needed * _COLUMNS_SHARE_OVER_SYNTHESIS
        # That stage sets its noise for adding a row. The ledger restates it, to the whole share.
        initialization = accountant.allot("initialization", share / RHO_FACTOR, delta_share=1)
        statistics = accountant.allot("statistics", 1 - share).claim()
    cells = accountant.allot("cells", 1, pure=True).claim()
    return PerturbationBudget(
        accountant, initialization, Spending(accountant.terms, statistics, cells)
    )
