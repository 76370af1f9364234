"""Fast deep copies of a list of JSON values that only grows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_MAX_SHARED_LENGTH = 40


class JsonCopier:
    """Makes deep copies of a growing list of JSON values, several times faster than parsing.

    Strings are immutable, so only lists and dicts are copied, all in one pass, and then relinked.
    """

    def __init__(self) -> None:
        self.values: list[Any] = []  # The originals, which must not be changed.
        self._containers: list[Any] = [self.values]
        self._owners: list[int] = []  # For each container but the first, its parent's index...
        self._keys: list[str | int] = []  # ...and its key in that parent.
        self._shared: dict[str, str] = {}

    def append(self, value: Any) -> None:
        self._register(0, len(self.values), value)
        self.values.append(value)

    def copy(self) -> list[Any]:
        with _without_collections():
            copies = [each.copy() for each in self._containers]
        for owner, key, inner in zip(self._owners, self._keys, copies[1:], strict=True):
            copies[owner][key] = inner
        values: list[Any] = copies[0]
        return values

    def _register(self, owner: int, key: str | int, value: Any) -> None:
        if isinstance(value, (dict, list)):
            index = len(self._containers)
            self._containers.append(value)
            self._owners.append(owner)
            self._keys.append(key)
            for inner in value.items() if isinstance(value, dict) else enumerate(value):
                self._register(index, *inner)
        elif owner and isinstance(value, str) and len(value) <= _MAX_SHARED_LENGTH:
            # Copying touches every string, so sharing equal ones saves CPU cache misses.
            self._containers[owner][key] = self._shared.setdefault(value, value)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Pause the garbage collector, to which a burst of short-lived copies looks long-lived.

    It would scan the whole heap every few turns, for ten times as long as a copy takes.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
