"""Wraps a function or a method for a while, so that the trusted core needs no hooks of its own."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any


def _rebind(old: object, new: object) -> None:
    """Modules import functions by name, so each holds its own reference."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "dpbeam":
            for attribute in [key for key, value in vars(module).items() if value is old]:
                setattr(module, attribute, new)


@contextlib.contextmanager
def wrapping(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Calls go to `wrapper`, with the original before their arguments. It holds in all threads."""
    original, stored = getattr(owner, name), vars(owner)[name]

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    if not isinstance(owner, type):
        _rebind(original, wrapped)
    else:
        setattr(owner, name, staticmethod(wrapped) if isinstance(stored, classmethod) else wrapped)
    try:
        yield
    finally:
        if isinstance(owner, type):
            setattr(owner, name, stored)
        else:
            _rebind(wrapped, original)
