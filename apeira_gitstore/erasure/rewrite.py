"""Rewriting history with some files edited or dropped."""

import stat
from collections.abc import Iterable, Iterator, Mapping

from apeira import SessionError
from apeira_gitstore.format import root
from apeira_gitstore.history.commits import changes_in, oldest_first
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.transaction import Targets
from apeira_gitstore.progress import Progress, counted
from apeira_gitstore.repo.objects import CommitText, Leaf, Oid
from apeira_gitstore.repo.signatures import signature_problems
from apeira_gitstore.repo.trees import subtree

_MAX_DEPTH = 100


def blobs_written_by(history: GitHistory, commit: Oid) -> Iterator[Oid]:
    """Yield the blob of each file that a commit adds or changes."""
    for change in changes_in(history, commit):
        if change.new:
            _, blob = change.new
            yield blob


class Rewrite:
    """A history rewrite; subclasses choose the edits.

    New objects stay in memory until a transaction commits them, or ends without doing so.
    """

    command: tuple[str, ...] = ("redact",)  # Applies it to what lies outside a namespace.

    def __init__(self, history: GitHistory) -> None:
        self.history = history
        self.commits: dict[Oid, Oid] = {root.COMMIT: root.COMMIT}  # Old to new.
        self.files: dict[Oid, bytes] = {}  # Replaced or removed blobs, with their paths.
        self.reworded: set[Oid] = set()  # Commits that lose their message.
        self.may_sign = True
        self._objects = history.objects
        self._leaves: dict[tuple[bytes, Leaf], Leaf | None] = {}
        self._untouched_blobs: set[Oid] = set()

    def edit_file(self, path: bytes, blob: Oid) -> Oid | None:
        """Return a file's new blob, or `None` to drop the file."""
        raise NotImplementedError

    def edit_text(self, commit: Oid, text: CommitText, touches_an_edit: bool) -> CommitText:
        """Return a commit's new text. `touches_an_edit` says that it changes an edited file."""
        raise NotImplementedError

    def is_erased(self, content: bytes) -> bool:
        """Whether content from outside history, such as a working file, holds what is erased."""
        return False

    def is_named_in(self, reflog_message: bytes) -> bool:
        """Whether a reflog's message gives away something that is erased."""
        return self.is_erased(reflog_message)

    def takes_ref(self, ref: str) -> bool:
        """Whether a ref goes because of its name, whatever it holds."""
        return False

    def spare(self, tips: Iterable[Oid]) -> None:
        """Exempt these histories from the rewrite, and their blobs wherever else they occur."""
        commits = oldest_first(self.history, tips)
        self.commits |= {each: each for each in commits}
        self._untouched_blobs |= self.blobs_in(commits)

    def run(self, tips: Iterable[Oid], progress: Progress | None = None) -> None:
        for commit in counted(oldest_first(self.history, tips, self.commits), progress):
            self.commits[commit] = self.rewrite_commit(commit)

    def changes(self, commit: Oid) -> bool:
        """Rewrite the history up to a commit, and return whether the commit changed."""
        self.run([commit])
        return self.commits[commit] != commit

    def ref_updates(self, tips: Mapping[str, Oid]) -> Targets:
        """Rewrite these tips and return the ref updates. A ref named by its commit is renamed."""
        targets: Targets = {}
        for ref, old in tips.items():
            if not self.changes(old):
                continue
            new = self.commits[old]
            renamed = ref.replace(old.decode(), new.decode())
            if renamed == ref or new != root.COMMIT:
                targets[renamed] = new
            targets.setdefault(ref, None)  # Delete the old name, if it was renamed.
        return targets

    def replaced_objects(self) -> set[Oid]:
        """Return the commits, trees and blobs of the old history that the new one replaces."""
        changed = {old: new for old, new in self.commits.items() if old != new}
        old_objects = set(self._objects_of(changed))
        return old_objects.difference(self._objects_of(set(changed.values())))

    def blobs_in(self, commits: Iterable[Oid]) -> set[Oid]:
        return {blob for commit in commits for blob in blobs_written_by(self.history, commit)}

    def rewrite_commit(self, commit: Oid) -> Oid:
        """Return a commit's replacement, or its parent if the edits leave it empty."""
        objects = self._objects
        old_tree, old_parents = objects.commit(commit)
        tree = self._tree(b"", old_tree) or old_tree
        parents = self.new_parents(commit)
        has_moved = (tree, parents) != (old_tree, old_parents)
        touches_an_edit = has_moved and self._touches_an_edit(commit)
        old_text = objects.commit_text(commit)
        text = self.edit_text(commit, old_text, touches_an_edit)
        if text != old_text:
            self.reworded.add(commit)
        elif not has_moved:
            return commit
        if self.history.ancestry.parents(commit) != old_parents:
            raise SessionError(
                "storage", "This clone is shallow. Run `git fetch --unshallow` first."
            )
        if touches_an_edit and len(parents) == 1 and objects.commit(parents[0]).tree == tree:
            return parents[0]
        signer = self.history.writer.signer if self.may_sign and text.is_signed else None
        # Our key must not vouch for a commit that `verify` objects to.
        if signer and signature_problems(self.history.path, [commit]):
            signer = None
        return objects.add_commit(tree, parents, text.author, text.committer, text.message, signer)

    def new_parents(self, commit: Oid) -> tuple[Oid, ...]:
        parents = self._objects.commit(commit).parents
        return tuple(dict.fromkeys(self.commits.get(each, each) for each in parents))

    def _touches_an_edit(self, commit: Oid) -> bool:
        """Whether a commit adds, changes or removes a file that the rewrite has edited."""
        changes = changes_in(self.history, commit)
        leaves = [leaf for change in changes for leaf in (change.old, change.new) if leaf]
        return any(blob in self.files for _, blob in leaves)

    def _tree(self, folder: bytes, tree: Oid) -> Oid | None:
        """Rewrite a tree. Return `None` if nothing is left in it."""
        if folder.count(b"/") > _MAX_DEPTH:
            raise SessionError("corrupt", f"A tree is over {_MAX_DEPTH} folders deep.")
        old = self._objects.tree(tree)
        new = {}
        for name, leaf in old.items():
            if new_leaf := self._leaf(folder + name, leaf):
                new[name] = new_leaf
        if new == old:
            return tree
        return self._objects.add_tree(new) if new else None

    def _leaf(self, path: bytes, leaf: Leaf) -> Leaf | None:
        if (path, leaf) not in self._leaves:
            mode, oid = leaf
            new: Oid | None = oid
            if stat.S_ISDIR(mode):
                new = self._tree(path + b"/", oid)
            elif stat.S_ISREG(mode) and path not in root.FILES and oid not in self._untouched_blobs:
                new = self.edit_file(path, oid)
                if new != oid:
                    self.files[oid] = path
            self._leaves[path, leaf] = (mode, new) if new else None
        return self._leaves[path, leaf]

    def _objects_of(self, commits: Iterable[Oid]) -> Iterator[Oid]:
        """Yield each commit, with the trees and blobs that differ from its first parent's."""
        objects = self._objects
        for commit in commits:
            yield commit
            parents = self.history.ancestry.parents(commit)
            base = objects.commit(parents[0]).tree if parents else None
            trees = [(base, objects.commit(commit).tree)]
            while trees:
                old, new = trees.pop()
                yield new
                before = objects.tree(old)
                for name, leaf in objects.tree(new).items() - before.items():
                    if subtree(leaf):
                        trees.append((subtree(before.get(name)), leaf[1]))
                    else:
                        yield leaf[1]
