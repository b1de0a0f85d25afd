"""What a job is asked to do, which combinations of that are refused, and what it gives back."""

import datetime
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from dpbeam.algorithms.anonymizing.boxes import Point
from dpbeam.algorithms.anonymizing.castle import Release
from dpbeam.algorithms.anonymizing.measures import Measures
from dpbeam.algorithms.anonymizing.settings import AnonymizationConfig, Safe, seconds_of
from dpbeam.descriptors.axes import Axis
from dpbeam.errors import UserError
from dpbeam.formats.options import ReadOptions, WriteOptions
from dpbeam.pipelines.history import Totals
from dpbeam.privacy.ledger import Ledger

STANDARD = "-"
STAGE = "Anonymising"


@dataclass(frozen=True, kw_only=True)
class Job(AnonymizationConfig):
    """A config, with the input, the outputs and the other options of the command."""

    input: str
    output: str
    reading: ReadOptions = field(default_factory=ReadOptions)
    writing: WriteOptions = field(default_factory=WriteOptions)
    other_inputs: tuple[str, ...] = ()
    """The schema, the hierarchies, the budget file and the like, which no output may replace."""
    ledger_path: str | None = None
    plot_path: str | None = None
    watch: bool = False
    sample_size: int | None = None
    display: bool = False
    history: bool = False
    has_runner_options: bool = False

    def __post_init__(self) -> None:
        method, to_pipe = self.method, self.output == STANDARD
        if self.watch and (self.input == STANDARD or not (to_pipe or self.output.endswith("/"))):
            raise UserError(
                "--watch takes a folder, and has no end. Write to a folder (end OUTPUT in /), or "
                "to standard output (-o -)."
            )
        if self.writing.partition_by and self.publishes_as_it_goes:
            raise UserError("--partition-by needs an input that ends, and a folder. Leave it out.")
        if self.watch and self.sample_size:
            raise UserError("--sample-size needs an input that ends. Use --big-beta with --watch.")
        if self.ledger_path and not to_pipe:
            raise UserError(
                "--ledger is for standard output. Other outputs have theirs beside them."
            )
        here = self.is_live or to_pipe or self.display or self.sample_size
        if here and (self.shards > 1 or self.has_runner_options):
            raise UserError(
                "Standard input and output, --watch, --display and --sample-size run in this "
                "process. Leave out --shards and Beam's options, or use "
                "dpbeam.transforms.Anonymize."
            )
        if self.max_wait is not None and not self.is_live:
            raise UserError("--max-wait is for standard input and --watch. Leave it out.")
        if not isinstance(method, Safe):
            return
        if self.display or self.history or self.sample_size:
            raise UserError(
                "--display, --history and --sample-size belong to classic mode: the proof of safe "
                "mode does not cover them. Leave them out."
            )
        if method.lateness is not None and not self.is_live:
            raise UserError("--lateness is for standard input and --watch. Leave it out.")
        if self.is_live and (
            self.reading.on_bad_row == "error" or self.reading.quotes == "standard"
        ):
            raise UserError(
                "On a live stream, --on-bad-row error and --quotes standard let one record take "
                "others with it, which safe mode's proof does not cover. Leave them out."
            )
        if self.watch and not self.closes_by_clock:
            raise UserError(
                "With --watch, windows close by the clock. Give --window, and with --time-column "
                "also --lateness: how long a window stays open after its end, such as 5m."
            )
        if method.lateness is not None and not method.time_column:
            raise UserError("--lateness needs --time-column: a row is never late for its arrival.")

    @property
    def json_keys(self) -> tuple[str, ...]:
        """In safe mode, no record may decide how the columns are spelt."""
        names = [*self.roles.names, *self.roles.schema.columns] * isinstance(self.method, Safe)
        return tuple(dict.fromkeys(names))

    @property
    def is_live(self) -> bool:
        return self.watch or self.input == STANDARD

    @property
    def closes_by_clock(self) -> bool:
        method = self.method
        if not (self.is_live and isinstance(method, Safe) and method.window):
            return False
        return method.time_column is None or method.lateness is not None

    @property
    def publishes_as_it_goes(self) -> bool:
        return self.output == STANDARD or (self.is_live and self.output.endswith("/"))

    @property
    def runs_on_beam(self) -> bool:
        if self.is_live or self.output == STANDARD:
            return False
        return isinstance(self.method, Safe) or self.shards > 1 or self.has_runner_options


class Scene(NamedTuple):
    """For a picture: the clusters that were open when the input ended, and the latest groups."""

    axes: tuple[Axis, ...]
    open: list[list[Point]]
    released: list[Release]
    history: bool


class Outcome(NamedTuple):
    ledger: Ledger | None
    """None if the job was only staged."""
    measures: Measures | None = None
    scene: Scene | None = None
    totals: Totals | None = None
    """What the budget file holds after this job."""


def start_of_this_window(window: str) -> str:
    """Where rows are timed by their arrival, the first window is the one that is open now."""
    seconds = seconds_of("window", window, 1)
    return datetime.datetime.fromtimestamp(
        time.time() // seconds * seconds, datetime.UTC
    ).isoformat()
