"""A job under audit: its settings, and the ways to run it on any table."""

import contextlib
import datetime
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

import dpbeam
from dpbeam import transforms
from dpbeam.algorithms.histograms.config import load_config
from dpbeam.algorithms.histograms.layout import Layout
from dpbeam.audit import outcomes
from dpbeam.audit.inputs import Form, is_typed
from dpbeam.audit.outcomes import Outcome
from dpbeam.audit.patching import wrapping
from dpbeam.descriptors.header import Header
from dpbeam.descriptors.schema import Schema
from dpbeam.errors import UserError
from dpbeam.pipelines import schema as learning
from dpbeam.pipelines.anonymize import job as anonymizing
from dpbeam.privacy.accountant import DEFAULT_DELTA
from dpbeam.privacy.randomness import Key

_WORKERS = 3
_ONE_FILE = Form()


class Runner(Protocol):
    def __call__(self, table: pa.Table, form: Form = _ONE_FILE, **changes: Any) -> Outcome:
        """`changes` are to settings, such as `force`. Those that the job lacks are passed over."""


def _keyed(start: Callable[[pa.Table, Form, dict[str, Any]], Outcome]) -> Runner:
    """A `seed` fixes the key without the job's knowing, so that it runs as it does for users."""

    def run(table: pa.Table, form: Form = _ONE_FILE, **changes: Any) -> Outcome:
        seed = changes.get("seed")
        with wrapping(Key, "draw", lambda draw, *_, **__: draw(seed)):
            return start(table, form, changes | {"seed": None})

    return run


class Command(NamedTuple):
    """A parsed command line."""

    name: str
    header: Header
    run: Callable[..., str]
    """From an input, a folder for all outputs, and changes to settings. Returns the main output."""


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    header: Header
    settings: Mapping[str, Any]
    """As the call in memory takes them."""
    in_memory: Runner | None = None
    on_files: Runner | None = None
    guarantee: str = "differential_privacy"
    """What it claims, if it keeps no ledger."""

    @classmethod
    def of_call(
        cls, function: Callable[..., Any], header: Header, name: str = "", **settings: Any
    ) -> "Job":
        known = inspect.signature(function).parameters

        @_keyed
        def run(table: pa.Table, form: Form, changes: dict[str, Any]) -> Outcome:
            given = {key: value for key, value in (settings | changes).items() if key in known}
            return outcomes.in_memory(functools.partial(function, **given), header, table, form)

        return cls(name=name or function.__name__, header=header, settings=settings, in_memory=run)

    @classmethod
    def of_command(cls, command: Command, folder: Path) -> "Job":
        @_keyed
        def run(table: pa.Table, form: Form, changes: dict[str, Any]) -> Outcome:
            changes = {"workers": _WORKERS if form.several else 1} | changes
            if not (form.guessed or is_typed(command.header)):
                changes |= {"separator": command.header.separator or ",", "header_rows": 1}
            own = functools.partial(command.run, **changes)
            return outcomes.on_files(own, command.header, table, form, folder)

        name, header, function = command.name, command.header, _SEAMS[command.name].function
        settings = _overhear(_SEAMS[name], run, header)
        in_memory = function and cls.of_call(function, header, **settings).in_memory
        return cls(name=name, header=header, settings=settings, in_memory=in_memory, on_files=run)

    @property
    def cheapest(self) -> Runner:
        runner = self.in_memory or self.on_files
        assert runner
        return runner

    @functools.cached_property
    def schema(self) -> Schema:
        return dpbeam.load_schema(self.settings.get("schema"))

    @functools.cached_property
    def layout(self) -> Layout | None:
        """Of combined histograms."""
        if (config := self.settings.get("config")) is None:
            return None
        people = (self.settings.get(key) for key in ("person_id", "max_rows_per_person"))
        config = load_config(config).overridden(*people)
        return Layout.of(config, self.header, self.schema, self.settings.get("exclude"))

    def column(self, setting: str) -> str | None:
        """The column that a setting names, as the header spells it."""
        name = self.settings.get(setting)
        return None if name is None else self.header.resolve(name, setting)

    @functools.cached_property
    def person(self) -> str | None:
        return self.layout.person if self.layout else self.column("person_id")

    @functools.cached_property
    def released(self) -> list[str]:
        """The columns whose cells shape the output."""
        given = self.settings
        if self.layout:
            names = self.layout.header.names
        elif "quasi_identifiers" in given:
            chosen = [*given["quasi_identifiers"], given["sensitive"], *(given.get("keep") or ())]
            names = self.header.select(chosen).names
        else:
            names = self.schema.select(self.header, *map(given.get, ("columns", "exclude"))).names
        return [name for name in names if name not in (self.person, self.column("weight"))]

    @property
    def replaces(self) -> bool:
        """Whether its neighbours replace a row, where others add a person."""
        return self.name == "perturb"

    def asked(self, **changes: Any) -> tuple[float, float]:
        """The ε and δ of the settings."""
        given = {**self.settings, **changes}
        delta = given.get("delta")
        return math.fsum(np.ravel(given["epsilon"])), DEFAULT_DELTA if delta is None else delta


def _of_anonymizing(given: dict[str, Any]) -> dict[str, Any]:
    roles, method = given["roles"], asdict(given["method"])
    if (start := method.get("start")) is not None:
        method["start"] = datetime.datetime.fromtimestamp(start, datetime.UTC).isoformat()
    named = {key: value for key, value in vars(roles).items() if key != "header"}
    return named | method | {"mode": "safe" if "epsilon" in method else "classic"}


def _of_learning(given: dict[str, Any]) -> dict[str, Any]:
    names = ("columns", "exclude", "person_id", "epsilon", "delta", "schema")
    return {name: getattr(given["config"], name) for name in names}


class _Seam(NamedTuple):
    """Where a command hands on its settings, once it has parsed and loaded them."""

    owner: Any
    name: str
    function: Callable[..., Any] | None
    """The same job in memory."""
    settings: Callable[[dict[str, Any]], dict[str, Any]] = dict


_SEAMS = {
    "synthesize": _Seam(transforms.Synthesize, "__init__", dpbeam.synthesize),
    "schema": _Seam(learning, "learn_schema", None, _of_learning),
    "histograms": _Seam(transforms.CombineHistograms, "__init__", dpbeam.histograms),
    "cluster": _Seam(transforms.Cluster, "__init__", dpbeam.cluster),
    "perturb": _Seam(transforms.Perturb, "__init__", dpbeam.perturb),
    "anonymize": _Seam(anonymizing.Job, "__init__", dpbeam.anonymize, _of_anonymizing),
}
COMMANDS = (*_SEAMS, "synthesize-tables")


class _Heard(Exception):
    pass


def _overhear(seam: _Seam, run: Runner, header: Header) -> dict[str, Any]:
    """Starts the command on no rows, and stops it at the seam. So no option is parsed twice."""
    heard: dict[str, Any] = {}

    def stop(original: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        heard.update(inspect.signature(original).bind(*arguments, **options).arguments)
        heard.pop("self", None)
        raise _Heard

    empty = pa.schema({own.name: own.stored or pa.string() for own in header.fields}).empty_table()
    with contextlib.suppress(_Heard), wrapping(seam.owner, seam.name, stop):
        raise run(empty).refusal or UserError(
            "These settings claim no guarantee, so there is nothing to audit. Give --epsilon."
        )
    return seam.settings(heard)
