"""The release report of a database. It is drawn from the model alone."""

from collections.abc import Iterator
from dataclasses import replace

from dpbeam.algorithms.database.donors import Step
from dpbeam.algorithms.database.model import DatabaseModel
from dpbeam.algorithms.database.tables import RelatedTable
from dpbeam.descriptors.relational.schema import Table
from dpbeam.privacy.ledger import Ledger
from dpbeam.reports import release
from dpbeam.reports.drawing import legend
from dpbeam.reports.markup import Content, joined, name, percent, section, table, tag, tiles
from dpbeam.reports.page import page
from dpbeam.reports.release_columns import cards, dependencies, title_of


def _tables(model: DatabaseModel) -> Content:
    sampler, lines = model._sampler, list[list[Content]]()
    for own in model.schema.tables.values():
        if own.public:
            rows, role = len(sampler.public[own.name].rows), "public, and copied as it is"
        else:
            rows, role = round(model.rows * sampler.mean_rows[own.name]), "the unit"
        if own.parent:
            role = f"hangs from {own.parent.table!r}"
        cap = f"{sampler.tables[own.name].cap:,}" if own.parent else ""
        targets = joined(map(name, dict.fromkeys(r.table for r in own.references)), ", ")
        lines.append(
            [name(own.name), role, joined(map(name, own.key), ", "), targets, f"{rows:,}", cap]
        )
    lead = tag(
        "p.lead",
        "In each table under it, a unit was read by the children of one parent, up to a cap. The "
        "synthetic tables give the other rows their weight back. Keys are numbered afresh.",
    )
    heads = [
        "Table",
        "What it is",
        "Key",
        "Refers to",
        "#Rows, if private by a noisy count",
        "#Cap",
    ]
    return section("Tables", lead, table(heads, lines))


def _of_steps(steps: tuple[Step, ...]) -> Iterator[list[Content]]:
    for step in steps:
        own = name(title_of(step.own.name))
        givens = [term.given.name for term in step.terms if not isinstance(term.given, int)]
        if givens:
            yield [own, ["goes with ", joined((name(title_of(n)) for n in givens), ", ")]]
        if step.siblings:
            yield [
                own,
                "is alike among siblings" if step.siblings > 0 else "differs among siblings",
            ]


def _ties(own: RelatedTable) -> Content:
    lines: list[list[Content]] = []
    for reference in own.ties.references:
        alias = name(reference.alias)
        for match in reference.matches:
            lines.append(
                [alias, ["has the row's ", name(match.given), f", in {percent(match.share)}"]]
            )
        lines += [[alias, "is not the same for two siblings"]] * reference.is_distinct
        lines += _of_steps(reference.steps)
    lines += _of_steps(own.ties.steps)
    if own.child and own.child.sequence:
        facts = (name(n) for n in own.model.compression.descriptor.inherited)
        lines += [["Each history", ["goes with ", fact]] for fact in facts]
    lead = tag(
        "p",
        "These were counted with noise. Any other column of another table is related to this one "
        "only by way of them, or of a rule.",
    )
    return [tag("h3", "Ties"), lead, table(["Column", "Tie"], lines)] if lines else None


def _table(own: Table, related: RelatedTable, ledger: Ledger) -> Content:
    parts = [_ties(related)]
    if related.sampler:
        model, descriptor = related.model, related.sampler.descriptor
        rules = tuple(rule for rule in ledger.rules if rule.get("table") == own.name)
        if found := release.rule_table(descriptor, replace(ledger, rules=rules)):
            parts += [tag("h3", "Rules"), found]
        skipped = [a.name for n in descriptor.inherited for a in descriptor.by_name[n].attributes]
        parts += [
            tag("h3", "What was measured together"),
            dependencies(model),
            tag("h3", "Each column"),
            legend(("model", "the model"), ("whisker", "where the real count lies")),
            tag(
                "div.cards", cards(model, "rows that were read" if own.parent else "rows", skipped)
            ),
        ]
    return section(f"The table {own.name!r}", *parts) if any(parts) else None


def database_page(model: DatabaseModel, digest: str) -> str:
    """The report's HTML. `digest` is the model file's."""
    ledger, schema = model.ledger, model.schema
    assert ledger.epsilon is not None and ledger.delta is not None
    return page(
        "Release report",
        release.banner(ledger),
        tiles(
            (f"ε = {ledger.epsilon:g}", "the privacy budget"),
            (f"δ = {ledger.delta:g}", "the slack in it"),
            (f"{model.rows:,}", "units, by a noisy count"),
            (f"{len(schema.tables):,}", "tables"),
        ),
        *release.terms(ledger, "unit"),
        _tables(model),
        section("Histories", release.bullets(ledger.across_rows)) if ledger.across_rows else None,
        release.retention(ledger),
        *(_table(own, model._sampler.tables[own.name], ledger) for own in schema.private),
        release.signing(digest),
        private=not ledger.seeded,
    )
