"""Tells a retry from a new job, so that one which was committed is not made again."""

import contextlib
import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import typer

from dpbeam.cli import display, results
from dpbeam.cli import options as o
from dpbeam.errors import UserError
from dpbeam.formats.sql import is_url, without_passwords

_NO_MATTER = ("job", "as_json", "quiet", "workers", "max_epsilon", "max_delta")
_READ_WHOLE = ("schema", "config")


def digest_of_job(context: typer.Context) -> str:
    """Of all that decides what is released, but for the rows. A ledger may show it."""
    from dpbeam.pipelines.inputs import read_file
    from dpbeam.transforms.filesystems import locate

    # An option that is left alone is not named, so a later version gives the same digest.
    defaults = {own.name: own.default for own in context.command.params}
    given: dict[str, Any] = {
        name: value
        for name, value in context.params.items()
        if name not in _NO_MATTER and value not in (None, (), [], defaults[name])
    }
    for name in given.keys() & {"input", "tables", "model", "output"}:
        own = given[name]
        given[name] = without_passwords(own) if is_url(own) else locate(own)[1]
    for name in given.keys() & _READ_WHOLE:
        given[name] = hashlib.sha256(read_file(given[name])).hexdigest()
    text = json.dumps([context.info_name, given], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()


def _committed(context: typer.Context) -> str | None:
    """The ledger of a whole release at the output."""
    from dpbeam.cli.databases import committed_in_database
    from dpbeam.formats.sink import Destination
    from dpbeam.transforms.filesystems import locate

    if is_url(output := context.params["output"]):
        return committed_in_database(context)
    places = (Destination.at(*locate(own)) for own in (output, output.rstrip("/") + "/"))
    return next(filter(None, (own.committed() for own in places)), None)


def _has_new_rows(context: typer.Context) -> bool | None:
    """Whether a file of the input is newer than the release. None where files cannot tell."""
    from dpbeam.formats.files import seconds_of
    from dpbeam.formats.sink import ledger_path_of
    from dpbeam.transforms.filesystems import locate

    given = context.params
    input, output = given.get("input") or given.get("tables") or given["model"], given["output"]
    if is_url(input) or is_url(output):
        return None
    if "tables" in given:
        paths = [*o.database_of(context, input).files]
    else:
        paths = (
            [input] if "model" in given else [i.path for i in o.inputs_of(context).open()[1].infos]
        )
    ledgers = (ledger_path_of(own) for own in (output, output.rstrip("/") + "/"))
    made, read = (
        max(seconds_of(info) for files, path in map(locate, own) if (info := files.info(path)))
        for own in (ledgers, paths)
    )
    return read > made


def _is_done(context: typer.Context, engine: Any, ledger: str) -> bool:
    from dpbeam.pipelines.history import digest_of

    given, entry = context.params, engine.history and engine.history.last_of_job()
    is_ours = entry and entry.ledger == digest_of(ledger.encode())
    if entry and not (entry.ledger or given["overwrite"]):  # killed just after its commit
        is_ours = engine.history.totals().is_last_at_its_output(entry)
    with contextlib.suppress(ValueError, AttributeError):
        is_ours = is_ours or (engine.tag and json.loads(ledger).get("job") == engine.tag)
    if not is_ours or given["run_id"]:
        return bool(is_ours)
    if given["overwrite"]:
        return bool(given["job"]) and _has_new_rows(context) is False
    return not _has_new_rows(context)


def _mark(context: typer.Context, engine: Any) -> None:
    """A database's ledger was marked as it was loaded."""
    from dpbeam.formats.sink import Destination
    from dpbeam.privacy.ledger import Ledger
    from dpbeam.transforms.filesystems import locate

    output = context.params["output"]
    for own in () if is_url(output) or not engine.tag else (output, output.rstrip("/") + "/"):
        if text := (place := Destination.at(*locate(own))).committed():
            place.put_ledger(replace(Ledger.from_json(text), job=engine.tag).to_json())
            place.discard()
    if engine.history and (text := _committed(context)):
        engine.history.note_ledger(text)


def run_once(context: typer.Context, run: Callable[[], None]) -> None:
    """For a job that has a --job, a --run-id or a budget file. Any other is just run."""
    from dpbeam.privacy.ledger import Ledger

    given = context.params
    is_kept = given["job"] or given["run_id"] or given.get("budget_file")
    is_live = given.get("watch") or "-" in (given.get("input"), given["output"])
    is_free = context.info_name == "schema" and given["epsilon"] is None
    if given["run_id"] and (is_live or is_free):
        raise UserError("--run-id is for a job that ends with one release. Leave it out.")
    if not (is_kept and given["output"]) or is_live or is_free:
        return run()
    o.engine_of(context)  # it sets up the filesystems
    context.meta[o.JOB] = digest_of_job(context)
    engine = o.engine_of(context)
    with engine.history.running_alone() if engine.history else contextlib.nullcontext():
        if not ((text := _committed(context)) and _is_done(context, engine, text)):
            run()
            return _mark(context, engine) if results.has_released() else None
        if engine.history and engine.history.last_of_job():
            display.show_totals(engine.history.note_ledger(text), quiet=True)
    name = without_passwords(given["output"])
    results.record(
        status="already_done", output=name, ledger=json.loads(Ledger.from_json(text).to_json())
    )
    return display.say(
        f"This job has already released {name}, so nothing was done and no budget was spent. For "
        "a new release, change the output, or pass --overwrite with a new --run-id."
    )
