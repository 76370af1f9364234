"""The refs that the catalog was built from, and finding which have moved since. Blocking I/O."""

import os
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from apeira_gitstore.catalog.database import packed, unpacked
from apeira_gitstore.errors import SyncError
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import PRIVATE
from apeira_gitstore.repo.git_process import DURABLY, Git
from apeira_gitstore.repo.packed_refs import PackedRefs
from apeira_gitstore.repo.refs import HEADS, Value

MOST_LOOSE_REFS = 256


@dataclass(frozen=True)
class RefState:
    """The value, at one time, of every ref that can belong to a conversation.

    Loose refs are few, and the packed ones are compared only if their file has changed. `setting`
    holds what else affects the answers: the folder of the branches, and any shallow commits.
    """

    setting: tuple[object, ...] = ()
    folders: tuple[str, ...] = ()
    loose: Mapping[str, Value] = field(default_factory=dict)
    packed_refs: PackedRefs = field(default_factory=lambda: PackedRefs(b""))

    @classmethod
    def of(cls, history: GitHistory) -> Self:
        refs = history.repository.refs
        names = history.ref_names
        folders = (PRIVATE,) if names.is_beside_code else (HEADS, "refs/remotes/", PRIVATE)
        loose = refs.loose_values(folders, with_head=not names.is_beside_code)
        setting = (names.heads, *sorted(history.ancestry.shallow))
        return cls(setting, folders, loose, refs.packed())

    @classmethod
    def stored(cls, connection: sqlite3.Connection, live: "RefState") -> "RefState | None":
        """Read the catalog's state. Its packed refs are the `live` ones, if they are the same."""
        fields = read_state(connection, "refs")
        if fields is None:
            return None
        setting, folders, loose, stamp = fields
        if stamp == live.packed_refs.stamp:
            return cls(setting, folders, loose, live.packed_refs)
        content = read_state(connection, "packed-refs")
        if content is None:
            raise sqlite3.DatabaseError("a missing row")
        return cls(setting, folders, loose, PackedRefs(content, stamp))

    def store(self, connection: sqlite3.Connection, old: "RefState | None") -> None:
        stamp = self.packed_refs.stamp
        write_state(connection, "refs", (self.setting, self.folders, dict(self.loose), stamp))
        if old is None or old.packed_refs.stamp != stamp:
            write_state(connection, "packed-refs", self.packed_refs.content)

    def is_same(self, other: "RefState") -> bool:
        return (
            self.setting == other.setting
            and self.loose == other.loose
            and self.packed_refs.stamp == other.packed_refs.stamp
        )

    def value(self, ref: str) -> Value | None:
        return self.loose.get(ref) or self.packed_refs.get(ref)

    def moved_since(self, old: "RefState") -> set[str]:
        """List the refs that have been created, moved or deleted. Packing one is no change."""
        suspects = {ref for ref, _ in self.loose.items() ^ old.loose.items()}
        if self.packed_refs.stamp != old.packed_refs.stamp:
            new_lines = set(self.packed_refs.content.split(b"\n"))
            old_lines = set(old.packed_refs.content.split(b"\n"))
            names = (os.fsdecode(line.partition(b" ")[2]) for line in new_lines ^ old_lines)
            suspects.update(name for name in names if name.startswith(self.folders))
        return {ref for ref in suspects if self.value(ref) != old.value(ref)}


def with_few_loose_refs(history: GitHistory) -> RefState:
    """Read the refs. If many are loose, have Git pack them first, since every query reads those."""
    state = RefState.of(history)
    is_ours = not history.ref_names.is_beside_code
    if len(state.loose) > MOST_LOOSE_REFS and is_ours and os.access(history.own_folder, os.W_OK):
        with suppress(SyncError):  # It only saves time.
            Git(history.path).check(*DURABLY, "pack-refs", "--all")
            return RefState.of(history)
    return state


def read_state(connection: sqlite3.Connection, key: str) -> Any:
    row = connection.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
    return unpacked(row[0], key) if row else None


def write_state(connection: sqlite3.Connection, key: str, value: object) -> None:
    connection.execute("REPLACE INTO state VALUES (?, ?)", (key, packed(value, key)))
