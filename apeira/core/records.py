"""Records: entries as storages keep them, validated once and immutable from then on."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import orjson

from apeira.core.entries import AgentEntry
from apeira.core.errors import SessionError
from apeira.core.inputs import check_input
from apeira.core.values import check_memory_for, json_text, well_formed

MAX_ENTRY_BYTES = 32 * 2**20


class Record(NamedTuple):
    """A validated entry. `data` and `meta` are JSON text, so every reader gets its own copy.

    `author` is set on a record that is copied from a commit: its `Name <email> seconds +zone`.
    """

    id: str
    type: str
    timestamp: int
    data: bytes
    meta: bytes
    origin: str
    author: str | None = None

    @classmethod
    def of(cls, entry: AgentEntry) -> Self:
        """Validate an entry and make a record of it, or raise `invalid_entry`."""
        _check_shape(entry)
        data = json_text(entry.data, "data")
        meta = json_text(entry.meta, "meta") if entry.meta else b"{}"
        if len(data) + len(meta) > MAX_ENTRY_BYTES:
            raise _invalid("An entry holds at most 32 MiB; split it or store a link")
        if entry.type == "input":
            check_input(entry.data)
        return cls(
            well_formed(entry.id),
            well_formed(entry.type),
            entry.timestamp,
            data,
            meta,
            well_formed(entry.origin),
        )

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        """Validate and load the output of `to_json`."""
        if not isinstance(fields, dict) or not {"id", "type", "timestamp"} <= fields.keys():
            raise _invalid("An entry is an object with id, type, timestamp and data")
        data = fields.get("data")
        meta = fields.get("meta", {})
        record = cls.of(
            AgentEntry(fields["id"], fields["type"], data, fields["timestamp"], None, meta)
        )
        author = fields.get("author")
        if isinstance(author, str):
            return record._replace(author=well_formed(author))
        return record

    def to_json(self) -> dict[str, Any]:
        """Return the record as a JSON object, in the form of a line of a JSON Lines log."""
        fields = {"id": self.id, "type": self.type, "timestamp": self.timestamp, "data": self.value}
        if meta := orjson.loads(self.meta):
            fields["meta"] = meta
        if self.author:
            fields["author"] = self.author
        return fields

    def to_entry(self, parent_id: str | None = None) -> AgentEntry:
        """Parse the record into a new entry, which the caller may change."""
        meta = orjson.loads(self.meta)
        return AgentEntry(self.id, self.type, self.value, self.timestamp, parent_id, meta)

    @property
    def value(self) -> Any:
        """A newly parsed copy of `data`."""
        check_memory_for(len(self.data))
        return orjson.loads(self.data)

    @property
    def is_event(self) -> bool:
        """Whether the record is an event, such as the start of a turn, which no model sees."""
        return self.type == "event"

    def copied_as(self, id: str) -> Self:
        """Return a copy with a new id and the same origin."""
        meta = {**orjson.loads(self.meta), "origin": self.origin}
        return self._replace(id=id, meta=orjson.dumps(meta))


def validated_copy(entry: AgentEntry) -> AgentEntry:
    """Validate an entry and return a deep copy, as a storage would return it."""
    return Record.of(entry).to_entry()


def without_repeats(
    records: Iterable[Record], stored: Callable[[Record], Record | None]
) -> list[Record]:
    """Drop the records that are stored already, which makes an append safe to repeat."""
    fresh: dict[str, Record] = {}
    for record in records:
        existing = fresh.get(record.id) or stored(record)
        if existing is None:
            fresh[record.id] = record
        elif _content(existing) != _content(record):
            raise _invalid(f"Another entry has the id {record.id!r}; give this one a new id")
    return list(fresh.values())


def _content(record: Record) -> tuple[str, bytes]:
    """Return the type and data to compare. The data is JSON text, since `True == 1` in Python."""
    return record.type, orjson.dumps(record.value, option=orjson.OPT_SORT_KEYS)


def _check_shape(entry: object) -> None:
    if not isinstance(entry, AgentEntry):
        raise _invalid(f"Expected an entry, not a {type(entry).__name__}; use entry(type, data)")
    if not all(isinstance(name, str) and 0 < len(name) <= 256 for name in (entry.id, entry.type)):
        raise _invalid("The id and the type of an entry are strings of 1 to 256 characters")
    if type(entry.timestamp) is not int or abs(entry.timestamp) >= 2**63:
        raise _invalid("The timestamp of an entry is a whole number of milliseconds")
    if not isinstance(entry.meta, dict):
        raise _invalid("The meta of an entry is a JSON object")
    if entry.type == "state" and not isinstance(entry.data, dict):
        raise _invalid("State is a JSON object; put the value under a key")


def _invalid(message: str) -> SessionError:
    return SessionError("invalid_entry", f"{message}.")
