"""Git objects: read with their hashes checked, and written in batches."""

import re
import time
from binascii import hexlify, unhexlify
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from dulwich.errors import ObjectFormatException
from dulwich.objects import Blob, Commit, ObjectID, Tag, Tree, format_timezone, parse_tree

from apeira import SessionError
from apeira_gitstore.repo.object_lookup import ObjectLookup, Share, name_of
from apeira_gitstore.repo.packfile import PackBuilder, Raw
from apeira_gitstore.repo.packs import PackFolder

Oid = bytes
"""An object id, in hexadecimal."""

Leaf = tuple[int, Oid]
"""The mode and id of an item in a tree: a file or a subtree."""

RawTree = tuple[bytes, bytes]
"""A tree's id, in binary, and its content."""

Signer = Callable[[bytes], bytes]

BLOB = Blob.type_num
TREE = Tree.type_num
COMMIT = Commit.type_num
TAG = Tag.type_num

_LINKS = re.compile(rb"tree ([0-9a-f]{40})\n((?:parent [0-9a-f]{40}\n)*)")
_zone = lru_cache(maxsize=64)(format_timezone)
_RECENT_OBJECTS = 1024
_LARGEST_RECENT = 2**14
_LONGEST_DELTA = 2**15


class DamagedObjectError(SessionError):
    """An object is missing, malformed, or does not match its id."""

    @classmethod
    def of(cls, oid: Oid, problem: str) -> Self:
        advice = "Run `git fsck`, and restore it from a clone."
        return cls("corrupt", f"The Git object {oid.decode()} {problem}. {advice}")


class Identity(NamedTuple):
    """A commit's author or committer line. It is not a cryptographic signature."""

    person: bytes
    time: int
    utc_offset: int

    def __str__(self) -> str:
        return bytes(self).decode(errors="replace")

    def __bytes__(self) -> bytes:
        return b"%b %d %b" % (self.person, self.time, _zone(self.utc_offset))


class CommitText(NamedTuple):
    author: Identity
    committer: Identity
    message: bytes
    is_signed: bool


class CommitLinks(NamedTuple):
    tree: Oid
    parents: tuple[Oid, ...]


def blob_id(content: bytes) -> Oid:
    return hexlify(name_of(Blob.type_num, content))


def items_in(content: bytes) -> dict[bytes, Leaf]:
    """Parse a tree's content, or a slice of it that holds whole items."""
    try:
        return {name: (mode, oid) for name, mode, oid in parse_tree(content, 20)}
    except (ObjectFormatException, ValueError) as error:
        raise SessionError("corrupt", "A tree is malformed. Run `git fsck`.") from error


class Objects:
    """The object database. Added objects stay in memory until `flushed` writes them."""

    def __init__(self, folder: Path) -> None:
        self.packs = PackFolder(folder / "pack")
        self._lookup = ObjectLookup(folder)
        self._unwritten = PackBuilder()
        # A cache in two generations, since neighbouring commits share most of their trees.
        self._recent: dict[Oid, Raw] = {}
        self._older: dict[Oid, Raw] = {}
        self.tree = lru_cache(maxsize=64)(self._tree)
        self.commit = lru_cache(maxsize=256)(self._commit)

    def blob(self, oid: Oid) -> bytes:
        return self._read(oid, Blob.type_num)

    def tree_content(self, oid: Oid) -> bytes:
        return self._read(oid, Tree.type_num)

    def _tree(self, oid: Oid | None) -> Mapping[bytes, Leaf]:
        return items_in(self.tree_content(oid)) if oid else {}

    def _commit(self, oid: Oid) -> CommitLinks:
        links = _LINKS.match(self._read(oid, Commit.type_num))
        if not links:
            raise DamagedObjectError.of(oid, "is malformed")
        parents = links[2].split()[1::2]  # Every other word is "parent".
        return CommitLinks(links[1], tuple(parents))

    def commit_text(self, oid: Oid) -> CommitText:
        try:
            commit = Commit.from_string(self._read(oid, Commit.type_num))
            return CommitText(
                Identity(commit.author, commit.author_time, commit.author_timezone),
                Identity(commit.committer, commit.commit_time, commit.commit_timezone),
                commit.message or b"",
                commit.gpgsig is not None,
            )
        except (ObjectFormatException, ValueError) as error:
            raise DamagedObjectError.of(oid, "is malformed") from error

    def on_disk(self, oids: Iterable[Oid]) -> set[Oid]:
        """Select the objects that are on disk now, ignoring the caches."""
        self._lookup.refresh()
        return {oid for oid in oids if self._lookup.find(unhexlify(oid))}

    def shares(self) -> list[Share]:
        return self._lookup.shares()

    def every_copy(self, share: Share) -> Iterator[tuple[str, bool]]:
        return self._lookup.every_copy(share)

    def peel(self, oid: Oid) -> Oid | None:
        """Follow tags to a commit. Return `None` if they lead to another kind of object."""
        kind, content = self._find(oid)
        if kind == Tag.type_num:
            return self.peel(Tag.from_string(content).object[1])
        return oid if kind == Commit.type_num else None

    def kind(self, oid: Oid) -> int:
        return self._find(oid)[0]

    def tag_text(self, oid: Oid) -> bytes:
        """Join the messages of an annotated tag and the tags it points to. Empty if not a tag."""
        kind, content = self._find(oid)
        if kind != Tag.type_num:
            return b""
        tag = Tag.from_string(content)
        return b"\n".join([tag.message or b"", self.tag_text(tag.object[1])])

    def starting_with(self, prefix: str) -> list[Oid]:
        return [each.encode() for each in self._lookup.starting_with(prefix)]

    def add_blob(self, content: bytes) -> Oid:
        return self._add(Blob.type_num, content)

    def add_tree(self, items: Mapping[bytes, Leaf]) -> Oid:
        tree = Tree()
        for name, (mode, oid) in items.items():
            tree.add(name, mode, ObjectID(oid))
        return self._add(Tree.type_num, tree.as_raw_string())

    def add_tree_like(self, base: RawTree, shared: int, rest: bytes) -> RawTree:
        """Add a tree of `base`'s first `shared` bytes, then `rest`, as a delta if possible."""
        base_name, old = base
        content = old[:shared] + rest
        name = name_of(TREE, content)
        if self._unwritten.offset_of(base_name) is None or len(content) > _LONGEST_DELTA:
            self._unwritten.add(name, TREE, content)
        else:
            self._unwritten.add_delta(name, base_name, len(old), shared, rest)
        return name, content

    def cache_trees(self, trees: Iterable[RawTree]) -> None:
        """Put trees that have been added into the cache, as the next write will read them."""
        for name, content in trees:
            self._remember(hexlify(name), (TREE, content))

    def is_signed(self, oid: Oid) -> bool:
        return b"\ngpgsig " in self._read(oid, COMMIT).partition(b"\n\n")[0]

    def add_commit(
        self,
        tree: Oid,
        parents: Sequence[Oid],
        author: Identity,
        committer: Identity,
        message: bytes,
        sign: Signer | None = None,
    ) -> Oid:
        lines = [b"tree " + tree, *(b"parent " + each for each in parents)]
        head = b"\n".join([*lines, b"author " + bytes(author), b"committer " + bytes(committer)])
        if sign:
            signature = sign(b"%b\n\n%b" % (head, message)).rstrip(b"\n")
            head += b"\ngpgsig " + signature.replace(b"\n", b"\n ")
        return self._add(COMMIT, b"%b\n\n%b" % (head, message))

    @contextmanager
    def flushed(self) -> Iterator[None]:
        """Write the added objects as a pack, safe from `git gc` while the block updates refs."""
        with self.packs.writing_pack(self._unwritten) if self._unwritten else nullcontext():
            self._unwritten = PackBuilder()
            yield

    def discard(self) -> None:
        """Drop the objects that were added and not written."""
        if self._unwritten:
            self._unwritten = PackBuilder()
            self._recent = {}
            self._older = {}

    def close(self) -> None:
        self._lookup.close()
        self._recent = {}
        self._older = {}
        self.tree.cache_clear()
        self.commit.cache_clear()

    def _add(self, kind: int, content: bytes) -> Oid:
        name = name_of(kind, content)
        self._unwritten.add(name, kind, content)
        oid = hexlify(name)
        self._remember(oid, (kind, content))
        return oid

    def _read(self, oid: Oid, expected: int) -> bytes:
        raw = self._recent.get(oid)
        if raw is None:
            raw = self._older.get(oid) or self._find(oid)
            self._remember(oid, raw)
        kind, content = raw
        if kind != expected:
            raise DamagedObjectError.of(oid, "is of the wrong type")
        return content

    def _find(self, oid: Oid) -> Raw:
        name = unhexlify(oid)
        offset = self._unwritten.offset_of(name)
        if offset is not None:
            return self._unwritten.read(offset)
        lookup = self._lookup
        lookup.saw_damage = False
        for pause in (0.0, 0.0, 0.01, 0.1):
            if raw := lookup.find(name):
                return raw
            time.sleep(pause)  # `git gc` hides an object for a moment as it moves it.
            lookup.refresh()
        if not lookup.saw_damage and self.packs.is_partial():
            raise SessionError(
                "storage",
                f"This is a partial clone, which has not fetched the object {oid.decode()}. "
                "Run `git fetch --refetch --no-filter`.",
            )
        raise DamagedObjectError.of(oid, "is damaged" if lookup.saw_damage else "is missing")

    def _remember(self, oid: Oid, raw: Raw) -> None:
        if len(raw[1]) <= _LARGEST_RECENT:
            if len(self._recent) == _RECENT_OBJECTS:
                self._older = self._recent
                self._recent = {}
            self._recent[oid] = raw
