"""Weighs the signs that a line holds column names, and not somebody's row.

Names are published, so a line that shows no such sign is never taken for the header.
"""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from dpbeam.descriptors.columns.base import MISSING_MARKERS
from dpbeam.descriptors.parsing.cells import Cells

_USUAL_WORDS = frozenset(
    """
    account action activity address age agency airline airport amount animal answer area attribute
    author birth birthday birthplace blood borough brand breed campus carrier category cause channel
    citizenship city class client clinic code col color colour column comment company condition cost
    count country county course currency customer date day degree department dept description dest
    destination device diagnosis disease district division dob doctor dose drug duration education
    email employee employer employment ethnicity event family feature field first firstname flag
    food fruit full gender genre grade group height hobby hospital hour id identifier illness income
    industry insurance item job key kind label language last lastname level location mail marital
    medication member message method mode model month name nationality neighborhood neighbourhood
    note number occupation of order organisation organization origin outcome owner patient pay
    payment person pet phone place plan position postal postcode price priority product profession
    province quantity question race rank rating reason region relationship religion remark response
    result review role route salary school score sector segment sentiment sex shape site size skill
    smoker source species sport state status store street subject surname symptom tag target team
    text tier time timestamp title topic total town treatment type unit url user username val value
    var variable vehicle ward weekday weight word year zip zipcode zone
    abteilung adresse alter beruf datum diagnose farbe geschlecht kategorie land nachname ort plz
    stadt straße vorname wert wohnort
    âge catégorie couleur métier nom pays prénom région sexe statut ville
    apellido categoría ciudad diagnóstico dirección edad estado fecha nombre ocupación país
    provincia sexo tipo cidade idade nome profissão città cognome età sesso
    beroep geslacht leeftijd naam plaats stad imię miasto nazwisko płeć wiek
    адрес возраст город диагноз имя пол профессия регион страна фамилия
    名前 氏名 住所 性別 年齢 職業 都市 都道府県 姓名 性别 年龄 职业 城市 地址
    이름 성별 나이 직업 도시
    """.casefold().split()
)
_NO_ANSWER = MISSING_MARKERS | {
    *("unknown", "unk", "refused", "declined", "withheld", "redacted", "pending", "tbd", "dk"),
    *("don't know", "not known", "not stated", "not given", "not applicable", "no answer"),
    "prefer not to say",
}
_WORD = re.compile(r"[A-Z]?[a-z]+(?![^\W\d_A-Z])|[^\W\d_]+")
_CONTACT = re.compile(r"[^@\s]+@[^@\s]+\.\w+|https?://\S+|\+?[\d(][\d() ./-]{6,}\d")
_IDENTIFIER = re.compile(r"[a-z][\w.-]*")
_DIGIT = re.compile(r"\d")
_LONGEST = 200
_MANY_ROWS = 20


class Evidence(NamedTuple):
    """Each is in points. A word over a column of numbers is one point for a header."""

    header: float
    row: float
    two_rows: bool
    """Whether the next line too has a word of its own over numbers, and no number."""

    @property
    def margin(self) -> float:
        return self.header - self.row


def _are_usual(words: Sequence[str]) -> list[bool]:
    folded = (word.casefold() for word in words)
    return [word in _USUAL_WORDS or word.removesuffix("s") in _USUAL_WORDS for word in folded]


def _is_usual_name(cell: str) -> bool:
    """Such as `Date of birth`, `hair_colour` or a question, but not `Mexico City`."""
    usual = _are_usual(_WORD.findall(cell))
    if not usual or cell in _NO_ANSWER:
        return False
    return all(usual) or (any(usual) and not cell.istitle() and " " not in cell) or cell[-1] == "?"


def _is_proper_name(cell: str) -> bool:
    return " " in cell and cell.istitle() and not any(_are_usual(_WORD.findall(cell)))


def _is_series(line: Sequence[str]) -> bool:
    """Such as `a,b,c`, `x,y` or `Q1,Q2`."""
    stems = {_DIGIT.sub("", cell) for cell in line}
    letters = "".join(line)
    if all(len(cell) == 1 for cell in line) and len(set(line)) == len(line):
        return set(letters) <= set(string.ascii_lowercase) or (
            len(line) > 1 and letters in string.ascii_uppercase
        )
    return len(stems) == 1 < len(line) == len(set(line))


def _values_among(texts: set[str]) -> set[str]:
    """The numbers, dates, times and contact details."""
    listed = list(texts - {""})
    shapes, places = Cells(pa.array(listed, pa.string())).shapes()
    kinds = (shapes[place].kind for place in places)
    return {
        t
        for t, kind in zip(listed, kinds, strict=True)
        if kind in ("number", "code", "moment") or _CONTACT.fullmatch(t)
    }


def weigh(rows: Sequence[Sequence[str]], width: int) -> Evidence:
    """The evidence on the first of `rows`. Copies of it, as in joined files, are passed over."""
    line, *below = (
        [cell.strip()[:_LONGEST] for cell in [*row, *[""] * width][:width]] for row in rows
    )
    below = [row for row in below if row != line]
    values = _values_among({cell for row in (line, *below) for cell in row})
    if values.intersection(line):
        return Evidence(0, width, False)
    # In a table of any size, one row that repeats a name must not stop the job.
    tolerated = len(below) >= _MANY_ROWS
    for_header, for_row, restyled, second = 2.0 * _is_series(line), 0.0, 0, False
    for place, cell in enumerate(line):
        column = Counter(row[place] for row in below if row[place])
        words = {t: n for t, n in column.items() if t not in values and t.lower() not in _NO_ANSWER}
        numeric = sum(column[text] for text in values.intersection(column)) > sum(words.values())
        second |= numeric and words.get(below[0][place]) == 1
        if not cell:
            continue
        mask = _DIGIT.sub("0", cell)
        alike = sum(n for text, n in column.items() if _DIGIT.sub("0", text) == mask)
        if alike > tolerated or cell.lower() in _NO_ANSWER:
            for_row += 1
        elif numeric:
            for_header += cell.lstrip("<>=~≤≥ ")[:1].isdigit() is False
            for_header += _is_usual_name(cell)
        elif _is_usual_name(cell):
            for_header += 1
        elif _is_proper_name(cell):
            for_row += 1
        elif tolerated and column and min(column.values()) > 1:
            for_header += 0.25  # new, in a column where no other row brings anything new
        restyled += bool(words) and not any(map(_IDENTIFIER.fullmatch, words.keys() - {cell}))
    for_header += restyled > 1 and all(map(_IDENTIFIER.fullmatch, line))
    two_rows = second and len(below) > 2 and not values.intersection(below[0])
    return Evidence(for_header, for_row, two_rows)
