"""What the last import of each file saw, so that the next skips it or reads only its end.

The notes are part of the store's cache, which every erasure clears. Blocking I/O.
"""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from apeira.backend import disk
from apeira_gitstore.format.imported import digest
from apeira_gitstore.history.cache import CacheFiles
from apeira_gitstore.transcripts.formats import FORMATS
from apeira_gitstore.transcripts.source import Source

_READERS = 1  # Raise it when a reader changes, so that files are read again.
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


class FileNotes:
    def __init__(self, cache: CacheFiles, namespace: str | None) -> None:
        self._cache, self._namespace = cache, namespace

    def read(self, path: Path) -> FileNote | None:
        with suppress(OSError, ValueError, TypeError):
            return FileNote(**orjson.loads((self._cache.folder / self._name(path)).read_bytes()))
        return None

    def write(self, path: Path, note: FileNote) -> None:
        with suppress(OSError, TypeError):  # A torn note is no JSON.
            self._cache.write(self._name(path), orjson.dumps(note))

    def _name(self, path: Path) -> str:
        return f"import-{digest(ascii([_READERS, self._namespace, str(path)]))}"


def stamp_of(source: Source, format: str) -> tuple[str, int]:
    """Return a text that changes whenever a file or those it depends on do, and its size."""
    status = source.path.stat()
    of_others = getattr(FORMATS[format], "stamp", lambda _: None)(source)
    return digest(ascii([format, disk.stamp(status), of_others])), status.st_size


def checksum_of(path: Path, size: int) -> int:
    """Sum the two ends of a file's first `size` bytes, to tell an append from a rewrite."""
    with path.open("rb") as file:
        length = min(size, _CHECKED_BYTES)
        return zlib.crc32(file.read(length) + os.pread(file.fileno(), length, size - length))
