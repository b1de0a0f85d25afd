"""Finds a CSV's separator, by a margin that no one line can overturn."""

import re
from collections import Counter

from dpbeam.errors import UserError
from dpbeam.formats.layout import SAMPLE_ROWS, less_each

_SEPARATORS = ",;\t|"
EXCEL_HINT = re.compile(r'"?sep=([^\r\n"])"?[\r\n]')
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\r\n]) *+"(?:[^"]++|"")*+"(?= *(?:[,;\t|\r\n]|\Z))')


def _evenness(counts: list[int]) -> int:
    """The most lines that a separator cuts into the same number of cells, if it cuts enough."""
    most = max(Counter(filter(None, counts)).values(), default=0)
    return most if most and (2 * most >= len(counts) or counts[0]) else 0


def _best(lines: list[dict[str, int]]) -> set[str]:
    scores = {s: _evenness([line[s] for line in lines[:SAMPLE_ROWS]]) for s in _SEPARATORS}
    return {separator for separator, score in scores.items() if 0 < score == max(scores.values())}


def find_separator(path: str, text: str, usual: str, hint: str | None, quoted: bool) -> str:
    """`text` is the file's start. Excel's hint is a line too, so it only settles what is open."""
    texts = re.split(r"[\r\n]+", _QUOTED_CELL.sub("cell", text) if quoted else text)
    texts = [line for line in texts if line.strip(" \x1a")][: SAMPLE_ROWS + 1]
    lines = [{separator: line.count(separator) for separator in _SEPARATORS} for line in texts]

    def choose(best: set[str]) -> set[str]:
        return best & {hint} or best & {usual} - {","} or best or {usual}

    best = _best(lines)
    if not best and hint and not hint.isalnum() and _evenness([t.count(hint) for t in texts]):
        return hint
    found = choose(best)
    for fewer in less_each(lines):
        if fewer and len(other := choose(_best(fewer))) == 1:
            found |= other
    if len(found) > 1:
        raise UserError(
            f"{path}: the separator might be {' or '.join(map(repr, sorted(found)))}. "
            "Pass --separator to say which."
        )
    return found.pop()
