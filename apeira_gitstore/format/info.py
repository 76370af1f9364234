"""A conversation's title, metadata and active branch, stored as a history of changes."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from apeira.backend import Record
from apeira_gitstore.format.imported import digest, ending_of

TYPE = "apeira/info"

_TEXT_KEYS = {
    "title": "title",
    "name": "name",
    "active": "active",
    "formerActive": "former_active",
    "origin": "origin",
}
_ENDS_IN_A_DIGEST = re.compile(r"-[0-9a-f]{12}$")
_IMPORTED_NAME = re.compile(r"(?:^|/)[a-z-]+-[0-9a-f]{12}$")


@dataclass
class Info:
    """A conversation's info. `docs/format.md` describes each key."""

    title: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    name: str | None = None
    active: str | None = None
    former_active: str | None = None
    origin: str | None = None

    @property
    def active_key(self) -> str | None:
        """The `branch_key` of the active branch, if one was ever recorded."""
        return self.active or self.former_active

    def differing(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Keep only the changes that differ. Repeating a value could undo another machine's."""
        found = {
            key: value
            for key, value in changes.items()
            if key != "meta" and value != getattr(self, _TEXT_KEYS[key])
        }
        meta = {
            key: value
            for key, value in changes.get("meta", {}).items()
            if orjson.dumps(value) != orjson.dumps(self.meta.get(key))
        }
        if meta:
            found["meta"] = meta
        return found


def info_from(records: Iterable[Record]) -> Info:
    """Apply the changes in order. `null` removes a key, and anything malformed is skipped."""
    info = Info()
    for record in records:
        change = record.value
        if record.type != TYPE or not isinstance(change, dict):
            continue
        for key, value in change.items():
            if key == "meta" and isinstance(value, dict):
                info.meta |= value
            elif key in _TEXT_KEYS and isinstance(value, str | None):
                setattr(info, _TEXT_KEYS[key], value)
    info.meta = {key: value for key, value in info.meta.items() if value is not None}
    return info


def branch_key(name: str) -> str:
    """Hash a branch's name, so that the info never reveals an unpushed or purged branch."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]


def origin_of(namespace: str) -> str:
    """Return the digest that identifies a conversation that was created in this namespace.

    An imported conversation's name already ends in one, that of its source's id.
    """
    return ending_of(namespace) if _ENDS_IN_A_DIGEST.search(namespace) else digest(namespace)


def is_named_by_import(namespace: str) -> bool:
    """Whether a name has the form that an import gives: a source, and a digest of its id."""
    return bool(_IMPORTED_NAME.search(namespace))
