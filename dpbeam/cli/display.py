"""What the terminal shows. Names and paths are printed as plain text, never as markup."""

import contextlib
import json
import math
import os
import sys
import textwrap
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from dpbeam.cli import results
from dpbeam.errors import RulesNotKept
from dpbeam.reports import words

if TYPE_CHECKING:
    from dpbeam.pipelines.history import Totals
    from dpbeam.privacy.ledger import Ledger

NOT_PRIVATE = "These figures come from the real table without noise. They are not private."
_QUIET_SECONDS = 5


def plain(text: str) -> str:
    """`text` with control codes as escapes, since a column's name could hold them."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    print(plain(text))


def tell(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    results.record_warning(text)
    tell(f"Warning: {text}")


def no_progress(stage: str, done: float) -> None:
    pass


@contextlib.contextmanager
def _bars(terminal: TextIO) -> Iterator[Callable[[str, float], None]]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        "{task.description}",
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=Console(file=terminal), redirect_stderr=False, transient=True
    ) as bars:
        task, stages, lock = bars.add_task("Running", total=None), set(), threading.Lock()

        def advance(stage: str, done: float) -> None:
            with lock:
                if stage not in stages:
                    stages.add(stage)
                    bars.update(task, description=stage, total=1.001, completed=0)
                bars.advance(task, done)

        yield advance


def _lines(terminal: TextIO) -> Callable[[str, float], None]:
    """For a log: a line every few seconds, and none for a short job."""
    totals: dict[str, float] = {}
    shown, lock = time.monotonic(), threading.Lock()

    def advance(stage: str, done: float) -> None:
        nonlocal shown
        with lock:
            totals[stage] = totals.get(stage, 0) + done
            if time.monotonic() - shown > _QUIET_SECONDS:
                shown = time.monotonic()
                print(f"{stage}: {min(totals[stage], 1):.0%}", file=terminal, flush=True)

    return advance


@contextlib.contextmanager
def _telling_of_rules(terminal: TextIO) -> Iterator[None]:
    """A rule that cannot be kept is told of at once, while the job can still be stopped."""
    told, usual = set(), warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if category is not RulesNotKept:
            usual(message, category, *where)
        elif (text := str(message)) not in told:
            told.add(text)
            print(plain(f"Warning: {text}"), file=terminal, flush=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", RulesNotKept)
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextlib.contextmanager
def progress_display(quiet: bool) -> Iterator[Callable[[str, float], None]]:
    """Shows progress, and hides the tracebacks that Beam's workers print before we explain them."""
    terminal = sys.stderr
    with contextlib.ExitStack() as stack:
        stack.enter_context(_telling_of_rules(terminal))
        if not os.environ.get("DPBEAM_DEBUG"):
            stack.enter_context(
                contextlib.redirect_stderr(stack.enter_context(open(os.devnull, "w")))
            )
        if quiet:
            yield no_progress
        else:
            yield stack.enter_context(_bars(terminal)) if terminal.isatty() else _lines(terminal)


def explain(ledger: "Ledger") -> Iterator[str]:
    name = ledger.guarantee.replace("k_", "k-").replace("_", " ")
    if ledger.epsilon is None:
        yield f"Guarantee: {name}."
    else:
        unit = ledger.unit.removesuffix(", added or removed")
        yield f"Guarantee: {name} at ε = {ledger.epsilon:g}, δ = {ledger.delta:g}, for {unit}."
    if ledger.statement:
        yield textwrap.fill(ledger.statement, 100, initial_indent="  ", subsequent_indent="  ")
    if ledger.epsilon is not None:
        who = "such unit" if "hangs from" in ledger.unit else "person"
        if ledger.epsilon > words.LARGEST_USEFUL_EPSILON:
            yield f"  {words.NO_PROTECTION}"
        elif not ledger.statement:
            yield (
                f"  Adding or removing one {who} makes any outcome at most "
                f"{words.odds(ledger.epsilon)} times as likely"
                + (f",\n  give or take a chance of {ledger.delta:g}." if ledger.delta else ".")
            )
        if ledger.unit.startswith("one row") and who == "person":
            yield "  A person with several rows is protected less."
        yield "  Each further release adds to ε."
    if ledger.inherited and ledger.inherited.epsilon:
        yield f"  This includes ε = {ledger.inherited.epsilon:g} spent earlier, on the schema."


def show_retention(ledger: "Ledger") -> None:
    if ledger.columns:
        say("Columns, by noisy shares of their cells:")
    for outcome, meaning in words.RETENTION.items():
        columns = {name: own for name, own in ledger.columns.items() if own["verdict"] == outcome}
        if outcome != "kept":
            columns = dict(sorted(columns.items(), key=lambda item: -item[1]["share"]))
        told = [
            repr(name)
            + f" {own['share']:.{int(own['share'] < 0.1)}%}" * (outcome != "kept")
            + f" ± {own['error']:.1%}" * (outcome == "lost" and own["error"] >= 0.0005)
            for name, own in columns.items()
        ]
        if told:
            line = f"  {meaning}: {', '.join(told)}"
            say(textwrap.fill(line, 100, subsequent_indent="    ", break_long_words=False))


def show_rules(ledger: "Ledger") -> None:
    if ledger.rules:
        say("Rules, with the noisy share of real rows that break each:")
    for own in ledger.rules:
        kept = f", left broken in {own['exceptions']:.1%} of rows" * bool(own["exceptions"])
        source = words.source_of(own)
        source += f" in {own['table']!r}" if "table" in own else ""
        say(f"  {words.breaking(own):>12}  {own['rule']}  # {source}{kept}")


def summarize(ledger: "Ledger | None", output: str, quiet: bool) -> None:
    from dpbeam.formats.sink import ledger_path_of
    from dpbeam.formats.sql import LEDGER_TABLE, is_url

    if ledger is None:
        results.record(status="staged")
        tell("The job was staged, and not run.")
        return
    results.record(output=output, ledger=json.loads(ledger.to_json()))
    for warning in words.folded(ledger.warnings):
        warn(warning)
    if quiet:
        return
    beside = f"in the table {LEDGER_TABLE}" if is_url(output) else ledger_path_of(output)
    say(f"Wrote {output}, and its ledger {beside}.\n")
    for line in explain(ledger):
        say(line)
    if weight := ledger.parameters.get("noisy_weight_of_a_row"):
        say(f"The rows need no weights. Each stands for a weight of about {weight:g}.")
    show_retention(ledger)
    show_rules(ledger)
    for title in ledger._public_data:
        say(f"Assumed public: {title}. The guarantee does not cover it.")
    if ledger.copied:
        say(f"  {len(ledger.copied):,} marginals were copied from it, and the ledger lists them.")
    if ledger.across_rows:
        say("Found along each person's rows, and kept:")
    for fact in ledger.across_rows:
        say(f"  {fact}")
    if (dropped := ledger.parameters.get("noisy_rows_over_cap")) is not None:
        people, cap = (ledger.parameters[k] for k in ("noisy_people", "max_rows_per_person"))
        cut = f"about {dropped:,} rows" if dropped else "next to no rows"
        say(f"About {people:,} people. A cap of {cap:,} each left out {cut}.")
    shares, by_table = words.summed_up(ledger.shares())
    if shares:
        say("Where the budget went:")
    for stage, share in shares.items():
        say(f"  {share:4.0%}  {stage}")
    if by_table:
        say(
            "By table: "
            + ", ".join(f"{name} {share:.0%}" for name, share in by_table.items())
            + "."
        )


def show_totals(totals: "Totals | None", quiet: bool) -> None:
    if totals is None:
        return
    from dpbeam.pipelines.history import rounded_down

    last = totals.releases[-1].cohort if totals.releases else None
    left = None if totals.max_epsilon is None else float(rounded_down(totals.left(last)))
    results.record(
        budget={**totals.total()._asdict(), "releases": len(totals.releases), "left": left}
    )
    if quiet:
        return

    cap = "" if totals.max_epsilon is None else f" of {totals.max_epsilon:g}"
    count, total = len(totals.releases), totals.total()
    plain_sum = math.fsum(entry.epsilon for entry in totals.releases)
    shown = total.epsilon if total.epsilon == plain_sum else math.ceil(total.epsilon * 1e3) / 1e3
    say(
        f"Total so far, over {count} release{'s' * (count != 1)}: ε = {shown:g}{cap}, "
        f"δ = {total.delta:g}."
    )
    if len(totals.cohorts) > 1:
        say(
            f"  That is the most for anybody, if nobody is in two of {len(totals.cohorts)} cohorts."
        )
    elif total.epsilon < plain_sum:
        say(f"  They compose in zCDP, which is tighter than their sum of {plain_sum:g}.")
    if cap:
        cohort = totals.releases[-1].cohort if totals.releases else None
        whom = f" of cohort {cohort!r}" if cohort else ""
        left, rest = totals.left(cohort), (totals.max_epsilon or 0) - totals.total(cohort).epsilon
        why = ", by composition in zCDP" * (left > rest and not math.isclose(left, rest))
        say(f"  Left: one more synthesis{whom} may have ε = {rounded_down(left)}{why}.")
    if any(entry.seeded for entry in totals.releases):
        say("  Some used a seed, so this total is void for anyone who can guess it.")
