"""Git's index, kept as ready bytes so that an append does not parse and serialise it anew."""

import hashlib
import io
import os
import struct
from contextlib import suppress
from pathlib import Path

from dulwich.index import Index as ParsedIndex
from dulwich.index import IndexEntry, Stage, index_entry_from_stat, write_cache_entry
from dulwich.objects import ObjectID

from apeira.errors import SessionError
from apeira_gitstore.repo.objects import Leaf, Oid

_VERSION = 3  # The first that keeps `git add -N` and sparse checkouts.
_MTIME = slice(8, 16)
_SIZE = slice(36, 40)
_OID = slice(40, 60)
_CHECKSUM_SIZE = 20


class Index:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries: dict[bytes, bytes] = {}
        self._recent: dict[bytes, int] = {}  # Modification times that Git cannot rely on yet.
        self._checksum: bytes | None = None  # Of the file that `_entries` stands for.

    def refresh(self) -> bool:
        """Read the file, unless it is the one that we wrote. If it is damaged, be empty and false."""
        if self._checksum and self._checksum == self._checksum_on_disk():
            return True
        self._checksum = None
        self._entries, self._recent = {}, {}
        try:
            parsed = list(ParsedIndex(self.path).items())
        except OSError:
            raise
        except Exception as error:  # dulwich raises whatever it stumbles on.
            if not _is_whole(self.path.read_bytes()):
                return False
            raise SessionError(
                "storage",
                f"Cannot read {self.path}: it is split or sparse. "
                "Delete it and run `git reset`, with core.splitIndex and index.sparse off.",
            ) from error
        for name, entry in parsed:
            if not isinstance(entry, IndexEntry):
                raise SessionError(
                    "conflict", f"{os.fsdecode(name)!r} has a merge conflict. Resolve it first."
                )
            self._store(name, entry)
        return True

    def expose_edits(self, root: Path) -> None:
        """Git rereads a file that is as new as the index, and a newer index would end that.

        So, as Git does, spoil the recorded size of such a file if it has changed.
        """
        since = int(self.path.stat().st_mtime) * 10**9 if self._recent else 0
        self._recent = {name: time for name, time in self._recent.items() if time >= since}
        for name, time in self._recent.items():
            with suppress(FileNotFoundError, NotADirectoryError):
                if os.lstat(os.path.join(bytes(root), name)).st_mtime_ns != time:
                    entry = self._entries[name]
                    self._entries[name] = entry[: _SIZE.start] + bytes(4) + entry[_SIZE.stop :]

    def oid(self, name: bytes) -> Oid | None:
        entry = self._entries.get(name)
        return entry[_OID].hex().encode() if entry else None

    def put(self, name: bytes, leaf: Leaf, status: os.stat_result) -> None:
        self._checksum = None
        entry = index_entry_from_stat(status, ObjectID(leaf[1]), mode=leaf[0])
        self._store(name, entry)

    def remove(self, name: bytes) -> None:
        self._checksum = None
        self._entries.pop(name, None)
        self._recent.pop(name, None)

    def encode(self) -> bytes:
        header = struct.pack(">4sLL", b"DIRC", _VERSION, len(self._entries))
        content = header + b"".join(map(self._entries.__getitem__, sorted(self._entries)))
        self._checksum = hashlib.sha1(content).digest()
        return content + self._checksum

    def _store(self, name: bytes, entry: IndexEntry) -> None:
        buffer = io.BytesIO()
        write_cache_entry(buffer, entry.serialize(name, Stage.NORMAL), _VERSION)
        self._entries[name] = buffer.getvalue()
        seconds, nanoseconds = struct.unpack(">LL", self._entries[name][_MTIME])
        self._recent[name] = seconds * 10**9 + nanoseconds

    def _checksum_on_disk(self) -> bytes | None:
        try:
            with self.path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _CHECKSUM_SIZE))
                return file.read()
        except FileNotFoundError:
            return None


def _is_whole(content: bytes) -> bool:
    """With `index.skipHash`, Git leaves the checksum zero."""
    body, checksum = content[:-_CHECKSUM_SIZE], content[-_CHECKSUM_SIZE:]
    return body.startswith(b"DIRC") and checksum in (hashlib.sha1(body).digest(), bytes(20))
