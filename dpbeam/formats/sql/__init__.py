"""Databases by SQLAlchemy URL. Import this package's modules late: SQLAlchemy is slow to load."""

import re

LEDGER_TABLE = "_privacy"
_SCHEME = re.compile(r"([a-z][a-z0-9_]*)(\+\w+)?://", re.IGNORECASE)
_PASSWORD = re.compile(r"(://[^\s:/]*:)\S*(?=@)|([?&]\w*(?:password|pwd)=)[^\s&]*", re.IGNORECASE)
_OF_FILES = ("s3", "gs", "hdfs", "azfs", "file", "http", "https")


def is_url(location: str) -> bool:
    """Whether it names a database, and not a file."""
    found = _SCHEME.match(location)
    return bool(found and found[1].lower() not in _OF_FILES)


def without_passwords(message: str) -> str:
    """For a message that may quote a URL which was given in the wrong place."""
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", message)
