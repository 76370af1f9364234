"""Reading the conversation at a commit, building on ancestors that are already loaded."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from apeira import SessionError
from apeira.backend import Node, Record, grouped
from apeira_gitstore.format import front_page, root
from apeira_gitstore.history.cache import Cache, CacheFiles, NoCache, Segment
from apeira_gitstore.history.commit_diff import CommitDiffs, is_file
from apeira_gitstore.repo.ancestry import Ancestry
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.repo.trees import leaf_at

MEMORY_BYTES = 96 * 2**20
SEGMENT_COMMITS = 64

_RECORD_OVERHEAD = 600
_NOTHING: frozenset[bytes] = frozenset()
_ID = attrgetter("id")
_ORIGIN = attrgetter("origin")

_readers: WeakValueDictionary[int, "Reader"] = WeakValueDictionary()


def shared_reader(repository: Repository) -> "Reader":
    """Return the one `Reader` of a repository."""
    # The reader keeps the repository alive, so no other object can get its `id`.
    reader = _readers.get(id(repository))
    if reader is None:
        reader = _readers.setdefault(id(repository), Reader(repository, repository.cache_folder))
    return reader


class _Removed(NamedTuple):
    """Entry files that history added and a commit's tree lacks, and those entries' origins."""

    paths: frozenset[bytes]
    origins: set[str]


class _Walked(NamedTuple):
    """The history loaded so far: that of `base`, and the commits `since`, merged ones too."""

    base: Oid
    since: set[Oid]


class Reader:
    """Loads and caches conversations. A commit's history is fixed, so none can go stale."""

    def __init__(self, repository: Repository, cache_folder: Path | None) -> None:
        self._repository = repository
        self._cache_folder = cache_folder
        self._objects = repository.objects
        self.root = Node(None, (), root.COMMIT.decode())
        self._bytes_held = self._largest_load = 0  # Estimates, in bytes.
        self._forget(repository.shallow_commits())

    def has_loaded(self, commit: Oid) -> bool:
        return commit.decode() in self._nodes

    def has_cached(self, commit: Oid) -> bool:
        """Whether the disk cache has a segment that ends at this commit."""
        return self._cache.has(commit)

    def is_conversation(self, commit: Oid) -> bool:
        if self.has_loaded(commit) or commit in self._conversations:
            return True
        try:
            leaf = self._objects.tree(self._objects.commit(commit).tree).get(root.VERSION_FILE)
            version = self._objects.blob(leaf[1]) if leaf else None
        except SessionError as error:
            raise _unreadable(commit, error) from error
        if version is None:
            return False
        root.check_version(version)
        self._conversations.add(commit)
        return True

    def is_front_page(self, commit: Oid) -> bool:
        """Whether a commit is a store's README, which is neither a conversation nor code."""
        if self.is_conversation(commit):
            return False
        return front_page.MARK_FILE in self._objects.tree(self._objects.commit(commit).tree)

    def load(self, tip: Oid, diffs: CommitDiffs | None = None) -> Node:
        """Return the last node of the conversation at a commit."""
        node = self._nodes.get(tip.decode())
        if node is not None:
            return node
        if not self.is_conversation(tip):
            raise SessionError(
                "conflict",
                f"The commit {tip.decode()[:12]} is not a conversation: it has no "
                f"{root.VERSION_FILE.decode()} file. Use another branch or namespace.",
            )
        held = self._bytes_held
        try:
            node = self._load(tip, diffs or CommitDiffs(self._objects, self.ancestry))
        except SessionError as error:
            raise _unreadable(tip, error) from error
        self._largest_load = max(self._largest_load, self._bytes_held - held)
        return node

    def latest_first(self, tip: Oid) -> Iterator[Record]:
        """Yield a conversation's records from its end, loading no more than it has to."""
        commit = tip
        diffs = CommitDiffs(self._objects, self.ancestry)
        appended_since = self._cache.appended_since(tip)
        while not self.has_loaded(commit):
            if segment := self._cache.read(commit):
                yield from reversed(segment.records)
                commit = segment.base
                appended_since = None
            elif appended_since and commit != appended_since:
                parents, added, *_ = diffs.of(commit)
                yield from reversed(diffs.records(added, added))
                commit = parents[0]
            else:  # Stock Git may have restored or repeated an entry: only all history can tell.
                self.checkpoint(self.load(commit))
        yield from self._nodes[commit.decode()].latest_first()

    def note_appended(self, old: Oid, new: Oid) -> None:
        """Note on disk that the commits from `old` to `new` only add new entries, in order."""
        if self.ancestry.depth(new) > SEGMENT_COMMITS:  # A shorter history is quick to load.
            self._cache.note_appended(old, new)

    def has_all_entries(self, tip: Oid, *, of: Oid) -> bool:
        """Whether `tip` has every entry of the commit `of`, in whatever order."""
        if self.ancestry.contains(tip, of):
            return True
        wanted = set(map(_ID, self.load(of).all_records()))
        return wanted.issubset(map(_ID, self.load(tip).all_records()))

    def first_id(self, tip: Oid) -> str | None:
        """Return the id of a conversation's first entry, which all of its forks share."""
        return next((each.id for node in self.load(tip).path() for each in node.records), None)

    def contains(self, tip: Oid, commit: Oid) -> bool:
        """Whether `commit` is `tip` or one of its ancestors."""
        return self.ancestry.contains(tip, commit)

    def commit_time(self, node: Node) -> int:
        """Return the committer's date of a stored node, in milliseconds."""
        return self._objects.commit_text(oid_of(node)).committer.time * 1000

    def checkpoint(self, tip: Node) -> None:
        """Cache a conversation on disk up to its tip, for work that reads many short ones."""
        if tip.key and tip.key not in self._segment_ends:
            commit = tip.key.encode()
            self._save(tip, self.ancestry.depth(commit), self.removed_paths(commit))

    def remember_written(self, commit: Oid, parent: Oid, records: Sequence[Record]) -> Node:
        """Record a new commit that adds these records at new paths, without reading it back."""
        self.ancestry.note(commit, (parent,))
        return self._add(commit, parent, self._extended(self.load(parent), records))

    def removed_paths(self, commit: Oid) -> frozenset[bytes]:
        """Return the entry files that a loaded commit's history added and its tree lacks."""
        return self._removed.get(commit, _NOTHING)

    def refresh(self) -> None:
        """Drop what is loaded if it is stale or too large. Call between operations.

        The memory limit is raised by the largest load, so that a long conversation stays loaded.
        """
        # Deepening a shallow clone is the one way that a commit's history changes.
        shallow = self._repository.shallow_commits()
        if self._repository.removals.epoch() != self._epoch:  # An erasure has run.
            self._objects.close()
            self._forget(shallow)
            return
        is_too_large = self._bytes_held > MEMORY_BYTES + self._largest_load
        if is_too_large or shallow != self.ancestry.shallow:
            self._forget(shallow)

    def forget(self) -> None:
        """Drop all that is loaded in memory."""
        self._forget(self.ancestry.shallow)

    def _forget(self, shallow: frozenset[Oid]) -> None:
        removals = self._repository.removals
        self._epoch = removals.epoch()
        cache: Cache = NoCache()
        if self._cache_folder:
            cache = Cache(CacheFiles(self._cache_folder, removals), shallow)
        self._cache = cache

        def cached_depth(commit: Oid) -> int | None:
            segment = cache.read(commit)
            return segment.depth if segment else None

        self.ancestry = Ancestry(self._objects, shallow, cached_depth)
        self.seen_ids: set[str] = set()
        self._nodes = {root.COMMIT.decode(): self.root}
        self._segment_ends = set(self._nodes)
        self._conversations: set[Oid] = set()
        self._removed: dict[Oid, frozenset[bytes]] = {}
        self._ids_at: tuple[Node, set[str]] | None = None  # One tip, with all ids up to it.
        self._bytes_held = self._largest_load = 0

    def _load(self, tip: Oid, diffs: CommitDiffs) -> Node:
        """Walk back to a loaded commit, or one that did more than add files, and build on it."""
        steps: list[tuple[Oid, Segment | None]] = []
        commit = tip
        while not self.has_loaded(commit):
            segment = self._cache.read(commit)
            steps.append((commit, segment))
            if segment:
                commit = segment.base
            elif diffs.of(commit).only_adds:
                commit = diffs.of(commit).parents[0]
            else:
                break
        walked = _Walked(commit, set())
        while steps:
            commit, segment = steps.pop()
            if segment:
                self._restore(commit, segment)
            elif self._extend(commit, diffs, walked):
                walked.since.add(commit)
                continue
            else:
                self._rebuild(commit, diffs)
            walked = _Walked(commit, set())
        return self._nodes[tip.decode()]

    def _restore(self, commit: Oid, segment: Segment) -> None:
        """Load the nodes of a cached segment, whose base is loaded already."""
        nodes = self._nodes
        node = nodes[segment.base.decode()]
        for key, group in zip(segment.keys, segment.groups, strict=True):
            node = Node(node, group, key)
            if key:
                node = nodes.setdefault(key, node)
        if inherited := self.removed_paths(segment.base):
            self._removed |= {key.encode(): inherited for key in segment.keys if key}
        if segment.removed_paths:
            node.removed |= segment.removed_origins
            self._removed[commit] = inherited | segment.removed_paths
        self._segment_ends.add(commit.decode())
        self.ancestry.depths[commit] = segment.depth
        self._count_loaded(segment.records, segment.size)

    def _extend(self, commit: Oid, diffs: CommitDiffs, walked: _Walked) -> bool:
        """Load a commit as its first parent plus what it adds. False if it needs `_rebuild`."""
        parents, added, only_adds, _ = diffs.of(commit)
        # A restored file goes back to where it was first added.
        if not only_adds or not self.removed_paths(parents[0]).isdisjoint(added):
            return False
        self.ancestry.note(commit, parents)
        paths = list(added)
        gone: dict[bytes, Oid] = {}
        if len(parents) > 1:
            merged = self._added_by_merged_commits(commit, diffs, walked)
            paths = [path for path in merged if path in added]
            tree = self._objects.commit(commit).tree
            for path, blob in merged.items():
                if not is_file(leaf_at(self._objects, tree, path)):
                    gone[path] = blob
        tip = self._extended(self._nodes[parents[0].decode()], diffs.records(paths, added))
        removed = _Removed(frozenset(gone), set(diffs.origins(gone))) if gone else None
        self._add(commit, parents[0], tip, removed)
        return True

    def _added_by_merged_commits(
        self, merge: Oid, diffs: CommitDiffs, walked: _Walked
    ) -> dict[bytes, Oid]:
        """Map the entry files that a merge and the commits it brings in add, in their order."""
        commits, _ = self.ancestry.exclusive_commits(merge, walked.base, walked.since)
        walked.since.update(commits)
        added: dict[bytes, Oid] = {}
        for commit in diffs.in_order(merge, commits):
            added |= diffs.of(commit).added
        return added

    def _rebuild(self, tip: Oid, diffs: CommitDiffs) -> None:
        """Load a commit from its whole history, by the ordering rule in `docs/format.md`."""
        present = diffs.present(tip)
        intact = root.COMMIT  # The last commit whose whole conversation is the start of the tip's.
        placed: set[bytes] = set()
        later: list[list[bytes]] = []  # The files that each commit after `intact` contributes.
        gone: dict[bytes, Oid] = {}
        for commit in diffs.in_order(tip):
            parents, added, only_adds, _ = diffs.of(commit)
            self.ancestry.note(commit, parents)
            gone |= {path: blob for path, blob in added.items() if path not in present}
            follows_intact = not later and only_adds and parents == (intact,)
            if follows_intact and added.items() <= present.items():
                intact = commit
            elif commit != root.COMMIT:
                later.append([path for path in added if path in present and path not in placed])
            placed.update(added)
        node = self._load(intact, diffs)
        for paths in later:
            node = self._extended(node, diffs.records(paths, present))
        self._add(tip, intact, node, _Removed(frozenset(gone), set(diffs.origins(gone))))

    def _extended(self, tip: Node, records: Sequence[Record]) -> Node:
        """Append records, skipping duplicate ids. The tip's ids are collected only if needed."""
        on_path = None
        if self._ids_at and self._ids_at[0] is tip:
            on_path = self._ids_at[1]
        if on_path is None and not self.seen_ids.isdisjoint(map(_ID, records)):
            on_path = set(map(_ID, tip.all_records()))
        fresh: dict[str, Record] = {}
        for record in records:
            if on_path is None or record.id not in on_path:
                fresh.setdefault(record.id, record)
        new = list(fresh.values())
        self._count_loaded(new, sum(len(record.data) for record in new))
        tip = tip.extended(grouped(new))
        if on_path is not None:
            on_path.update(fresh)
            self._ids_at = tip, on_path
        return tip

    def _add(self, commit: Oid, base: Oid, tip: Node, gone: _Removed | None = None) -> Node:
        """Register `tip`, built on the conversation at `base`, as the one at `commit`."""
        key = commit.decode()
        # A tip that has a key belongs to another commit, so this one adds no entry.
        node = Node(tip, (), key) if tip.key else Node(tip.parent, tip.records, key)
        if self._ids_at and self._ids_at[0] is tip:
            self._ids_at = node, self._ids_at[1]
        removed = self.removed_paths(base)
        if gone:
            removed |= gone.paths
            node.removed |= gone.origins
        if removed:
            self._removed[commit] = removed
        node = self._nodes.setdefault(key, node)
        depth = self.ancestry.depth(commit)
        if gone or depth // SEGMENT_COMMITS > self.ancestry.depth(base) // SEGMENT_COMMITS:
            self._save(node, depth, removed)
        return node

    def _save(self, tip: Node, depth: int, removed: frozenset[bytes]) -> None:
        """Write the nodes since the last cached segment to the disk cache, as a new segment."""
        nodes = [tip]
        base = tip.parent
        while base and base.key not in self._segment_ends:
            nodes.append(base)
            base = base.parent
        if not (base and base.key and tip.key):
            return
        removed_at_base = self.removed_paths(base.key.encode())
        paths: Iterable[bytes] = ()
        origins: Iterable[str] = ()
        if removed is not removed_at_base:
            paths = removed - removed_at_base
            origins = tip.removed - base.removed
        self._cache.write(base.key.encode(), nodes[::-1], depth, paths, origins)
        self._segment_ends.add(tip.key)

    def _count_loaded(self, records: list[Record], size: int) -> None:
        self.seen_ids.update(map(_ID, records), map(_ORIGIN, records))
        self._bytes_held += size + _RECORD_OVERHEAD * len(records)


def oid_of(node: Node) -> Oid:
    assert node.key, "only stored nodes are written to refs"
    return node.key.encode()


def _unreadable(commit: Oid, error: SessionError) -> SessionError:
    return type(error)(error.code, f"Cannot read the commit {commit.decode()}: {error}")
