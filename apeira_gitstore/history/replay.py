"""Replaying our commits on top of the remote's.

Unlike `git rebase`, this identifies an entry by its id, whichever file holds it on either side.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from apeira import SessionError
from apeira.backend import Record
from apeira_gitstore.format import files, order
from apeira_gitstore.format.imported import imported_from
from apeira_gitstore.format.redaction import is_redacted, marks_in
from apeira_gitstore.history.commit_diff import is_file
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.objects import Leaf, Oid
from apeira_gitstore.repo.trees import FileChange, changes, leaf_at, subtree, with_leaves

Subject = str | bytes
"""What a change is about: an entry's id, or the path of any other file."""

Version = Record | Leaf | None
"""A subject's content: a parsed entry, the leaf of any other file, or `None` if it is absent."""


def rebase_onto(history: GitHistory, ours: Oid, theirs: Oid) -> Oid:
    """Rebase `ours` onto `theirs`, or fast-forward, and return the new tip."""
    only_ours, only_theirs = history.ancestry.exclusive_commits(ours, theirs)
    if not only_theirs:
        return ours
    history.reader.load(theirs)  # Fail before replacing our branch with an unreadable one.
    if not only_ours:
        return theirs
    return _Replay(history, ours, only_ours, theirs, only_theirs).run()


class _Replay:
    """One rebase. It picks the winning version of each subject, then copies our commits."""

    def __init__(
        self,
        history: GitHistory,
        ours: Oid,
        only_ours: set[Oid],
        theirs: Oid,
        only_theirs: set[Oid],
    ) -> None:
        self._objects = history.objects
        self._ancestry = history.ancestry
        self._history = history
        self._writer = history.writer
        self._removed = history.reader.removed_paths(theirs)
        self._ours = ours
        self._theirs = theirs
        self._tip = theirs

        def our_parents(commit: Oid) -> list[Oid]:
            return [each for each in self._ancestry.parents(commit) if each in only_ours]

        in_order = order.commits_in_order([ours], our_parents)
        self._commits = {commit: self._own_changes(commit) for commit in in_order}
        our_changes = [change for each in self._commits.values() for change in each]
        their_changes = [change for commit in only_theirs for change in self._own_changes(commit)]

        self._ids: dict[bytes, str] = {}
        for path, old, new in our_changes + their_changes:
            for version in (self._version(path, old), self._version(path, new)):
                if isinstance(version, Record):
                    self._ids.setdefault(path, version.id)
        self._paths: dict[Subject, set[bytes]] = defaultdict(set)
        for path, _, _ in our_changes + their_changes:
            self._paths[self._subject(path)].add(path)
        self._wanted = dict(self._our_winning_versions(our_changes, their_changes))

    def run(self) -> Oid:
        for commit, edits in self._commits.items():
            if leaves := self._leaves_for(edits):
                tree = with_leaves(self._objects, self._tree(self._tip), leaves)
                self._tip = self._writer.add_copy(commit, tree, self._tip)
        for subject, version in self._wanted.items():
            if self._version_at(self._tip, subject) != version:
                raise self._conflict(subject)
        return self._tip

    def _our_winning_versions(
        self, our_changes: list[FileChange], their_changes: list[FileChange]
    ) -> Iterator[tuple[Subject, Version]]:
        """Yield each subject for which our version wins, with that version. Raise on a conflict.

        A side that once had the other's version, and then changed it, has the newer one.
        """
        we_had = self._superseded(our_changes)
        they_had = self._superseded(their_changes)
        for subject, had in we_had.items():
            ours = self._version_at(self._ours, subject)
            theirs = self._version_at(self._tip, subject)
            we_are_newer = theirs in had
            they_are_newer = ours in they_had.get(subject, ())
            if ours == theirs:
                # Replay an entry that we added and removed, so that it stays removed everywhere.
                ours_wins = ours is None and subject not in they_had and any(had)
            elif we_are_newer != they_are_newer:
                ours_wins = we_are_newer
            elif isinstance(subject, str) and None in (ours, theirs):
                ours_wins = ours is None  # Removing an entry wins over editing it.
            elif self._is_undone(ours) != self._is_undone(theirs):
                ours_wins = self._is_undone(theirs)
            elif _marks(ours) and _marks(theirs) and _marks(ours) != _marks(theirs):
                # Two redactions. The clone that made each one applies it to the other's version.
                ours_wins = False
            elif _is_same_import(ours, theirs) and not any(had | they_had.get(subject, set())):
                ours_wins = False  # Both sides imported the entry, and neither has edited it.
            else:
                raise self._conflict(subject)
            if ours_wins:
                yield subject, ours

    def _is_undone(self, version: Version) -> bool:
        """Whether a version has the mark of a redaction that was undone by `erasures restore`."""
        marks = _marks(version)
        records = (each for id, each in self._history.erasures.known().items() if id in marks)
        return any(each.restored_by for each in records)

    def _leaves_for(self, edits: list[FileChange]) -> dict[bytes, Leaf | None]:
        """Translate one commit's changes into the files to set or delete on the new tip."""
        leaves: dict[bytes, Leaf | None] = {}
        arriving: dict[Subject, tuple[Record, Leaf]] = {}
        for path, _, new in edits:
            subject = self._subject(path)
            if subject not in self._wanted:
                continue
            version = self._version(path, new)
            held = self._files_at(self._tip, subject)
            if held:
                if version == self._wanted[subject]:
                    leaves |= dict.fromkeys(held, new)
            elif isinstance(version, Record) and new and path not in self._removed:
                arriving.setdefault(subject, (version, new))
            elif new:
                leaves[path] = new  # A restored entry goes back to its old place.
        entries = [record.to_entry() for record, _ in arriving.values()]
        paths = self._writer.next_paths(self._tree(self._tip), entries, self._removed)
        for path, (subject, (_, leaf)) in zip(paths, arriving.items(), strict=True):
            self._paths[subject].add(path)
            leaves[path] = leaf
        return leaves

    def _own_changes(self, commit: Oid) -> list[FileChange]:
        """List a commit's changes in conversation order; for a merge, those no parent had."""
        trees = [self._tree(parent) for parent in self._ancestry.parents(commit)]
        first, *rest = (
            {change.path: change for change in changes(self._objects, tree, self._tree(commit))}
            for tree in trees or (None,)
        )
        return [first[path] for path in _in_order(set(first).intersection(*rest))]

    def _superseded(self, file_changes: list[FileChange]) -> dict[Subject, set[Version]]:
        """Collect, by subject, the versions that these changes replaced."""
        versions: dict[Subject, set[Version]] = defaultdict(set)
        for path, old, _ in file_changes:
            versions[self._subject(path)].add(self._version(path, old))
        return versions

    def _subject(self, path: bytes) -> Subject:
        return self._ids.get(path, path)

    def _version(self, path: bytes, leaf: Leaf | None) -> Version:
        if leaf and is_file(leaf) and files.position_in(path) is not None:
            content = self._objects.blob(leaf[1])
            with suppress(ValueError, SessionError):  # Malformed, but a later commit fixed it.
                return files.decode(content)
        return leaf

    def _files_at(self, commit: Oid, subject: Subject) -> dict[bytes, Leaf]:
        paths = _in_order(self._paths[subject])
        leaves = {path: leaf_at(self._objects, self._tree(commit), path) for path in paths}
        return {path: leaf for path, leaf in leaves.items() if leaf and not subtree(leaf)}

    def _version_at(self, commit: Oid, subject: Subject) -> Version:
        for path, leaf in self._files_at(commit, subject).items():
            return self._version(path, leaf)
        return None

    def _tree(self, commit: Oid) -> Oid:
        return self._objects.commit(commit).tree

    def _conflict(self, subject: Subject) -> SessionError:
        name = os.fsdecode(min(self._paths[subject]))
        return SessionError(
            "conflict",
            f"The two sides have different versions of {name!r}. Where this branch is checked out, "
            f"resolve that with `git merge {self._theirs.decode()[:12]}`, then sync again.",
        )


def _marks(version: Version) -> set[str]:
    return marks_in(version.data + version.meta) if isinstance(version, Record) else set()


def _is_same_import(ours: Version, theirs: Version) -> bool:
    """Whether both versions were imported from one conversation, and ours is not redacted."""
    if not (isinstance(ours, Record) and isinstance(theirs, Record)) or is_redacted(ours):
        return False
    source = imported_from(ours)
    return source is not None and source == imported_from(theirs)


def _in_order(paths: Iterable[bytes]) -> list[bytes]:
    return sorted(paths, key=lambda path: (files.position_in(path) or 0, path))
