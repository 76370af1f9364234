"""Writing records as commits."""

import os
import re
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count

from apeira import AgentEntry
from apeira.backend import Item, Record
from apeira_gitstore.format import files, message, root
from apeira_gitstore.format.description import shown_kind
from apeira_gitstore.format.tool_names import ToolNames
from apeira_gitstore.repo.objects import Identity, Objects, Oid, Signer
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.repo.signing import signer_for
from apeira_gitstore.repo.trees import TreeAppender, subtree, with_files

_LAST_SECOND = 2**32 - 1  # The latest time that every Git tool can show.
_AUTHOR = re.compile(r"([^<>]*)<([^<>]*)> (\d{1,10}) ([+-])([01]\d)([0-5]\d)", re.ASCII)


class CommitWriter:
    """Creates commits, which stay in memory until a transaction commits."""

    def __init__(self, repository: Repository, sign: bool) -> None:
        self._repository = repository
        self._objects = repository.objects
        self._asked_to_sign = sign
        self._trees = TreeAppender(self._objects)
        self._last_commit: Oid | None = None
        self._last_written = b"", 0  # Its tree, and the highest position in it.

    def add(
        self,
        parent: Oid,
        records: Sequence[Record],
        earlier: Iterable[Item] = (),
        removed: frozenset[bytes] = frozenset(),
    ) -> Oid:
        """Add a commit with these records on top of `parent`.

        `earlier` are the preceding inputs, latest first. Paths in `removed` are not reused.
        """
        if parent == root.COMMIT:
            add_root(self._objects)
        if parent == self._last_commit:
            tree, _ = self._last_written
        else:
            tree = self._objects.commit(parent).tree
        entries = [record.to_entry() for record in records]
        paths = list(self.next_paths(tree, entries, removed))
        contents = dict(zip(paths, map(files.encode, entries), strict=True))
        tree = self._trees.with_files(tree, contents)
        self._last_commit = None
        self._last_written = tree, files.position_in(paths[-1]) or 0
        main = message.main_entry(entries)
        tool = ToolNames(earlier).of(main.type, main.data)
        kind = shown_kind(main)
        author = _copied_author(records[entries.index(main)])
        if author is None:
            seconds = main.timestamp // 1000
            if not 0 < seconds <= _LAST_SECOND:
                seconds = int(time.time())
            person = message.author_of(main, kind, self._user["AUTHOR"], tool)
            author = _in_local_time(person, seconds)
        text = message.commit_message(entries, tool).encode()
        self._last_commit = self._add_commit(tree, parent, author, text)
        return self._last_commit

    def add_copy(self, original: Oid, tree: Oid, parent: Oid) -> Oid:
        """Add a commit with the author and the message of another."""
        author, _, text, _ = self._objects.commit_text(original)
        return self._add_commit(tree, parent, author, text)

    def _add_commit(self, tree: Oid, parent: Oid, author: Identity, text: bytes) -> Oid:
        # `git log --since` goes by the committer's date, and must find a message on its own day.
        committer = Identity(self.committer, author.time, author.utc_offset)
        return self._objects.add_commit(tree, (parent,), author, committer, text, self.signer)

    @cached_property
    def committer(self) -> bytes:
        return message.identity(self._user["COMMITTER"])

    def next_paths(
        self, tree: Oid, entries: Iterable[AgentEntry], removed: Container[bytes]
    ) -> Iterator[bytes]:
        """Yield a path for each entry, after the last one in `tree` and not among `removed`."""
        last_tree, last_position = self._last_written
        if tree != last_tree:
            last_position = self._last_position(tree)
        positions = count(last_position + 1)
        for each in entries:
            # A path that history has seen would put the entry back in its old place.
            paths = (files.path_for(position, each) for position in positions)
            yield next(path for path in paths if path not in removed)

    def _last_position(self, tree: Oid | None, folder: bytes = b"") -> int:
        """Find the highest entry position in a tree, by looking in its last folder."""
        items = self._objects.tree(tree)
        if not folder:
            return self._last_position(subtree(items.get(files.FOLDER)), files.FOLDER + b"/")
        if folder.count(b"/") == 3:  # The innermost folder, as in `entries/000/00/`.
            return max((files.position_in(folder + name) or 0 for name in items), default=0)
        for name in sorted(filter(bytes.isdigit, items), key=int, reverse=True):
            if position := self._last_position(subtree(items[name]), folder + name + b"/"):
                return position
        return 0

    @cached_property
    def signs(self) -> bool:
        return self._asked_to_sign or self._repository.settings.is_true("apeira", "sign")

    @cached_property
    def signer(self) -> Signer | None:
        committer = self.committer.decode()
        return signer_for(self._repository.settings.get, committer) if self.signs else None

    @cached_property
    def _user(self) -> dict[str, message.Person]:
        """The author and committer. Unlike Git's, the default reveals no login or host name."""
        name = self._repository.settings.get("user", "name") or "user"
        email = self._repository.settings.get("user", "email") or "user@apeira.invalid"
        return {
            role: message.Person(
                os.environ.get(f"GIT_{role}_NAME") or name,
                os.environ.get(f"GIT_{role}_EMAIL") or email,
            )
            for role in ("AUTHOR", "COMMITTER")
        }


def add_root(objects: Objects) -> Oid:
    """Add the root commit that every conversation starts from."""
    founder = Identity(message.identity(message.Person(root.NAME, root.EMAIL)), root.TIME, 0)
    tree = with_files(objects, None, root.FILES)
    return objects.add_commit(tree, (), founder, founder, root.MESSAGE.encode())


def _in_local_time(person: message.Person, when: int) -> Identity:
    return Identity(message.identity(person), when, time.localtime(when).tm_gmtoff // 60 * 60)


def _copied_author(record: Record) -> Identity | None:
    """Parse the author line that a copied record has brought along, if any."""
    match = _AUTHOR.fullmatch(record.author) if record.author else None
    if not match:
        return None
    name, email, seconds, sign, hours, minutes = match.groups()
    offset = (int(hours) * 60 + int(minutes)) * 60
    if sign == "-":
        offset = -offset
    return Identity(message.identity(message.Person(name, email)), int(seconds), offset)
