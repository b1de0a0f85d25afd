"""The stage that counts, with noise, the input's rows that break each of the schema's rules."""

import math
from dataclasses import dataclass

from dpbeam.algorithms.discovery.contributions import cap_of
from dpbeam.algorithms.discovery.diagnostics import about
from dpbeam.algorithms.stage import Results, Stage, State, Statistics
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.descriptors.rules import FixedBy, Rule
from dpbeam.privacy.curator import Curator
from dpbeam.privacy.exact import Exact
from dpbeam.privacy.statistics.contingency import MarginalTable
from dpbeam.privacy.statistics.encoders import RowCodes, RuleViolations
from dpbeam.privacy.statistics.marginals import ExactMarginals, Marginals

BREAKING = "noisy_rows_breaking "
"""With a rule's text, the name of its figure in the ledger."""
_MAX_TABLE_CELLS = 4_000_000
_SURE_SIGMAS = 4


def _statistic(rule: Rule, descriptor: DatasetDescriptor, cap: int) -> Marginals | None:
    columns = [descriptor.columns[descriptor.names.index(name)] for name in rule.columns]
    if not isinstance(rule, FixedBy):
        return Marginals(MarginalTable.one_ways([2]), RuleViolations(columns, rule), max_rows=cap)
    attributes = [attribute for column in columns for attribute in column.attributes]
    clique = tuple(i for i, attribute in enumerate(attributes) if attribute.name in rule.columns)
    if math.prod(attributes[axis].size for axis in clique) > _MAX_TABLE_CELLS:
        return None
    table = MarginalTable([attribute.size for attribute in attributes], [clique])
    return Marginals(table, RowCodes(columns), max_rows=cap)


def _violations(rule: Rule, exact: ExactMarginals) -> Exact:
    return exact.outside_majority(0) if isinstance(rule, FixedBy) else exact[0][1:]


@dataclass(frozen=True)
class CountViolations(Stage):
    title = "Checking the rules"

    def statistics(self, state: State) -> Statistics:
        descriptor = state[DatasetDescriptor]
        wanted = {
            rule.text: _statistic(rule, descriptor, cap_of(state)) for rule in descriptor.rules
        }
        return {text: statistic for text, statistic in wanted.items() if statistic}

    def learn(self, state: State, exact: Results, curator: Curator) -> State:
        if not (rules := [rule for rule in state[DatasetDescriptor].rules if rule.text in exact]):
            return state
        counts = Exact.concatenate([_violations(rule, exact[rule.text]) for rule in rules])
        noisy, figures = curator.counts("rows that break each rule", counts, 1), []
        for rule, count in zip(rules, noisy.values.tolist(), strict=True):
            figures.append((BREAKING + rule.text, max(count, 0)))
            if count > _SURE_SIGMAS * noisy.sigma:
                curator.warn(
                    f"About {about(count)} input rows break the rule {rule.text!r}. No output row "
                    "does. If that is many, check the rule."
                )
        curator.report(parameters=tuple(figures))
        return state
