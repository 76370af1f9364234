"""Dropping the catalog's rows of the conversations whose refs have moved. Blocking I/O."""

import os
import sqlite3
from collections.abc import Collection, Iterable
from typing import Any

from apeira import SessionError
from apeira_gitstore.catalog.ref_state import RefState, read_state, write_state
from apeira_gitstore.catalog.section import SUMMARY, Built
from apeira_gitstore.catalog.shards import delete_shards
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.repo.refs import Value

# Refs that are in no conversation, and can hide a branch that was only fetched.
_HIDING = ("deleted", "erasures", "erasure-notes")
_OF_NO_CONVERSATION = (*_HIDING, "erased", "incoming", "outgoing", "trash", "other")


class ListingState:
    """What the catalog must know to list conversations without reading every one.

    `unlisted` are the namespaces that lack a summary, and `fetched` those with a branch that was
    only fetched. The number of summaries is stored with them, so that a lost row is noticed.
    """

    def __init__(self, connection: sqlite3.Connection, is_new: bool = False) -> None:
        self._connection = connection
        fields: Any = (set(), set(), 0) if is_new else read_state(connection, "listing")
        if fields is None or fields[2] != self._count():
            raise sqlite3.DatabaseError("a missing row")
        self.unlisted: set[str] = fields[0]
        self.fetched: set[str] = fields[1]

    def note(self, built: Built) -> None:
        if SUMMARY in built.parts:
            self.unlisted.discard(built.namespace)
        if built.has_fetched:
            self.fetched.add(built.namespace)

    def store(self) -> None:
        write_state(self._connection, "listing", (self.unlisted, self.fetched, self._count()))

    def _count(self) -> int:
        query = "SELECT count(*) FROM parts WHERE updated IS NOT NULL"
        return int(self._connection.execute(query).fetchone()[0])


def note_moves(connection: sqlite3.Connection, history: GitHistory) -> RefState:
    """Record the refs as they are now, and drop what was built from earlier ones."""
    new = RefState.of(history)
    old = RefState.stored(connection, new)
    if old and old.is_same(new):
        return new
    if old and old.setting != new.setting:
        old = None
    if old is None:
        for table in ("state", "parts", "shards", "notes", "mentions"):
            connection.execute(f"DELETE FROM {table}")
    listing = ListingState(connection, is_new=old is None)
    moved = new.moved_since(old or RefState())
    affected = affected_by(history, moved, listing.fetched)
    connection.executemany("DELETE FROM parts WHERE namespace = ?", _keys(affected))
    shrunk: set[str] = set()
    if old:
        delete_shards(connection, affected)
        for ref in moved:
            if _has_lost_commits(history, ref, old.value(ref), new.value(ref)):
                shrunk.add(parse_ref(ref).namespace)
    _delete_notes_about(connection, shrunk)
    top = history.conversation()
    gone = {each for each in shrunk if each and not top.at(each).has_refs}
    listing.unlisted = (listing.unlisted | affected) - gone
    listing.fetched -= affected
    listing.store()
    new.store(connection, old)
    return new


def affected_by(history: GitHistory, moved: Collection[str], fetched: set[str]) -> set[str]:
    """List the conversations that some moved refs can change."""
    parts = list(map(parse_ref, moved))
    own = {each.namespace for each in parts if each.kind not in _OF_NO_CONVERSATION}
    if not (moved and fetched):
        return own
    # Whether a fetched branch shows also depends on what has been deleted, purged or renamed.
    top = history.conversation()
    renamed = {parse_ref(each).namespace for each in top.refs.renames(history.ref_names.heads)}
    suspects = renamed & fetched
    if any(each.kind in _HIDING for each in parts):
        suspects |= {each for each in fetched if _may_be_hidden(history, each, moved)}
    return own | suspects


def _delete_notes_about(connection: sqlite3.Connection, namespaces: set[str]) -> None:
    mentioned = "(kind, key) IN (SELECT kind, key FROM mentions WHERE namespace = ?)"
    connection.executemany(f"DELETE FROM notes WHERE {mentioned}", _keys(namespaces))
    connection.executemany("DELETE FROM mentions WHERE namespace = ?", _keys(namespaces))


def _has_lost_commits(history: GitHistory, ref: str, old: Value | None, new: Value | None) -> bool:
    """Whether a ref was deleted, or is a branch that was reset."""
    if new is None:
        return True
    is_a_branch = ref.startswith(history.ref_names.heads)
    if not (is_a_branch and isinstance(old, bytes) and isinstance(new, bytes)):
        return False
    try:
        return not history.ancestry.contains(new, old)
    except SessionError:  # The old commit is gone.
        return True


def _may_be_hidden(history: GitHistory, namespace: str, moved: Collection[str]) -> bool:
    """Whether a deletion among the moved refs, or a purge, may hide one of its branches."""
    conversation = history.conversation().at(namespace)
    names = conversation.ref_names
    records = history.erasures.known().values()
    return any(
        names.deleted(name) in moved or any(each.covers(names.folder + name) for each in records)
        for name in conversation.listed_names
    )


def _keys(namespaces: Iterable[str]) -> list[tuple[bytes]]:
    return [(os.fsencode(each),) for each in namespaces]
