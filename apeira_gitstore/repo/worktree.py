"""Keeping a working tree up to date with its branch, without touching the user's changes."""

import logging
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dulwich.objects import S_ISGITLINK

from apeira import SessionError
from apeira_gitstore.repo.index import Index
from apeira_gitstore.repo.lockfile import LockFile
from apeira_gitstore.repo.objects import Leaf, Objects, Oid, blob_id
from apeira_gitstore.repo.refs import Value, read_ref_file
from apeira_gitstore.repo.trees import FileChange, changes

logger = logging.getLogger("apeira")

_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_SAFE_PATH = re.compile(rb"(\w+/)*[\w-]+\.json")  # Needs no further validation.
_LONGEST_NAME = 255
_LONGEST_PATH = 1000
_IN_THE_WAY = b"something other than a file"  # Stands in for an object id, and equals none.


class Worktree:
    """One working tree, with its index and its `HEAD`."""

    def __init__(self, root: Path, git_dir: Path, objects: Objects, own_folder: Path) -> None:
        self.root = root
        self.git_dir = git_dir
        self._top = bytes(root) + b"/"
        self._objects = objects
        self._own_folder = own_folder
        self._index = Index(git_dir / "index")
        self._move_marker = git_dir / "apeira-moving"  # Exists while files may lag the ref.

    def head(self) -> Value | None:
        return read_ref_file(self.git_dir / "HEAD")

    def branch_being_rebased(self) -> Value | None:
        for folder in ("rebase-merge", "rebase-apply"):
            with suppress(FileNotFoundError):
                return os.fsdecode((self.git_dir / folder / "head-name").read_bytes().strip())
        return None

    def check_idle(self) -> None:
        """Raise if a merge, rebase, cherry-pick or revert is in progress."""
        for marker, command in _UNFINISHED.items():
            if os.access(f"{self.git_dir}/{marker}", os.F_OK):
                raise SessionError(
                    "conflict",
                    f"A `git {command}` is unfinished in {self.root}. "
                    f"Run `git {command} --continue` or `git {command} --abort` there first.",
                )

    @contextmanager
    def checking_out(self, old: Oid | None, new: Oid) -> Iterator[None]:
        """Check out the tree `new` after the block. Raise before it if that would lose work."""
        pending = changes(self._objects, old, new)
        with LockFile(self._index.path, self._own_folder) as lock:
            self._refresh_index(old)
            self._check(pending)
            self._move_marker.unlink(missing_ok=True)  # Left by an attempt that lost to Git.
            # A symbolic link, unlike a file, is written atomically.
            self._move_marker.symlink_to(os.fsdecode(new + (old or b"")))
            yield
            try:
                self._apply(pending, lock)
                self._move_marker.unlink()
            except OSError as error:  # The ref has moved, so the write has succeeded.
                logger.warning("%s will be updated at the next write: %s", self.root, error)

    @property
    def has_unfinished_move(self) -> bool:
        return self._move_marker.is_symlink()

    def finish_move(self, current: Oid | None) -> None:
        """Finish an interrupted checkout, if its target is `current`, the tree of `HEAD`."""
        target = os.readlink(bytes(self._move_marker))
        new = target[:40]
        old = target[40:] or None
        with LockFile(self._index.path, self._own_folder) as lock:
            if new == current:
                self._refresh_index(old)
                self._apply(changes(self._objects, old, new), lock)
        self._move_marker.unlink()

    @property
    def has_blank_index(self) -> bool:
        return self._index.is_blank

    def restore(self, tree: Oid | None) -> None:
        """Rebuild the index from `tree`, if it is missing or damaged."""
        with LockFile(self._index.path, self._own_folder) as lock:
            self._refresh_index(tree)
            self._apply([], lock)

    def _refresh_index(self, tree: Oid | None) -> None:
        """Load the index, or rebuild it from `tree`, with any files that a power cut lost."""
        if self._index.refresh() or not tree:
            return
        is_damaged = self._index.path.exists()
        logger.warning("The index of %s was missing or damaged, and is rebuilt.", self.root)
        for change in changes(self._objects, None, tree):
            if change.new and self._can_write(change):
                is_lost = self._on_disk(change.path) in (None, blob_id(b""))
                if is_lost and is_damaged and _SAFE_PATH.fullmatch(change.path):
                    self._write(self._top + change.path, change.new)
                self._index.put(change.path, change.new, None)

    def _check(self, pending: list[FileChange]) -> None:
        """Raise if a change has an unsafe path or would overwrite uncommitted work."""
        # Where a file replaces a folder or the reverse, checking the removed one covers both.
        leaving = {change.path for change in pending if not change.new}
        emptied = {folder for path in leaving for folder in _folders_of(path)}
        for change in pending:
            name = os.fsdecode(change.path)
            if not self._can_write(change):
                raise SessionError("corrupt", f"That history holds the unsafe path {name!r}.")
            swaps_file_and_folder = change.path in emptied or not leaving.isdisjoint(
                _folders_of(change.path)
            )
            is_staged = self._index.oid(change.path) not in _oids(change)
            if is_staged or not (swaps_file_and_folder or self._is_untouched(change)):
                raise SessionError(
                    "conflict",
                    f"Your uncommitted change to {name!r} in {self.root} would be overwritten. "
                    "Commit, stash or remove it first.",
                )

    def _can_write(self, change: FileChange) -> bool:
        path, _, leaf = change
        if leaf and stat.S_ISLNK(leaf[0]):
            target = self._objects.blob(leaf[1])
            if b"\0" in target or not 0 < len(target) <= _LONGEST_PATH:
                return False
        fits = len(path) <= _LONGEST_PATH and max(map(len, path.split(b"/"))) <= _LONGEST_NAME
        return fits and bool(_SAFE_PATH.fullmatch(path) or _is_safe_everywhere(path))

    def _apply(self, pending: list[FileChange], lock: LockFile) -> None:
        """Update the files and then the index, removals first."""
        self._index.expose_edits(self.root)
        failure = None
        for change in sorted(pending, key=lambda change: (change.new is not None, change.path)):
            status = None
            try:
                status = self._update_file(change)
            except OSError as error:  # Index the file anyway, or `git commit` would drop it.
                failure = error
            except SessionError as error:  # A retry would not find the object either.
                logger.warning("%r cannot be checked out: %s", os.fsdecode(change.path), error)
            if change.new:
                self._index.put(change.path, change.new, status)
            else:
                self._index.remove(change.path)
        # As in Git, the index gets no fsync: it holds no history, and can be rebuilt.
        lock.commit(*self._index.encode(), durably=False)
        if failure:
            raise failure

    def _update_file(self, change: FileChange) -> os.stat_result | None:
        if self._is_untouched(change) and not _is_submodule(change):
            if change.new:
                return self._write(self._top + change.path, change.new)
            self._remove(self._top + change.path)
        return None

    def _is_untouched(self, change: FileChange) -> bool:
        """Whether the file is absent, or has the content from before or after the change."""
        return _is_submodule(change) or self._on_disk(change.path) in (None, *_oids(change))

    def _on_disk(self, name: bytes) -> Oid | None:
        """Hash a working-tree file. Symbolic links are not followed, as they could lead out."""
        path = self._top[:-1]
        mode = stat.S_IFDIR
        for part in name.split(b"/"):
            if not stat.S_ISDIR(mode):
                return _IN_THE_WAY
            path += b"/" + part
            try:
                mode = os.lstat(path).st_mode
            except FileNotFoundError:
                return None
        if stat.S_ISLNK(mode):
            return blob_id(os.readlink(path))
        if not stat.S_ISREG(mode):
            return _IN_THE_WAY
        with open(path, "rb") as file:
            return blob_id(file.read())

    def _write(self, path: bytes, leaf: Leaf) -> os.stat_result:
        """Write a file by rename, so that a partial write is never taken for the user's edit."""
        mode, oid = leaf
        content = self._objects.blob(oid)
        folder = os.path.dirname(path)
        if not os.access(folder, os.F_OK):
            os.makedirs(folder)
        scratch = folder + b"/.apeira-partial"
        with suppress(FileNotFoundError):
            os.unlink(scratch)
        if stat.S_ISLNK(mode):
            os.symlink(content, scratch)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            permissions = 0o777 if mode & stat.S_IXUSR else 0o666
            with open(os.open(scratch, flags, permissions), "wb") as file:
                file.write(content)
        # Git compares whole seconds. Backdating ensures that any later edit changes the mtime.
        backdated = time.time() - 2
        os.utime(scratch, (backdated, backdated), follow_symlinks=False)
        os.replace(scratch, path)
        return os.lstat(path)

    def _remove(self, path: bytes) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)
        with suppress(OSError):
            for folder in _folders_of(path.removeprefix(self._top)):
                os.rmdir(self._top + folder)


def _is_safe_everywhere(path: bytes) -> bool:
    """Whether a path is safe on Windows and macOS too, where `.git` has other spellings."""
    from dulwich import index  # Slow to import, and seldom needed.

    rules = index.validate_path_element_ntfs, index.validate_path_element_hfs
    return all(index.validate_path(path, rule) for rule in rules)


def _folders_of(path: bytes) -> Iterator[bytes]:
    """Yield the folders that contain a path, the innermost first."""
    while path := path.rpartition(b"/")[0]:
        yield path


def _oids(change: FileChange) -> list[Oid | None]:
    return [leaf[1] if leaf else None for leaf in (change.old, change.new)]


def _is_submodule(change: FileChange) -> bool:
    return any(leaf and S_ISGITLINK(leaf[0]) for leaf in (change.old, change.new))
