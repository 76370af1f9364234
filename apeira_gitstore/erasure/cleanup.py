"""Removing erased history from reflogs, unreachable objects and caches."""

import os
import re
from collections.abc import Iterable, Set
from contextlib import suppress
from functools import partial
from pathlib import Path

from apeira import SessionError
from apeira.backend import disk
from apeira_gitstore.catalog.catalog import forget_erased
from apeira_gitstore.erasure.leftovers import apeira_command
from apeira_gitstore.erasure.rewrite import Rewrite, blobs_written_by
from apeira_gitstore.history.commits import oldest_first
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.git_process import Git
from apeira_gitstore.repo.inventory import Inventory
from apeira_gitstore.repo.lockfile import LockFile
from apeira_gitstore.repo.objects import BLOB, COMMIT, TAG, Oid
from apeira_gitstore.repo.pruning import Pruning
from apeira_gitstore.repo.reflog import encode_reflog, read_reflog
from apeira_gitstore.reports import Leftover

_COMMIT = re.compile(b"[0-9a-f]{40}")
_GIT_SCRATCH_FILES = ("FETCH_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "MERGE_MSG", "SQUASH_MSG")


class Unreachable:
    """Objects left by `git branch -D` or a crash. They are rewritten too, and stay unreachable."""

    def __init__(self, history: GitHistory, objects: Iterable[Oid]) -> None:
        self._history = history
        self._kinds: dict[Oid, int] = {}
        for oid in objects:
            with suppress(SessionError):  # `verify` reports damage.
                self._kinds[oid] = history.objects.kind(oid)
        self.commits = _conversations(history, self._of_kind(COMMIT))

    @classmethod
    def find(cls, history: GitHistory, inventory: Inventory) -> "Unreachable":
        with suppress(SessionError):  # Damage, which `remove_marked` will meet too, and report.
            _, unreachable = inventory.take()
            return cls(history, unreachable)
        return cls(history, ())

    def built_on(self, objects: Set[Oid]) -> set[Oid]:
        """Find the commits that need any of these objects. Their messages may quote them."""
        history = self._history
        found = set(objects)
        parents = {parent for each in self.commits for parent in history.ancestry.parents(each)}
        outside = parents.difference(self.commits)
        for commit in oldest_first(history, self.commits, outside):
            with suppress(SessionError):  # A removal that was killed has taken its tree.
                added = blobs_written_by(history, commit)
                needs = (history.objects.commit(commit).tree, *history.ancestry.parents(commit))
                if found.isdisjoint(needs) and found.isdisjoint(added):
                    continue
            found.add(commit)
        return found - objects

    def unreferenced(self, rewrite: Rewrite) -> set[Oid]:
        """Find the blobs and tags that hold erased content and belong to no commit."""
        if self._history.ref_names.is_beside_code:
            return set()
        objects = self._history.objects
        blobs = {each for each in self._of_kind(BLOB) if rewrite.is_erased(objects.blob(each))}
        tags = {each for each in self._of_kind(TAG) if rewrite.is_erased(objects.tag_text(each))}
        return (blobs | tags) - rewrite.files.keys()

    def _of_kind(self, kind: int) -> list[Oid]:
        return [oid for oid, found in self._kinds.items() if found == kind]


def reflog_commits(history: GitHistory, reflogs: Iterable[Path] | None = None) -> list[Oid]:
    """List the conversation commits in the given reflogs, by default all of the store's."""
    paths = _reflogs(history) if reflogs is None else reflogs
    oids = {
        oid for path in paths for line in read_reflog(path) for oid in (line.old_sha, line.new_sha)
    }
    return _conversations(history, (oid for oid in oids if oid.strip(b"0")))


def follow_rewrite(history: GitHistory, rewrite: Rewrite) -> None:
    """Take the old commits out of reflogs, scratch files and sync states, as a transaction ends."""
    if not history.repository.removals.read():
        return
    history.sync_state.replace_tips(rewrite.commits)
    for path in _reflogs(history):
        _rewrite_reflog(path, rewrite)
    for folder in _own_git_dirs(history):
        for name in _GIT_SCRATCH_FILES:
            (folder / name).unlink(missing_ok=True)
        with suppress(FileNotFoundError, KeyError):
            original = folder / "ORIG_HEAD"
            original.write_bytes(rewrite.commits[original.read_bytes().strip()] + b"\n")


def remove_marked(history: GitHistory, inventory: Inventory | None = None) -> list[Leftover]:
    """Remove the objects that erasures have marked, unless reachable, and their cache files."""
    repository = history.repository
    leftovers = []
    marked = set(map(str.encode, repository.removals.read()))
    try:
        with disk.storage_errors(history.path):
            forget_erased(history, is_erasing=True)
            if marked:
                _clear_cache(history, marked, commits_only=False)  # First, as it frees space.
                if _prune(history, marked, inventory or Inventory(repository)):
                    erasures = apeira_command(history, "erasures")
                    leftovers.append(Leftover("A branch that was made meanwhile", erasures))
            if (repository.common_dir / "info/refs").exists():  # `git gc` lists every branch there.
                Git(repository.path).check("update-server-info", "--force")
    except SessionError as error:
        raise SessionError(
            error.code,
            f"The erased entries are on no branch, but are still on the disk: {error} "
            f"Mend that, then run `{apeira_command(history, 'erasures', 'accept')}`.",
        ) from error

    def finish(transaction: Transaction) -> None:
        transaction.afterwards(repository.ref_changes.clear)  # It names branches.
        transaction.afterwards(repository.removals.clear)

    history.transact(finish)
    history.reader.refresh()
    return leftovers


def _prune(history: GitHistory, marked: set[Oid], inventory: Inventory) -> bool:
    """Destroy the marked objects that are unreachable. Return whether a writer needs any again."""
    repository = history.repository
    _, bookmark = repository.ref_changes.since(None)
    _, unreachable = inventory.take()
    unwanted = marked & unreachable
    dependent = Unreachable(history, unreachable - marked).built_on(unwanted)
    if dependent:
        erasure_id = next(iter(repository.removals.read().values()))
        mark = partial(repository.removals.add, dependent, erasure_id)
        history.transact(lambda transaction: transaction.afterwards(mark))
        _clear_cache(history, dependent, commits_only=True)
    pruning = Pruning(repository, unwanted | dependent, bookmark)
    pruning.run()
    return bool(pruning.wanted_again)


def clear_stale_cache(history: GitHistory) -> None:
    """Delete what is cached of commits that are gone, as after `git gc` on a store's remote."""
    with suppress(OSError):  # The store may be read-only.
        _clear_cache(history, set(), commits_only=True)
        forget_erased(history, is_erasing=False)


def _clear_cache(history: GitHistory, erased: set[Oid], *, commits_only: bool) -> None:
    """Delete each cached file, unless it is of a commit that is still there and was not erased.

    With `commits_only`, files that are not named after a commit are kept too.
    """
    files = {
        path: os.fsencode(path.name[:40]) for path in history.repository.cache_folder.glob("*")
    }
    commits = set(filter(_COMMIT.fullmatch, files.values()))
    present = history.objects.on_disk(commits) - erased
    for path, commit in files.items():
        if commit not in present and (commit in commits or not commits_only):
            path.unlink(missing_ok=True)


def _conversations(history: GitHistory, commits: Iterable[Oid]) -> list[Oid]:
    """Keep the commits that belong to a conversation and whose history can be read."""
    found = []
    seen: set[Oid] = set()
    for commit in commits:
        with suppress(SessionError):
            if history.is_ours(commit):
                seen.update(oldest_first(history, [commit], seen))
                found.append(commit)
    return found


def _reflogs(history: GitHistory) -> list[Path]:
    """List the reflogs of our refs, deleted ones too, and of each HEAD. The stash is left alone."""
    top = history.repository.common_dir / "logs"
    refs = {path: str(path.relative_to(top)) for path in top.glob("refs/**/*")}
    ours = (path for path, ref in refs.items() if history.ref_names.contains(ref))
    branches = (path for path in ours if parse_ref(refs[path]).kind != "other")
    return [*branches, *(folder / "logs/HEAD" for folder in _own_git_dirs(history))]


def _rewrite_reflog(path: Path, rewrite: Rewrite) -> None:
    """Point a reflog at the new commits, and drop each message that may quote what is erased."""
    old = read_reflog(path)
    new = []
    for each in old:
        quotes = each.new_sha in rewrite.reworded or rewrite.is_named_in(each.message)
        before = rewrite.commits.get(each.old_sha, each.old_sha)
        after = rewrite.commits.get(each.new_sha, each.new_sha)
        message = b"apeira: erased" if quotes else each.message
        new.append(each._replace(old_sha=before, new_sha=after, message=message))
    if new != old:
        with LockFile(path, rewrite.history.own_folder) as lock:
            lock.commit(encode_reflog(new))


def _own_git_dirs(history: GitHistory) -> set[Path]:
    repository = history.repository
    if history.ref_names.is_beside_code:
        return set()
    return {repository.common_dir, *(each.git_dir for each in repository.worktrees())}
