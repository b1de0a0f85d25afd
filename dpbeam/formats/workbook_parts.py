"""Measures each XML part of a workbook before openpyxl opens it, and builds all that it holds."""

import contextlib
import zipfile
from collections import Counter
from typing import IO, Any, BinaryIO, NoReturn
from xml.parsers import expat

from dpbeam.errors import UserError
from dpbeam.formats import limits
from dpbeam.formats.files import InputFile

_MOST_OPENINGS = 8
_GAPS_AN_ELEMENT = 16
"""Filling the gaps in a row costs about this many times less than reading an element."""


class CheckedParts(zipfile.ZipFile):
    def __init__(self, stream: BinaryIO, file: InputFile) -> None:
        super().__init__(stream)
        size = file.info.size
        limits.check_expansion(file.path, size, sum(part.file_size for part in self.infolist()))
        self._path = file.path
        self._elements_left = max(limits.FREE_ELEMENTS, limits.MAX_ELEMENTS_A_BYTE * size)
        self._openings: Counter[str] = Counter()
        self._unsaved: dict[str, int] = {}

    def open(self, name: Any, *arguments: Any, **options: Any) -> IO[bytes]:
        self._openings[name] += 1
        if self._openings[name] > _MOST_OPENINGS:
            self._refuse("many sheets that are the same one")
        if self._openings[name] == 1:
            # What is not XML is an image, or is for openpyxl to refuse.
            with super().open(name) as part, contextlib.suppress(expat.ExpatError):
                self._measure(name, part)
        return super().open(name, *arguments, **options)

    def check_formulas(self, sheet: str) -> None:
        """A program may write formulas without their values, which would be read as blanks."""
        if row := self._unsaved.get(sheet):
            raise UserError(
                f"{self._path}, row {row}: a formula has no saved value. Open the workbook in a "
                "spreadsheet program, and save it."
            )

    def _refuse(self, what: str) -> NoReturn:
        raise UserError(f"{self._path} has {what}. If it is genuine, save the sheet as CSV.")

    def _measure(self, name: str, part: IO[bytes]) -> None:
        from openpyxl.utils import column_index_from_string

        row = cells = inner = outer = depth = 0
        reference, kind, awaited = None, None, False

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal row, cells, inner, outer, depth, reference, kind, awaited
            self._elements_left -= 1
            if depth:
                inner, depth = inner + 1, depth + 1
                if depth == 2:
                    cells, reference = cells + 1, attributes.get("r", reference)
                    kind = attributes.get("t")
                elif tag.endswith("main f"):
                    awaited = kind not in ("str", "inlineStr")  # a text may be empty
                elif awaited:
                    parser.CharacterDataHandler = saved
            elif tag.endswith(("main row", "main si")):
                cells, inner, depth, reference = 0, 0, 1, None
            else:
                outer += 1
            if tag.endswith("main row"):
                earlier, row = row, int(float(attributes.get("r", row + 1)))
                # openpyxl drops, in silence, the rows that follow one with a higher number.
                if not earlier < row <= limits.MAX_SHEET_ROWS:
                    self._refuse(f"a row out of order, or past row {limits.MAX_SHEET_ROWS:,}")
            if cells > limits.MAX_SHEET_COLUMNS:
                self._refuse(
                    f"a row of over {limits.MAX_SHEET_COLUMNS:,} cells, which is the limit"
                )
            if self._elements_left < 0 or max(inner, outer) > limits.MAX_HELD_ELEMENTS:
                self._refuse("more cells, texts or styles than the limit for a file of its size")

        def saved(value: str) -> None:
            nonlocal awaited
            awaited, parser.CharacterDataHandler = False, None

        def end(tag: str) -> None:
            nonlocal depth
            if awaited and depth == 2:
                self._unsaved.setdefault(name, row)
            if depth == 1 and reference:
                width = column_index_from_string(reference.rstrip("0123456789").replace("$", ""))
                self._elements_left -= max(width - cells, 0) // _GAPS_AN_ELEMENT
            depth = max(depth - 1, 0)

        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.EntityDeclHandler = lambda *_: self._refuse("XML entities, which are not read")
        while chunk := part.read(1 << 20):
            parser.Parse(chunk)
