"""Opens what users store: versioned JSON that dpbeam wrote, and YAML or JSON that they did."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from dpbeam.descriptors.unicode import decode, nfc
from dpbeam.errors import UserError

MAX_BYTES = 16 << 20
MAX_VALUES = 1_000_000
MAX_DEPTH = 32

_NAMES = {
    "dpbeam.database_model": "model of a database",
    "dpbeam.descriptor": "descriptor",
    "dpbeam.history": "budget file",
    "dpbeam.ledger": "ledger",
    "dpbeam.model": "model",
    "dpbeam.stream_state": "stream state",
}


def read_local(path: str | os.PathLike[str], what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UserError(
            f"Cannot read the {what} {path}: {error.strerror}. Check the path."
        ) from None


class _TextLoader(yaml.CBaseLoader):
    """Reads every scalar as the text that was typed: `NO` is Norway, and `010` keeps its zero."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value!r} is there twice", key.start_mark
                    )
                seen.add(key.value)
        fields = super().construct_mapping(node, deep)
        merges = any(key.value == "<<" and not getattr(key, "style", None) for key, _ in node.value)
        merged = fields.pop("<<") if merges else {}
        return {**merged, **fields} if isinstance(merged, dict) else fields


def _check_size(values: int, characters: int, depth: int) -> None:
    if values > MAX_VALUES or characters > MAX_BYTES:
        raise UserError(
            f"It holds over {MAX_VALUES:,} values or {MAX_BYTES >> 20} MB, with any aliases "
            "written out, which is the limit. Shorten it."
        )
    if depth > MAX_DEPTH:
        raise UserError(f"It is nested over {MAX_DEPTH} deep, which is the limit. Flatten it.")


def _check_yaml(text: str) -> None:
    """Measures the document as its aliases would expand it, before anything is built."""
    values = characters = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    opened = []
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, earlier_values, earlier_characters = opened.pop()
            anchored[anchor] = values - earlier_values, characters - earlier_characters
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.ScalarEvent):
                anchored[event.anchor] = 1, len(event.value)
            more_values, more_characters = anchored.get(event.anchor, (1, 0))
            values, characters = values + more_values, characters + more_characters
        _check_size(values, characters, len(opened))


def normalized(document: Any) -> Any:
    """A copy with every text in NFC, as cells and column names are. It must be within limits."""
    values = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal values
        values += 1
        _check_size(values, 0, depth)
        if isinstance(value, Mapping):
            return {copy(key, depth): copy(item, depth + 1) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(copy(item, depth + 1) for item in value)
        return nfc(value) if isinstance(value, str) else value

    return copy(document, 0)


def load_yaml(content: bytes) -> Any:
    """YAML that a user wrote, or JSON. Numbers stay the texts that were typed."""
    _check_size(0, len(content), 0)
    text = decode(content)
    try:
        document = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        try:
            _check_yaml(text)
            document = yaml.load(text, _TextLoader)
        except yaml.MarkedYAMLError as error:  # libyaml puts the end on a line of its own
            line = min(error.problem_mark.line, text.rstrip().count("\n"))  # type: ignore[union-attr]
            error.problem_mark = yaml.Mark("", 0, line, 0, None, 0)
            raise
    return normalized(document)


@contextmanager
def in_file(name: str, what: str) -> Iterator[None]:
    """An error in the block, YAML's too, says which file it is about."""
    try:
        yield
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{name}, line {mark.line + 1}" if mark else name
        problem = getattr(error, "problem", None) or "it holds a control character"
        raise UserError(f"{place}: not valid YAML: {problem}. Correct the {what}.") from None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def check_version(what: str, version: object, newest: int) -> None:
    if isinstance(version, str) and version.isdecimal():  # as YAML is read
        version = int(version)
    if not isinstance(version, int) or not 1 <= version <= newest:
        raise UserError(
            f"This {what} has format version {version!r}, and this dpbeam reads up to version "
            f"{newest}. Upgrade dpbeam."
        )


@contextmanager
def read_document(text: str | bytes, format_name: str, newest: int) -> Iterator[dict[str, Any]]:
    """Yield the document's fields. A wrong or absent field in the block reports damage."""
    what = _NAMES.get(format_name, format_name.removeprefix("dpbeam."))
    try:
        opening = text[:200] if isinstance(text, str) else text[:200].decode("latin-1")
        fields = json.loads(text) if "{" in opening[:8] or not opening.strip() else {}
        if (found := str(fields.pop("format", None))) != format_name:
            other = f"a {_NAMES[found]}, " if found in _NAMES else ""
            raise UserError(f"This is {other}not a dpbeam {what}. Check that it is the right file.")
        check_version(what, fields.pop("version"), newest)
        yield fields
    except UserError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise UserError(
            f"This {what} is damaged ({type(error).__name__}: {error}). Restore it from a copy."
        ) from None
