"""Refs as files: strict reads, and durable compare-and-swap.

dulwich's own refs read an unreadable ref as its older packed value and do not sync folders,
either of which can lose a write.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from apeira import disk
from apeira.errors import SessionError
from apeira.session.names import folded
from apeira_gitstore.repo.lockfile import LockFile, sync_folder_of
from apeira_gitstore.repo.objects import Oid

HEADS = "refs/heads/"

Value = Oid | str
"""A commit, or the name of another ref."""


class RefUpdate(NamedTuple):
    name: str
    old: Value | None
    new: Value | None


class RefMoved(Exception):
    """Git changed a ref after it was read."""


class Refs:
    def __init__(self, git_dir: Path, common_dir: Path, own_folder: Path) -> None:
        self._git_dir = git_dir
        self._common_dir = common_dir
        self._own_folder = own_folder
        self._packed_file = common_dir / "packed-refs"
        self._packed_refs: dict[str, Oid] = {}
        self._packed_stamp: object = None

    def read(self, name: str) -> Value | None:
        # Loose before packed: Git packs a ref before it removes the loose file.
        return read_ref_file(self._path(name)) or self._packed().get(name)

    def resolve(self, value: Value | None) -> Oid | None:
        for _ in range(5):
            if not isinstance(value, str):
                return value
            value = self.read(value)
        raise SessionError("corrupt", f"The symbolic ref {value!r} is part of a loop.")

    def names(self, prefix: str) -> list[str]:
        """What follows `prefix`, which ends in a slash, in the refs that start with it."""
        top = self._common_dir / prefix
        loose = [
            os.path.relpath(os.path.join(folder, file), top)
            for folder, _, files in os.walk(top, onerror=_unless_absent)
            for file in files
            if not file.endswith(".lock") and not file.startswith(".")
        ]
        packed = (name.removeprefix(prefix) for name in self._packed() if name.startswith(prefix))
        return sorted({*loose, *packed})

    def remotes(self) -> list[str]:
        prefix = "refs/remotes/"
        packed = (name.split("/")[2] for name in self._packed() if name.startswith(prefix))
        return sorted({*_list(self._common_dir / prefix), *packed})

    def rivals(self, branch: str) -> Iterator[str]:
        """The branches that might clash with a new one, without listing all of them."""
        prefix = HEADS
        for part in branch.split("/"):
            for found in _list(self._common_dir / prefix):
                if folded(found) != folded(part):
                    continue
                name = prefix + found
                if not self._path(name).is_dir():
                    yield name.removeprefix(HEADS)
                elif found != part or name == HEADS + branch:
                    yield from (f"{name}/{rest}"[len(HEADS) :] for rest in self.names(f"{name}/"))
            prefix += f"{part}/"
        yield from (name.removeprefix(HEADS) for name in self._packed() if name.startswith(HEADS))

    def renamed(self, ref: str) -> str | None:
        """What `git branch -m` made of a branch. Its reflog goes with it, and says so."""
        logs = self._common_dir / "logs"
        notice = os.fsencode(f"\tBranch: renamed {ref} to ")
        for folder, _, files in os.walk(logs / HEADS):
            for log in (Path(folder, file) for file in files):
                with suppress(FileNotFoundError):
                    if notice in log.read_bytes():
                        return str(log.relative_to(logs))
        return None

    def update(self, updates: Sequence[RefUpdate]) -> None:
        """Lock and check every ref, then move them in order."""
        with ExitStack() as held:
            locks = [held.enter_context(self._lock(self._path(each.name))) for each in updates]
            if any(self.read(each.name) != each.old for each in updates):
                raise RefMoved
            if any(each.new is None for each in updates):
                packed_lock = held.enter_context(self._lock(self._packed_file))
            for lock, (_, _, new) in zip(locks, updates, strict=True):
                if new is not None:
                    text = os.fsencode(f"ref: {new}") if isinstance(new, str) else new
                    lock.write(text + b"\n")
            for lock, (name, _, new) in zip(locks, updates, strict=True):
                if new is None:
                    self._delete(name, packed_lock)
                else:
                    _remove_empty_folders(self._path(name))
                    lock.commit()

    def _delete(self, name: str, packed_lock: LockFile) -> None:
        """The packed value goes first; otherwise it would show again."""
        if name in self._packed():
            line = rb"(?m)^\w+ " + re.escape(os.fsencode(name)) + rb"\n(\^\w+\n)?"
            packed_lock.write(re.sub(line, b"", self._packed_file.read_bytes()))
            packed_lock.commit()
        self._path(name).unlink(missing_ok=True)
        sync_folder_of(self._path(name))

    def _lock(self, path: Path) -> LockFile:
        return LockFile(path, self._own_folder)

    def _path(self, name: str) -> Path:
        return (self._git_dir if name == "HEAD" else self._common_dir) / name

    def _packed(self) -> dict[str, Oid]:
        try:
            file = self._packed_file.open("rb")
        except FileNotFoundError:
            return {}
        with file:
            if (stamp := disk.stamp(os.fstat(file.fileno()))) != self._packed_stamp:
                lines = (line for line in file if not line.startswith((b"#", b"^")))
                self._packed_refs = {
                    os.fsdecode(line[41:].rstrip(b"\n")): _oid(line[:40], self._packed_file)
                    for line in lines
                }
                self._packed_stamp = stamp
        return self._packed_refs


def read_ref_file(path: Path) -> Value | None:
    try:
        content = path.read_bytes().strip()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None
    if content.startswith(b"ref: refs/") and b".." not in content:
        return os.fsdecode(content.removeprefix(b"ref: "))
    return _oid(content, path)


def _oid(text: bytes, path: Path) -> Oid:
    if not re.fullmatch(rb"[0-9a-f]{40}", text):
        raise SessionError(
            "corrupt", f"{path} does not name a commit. `git fsck --lost-found` lists candidates."
        )
    return text


def _list(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _unless_absent(error: OSError) -> None:
    if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
        raise error


def _remove_empty_folders(path: Path) -> None:
    """Deleting `a/b` leaves the folder `a` in the way of a ref of that name."""
    for folder, _, _ in os.walk(path, topdown=False):
        with suppress(FileNotFoundError):
            os.rmdir(folder)
