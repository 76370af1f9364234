"""Git's `<file>.lock` protocol, with proof of which locks are ours.

Our lock is a hard link to a file in our own folder. Only the holder of the writers' lock makes
one, so any that the next holder finds was left by a dead process. Every other lock may be Git's,
and is never removed.
"""

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Self

from apeira import SessionError
from apeira.backend import disk

GIT_LOCK_WAIT_SECONDS = 5.0

_TARGET_LINK = ".locks"  # The suffix of a symbolic link to the locked file.

_relative = lru_cache(maxsize=256)(os.path.relpath)


class LockFile:
    """A Git-compatible lock on a file. Paths are strings for speed: a write takes several."""

    def __init__(self, target: str | Path, own_folder: Path) -> None:
        self._target = os.fspath(target)
        self._lock = f"{target}.lock"
        # Relative, so that it still holds after the repository has been moved.
        self._relative_target = _relative(self._target, str(own_folder))
        self._proof = f"{own_folder}/{hashlib.sha1(os.fsencode(self._relative_target)).hexdigest()}"

    def __enter__(self) -> Self:
        os.symlink(self._relative_target, self._proof + _TARGET_LINK)
        try:
            with suppress(FileNotFoundError):  # A power cut can leave it linked to the target.
                os.unlink(self._proof)
            os.close(os.open(self._proof, os.O_WRONLY | os.O_CREAT, 0o666))
            disk.share(self._proof)
            self._acquire()
        except BaseException:
            self.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # The next writer clears it; do not fail this write over it.
            self.release()

    def commit(self, *parts: bytes | bytearray, durably: bool = True) -> None:
        """Replace the locked file's content, by renaming the lock over it."""
        with self.filled(*parts, durably=durably):
            pass
        self.rename()
        if durably:
            sync_folder_of(self._target)

    @contextmanager
    def filled(self, *parts: bytes | bytearray, durably: bool = True) -> Iterator[None]:
        """Write the new content into the lock, and wait for the disk only after the block."""
        with open(self._proof, "r+b") as file:
            if not durably and sys.platform == "linux":
                # Otherwise ext4 flushes the file at the rename, and the next sync waits for it.
                os.posix_fallocate(file.fileno(), 0, sum(map(len, parts)))
            file.writelines(parts)
            file.flush()
            if durably:
                disk.start_writeback(file.fileno())
            yield
            if durably:
                disk.sync(file.fileno())

    def rename(self) -> None:
        """Move the filled lock into the place of the locked file."""
        os.replace(self._lock, self._target)

    def _acquire(self) -> None:
        deadline = time.monotonic() + GIT_LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            try:
                os.link(self._proof, self._lock)
                return
            except FileNotFoundError:
                with suppress(FileNotFoundError):  # `git gc` removes empty folders.
                    disk.make_folders(Path(self._lock).parent)
            except FileExistsError:
                time.sleep(0.005)
        raise SessionError(
            "busy", f"{self._lock} exists. If no git command is running, delete that file."
        )

    def release(self) -> None:
        """Remove the lock if it is still ours, and then the files that prove it."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.path.samefile(self._lock, self._proof):
                os.unlink(self._lock)
        with suppress(FileNotFoundError):
            os.unlink(self._proof)
        os.unlink(self._proof + _TARGET_LINK)


def our_locks(own_folder: Path) -> list[LockFile]:
    """List the locks that an Apeira process holds, or held when it died."""
    locks = []
    with suppress(FileNotFoundError):
        for name in os.listdir(own_folder):
            if name.endswith(_TARGET_LINK):
                target = os.path.normpath(own_folder / os.readlink(own_folder / name))
                locks.append(LockFile(target, own_folder))
    return locks


def sync_folder_of(path: str) -> None:
    with suppress(FileNotFoundError):  # `git gc` has just packed the ref and removed its folder.
        disk.sync_folder(os.path.dirname(path))
