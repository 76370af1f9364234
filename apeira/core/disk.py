"""Durability and locking for storages that live in files. Everything here blocks."""

import fcntl
import hashlib
import os
import stat
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from apeira.core.errors import SessionError

LOCK_WAIT_SECONDS = 30.0

shared_permissions: ContextVar[int] = ContextVar("shared_permissions", default=0)
"""Extra permission bits for new files, in a repository that several users share."""


def share(path: str | Path) -> None:
    """Give a new file or folder the shared permissions."""
    bits = shared_permissions.get()
    if not bits:
        return
    with suppress(PermissionError, FileNotFoundError):  # Another user has made it, or moved it.
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            # Whoever may read a folder may enter it, and new files in it inherit its group.
            execute_bits = (bits & 0o444) >> 2
            bits |= execute_bits | stat.S_ISGID
        os.chmod(path, mode | bits)


def sync(descriptor: int) -> None:
    """Flush an open file to disk."""
    if sys.platform == "darwin":  # Its fsync stops at the drive's own cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def start_writeback(descriptor: int) -> None:
    """Start writing a file to disk without waiting, so that several files' syncs overlap."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync_folder(folder: str | Path) -> None:
    """Flush a folder's entries to disk; syncing a file covers only its contents."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def make_folders(folder: Path, mode: int = 0o777) -> None:
    """Create a folder and its parents durably."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(mode, exist_ok=True)
        share(folder)
        sync_folder(folder.parent)


def write_durably(contents: Mapping[str, bytes] | Mapping[Path, bytes]) -> None:
    """Write files and flush them to disk.

    Existing files are unlinked first: one left by a killed process may be hard-linked in a clone.
    """
    for path in contents:
        with suppress(FileNotFoundError):
            os.unlink(path)
    with ExitStack() as opened:
        files = [opened.enter_context(open(path, "xb")) for path in contents]
        for file, content in zip(files, contents.values(), strict=True):
            file.write(content)
            file.flush()
            start_writeback(file.fileno())
        for file in files:
            share(file.name)
            sync(file.fileno())


def replace_durably(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replace a file's content atomically, and flush it to disk."""
    make_folders(path.parent)
    staged = path.with_name(f"{path.name}.{os.getpid()}.new")
    write_durably({staged: content})
    staged.chmod(mode)
    share(staged)
    staged.replace(path)
    sync_folder(path.parent)


def stamp(status: os.stat_result) -> tuple[int, int, int, int]:
    """Return a value that changes whenever the file does."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


_lock_descriptors: set[int] = set()
_fork_lock = threading.RLock()  # Reentrant: a finalizer may release a claim at any time.


def _open_lock(path: Path, flags: int) -> int:
    """Open a file whose lock no forked child will share."""
    with _fork_lock:
        descriptor = os.open(path, flags, 0o600)
        _lock_descriptors.add(descriptor)
    return descriptor


def _drop_inherited_locks() -> None:
    """Let go of the parent's locks, or a child that outlives it would hold them for ever."""
    global _fork_lock
    _fork_lock = threading.RLock()
    if _lock_descriptors:
        # Replaced, not closed, since the objects that own the numbers are in the child too.
        with open(os.devnull, "rb") as nothing:
            for descriptor in _lock_descriptors:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)


os.register_at_fork(
    before=lambda: _fork_lock.acquire(),
    after_in_parent=lambda: _fork_lock.release(),
    after_in_child=_drop_inherited_locks,
)


def _try_lock(descriptor: int) -> bool:
    """Try to lock an open file, without waiting. The lock is freed if the process dies."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _unlock_and_close(descriptor: int) -> None:
    """Unlock, then close. A child that is about to run another program still has a copy."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        with _fork_lock:
            _lock_descriptors.discard(descriptor)
            os.close(descriptor)


@contextmanager
def locked(path: Path, flags: int) -> Iterator[int]:
    """Open a file or folder and hold its lock, waiting for other holders."""
    descriptor = _open_lock(path, flags)
    try:
        share(path)
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise SessionError(
                    "busy", f"Another process is holding {path}. Resume or end it, then try again."
                )
            time.sleep(0.001)
        yield descriptor
    finally:
        _unlock_and_close(descriptor)


def claim(stem: Path, name: str) -> Callable[[], None] | None:
    """Take a lock file for `name`. Return a function that releases it, or `None` if it is held."""
    digest = hashlib.sha1(name.encode(errors="replace")).hexdigest()[:16]
    path = Path(f"{stem}-{digest}")
    make_folders(path.parent)
    descriptor = _open_lock(path, os.O_RDWR | os.O_CREAT)
    share(path)
    # No links means that the previous holder deleted the file after it was opened here.
    if not _try_lock(descriptor) or os.fstat(descriptor).st_nlink == 0:
        _unlock_and_close(descriptor)
        return None
    owner = os.getpid()

    def free() -> None:
        if os.getpid() == owner:
            with suppress(OSError):
                path.unlink()
            _unlock_and_close(descriptor)

    def release() -> None:
        finalizer()

    finalizer = weakref.finalize(release, free)  # In case a cancelled caller drops `release`.
    return release


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    """Report the operating system's errors as `storage` errors."""
    try:
        yield
    except OSError as error:
        raise SessionError("storage", f"Cannot use the history at {path}: {error}") from error
    except MemoryError as error:
        raise SessionError(
            "storage", f"Out of memory while using {path}, which is intact. Allow more memory."
        ) from error
    except UnicodeEncodeError as error:
        if error.encoding == "utf-8":
            raise
        raise SessionError(
            "storage", f"This locale cannot encode {error.object!r}. Set PYTHONUTF8=1."
        ) from error
