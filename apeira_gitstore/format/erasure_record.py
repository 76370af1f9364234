"""The record of a redaction or a purge. It holds no text, and no branch's name."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, Self

from apeira import AgentEntry
from apeira.backend import Record
from apeira_gitstore.format.redaction import mark_of, marks_in

TYPE = "apeira/erasure"

Kind = Literal["redaction", "purge"]


@dataclass(frozen=True)
class ErasureRecord:
    """One erasure. `entries` are the ids it affected.

    `names` are digests of the names that it purged, and of the origins of whole conversations.
    """

    id: str
    kind: Kind
    author: str
    time: int
    entries: frozenset[str]
    names: frozenset[str] = frozenset()
    restored_by: str | None = None
    is_expiry: bool = False

    @classmethod
    def parse(cls, record: Record) -> Self | None:
        match record.value if record.type == TYPE else None:
            case {
                "id": str(id),
                "kind": "redaction" | "purge" as kind,
                "author": str(author),
                "entries": list(entries),
                "names": list(names),
                "restoredBy": str() | None as restored_by,
            } if marks_in(mark_of(id).encode()) == {id}:
                named = frozenset(map(str, entries)), frozenset(map(str, names))
                is_expiry = record.value.get("expiry") is True
                return cls(id, kind, author, record.timestamp, *named, restored_by, is_expiry)
        return None

    def to_record(self) -> Record:
        data = {"id": self.id, "kind": self.kind, "author": self.author}
        named = {"entries": sorted(self.entries), "names": sorted(self.names)}
        whole: dict[str, object] = {**data, **named, "restoredBy": self.restored_by}
        whole |= {"expiry": True} if self.is_expiry else {}
        return Record.of(AgentEntry(f"erasure-{self.id}", TYPE, whole, self.time))

    @property
    def mark(self) -> str:
        return mark_of(self.id)

    def names_entry(self, entry_id: str | None) -> bool:
        if entry_id is None:
            return False
        return entry_id in self.entries or (
            self.kind == "purge" and _id_digest(entry_id) in self.entries
        )

    def is_old_copy(self, entry_id: str | None, content: bytes) -> bool:
        """Whether this version of an entry is one that the erasure replaced or destroyed."""
        is_marked = self.kind == "redaction" and self.mark.encode() in content
        return self.names_entry(entry_id) and not is_marked

    def covers(self, name: str) -> bool:
        """Whether this purge named this branch or namespace, or one that contains it."""
        names = names_covering(name) if self.names else ()
        return any(name_digest(self.id, each) in self.names for each in names)

    def expired(self, namespace: str) -> bool:
        """Whether this purge took this conversation, and left the ones within it."""
        return name_digest(self.id, f"{namespace}/") in self.names

    def took(self, origin: str) -> bool:
        """Whether this purge took a whole conversation of this origin, under whatever name."""
        return origin_digest(self.id, origin) in self.names


class ErasureIndex:
    """Finds the erasures that name an entry, at a cost that does not grow with their number."""

    def __init__(self, records: Iterable[ErasureRecord]) -> None:
        self.records = list(records)
        self._by_entry: dict[str, list[ErasureRecord]] = {}
        for record in self.records:
            for id in record.entries:
                self._by_entry.setdefault(id, []).append(record)

    def naming(self, entry_id: str | None) -> list[ErasureRecord]:
        if not (entry_id and self._by_entry):
            return []
        return self._by_entry.get(entry_id) or self._by_entry.get(_id_digest(entry_id), [])

    def of_old_copy(self, entry_id: str | None, content: bytes) -> list[ErasureRecord]:
        return [each for each in self.naming(entry_id) if each.is_old_copy(entry_id, content)]


def names_covering(name: str) -> list[str]:
    """List the names whose purge takes this branch. `N/` takes only the branches directly in N."""
    return [*accumulate(name.split("/"), "{}/{}".format), name.rpartition("/")[0] + "/"]


def name_digest(erasure_id: str, name: str) -> str:
    """Hash a branch or namespace name, salted with an erasure's id."""
    return hashlib.sha256(os.fsencode(f"{erasure_id} {name}")).hexdigest()[:16]


def origin_digest(erasure_id: str, origin: str) -> str:
    return name_digest(erasure_id, f"origin {origin}")  # No ref's name has a space.


def _id_digest(entry_id: str) -> str:
    """Hash an entry's id, as release 0.2 did in the record of a purge."""
    return hashlib.sha256(entry_id.encode()).hexdigest()[:24]
