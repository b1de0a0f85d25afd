"""The release report. It is drawn from a model alone, so it is as safe to publish as the model."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from dpbeam.algorithms.rules.checking import BREAKING
from dpbeam.algorithms.synthesis.model import Model
from dpbeam.algorithms.table.model import TableModel
from dpbeam.descriptors.dataset import DatasetDescriptor
from dpbeam.privacy.accountant import ONE_ROW
from dpbeam.privacy.ledger import SEEDED, Ledger
from dpbeam.reports import words
from dpbeam.reports.drawing import legend, meter
from dpbeam.reports.error_bars import MISS
from dpbeam.reports.markup import (
    Content,
    joined,
    name,
    percent,
    section,
    shortened,
    table,
    tag,
    tiles,
)
from dpbeam.reports.page import page
from dpbeam.reports.release_columns import cards, dependencies, title_of

_MECHANISMS = {
    "discrete_gaussian": "Gaussian noise",
    "discrete_laplace": "Laplace noise",
    "laplace_thresholding": "noisy threshold",
    "gaussian_thresholding": "noisy threshold",
    "exponential": "private choice",
}
_DRAWN_PEOPLE, _SHOWN_PEOPLE, _SHOWN_ROWS = 40, 4, 6


def bullets(items: Iterable[Content]) -> Content:
    return tag("ul", (tag("li", item) for item in items))


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def risk_of(ledger: Ledger) -> tuple[str, str] | None:
    """A headline and its reason, if the release cannot be called safe to publish."""
    if ledger.seeded:
        return (
            "Made with a seed. Do not publish.",
            "Whoever guesses the seed can remove the noise, and the guarantee is then void. "
            "Run the synthesis again without one.",
        )
    if ledger.inherited and ledger.inherited.public:
        return (
            f"Publish only if {ledger.inherited.public!r} is already public.",
            "The schema holds that table's exact values and ranges, which no budget paid for.",
        )
    if tables := [title for title in ledger._public_data if "model" not in title.split("'")[0]]:
        return (
            f"Publish only if {tables[0]} is already public.",
            "It was given as public data, so its values and counts were used without noise.",
        )
    return None


def banner(ledger: Ledger) -> Content:
    if risk := risk_of(ledger):
        return tag("p.banner.danger", tag("b", risk[0]), " " + risk[1])
    reason = (
        " This page was drawn from the saved model alone. It costs no budget, and the guarantee "
        "below covers it together with the synthetic rows."
    )
    return tag("p.banner", tag("b", "As safe to publish as the rows."), reason)


def _meaning(epsilon: float, delta: float, who: str) -> Iterator[Content]:
    if epsilon > words.LARGEST_USEFUL_EPSILON:
        yield tag("b", words.NO_PROTECTION)
        return
    right = math.ceil(1000 * (math.exp(epsilon) + delta) / (1 + math.exp(epsilon))) / 10
    slack = f", give or take a chance of {delta:g}" if delta else ""
    yield (
        f"Had any one {who} been left out of the table, or added to it, no outcome of this release "
        f"would have been more than {words.odds(epsilon)} times as likely{slack}."
    )
    guess = f"guess right at most {right:g}% of the time" if right < 100 else "may be all but sure"
    yield (
        f"Take someone who knows all the rest of the table, and thinks it a toss-up whether one "
        f"{who} is in it. Without this release they guess right half the time. With it, they "
        f"{guess}."
    )


def _limits(ledger: Ledger) -> Iterator[Content]:
    if ledger.unit == ONE_ROW:
        yield "A person with several rows is protected less: with k rows, at about k times ε."
    yield "Any other release from the same people has its own ε and δ, and they add to these."
    yield (
        "What holds for many people is kept on purpose. It may let others guess things about a "
        "person, whether or not that person is in the table."
    )


def _guarantee(ledger: Ledger, epsilon: float, delta: float, who: str) -> Content:
    meaning = [*_meaning(epsilon, delta, who)]
    meaning.append("Any number of rows may be drawn from the model, at no further cost.")
    if cap := ledger.parameters.get("max_rows_per_person"):
        dropped = ledger.parameters.get("noisy_rows_over_cap") or 0
        meaning.append(
            f"At most {cap:,} rows of each person were used. That left out about {dropped:,} rows."
        )
    return section(
        "The guarantee",
        tag(
            "p",
            f"The release has differential privacy at ε = {epsilon:g} and δ = {delta:g}, for ",
            tag("bdi", ledger.unit),
            ". ",
            ledger.statement,
        ),
        bullets(meaning),
        tag("h3", "What it does not cover"),
        bullets(_limits(ledger)),
    )


def _warnings(ledger: Ledger) -> Content:
    warnings: list[Content] = [text for text in ledger.warnings if text != SEEDED]
    return section("Warnings from the run", bullets(warnings)) if warnings else None


def _budget(ledger: Ledger, epsilon: float) -> Content:
    lines: list[list[Content]] = []
    for stage, share in words.with_unused(ledger.shares()).items():
        used = Counter(step.mechanism for step in ledger.steps if step.stage == stage)
        steps = (f"{_MECHANISMS.get(m, m.replace('_', ' '))} × {n:,}" for m, n in used.items())
        title = _capitalized(words.stage_in_words(stage))
        lines.append([title, percent(share), meter(share), ", ".join(steps)])
    earlier = None
    if ledger.inherited:
        earlier = tag(
            "p",
            f"Of the total, ε = {ledger.inherited.epsilon:g} and δ = {ledger.inherited.delta:g} "
            "were spent in an earlier run, on learning the schema. The shares are of the rest, "
            f"ε = {epsilon - ledger.inherited.epsilon:g}.",
        )
    return section(
        "Where the budget went",
        earlier,
        table(["Stage", "#Share", "", "Steps"], lines),
        tag(
            "p.note",
            "Steps add up in zero-concentrated differential privacy, here to a rho of at most "
            f"{ledger.rho:.4g}, and that total is converted to ε and δ.",
        )
        if ledger.rho
        else None,
    )


def _copied(ledger: Ledger) -> Content:
    if not ledger._public_data:
        return None
    lead = (
        "Each count leans on the public data as far as the noisy counts agreed with it, and so "
        "do the error bars. "
    )
    if not ledger.copied:
        return tag("p", lead + "No marginal was copied from it unmeasured.")
    lead += "These marginals were copied from it, so they show how columns go together there:"
    return [tag("p", lead), bullets(tag("bdi", title) for title in ledger.copied)]


def _public(ledger: Ledger) -> Content:
    return section(
        "What was assumed public",
        tag(
            "p.lead",
            "These were used as they are, without noise, so the guarantee does not cover them. "
            "Check that none was taken from the rows. All else was paid for from the budget.",
        ),
        bullets(map(_capitalized, ledger.assumed_public)),
        _copied(ledger),
    )


def terms(ledger: Ledger, who: str) -> list[Content]:
    """The sections that the ledger alone fills. `who` is a word for the unit."""
    assert ledger.epsilon is not None and ledger.delta is not None
    guarantee = _guarantee(ledger, ledger.epsilon, ledger.delta, who)
    return [guarantee, _warnings(ledger), _budget(ledger, ledger.epsilon), _public(ledger)]


def rule_table(descriptor: DatasetDescriptor, ledger: Ledger) -> Content:
    """A ledger may have only a count for each rule, under a name that has no quotes."""
    facts = {own["rule"]: own for own in ledger.rules}
    counts = {key.replace('"', ""): count for key, count in ledger.parameters.items()}
    lines: list[list[Content]] = []
    for rule in descriptor.rules:
        own, count = facts.get(rule.text), counts.get(BREAKING + rule.text.replace('"', ""))
        broken = (
            words.breaking(own) if own else "not counted" if count is None else f"about {count:,}"
        )
        kept = f"all but {percent(own['exceptions'])}" if own and own["exceptions"] else "all"
        lines.append([name(rule.text), words.source_of(own) if own else "declared", broken, kept])
    lead = tag(
        "p.lead",
        "A rule that was found holds in nearly all real rows, by a noisy count. "
        "It need not be a law: check that each makes sense.",
    )
    heads = ["Rule", "Source", "#Real rows that break it", "#Synthetic rows that keep it"]
    return [lead, table(heads, lines)] if lines else None


def _histories(model: Model, ledger: Ledger) -> Content:
    sampler = model._sampler
    if not any(child.sequence for child in sampler.root.children):
        return None
    rows = round(_DRAWN_PEOPLE * sampler.mean_sizes[0])
    lines = sampler.examples(rows, _SHOWN_PEOPLE, _SHOWN_ROWS).to_pylist()
    return section(
        "Histories",
        tag("p.lead", "Found along nearly every real person's rows, by noisy counts, and kept:")
        if ledger.across_rows
        else None,
        bullets(ledger.across_rows),
        tag("p", f"A few synthetic people, each with up to {_SHOWN_ROWS} of their first rows:"),
        tag(
            "div.wide",
            table(
                [f" {shortened(own)}" for own in model.descriptor.names],
                (
                    [name("" if cell is None else str(cell)) for cell in own.values()]
                    for own in lines
                ),
            ),
        ),
    )


def _persons(model: Model) -> TableModel | None:
    """The model of people's own facts, if any were measured."""
    root = model._sampler.root
    return root.model if root.children and root.model.measurements else None


def _dependencies(model: Model, ledger: Ledger) -> Content:
    root = model._sampler.root
    rows, persons = root.nodes[-1].model, _persons(model)
    names = list(rows.compression.merges)
    alike = [name(title_of(names[c.axis])) for child in root.children for c in child.correlations]
    calibrations = (own for node in root.nodes for own in node.model.calibrations)
    sloped = [joined((name(title_of(n)) for n in own.space.columns), ", ") for own in calibrations]
    return section(
        "What was measured together",
        tag(
            "p.lead",
            "A line joins two columns that were counted together, with noise"
            + " or in the public data" * bool(ledger.copied)
            + ". The thicker it is, "
            "the more the model has them depend on each other. Columns with no line between them "
            "are related only by way of others, so do not trust the rows on how those go together"
            + (", but for the slopes named below." if sloped else "."),
        ),
        [tag("h3", "Among people"), dependencies(persons), tag("h3", "Among their rows")]
        if persons
        else None,
        dependencies(rows),
        (tag("p", "Slopes were measured among: ", own, ".") for own in sloped),
        tag("p", "People tend to repeat their own value of: ", joined(alike, ", "), ".")
        if alike
        else None,
    )


def retention(ledger: Ledger) -> Content:
    lines: list[list[Content]] = [
        [name(column), text, percent(own["share"]), f"±{own['error']:.2%}" * (outcome == "lost")]
        for outcome, text in reversed(words.RETENTION.items())
        for column, own in ledger.columns.items()
        if own["verdict"] == outcome
    ]
    if not lines:
        return None
    heads = ["Column", "Its values were", "#Noisy share of its cells", "#Standard deviation"]
    return section("What became of each column", table(heads, lines))


def _columns(model: Model, ledger: Ledger) -> Content:
    root, persons, capped = model._sampler.root, _persons(model), None
    rows, facts = root.nodes[-1].model, persons.compression.merges if persons else ()
    pictures = [*cards(persons, "people")] if persons else []
    pictures += cards(rows, "capped rows" if root.children else "rows", facts)
    if root.children:
        capped = tag(
            "p.note",
            "Facts that never change within a person are counted in people. The rest are counted "
            "in the rows that the cap left. The synthetic table gives people with many rows their "
            "weight back, so its counts are larger and its shares may differ.",
        )
    if weight := ledger.parameters.get("weight"):
        capped = tag(
            "p.note",
            "Each real row counts by its weight in ",
            name(str(weight)),
            f", capped at {ledger.parameters['max_weight']:g}. The counts are scaled so that a row "
            "of the noisy mean weight is 1.",
        )
    ids = [name(column.name) for column in model.descriptor.columns if not column.attributes]
    return section(
        "Each column",
        tag(
            "p.lead",
            "Bars are the model's counts, which the synthetic rows follow. Error bars come from "
            f"each column's own noisy counts: on average at least {1 - MISS:.0%} of them hold the "
            "real table's count. A value too rare to tell from the noise has none. Numbers and "
            "dates have a bar for each bin, whose area is its count: the scale fits the narrowest.",
        ),
        capped,
        tag("p.note", "A column that a rule works out is shown by its own noisy counts.")
        if model.descriptor.setters
        else None,
        legend(("model", "the model"), ("whisker", "where the real count lies")),
        tag("div.cards", pictures),
        tag("p.note", "Ids are numbered afresh: ", joined(ids, ", "), ".") if ids else None,
    )


def signing(digest: str) -> Content:
    return section(
        "Review",
        tag("p.lead", "This page describes the model file whose SHA-256 is ", tag("code", digest)),
        tag("div.signing", (tag("div", line) for line in ("Reviewed by", "Date", "Signature"))),
    )


def release_page(model: Model, digest: str) -> str:
    """The report's HTML. `digest` is the model file's."""
    ledger = model.ledger
    assert ledger and ledger.epsilon is not None and ledger.delta is not None
    people = ledger.parameters.get("noisy_people")
    return page(
        "Release report",
        banner(ledger),
        tiles(
            (f"ε = {ledger.epsilon:g}", "the privacy budget"),
            (f"δ = {ledger.delta:g}", "the slack in it"),
            *([(f"{people:,}", "people, by a noisy count")] if people is not None else []),
            (f"{model.rows:,}", "rows, by a noisy count"),
            (f"{len(model.descriptor.columns):,}", "columns"),
        ),
        *terms(ledger, "row" if ledger.unit == ONE_ROW else "person"),
        section("Rules", rules) if (rules := rule_table(model.descriptor, ledger)) else None,
        _histories(model, ledger),
        _dependencies(model, ledger),
        retention(ledger),
        _columns(model, ledger),
        signing(digest),
        private=not ledger.seeded,
    )
