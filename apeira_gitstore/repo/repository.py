"""An open repository: its thread, its locks, its working trees and crash recovery."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Container, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol, get_args

from dulwich.errors import NotGitRepository
from dulwich.repo import Repo, UnsupportedExtension, UnsupportedVersion

from apeira import SessionError
from apeira.backend import disk
from apeira_gitstore.repo.git_process import Git
from apeira_gitstore.repo.lanes import Lane, LaneThread, without_yielding
from apeira_gitstore.repo.lockfile import our_locks
from apeira_gitstore.repo.objects import Objects, Oid
from apeira_gitstore.repo.ref_changes import RefChanges
from apeira_gitstore.repo.ref_journal import RefJournal
from apeira_gitstore.repo.refs import HEADS, Refs, RefUpdate, Value
from apeira_gitstore.repo.removals import Removals
from apeira_gitstore.repo.settings import Settings
from apeira_gitstore.repo.watcher import Watcher
from apeira_gitstore.repo.worktree import Worktree

logger = logging.getLogger("apeira")

NEEDS_SHA1 = (
    "must have SHA-1 objects. Make one with `git init --bare --object-format=sha1`, "
    "or choose SHA-1 on the host."
)

_open: weakref.WeakValueDictionary[object, "Repository"] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def shared_repository(path: Path, lane: Lane = "sessions") -> "Repository":
    """Return this process's `Repository` for a path and lane, so that stores share its caches."""
    with _opening:
        key = (os.getpid(), path.resolve(), lane)
        repository = _open.get(key)
        if repository is None or repository.was_replaced():
            repository = Repository(path.resolve(), lane)
            _open[key] = repository
        return repository


def open_lanes(path: Path) -> list["Repository"]:
    """List the lanes that this process has open on a repository."""
    with _opening:
        found = (_open.get((os.getpid(), path, lane)) for lane in get_args(Lane))
        return [each for each in found if each]


class Authority(Protocol):
    """A remote that holds the real data, for a repository that is only its cache."""

    def publish(self, updates: Sequence[RefUpdate]) -> None:
        """Make the updates on the remote. This is called before they are made locally."""

    def has_running_turn(self, branch: str) -> bool: ...


class Repository:
    """A Git repository on disk. It is not thread-safe: use it from `thread` only."""

    def __init__(self, path: Path, lane: Lane = "background") -> None:
        repo = _open_with_dulwich(path)
        self._repo = repo
        self.path = path
        self.pid = os.getpid()
        self.settings = Settings(repo)
        self.thread = LaneThread(lane, self.settings.shared_permissions())
        self.git_dir = Path(repo.controldir()).resolve()
        self.common_dir = Path(repo.commondir()).resolve()
        self.own_folder = self.common_dir / "apeira"
        self._writers_lock = self.own_folder / "writers"
        self._queue_lock = self.own_folder / "queue"
        self.cache_folder = self.own_folder / "cache"
        self.objects = Objects(self.common_dir / "objects")
        self.refs = Refs(self.git_dir, self.common_dir, self.own_folder)
        self.ref_changes = RefChanges(self.own_folder)
        self.removals = Removals(self.own_folder)
        self.ref_journal = RefJournal(self.refs, self.git_dir)
        self.watcher = Watcher(self.git_dir, self.common_dir)
        self.authority: Authority | None = None
        self._worktrees: dict[tuple[Path, Path], Worktree] = {}
        self._git_dir_fd = os.open(self.git_dir, os.O_RDONLY)  # Prevents reuse of its inode.
        weakref.finalize(self, os.close, self._git_dir_fd)
        weakref.finalize(self, repo.close)

    def was_replaced(self) -> bool:
        """Whether the Git directory was deleted or replaced since it was opened."""
        with suppress(FileNotFoundError):
            return not os.path.samestat(os.fstat(self._git_dir_fd), self.git_dir.stat())
        return True

    def forget_branches(self, names: Set[str]) -> list[str]:
        """Remove these branches' config sections. List the remote `HEAD`s that point to them."""
        config = self._repo.get_config()
        sections = {(b"branch", os.fsencode(name)) for name in names}
        for _, name in sections.intersection(config.sections()):
            Git(self.path).check("config", "--remove-section", f"branch.{os.fsdecode(name)}")
        dangling = []
        for remote in self.refs.remotes():
            folder = f"refs/remotes/{remote}/"
            default = self.refs.read(f"{folder}HEAD")
            if isinstance(default, str) and default.removeprefix(folder) in names:
                dangling.append(f"{folder}HEAD")
        return dangling

    def shallow_commits(self) -> frozenset[Oid]:
        with suppress(FileNotFoundError), open(f"{self.common_dir}/shallow", "rb") as file:
            return frozenset(file.read().split())
        return frozenset()

    def own_worktree(self) -> Worktree | None:
        return next((each for each in self.worktrees() if each.git_dir == self.git_dir), None)

    def worktrees(self) -> list[Worktree]:
        """List the main working tree, and those that `git worktree add` made."""
        places = self._main_worktree[:]
        linked = f"{self.common_dir}/worktrees"
        if os.path.exists(linked):
            for link in Path(linked).glob("*/gitdir"):
                dot_git = (link.parent / link.read_text().strip()).resolve()
                if dot_git.exists():
                    places.append((dot_git.parent, link.parent))
        self._worktrees = {
            place: self._worktrees.get(place) or Worktree(*place, self.objects, self.own_folder)
            for place in places
        }
        return list(self._worktrees.values())

    def recover(self) -> None:
        """Clear up after a killed writer or a power cut, so that stock Git works again."""
        has_torn_worktree = any(
            each.has_unfinished_move or each.has_blank_index for each in self.worktrees()
        )
        if has_torn_worktree or self.ref_journal.is_unfinished or our_locks(self.own_folder):
            # Reads work without recovery, and the next write will report the error.
            with suppress(OSError, SessionError), self.locked():
                for worktree in self._worktrees.values():
                    if worktree.has_blank_index:
                        worktree.restore(self._tree_of(self.refs.resolve(worktree.head())))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold Apeira's write lock for the block, first repairing what a dead writer left."""
        disk.make_folders(self.own_folder)
        with ExitStack() as held:
            held.enter_context(without_yielding())
            # For fairness: whoever waits holds the queue lock, so the writer that has just
            # finished cannot take the writers' lock again before it.
            with disk.locked(self._queue_lock, os.O_RDWR | os.O_CREAT):
                held.enter_context(disk.locked(self._writers_lock, os.O_RDWR | os.O_CREAT))
            for lock in our_locks(self.own_folder):
                lock.release()
            if self.ref_journal.is_unfinished:
                self.ref_journal.finish()
            for worktree in self.worktrees():
                if worktree.has_unfinished_move:
                    worktree.finish_move(self._tree_of(self.refs.resolve(worktree.head())))
            yield

    def claim(self, branch: str) -> Callable[[], None] | None:
        """Lock a branch, by its full name, for a turn.

        Return the function that releases it, or `None` if another turn holds it.
        """
        if self.authority and self.authority.has_running_turn(branch):
            return None
        return disk.claim(self.own_folder / "turn", HEADS + branch)

    @contextmanager
    def updating_worktrees(
        self, updates: Sequence[RefUpdate], failed: Container[str]
    ) -> Iterator[None]:
        """Check that the working trees can follow some updates, and update them after the block.

        The block moves the refs, and adds to `failed` the names of those that it could not move.
        """
        new = {each.name: each.new for each in updates}
        heads = {worktree: worktree.head() for worktree in self._worktrees.values()}
        with ExitStack() as following:
            for worktree, head in heads.items():
                if move := self._checkout_needed(worktree, head, new):
                    following.enter_context(worktree.checking_out(*move))
            yield
        if "HEAD" not in new:
            succeeded = [each for each in updates if each.name not in failed]
            with _after_a_write():
                self._follow_switches(heads, succeeded)

    def merge_packs(self) -> None:
        with _after_a_write():
            self.objects.packs.tidy()

    def checked_out(self) -> set[Value | None]:
        """Return the refs that the working trees are on, or are rebasing. Hold the write lock."""
        worktrees = self._worktrees.values()
        return {ref for each in worktrees for ref in (each.head(), each.branch_being_rebased())}

    def _follow_switches(
        self, heads: dict[Worktree, Value | None], updates: Sequence[RefUpdate]
    ) -> None:
        """Update any working tree that `git switch` moved to a branch while it was written."""
        for worktree, head in heads.items():
            now = worktree.head()
            if now == head:
                continue
            for name, old, new in updates:
                if name != now:
                    continue
                if tree := self._tree_of(self.refs.resolve(new)):
                    with worktree.checking_out(self._tree_of(self.refs.resolve(old)), tree):
                        pass

    def _checkout_needed(
        self, worktree: Worktree, head: Value | None, new: dict[str, Value | None]
    ) -> tuple[Oid | None, Oid] | None:
        """Return a working tree's old and new tree, or `None` if the updates leave it as is."""
        moves_head = "HEAD" in new and worktree.git_dir == self.git_dir
        if not (moves_head or head in new or worktree.branch_being_rebased() in new):
            return None
        worktree.check_idle()
        target = new["HEAD"] if moves_head else head
        if isinstance(target, str):
            target = new.get(target, target)
        after = self.refs.resolve(target)
        if after is None:
            raise SessionError(
                "conflict",
                f"That branch is checked out in {worktree.root}. Switch away from it there.",
            )
        old_tree = self._tree_of(self.refs.resolve(head))
        new_tree = self.objects.commit(after).tree
        return None if old_tree == new_tree else (old_tree, new_tree)

    @cached_property
    def _main_worktree(self) -> list[tuple[Path, Path]]:
        """The root and Git directory of the main working tree, in a list that is empty if bare."""
        if self.git_dir == self.common_dir:
            return [] if self._repo.bare else [(Path(self._repo.path).resolve(), self.git_dir)]
        has_one = self.common_dir.name == ".git" and not self.settings.is_true("core", "bare")
        return [(self.common_dir.parent, self.common_dir)] if has_one else []

    def _tree_of(self, commit: Oid | None) -> Oid | None:
        return self.objects.commit(commit).tree if commit else None


@contextmanager
def _after_a_write() -> Iterator[None]:
    """Log a failure, and go on: the write has succeeded, and the next one tries again."""
    try:
        yield
    except (OSError, SessionError) as error:
        logger.info("Tidying up after a write failed: %s", error)


def _open_with_dulwich(path: Path) -> Repo:
    try:
        repo = Repo(path)
    except (NotGitRepository, UnsupportedExtension, UnsupportedVersion, ValueError) as error:
        raise SessionError("storage", f"Cannot open the repository {path}: {error!r}.") from error
    for name, value in repo.get_config().items((b"extensions",)):
        if value.lower() in (b"reftable", b"sha256"):
            repo.close()
            raise SessionError(
                "storage",
                f"{path} uses {name.decode()} = {value.decode()}, which Apeira cannot write "
                "safely. Make one with `git init --object-format=sha1 --ref-format=files`.",
            )
    return repo
