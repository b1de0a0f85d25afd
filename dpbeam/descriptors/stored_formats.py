"""Dataclasses to and from the JSON of a stored format. pydantic checks each field."""

import functools
import json
import os
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from dpbeam.errors import UserError

T = TypeVar("T")
_adapter: Any = functools.cache(pydantic.TypeAdapter)


def to_fields(value: object) -> dict[str, Any]:
    return _adapter(type(value)).dump_python(value, mode="json", by_alias=True)


def from_fields(kind: type[T], fields: Any) -> T:
    try:
        return _adapter(kind).validate_python(fields)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def write_document(format_name: str, version: int, fields: dict[str, Any], **style: Any) -> str:
    document = {"format": format_name, "version": version, **fields}
    return json.dumps(document, allow_nan=False, **style) + "\n"


def save_text(path: str | os.PathLike[str], text: str, overwrite: bool) -> None:
    """Whole or not at all. What cost budget cannot be made again, so it is not replaced unasked."""
    if not overwrite and os.path.exists(path):
        raise UserError(
            f"{path} exists, and cannot be made again. Choose another path, or pass overwrite=True."
        )
    staged = Path(path).with_name(f".dpbeam-tmp-{os.urandom(8).hex()}")
    try:
        staged.write_text(text, encoding="utf-8")
        staged.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Check the path.") from None
    finally:
        staged.unlink(missing_ok=True)
