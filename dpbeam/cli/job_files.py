"""`--job FILE`: a command's options, in YAML."""

import csv
import io
import os
import re
from collections.abc import Mapping
from typing import Any

import typer

from dpbeam.errors import UserError, did_you_mean

BEAM_OPTIONS = "dpbeam.beam_options"
"""The key, in a context's `meta`, of the Beam options that the file gives."""


def _from_environment(found: re.Match[str]) -> str:
    if found[1] not in os.environ:
        raise UserError(f"It needs the environment variable {found[1]}. Set it.")
    return os.environ[found[1]]


def _text(key: str, value: Any) -> str:
    if isinstance(value, Mapping | list) or value is None:
        raise UserError(f"{key} takes one value, or a list of them.")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return re.sub(r"\$\{(\w+)\}", _from_environment, text)


def _value(parameter: Any, key: str, value: Any) -> Any:
    """A list stands for a repeated option, or for names with commas between."""
    texts = [_text(key, own) for own in (value if isinstance(value, list) else [value])]
    if parameter.multiple or parameter.nargs < 0:
        return texts
    if not isinstance(value, list):
        return texts[0]
    csv.writer(joined := io.StringIO(), lineterminator="").writerow(texts)
    return joined.getvalue()


def read_job(path: str) -> dict[str, Any]:
    from dpbeam.descriptors.documents import in_file, load_yaml, read_local

    content = read_local(path, "job file")
    with in_file(path, "job file"):
        if not isinstance(document := load_yaml(content), Mapping):
            raise UserError("It must give options by name, as in `epsilon: 1`.")
    return dict(document)


def _defaults(context: typer.Context, document: Mapping[str, Any]) -> dict[str, Any]:
    from dpbeam.descriptors.column_spec import read_flag

    known = {
        spelling.lstrip("-").replace("_", "-"): (own, spelling in own.secondary_opts)
        for own in context.command.params
        for spelling in (*own.opts, *own.secondary_opts)
        if spelling != "--job"
    }
    found: dict[str, Any] = {}
    for key, value in document.items():
        if (name := str(key).lstrip("-").replace("_", "-").lower()) not in known:
            hint = did_you_mean(name, known) or " Beam's options go under `beam`."
            raise UserError(f"{context.info_name} has no option {key!r}.{hint}")
        parameter, is_negated = known[name]
        if parameter.name in found:
            raise UserError(f"It gives {key!r} twice. Remove one.")
        found[str(parameter.name)] = own = _value(parameter, key, value)
        if getattr(parameter, "is_flag", False):
            try:
                found[str(parameter.name)] = read_flag(own) != is_negated
            except ValueError:
                raise UserError(f"{key} takes true or false.") from None
    return found


def use_job(context: typer.Context, path: str | None) -> str | None:
    """Its options are the defaults, so the command line wins."""
    from dpbeam.descriptors.documents import in_file

    if path is None:
        return None
    document = read_job(path)
    with in_file(path, "job file"):
        if (command := document.pop("command", context.info_name)) != context.info_name:
            raise UserError(f"It is for the command {command!r}, not for {context.info_name}.")
        if not isinstance(beam := document.pop("beam", {}), Mapping):
            raise UserError("beam takes options by name, as in `beam: {runner: FlinkRunner}`.")
        context.default_map = {**(context.default_map or {}), **_defaults(context, document)}
        context.meta[BEAM_OPTIONS] = [
            f"--{key}" if text == "true" else f"--{key}={text}"
            for key, value in beam.items()
            for own in (value if isinstance(value, list) else [value])
            if (text := _text(key, own)) != "false"
        ]
    return path
