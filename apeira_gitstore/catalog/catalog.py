"""Keeping the catalog in step with the refs, and reading its sections. Blocking I/O.

The catalog caches answers for each conversation, and records the refs that they were built from.
Each query first compares those refs with the repository's, and drops the conversations whose refs
have moved. It builds what is missing from the commits, and saves it unless the refs move again.
"""

import heapq
import logging
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from apeira import SessionError
from apeira.backend import printable
from apeira_gitstore.catalog.database import Database, Unavailable, packed, unpacked
from apeira_gitstore.catalog.moves import ListingState, affected_by, note_moves
from apeira_gitstore.catalog.ref_state import RefState, with_few_loose_refs
from apeira_gitstore.catalog.section import SUMMARY, Built, Section, build_parts
from apeira_gitstore.catalog.shards import insert_shards, select_shard
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.parallel import in_batches, map_over
from apeira_gitstore.progress import Progress

logger = logging.getLogger("apeira")

Rank = tuple[int, str]
"""A conversation's place in the list: minus the time of its last update, and its namespace."""

SCANNED = "scanned"

_ROWS_AT_ONCE = 32
_BYTES_SAVED_AT_ONCE = 2**22
_CONVERSATIONS_SAVED_AT_ONCE = 1000


class Catalog:
    """The catalog, opened for one query of a store or a namespace. Namespaces are given in full.

    `errors` collects the branches and conversations that could not be read.
    """

    def __init__(self, history: GitHistory, progress: Progress | None = None) -> None:
        self.errors: dict[str, SessionError] = {}
        self._scope = history
        self._history = history.within(None)
        self._progress = progress
        self._database = Database(history.own_folder)
        self._epoch = history.repository.removals.epoch()
        self._state = with_few_loose_refs(history)
        # If the file cannot be written: the namespaces whose rows are stale, or `None` for all.
        self._outdated: set[str] | None = set()
        self._catch_up()

    def namespaces(self) -> list[str]:
        """List the namespaces in the scope that have any ref, and the scope's own."""
        return self._scope.conversation().nested_namespaces()

    def read(
        self, section: Section, namespaces: Sequence[str] | None = None
    ) -> Iterator[tuple[str, Any]]:
        """Yield each conversation's value in a section, unless that is `None`."""
        if namespaces is None:
            namespaces = self.namespaces()
        present = self._present(section, namespaces)
        unsaved = self.build([section], [each for each in namespaces if each not in present])
        for start in range(0, len(namespaces), _ROWS_AT_ONCE):
            batch = namespaces[start : start + _ROWS_AT_ONCE]
            stored = self._stored(section, [each for each in batch if each not in unsaved])
            # Another process may have dropped rows since they were found or built.
            lost = [each for each in batch if each not in stored and each not in unsaved]
            unsaved |= self.build([section], lost, returns_all=True)
            for namespace in batch:
                if namespace in unsaved:
                    part = unsaved.pop(namespace).parts[section.name]
                    stored[namespace] = unpacked(part, namespace, section.name)
                value = stored.pop(namespace)
                if value is not None:
                    yield namespace, value

    def read_shards(
        self,
        section: Section,
        numbers: Collection[int],
        namespaces: Sequence[str],
        also: Sequence[Section] = (),
    ) -> dict[int, dict[str, bytes]]:
        """Read some shards of each conversation, by number and then by namespace.

        Where the shards have to be built, the sections in `also` are built along with them.
        """
        shards = self._stored_shards(numbers, namespaces)
        present = set(namespaces).intersection(*shards.values())
        if len(present) == len(namespaces):
            return shards
        unsaved = self.build([section, *also], [each for each in namespaces if each not in present])
        shards = self._stored_shards(numbers, namespaces)
        present = set(namespaces).intersection(*shards.values())
        lost = [each for each in namespaces if each not in present and each not in unsaved]
        unsaved |= self.build([section], lost, returns_all=True)
        for namespace, built in unsaved.items():
            if values := unpacked(built.parts[section.name], namespace, section.name):
                for number in numbers:
                    shards[number][namespace] = values[number]
        return shards

    def latest_first(self, summaries: Section, after: Rank | None) -> Iterator[tuple[str, Any]]:
        """Yield the scope's summaries in the order of their ranks, reading no more than needed."""
        try:
            for rank, summary in self._stored_and_fresh(summaries, after):
                if after is None or rank > after:
                    yield rank[1], summary
                    after = rank
        except Unavailable:  # Go on from the last one that was yielded, by reading them all.
            rows = [((-each["updated"], name), each) for name, each in self.read(summaries)]
            later = [row for row in rows if after is None or _rank_of(row) > after]
            for (_, namespace), summary in sorted(later, key=_rank_of):
                yield namespace, summary

    def _stored_and_fresh(
        self, summaries: Section, after: Rank | None
    ) -> Iterable[tuple[Rank, Any]]:
        """Build the missing and stale summaries, and merge them by rank with the stored ones."""
        with self._database.reading() as connection:
            unlisted = ListingState(connection).unlisted
        if self._outdated is None:
            raise Unavailable
        missing = [each for each in unlisted | self._outdated if self._is_in_scope(each)]
        built = self.build([summaries], missing, returns_all=True)
        fresh = [
            ((-each.updated, name), unpacked(each.parts[SUMMARY], name, SUMMARY))
            for name, each in built.items()
            if each.updated is not None
        ]
        stored = ((rank, each) for rank, each in self._listed(after) if rank[1] not in built)
        return heapq.merge(sorted(fresh, key=_rank_of), stored, key=_rank_of)

    def build(
        self, sections: Sequence[Section], namespaces: Sequence[str], returns_all: bool = False
    ) -> dict[str, Built]:
        """Build and save some conversations' sections.

        Return those that could not be saved or, with `returns_all`, all of them.
        """
        returned: dict[str, Built] = {}
        waiting: list[Built] = []
        work = partial(build_parts, sections=sections)
        done = 0
        for batch in map_over(self._history, work, in_batches(namespaces, 100)):
            waiting += batch
            done += len(batch)
            size = sum(len(part) for each in waiting for part in each.parts.values())
            is_full = size > _BYTES_SAVED_AT_ONCE or len(waiting) > _CONVERSATIONS_SAVED_AT_ONCE
            if is_full or done == len(namespaces):
                saved = self._save(sections, waiting)
                for each in waiting:
                    self.errors |= each.errors
                    if returns_all or each.namespace not in saved:
                        returned[each.namespace] = each
                waiting = []
            if self._progress:
                self._progress(done, len(namespaces))
        return returned

    def add_loaded(self, sections: Sequence[Section], namespaces: Sequence[str]) -> None:
        """Build and save the sections of conversations that this process has just written."""
        self._save(sections, build_parts(self._history, namespaces, sections))

    def report_errors(self) -> None:
        """Raise the first of the `errors`, unless the store skips what is unreadable."""
        if self._scope.unreadable is not None:
            self._scope.unreadable.update(self.errors)
        elif self.errors:
            raise next(iter(self.errors.values()))

    def skip_errors(self, answer: str) -> None:
        """Warn of what could not be read, and so is left out of `answer`, such as "list"."""
        if self._scope.unreadable is not None:
            self._scope.unreadable.update(self.errors)
            return
        for name, error in self.errors.items():
            logger.warning("%s is left out of the %s: %s", printable(name), answer, error)

    def keep_notes(self, kind: str, notes: Mapping[str, tuple[object, Iterable[str]]]) -> None:
        """Store notes that save later work. Each key maps to a value and some namespaces.

        A note is dropped when a conversation in one of its namespaces loses commits.
        """
        with suppress(Unavailable), self._database.writing() as connection:
            note_moves(connection, self._history)
            if self._epoch is None or self._epoch != self._history.repository.removals.epoch():
                return
            for key, (value, namespaces) in notes.items():
                row = kind, key, packed(value, kind, key)
                connection.execute("REPLACE INTO notes VALUES (?, ?, ?)", row)
                mentions = ((os.fsencode(each), kind, key) for each in namespaces)
                connection.executemany("REPLACE INTO mentions VALUES (?, ?, ?)", mentions)

    def _catch_up(self) -> None:
        """Drop the rows whose refs have moved or, if that fails, note which ones are stale."""
        with suppress(Unavailable), self._database.reading() as connection:
            old = RefState.stored(connection, self._state)
            if old and old.is_same(self._state):
                return
        for _ in range(2):  # A damaged file is deleted by the first attempt.
            had_a_file = self._database.path.exists()
            with suppress(Unavailable):
                with self._database.writing() as connection:
                    state = note_moves(connection, self._history)
                self._state = state
                return
            if not had_a_file or self._database.path.exists():
                break
        self._find_outdated()

    def _find_outdated(self) -> None:
        """Work out which rows are stale without writing. If that fails, all of them count."""
        self._outdated = None
        with suppress(Unavailable), self._database.reading() as connection:
            old = RefState.stored(connection, self._state)
            if old and old.setting == self._state.setting:
                moved = self._state.moved_since(old)
                fetched = ListingState(connection).fetched
                self._outdated = affected_by(self._history, moved, fetched)

    def _is_in_scope(self, namespace: str) -> bool:
        return f"{namespace}/".startswith(self._scope.ref_names.folder)

    def _is_usable(self, namespace: str) -> bool:
        return self._outdated is not None and namespace not in self._outdated

    def _present(self, section: Section, namespaces: Sequence[str]) -> set[str]:
        """Select the namespaces for which a section is stored and up to date."""
        query = """SELECT namespace FROM parts
            WHERE namespace BETWEEN ? AND ? AND section = ? AND version = ?"""
        with suppress(Unavailable), self._database.reading() as connection:
            keys = {os.fsencode(each): each for each in namespaces if self._is_usable(each)}
            bounds = min(keys, default=b""), max(keys, default=b"")
            rows = connection.execute(query, (*bounds, section.name, section.version))
            return {keys[key] for (key,) in rows if key in keys}
        return set()

    def _stored(self, section: Section, namespaces: Sequence[str]) -> dict[str, Any]:
        query = "SELECT value FROM parts WHERE namespace = ? AND section = ? AND version = ?"
        found = {}
        with suppress(Unavailable), self._database.reading() as connection:
            for each in filter(self._is_usable, namespaces):
                key = os.fsencode(each), section.name, section.version
                if row := connection.execute(query, key).fetchone():
                    found[each] = unpacked(row[0], each, section.name)
        return found

    def _stored_shards(
        self, numbers: Collection[int], namespaces: Sequence[str]
    ) -> dict[int, dict[str, bytes]]:
        names = {os.fsencode(each): each for each in namespaces if self._is_usable(each)}
        with suppress(Unavailable), self._database.reading() as connection:
            return {number: select_shard(connection, number, names) for number in numbers}
        return {number: {} for number in numbers}

    def _listed(self, after: Rank | None) -> Iterator[tuple[Rank, Any]]:
        """Yield the stored summaries, a page at a time so as to hold no lock in between."""
        own = os.fsencode(self._scope.ref_names.namespace or "")
        scope = "(namespace = :own OR namespace > :low AND namespace < :high)" if own else "1"
        query = f"""SELECT namespace, updated, value FROM parts
            WHERE updated <= :updated AND (updated < :updated OR namespace > :after) AND {scope}
            ORDER BY updated DESC, namespace LIMIT :limit"""
        if after:
            updated = -after[0]
            last = os.fsencode(after[1])
        else:
            updated = 2**63 - 1
            last = b""
        # "0" is the character after "/", so these bounds enclose the nested namespaces.
        values = {"own": own, "low": own + b"/", "high": own + b"0", "limit": _ROWS_AT_ONCE}
        while True:
            with self._database.reading() as connection:
                where = {"updated": max(-(2**63), min(updated, 2**63 - 1)), "after": last}
                rows = connection.execute(query, values | where).fetchall()
                page = [_checked_row(*row) for row in rows]
            yield from page
            if len(page) < _ROWS_AT_ONCE:
                return
            last, updated, _ = rows[-1]

    def _save(self, sections: Sequence[Section], built: Sequence[Built]) -> set[str]:
        """Store the conversations whose refs are still as recorded, and return their names."""
        if self._outdated is None or self._outdated:
            return set()
        with suppress(Unavailable):
            with self._database.writing() as connection:
                state = RefState.stored(connection, self._state)
                listing = ListingState(connection)
                if state is None or state.setting != self._state.setting:
                    return set()
                moved = affected_by(self._history, state.moved_since(self._state), listing.fetched)
                valid = [
                    each for each in built if each.namespace not in moved and _is_valid(each, state)
                ]
                for each in valid:
                    _insert(connection, each, sections)
                    listing.note(each)
                listing.store()
            return {each.namespace for each in valid}
        return set()


def read_notes(history: GitHistory, kind: str) -> dict[str, Any]:
    """Read what `Catalog.keep_notes` has kept, by key."""
    with suppress(Unavailable), Database(history.own_folder).reading() as connection:
        rows = connection.execute("SELECT key, value FROM notes WHERE kind = ?", (kind,))
        return {key: unpacked(value, kind, str(key)) for key, value in rows}
    return {}


def forget_erased(history: GitHistory, *, is_erasing: bool) -> None:
    """Drop the rows of each conversation whose refs have moved, as after an erasure."""
    database = Database(history.own_folder)
    if database.path.exists():
        try:
            with database.writing() as connection:
                note_moves(connection, history.within(None))
                if is_erasing:  # These name commits, which may be gone.
                    connection.execute("DELETE FROM notes WHERE kind = ?", (SCANNED,))
        except Unavailable:
            database.delete()


def _is_valid(built: Built, state: RefState) -> bool:
    """Whether a conversation may be stored, and was built from the refs that `state` records."""
    if not built.is_worth_keeping:
        return False
    recorded = ("HEAD", *state.folders)
    return all(
        state.value(ref) == value for ref, value in built.refs.items() if ref.startswith(recorded)
    )


def _insert(connection: sqlite3.Connection, built: Built, sections: Sequence[Section]) -> None:
    for name, _, version, is_sharded in sections:
        if is_sharded:
            shards = unpacked(built.parts[name], built.namespace, name)
            insert_shards(connection, built.namespace, shards)
            continue
        updated = built.updated if name == SUMMARY else None
        row = os.fsencode(built.namespace), name, version, updated, built.parts[name]
        connection.execute("REPLACE INTO parts VALUES (?, ?, ?, ?, ?)", row)


def _checked_row(key: object, updated: object, value: object) -> tuple[Rank, Any]:
    """Decode a row of the list, and raise if damage has changed any of its columns."""
    namespace = os.fsdecode(key) if isinstance(key, bytes) else "\0"
    summary = unpacked(value, namespace, SUMMARY)
    if not summary or summary["updated"] != updated:
        raise sqlite3.DatabaseError("a wrong time")
    return (-summary["updated"], namespace), summary


def _rank_of(row: tuple[Rank, Any]) -> Rank:
    return row[0]
