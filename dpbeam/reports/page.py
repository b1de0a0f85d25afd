"""The frame of a page, and its way to a file."""

import contextlib
import posixpath
from collections.abc import Sequence
from xml.etree.ElementTree import tostring

import dpbeam
from dpbeam.errors import UserError
from dpbeam.formats.files import explained
from dpbeam.formats.sink import SUCCESS, Destination
from dpbeam.reports.markup import Content, tag
from dpbeam.transforms.filesystems import locate

POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light; --ink: #1c2430; --soft: #566070; --line: #d9dee5; --blue: #0b62b4;
  --pale: #a9cbec; --grey: #c5cad2; --red: #a3231b }
* { box-sizing: border-box; print-color-adjust: exact; -webkit-print-color-adjust: exact }
body { font: 15px/1.5 system-ui, "Segoe UI", Roboto, Helvetica, Arial, sans-serif;
  color: var(--ink); background: #fff; max-width: 1040px; margin: 0 auto; padding: 24px;
  overflow-wrap: anywhere }
h1 { font-size: 1.9em; margin: 0 0 .4em }
h2 { font-size: 1.3em; margin: 1.7em 0 .5em; padding-top: .7em; border-top: 1px solid var(--line) }
h3 { font-size: 1.05em; margin: 1.2em 0 .3em }
h2, h3, .lead { break-after: avoid }
p, li { max-width: 52em } p, ul { margin: .5em 0 }
.note, footer, figcaption span { color: var(--soft); font-size: .9em }
.name { font-weight: 600; white-space: pre-wrap } td .name { font-weight: 400 }
.banner { max-width: none; padding: .7em 1em; border: 1px solid; border-left-width: 6px;
  border-color: #1d6b3c; background: #eef7f1 }
.banner.danger { border-color: var(--red); background: #fcf0ee } .danger b { color: var(--red) }
.tiles { display: flex; flex-wrap: wrap; gap: .8em; margin: 1em 0 }
.tiles div { flex: 1 1 9em; padding: .6em .9em; border: 1px solid var(--line); border-radius: 6px }
.tiles b { display: block; font-size: 1.5em } .tiles span { color: var(--soft); font-size: .9em }
.wide { overflow-x: auto } .wide td { overflow-wrap: normal }
table { border-collapse: collapse; width: 100%; margin: .7em 0; font-size: .93em }
th, td { padding: .3em .6em; text-align: left; vertical-align: top;
  border-bottom: 1px solid var(--line) }
th { color: var(--soft); font-weight: 600; vertical-align: bottom; overflow-wrap: normal }
.figure { text-align: right; font-variant-numeric: tabular-nums }
td.figure { white-space: nowrap }
tr, .short, figure, .tiles, .signing { break-inside: avoid }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(19em, 1fr));
  gap: 1.2em 1.6em; margin-top: 1em }
figure { margin: 0; min-width: 0 } figcaption { margin-bottom: .2em }
figcaption span { margin-left: .5em; white-space: nowrap }
svg { display: block; width: 100%; height: auto; font-size: 11px; fill: var(--ink) }
svg.wide { max-width: 860px; margin: .6em auto; break-inside: avoid }
svg.meter { width: 9em; height: .8em; margin-top: .35em }
svg.key { display: inline; width: 1.5em; height: .9em; font-size: 1em; margin: 0 .3em -.1em 0 }
.legend span { margin-right: 1.4em; white-space: nowrap }
text { white-space: pre } text.soft { fill: var(--soft) } text.ours { font-style: italic }
text.light { fill: #fff } .end { text-anchor: end } .middle { text-anchor: middle }
.real { fill: var(--grey) } .model { fill: var(--pale) } .synthetic { fill: var(--blue) }
.hover { fill: transparent } .rule { stroke: var(--line) }
.outline { fill: none; stroke: var(--blue); stroke-width: 1.6; pointer-events: none }
.whisker { fill: none; stroke: var(--ink) }
.edge { fill: none; stroke: var(--blue); stroke-linecap: round }
.signing { display: flex; gap: 2em; margin-top: 3.5em }
.signing div { flex: 1; border-top: 1px solid var(--ink); color: var(--soft) }
footer { margin-top: 2.5em }
@media (max-width: 600px) { body { padding: 12px; font-size: 14px } th, td { padding: .3em .25em }
  th { overflow-wrap: anywhere } svg.meter { width: 4em } }
@media print { body { font-size: 9.5pt; max-width: none; padding: 0 }
  .cards { grid-template-columns: repeat(3, 1fr) } }
@page { margin: 16mm 14mm;
  @bottom-right { content: counter(page) " of " counter(pages); font: 8pt sans-serif } }
"""
_MARKED = """@page { @top-center { content: "NOT PRIVATE. Guard this as you guard the real table.";
  font: bold 8pt sans-serif; color: #a3231b } }
"""


def page(title: str, *content: Content, private: bool) -> str:
    """A page that is not `private` says so in its title, and on each printed sheet."""
    style = tag("style")
    style.text = _STYLE + ("" if private else _MARKED)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title if private else f"NOT PRIVATE: {title}"),
        style,
    )
    footer = tag("footer", f"Made by dpbeam {dpbeam.__version__}.")
    body = tag("body", tag("main", tag("h1", title), content), footer)
    text = tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{text}\n"


class PageFile:
    """A report's file. Building one refuses a path that would lose something, before any work."""

    def __init__(self, path: str, inputs: Sequence[str]) -> None:
        if not path.lower().endswith((".html", ".htm")):
            raise UserError(f"A report is one HTML page. Name it like report.html, not {path}.")
        self._destination = place = Destination.at(*locate(path), overwrite=True)  # a page is free
        place.check(inputs)
        if place.files.info(posixpath.join(posixpath.dirname(place.path), SUCCESS)):
            raise UserError(
                f"{path} is inside a folder of shards, which is read and published whole. "
                "Choose a path outside it."
            )

    def write(self, text: str) -> None:
        """The page appears whole, or not at all."""
        place = self._destination
        try:
            staged = place.stage([text.encode()])
            with explained("write", place.path):
                place.files.rename(staged, place.path)
        finally:
            with contextlib.suppress(OSError):
                place.discard()
