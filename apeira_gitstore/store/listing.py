"""`store.conversations()`: an index in memory, kept current at the cost of what has changed."""

import logging
import time
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from apeira import SessionError
from apeira.backend import printable
from apeira_gitstore.history.conversation_names import find_namespaces, relative_name
from apeira_gitstore.history.conversations import ConversationInfo, describe
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.repo.ref_changes import Bookmark
from apeira_gitstore.repo.repository import Repository

logger = logging.getLogger("apeira")

# Stock Git leaves no note of what it moves, so only reading every ref finds that.
ALWAYS_REREAD_UP_TO = 200
REREAD_SECONDS = 10.0

Rank = tuple[int, str]
"""Minus the time of the last update, and the namespace."""

_indexes: WeakKeyDictionary[Repository, "_Index"] = WeakKeyDictionary()


def list_conversations(
    history: GitHistory, prefix: str, limit: int | None, before: str | None
) -> list[ConversationInfo]:
    """List the conversations whose names start with `prefix`, the latest first."""
    history.check_is_a_store()
    if limit is not None and limit < 0:
        raise ValueError("The limit must be 0 or more.")
    index = _indexes.setdefault(history.repository, _Index())
    folders = [f"{each}/" for each in find_namespaces(history, prefix.split("/")[:-1]) if each]
    folder = folders[0] if len(folders) == 1 else history.ref_names.folder
    index.update(history.within(None), folder)
    start = 0 if before is None else bisect_right(index.ranks, _rank(before))
    namespaces = (index.ranks[at][1] for at in range(start, len(index.ranks)))
    inside = (index.rows[each].info for each in namespaces if each.startswith(folder))
    named = ((each, relative_name(history, each.name)) for each in inside)
    page = islice(((each, name) for each, name in named if name.startswith(prefix)), limit)
    return [replace(each, name=name, meta=deepcopy(each.meta)) for each, name in page]


class _Row(NamedTuple):
    refs: object  # The values of the refs that `info` was made from.
    info: ConversationInfo


class _Index:
    def __init__(self) -> None:
        self.rows: dict[str, _Row] = {}
        self.ranks: list[Rank] = []
        self._bookmark: Bookmark | None = None
        self._read_at: dict[str, float] = {}  # For each large folder, when all its refs were read.

    def update(self, history: GitHistory, folder: str) -> None:
        """Bring the conversations in a folder up to date."""
        moved, bookmark = history.repository.ref_changes.since(self._bookmark)
        if moved is None:
            self._read_at.clear()
        for namespace in {parse_ref(ref).namespace for ref in moved or ()}:
            if any(map(namespace.startswith, self._read_at)):
                self._update_one(history, namespace, None)
        self._bookmark = bookmark
        if folder not in self._read_at or time.monotonic() > self._read_at[folder] + REREAD_SECONDS:
            self._read_folder(history, folder)

    def _read_folder(self, history: GitHistory, folder: str) -> None:
        self._read_at.pop(folder, None)
        found = defaultdict[str, list[str]](list)
        for name in history.names_under(history.ref_names.heads + folder):
            namespace, _, branch = (folder + name).rpartition("/")
            found[namespace].append(branch)
        for namespace in {*found, *(each for each in self.rows if each.startswith(folder))}:
            if namespace.startswith(folder):
                self._update_one(history, namespace, found[namespace])
        if len(found) > ALWAYS_REREAD_UP_TO:
            self._read_at[folder] = time.monotonic()

    def _update_one(self, history: GitHistory, namespace: str, branches: list[str] | None) -> None:
        conversation, old = history.within(namespace or None), self.rows.get(namespace)
        names, refs = conversation.ref_names, history.repository.refs
        branches = refs.children(names.branches) if branches is None else branches
        own = (names.info, names.operations, names.head, *(names.branches + b for b in branches))
        try:
            values = {ref: refs.read(ref) for ref in own}
            if old and old.refs == values:
                return
            history.reader.refresh()
            info = describe(conversation, branches)
        except SessionError as error:
            logger.warning("%s is left out of the list: %s", printable(namespace), error)
            info = None
        if old:
            del self.rows[namespace], self.ranks[bisect_left(self.ranks, _rank(old.info.cursor))]
        if info:
            self.rows[namespace] = _Row(values, info)
            insort(self.ranks, _rank(info.cursor))


def _rank(cursor: str) -> Rank:
    updated, colon, namespace = cursor.partition(":")
    if not (colon and updated.removeprefix("-").isdecimal() and len(updated) <= 20):
        raise SessionError("invalid_ref", "`before` takes the `cursor` of a listed conversation.")
    return -int(updated), namespace
