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
    """The record of one redaction or purge.

    `entries` are the ids of the entries that it affected. `names` are digests of the names that it
    purged, and of the origins of whole conversations. `restored_by` is set once it is undone.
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
        """Read an erasure from an entry. Return `None` if the entry is no valid record of one."""
        if record.type != TYPE:
            return None
        match record.value:
            case {
                "id": str(id),
                "kind": "redaction" | "purge" as kind,
                "author": str(author),
                "entries": list(entries),
                "names": list(names),
                "restoredBy": str() | None as restored_by,
            } if marks_in(mark_of(id).encode()) == {id}:
                return cls(
                    id=id,
                    kind=kind,
                    author=author,
                    time=record.timestamp,
                    entries=frozenset(map(str, entries)),
                    names=frozenset(map(str, names)),
                    restored_by=restored_by,
                    is_expiry=record.value.get("expiry") is True,
                )
        return None

    def to_record(self) -> Record:
        data: dict[str, object] = {
            "id": self.id,
            "kind": self.kind,
            "author": self.author,
            "entries": sorted(self.entries),
            "names": sorted(self.names),
            "restoredBy": self.restored_by,
        }
        if self.is_expiry:
            data["expiry"] = True
        return Record.of(AgentEntry(f"erasure-{self.id}", TYPE, data, self.time))

    @property
    def mark(self) -> str:
        return mark_of(self.id)

    def names_entry(self, entry_id: str | None) -> bool:
        """Whether this erasure affected the entry."""
        if entry_id is None:
            return False
        if entry_id in self.entries:
            return True
        return self.kind == "purge" and _id_digest(entry_id) in self.entries

    def is_old_copy(self, entry_id: str | None, content: bytes) -> bool:
        """Whether this version of an entry is one that the erasure replaced or destroyed."""
        is_marked = self.kind == "redaction" and self.mark.encode() in content
        return self.names_entry(entry_id) and not is_marked

    def covers(self, name: str) -> bool:
        """Whether this purge named this branch or namespace, or one that contains it."""
        if not self.names:
            return False
        return any(name_digest(self.id, each) in self.names for each in names_covering(name))

    def expired(self, namespace: str) -> bool:
        """Whether this purge removed this conversation, but not the ones nested in it."""
        return name_digest(self.id, f"{namespace}/") in self.names

    def took(self, origin: str) -> bool:
        """Whether this purge removed a whole conversation of this origin, under any name."""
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
        """List the erasures that affected an entry."""
        if not (entry_id and self._by_entry):
            return []
        return self._by_entry.get(entry_id) or self._by_entry.get(_id_digest(entry_id), [])

    def of_old_copy(self, entry_id: str | None, content: bytes) -> list[ErasureRecord]:
        """List the erasures that replaced or destroyed this version of an entry."""
        return [each for each in self.naming(entry_id) if each.is_old_copy(entry_id, content)]


def names_covering(name: str) -> list[str]:
    """List the names whose purge removes this branch.

    A name that ends in a slash removes only the branches directly in that namespace.
    """
    return [*accumulate(name.split("/"), "{}/{}".format), name.rpartition("/")[0] + "/"]


def name_digest(erasure_id: str, name: str) -> str:
    """Hash a branch or namespace name, salted with an erasure's id."""
    return hashlib.sha256(os.fsencode(f"{erasure_id} {name}")).hexdigest()[:16]


def origin_digest(erasure_id: str, origin: str) -> str:
    return name_digest(erasure_id, f"origin {origin}")  # No ref's name has a space.


def _id_digest(entry_id: str) -> str:
    """Hash an entry's id, as release 0.2 did in the record of a purge."""
    return hashlib.sha256(entry_id.encode()).hexdigest()[:24]
