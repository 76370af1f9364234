"""Git's `<file>.lock` protocol, with proof of which locks are ours.

Our lock is a hard link to a file in our own folder. Only the holder of the writers' lock makes
one, so a lock that is such a link when we come to take it was left by a dead process. Any other
may be Git's, and is never removed.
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


class LockFile:
    def __init__(self, target: Path, own_folder: Path) -> None:
        self._target = target
        self._lock = target.with_name(f"{target.name}.lock")
        name = hashlib.sha1(os.fsencode(os.path.relpath(target, own_folder))).hexdigest()
        self._proof = own_folder / f"staged-{name}"

    def __enter__(self) -> Self:
        self._release()
        self._proof.touch()
        try:
            self._acquire()
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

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

    def _release(self) -> None:
        with suppress(FileNotFoundError):
            if self._lock.samefile(self._proof):
                self._lock.unlink()
        self._proof.unlink(missing_ok=True)


def sync_folder_of(path: Path) -> None:
    with suppress(FileNotFoundError):  # `git gc` has just packed the ref and removed its folder.
        disk.sync_folder(path.parent)
