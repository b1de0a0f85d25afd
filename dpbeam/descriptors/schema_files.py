"""Loads a schema: dpbeam's own, a codebook, or the domain file of NIST, mbi or dpsynth."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dpbeam.descriptors.codebooks import from_dictionary, from_table, is_dictionary
from dpbeam.descriptors.documents import in_file, load_yaml, normalized, read_local
from dpbeam.descriptors.schema import Fingerprint, Schema
from dpbeam.errors import UserError

SchemaLike = Schema | Mapping[str, Any] | str | os.PathLike[str] | None
_MAX_DOMAIN_SIZE = 1_000_000


def _read_fingerprint(entry: Mapping[str, Any]) -> Fingerprint:
    fingerprint = Fingerprint(tuple(map(str, entry["columns"])), tuple(entry["rows"]))
    if not all(re.fullmatch(r"\d{1,9}-\w+", digest) for digest in fingerprint.rows):
        raise TypeError
    return fingerprint


def _from_nist(columns: Mapping[str, Any]) -> dict[str, Any]:
    def convert(entry: Mapping[str, Any]) -> dict[str, Any]:
        if entry.get("kind") == "id":
            return {"type": "id"}
        if "values" in entry:
            return {"type": "category", "values": entry["values"]}
        dtype = str(entry.get("dtype", ""))
        if "int" not in dtype and "float" not in dtype:
            return {"type": "category"}
        bounds = {key: entry[key] for key in ("min", "max") if key in entry}
        return {"type": "integer" if "int" in dtype else "float", "decimal_mark": ".", **bounds}

    return {name: convert(entry) for name, entry in columns.items()}


def _from_mbi(sizes: Mapping[str, Any]) -> dict[str, Any]:
    if sum(map(int, sizes.values())) > _MAX_DOMAIN_SIZE:
        raise UserError(
            f"The domain's sizes add up to over {_MAX_DOMAIN_SIZE:,}. Declare its largest columns "
            "as integers."
        )
    return {
        name: {"type": "category", "values": range(int(size)), "nullable": False}
        for name, size in sizes.items()
    }


def _from_dpsynth(attributes: Mapping[str, Any]) -> dict[str, Any]:
    def convert(entry: Mapping[str, Any]) -> dict[str, Any]:
        if "possible_values" in entry:
            values = [v for v in entry["possible_values"] if v not in (None, "null", "~", "")]
            return {"type": "category", "values": values}
        if "min_value" in entry:
            type = "integer" if entry.get("dtype") == "int" else "float"
            return {"type": type, "min": entry["min_value"], "max": entry.get("max_value")}
        return {"type": "text" if "max_tokens" in entry else "category"}

    return {name: convert(entry) for name, entry in attributes.items()}


def _in_our_form(document: Any) -> Any:
    if not isinstance(document, Mapping) or not document:
        return document
    entries = list(document.values())
    if (
        isinstance(document.get("columns"), Mapping)
        or isinstance(document.get("rules"), list)
        or list(document) == ["unknown"]
    ):
        return document
    if all(str(entry).isdecimal() for entry in entries) and "version" not in document:
        return {"columns": _from_mbi(document)}
    nist = document.get("schema")
    if isinstance(nist, Mapping) and all(
        isinstance(e, Mapping) and "dtype" in e for e in nist.values()
    ):
        return {"columns": _from_nist(nist)}
    marks = {"possible_values", "min_value", "default_value", "max_tokens"}
    if all(isinstance(e, Mapping) for e in entries) and any(marks & e.keys() for e in entries):
        return {"columns": _from_dpsynth(document)}
    return document


def _schema_of(document: Any) -> Schema:
    if is_dictionary(document):
        return replace(Schema.from_dict({"columns": from_dictionary(document)}), lenient=True)
    schema = Schema.from_dict(_in_our_form(document))
    if not (schema.origin and "fingerprints" in document["origin"]):
        return schema
    try:
        fingerprints = tuple(map(_read_fingerprint, document["origin"]["fingerprints"]))
    except (TypeError, KeyError):
        raise UserError("The schema's origin is damaged. Restore it from a copy.") from None
    return replace(schema, fingerprints=fingerprints)


def parse_schema(content: bytes, name: str) -> Schema:
    with in_file(name, "schema"):
        if name.lower().endswith((".csv", ".tsv")):
            return replace(Schema.from_dict({"columns": from_table(content)}), lenient=True)
        return _schema_of(load_yaml(content))


def load_schema(source: SchemaLike) -> Schema:
    """A schema from a local file's path, or from the same content as a dict."""
    if source is None or isinstance(source, Schema):
        return source or Schema()
    if isinstance(source, Mapping):
        return _schema_of(normalized(source))
    return parse_schema(read_local(source, "schema"), os.fspath(source))
