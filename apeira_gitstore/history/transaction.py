"""The transaction, through which every write to a store goes. Blocking I/O."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from typing import Self

from apeira_gitstore.format import root
from apeira_gitstore.history.ref_names import ERASURE_NOTES
from apeira_gitstore.history.writer import add_root
from apeira_gitstore.repo.ref_changes import Bookmark
from apeira_gitstore.repo.ref_snapshot import RefSnapshot
from apeira_gitstore.repo.refs import TRACKING_FOLDERS, RefMoved, RefUpdate, Value
from apeira_gitstore.repo.repository import Repository

Targets = dict[str, Value | None]
"""New values for refs, in the order in which to set them. `None` deletes."""


class Transaction:
    """Pending objects, ref updates and claims on branches. `commit` publishes them.

    The objects are all those that this thread's `Repository` has added and not written. Leaving the
    block drops what was not committed, and releases the claims and the writers' lock.

    `before` reads the refs as the transaction found them, and `after` as it will leave them.
    Unless `is_atomic`, each ref moves or fails on its own, and `failures` has the errors.
    """

    def __init__(self, repository: Repository, *, is_atomic: bool = True) -> None:
        self.failures: dict[str, Exception] = {}
        self._repository = repository
        self._is_atomic = is_atomic
        self._is_locked = False
        self._lock = ExitStack()
        self._claims = ExitStack()
        self.restart()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock, self._claims:
            self._repository.objects.discard()

    def restart(self) -> None:
        """Forget the refs that were read, the updates and the claims. The objects stay."""
        self._claims.close()
        self._claimed: set[str] = set()
        self.targets: Targets = {}
        self.before = RefSnapshot(self._repository.refs)
        self.after: RefSnapshot = _WithUpdates(self.before, self.targets)
        self._renames: dict[str, str] = {}
        self._committer = b""
        self._afterwards: list[Callable[[], object]] = []

    def lock(self) -> None:
        """Keep Apeira's other writers out from now on. Until then, they carry on beside it.

        Raise `RefMoved` if there has been an erasure since this transaction read the list of them,
        since its entries may then hold erased text.
        """
        if self._is_locked:
            return
        self._lock.enter_context(self._repository.locked())
        self._is_locked = True
        read = self.before.values
        if ERASURE_NOTES in read and read[ERASURE_NOTES] != self.before.live.read(ERASURE_NOTES):
            raise RefMoved

    def bookmark(self) -> Bookmark:
        """Return the end of the log of moved refs, at a moment when no write is under way."""
        with nullcontext() if self._is_locked else self._repository.locked():
            return self._repository.ref_changes.end()

    def claim(self, branch: str) -> bool:
        """Reserve a branch, by its full name, against turns. False if one is running there."""
        if branch not in self._claimed:
            release = self._repository.claim(branch)
            if release is None:
                return False
            self._claims.callback(release)
            self._claimed.add(branch)
        return True

    def set(self, ref: str, value: Value | None) -> None:
        """Set or delete a ref. Refs move in the order in which they were first set."""
        self.targets[ref] = value

    def update(self, targets: Mapping[str, Value | None]) -> None:
        self.targets.update(targets)

    def log_rename(self, old: str, new: str, committer: bytes) -> None:
        """Have the reflog say, as after `git branch -m`, that the ref `new` was `old`."""
        self._renames[old] = new
        self._committer = committer

    def afterwards(self, action: Callable[[], object]) -> None:
        """Run an action once the refs have moved, such as writing a local file."""
        self._afterwards.append(action)

    def commit(self) -> None:
        """Write the objects, then the refs, then the working trees, so that nothing dangles.

        Raise `RefMoved`, with no ref changed, if one is no longer as `before` read it.
        """
        repository = self._repository
        wanted = (RefUpdate(ref, self.before.value(ref), new) for ref, new in self.targets.items())
        updates = [each for each in wanted if each.old != each.new]
        if not (updates or self._afterwards):
            return
        self.lock()
        if root.COMMIT in self.targets.values():
            add_root(repository.objects)  # An empty branch needs the commit that all stores share.
        # Noted first, so that a kill cannot hide a move from an erasure that plans beside us.
        moved = (each.name for each in updates if not each.name.startswith(TRACKING_FOLDERS))
        repository.ref_changes.note(moved)
        # The objects are on disk before this block runs, and the working trees follow after it.
        with repository.updating_worktrees(updates, self.failures), repository.objects.flushed():
            if repository.authority:  # This is only a cache of a remote, which has to agree first.
                repository.authority.publish(updates)
            repository.refs.log_renames(self._renames, self._committer)
            if self._is_atomic:
                repository.ref_journal.apply(updates)
            else:
                self.failures.update(repository.refs.update_each(updates))
            for action in self._afterwards:
                action()
        repository.merge_packs()


class _WithUpdates(RefSnapshot):
    """A snapshot that shows the pending updates as if they had been made."""

    def __init__(self, before: RefSnapshot, targets: Targets) -> None:
        super().__init__(before.live)
        self._before = before
        self._targets = targets

    def value(self, ref: str) -> Value | None:
        return self._targets[ref] if ref in self._targets else self._before.value(ref)
