"""dpbeam and its peers on the same tables and budgets: time, memory and error.

Runs that are in the results folder are not repeated, so the same command resumes. Ours are redone
when dpbeam's source changes. A peer's output is kept, and is then scored again.
"""

import argparse
import functools
import json
import math
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks import standings
from benchmarks.journal import DONE, FAILED, OURS, Cell, Journal, Run, version_of
from benchmarks.peers import environments
from benchmarks.peers.briefing import Briefing
from benchmarks.peers.environments import PEERS
from benchmarks.scoring import Yardstick, read_table
from benchmarks.timing import DPBEAM, attempt, data_folder, measure

DELTA = 1e-9
EPSILONS = (1.0, 0.1, 10.0)
PEER_MECHANISMS = {"short-aim": ("dpmm",), "mst": PEERS, "aim": PEERS}
OUR_MECHANISMS = ("aim", "mst", "swift", "independent", standings.TOLD)


class Table(NamedTuple):
    file: str
    schema: str | Path | None = None


TABLES = {
    standings.CODED: Table("adult/adult_coded.csv.gz", "adult/adult_coded_domain.json"),
    standings.RAW: Table("adult/adult.csv.gz"),
    standings.DECLARED: Table(
        "adult/adult.csv.gz", Path(__file__).resolve().with_name("adult_schema.yaml")
    ),
    "acs": Table("nist_acs/national2019.csv.gz"),
    "bank": Table("mi_adaptive/bank.csv.gz"),
    "flights": Table("nycflights13/flights.parquet"),
    "ddos": Table("mi_adaptive/ddos_standin.csv.gz"),
}


class Bench:
    def __init__(self, data: Path, journal: Journal) -> None:
        self._data, self._journal = data, journal
        self._yardstick = functools.cache(lambda file: Yardstick(data / file))
        self._briefing = functools.cache(self._brief)

    def _brief(self, table: Table) -> Briefing:
        sizes = json.loads((self._data / table.schema).read_text()) if table.schema else {}
        return Briefing(read_table(self._data / table.file), sizes)

    def _command(self, cell: Cell, output: Path, scratch: Path) -> list[object]:
        table = TABLES[cell.table]
        if cell.tool != OURS:
            job = self._briefing(table).job(scratch, output, cell.mechanism, cell.epsilon, DELTA)
            return [*environments.command(cell.tool), job]
        command = [*DPBEAM, "synthesize", self._data / table.file, "-o", output, "--quiet"]
        command += ["--epsilon", cell.epsilon, "--delta", DELTA]
        schema = table.schema and self._data / table.schema
        if cell.mechanism != standings.TOLD:
            command += ["--mechanism", cell.mechanism]
        elif not schema:
            schema = scratch / "schema.yaml"
            measure([*DPBEAM, "schema", self._data / table.file, "-o", schema, "--public"])
            # These tables are public, and every peer is told the same facts for free.
            declared = yaml.safe_load(schema.read_text(encoding="utf-8"))
            del declared["origin"]
            schema.write_text(yaml.safe_dump(declared, sort_keys=False), encoding="utf-8")
        return command + (["--schema", schema] if schema else [])

    def _scored(self, cell: Cell, run: Run, output: Path) -> Run:
        table = TABLES[cell.table]
        drawn = read_table(output) if cell.tool == OURS else self._briefing(table).read(output)
        errors = self._yardstick(table.file).errors(drawn)
        return replace(run, errors=errors, scored_by=version_of(OURS))

    def run(self, cell: Cell, number: int, cap: float) -> Run:
        journal = self._journal
        with tempfile.TemporaryDirectory() as scratch:
            output = journal.path(cell, number, ".csv")
            if cell.tool == OURS:
                is_parquet = TABLES[cell.table].file.endswith(".parquet")
                output = Path(scratch, "out.parquet" if is_parquet else "out.csv")
            with journal.path(cell, number, ".log").open("wb") as log:
                outcome = attempt(self._command(cell, output, Path(scratch)), cap, log)
            status = outcome.stopped_for or (FAILED if outcome.exit_code else DONE)
            run = Run(status=status, cost=outcome.cost, cap=cap)
            if status == DONE and cell.tool == OURS:
                run = self._scored(cell, run, output)
        journal.put(cell, number, run)
        return run

    def score_peer(self, cell: Cell) -> None:
        run = self._journal.get(cell, 0)
        if run and run.status == DONE and run.scored_by != version_of(OURS):
            self._journal.put(cell, 0, self._scored(cell, run, self._journal.path(cell, 0, ".csv")))


def _cells(tables: list[str], epsilons: list[float], tools: list[tuple[str, str]]) -> list[Cell]:
    return [
        Cell(table, epsilon, tool, mechanism)
        for tool, mechanism in tools
        for epsilon in epsilons
        for table in tables
        if table != standings.DECLARED or (tool == OURS and epsilon == 1)
    ]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    data_folder(parser)
    add = parser.add_argument
    add("--results", type=Path, default=environments.TOOLS / "results", help="default: %(default)s")
    add("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    add("--epsilons", nargs="+", type=float, default=EPSILONS)
    add(
        "--tools",
        nargs="*",
        choices=[OURS, *PEERS],
        default=[OURS, *PEERS],
        help="none: only report",
    )
    add("--mechanisms", nargs="+", choices=OUR_MECHANISMS, default=["aim"], help="of ours")
    add("--peer-mechanisms", nargs="+", choices=PEER_MECHANISMS, default=PEER_MECHANISMS)
    add("--runs", type=int, default=5, help="of ours, in each cell. A peer runs once.")
    add("--cap", type=float, default=330, help="seconds a run. A higher cap retries stopped runs.")
    add("--minutes", type=float, default=math.inf, help="stop after this long, and report")
    add("--retry", action="store_true", help="repeat the runs that failed")
    add("--no-report", action="store_true", help="leave scoring the peers for later")
    return parser


def main() -> None:
    options = _parser().parse_args()
    deadline = time.monotonic() + options.minutes * 60
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped. The same command resumes."))
    if lacking := [
        t.file for t in map(TABLES.get, options.tables) if not (options.data / t.file).exists()
    ]:
        sys.exit(f"There is no {lacking[0]} in {options.data}. Give --data the folder of tables.")
    journal = Journal(options.results)
    bench = Bench(options.data, journal)
    ours = [(OURS, mechanism) for mechanism in options.mechanisms]
    peers = [(peer, name) for name in options.peer_mechanisms for peer in PEER_MECHANISMS[name]]
    cells = _cells(options.tables, options.epsilons, ours + peers)

    # Every cell of ours gets a first run before any gets a second, so a short sitting covers all.
    queue = [(cell, n) for n in range(options.runs) for cell in cells if cell.tool == OURS]
    queue += [(cell, 0) for cell in cells if cell.tool != OURS]
    for cell, number in queue:
        last = journal.get(cell, number)
        is_due = (
            last is None
            or (last.status == "time" and last.cap < options.cap)
            or (last.status == FAILED and options.retry)
        )
        left = deadline - time.monotonic()
        if cell.tool in options.tools and is_due and left > 0:
            run = bench.run(cell, number, min(options.cap, left))
            print(*cell, f"{run.status}, {run.cost.seconds:.1f} s", file=sys.stderr, flush=True)
            if run.status == "time" and left < options.cap:
                # --minutes ran out, which says nothing about the tool.
                journal.restore(cell, number, last)

    if not options.no_report:
        for cell in cells:
            if cell.tool != OURS:
                bench.score_peer(cell)
        print(standings.report({cell: journal.runs(cell) for cell in cells}))


if __name__ == "__main__":
    main()
