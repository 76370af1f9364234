"""History again, with an erasure applied. Any clone that does this arrives at the same commits."""

import asyncio
import stat
from collections.abc import Iterable

from apeira.errors import SessionError
from apeira_gitstore.erasure.edits import Erasure, digest_of
from apeira_gitstore.format import files, root
from apeira_gitstore.history.commits import changes_in, oldest_first
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.progress import Progress, counted
from apeira_gitstore.repo.objects import Leaf, Oid, Signer
from apeira_gitstore.repo.signatures import signature_problems

_MAX_DEPTH = 100


class Rewrite:
    """Call while writing. What it makes stays in memory until it is published."""

    def __init__(self, history: GitHistory, erasure: Erasure, sign: Signer | None) -> None:
        self.erasure = erasure
        self.commits: dict[Oid, Oid] = {root.COMMIT: root.COMMIT}
        self.files: dict[Oid, bytes] = {}  # The blobs that it ends, each with a path that had it.
        self.messages: list[Oid] = []  # The commits whose own text it changes.
        self.names: set[bytes] = set()  # The paths that hold the text. It does not rename.
        self._path = history.repository.path
        self._objects = history.repository.objects
        self._ancestry = history.reader.ancestry
        self._sign = sign
        self._leaves: dict[tuple[bytes, Leaf], Leaf | None] = {}

    def run(self, tips: Iterable[Oid], progress: Progress | None = None) -> None:
        for commit in counted(oldest_first(self._ancestry, tips), progress):
            if commit not in self.commits:
                self.commits[commit] = self._commit(commit)

    def changes(self, commit: Oid) -> bool:
        return self.commits[commit] != commit

    def _commit(self, commit: Oid) -> Oid:
        objects, erasure = self._objects, self.erasure
        old_tree, old_parents = objects.commit(commit)
        tree = self._tree(b"", old_tree) or old_tree
        known = self._ancestry.parents(commit)
        parents = tuple(dict.fromkeys(self.commits.get(each, each) for each in old_parents))
        has_parent_changed = parents != old_parents
        is_about_a_change = (tree != old_tree or has_parent_changed) and any(
            leaf and leaf[1] in self.files
            for change in changes_in(objects, self._ancestry, commit)
            for leaf in change[1:]
        )
        author, committer, old_message, is_signed = objects.commit_text(commit)
        message = erasure.message(old_message, is_about_a_change)
        people = [each._replace(person=erasure.plain(each.person)) for each in (author, committer)]
        if has_new_text := (message, people) != (old_message, [author, committer]):
            self.messages.append(commit)
        if not (has_new_text or has_parent_changed or tree != old_tree):
            return commit
        if known != old_parents:
            raise SessionError(
                "storage", "This clone is shallow. Run `git fetch --unshallow` first."
            )
        is_emptied = len(parents) == 1 and objects.commit(parents[0]).tree == tree
        if is_emptied and is_about_a_change and erasure.dropped:
            return parents[0]
        sign = self._sign if is_signed and self._sign and self._is_trusted(commit) else None
        return objects.add_commit(tree, parents, people[0], people[1], message, sign)

    def _is_trusted(self, commit: Oid) -> bool:
        """Our key must not vouch for a commit that `verify` objects to."""
        return not asyncio.run(signature_problems(self._path, [commit]))

    def _tree(self, folder: bytes, tree: Oid) -> Oid | None:
        """`None` if nothing is left in it."""
        if folder.count(b"/") > _MAX_DEPTH:
            raise SessionError("corrupt", f"A tree is over {_MAX_DEPTH} folders deep.")
        old = self._objects.tree(tree)
        new = {
            name: kept for name, leaf in old.items() if (kept := self._leaf(folder + name, leaf))
        }
        if new == old:
            return tree
        return self._objects.add_tree(new) if new else None

    def _leaf(self, path: bytes, leaf: Leaf) -> Leaf | None:
        if (path, leaf) not in self._leaves:
            mode, oid = leaf
            new: Oid | None = oid
            if stat.S_ISDIR(mode):
                new = self._tree(path + b"/", oid)
            elif stat.S_ISREG(mode) and path not in root.FILES:
                new = self._blob(path, oid)
                if new != oid:
                    self.files[oid] = path
            self._leaves[path, leaf] = (mode, new) if new else None
        return self._leaves[path, leaf]

    def _blob(self, path: bytes, oid: Oid) -> Oid | None:
        old, is_entry = self._objects.blob(oid), files.position_in(path) is not None
        if not is_entry and self.erasure.is_in(path):
            self.names.add(path)
        if is_entry and self.erasure.dropped and digest_of(old) in self.erasure.dropped:
            return None
        new = self.erasure.file(old, is_entry)
        return oid if new == old else self._objects.add_blob(new)
