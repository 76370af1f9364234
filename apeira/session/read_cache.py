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
from apeira.core.json_copier import JsonCopier
from apeira.session.nodes import Node


class ReadCache:
    """Caches the last conversation that was read more than once, in a form that is fast to copy."""

    def __init__(self) -> None:
        self._last_read: Node | None = None
        self._clear()

    def inputs(self, tip: Node) -> list[AgentInput]:
        """Return copies of the data of the `input` entries up to `tip`."""
        if not self._extend_to(tip):
            return [orjson.loads(each.data) for each in tip.all_records() if each.type == "input"]
        is_input = map("input".__eq__, self._types)
        return list(compress(self._data.copy(), is_input))

    def entries(self, tip: Node) -> list[AgentEntry]:
        """Return copies of the entries up to `tip`."""
        if not self._extend_to(tip):
            return tip.entries()
        # Filled column by column: a frozen dataclass's own constructor is slow.
        entries = list(map(object.__new__, repeat(AgentEntry, len(self._ids))))
        columns: list[list[Any]] = [  # In the order of the dataclass's fields.
            self._ids,
            self._types,
            self._data.copy(),
            self._times,
            self._parent_ids,
            self._meta.copy(),
        ]
        for field, column in zip(fields(AgentEntry), columns, strict=True):
            set_slot = getattr(AgentEntry, field.name).__set__
            _exhaust(map(set_slot, entries, column))
        return entries

    def _extend_to(self, tip: Node) -> bool:
        """Extend the cache to `tip`. If that does not continue the last read, clear it instead.

        Return whether the cache can be used. A conversation read only once is not worth caching.
        """
        new = tip.since(self._last_read) if self._last_read else None
        self._last_read = tip
        if new is None:
            self._clear()
            return False
        if not self._ids:  # The first read was not cached.
            new = tip.path()
        for node in new:
            for record, parent_id in node.with_parent_ids():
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
        self._data = JsonCopier()
        self._meta = JsonCopier()


def _exhaust(calls: Iterable[object]) -> None:
    """Run an iterator to its end, faster than a `for` loop does."""
    deque(calls, maxlen=0)
