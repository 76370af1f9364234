"""Keeping a framework's own form of a message beside the entries that people read.

The native form goes in the meta of the message's last entry. Where it repeats a text of those
entries, it points there instead, so each text is stored once, and an edit reaches both forms.
Anything that is no message is an event.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import orjson

from apeira import SessionError, entry
from apeira.backend import Record
from apeira_gitstore.format.imported import FRAMEWORK
from apeira_gitstore.sources.common.conversation import NewEntry

_KEY = "native"
_POINTER = "$text"
_LITERAL = "$literal"  # Wraps an object that itself has one of these two keys.
_SHORTEST_SHARED = 12  # Below this, texts such as "user" are equal by chance.
_TEXT_KEYS = ("content", "text", "output")  # Texts under these keys are shared at any length.


class Native(NamedTuple):
    """One value that a framework has stored, such as a message, with the records that hold it.

    `written` is a time in microseconds, which orders it among the values of all branches.
    """

    kind: str
    written: int
    records: tuple[Record, ...]

    @property
    def id(self) -> str:
        return self.records[-1].id

    @property
    def value(self) -> Any:
        """A new copy of the framework's JSON."""
        stored = _description(self.records[-1])["value"]
        try:
            return _with_texts(stored, [each.value for each in self.records])
        except (LookupError, TypeError):
            raise damaged(self.id) from None


def new_native(
    kind: str, value: Any, entries: Sequence[NewEntry] = (), after: int = 0, timestamp: int = 0
) -> Native:
    """Build the records for a value and its readable entries. `kind` is `framework.name`."""
    written = max(time.time_ns() // 1000, after + 1)
    description: dict[str, Any] = {"type": kind, "written": written}
    mark = {FRAMEWORK: kind.partition(".")[0]}
    if not entries:
        event = entry("event", description | {"value": _with_pointers(value, {})}, meta=mark)
        return Native(kind, written, (Record.of(event),))
    made = [entry(each.type, each.data, meta=each.meta | mark) for each in entries]
    pointers = dict(_shareable_texts([each.data for each in made], []))
    description["value"] = _with_pointers(value, pointers)
    if len(made) > 1:
        description["with"] = [each.id for each in made[:-1]]
    made[-1].meta[_KEY] = description
    dated = (replace(each, timestamp=timestamp or each.timestamp) for each in made)
    return Native(kind, written, tuple(map(Record.of, dated)))


def native_ending_in(record: Record, earlier: Mapping[str, Record]) -> Native | None:
    """Return the framework's value whose last record this is, if all its records are there."""
    if FRAMEWORK.encode() not in record.meta:
        return None
    description = _description(record)
    match description:
        case {"type": str(kind), "written": int(written), "value": _}:
            ids = description.get("with", ())
            if all(each in earlier for each in ids):
                return Native(kind, written, (*(earlier[each] for each in ids), record))
    return None


def damaged(id: str) -> SessionError:
    """Build the error for an entry that a framework needs, and that is missing or changed."""
    return SessionError(
        "invalid_entry",
        f"The framework needs the entry {id!r}, which was removed or edited. "
        "`git log` shows the commit that did it, and `git revert` undoes that.",
    )


def _description(record: Record) -> Any:
    """Return a value's type, time and JSON: from a message's meta, or from an event's data."""
    if in_meta := orjson.loads(record.meta).get(_KEY):
        return in_meta
    return record.value if record.is_event else None


def _shareable_texts(value: Any, path: list[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each text that is worth pointing at, with the pointer."""
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for key, each in members:
            yield from _shareable_texts(each, [*path, key])
    elif isinstance(value, str) and path[-1] != "type":
        if len(value) >= _SHORTEST_SHARED or (value and path[-1] in _TEXT_KEYS):
            yield value, {_POINTER: path}
        if value.startswith("data:") and "," in value:  # A framework may keep only the payload.
            start = value.index(",") + 1
            yield value[start:], {_POINTER: path, "from": start}


def _with_pointers(value: Any, pointers: Mapping[str, Any], key: str = "") -> Any:
    """Replace the texts that the readable entries hold with pointers to them."""
    if isinstance(value, list):
        return [_with_pointers(each, pointers, key) for each in value]
    if isinstance(value, dict):
        fields = {key: _with_pointers(each, pointers, key) for key, each in value.items()}
        return {_LITERAL: fields} if _POINTER in value or _LITERAL in value else fields
    if isinstance(value, str) and (len(value) >= _SHORTEST_SHARED or key in _TEXT_KEYS):
        return pointers.get(value, value)
    return value


def _with_texts(value: Any, parts: list[Any]) -> Any:
    """Replace pointers with the texts that they point at in `parts`, the entries' data."""
    if isinstance(value, list):
        return [_with_texts(each, parts) for each in value]
    if not isinstance(value, dict):
        return value
    if _POINTER in value:
        text = reduce(getitem, value[_POINTER], parts)
        return text[value.get("from", 0) :]
    return {key: _with_texts(each, parts) for key, each in value.get(_LITERAL, value).items()}
