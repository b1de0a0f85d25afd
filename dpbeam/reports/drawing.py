"""What every SVG picture is made with. No font is at hand, so widths of text are estimated."""

import itertools
import math
import unicodedata
from xml.etree.ElementTree import Element

from dpbeam.reports.markup import Content, shortened, tag, visible

FONT = 11


def svg(style: str, width: float, height: float, label: str, *content: Content) -> Element:
    box = f"0 0 {width:g} {height:g}"
    return tag(f"svg{style}", content, viewBox=box, role="img", aria_label=shortened(label))


def tip(text: str) -> Element:
    """What shows when the pointer rests on the element that holds this."""
    return tag("title", text)


def _ems(char: str) -> float:
    if char.isascii():
        if char in "mwMW@%&#<>=+~^":
            return 1.0
        return 0.4 if char in " .,:;'!|ijlftr()[]/\\-" else 0.78 if char.isupper() else 0.64
    if unicodedata.combining(char):
        return 0
    return 0.85 if ord(char) < 0x590 else 1.25


def width_of(text: str) -> float:
    """An estimate of the text's width, on the wide side for most fonts."""
    return FONT * sum(map(_ems, text))


def fitted(text: str, room: float) -> str:
    """Shortened in the middle: names that share a long start often differ at the end."""
    text = visible(text)
    if len(text) < room and width_of(text) <= room:
        return text

    def within(chars: str, ems: float) -> int:
        return sum(total <= ems for total in itertools.accumulate(map(_ems, chars[: int(room)])))

    ems = room / FONT - 1
    tail = within(text[::-1], ems * 0.35)
    return f"{text[: within(text, ems * 0.65)]}…{text[len(text) - tail :]}"


def label(style: str, text: str, room: float, **place: str | float) -> Element:
    shown = fitted(text, room)
    return tag(f"text{style}", shown, tip(shortened(text)) if shown != text else None, **place)


def round_step(least: float) -> float:
    """The least of 1, 2, 5, 10, 20 and so on that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(digit * power for digit in (1, 2, 5, 10) if digit * power >= least * (1 - 1e-9))


def meter(share: float) -> Element:
    bar = tag("rect.synthetic", width=100 * min(share, 1), height=10)
    return tag(
        "svg.meter", bar, viewBox="0 0 100 10", preserveAspectRatio="none", aria_hidden="true"
    )


def legend(*keys: tuple[str, str]) -> Element:
    """Each key is a class of mark, and its meaning."""

    def key(style: str, meaning: str) -> Content:
        if style == "whisker":
            mark = tag("path.whisker", d="M1 6H19M1 2V10M19 2V10")
        else:
            size = {"y": 4, "height": 4} if style == "synthetic" else {"height": 12}
            mark = tag(f"rect.{style}", width=20, **size)
        picture = tag("svg.key", mark, viewBox="0 0 20 12", aria_hidden="true")
        return [tag("span", picture, meaning), " "]

    return tag("p.legend.lead", itertools.starmap(key, keys))
