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
    log_id: bytes
    offset: int


class RefChanges:
    """A random id, then a line of ref names for each write, added before the refs move."""

    def __init__(self, own_folder: Path) -> None:
        self._path = f"{own_folder}/ref-changes"

    def note(self, refs: Iterable[str]) -> None:
        """Add the refs that are about to move. Call while writing."""
        with open(self._path, "ab") as file:
            if not _ID_BYTES <= file.tell() <= _LIMIT_BYTES:
                file.truncate(0)
                file.write(os.urandom(_ID_BYTES // 2).hex().encode())
                disk.share(self._path)
            file.write(b"\n" + os.fsencode(" ".join(refs)))

    def clear(self) -> None:
        """Forget all names, and begin a new log. Call while writing."""
        Path(self._path).unlink(missing_ok=True)
        self.note(())

    def end(self) -> Bookmark:
        """Return a bookmark after every write so far. Call while writing."""
        self.note(())
        return self.since(None)[1]

    def since(self, bookmark: Bookmark | None) -> tuple[set[str] | None, Bookmark]:
        """Return the refs moved since a bookmark (`None` if unknown), and a new bookmark."""
        log_id, offset, content = b"", 0, b""
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            log_id = file.read(_ID_BYTES)
            offset = file.seek(bookmark.offset if bookmark and bookmark.log_id == log_id else 0)
            content = file.read()
        is_known = bookmark is not None and bookmark.log_id == log_id
        # The last write may be under way, so its line is read again next time.
        after = Bookmark(log_id, offset + max(0, content.rfind(b"\n")))
        return {*map(os.fsdecode, content.split())} if is_known else None, after
