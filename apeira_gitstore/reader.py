"""From a commit to its conversation. Trees decide; messages are never read."""

import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from apeira.errors import SessionError
from apeira.records import Record
from apeira.session.nodes import Node, grouped
from apeira_gitstore.format import files, order, root
from apeira_gitstore.repo.ancestry import Ancestry
from apeira_gitstore.repo.objects import Leaf, Oid
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.repo.trees import changes


class _Delta(NamedTuple):
    """What a commit did to the entry files of its first parent."""

    parents: tuple[Oid, ...]
    added: dict[bytes, Oid]
    only_adds: bool


class Reader:
    """A commit's history never changes, so nothing that is remembered here can go stale."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._objects = repository.objects
        self.root = Node(None, (), root.COMMIT.decode())
        self.seen_ids: set[str] = set()
        self._forget(frozenset())

    def is_conversation(self, commit: Oid) -> bool:
        if commit in self._nodes:
            return True
        leaf = self._objects.tree(self._objects.commit(commit).tree).get(root.VERSION_FILE)
        if leaf:
            root.check_version(self._objects.blob(leaf[1]))
        return leaf is not None

    def load(self, tip: Oid) -> Node:
        if tip not in self._nodes:
            self.check_depth()
            if not self.is_conversation(tip):
                raise SessionError(
                    "conflict",
                    f"The commit {tip.decode()[:12]} is not a conversation: it has no "
                    f"{root.VERSION_FILE.decode()} file. Use another branch or namespace.",
                )
            self._load(tip)
        return self._nodes[tip]

    def check_depth(self) -> None:
        """Deepening a shallow clone is the one way that a commit's history changes."""
        if (shallow := self._repository.shallow_commits()) != self._shallow:
            self._forget(shallow)

    def removed_paths(self, commit: Oid) -> frozenset[bytes]:
        """The entry files that a loaded commit's history added and its tree lacks."""
        return self._removed.get(commit, frozenset())

    def _forget(self, shallow: frozenset[Oid]) -> None:
        self._shallow = shallow
        self.ancestry = Ancestry(self._objects, shallow)
        self._nodes = {root.COMMIT: self.root}
        self._deltas = {root.COMMIT: _Delta((), {}, only_adds=True)}
        self._records: dict[Oid, Record] = {}
        self._removed: dict[Oid, frozenset[bytes]] = {}
        self._builder = _Builder(self.root, self.seen_ids)

    def _load(self, tip: Oid) -> None:
        """Go back to a known commit, or one that did more than add files, and build on that."""
        run = []
        base = tip
        while base not in self._nodes and (delta := self._delta(base)).only_adds:
            run.append(base)
            base = delta.parents[0]
        if base not in self._nodes:
            self._rebuild(base)
        removed = self.removed_paths(base)
        if not all(removed.isdisjoint(self._delta(commit).added) for commit in run):
            self._rebuild(tip)  # A restored file goes back to where it was first added.
            return
        if self._builder.tip is not self._nodes[base]:
            self._builder = _Builder(self._nodes[base], self.seen_ids)
        for commit in reversed(run):
            added = self._delta(commit).added
            self._nodes[commit] = self._builder.add(self._read(added, added, tip), commit)
            if removed:
                self._removed[commit] = removed

    def _rebuild(self, tip: Oid) -> None:
        """The rule in full: the files of the tip's tree, as history added them."""
        present, _ = self._compare(None, tip)
        unplaced = set(present)
        gone: dict[bytes, Oid] = {}
        builder = _Builder(self.root, self.seen_ids)
        previous: Oid | None = root.COMMIT  # While the result so far is that commit's own.
        for commit in order.commits_in_order(tip, lambda each: self._delta(each).parents):
            if commit == root.COMMIT:
                continue
            parents, added, only_adds = self._delta(commit)
            gone |= {path: blob for path, blob in added.items() if path not in present}
            paths = [path for path in added if path in unplaced]
            unplaced.difference_update(paths)
            intact = only_adds and parents == (previous,) and added.items() <= present.items()
            previous = commit if intact else None
            if intact and commit in self._nodes:
                builder = _Builder(self._nodes[commit], self.seen_ids)
            else:
                builder.add(self._read(paths, present, tip), previous)
        self._nodes[tip] = node = builder.named(tip)
        self._removed[tip] = frozenset(gone)
        node.removed = frozenset(self._origins(gone, tip))

    def _origins(self, blobs: dict[bytes, Oid], tip: Oid) -> Iterator[str]:
        for path in blobs:
            with suppress(SessionError):  # It may have been removed because it does not parse.
                yield self._read([path], blobs, tip)[0].origin

    def _delta(self, commit: Oid) -> _Delta:
        if commit not in self._deltas:
            parents = self.ancestry.parents(commit)
            try:
                added, only_adds = self._compare(parents[0] if parents else None, commit)
            except SessionError as error:
                raise SessionError(error.code, f"In commit {commit.decode()}: {error}") from error
            if commit in self._shallow and len({*map(files.position_in, added)}) < len(added):
                raise SessionError(
                    "storage",
                    "This shallow clone lacks the commits that give the order of a merged "
                    "conversation. Run `git fetch --unshallow`.",
                )
            self._deltas[commit] = _Delta(parents, added, only_adds and len(parents) == 1)
        return self._deltas[commit]

    def _compare(self, parent: Oid | None, commit: Oid) -> tuple[dict[bytes, Oid], bool]:
        """The entry files that a commit adds, and whether it leaves the others alone."""
        old = self._objects.commit(parent).tree if parent else None
        added: dict[bytes, Oid] = {}
        only_adds = True
        for path, before, after in changes(self._objects, old, self._objects.commit(commit).tree):
            if files.position_in(path) is None:
                continue
            if _is_file(before):
                only_adds = False
            elif after and _is_file(after):
                added[path] = after[1]
        return {path: added[path] for path in order.by_name(added)}, only_adds

    def _read(self, paths: Iterable[bytes], blobs: dict[bytes, Oid], tip: Oid) -> list[Record]:
        records = []
        for path in paths:
            blob = blobs[path]
            if blob not in self._records:
                try:
                    self._records[blob] = files.decode(self._objects.blob(blob))
                except (ValueError, SessionError) as error:
                    name = path.decode(errors="replace")
                    raise SessionError(
                        "corrupt",
                        f"{name!r} in commit {tip.decode()} is not an entry: "
                        f"{str(error).rstrip('.')}. Mend or remove that file in a new commit.",
                    ) from error
            records.append(self._records[blob])
        return records


class _Builder:
    """Grows a path, taking each id once."""

    def __init__(self, tip: Node, seen_ids: set[str]) -> None:
        self.tip = tip
        self._seen_ids = seen_ids
        self._on_path: set[str] | None = None  # Gathered only once some id turns up twice.

    def add(self, records: Sequence[Record], commit: Oid | None) -> Node:
        fresh: dict[str, Record] = {}
        for record in records:
            if record.id not in self._seen_ids or record.id not in self._ids():
                fresh.setdefault(record.id, record)
        for record in fresh.values():
            self._seen_ids.update((record.id, record.origin))
        if self._on_path is not None:
            self._on_path.update(fresh)
        self.tip = self.tip.extended(grouped(list(fresh.values())))
        return self.named(commit) if commit else self.tip

    def named(self, commit: Oid) -> Node:
        """Say that the path so far is the conversation at this commit."""
        tip = self.tip
        if tip.key is None:
            self.tip = Node(tip.parent, tip.records, commit.decode())
        else:
            self.tip = Node(tip, (), commit.decode())
        return self.tip

    def _ids(self) -> set[str]:
        if self._on_path is None:
            self._on_path = {record.id for record in self.tip.all_records()}
        return self._on_path


def _is_file(leaf: Leaf | None) -> bool:
    return leaf is not None and stat.S_ISREG(leaf[0])
