"""The anchor: a salted digest of each entry of each conversation, with no text and no name."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from apeira import SessionError
from apeira.backend import Record

_VERSION = 1
_ID_DIGITS = 16
_CONTENT_DIGITS = 32
_ENTRY = re.compile(f"[0-9a-f]{{{_ID_DIGITS + _CONTENT_DIGITS}}}")


@dataclass
class Anchor:
    """A record of a store's entries at one time, against which later changes can be found.

    Each item of a conversation is the digest of an entry's id, then that of the whole entry.
    `spent` are the ids of the erasures that were complete by then, and so explain no later change.
    """

    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    time: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    is_signed: bool = False
    conversations: list[list[str]] = field(default_factory=list)
    spent: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, content: str | bytes, source: str) -> Self:
        """Read an anchor's text. `source` names the file in error messages."""
        try:
            value = json.loads(content.lstrip("\ufeff") if isinstance(content, str) else content)
        except (ValueError, RecursionError):
            value = None
        match value:
            case {"apeiraAnchor": int(version)} if version > _VERSION:
                raise SessionError("invalid_entry", f"{source} needs a newer Apeira. Upgrade it.")
            case {
                "apeiraAnchor": int(),
                "salt": str(salt),
                "time": int(time),
                "signed": bool(is_signed),
                "conversations": list(conversations),
                "spent": list(spent),
            } if salt.isascii() and all(map(_is_list_of_entries, conversations)):
                return cls(salt, time, is_signed, conversations, spent)
        raise SessionError(
            "invalid_entry", f"{source} is not a whole anchor. Give what `apeira anchor` wrote."
        )

    def to_text(self) -> str:
        fields = {
            "apeiraAnchor": _VERSION,
            "salt": self.salt,
            "time": self.time,
            "signed": self.is_signed,
            "spent": self.spent,
            "conversations": sorted(self.conversations),
        }
        return json.dumps(fields, indent=0) + "\n"

    def add(self, records: Iterable[Record]) -> None:
        """Add one conversation, given all of its records."""
        if entries := sorted(set(map(self.digest, records))):
            self.conversations.append(entries)

    def digest(self, record: Record) -> str:
        about = json.dumps([self.salt, record.id, record.type, record.timestamp]).encode()
        content = hashlib.sha256(b"\n".join([about, record.data, record.meta])).hexdigest()
        return self.id_digest(record.id) + content[:_CONTENT_DIGITS]

    def id_digest(self, entry_id: str) -> str:
        return hashlib.sha256(json.dumps([self.salt, entry_id]).encode()).hexdigest()[:_ID_DIGITS]


def id_part(entry: str) -> str:
    """Return the digest of the id, from an item of an anchor."""
    return entry[:_ID_DIGITS]


def _is_list_of_entries(value: object) -> bool:
    if not isinstance(value, list):
        return False
    return all(isinstance(each, str) and _ENTRY.fullmatch(each) for each in value)
