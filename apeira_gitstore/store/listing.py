"""Listing conversations, from an index in memory that is kept current at the cost of changes."""

import logging
import time
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from apeira import SessionError
from apeira.backend import printable
from apeira_gitstore.history.conversation import Conversation, ConversationInfo
from apeira_gitstore.history.conversation_names import find_namespaces, relative_name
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
    namespaces = find_namespaces(history.repository.refs, history.ref_names, prefix.split("/")[:-1])
    folders = [f"{each}/" for each in namespaces if each]
    folder = folders[0] if len(folders) == 1 else history.ref_names.folder
    index.update(history.within(None), folder)
    start = 0 if before is None else bisect_right(index.ranks, _rank(before))
    ranked = (index.ranks[at][1] for at in range(start, len(index.ranks)))
    inside = (index.rows[each].info for each in ranked if _is_in(folder, each))
    named = ((each, relative_name(history.ref_names, each.name)) for each in inside)
    page = islice(((each, name) for each, name in named if name.startswith(prefix)), limit)
    return [replace(each, name=name, meta=deepcopy(each.meta)) for each, name in page]


def list_names(history: GitHistory) -> list[str]:
    names = []
    for conversation in history.conversation().with_nested():
        with _leaving_out(conversation):
            if conversation.exists:
                names.append(relative_name(history.ref_names, conversation.name))
    return sorted(names)


class _Row(NamedTuple):
    """A description, with the names and the values of the refs that it was made from."""

    names: frozenset[str]
    values: Mapping[str, object]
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
            if any(_is_in(each, namespace) for each in self._read_at):
                self._update_one(history, namespace, None)
        self._bookmark = bookmark
        if folder not in self._read_at or time.monotonic() > self._read_at[folder] + REREAD_SECONDS:
            self._read_folder(history, folder)

    def _read_folder(self, history: GitHistory, folder: str) -> None:
        self._read_at.pop(folder, None)
        top = history.conversation().at(folder.removesuffix("/"))
        found = {each.namespace: each.listed_names for each in top.with_nested()}
        for namespace in {*found, *(each for each in self.rows if _is_in(folder, each))}:
            self._update_one(history, namespace, found.get(namespace, frozenset()))
        if len(found) > ALWAYS_REREAD_UP_TO:
            self._read_at[folder] = time.monotonic()

    def _update_one(
        self, history: GitHistory, namespace: str, names: frozenset[str] | None
    ) -> None:
        conversation = history.conversation().at(namespace, names)
        old, info, refs = self.rows.get(namespace), None, conversation.refs
        with _leaving_out(conversation):
            is_same = old and old.names == conversation.listed_names
            if old and is_same and all(refs.value(r) == value for r, value in old.values.items()):
                return
            history.reader.refresh()
            info = conversation.describe()
        if old:
            del self.rows[namespace], self.ranks[bisect_left(self.ranks, _rank(old.info.cursor))]
        if info:
            self.rows[namespace] = _Row(conversation.listed_names, refs.values, info)
            insort(self.ranks, _rank(info.cursor))


@contextmanager
def _leaving_out(conversation: Conversation) -> Iterator[None]:
    """Log the error of a conversation that cannot be read, so that it hides no other."""
    try:
        yield
    except SessionError as error:
        logger.warning("%s is left out of the list: %s", printable(conversation.namespace), error)


def _is_in(folder: str, namespace: str) -> bool:
    return f"{namespace}/".startswith(folder)


def _rank(cursor: str) -> Rank:
    updated, colon, namespace = cursor.partition(":")
    if not (colon and updated.removeprefix("-").isdecimal() and len(updated) <= 20):
        raise SessionError("invalid_ref", "`before` takes the `cursor` of a listed conversation.")
    return -int(updated), namespace
