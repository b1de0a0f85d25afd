"""Pages are built as trees, so a name or a value can only ever be text."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

Content: TypeAlias = "Element | str | Iterable[Content] | None"
_JOINERS = "\u200c\u200d"
"""Invisible, but part of the spelling in Persian and in Indic scripts."""
_NAME_LENGTH = 120
_MOST_MARKS = 3
_SHORT_TABLE = 8
"""Rows that are printed on one sheet."""


def visible(text: str) -> str:
    """Control codes, changes of direction and towers of accents, written out as escapes."""
    if text.isascii() and text.isprintable():
        return text
    shown, marks = [], 0
    for char in text:
        kind = unicodedata.category(char)
        marks = marks + 1 if kind in ("Mn", "Me") else 0
        harmless = (char.isprintable() or kind == "Zs" or char in _JOINERS) and marks <= _MOST_MARKS
        shown.append(char if harmless else ascii(char)[1:-1])
    return "".join(shown)


def _append(parent: Element, content: Content) -> None:
    if isinstance(content, Element):
        parent.append(content)
    elif isinstance(content, str) and len(parent):
        parent[-1].tail = (parent[-1].tail or "") + visible(content)
    elif isinstance(content, str):
        parent.text = (parent.text or "") + visible(content)
    else:
        for part in content or ():
            _append(parent, part)


def tag(kind: str, /, *content: Content, **attributes: str | float) -> Element:
    """`kind` is as in CSS: `p.note`. An attribute's `_` stands for `-`."""
    kind, *classes = kind.split(".")
    element = Element(kind, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        text = visible(value) if isinstance(value, str) else f"{round(value, 2):g}"
        element.set(key.replace("_", "-"), text)
    _append(element, content)
    return element


def shortened(text: str) -> str:
    return text if len(text) <= _NAME_LENGTH else text[: _NAME_LENGTH - 1] + "…"


def name(text: str) -> Element:
    """A user's text among ours. Right-to-left letters must not reorder the words around it."""
    return tag("bdi.name", shortened(text))


def joined(parts: Iterable[Content], separator: str) -> list[Content]:
    return [piece for part in parts for piece in (separator, part)][1:]


def table(heads: Sequence[str], rows: Iterable[Sequence[Content]]) -> Element:
    """A head that begins with `#` marks a column of figures."""
    styles = [".figure" * head.startswith("#") for head in heads]

    def line(kind: str, cells: Sequence[Content]) -> Element:
        return tag("tr", (tag(kind + s, cell) for s, cell in zip(styles, cells, strict=True)))

    head = line("th", [text.removeprefix("#") for text in heads])
    body = tag("tbody", (line("td", row) for row in rows))
    return tag("table" + ".short" * (len(body) <= _SHORT_TABLE), tag("thead", head), body)


def section(title: str, *content: Content) -> Element:
    return tag("section", tag("h2", title), content)


def tiles(*figures: tuple[str, str]) -> Element:
    return tag("div.tiles", (tag("div", tag("b", value), tag("span", s)) for value, s in figures))


def percent(share: float) -> str:
    """A share that is not nothing never shows as 0%."""
    if 0 < share < 0.00005:
        return "<0.01%"
    return f"{share:.{0 if share in (0, 1) else 1 if 0.01 <= share <= 0.99 else 2}%}"
