"""A cached property that leaves its object as it was."""

import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_apart(Generic[T]):
    """The value is kept outside the object. So a public object never shows whether a private row
    made some code ask for it."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._values = compute, dict[int, T]()

    def __get__(self, owner: object, kind: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        if (key := id(owner)) not in self._values:
            self._values[key] = self._compute(owner)
            weakref.finalize(owner, self._values.pop, key, None)
        return self._values[key]
