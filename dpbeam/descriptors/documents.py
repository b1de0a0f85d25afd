"""Opens what users store: versioned JSON that dpbeam wrote, and YAML that they did."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from dpbeam.errors import UserError

_NAMES = {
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


class _TextLoader(yaml.BaseLoader):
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


def load_yaml(content: bytes) -> Any:
    return yaml.load(content, _TextLoader)


@contextmanager
def in_file(name: str, what: str) -> Iterator[None]:
    """An error in the block, YAML's too, says which file it is about."""
    try:
        yield
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{name}, line {mark.line + 1}" if mark else name
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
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
