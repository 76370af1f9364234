"""A local log of the refs that Apeira's writers move, so that readers need not reread every ref.

It says nothing of what stock Git moves, and it is never synced to disk: readers that use it do not
outlive a power cut.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from apeira.backend import disk

_LIMIT_BYTES = 2**22
_ID_BYTES = 16


class Bookmark(NamedTuple):
    """A position in the log. A log that was started afresh has another `log_id`."""

    log_id: bytes
    offset: int


class RefChanges:
    """The log file: a random id, then one line of ref names for each write.

    A line is added before its refs move.
    """

    def __init__(self, own_folder: Path) -> None:
        self._path = f"{own_folder}/ref-changes"

    def note(self, refs: Iterable[str]) -> None:
        """Add the refs that are about to move. Hold the write lock."""
        with open(self._path, "ab") as file:
            if not _ID_BYTES <= file.tell() <= _LIMIT_BYTES:
                file.truncate(0)
                file.write(os.urandom(_ID_BYTES // 2).hex().encode())
                disk.share(self._path)
            file.write(b"\n" + os.fsencode(" ".join(refs)))

    def clear(self) -> None:
        """Forget all names, and begin a new log. Hold the write lock."""
        Path(self._path).unlink(missing_ok=True)
        self.note(())

    def end(self) -> Bookmark:
        """Return a bookmark after every write so far. Hold the write lock."""
        self.note(())
        return self.since(None)[1]

    def since(self, bookmark: Bookmark | None) -> tuple[set[str] | None, Bookmark]:
        """Return the refs moved since a bookmark (`None` if unknown), and a new bookmark."""
        log_id = content = b""
        offset = 0
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            log_id = file.read(_ID_BYTES)
            if bookmark and bookmark.log_id == log_id:
                offset = bookmark.offset
            file.seek(offset)
            content = file.read()
        # The last write may be under way, so its line is read again next time.
        after = Bookmark(log_id, offset + max(0, content.rfind(b"\n")))
        if bookmark is None or bookmark.log_id != log_id:
            return None, after
        return set(map(os.fsdecode, content.split())), after
