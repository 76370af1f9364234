"""Git's `<file>.lock` protocol, with proof of which locks are ours.

Our lock is a hard link to a file in our own folder. Only the holder of the writers' lock makes
one, so any that the next holder finds was left by a dead process. Every other lock may be Git's,
and is never removed.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from apeira import disk
from apeira.errors import SessionError

GIT_LOCK_WAIT_SECONDS = 5.0

_SIGNPOST = ".locks"  # A symbolic link to the file that is locked.


class LockFile:
    def __init__(self, target: Path, own_folder: Path) -> None:
        self._target = target
        self._lock = target.with_name(f"{target.name}.lock")
        self._address = os.path.relpath(target, own_folder)
        self._proof = own_folder / hashlib.sha1(os.fsencode(self._address)).hexdigest()
        self._signpost = self._proof.with_suffix(_SIGNPOST)

    def __enter__(self) -> Self:
        self._signpost.symlink_to(self._address)
        try:
            self._proof.touch(exist_ok=False)
            self._acquire()
        except BaseException:
            self.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def write(self, content: bytes) -> None:
        disk.write_durably(self._proof, content)

    def commit(self) -> None:
        """Replace the target with what was written."""
        self._lock.replace(self._target)
        sync_folder_of(self._target)

    def _acquire(self) -> None:
        deadline = time.monotonic() + GIT_LOCK_WAIT_SECONDS
        while time.monotonic() < deadline:
            try:
                disk.make_folders(self._lock.parent)
                self._lock.hardlink_to(self._proof)
                return
            except (FileExistsError, FileNotFoundError):  # `git gc` removes empty folders.
                time.sleep(0.005)
        raise SessionError(
            "busy", f"Git holds {self._lock}. If no git command is running, delete that file."
        )

    def release(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if self._lock.samefile(self._proof):
                self._lock.unlink()
        self._proof.unlink(missing_ok=True)
        self._signpost.unlink()


def our_locks(own_folder: Path) -> list[LockFile]:
    """The locks that an Apeira process holds, or held when it died."""
    locks = []
    for signpost in own_folder.glob(f"*{_SIGNPOST}"):
        with suppress(FileNotFoundError):
            target = os.path.normpath(own_folder / signpost.readlink())
            locks.append(LockFile(Path(target), own_folder))
    return locks


def sync_folder_of(path: Path) -> None:
    with suppress(FileNotFoundError):  # `git gc` has just packed the ref and removed its folder.
        disk.sync_folder(path.parent)
