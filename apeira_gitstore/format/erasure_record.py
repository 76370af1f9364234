"""The record of a redaction or a purge. It holds no text, and no branch's name."""

import hashlib
import os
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
    """One erasure. `entries` are the ids it affected; `names` are digests of purged names."""

    id: str
    kind: Kind
    author: str
    time: int
    entries: frozenset[str]
    names: frozenset[str] = frozenset()
    restored_by: str | None = None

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
                return cls(id, kind, author, record.timestamp, *named, restored_by)
        return None

    def to_record(self) -> Record:
        data = {"id": self.id, "kind": self.kind, "author": self.author}
        named = {"entries": sorted(self.entries), "names": sorted(self.names)}
        whole = {**data, **named, "restoredBy": self.restored_by}
        return Record.of(AgentEntry(f"erasure-{self.id}", TYPE, whole, self.time))

    @property
    def mark(self) -> str:
        return mark_of(self.id)

    def names_entry(self, entry_id: str | None) -> bool:
        if entry_id is None:
            return False
        # Release 0.2 named a purged entry by a digest of its id.
        return entry_id in self.entries or (
            self.kind == "purge"
            and hashlib.sha256(entry_id.encode()).hexdigest()[:24] in self.entries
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


def names_covering(name: str) -> list[str]:
    """List the names whose purge takes this branch. `N/` takes only the branches directly in N."""
    return [*accumulate(name.split("/"), "{}/{}".format), name.rpartition("/")[0] + "/"]


def name_digest(erasure_id: str, name: str) -> str:
    """Hash a branch or namespace name, salted with an erasure's id."""
    return hashlib.sha256(os.fsencode(f"{erasure_id} {name}")).hexdigest()[:16]
