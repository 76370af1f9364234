"""How a commit changed the entry files, judged by its tree and never by its message."""

import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from apeira import SessionError
from apeira.backend import Record
from apeira_gitstore.format import files, order
from apeira_gitstore.repo.ancestry import Ancestry
from apeira_gitstore.repo.objects import Leaf, Objects, Oid
from apeira_gitstore.repo.trees import changes


class CommitDiff(NamedTuple):
    """A commit's changes to entry files, against its first parent.

    `added` maps paths to blobs, in conversation order. `only_adds` says that the commit has a
    parent, and edits or removes no entry. `has_other_files` says that it changes something else.
    """

    parents: tuple[Oid, ...]
    added: dict[bytes, Oid]
    only_adds: bool
    has_other_files: bool


class CommitDiffs:
    """Computes and caches commit diffs, for the duration of one read."""

    def __init__(self, objects: Objects, ancestry: Ancestry) -> None:
        self._objects = objects
        self._ancestry = ancestry
        self._known: dict[Oid, CommitDiff] = {}

    def of(self, commit: Oid) -> CommitDiff:
        diff = self._known.get(commit)
        if diff is not None:
            return diff
        tree, parents = self._objects.commit(commit)
        is_shallow = commit in self._ancestry.shallow
        if is_shallow:
            parents = ()
        added, only_adds, has_others = self._compare(parents[0] if parents else None, tree)
        if is_shallow and _share_a_position(added):
            raise SessionError(
                "storage",
                "This shallow clone lacks the commits that give the order of a merged "
                "conversation. Run `git fetch --unshallow`.",
            )
        diff = CommitDiff(parents, added, only_adds and bool(parents), has_others)
        self._known[commit] = diff
        return diff

    def present(self, commit: Oid) -> dict[bytes, Oid]:
        """Map the path of every entry file in a commit's tree to its blob."""
        return self._compare(None, self._objects.commit(commit).tree)[0]

    def in_order(self, tip: Oid, among: set[Oid] | None = None) -> Iterator[Oid]:
        """Yield the commits up to `tip` in conversation order, keeping to `among` if given."""

        def parents(commit: Oid) -> list[Oid]:
            return [each for each in self.of(commit).parents if among is None or each in among]

        return order.commits_in_order([tip], parents)

    def records(self, paths: Iterable[bytes], blobs: Mapping[bytes, Oid]) -> list[Record]:
        """Parse the entry files at these paths. Raise `corrupt` if one is malformed."""
        records = []
        for path in paths:
            content = self._objects.blob(blobs[path])
            try:
                records.append(files.decode(content))
            except (ValueError, SessionError) as error:
                raise SessionError(
                    "corrupt",
                    f"{path.decode(errors='replace')!r} is not an entry: "
                    f"{str(error).rstrip('.')}. Fix or remove that file in a new commit.",
                ) from error
        return records

    def origins(self, blobs: Mapping[bytes, Oid]) -> Iterator[str]:
        for blob in blobs.values():
            content = self._objects.blob(blob)
            with suppress(ValueError, SessionError):  # It may have been removed as invalid.
                yield files.decode(content).origin

    def _compare(self, parent: Oid | None, tree: Oid) -> tuple[dict[bytes, Oid], bool, bool]:
        """Compare a tree with that of the commit `parent`.

        Return the entry files that it adds, whether the existing ones are unchanged, and whether
        any other file has changed.
        """
        old = self._objects.commit(parent).tree if parent else None
        added: dict[bytes, Oid] = {}
        only_adds = True
        has_others = False
        for path, before, after in changes(self._objects, old, tree):
            if files.position_in(path) is None:
                has_others = True
            elif is_file(before):
                only_adds = False
            elif after and is_file(after):
                added[path] = after[1]
            else:
                has_others = True
        if len(added) > 1:
            added = {path: added[path] for path in order.by_name(added)}
        return added, only_adds, has_others


def _share_a_position(paths: Collection[bytes]) -> bool:
    """Whether two of these entry files have the same position, as after a merge."""
    return len(set(map(files.position_in, paths))) < len(paths)


def is_file(leaf: Leaf | None) -> bool:
    return leaf is not None and stat.S_ISREG(leaf[0])
