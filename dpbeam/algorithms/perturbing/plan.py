"""The columns of a perturbation, the stages before its noise, and their shares of the budget."""

from dataclasses import dataclass
from typing import NamedTuple

from dpbeam.algorithms.discovery.binning import evenly_binned
from dpbeam.algorithms.discovery.columns import Discovery
from dpbeam.algorithms.discovery.identifiers import CheckIdentifiers, identifiers_share
from dpbeam.algorithms.perturbing.settings import PerturbationConfig
from dpbeam.algorithms.stage import Job, Planning, Results, Stage, State
from dpbeam.descriptors.column_spec import QUANTITIES
from dpbeam.descriptors.columns.base import Column
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.evidence import Evidence
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.identifiers import suspects
from dpbeam.descriptors.profile import DEFAULT_BINS, ColumnProfile
from dpbeam.descriptors.schema import Origin
from dpbeam.errors import UserError
from dpbeam.privacy.accountant import Accountant, Grant, Terms
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.replacement import ONE_ROW_REPLACED, RHO_FACTOR, origin_when_replacing
from dpbeam.privacy.unit import PrivacyUnit

IDENTIFIERS = "identifiers"
_UNREAD = ("id", "text")
_COLUMNS_SHARE_OVER_SYNTHESIS = 2.5
_HOURS = 24


class Spending(NamedTuple):
    """What travels to the worker that makes the plan."""

    terms: Terms
    statistics: Grant | None
    cells: Grant


def select_columns(config: PerturbationConfig, table: Header) -> tuple[Header, str]:
    """The columns to release, and the label's name. `columns` need not list the label."""
    label, schema = table.resolve(str(config.label), "The label"), config.schema
    columns = [config.columns] if isinstance(config.columns, str) else config.columns
    chosen = schema.select(table, None if columns is None else [*columns, label], config.exclude)
    read = [name for name in chosen.names if schema.spec(name).type not in _UNREAD]
    if label not in read:
        raise UserError(
            f"The label {label!r} is left out, or declared as an id or as text. Keep it, or "
            "choose another label."
        )
    if len(read) < 2:
        raise UserError(f"There is no feature beside the label {label!r}. Keep at least one.")
    return (chosen.select(read) if config.calibration == "source" else chosen), label


def _declared_column(profile: ColumnProfile, separator: str | None) -> Column:
    spec = profile.spec
    if spec.type in QUANTITIES:
        lacking = "" if profile.bounded else "min and max"
    elif spec.type is None:
        lacking = "type, and its range or values"
    else:
        lacking = "" if spec.values or spec.type in _UNREAD else "values"
    if lacking:
        raise UserError(
            f"With a learning share of 0 nothing is learnt, so the schema must give column "
            f"{profile.field.name!r} its {lacking}. Declare them, or raise the share."
        )
    column = Evidence(profile, separator).column()
    if not column.binned or spec.min is None or spec.max is None:
        return column
    return evenly_binned(column.binned, spec.min, spec.max, [spec.bins or DEFAULT_BINS, _HOURS])


@dataclass(frozen=True)
class DeclareColumns(Planning):
    """Takes the descriptor from the schema alone, with bins of equal width."""

    title = "Reading the schema"

    descriptor: DatasetDescriptor
    assumed_public: tuple[str, ...]
    origin: Origin | None

    @classmethod
    def of(cls, discovery: Discovery) -> "DeclareColumns":
        header, origin = discovery.header, discovery.schema.origin
        columns = tuple(_declared_column(own, header.separator) for own in discovery.profiles)
        declared = (f"the schema's declarations for {header.names}",) * (not origin)
        return cls(DatasetDescriptor(columns), header.assumed_public + declared, origin)

    def plan(self, state: State) -> State:
        return state.plus(self.descriptor)

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        curator.report(assumed_public=self.assumed_public, inherited=self.origin)
        return super().learn(state, exact, curator)


def plan_perturbation(config: PerturbationConfig, table: Header) -> tuple[Job, Spending]:
    """The learning share of ε, and all of δ, are for zCDP. The rest is pure ε, for the cells."""
    header = select_columns(config, table)[0]
    schema = config.schema
    learns = config.learning_share > 0
    if schema.origin:
        origin_when_replacing(schema.origin)  # refuses before any work
    discovery, found = Discovery(header, schema), suspects(table, schema)
    accountant = Accountant(
        config.epsilon,
        config.delta,
        seed=config.seed,
        thresholding=discovery.thresholds and learns,
        pure_share=1 - config.learning_share,
        unit=ONE_ROW_REPLACED,
    )
    stages: list[Stage] = []
    if found:
        grant = accountant.allot(IDENTIFIERS, identifiers_share(found), pure=True).claim()
        stages.append(CheckIdentifiers(grant, found, takes_person_id=False))
    statistics = None
    if learns:
        share = discovery.share * _COLUMNS_SHARE_OVER_SYNTHESIS
        # These stages set their noise for adding a row. The ledger restates it, to the whole share.
        grant = accountant.allot("initialization", share / RHO_FACTOR, delta_share=1).claim()
        stages += discovery.stages(grant, accountant.terms)
        statistics = accountant.allot("statistics", 1 - share).claim()
    else:
        stages.append(DeclareColumns.of(discovery))
    cells = accountant.allot("cells", 1 - identifiers_share(found), pure=True).claim()
    job = Job(accountant, PrivacyUnit(), header, [stages], schema)
    return job, Spending(accountant.terms, statistics, cells)
