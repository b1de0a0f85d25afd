"""Packs a public call's keywords into the one value that the layers under it carry."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from dpbeam.descriptors.schema_files import load_schema

T = TypeVar("T")


def from_arguments(config: type[T], arguments: Mapping[str, Any]) -> T:
    """`config` is a dataclass, whose fields are among the `arguments`. A schema is loaded."""
    given = {f.name: arguments[f.name] for f in dataclasses.fields(config) if f.name in arguments}  # type: ignore[arg-type]
    return config(**given | ({"schema": load_schema(given["schema"])} if "schema" in given else {}))
