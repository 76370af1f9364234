"""What the last import of each file saw, so that the next skips it or reads only its end."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apeira_gitstore.catalog.catalog import Catalog, read_notes
from apeira_gitstore.format.imported import digest
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.sources.common.source_file import SourceFile
from apeira_gitstore.sources.registry import FORMATS

_KIND = "import 1"  # Raise the number when a reader changes, so that files are read again.
_CHECKED_BYTES = 4096


@dataclass
class FileNote:
    """`stamp` changes with the file. `checksum` is of its two ends, when it had `size` bytes."""

    stamp: str
    size: int
    checksum: int
    conversations: list[str]
    problems: list[str]
    bookmark: dict[str, Any] | None


class ImportNotes:
    """The notes are in the catalog, which drops them when one of their conversations goes."""

    def __init__(self, catalog: Catalog, history: GitHistory) -> None:
        self._catalog, self._names = catalog, history.ref_names
        self._stored = read_notes(history, _KIND)

    def read(self, path: Path) -> FileNote | None:
        fields = self._stored.get(self._key(path))
        return FileNote(**fields) if fields else None

    def write(self, notes: dict[Path, FileNote]) -> None:
        rows = {
            self._key(path): (vars(note), list(map(self._names.absolute, note.conversations)))
            for path, note in notes.items()
        }
        if rows:
            self._catalog.keep_notes(_KIND, rows)

    def _key(self, path: Path) -> str:
        return digest(ascii([self._names.namespace, str(path)]))


def stamp_of(source: SourceFile, format: str) -> tuple[str, int]:
    """Return a text that changes whenever a file or those it depends on do, and its size."""
    revision = FORMATS[format].revision(source.path)
    of_others = FORMATS[format].side_stamp(source)
    return digest(ascii([format, revision.stamp, of_others])), revision.size


def checksum_of(path: Path, size: int) -> int:
    """Sum the two ends of a file's first `size` bytes, to tell an append from a rewrite."""
    if not path.is_file():  # A session in a database is always read whole.
        return 0
    with path.open("rb") as file:
        length = min(size, _CHECKED_BYTES)
        return zlib.crc32(file.read(length) + os.pread(file.fileno(), length, size - length))
