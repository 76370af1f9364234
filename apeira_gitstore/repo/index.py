"""Git's index, kept as ready bytes so that an append does not parse and serialise it anew."""

import hashlib
import io
import os
import struct
from pathlib import Path

from dulwich.index import Index as ParsedIndex
from dulwich.index import IndexEntry, Stage, index_entry_from_stat, write_cache_entry
from dulwich.objects import ObjectID

from apeira.errors import SessionError
from apeira_gitstore.repo.objects import Leaf, Oid

_VERSION = 3  # The first that keeps `git add -N` and sparse checkouts.
_OID = slice(40, 60)
_CHECKSUM_SIZE = 20


class Index:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries: dict[bytes, bytes] = {}
        self._checksum: bytes | None = None  # Of the file that `_entries` stands for.

    def refresh(self) -> None:
        """Read the file, unless it is the one that we wrote."""
        if self._checksum and self._checksum == self._checksum_on_disk():
            return
        self._checksum = None
        try:
            parsed = list(ParsedIndex(self.path).items())
        except OSError:
            raise
        except Exception as error:  # dulwich raises whatever it stumbles on.
            raise SessionError(
                "storage",
                f"Cannot read {self.path}: it is damaged, split or sparse. "
                "Delete it and run `git reset`, with core.splitIndex and index.sparse off.",
            ) from error
        self._entries = {}
        for name, entry in parsed:
            if not isinstance(entry, IndexEntry):
                raise SessionError(
                    "conflict", f"{os.fsdecode(name)!r} has a merge conflict. Resolve it first."
                )
            self._entries[name] = _serialise(name, entry)

    def oid(self, name: bytes) -> Oid | None:
        entry = self._entries.get(name)
        return entry[_OID].hex().encode() if entry else None

    def put(self, name: bytes, leaf: Leaf, status: os.stat_result) -> None:
        self._checksum = None
        entry = index_entry_from_stat(status, ObjectID(leaf[1]), mode=leaf[0])
        self._entries[name] = _serialise(name, entry)

    def remove(self, name: bytes) -> None:
        self._checksum = None
        self._entries.pop(name, None)

    def encode(self) -> bytes:
        header = struct.pack(">4sLL", b"DIRC", _VERSION, len(self._entries))
        content = header + b"".join(map(self._entries.__getitem__, sorted(self._entries)))
        self._checksum = hashlib.sha1(content).digest()
        return content + self._checksum

    def _checksum_on_disk(self) -> bytes | None:
        try:
            with self.path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _CHECKSUM_SIZE))
                return file.read()
        except FileNotFoundError:
            return None


def _serialise(name: bytes, entry: IndexEntry) -> bytes:
    buffer = io.BytesIO()
    write_cache_entry(buffer, entry.serialize(name, Stage.NORMAL), _VERSION)
    return buffer.getvalue()
