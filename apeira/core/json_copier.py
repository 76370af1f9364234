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
        self._containers: list[Any] = [self.values]  # Every list and dict, parents first.
        # For each container but the first: the index of its parent, and its key in that parent.
        self._parents: list[int] = []
        self._keys: list[str | int] = []
        self._shared: dict[str, str] = {}  # One instance of each short string.

    def append(self, value: Any) -> None:
        self._register(0, len(self.values), value)
        self.values.append(value)

    def copy(self) -> list[Any]:
        with _garbage_collection_paused():
            copies = [each.copy() for each in self._containers]
        for parent, key, inner in zip(self._parents, self._keys, copies[1:], strict=True):
            copies[parent][key] = inner
        values: list[Any] = copies[0]
        return values

    def _register(self, parent: int, key: str | int, value: Any) -> None:
        if isinstance(value, (dict, list)):
            index = len(self._containers)
            self._containers.append(value)
            self._parents.append(parent)
            self._keys.append(key)
            members = value.items() if isinstance(value, dict) else enumerate(value)
            for member_key, member in members:
                self._register(index, member_key, member)
        elif parent and isinstance(value, str) and len(value) <= _MAX_SHARED_LENGTH:
            # Copying touches every string, so sharing equal ones saves CPU cache misses.
            self._containers[parent][key] = self._shared.setdefault(value, value)


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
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
