"""Git objects: read with their hashes checked, and written in batches."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from dulwich.object_store import DiskObjectStore
from dulwich.objects import Blob, Commit, ObjectID, ShaFile, Tag, Tree, object_header, parse_tree
from dulwich.pack import PackFileDisappeared

from apeira import disk
from apeira.errors import SessionError
from apeira_gitstore.repo import packs

Oid = bytes
"""An object id, in hexadecimal."""

Leaf = tuple[int, Oid]
"""The mode and id that a tree gives a name."""


class Signature(NamedTuple):
    person: bytes
    time: int
    utc_offset: int


class CommitLinks(NamedTuple):
    tree: Oid
    parents: tuple[Oid, ...]


def blob_id(content: bytes) -> Oid:
    return _hash(Blob.type_num, content)


class Objects:
    def __init__(self, store: DiskObjectStore) -> None:
        self._store = store
        self._pack_folder = Path(store.pack_dir)
        self._unwritten: dict[Oid, ShaFile] = {}
        # Each commit shares most of its trees with its neighbour.
        self.tree = lru_cache(maxsize=64)(self._tree)
        self.commit = lru_cache(maxsize=64)(self._commit)

    def blob(self, oid: Oid) -> bytes:
        return self._read(oid, Blob.type_num)

    def _tree(self, oid: Oid | None) -> Mapping[bytes, Leaf]:
        items = parse_tree(self._read(oid, Tree.type_num), 20) if oid else ()
        return {name: (mode, child) for name, mode, child in items}

    def _commit(self, oid: Oid) -> CommitLinks:
        commit = Commit.from_string(self._read(oid, Commit.type_num))
        return CommitLinks(commit.tree, tuple(commit.parents))

    def peel(self, oid: Oid) -> Oid | None:
        """The commit that an object is, or that it tags."""
        kind, content = self._raw(oid)
        if kind == Tag.type_num:
            return self.peel(Tag.from_string(content).object[1])
        return oid if kind == Commit.type_num else None

    def starting_with(self, prefix: bytes) -> list[Oid]:
        while True:
            try:
                return list(self._store.iter_prefix(prefix))
            except PackFileDisappeared:
                self._store.close()  # Forgets the list of packs, some of which have been merged.

    def add_blob(self, content: bytes) -> Oid:
        return self._add(Blob.from_string(content))

    def add_tree(self, items: Mapping[bytes, Leaf]) -> Oid:
        tree = Tree()
        for name, (mode, oid) in items.items():
            tree.add(name, mode, ObjectID(oid))
        return self._add(tree)

    def add_commit(
        self,
        tree: Oid,
        parents: Sequence[Oid],
        author: Signature,
        committer: Signature,
        message: bytes,
    ) -> Oid:
        commit = Commit()
        commit.tree = ObjectID(tree)
        commit.parents = [ObjectID(parent) for parent in parents]
        commit.author, commit.author_time, commit.author_timezone = author
        commit.committer, commit.commit_time, commit.commit_timezone = committer
        commit.message = message
        return self._add(commit)

    def add_copy(self, original: Oid, tree: Oid, parent: Oid, committer: Signature) -> Oid:
        """A commit with the author and the message of another."""
        source = Commit.from_string(self._read(original, Commit.type_num))
        author = Signature(source.author, source.author_time, source.author_timezone)
        return self.add_commit(tree, (parent,), author, committer, source.message or b"")

    def flush(self) -> None:
        """Put the added objects on disk. Only then may a ref name them."""
        if self._unwritten:
            packs.write_objects(self._pack_folder, self._unwritten.values())
            self.discard()

    def sync_fetched(self) -> None:
        """Git syncs the pack that it has fetched, but not its name."""
        disk.sync_folder(self._pack_folder)

    def discard(self) -> None:
        self._unwritten.clear()

    def tidy(self) -> None:
        packs.merge_small(self._pack_folder)

    def _add(self, new: ShaFile) -> Oid:
        self._unwritten[new.id] = new
        return new.id

    def _read(self, oid: Oid, expected: int) -> bytes:
        kind, content = self._raw(oid)
        if kind != expected:
            raise _corrupt(oid, "is of the wrong type")
        return content

    def _raw(self, oid: Oid) -> tuple[int, bytes]:
        if unwritten := self._unwritten.get(oid):
            return unwritten.type_num, unwritten.as_raw_string()
        for pause in (0.0, 0.01, 0.1):
            if pause:
                time.sleep(pause)  # `git gc` hides an object for a moment as it moves it.
            try:
                kind, content = self._store.get_raw(ObjectID(oid))
            except (KeyError, FileNotFoundError):
                continue
            except OSError:
                raise
            except Exception as error:  # Damage surfaces in dulwich as almost any exception.
                raise _corrupt(oid, "is damaged") from error
            if _hash(kind, content) != oid:
                raise _corrupt(oid, "is damaged")
            return kind, content
        raise _corrupt(oid, "is missing")


def _hash(kind: int, content: bytes) -> Oid:
    return hashlib.sha1(object_header(kind, len(content)) + content).hexdigest().encode()


def _corrupt(oid: Oid, problem: str) -> SessionError:
    return SessionError(
        "corrupt",
        f"The Git object {oid.decode()} {problem}. Run `git fsck`, and restore it from a clone.",
    )
