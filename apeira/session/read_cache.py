"""A cache that makes repeated reads of a growing conversation fast. Each read gets a copy."""

import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import fields
from itertools import compress, repeat
from typing import Any

import orjson

from apeira.core.entries import AgentEntry
from apeira.core.inputs import AgentInput
from apeira.session.nodes import Node

_MAX_SHARED_LENGTH = 40


class JsonCopier:
    """Makes deep copies of a growing list of JSON values, several times faster than parsing.

    Strings are immutable, so only lists and dicts are copied, all in one pass, and then relinked.
    """

    def __init__(self) -> None:
        self._values: list[Any] = []
        self._containers: list[Any] = [self._values]
        self._owners: list[int] = []  # For each container but the first, its parent's index...
        self._keys: list[str | int] = []  # ...and its key in that parent.
        self._shared: dict[str, str] = {}

    def append(self, value: Any) -> None:
        self._register(0, len(self._values), value)
        self._values.append(value)

    def copy(self) -> list[Any]:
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


class ReadCache:
    """Caches the last conversation that was read more than once, in a form that is fast to copy."""

    def __init__(self) -> None:
        self._last_read: Node | None = None
        self._clear()

    def inputs(self, tip: Node) -> list[AgentInput]:
        if not self._extend_to(tip):
            return [orjson.loads(each.data) for each in tip.all_records() if each.type == "input"]
        return list(compress(self._data.copy(), map("input".__eq__, self._types)))

    def entries(self, tip: Node) -> list[AgentEntry]:
        if not self._extend_to(tip):
            return tip.entries()
        # Filled column by column: a frozen dataclass's own constructor is slow.
        entries = list(map(object.__new__, repeat(AgentEntry, len(self._ids))))
        data, meta = self._data.copy(), self._meta.copy()
        columns: list[list[Any]] = [
            self._ids,
            self._types,
            data,
            self._times,
            self._parent_ids,
            meta,
        ]
        for field, column in zip(fields(AgentEntry), columns, strict=True):
            _exhaust(map(getattr(AgentEntry, field.name).__set__, entries, column))
        return entries

    def _extend_to(self, tip: Node) -> bool:
        """Extend the cache to `tip`. If that does not continue the last read, clear it instead.

        Return whether the cache can be used. A conversation read only once is not worth caching.
        """
        new: list[Node] = []
        node = tip if self._last_read else None
        while node and node is not self._last_read:
            new.append(node)
            node = node.parent
        self._last_read = tip
        if node is None:
            self._clear()
            return False
        for each in reversed(new) if self._ids else tip.path():
            for record, parent_id in each.with_parent_ids():
                self._ids.append(record.id)
                self._types.append(sys.intern(record.type))
                self._times.append(record.timestamp)
                self._parent_ids.append(parent_id)
                self._data.append(record.value)
                self._meta.append(orjson.loads(record.meta))
        return True

    def _clear(self) -> None:
        self._ids: list[str] = []
        self._types: list[str] = []
        self._times: list[int] = []
        self._parent_ids: list[str | None] = []
        self._data, self._meta = JsonCopier(), JsonCopier()


def _exhaust(calls: Iterable[object]) -> None:
    deque(calls, maxlen=0)
