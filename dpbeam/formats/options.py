"""Settings for reading and writing, for the cases that a file cannot settle by itself."""

import codecs
from dataclasses import dataclass

from dpbeam.errors import UserError

_SEPARATOR_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
    "space": " ",
}


def _check_text_options(options: "ReadOptions | WriteOptions") -> None:
    if options.separator is not None:
        separator = _SEPARATOR_NAMES.get(options.separator.lower(), options.separator)
        if len(separator.encode()) != 1 or separator in '"\r\n\0':
            raise UserError(
                f"The separator {options.separator!r} will not do. Give one ASCII character, or "
                f"one of: tab, comma, semicolon, pipe."
            )
        object.__setattr__(options, "separator", separator)
    if options.encoding is not None:
        try:
            "".encode(options.encoding) + "a".encode(options.encoding)
        except (LookupError, ValueError):
            raise UserError(
                f"There is no encoding {options.encoding!r}. Try utf-8, utf-16 or cp1252."
            ) from None
        object.__setattr__(options, "encoding", codecs.lookup(options.encoding).name)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """None means: work it out from the file."""

    format: str | None = None
    """An extension, such as "csv.gz", for files whose names do not tell."""
    separator: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    """Lines above the header."""
    header_rows: int | None = None
    names: tuple[str, ...] | None = None
    """Column names to use in place of the file's."""
    quotes: str | None = None
    """The value "standard" trusts every quoted line break, and "none" reads quotes as text."""
    on_bad_row: str = "error"
    keep_blank_rows: bool = False
    """For jobs whose row count is public. A malformed row that is skipped is then a blank one."""
    unescape_formulas: bool = False
    """Take off the apostrophe that a CSV has before text that would be a formula."""
    sheet: str | None = None
    table_version: int | None = None
    """Of a Delta table. None is the latest when the job starts."""
    proto_descriptors: bytes | None = None
    """A serialised FileDescriptorSet, as `protoc --descriptor_set_out` writes."""
    proto_message: str | None = None

    def __post_init__(self) -> None:
        _check_text_options(self)
        if self.on_bad_row not in ("error", "skip"):
            raise UserError(f"--on-bad-row takes error or skip, not {self.on_bad_row!r}.")
        if self.quotes not in (None, "standard", "none"):
            raise UserError(f"--quotes takes standard or none, not {self.quotes!r}.")
        if min(self.skip_rows or 0, self.header_rows or 0) < 0:
            raise UserError("--skip-rows and --header-rows count lines. Give 0 or more.")


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    format: str | None = None
    """An extension, such as "parquet". A folder of shards needs one."""
    separator: str | None = None
    encoding: str | None = None
    escape_formulas: bool = True
    """Put an apostrophe before CSV text that a spreadsheet would run as a formula."""
    overwrite: bool = False
    """Replace what is at the path. An earlier release and its ledger are then lost."""
    partition_by: tuple[str, ...] = ()
    """For a folder, the columns whose values name its subfolders, as in `year=2024/`."""
    proto_descriptors: bytes | None = None
    proto_message: str | None = None

    def __post_init__(self) -> None:
        _check_text_options(self)
        names = self.partition_by
        object.__setattr__(self, "partition_by", (names,) if isinstance(names, str) else (*names,))
