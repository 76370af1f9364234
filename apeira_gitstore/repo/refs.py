"""Refs as files: strict reads, and durable compare-and-swap.

dulwich's own refs read an unreadable ref as its older packed value and do not sync folders,
either of which can lose a write.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import groupby, islice, product
from pathlib import Path
from typing import NamedTuple

from apeira import SessionError
from apeira.backend import fold_case
from apeira_gitstore.repo.lanes import yield_to_sessions
from apeira_gitstore.repo.lockfile import LockFile, sync_folder_of
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.packed_refs import PackedRefs
from apeira_gitstore.repo.reflog import Entry, encode_reflog, read_reflog

HEADS = "refs/heads/"
TRACKING_FOLDERS = ("refs/remotes/", "refs/apeira/remotes/")
MANY_REFS = 100

_WORTH_PACKING = 16  # From here on, one write of `packed-refs` is cheaper than a file for each.
_LONGEST_REF_FILE = 4200  # `ref: `, and the longest path.
_OID = re.compile(rb"[0-9a-f]{40}")
_RENAMED = re.compile(rb"Branch: renamed (\S+) to ")

Value = Oid | str
"""An object id (bytes), or the target of a symbolic ref (str)."""


class RefUpdate(NamedTuple):
    """A compare-and-swap of one ref. `None` stands for a ref that does not exist."""

    name: str
    old: Value | None
    new: Value | None


class RefMoved(Exception):
    """Git changed a ref after it was read."""


class Refs:
    """Reads and updates a repository's loose and packed refs. Update them under the write lock."""

    def __init__(self, git_dir: Path, common_dir: Path, own_folder: Path) -> None:
        self._git_dir = git_dir
        self._common_dir = common_dir
        self._own_folder = own_folder
        self._packed_file = common_dir / "packed-refs"
        self._packed_refs = PackedRefs(b"")

    def read(self, name: str) -> Value | None:
        yield_to_sessions()
        # Loose before packed: Git packs a ref before it removes the loose file.
        if loose := read_ref_file(self._path(name)):
            return loose
        packed = self.packed().get(name)
        return None if packed is None else _oid(packed, self._packed_file)

    def resolve(self, value: Value | None) -> Oid | None:
        """Follow symbolic refs to an object id. Return `None` if they lead nowhere."""
        for _ in range(5):
            if not isinstance(value, str):
                return value
            value = self.read(value)
        raise SessionError("corrupt", f"The symbolic ref {value!r} is part of a loop.")

    def names(self, prefix: str) -> list[str]:
        """List the refs under `prefix`, which ends in a slash, with the prefix removed."""
        return sorted({*self._loose_names(prefix), *self.packed().names(prefix)})

    def tips(self, prefix: str) -> dict[str, Oid]:
        """Map each ref under `prefix`, with the prefix removed, to the object that it names."""
        top = self._path(prefix)
        loose = {name: read_ref_file(top + name) for name in self._loose_names(prefix)}
        tips = self.packed().tips(prefix)
        for name, value in loose.items():
            if tip := self.resolve(value):
                tips[name] = tip
        return tips

    def loose_values(self, prefixes: Iterable[str], with_head: bool) -> dict[str, Value]:
        """Read the loose refs in some folders. A damaged one gets the value "damaged"."""
        names = [prefix + name for prefix in prefixes for name in self._loose_names(prefix)]
        if with_head:
            names.insert(0, "HEAD")
        values: dict[str, Value] = {}
        for name in names:
            try:
                value = read_ref_file(self._path(name))
                if name != "HEAD":
                    value = self.resolve(value)
            except SessionError:
                value = "damaged"
            if value:
                values[name] = value
        return values

    def some_names(self, prefix: str, count: int) -> list[str]:
        """List up to `count` of the refs under `prefix`, without looking for the rest."""
        loose = list(islice(self._loose_names(prefix), count))
        return loose + self.packed().some_names(prefix, count - len(loose))

    def children(self, prefix: str) -> list[str]:
        """List the refs that are directly in a folder."""
        walk = os.walk(self._path(prefix), onerror=_raise_unless_absent)
        _, _, files = next(walk, ("", "", ()))
        return sorted({*filter(_is_ref_file, files), *self.packed().children(prefix)})

    def has_any(self, prefix: str) -> bool:
        return bool(self.some_names(prefix, 1))

    def has_folder(self, prefix: str, name: str) -> bool:
        """Whether `prefix` has a folder of refs that is spelt exactly so, on any file system."""
        folder = f"{prefix}{name}/"
        is_loose = any(self._loose_names(folder)) and name in _list(self._path(prefix))
        return is_loose or bool(self.packed().some_names(folder, 1))

    def remotes(self) -> list[str]:
        """List the remotes that have remote-tracking refs."""
        return sorted(set[str]().union(*map(self.folders, TRACKING_FOLDERS)))

    def folders(self, prefix: str) -> set[str]:
        """List the names directly in `prefix` that may be folders of refs."""
        return {*_list(self._path(prefix)), *self.packed().folders(prefix)}

    def folders_with(self, prefix: str, stem: str, ref: str) -> set[str]:
        """List the folders in `prefix` whose names start with `stem`, and that have this ref."""
        top = self._path(prefix)
        folders = (each for each in _list(top) if each.startswith(stem))
        loose = {each for each in folders if os.access(f"{top}{each}/{ref}", os.F_OK)}
        packed = (name.partition("/") for name in self.packed().names(prefix + stem))
        return loose | {stem + folder for folder, _, name in packed if name == ref}

    def clashing_names(self, heads: str, branch: str) -> Iterator[str]:
        """Yield the branches in `heads` that might clash with a new one, without listing all."""
        prefix = heads
        for part in branch.split("/"):
            for found in _alike(part, _list(self._path(prefix))):
                name = prefix + found
                if not os.path.isdir(self._path(name)):
                    yield name.removeprefix(heads)
                elif found != part or name == heads + branch:
                    for rest in self.names(f"{name}/"):
                        yield f"{name}/{rest}".removeprefix(heads)
            prefix += f"{part}/"
        if self.packed().may_clash(heads, branch):
            yield from self.packed().names(heads)

    def sync(self, name: str) -> None:
        """Make a ref's last change durable, with an fsync of its folder."""
        sync_folder_of(self._path(name))

    def renames(self, heads: str) -> dict[str, list[str]]:
        """Map each former ref of a branch to the branches that had it, latest first."""
        logs = self._common_dir / "logs"
        events = []
        for folder, _, files in os.walk(logs / heads):
            for log in (Path(folder, file) for file in files):
                for each in read_reflog(log):
                    if renamed := _RENAMED.match(each.message):
                        events.append((each.timestamp, renamed[1], str(log.relative_to(logs))))
        found: dict[str, list[str]] = {}
        for _, old, new in sorted(events, reverse=True):
            found.setdefault(os.fsdecode(old), []).append(new)
        return found

    def log_renames(self, renames: Mapping[str, str], committer: bytes) -> None:
        """Give branches that are about to be renamed the reflogs that `git branch -m` would."""
        logs = self._common_dir / "logs"
        reflogs = {new: read_reflog(logs / old) for old, new in renames.items()}
        for old, new in renames.items():
            tip = self.resolve(old)
            if tip is None:
                raise RefMoved
            message = os.fsencode(f"Branch: renamed {old} to {new}")
            reflogs[new].append(Entry(tip, tip, committer, int(time.time()), 0, message))
            _remove_empty_folders(str(logs / new))
            with self._lock(logs / new) as lock:
                lock.commit(encode_reflog(reflogs[new]))

    def update(self, updates: Sequence[RefUpdate]) -> None:
        """Lock and check every ref, then move them in order."""
        with ExitStack() as held:
            locks = [held.enter_context(self._lock(self._path(each.name))) for each in updates]
            if any(self.read(each.name) != each.old for each in updates):
                raise RefMoved
            pairs = zip(locks, updates, strict=True)
            for is_deletion, run in groupby(pairs, lambda pair: pair[1].new is None):
                if is_deletion:
                    self._delete([update.name for _, update in run])
                    continue
                for lock, (name, _, new) in run:
                    _remove_empty_folders(self._path(name))
                    lock.commit(_encoded(new))
        for update in updates:
            if update.new is None:
                self._remove_folders_above(update.name)

    def update_each(self, updates: Sequence[RefUpdate]) -> dict[str, Exception]:
        """Move existing refs independently, and return the error of each one that failed.

        Each step is taken for all of them before the next, so that they share the disk's waits.
        """
        errors: dict[str, Exception] = {}
        locks = {each.name: self._lock(self._path(each.name)) for each in updates}
        filling = {each.name: ExitStack() for each in updates}

        def lock_and_write(update: RefUpdate) -> None:
            lock = held.enter_context(locks[update.name])
            if self.read(update.name) != update.old:
                raise RefMoved
            unsynced = held.enter_context(filling[update.name])
            unsynced.enter_context(lock.filled(_encoded(update.new)))

        def sync_file(update: RefUpdate) -> None:
            filling[update.name].close()

        def rename(update: RefUpdate) -> None:
            locks[update.name].rename()

        def sync_folder(update: RefUpdate) -> None:
            self.sync(update.name)

        steps = [lock_and_write, sync_file, rename, sync_folder]
        with ExitStack() as held:
            for step, each in product(steps, updates):
                try:
                    if each.name not in errors:
                        step(each)
                except (OSError, SessionError, RefMoved) as error:
                    errors[each.name] = error
        return errors

    def can_pack(self, updates: Sequence[RefUpdate]) -> bool:
        """Whether these updates are many, and either all create refs or all delete packed ones.

        Git takes no lock on `packed-refs` to move a ref, so a move there could be lost.
        """
        if len(updates) <= _WORTH_PACKING:
            return False
        if all(each.old is None and isinstance(each.new, bytes) for each in updates):
            return True
        paths = (self._path(each.name) for each in updates)
        return all(each.new is None for each in updates) and not any(map(os.path.isfile, paths))

    def update_packed(self, updates: Sequence[RefUpdate]) -> None:
        """Check the refs, then make updates that `can_pack` in one write of `packed-refs`."""
        with self._lock(self._packed_file) as lock:
            if any(self.read(each.name) != each.old for each in updates):
                raise RefMoved
            tips = {name: new if isinstance(new, bytes) else None for name, _, new in updates}
            lock.commit(self.packed().changed(tips))
        for update in updates:
            if update.new is None:
                self._remove_reflog(update.name)
                self._remove_folders_above(update.name)

    def _remove_folders_above(self, name: str) -> None:
        """Remove a ref's empty parent folders, whose names could reveal a purged conversation."""
        for top in (self._common_dir, self._common_dir / "logs"):
            with suppress(OSError):
                for folder in Path(name).parents[:-3]:
                    (top / folder).rmdir()

    def _delete(self, names: list[str]) -> None:
        """Delete refs and their reflogs. Packed values go first, or they would reappear."""
        with self._lock(self._packed_file) as lock:
            if any(map(self.packed().get, names)):
                lock.commit(self.packed().changed(dict.fromkeys(names)))
            for name in names:
                with suppress(FileNotFoundError):
                    os.unlink(self._path(name))
        for name in names:
            self.sync(name)
            self._remove_reflog(name)

    def _remove_reflog(self, name: str) -> None:
        """Delete a ref's reflog, which would be in the way of Git's for `name/x`."""
        with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
            os.unlink(f"{self._common_dir}/logs/{name}")

    def _loose_names(self, prefix: str) -> Iterator[str]:
        top = self._path(prefix)
        folders = [""]
        while folders:
            yield_to_sessions()
            folder = folders.pop()
            try:
                items = list(os.scandir(top + folder))
            except (FileNotFoundError, NotADirectoryError):
                continue
            for item in items:
                if item.is_dir():
                    folders.append(f"{folder}{item.name}/")
                elif _is_ref_file(item.name):
                    yield folder + item.name

    def _lock(self, path: str | Path) -> LockFile:
        return LockFile(path, self._own_folder)

    def _path(self, name: str) -> str:
        return f"{self._git_dir if name == 'HEAD' else self._common_dir}/{name}"

    def packed(self) -> PackedRefs:
        """Return the current content of `packed-refs`."""
        self._packed_refs = self._packed_refs.current(self._packed_file)
        return self._packed_refs


def read_ref_file(path: str | Path) -> Value | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)  # Not `open`, which takes twice as long.
        try:
            content = os.read(descriptor, _LONGEST_REF_FILE).strip()
        finally:
            os.close(descriptor)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None
    if content.startswith(b"ref: refs/") and b".." not in content:
        return os.fsdecode(content.removeprefix(b"ref: "))
    return _oid(content, path)


def _is_ref_file(name: str) -> bool:
    return not name.endswith(".lock") and not name.startswith(".")


def _encoded(value: Value | None) -> bytes:
    if isinstance(value, bytes):
        return value + b"\n"
    return os.fsencode(f"ref: {value}\n")


def _oid(text: bytes, path: str | Path) -> Oid:
    if not _OID.fullmatch(text):
        raise SessionError(
            "corrupt", f"{path} does not name a commit. `git fsck --lost-found` lists candidates."
        )
    return text


def _alike(name: str, names: list[str]) -> list[str]:
    """List the names equal to `name` but for case. One bulk check first rules out most calls."""
    wanted = fold_case(name)
    if f"/{wanted}/" not in fold_case(f"/{'/'.join(names)}/"):
        return []
    return [each for each in names if fold_case(each) == wanted]


def _list(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
        raise error


def _remove_empty_folders(path: str) -> None:
    """Remove empty folders at `path`: deleting `a/b` leaves one in the way of the ref `a`."""
    for folder, _, _ in os.walk(path, topdown=False):
        with suppress(FileNotFoundError):
            os.rmdir(folder)
