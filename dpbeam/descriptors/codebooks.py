"""A survey's codebook as a schema's columns: a CSV, or a data dictionary in the form of NIST's."""

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

from dpbeam.descriptors.unicode import decode, nfc
from dpbeam.errors import UserError

_HEADINGS = {
    "name": ("variable", "variable name", "column", "column name", "field", "field name", "name"),
    "type": ("type", "data type", "variable type"),
    "value": ("value", "code"),
    "values": ("values", "codes", "choices"),
    "min": ("min", "minimum"),
    "max": ("max", "maximum"),
    "missing": ("missing", "missing values"),
    "format": ("format",),
}
_TYPES = {
    "int": "integer",
    "number": "float",
    "numeric": "float",
    "decimal": "float",
    "continuous": "float",
    "categorical": "category",
    "nominal": "category",
    "string": "category",
    "free text": "text",
    "identifier": "id",
}


def _entry(codes: list[str], facts: dict[str, Any]) -> dict[str, Any]:
    """A code beside a range is not a quantity. Nothing that the codebook lacks may come out."""
    ends = [str(facts[key]) for key in ("min", "max") if key in facts]
    if ends and "type" not in facts:
        facts["type"] = "integer" if all(re.fullmatch(r"-?\d+", end) for end in ends) else "float"
    if facts.get("type") in ("integer", "float") and ends:
        numbers = [code for code in codes if re.fullmatch(r"-?\d+(\.\d+)?", code)]
        lists = {"special": numbers, "markers": [code for code in codes if code not in numbers]}
        return facts | {key: texts for key, texts in lists.items() if texts}
    if codes:
        return facts | {"type": "category", "values": codes}
    if facts.get("type") == "category":
        return {key: v for key, v in facts.items() if key != "ordered"} | {
            "unknown": "redistribute"
        }
    return facts


def is_dictionary(document: Any) -> bool:
    entries = list(document.values()) if isinstance(document, Mapping) else []
    return all(isinstance(entry, Mapping) for entry in entries) and any(
        isinstance(entry.get("values"), Mapping) and isinstance(entry.get("description"), str)
        for entry in entries
    )


def from_dictionary(document: Mapping[str, Any]) -> dict[str, Any]:
    """Each column has a `description`, and `values` from codes to labels, or `min` and `max`."""
    columns = {}
    for name, entry in document.items():
        values = entry.get("values") if isinstance(entry.get("values"), Mapping) else {}
        facts = {key: values[key] for key in ("min", "max") if key in values}
        codes = [str(code) for code in values if code not in facts]
        facts |= {"nullable": False} if values else {"type": "category"}
        columns[name] = _entry(codes, facts)
    return columns


def _rows(content: bytes) -> list[dict[str, str]]:
    text = decode(content)
    separator = max(",;\t", key=text.partition("\n")[0].count)
    try:
        head, *rows = [*csv.reader(io.StringIO(text, newline=""), delimiter=separator)] or [[]]
    except csv.Error as error:
        raise UserError(f"This codebook is not a CSV ({error}). Save it again.") from None
    head = [heading.strip().lower().replace("_", " ") for heading in head]
    places = {
        key: head.index(found[0])
        for key, words in _HEADINGS.items()
        if (found := [word for word in words if word in head])
    }
    if "name" not in places or len(places) < 2:
        raise UserError(
            "A codebook needs a heading `variable`, and some of: type, value, values, min, max, "
            "missing. Rename its first row's cells."
        )
    return [{k: nfc(row[i].strip()) for k, i in places.items() if i < len(row)} for row in rows]


def _codes(cell: str) -> list[str]:
    """From `1=Yes; 2=No`, `1, Yes | 2, No` or `a, b, c`."""
    items = re.split(r"[|;\n]", cell) if re.search(r"[|;\n]", cell) else cell.split(",")
    return [code for item in items if (code := re.split(r"=|,|: ", item)[0].strip())]


def from_table(content: bytes) -> dict[str, Any]:
    """A row for each column, or for each code. A blank name carries on the one above."""
    columns: dict[str, tuple[list[str], dict[str, Any]]] = {}
    spelled: dict[str, str] = {}
    name = ""
    for row in _rows(content):
        if not (name := row.get("name") or name):
            continue
        if (first := spelled.setdefault(name.casefold(), name)) != name:
            raise UserError(f"The codebook has both {first!r} and {name!r}. Spell them alike.")
        codes, facts = columns.setdefault(name, ([], {}))
        facts |= {key: row[key] for key in ("min", "max", "format") if row.get(key)}
        if kind := row.get("type", "").lower():
            ordinal = {"type": "category", "ordered": True}
            facts |= ordinal if kind == "ordinal" else {"type": _TYPES.get(kind, kind)}
        own, missing = [row["value"]] if row.get("value") else [], row.get("missing", "")
        codes += own + _codes(row.get("values", ""))
        if not own:
            codes += _codes(missing)
    if not columns:
        raise UserError("The codebook describes no column. Add a row for each.")
    for _, facts in columns.values():
        if facts.get("type") not in ("date", "datetime", "time"):
            facts.pop("format", None)
    return {name: _entry(codes, facts) for name, (codes, facts) in columns.items()}
